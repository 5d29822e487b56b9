//! The metrics that say how things stand. They are made anew for each scrape, so none outlives its task.

use super::health::Grade;
use super::overview::Overview;
use inphase_core::data::Nanos;
use inphase_core::lang::topology::{Topology, Trigger};
use inphase_core::plan::stages::PhysicalPlan;
use inphase_core::task::{Activity, Counts, PartitionGauges};
use prometheus::{GaugeVec, Opts, Registry};
use std::collections::BTreeMap;

type Series = (Vec<String>, f64);

fn one(value: f64) -> Vec<Series> {
    vec![(Vec::new(), value)]
}

pub fn register(
    registry: &Registry,
    topology: &Topology,
    physical: Option<&PhysicalPlan>,
    activity: Activity,
    overview: &Overview,
    tasks: &BTreeMap<usize, Counts>,
) -> prometheus::Result<()> {
    let gauge = |name: &str, labels: &[&str], help: &str, series: Vec<Series>| {
        let gauges = GaugeVec::new(Opts::new(name, help).namespace("inphase"), labels)?;
        for (labels, value) in &series {
            gauges.with_label_values(labels).add(*value);
        }
        registry.register(Box::new(gauges))
    };
    let sum = |count: &dyn Fn(&Counts) -> usize| tasks.values().map(count).sum::<usize>() as f64;
    let partitions = |value: fn(&PartitionGauges) -> Option<f64>| -> Vec<Series> {
        let all = tasks.values().flat_map(|counts| &counts.gauges.partitions);
        all.filter_map(|own| Some((vec![own.topic.clone(), own.number.to_string()], value(own)?))).collect()
    };

    let about = vec![topology.name.clone(), env!("CARGO_PKG_VERSION").into()];
    gauge("info", &["topology", "version"], "Always 1.", vec![(about, 1.0)])?;
    let activities = Activity::ALL.map(|each| (vec![each.name().to_string()], (each == activity).into()));
    gauge("activity", &["activity"], "1 for what this instance is doing.", activities.into())?;
    let grades = Grade::ALL.map(|each| (vec![each.name().to_string()], (each == overview.health.grade).into()));
    gauge("health", &["health"], "1 for how this instance's tasks are doing.", grades.into())?;
    let behind = overview.behind.map_or(f64::NAN, Nanos::as_secs_f64);
    gauge("behind_seconds", &[], "How far this instance's output is behind the clock.", one(behind))?;
    gauge("tasks", &[], "Tasks that run on this instance.", one(tasks.len() as f64))?;
    gauge(
        "group_tasks",
        &[],
        "Tasks of the whole group.",
        one(physical.map_or(f64::NAN, |physical| physical.tasks as f64)),
    )?;

    let frontier = tasks.values().map(|counts| counts.frontier).min().flatten();
    let frontier = frontier.map_or(f64::NAN, |phase| topology.phase.start_millis(phase) as f64 / 1000.0);
    gauge("frontier_timestamp_seconds", &[], "Start of the first phase not yet run.", one(frontier))?;
    gauge("phase_length_seconds", &[], "The topology's phase.", one(topology.phase.seconds()))?;
    let open_phases = tasks.values().map(|counts| counts.open_phases).max().unwrap_or(0);
    gauge("open_phases", &[], "Phases that have records and have not run.", one(open_phases as f64))?;
    gauge("open_records", &[], "Records that wait in those phases.", one(sum(&|counts| counts.open_records)))?;
    gauge("open_bytes", &[], "The memory that those records take.", one(sum(&|counts| counts.open_bytes)))?;
    let overdue = sum(&|counts| counts.corrections.overdue_records);
    gauge("overdue_records", &[], "Records that wait for a correction.", one(overdue))?;
    gauge(
        "phases_in_flight",
        &[],
        "Phases that have begun and not ended.",
        one(sum(&|counts| counts.gauges.phases_in_flight)),
    )?;

    let place = ["topic", "partition"];
    gauge("partition_lag_records", &place, "Offsets not yet read.", partitions(|own| Some(own.lag? as f64)))?;
    let watermarks = partitions(|own| Some(own.watermark?.as_secs_f64()));
    gauge(
        "partition_watermark_timestamp_seconds",
        &place,
        "Newest event time, less the disorder that is waited for.",
        watermarks,
    )?;
    let waits = partitions(|own| Some(own.wait?.time?.as_secs_f64()));
    gauge("partition_wait_seconds", &place, "How long time waits for it.", waits)?;
    gauge("partition_idle", &place, "1 if it is taken for idle.", partitions(|own| Some(own.is_idle.into())))?;
    gauge(
        "partition_holds_time",
        &place,
        "1 if the next phase waits for it.",
        partitions(|own| Some(own.holds_time.into())),
    )?;
    let awaited: std::collections::BTreeSet<_> =
        tasks.values().filter_map(|counts| counts.gauges.awaited_task).collect();
    let named: std::collections::BTreeSet<_> = tasks.keys().chain(&awaited).collect();
    let holds = named.into_iter().map(|task| (vec![task.to_string()], awaited.contains(task).into()));
    gauge("task_holds_time", &["task"], "1 if a task here waits for that one.", holds.collect())?;

    let rows = tasks.values().flat_map(|counts| &counts.gauges.rows);
    gauge(
        "rows",
        &["level"],
        "Rows that exist.",
        rows.map(|&(level, rows)| (vec![topology.show_level(level)], rows as f64)).collect(),
    )?;
    let bytes = [
        ("snapshot", sum(&|counts| counts.gauges.snapshot_bytes)),
        ("journal", sum(&|counts| counts.gauges.journal_bytes)),
    ];
    gauge(
        "state_bytes",
        &["kind"],
        "What a restore would read.",
        bytes.map(|(kind, bytes)| (vec![kind.into()], bytes)).into(),
    )?;
    let alerts = topology.sinks.iter().enumerate().filter(|(_, sink)| sink.trigger == Trigger::Alert);
    let firing = alerts
        .map(|(id, sink)| (vec![sink.name.clone()], sum(&|counts| counts.gauges.firing.get(id).copied().unwrap_or(0))));
    gauge("alerts_firing", &["sink"], "Alerts that have fired and are not resolved.", firing.collect())
}
