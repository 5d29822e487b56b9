//! How this instance stands, and in one sentence what time is waiting for.

use inphase_core::data::duration;
use inphase_core::lang::expr::time;
use inphase_core::lang::topology::Topology;
use inphase_core::task::{Activity, Counts};
use inphase_core::time::{Wait, WaitCause};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Serialize, Deserialize)]
pub struct Partition {
    pub topic: String,
    pub partition: i32,
    pub lag: Option<i64>,
    pub watermark: Option<String>,
    pub idle: bool,
    pub holds_time: bool,
    /// How long time waits for it, unless that is for as long as it takes.
    pub wait_seconds: Option<f64>,
    pub wait_cause: Option<String>,
    /// Both of those in words.
    pub wait: String,
}

fn wait_in_words(Wait { time, cause }: Wait) -> String {
    let time = time.map(duration::show).unwrap_or_default();
    match cause {
        WaitCause::Backlog => "until its backlog is read".into(),
        WaitCause::FirstRecord => format!("up to {time}, for its source's first record"),
        WaitCause::Grace => format!("{time}, which is its `grace`"),
        WaitCause::IdleAfter => format!("{time}, which is its `idle_after`"),
        WaitCause::Disorder => format!("{time}, for records that are out of order"),
        WaitCause::Stall => format!("up to {time}, since it is usually busy and has stalled"),
        WaitCause::Quiet => format!("{time}, for records on their way; it is usually quiet"),
        WaitCause::Lag => format!("{time}, since its records are usually old when they come"),
    }
}

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub group: String,
    pub activity: String,
    pub tasks: Vec<usize>,
    pub frontier: Option<String>,
    pub summary: String,
    /// Those that hold time back come first, the quiet ones before the busy.
    pub partitions: Vec<Partition>,
}

impl Status {
    pub fn new(topology: &Topology, group: &str, activity: Activity, tasks: &BTreeMap<usize, Counts>) -> Self {
        let mut all: Vec<_> = tasks.values().flat_map(|counts| &counts.gauges.partitions).collect();
        all.sort_by_key(|&own| (!own.holds_time, own.watermark.filter(|_| own.holds_time), &own.topic, own.number));
        let partitions: Vec<_> = (all.into_iter())
            .map(|own| Partition {
                topic: own.topic.clone(),
                partition: own.number,
                lag: own.lag,
                watermark: own.watermark.map(time::show),
                idle: own.is_idle,
                holds_time: own.holds_time,
                wait_seconds: own.wait.and_then(|wait| Some(wait.time?.as_secs_f64())),
                wait_cause: own.wait.map(|wait| wait.cause.name().into()),
                wait: own.wait.map(wait_in_words).unwrap_or_default(),
            })
            .collect();
        let awaited =
            tasks.values().filter_map(|counts| counts.gauges.awaited_task).find(|task| !tasks.contains_key(task));
        let frontier = tasks.values().map(|counts| counts.frontier).min().flatten();
        Self {
            group: group.into(),
            activity: activity.name().into(),
            tasks: tasks.keys().copied().collect(),
            frontier: frontier.map(|phase| time::show_millis(topology.phase.start_millis(phase))),
            summary: summary(activity, awaited, &partitions),
            partitions,
        }
    }
}

/// Such as "task 0" or "tasks 1, 3".
pub fn tasks_text(tasks: &[usize]) -> String {
    let numbers: Vec<_> = tasks.iter().map(usize::to_string).collect();
    match tasks {
        [] => "no task".into(),
        [task] => format!("task {task}"),
        _ => format!("tasks {}", numbers.join(", ")),
    }
}

fn summary(activity: Activity, awaited: Option<usize>, partitions: &[Partition]) -> String {
    let holding = partitions.iter().filter(|partition| partition.holds_time).count();
    match (activity, awaited, partitions.first().filter(|first| first.holds_time)) {
        (Activity::Connecting, ..) => "It is waiting for Kafka, or for a source topic; the log says which.".into(),
        (Activity::Waiting, ..) => "It is waiting until the instances with the old topology have left.".into(),
        (Activity::Warming, ..) => {
            "It is building the state of an edit from the source topics; the log says how far it is.".into()
        }
        (Activity::Standby, ..) => "It is standing by: other instances have every task.".into(),
        (Activity::Stalled, ..) => "A commit is waiting for Kafka, and all output with it.".into(),
        (Activity::AwaitingRegistry, ..) => "It is waiting for the schema registry; the log says why.".into(),
        (Activity::Joining, ..) => "It is joining the consumer group.".into(),
        (Activity::Migrating, ..) => "It is preparing the group's state for this topology.".into(),
        (Activity::Restoring, ..) => "It is restoring its state from Kafka.".into(),
        (_, Some(task), _) => format!("Time is waiting for task {task}, which runs on another instance or on none."),
        (_, _, Some(Partition { topic, partition, lag, watermark, .. })) => {
            let why = match (lag, watermark) {
                (Some(0), None) => "which has had no record with a time, and is not yet idle (see `idle_after`)".into(),
                (Some(0), _) => {
                    "which is fully read, and needs a newer record or to become idle (see `idle_after`)".into()
                }
                (Some(lag), _) => format!("which has {lag} offsets still to read, or an open transaction"),
                (None, _) => "whose broker has not yet answered".into(),
            };
            let others = match holding - 1 {
                0 => String::new(),
                1 => " It is also waiting for one other partition.".into(),
                others => format!(" It is also waiting for {others} other partitions."),
            };
            format!("Time is waiting for partition {partition} of `{topic}`, {why}.{others}")
        }
        _ if !partitions.is_empty() && partitions.iter().all(|partition| partition.idle) => {
            "All partitions here are idle, and hold nothing back.".into()
        }
        _ => "No partition here holds time back.".into(),
    }
}
