//! `inphase replay`

use super::common::{self, ExecutionArgs, Failure, InputArgs, Outcome, Warnings, say};
use crate::files;
use crate::files::Origins;
use crate::files::output::OutputFile;
use crate::monitor::notices::records;
use crate::monitor::{notices, problems};
use crate::tools::report;
use crate::tools::report::Gatherer;
use anyhow::Context;
use inphase_core::lang::topology::{TimeFormat, Topology};
use inphase_core::plan::stages::PhysicalPlan;
use inphase_core::query::Problem;
use inphase_core::task::{Counts, DeadLetter, Encoders, LateCause, SourceCounts};
use serde_json::json;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    topology: PathBuf,
    #[command(flatten)]
    input: InputArgs,
    /// Write each record that a source turns away to this file, as JSON Lines
    #[arg(long, value_name = "FILE")]
    dead_letters: Option<PathBuf>,
    /// Also write a self-contained page with the graph and each node's timeline
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Show only matching rows in the report. Repeat a name to show several [default: those with the most alerts]
    #[arg(long = "key", value_name = "NAME=VALUE", requires = "report")]
    keys: Vec<String>,
    /// Run it as this many tasks would, in one process; the output is the same
    #[arg(long, value_name = "N", default_value = "1", value_parser = crate::settings::deployment::task_count)]
    tasks: usize,
    #[command(flatten)]
    execution: ExecutionArgs,
}

pub fn run(args: &Args) -> Outcome {
    let plan = common::load(&args.topology, Warnings::Hidden)?;
    let topology = &plan.topology;
    args.input.check(topology, &args.topology)?;
    let execution = args.execution.execution()?;
    let wanted = args.wanted_keys(topology)?;
    if args.report.is_some() {
        args.input.require_files("--report")?;
    }
    let create = |path: &Option<PathBuf>| path.as_deref().map(|path| args.create(path)).transpose();
    let mut letters = create(&args.dead_letters)?;
    let page = create(&args.report)?;
    if page.as_ref().zip(letters.as_ref()).is_some_and(|(page, letters)| page.collides_with(letters)) {
        return Err(Failure::Usage("--report and --dead-letters name the same file".into()));
    }

    let mut out = BufWriter::new(io::stdout().lock());
    let mut encoders = Encoders::new(topology);
    let mut written = 0;
    let physical = PhysicalPlan::new(&plan, args.tasks);
    let options = args.input.options(&plan, execution.clone());
    let outcome = args.input.replay_in_stages(&physical, options, |commit, origins| {
        for batch in &commit.written {
            out.write_all(encoders.lines(batch))?;
            written += batch.rows.len() as u64;
        }
        if let Some(file) = &mut letters {
            let write_all =
                commit.dead_letters.iter().try_for_each(|letter| write_letter(file, topology, origins, letter));
            write_all.and_then(|()| file.flush()).context("cannot write the dead letters")?;
        }
        Ok(out.flush()?)
    })?;
    letters.map(OutputFile::finish).transpose().context("cannot write the dead letters")?;

    warn(topology, &outcome);
    summarise(args, topology, &outcome.counts, written);
    // If one file of several was turned away, the report says so. If all were, it would replace a better one.
    let has_input = outcome.counts.sources.iter().any(|source| source.accepted > 0);
    if let Some(mut page) = page.filter(|_| has_input || outcome.check().is_ok()) {
        let gathered = Gatherer { topology, input: &args.input, execution, wanted: &wanted }.gather()?;
        page.write_all(report::page(topology, &outcome.counts, &problems(topology, &outcome), &gathered).as_bytes())
            .and_then(|()| page.finish())
            .context("cannot write the report")?;
        if gathered.rows.is_empty() && !wanted.is_empty() {
            say("warning: no row matches --key, so the report has no timelines");
        }
    }
    Ok(outcome.check()?)
}

impl Args {
    fn wanted_keys(&self, topology: &Topology) -> Result<Vec<(usize, String)>, Failure> {
        let pair = |text: &String| {
            let known = text
                .split_once('=')
                .and_then(|(name, value)| Some((topology.key_names.iter().position(|key| key == name)?, value.into())));
            known.ok_or_else(|| {
                Failure::Usage(format!(
                    "--key `{text}` is not NAME=VALUE with one of the key names `{}`",
                    topology.key_names.join("`, `")
                ))
            })
        };
        self.keys.iter().map(pair).collect()
    }

    /// Creates an output file, unless that would destroy an input.
    fn create(&self, path: &Path) -> Result<OutputFile, Failure> {
        let mut inputs = self.input.inputs.iter().map(|input| &input.path).chain([&self.topology]);
        if path
            .canonicalize()
            .is_ok_and(|real| inputs.any(|input| input.canonicalize().is_ok_and(|input| input == real)))
        {
            return Err(Failure::Usage(format!("{} is an input, and would be overwritten", path.display())));
        }
        OutputFile::create(path).map_err(|error| Failure::Usage(format!("cannot create {}: {error}", path.display())))
    }
}

fn write_letter(out: &mut impl Write, topology: &Topology, origins: &Origins, letter: &DeadLetter) -> io::Result<()> {
    let DeadLetter { topic, partition, record, rejections } = letter;
    let origin = &origins[&(topic.clone(), *partition)];
    let text = |bytes: &Option<Vec<u8>>| bytes.as_deref().map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    for rejection in rejections {
        let mut object = json!({
            "source": topology.sources[rejection.source].name,
            "reason": rejection.reason.name(),
            "cause": rejection.cause.with_value,
            "file": origin.file,
            "topic": topic,
            "partition": partition,
            if origin.has_offsets { "offset" } else { "line" }: record.offset,
            "record": text(&record.payload),
        });
        if origin.has_offsets {
            object["key"] = json!(text(&record.key));
            object["timestamp"] = json!(record.timestamp);
            object["headers"] = record.headers.iter().map(|(name, value)| json!([name, text(value)])).collect();
        }
        if let Some(bytes) = record.payload.as_deref().filter(|bytes| str::from_utf8(bytes).is_err()) {
            object["record_hex"] = bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into();
        }
        writeln!(out, "{object}")?;
    }
    Ok(())
}

pub fn problems(topology: &Topology, files::Outcome { counts, origins, .. }: &files::Outcome) -> Vec<Problem> {
    let place = |topic: &str, partition, offset| origins[&(topic.into(), partition)].place(partition, offset);
    let sources = topology.sources.iter().zip(&counts.sources);
    sources.flat_map(|(source, counts)| problems::of_source(source, &SourceCounts::default(), counts, place)).collect()
}

pub fn warn(topology: &Topology, files::Outcome { counts, origins, .. }: &files::Outcome) {
    for (source, counts) in topology.sources.iter().zip(&counts.sources) {
        let place = |topic: &str, partition, offset| origins[&(topic.into(), partition)].place(partition, offset);
        for (kind, notice) in notices::notices(source, &SourceCounts::default(), counts, place) {
            let hint = if kind == LateCause::Disorder.name() {
                ".\nwarning: THE INPUT IS NOT IN ORDER OF TIME. If it is sorted some other way, pass --sort"
            } else {
                ""
            };
            say(format_args!("warning: {notice}{hint}"));
        }
        for notice in &notices::absent_fields(source, counts) {
            say(format_args!("warning: {notice}"));
        }
    }
    let guesses_unit = topology.sources.iter().any(|source| matches!(source.time_format, TimeFormat::Auto));
    let last_millis = counts.frontier.filter(|_| guesses_unit).map(|phase| topology.phase.start_millis(phase - 1));
    if let Some(hint) = last_millis.and_then(|millis| date_taken_for_epoch(millis.into())) {
        say(format_args!("warning: THE TIMES WERE READ AS EPOCH NUMBERS, and so lie in the 1970s. {hint}"));
    }
    for (node, counts) in topology.nodes.iter().zip(&counts.nodes).filter(|(_, counts)| counts.unsettled_rows > 0) {
        say(format_args!(
            "warning: loop `{}` stopped at `max_rounds` with rows still changing ({} in all)",
            node.name, counts.unsettled_rows
        ));
    }
}

/// The contract reads every bare number as an epoch number, so these can only be warned of.
fn date_taken_for_epoch(millis: i128) -> Option<&'static str> {
    match millis / 1000 {
        25_000..60_000 => Some("If they are a spreadsheet's day numbers, save the column as dates"),
        19_000_000..21_000_000 => Some("If they are dates like 20240304, set `time_format = \"%Y%m%d\"`"),
        190_000_000..210_000_000 => Some("If they are like 202403040506, set `time_format = \"%Y%m%d%H%M\"`"),
        _ => None,
    }
}

fn summarise(args: &Args, topology: &Topology, counts: &Counts, written: u64) {
    let sum = |count: fn(&SourceCounts) -> u64| counts.sources.iter().map(count).sum::<u64>();
    let late = sum(|s| s.late.iter().sum());
    let turned_away = sum(|s| s.turned_away.iter().map(|(count, _)| count).sum());
    let hint = if turned_away > 0 && args.dead_letters.is_none() { " (--dead-letters FILE keeps them)" } else { "" };
    say(format_args!(
        "read {}, wrote {}; {late} late, {turned_away} turned away{hint}",
        records(sum(|s| s.records)),
        records(written)
    ));
    for (source, counts) in topology.sources.iter().zip(&counts.sources).filter(|(_, counts)| counts.hidden > 0) {
        say(format_args!(
            "a later record of the same phase hid {} of `{}` from rules that read its fields; `each` sinks and functions \
             over records see them all",
            records(counts.hidden),
            source.name
        ));
    }
}
