//! `inphase test`

mod diff;
mod file;

use crate::cli::common;
use crate::cli::common::{Failure, Outcome, Warnings, stderr_has_colour};
use crate::files::{FileSources, Origin, Part};
use crate::monitor::notices;
use anyhow::anyhow;
use diff::Record;
use file::{Test, TestFile};
use inphase_core::data::Nanos;
use inphase_core::dataflow::{Execution, Policy};
use inphase_core::lang::expr::Fault;
use inphase_core::lang::topology::{Diagnostics, Topology};
use inphase_core::plan::Plan;
use inphase_core::plan::stages::PhysicalPlan;
use inphase_core::task::{Encoders, SourceCounts, TaskOptions};
use serde_json::{Map, Value};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub fn run(args: &Args) -> Outcome {
    let mut out = std::io::stdout();
    let mut passed = 0;
    let mut failed = 0;
    for path in &args.files {
        let text = common::read_text(path)?;
        let unusable = |fault: Fault| {
            let report = Diagnostics { errors: vec![fault], warnings: Vec::new() }.render(
                &path.display().to_string(),
                &text,
                stderr_has_colour(),
            );
            common::say(report.trim_end());
            Failure::Usage(format!("{} is not a valid test file", path.display()))
        };
        let file: TestFile = toml::from_str(&text)
            .map_err(|error| unusable(Fault::new(error.span().unwrap_or(0..0), error.message())))?;
        if file.test.is_empty() {
            return Err(unusable(Fault::new(0..0, "there is no `[[test]]`")));
        }
        let plan = common::load(&path.parent().unwrap_or(Path::new("")).join(&file.topology), Warnings::Hidden)?;
        for test in &file.test {
            let line = 1 + text[..test.name.span().start].matches('\n').count();
            let (problems, notes) = Prepared::new(test, &plan.topology).map_err(unusable)?.run(&plan)?;
            let status = if problems.is_empty() { "ok  " } else { "FAIL" };
            write!(out, "{status} {}:{line}  {}\n{problems}{notes}", path.display(), test.name)?;
            *if problems.is_empty() { &mut passed } else { &mut failed } += 1;
        }
    }
    writeln!(out, "\n{passed} passed, {failed} failed")?;
    if failed == 0 { Ok(()) } else { Err(anyhow!("{failed} of {} tests failed", passed + failed).into()) }
}

struct Prepared {
    files: FileSources,
    start: Nanos,
    until: Option<Nanos>,
    /// By sink.
    is_watched: Vec<bool>,
    expected: Vec<Record>,
    dead_letters: usize,
    has_untimed_tombstone: bool,
}

impl Prepared {
    fn new(test: &Test, topology: &Topology) -> Result<Self, Fault> {
        let sink_id = |name: &str, span| {
            let unknown = || {
                Fault::new(span, format!("there is no sink `{name}`"))
                    .suggest(name, topology.sinks.iter().map(|sink| sink.name.as_str()))
            };
            topology.sinks.iter().position(|sink| sink.name == name).ok_or_else(unknown)
        };
        let mut is_watched = vec![test.sinks.is_none(); topology.sinks.len()];
        for name in test.sinks.iter().flatten() {
            is_watched[sink_id(name.get_ref(), name.span())?] = true;
        }
        if !is_watched.contains(&true) {
            return Err(Fault::new(test.name.span(), "this test's `sinks` is empty, so it could not fail"));
        }
        let expect = |record: &toml::Spanned<toml::Table>| {
            let mut members = record.get_ref().clone();
            let lacks = |name: &str| Fault::new(record.span(), format!("an expected record needs its `{name}`"));
            let time = test.time(&members.remove("time").ok_or_else(|| lacks("time"))?, record.span())?;
            let mut watched = (0..is_watched.len()).filter(|&sink| is_watched[sink]);
            let sink = match (members.remove("sink"), watched.next(), watched.next()) {
                (Some(toml::Value::String(name)), ..) => sink_id(&name, record.span())?,
                (None, Some(only), None) => only,
                _ => return Err(lacks("sink")),
            };
            if !is_watched[sink] {
                return Err(Fault::new(record.span(), "this record's sink is not among the test's `sinks`"));
            }
            let Value::Object(members) = file::to_json(&members.into()) else { unreachable!("a table is an object") };
            // Any time within a phase names it.
            Ok(Record {
                time: topology.phase.start(topology.phase.containing(time)),
                sink: topology.sinks[sink].name.clone(),
                members,
            })
        };
        let expected = test.expect.iter().map(expect).collect::<Result<_, _>>()?;
        let mut files = FileSources::default();
        let mut has_untimed_tombstone = false;
        for ((topic, partition), records) in test.records(topology)? {
            let has_time_path = topology.sources_of(&topic).any(|(_, source)| source.time.is_some());
            has_untimed_tombstone |= has_time_path && records.iter().any(|record| record.payload.is_none());
            files.add(&topic, Part::of(partition, records), Origin { file: topic.clone(), has_offsets: true });
        }
        let until = test.until.as_ref().map(|until| test.time(until.get_ref(), until.span())).transpose()?;
        Ok(Self {
            files,
            start: test.start()?,
            until,
            is_watched,
            expected,
            dead_letters: test.dead_letters,
            has_untimed_tombstone,
        })
    }

    /// What went wrong, and what may be a slip in the test, both in lines.
    fn run(self, plan: &Arc<Plan>) -> anyhow::Result<(String, String)> {
        let topology = &plan.topology;
        let options = TaskOptions::without_checkpoints(
            Execution::new(Policy::default(), 1)?,
            self.until.map(|time| topology.phase.first_from(time)),
        );
        let mut encoders = Encoders::new(topology);
        let mut got = Vec::new();
        let mut letters = Vec::new();
        // No record of a test is ahead of the clock.
        let outcome = self.files.replay(&PhysicalPlan::new(plan, 1), options, Nanos::MAX, |commit, _| {
            for batch in commit.written.iter().filter(|batch| self.is_watched[batch.sink]) {
                for members in
                    serde_json::Deserializer::from_slice(encoders.lines(batch)).into_iter::<Map<String, Value>>()
                {
                    let members = members?.into_iter().filter(|(name, _)| name != "sink" && name != "time").collect();
                    got.push(Record {
                        time: topology.phase.start(batch.phase),
                        sink: topology.sinks[batch.sink].name.clone(),
                        members,
                    });
                }
            }
            letters.extend(commit.dead_letters);
            Ok(())
        })?;

        let mut problems = diff::diff(&self.expected, &got, self.start).unwrap_or_default();
        let end = outcome.counts.frontier.map_or(Nanos::MIN, |phase| topology.phase.start(phase));
        if self.expected.iter().any(|record| record.time >= end) {
            problems += "  the test ended before an expected record's time; `until` runs it on past the last input\n";
        }
        if letters.len() != self.dead_letters {
            problems += &format!("  {} dead letters, where `dead_letters` is {}\n", letters.len(), self.dead_letters);
            for letter in letters.iter().take(5) {
                problems += &format!("    from `{}`: {}\n", letter.topic, letter.rejections[0].cause.with_value);
            }
        }
        let mut notes = Vec::new();
        for (source, counts) in topology.sources.iter().zip(&outcome.counts.sources) {
            notes.extend(notices::absent_fields(source, counts));
            let others = notices::notices(source, &SourceCounts::default(), counts, |_, _, _| String::new());
            notes.extend(others.into_iter().filter(|(kind, _)| *kind == notices::TOMBSTONES).map(|(_, notice)| notice));
        }
        if self.has_untimed_tombstone && !problems.is_empty() {
            notes.push(
                "where a source has a `time` path, a tombstone takes its partition's newest time, not its own".into(),
            );
        }
        Ok((problems, notes.iter().map(|note| format!("  note: {note}\n")).collect()))
    }
}
