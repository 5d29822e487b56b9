//! `inphase compare`

mod alerts;

use crate::cli::common;
use crate::cli::common::{InputArgs, Outcome, Warnings, say, table};
use alerts::{Alerts, Shift};
use inphase_core::data::{Nanos, PhaseLength, duration};
use inphase_core::dataflow::{Execution, OnArrival, Policy, SchedulerCounts, SinkBatch, TooManyMessages};
use inphase_core::lang::topology::Topology;
use inphase_core::plan::Plan;
use inphase_core::plan::stages::PhysicalPlan;
use inphase_core::task::{Counts, NodeCounts, Task};
use serde_json::json;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

const ON_ARRIVAL: &str = "on-arrival";

#[derive(clap::Args)]
pub struct Args {
    topology: PathBuf,
    #[command(flatten)]
    input: InputArgs,
    /// Phase lengths to set against the shortest of them, as in `1s,10s,1m` [default: the topology's]
    #[arg(long, value_delimiter = ',', value_parser = PhaseLength::parse)]
    phases: Vec<PhaseLength>,
    /// Print one JSON object for each scheduler and phase length
    #[arg(long)]
    json: bool,
}

#[derive(Default)]
struct Run {
    scheduler: &'static str,
    work: NodeCounts,
    scheduling: SchedulerCounts,
    sink_records: usize,
    alerts: Alerts,
    seconds: f64,
}

impl Run {
    fn add(&mut self, batches: &[SinkBatch]) {
        for batch in batches {
            self.alerts.add(batch);
        }
        self.sink_records += batches.iter().map(|batch| batch.rows.len()).sum::<usize>();
    }
}

pub fn run(args: &Args) -> Outcome {
    let topology = Topology::clone(&common::load(&args.topology, Warnings::Hidden)?.topology);
    args.input.check(&topology, &args.topology)?;
    args.input.require_files("`compare`")?;
    let mut lengths = if args.phases.is_empty() { vec![topology.phase] } else { args.phases.clone() };
    lengths.sort_unstable_by_key(|length| length.0);
    lengths.dedup();

    let mut runs: Vec<(PhaseLength, Vec<Run>)> = Vec::new();
    for &phase in &lengths {
        let plan = Plan::new(Topology { phase, ..topology.clone() });
        let mut at_length = Vec::new();
        for policy in Policy::ALL {
            at_length.push(args.by_phases(&plan, policy, runs.is_empty() && at_length.is_empty())?);
        }
        at_length.extend(args.on_arrival(&plan)?);
        runs.push((phase, at_length));
    }
    let shift = |length, run: &Run| run.alerts.against(length, &runs[0].1[0].alerts, lengths[0]);
    let report = if args.json { json_lines(&runs, shift) } else { tables(&runs, shift) };
    Ok(std::io::stdout().write_all(report.as_bytes())?)
}

impl Args {
    fn by_phases(&self, plan: &Arc<Plan>, policy: Policy, warns: bool) -> Result<Run, common::Failure> {
        let execution = Execution { runs_in_waves: true, ..Execution::new(policy, 1)? };
        let mut run = Run { scheduler: policy.name(), ..Run::default() };
        let began = Instant::now();
        let outcome = self.input.replay(plan, self.input.options(plan, execution), |commit, _| {
            run.add(&commit.written);
            Ok(())
        })?;
        if warns {
            crate::cli::replay::warn(&plan.topology, &outcome);
            outcome.check()?;
        }
        Ok(Run {
            work: outcome.counts.total(),
            scheduling: outcome.counts.scheduler,
            seconds: began.elapsed().as_secs_f64(),
            ..run
        })
    }

    fn on_arrival(&self, plan: &Arc<Plan>) -> Result<Option<Run>, common::Failure> {
        // A task with no graph still decodes the records and settles their phases.
        let (nodes, node_order, groupings, sinks) = Default::default();
        let sources = Plan::new(Topology { nodes, node_order, groupings, sinks, ..Topology::clone(&plan.topology) });
        let options = self.input.options(plan, Execution::new(Policy::default(), 1)?);
        let mut run = Run { scheduler: ON_ARRIVAL, ..Run::default() };
        let mut baseline = OnArrival::new(plan);
        let began = Instant::now();
        let now = inphase_kafka::clock::now();
        let run_closed_phases = |task: &mut Task| {
            for (phase, slices) in task.take_closed_phases(now) {
                baseline.run_to(phase)?;
                baseline.run_phase(phase, &slices)?;
                run.add(&std::mem::take(&mut baseline.written));
            }
            Ok(())
        };
        let physical = PhysicalPlan::new(&sources, 1);
        let replayed =
            self.input.open(&sources)?.replay_watching(&physical, options, now, run_closed_phases, |_, _| Ok(()));
        match replayed.and_then(|outcome| Ok(outcome.counts.frontier.map_or(Ok(()), |end| baseline.run_to(end))?)) {
            Err(error) if error.is::<TooManyMessages>() => {
                say(format_args!("warning: {ON_ARRIVAL} is left out: {error}"));
                return Ok(None);
            }
            other => other?,
        }
        run.add(&baseline.written);
        Ok(Some(Run {
            work: Counts::of_graph(plan, &baseline.tallies).total(),
            seconds: began.elapsed().as_secs_f64(),
            ..run
        }))
    }
}

fn median(delays: &[Nanos]) -> Nanos {
    delays.get(delays.len() / 2).copied().unwrap_or(Nanos::ZERO)
}

fn json_lines(runs: &[(PhaseLength, Vec<Run>)], shift: impl Fn(PhaseLength, &Run) -> Shift) -> String {
    let line = |length: PhaseLength, run: &Run, snapshots: &Run| {
        let mut object = json!({
            "scheduler": run.scheduler,
            "phase": duration::show(length.0),
            "activations": run.work.activations,
            "messages": run.work.sent,
            "sink_records": run.sink_records,
            "seconds": run.seconds,
            "alerts": run.alerts.count(),
        });
        let more = if run.scheduler == ON_ARRIVAL {
            json!({ "alerts_only_on_arrival": run.alerts.beyond(&snapshots.alerts) })
        } else {
            let Shift { gained, lost, merged, delays } = shift(length, run);
            json!({
                "null_messages": run.scheduling.null_messages,
                "most_phases_in_flight": run.scheduling.max_in_flight,
                "alerts_gained": gained,
                "alerts_lost": lost,
                "alerts_merged": merged,
                "alerts_delayed": delays.len(),
                "median_delay_seconds": median(&delays).as_secs_f64(),
                "longest_delay_seconds": delays.last().copied().unwrap_or_default().as_secs_f64(),
            })
        };
        for (name, value) in more.as_object().into_iter().flatten() {
            object[name] = value.clone();
        }
        format!("{object}\n")
    };
    runs.iter().flat_map(|(length, runs)| runs.iter().map(|run| line(*length, run, &runs[0]))).collect()
}

fn tables(runs: &[(PhaseLength, Vec<Run>)], shift: impl Fn(PhaseLength, &Run) -> Shift) -> String {
    let header = [
        "scheduler",
        "phase",
        "activations",
        "messages",
        "null messages",
        "phases in flight",
        "sink records",
        "alerts",
        "seconds",
    ];
    let row = |length: PhaseLength, run: &Run| {
        let scheduled = |count: u64| if run.scheduler == ON_ARRIVAL { "-".into() } else { count.to_string() };
        [
            run.scheduler.into(),
            duration::show(length.0),
            run.work.activations.to_string(),
            run.work.sent.to_string(),
            scheduled(run.scheduling.null_messages),
            scheduled(run.scheduling.max_in_flight as u64),
            run.sink_records.to_string(),
            run.alerts.count().to_string(),
            format!("{:.3}", run.seconds),
        ]
    };
    let mut text =
        table(header, runs.iter().flat_map(|(length, runs)| runs.iter().map(|run| row(*length, run)))) + "\n";
    for (length, runs) in runs {
        if let Some(baseline) = runs.iter().find(|run| run.scheduler == ON_ARRIVAL) {
            let count = baseline.alerts.beyond(&runs[0].alerts);
            text += &format!(
                "Alerts that only {ON_ARRIVAL} fires, against phases of {}: {count}\n",
                duration::show(length.0)
            );
        }
    }
    if runs.len() > 1 {
        let row = |(length, runs): &(PhaseLength, Vec<Run>)| {
            let Shift { gained, lost, merged, delays } = shift(*length, &runs[0]);
            let [alerts, gained, lost, merged, delayed] =
                [runs[0].alerts.count(), gained, lost, merged, delays.len()].map(|count| count.to_string());
            let [phase, median, longest] =
                [length.0, median(&delays), delays.last().copied().unwrap_or(Nanos::ZERO)].map(duration::show);
            [phase, alerts, gained, lost, merged, delayed, median, longest]
        };
        text += &format!("\nAlerts against phases of {}:\n", duration::show(runs[0].0.0));
        text += &table(
            ["phase", "alerts", "gained", "lost", "merged", "delayed", "median delay", "longest delay"],
            runs.iter().map(row),
        );
    }
    text
}
