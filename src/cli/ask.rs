//! `inphase state` and `inphase why`: of a running group, or of files.

use super::common::{self, ExecutionArgs, Failure, InputArgs, Outcome, Warnings};
use crate::files::{DecimalMark, Input, Origins};
use crate::http;
use crate::settings::deployment::GroupArgs;
use crate::settings::{deployment, schemas};
use anyhow::{Context, anyhow};
use inphase_core::data::Nanos;
use inphase_core::dataflow::{Execution, View};
use inphase_core::instance::CancelToken;
use inphase_core::lang::expr::time;
use inphase_core::lang::topology::{Each, Topology};
use inphase_core::plan::Plan;
use inphase_core::plan::stages::PhysicalPlan;
use inphase_core::query;
use inphase_core::query::{
    Entry, Filter, Found, Inquiry, NO_ROW, Probe, Problem, Question, RecordId, StateAnswer, ViewSource, WhyAnswer,
};
use inphase_core::task::Commit;
use inphase_kafka::{Directory, Settings};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fmt::Display;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    topology: PathBuf,
    /// One of the row's key values; give as many as it takes
    #[arg(long = "key", value_name = "NAME=VALUE")]
    keys: Vec<String>,
    /// Print the API's answer
    #[arg(long)]
    json: bool,
    /// Ask the instance that listens here [default: one that the group names]
    #[arg(long, value_name = "HOST:PORT", value_parser = deployment::address, conflicts_with = "inputs")]
    instance: Option<String>,
    #[command(flatten)]
    group: GroupArgs,
    /// Replay these files, instead of asking a group
    #[arg(long = "input", short, value_name = "TOPIC=FILE", num_args = 1.., value_parser = common::input)]
    inputs: Vec<Input>,
    /// Ask about the phase of this time. A group keeps the phases that corrections reach [default: the newest]
    #[arg(long, value_name = "TIME", value_parser = time::argument, allow_hyphen_values = true)]
    at: Option<Nanos>,
    /// With --input: order each file by event time first
    #[arg(long, requires = "inputs")]
    sort: bool,
    /// With --input: the decimal mark in CSV
    #[arg(long, value_name = "point|comma", value_parser = common::decimal_mark, requires = "inputs")]
    decimal: Option<DecimalMark>,
    /// With --input: the encoding of files that have no byte order mark [default: utf-8]
    #[arg(long, value_name = "NAME", value_parser = crate::files::encoding, requires = "inputs")]
    encoding: Option<&'static encoding_rs::Encoding>,
}

#[derive(clap::Args)]
pub struct WhyArgs {
    /// The sink to explain [default: the only one]
    #[arg(long)]
    sink: Option<String>,
    /// Explain an `each` sink's verdict on this record, by running the input again. A file's offsets are its line numbers
    #[arg(long, value_name = "TOPIC:PARTITION:OFFSET", conflicts_with_all = ["keys", "at", "instance"])]
    record: Option<RecordId>,
    #[command(flatten)]
    shared: Args,
}

pub fn state(args: &Args) -> Outcome {
    let plan = common::load(&args.topology, Warnings::Hidden)?;
    let filter = Filter::parse(&plan.topology, &args.keys)?;
    let answer: StateAnswer = match args.replay(&plan)? {
        None => args.ask_group(&plan, "state?")?,
        Some(replayed) => {
            let mut answer = replayed.inquiry().state(&filter)?;
            for row in &mut answer.rows {
                replayed.place(&mut row.fields);
            }
            answer
        }
    };
    args.print(&answer, answer.matching_rows > 0 || args.keys.is_empty(), &[])
}

pub fn why(WhyArgs { sink, record, shared: args }: &WhyArgs) -> Outcome {
    let plan = common::load(&args.topology, Warnings::Hidden)?;
    let judging: Vec<_> = plan.topology.sinks.iter().filter(|sink| record.is_some() && sink.each.is_some()).collect();
    let only_judging = if let [only] = judging[..] { Some(only.name.as_str()) } else { None };
    let sink = query::find_sink(&plan.topology, sink.as_deref().or(only_judging))?;
    if let Some(record) = record {
        return why_record(args, &Probe::new(&plan.topology, sink, record)?, record);
    }
    let filter = Filter::parse(&plan.topology, &args.keys)?;
    let answer: WhyAnswer = match args.replay(&plan)? {
        None => args.ask_group(&plan, &format!("why?sink={}", http::escaped(&plan.topology.sinks[sink].name)))?,
        Some(replayed) => {
            let mut answer = replayed.inquiry().why(sink, &filter)?;
            for row in &mut answer.rows {
                replayed.place(&mut row.inputs);
            }
            WhyAnswer { problems: replayed.problems, ..answer }
        }
    };
    args.print(&answer, answer.matching_rows > 0, &answer.problems)
}

fn why_record(args: &Args, probe: &Probe, record: &RecordId) -> Outcome {
    let plan = &probe.plan;
    let mut rows = Vec::new();
    let mut rejection = None;
    let mut keep = |commit: Commit| {
        for letter in commit.dead_letters {
            if (&letter.topic, letter.partition, letter.record.offset)
                == (&record.topic, record.partition, record.offset)
            {
                rejection = letter.rejections.into_iter().next().map(|first| first.cause.with_value);
            }
        }
        for batch in commit.written {
            rows.extend(batch.rows.into_vec().into_iter().map(|row| (batch.phase, row)));
        }
        rows.len()
    };
    if args.inputs.is_empty() {
        let layers = args.group.layers(&[])?;
        let settings = Settings { drains: true, ..deployment::settings(&layers, &plan.topology, &args.topology)? };
        schemas::require_registry(&settings.schemas, &plan.topology, false)?;
        let stop = CancelToken::default();
        // A record can still find partners later, but it has only one verdict of its own.
        let has_one_verdict = matches!(plan.topology.sinks[0].each, Some(Each::Record(_)));
        inphase_kafka::dry_run(&settings, plan, &stop, &|_| {}, &mut |commit| {
            if keep(commit) > 0 && has_one_verdict {
                stop.cancel();
            }
            Ok(())
        })?;
    } else {
        let input = args.input(plan)?;
        input.replay(plan, input.options(plan, execution()?), |commit, _| {
            keep(commit);
            Ok(())
        })?;
    }
    let Some(answer) = probe.answer(&rows) else {
        let why = rejection.map_or_else(|| other_absences(&plan.topology), |cause| format!("it was rejected: {cause}"));
        return Err(anyhow!("the sink never judged that record, since {why}").into());
    };
    let note = "This was computed again from the topics, with this topology. Before an edit, the job may have judged otherwise.";
    args.print(&WhyAnswer { note: args.inputs.is_empty().then(|| note.into()), ..answer }, true, &[])
}

/// What can have kept a record that was not rejected from the probe's sink.
fn other_absences(topology: &Topology) -> String {
    let each = topology.sinks[0].each;
    let has_filter = each.iter().flat_map(Each::sources).any(|&source| topology.sources[source].filter.is_some());
    let mut causes = vec!["there is no such offset", "it is a deletion"];
    causes.extend(has_filter.then_some("the source's `where` left it out"));
    causes.extend(matches!(each, Some(Each::Pair { .. })).then_some("it has no partner"));
    causes.join(", or ")
}

fn execution() -> Result<Execution, Failure> {
    ExecutionArgs { scheduler: None, threads: None, max_keys: None, max_open_bytes: None }.execution()
}

struct Replayed {
    physical: Arc<PhysicalPlan>,
    views: Vec<Arc<View>>,
    origins: Origins,
    problems: Vec<Problem>,
}

impl ViewSource for Replayed {
    fn ask(&self, _: usize, question: &Question) -> anyhow::Result<Found> {
        Ok(question.answer(&self.physical, &self.views))
    }
}

impl Replayed {
    fn inquiry(&self) -> Inquiry<'_> {
        Inquiry { physical: &self.physical, views: self, phase: self.views[0].phase }
    }

    fn place(&self, entries: &mut [Entry]) {
        for entry in entries {
            if let Some(record) = &mut entry.record {
                let origin = self.origins.get(&(record.topic.clone(), record.partition));
                record.place = origin.map(|origin| origin.place(record.partition, record.offset));
            }
            self.place(&mut entry.inputs);
        }
    }
}

impl Args {
    fn input(&self, plan: &Plan) -> Result<InputArgs, Failure> {
        let until = self.at.map(|at| at.saturating_add(Nanos(1)));
        let Self { sort, decimal, encoding, .. } = *self;
        let input =
            InputArgs { inputs: self.inputs.clone(), sort, decimal, encoding, until, schemas: Default::default() };
        input.check(&plan.topology, &self.topology)?;
        Ok(input)
    }

    fn replay(&self, plan: &Arc<Plan>) -> Result<Option<Replayed>, Failure> {
        if self.inputs.is_empty() {
            return Ok(None);
        }
        let input = self.input(plan)?;
        let physical = PhysicalPlan::new(plan, 1);
        let outcome = input.replay_in_stages(&physical, input.options(plan, execution()?), |_, _| Ok(()))?;
        super::replay::warn(&plan.topology, &outcome);
        outcome.check()?;
        if outcome.views.is_empty() {
            return Err(anyhow!("the input has no record, so no phase has run").into());
        }
        let problems = super::replay::problems(&plan.topology, &outcome);
        Ok(Some(Replayed { physical, views: outcome.views, origins: outcome.origins, problems }))
    }

    /// Any instance answers for the whole group.
    fn ask_group<T: DeserializeOwned>(&self, plan: &Plan, question: &str) -> Result<T, Failure> {
        let layers = self.group.layers(&[])?;
        let settings = deployment::connection(&layers, &plan.topology.name)?;
        let mut addresses = match &self.instance {
            Some(address) => vec![address.clone()],
            None => Directory::open(&settings)?.addresses()?.into_iter().flatten().collect(),
        };
        addresses.sort();
        addresses.dedup();
        let keys: String = self.keys.iter().map(|pair| format!("&key={}", http::escaped(pair))).collect();
        let at = self.at.map(|at| format!("&at={}", http::escaped(&time::show(at)))).unwrap_or_default();
        let group =
            if self.instance.is_none() { format!("&group={}", http::escaped(&settings.group)) } else { String::new() };
        let client = http::Client::direct(Duration::from_secs(90), deployment::api_token(&layers)?.1);
        let mut errors = Vec::new();
        for address in addresses {
            let (status, body) = match client.call(&format!("http://{address}/api/{question}{keys}{at}{group}"), None) {
                Ok((200, body)) => {
                    return Ok(serde_json::from_slice(&body).with_context(|| format!("{address} is not inphase"))?);
                }
                Ok(refusal) => refusal,
                Err(error) => {
                    errors.push(format!("cannot reach {address} (see --advertise): {error}"));
                    continue;
                }
            };
            let error = serde_json::from_slice::<serde_json::Value>(&body)
                .ok()
                .and_then(|body| body["error"].as_str().map(String::from));
            let why = error.map_or_else(
                || http::complaint(status, &String::from_utf8_lossy(&body)),
                |error| error.replace(char::is_control, " "),
            );
            if status == 400 {
                return Err(Failure::Usage(why));
            }
            errors.push(format!("{address}: {why}"));
        }
        let why = if errors.is_empty() { "it has never run".into() } else { errors.join("; ") };
        Err(anyhow!("the group `{}` gives no answer: {why}", settings.group).into())
    }

    /// `problems` may be why there is no row.
    fn print(&self, answer: &(impl Serialize + Display), has_row: bool, problems: &[Problem]) -> Outcome {
        if self.json {
            writeln!(std::io::stdout(), "{}", serde_json::to_string(answer)?)?;
        } else if has_row {
            write!(std::io::stdout(), "{answer}")?;
        }
        if has_row {
            return Ok(());
        }
        let problems: String = problems.iter().map(|problem| format!("\n  {problem}")).collect();
        let hint = if problems.is_empty() { "" } else { ". Its records may be among these:" };
        Err(anyhow!("no row matches: {NO_ROW}{hint}{problems}").into())
    }
}
