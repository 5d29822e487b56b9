//! What a simulated group is given, and what it must write.

use super::{delivery, edits, promise};
use crate::data::{Nanos, Offset, Phase};
use crate::dataflow::tests::random;
use crate::dataflow::{SinkBatch, SinkRow};
use crate::instance::Config;
use crate::instance::tests::config;
use crate::lang::topology::Topology;
use crate::plan::stages::PhysicalPlan;
use crate::plan::{Choices, Plan};
use crate::task::tests::{NOW, records, serial};
use crate::task::{Commit, LocalGroup, Task, TaskOptions};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub const GROUP: &str = "group";
pub const SOURCE_TOPIC: &str = "in";
/// The records of a partition arrive within this time, each soon after the last. So it is idle only once it has ended.
const MAX_INPUT_TIME: Duration = Duration::from_secs(25);
const IDLE_AFTER: &str = "idle_after = '2s'";
/// How many phases a group that does not drain runs after that of its last record.
const IDLE_PHASES: i64 = 3;

/// With these, levels are split in more than one way, and a cycle crosses tasks.
const CROSSINGS: &str = r#"
[sources.units]
topic = "in"
time = "t"
grace = '2s'
key = ["unit"]
where = "source == 1"
forget_after = "5s"
fields = { source = "number", x = { default = 2 }, peer = "text" }
[sinks.units]
topic = "out"
tombstones = true
[sinks.units.fields]
pool = "avg(pool) by (unit)"
best = "arg_min(site, s2.x) by (unit)"
seen = "count(units, 2s) + units.x at (unit = units.peer)"
[sinks.peers]
topic = "out"
alert = "s3.x * units.x > max(s2.x) by (site = units.peer)"
"#;

/// What an edit adds. It makes no rows, so the other sinks must write just what they would have.
const ADDITION: &str = r#"
[sinks.zz]
topic = "out"
fields = { v = "moving_max(s2.x - sum(s3.x) by (unit), 2s) + prev(count(s1.x) by ())" }
"#;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Input {
    /// Time waits long enough for every record, so nothing is corrected.
    Orderly,
    /// Records come at any time, and runs, drains, edits and rescales take turns.
    Disorderly,
    /// As `Orderly`, with one random edit.
    Edited,
}

pub struct Scenario {
    pub input: Input,
    /// Before and after an edit.
    pub plans: [Arc<Plan>; 2],
    pub partitions: Vec<Vec<serde_json::Value>>,
    /// By partition and offset.
    arrivals: Vec<Vec<Duration>>,
    /// What the clock shows as the simulation begins.
    pub clock: Nanos,
    correct_within: Nanos,
    /// Otherwise the last phases close only because the partitions become idle.
    pub drains: bool,
    first_tasks: usize,
    /// The first phase that the group need not run.
    pub end: Phase,
    expected: Vec<SinkBatch>,
}

impl Scenario {
    pub fn new(seed: u64, input: Input, random: &mut fastrand::Rng) -> Self {
        // Every eighth case is a large one, and is left out.
        let case = random::case(seed * 8 + 1 + seed % 7);
        let text = topology(seed, &case.topology);
        match input {
            Input::Orderly => Self::orderly(seed, [text.clone(), text + ADDITION], case.partitions, random),
            Input::Edited => {
                let scenario = Self::orderly(seed, edits::pair(&text, random), case.partitions, random);
                let (task, expected) = run_undisturbed(&scenario.plans[1], &scenario.partitions, None);
                Self { input, drains: true, end: task.frontier(), expected, ..scenario }
            }
            Input::Disorderly => Self::disorderly(&text, case.partitions, random),
        }
    }

    fn orderly(
        seed: u64,
        texts: [String; 2],
        partitions: Vec<Vec<serde_json::Value>>,
        random: &mut fastrand::Rng,
    ) -> Self {
        let mut plans = texts.map(|text| Plan::new(Topology::valid(&text)));
        // The edit may come with a release that plans differently.
        if seed.is_multiple_of(5) {
            let choices = Choices::unlike_ours(&plans[1]);
            plans[1] = Plan::with_choices(Topology::clone(&plans[1].topology), Some(choices));
        }
        let arrivals = |records: &Vec<_>| {
            let gap = MAX_INPUT_TIME.mul_f32(0.3 + 0.7 * random.f32()) / records.len() as u32;
            (1..=records.len() as u32).map(|count| gap * count).collect()
        };
        let arrivals = partitions.iter().map(arrivals).collect();
        let drains = random.bool();
        let (mut task, mut expected) = run_undisturbed(&plans[0], &partitions, None);
        if !drains {
            (task, expected) = run_undisturbed(&plans[0], &partitions, Some(task.frontier() + IDLE_PHASES));
        }
        Self {
            input: Input::Orderly,
            plans,
            partitions,
            arrivals,
            clock: NOW,
            // The less is kept for corrections, the more often a trim comes in the way of a restore.
            correct_within: Nanos::from_secs(random.choice([0, 0, 0, 2, 3600]).unwrap()),
            drains,
            first_tasks: random.usize(1..=4),
            end: task.frontier(),
            expected,
        }
    }

    fn disorderly(text: &str, mut partitions: Vec<Vec<serde_json::Value>>, random: &mut fastrand::Rng) -> Self {
        // With `grace`, records must keep their order, or they would be late.
        let has_grace = random.u8(..4) == 0;
        let mut text = if has_grace { text.into() } else { text.replace("grace = '2s'", "") };
        if random.u8(..4) > 0 {
            text = text.replace(IDLE_AFTER, "");
        }
        let plan = Plan::new(Topology::valid(&text));
        Self {
            input: Input::Disorderly,
            plans: [plan.clone(), if random.bool() { plan } else { Plan::new(Topology::valid(&(text + ADDITION))) }],
            arrivals: partitions.iter_mut().map(|records| delivery::disorderly(records, has_grace, random)).collect(),
            partitions,
            // The records are either of the present, or long past.
            clock: if random.u8(..4) == 0 { NOW } else { Nanos::ZERO },
            correct_within: Nanos::from_secs(3600),
            drains: false,
            first_tasks: random.usize(1..=6),
            end: Phase::MAX,
            expected: Vec::new(),
        }
    }

    /// Where a source partition ends at this time.
    pub fn arrived(&self, partition: usize, now: Duration) -> Offset {
        Offset(self.arrivals[partition].partition_point(|&at| at <= now) as i64)
    }

    pub fn last_arrival(&self) -> Duration {
        self.arrivals.iter().flatten().copied().max().unwrap()
    }

    /// `edition` is an index of `plans`.
    pub fn config(&self, edition: usize, instance_id: Option<String>, seed: u64, now: Duration) -> Config {
        let is_orderly = self.input != Input::Disorderly;
        let drained_at = if is_orderly { Duration::MAX } else { now };
        let end_of = |number: usize| ((SOURCE_TOPIC.into(), [0; 2], number as i32), self.arrived(number, drained_at));
        Config {
            group: GROUP.into(),
            instance_id,
            tasks: Some(self.first_tasks),
            until: (!is_orderly && self.end < Phase::MAX).then(|| Nanos::from_secs(self.end.0)),
            drain_ends: self.drains.then(|| (0..self.partitions.len()).map(end_of).collect()),
            correct_within: self.correct_within,
            seed,
            ..config(&self.plans[edition])
        }
    }

    /// `written` is each batch with the plan that wrote it, and `first` is the first phase after the edit.
    pub fn check_edited<'a>(
        &self,
        written: impl Iterator<Item = (&'a Plan, &'a SinkBatch)>,
        first: Phase,
    ) -> Result<(), String> {
        let edited = &self.plans[1].topology;
        let [mut got, mut expected] = [edits::Records::new(), edits::Records::new()];
        for (plan, batch) in written {
            edits::add(&mut got, &plan.topology, batch);
        }
        for batch in &self.expected {
            edits::add(&mut expected, edited, batch);
        }
        edits::check(edited, first, &got, &expected)
    }

    /// `stored` is the group's whole state in one task, after it has run up to the end.
    pub fn check_corrected<'a>(
        &self,
        written: impl Iterator<Item = &'a SinkBatch>,
        mut stored: Task,
    ) -> Result<(), String> {
        let plan = &self.plans[0];
        let (mut replay, replayed) = run_undisturbed(plan, &self.partitions, Some(self.end));
        let written = written.filter(|batch| batch.sink < plan.topology.sinks.len());
        promise::check_sinks(plan, (&replay, &replayed), written)?;
        promise::check_state(plan, &replay.last_views()[0], &stored.last_views()[0])
    }

    /// Each key's rows must be those of one undisturbed task, in the same order.
    pub fn check_output<'a>(&'a self, written: impl Iterator<Item = &'a SinkBatch>) -> Result<(), String> {
        let topology = &self.plans[0].topology;
        let is_checked =
            |batch: &&SinkBatch| batch.sink < topology.sinks.len() && (self.drains || batch.phase < self.end);
        let got = by_key(written.filter(is_checked));
        let expected = by_key(self.expected.iter());
        let Some(key) = expected.keys().chain(got.keys()).find(|key| got.get(key) != expected.get(key)) else {
            return Ok(());
        };
        let sink = &topology.sinks[key.0].name;
        let text = &topology.text;
        Err(format!(
            "wrong output in sink {sink}, key {:?}:\n{:?}\nand not\n{:?}\n{text}",
            key.1,
            got.get(key),
            expected.get(key)
        ))
    }
}

/// Varies a random topology, so that its levels are split among tasks in many ways.
fn topology(seed: u64, text: &str) -> String {
    let mut text = text.to_string();
    if seed.is_multiple_of(2) {
        text = text.replace("(site, unit = s2.peer)", "(site = s2.peer, unit)");
        text = text.replace("(site, unit = s3.peer)", "(site = s3.peer, unit)");
    }
    if !seed.is_multiple_of(3) {
        text = text.replace("[nodes]\n", "[nodes]\npool = 'coalesce(prev(max(pool) by (unit)), 0) % 5 + s2.x'\n");
        text += CROSSINGS;
    }
    text.replace("grace = '2s'", &format!("grace = '2s'\n{IDLE_AFTER}"))
}

/// As `replay` does.
fn run_undisturbed(
    plan: &Arc<Plan>,
    partitions: &[Vec<serde_json::Value>],
    until: Option<Phase>,
) -> (Task, Vec<SinkBatch>) {
    let mut task = Task::new(&PhysicalPlan::new(plan, 1), 0, 0, TaskOptions::without_checkpoints(serial(), until));
    for (number, all) in (0..).zip(partitions) {
        let id = task.partition(SOURCE_TOPIC, number, |_| Offset::ZERO);
        task.ingest(&mut [(id, records(all, Offset::ZERO, all.len()))], NOW).unwrap();
        task.end(id);
    }
    let mut group = LocalGroup::new(vec![task]);
    let mut written = Vec::new();
    while !group.is_done() {
        let keep = |commit: Commit| {
            written.extend(commit.written);
            anyhow::Ok(())
        };
        group.turn(0, NOW, |_| Ok(false), keep).unwrap();
    }
    (group.into_tasks().remove(0), written)
}

/// The rows of each sink and key, in the order in which they were written.
fn by_key<'a>(batches: impl Iterator<Item = &'a SinkBatch>) -> BTreeMap<(usize, String), Vec<(Phase, SinkRow)>> {
    let mut rows: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for batch in batches {
        for row in batch.rows.clone().into_vec() {
            rows.entry((batch.sink, row.key.to_string())).or_default().push((batch.phase, row));
        }
    }
    rows
}
