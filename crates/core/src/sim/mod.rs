//! Real tasks against a model of Kafka, on random topologies, with a fault possible between any two steps: a crash,
//! a rebalance that the old owner is slow to hear of, a transaction that times out, a commit whose answer is lost,
//! a rescale or an edit. The committed output must be that of one undisturbed task.
//!
//! `INPHASE_TEST_SEEDS` sets how many seeds are tried, and `INPHASE_TEST_FIRST_SEED` the first.

mod instance;
mod kafka;

use crate::checkpoint::{Channel, Entry, Progress, TopicId};
use crate::data::Phase;
use crate::dataflow::SinkRow;
use crate::dataflow::tests::random;
use crate::lang::topology::Topology;
use crate::plan::Plan;
use crate::plan::stages::PhysicalPlan;
use crate::task::tests::{options, run, serial};
use crate::task::{CheckpointPolicy, Commit, Settled, TaskOptions};
use instance::Instance;
use kafka::{Kafka, Partition};
use std::collections::BTreeMap;
use std::sync::Arc;

const MEMBERS: usize = 3;

/// A rule that is broken on purpose, to show that the simulation would notice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    Unfenced,
    NoWaitForOffsets,
    NoWaitForStableEnd,
}

/// With these, levels are split in more than one way, and a cycle crosses tasks.
const CROSSINGS: &str = r#"
[sources.units]
topic = "in"
time = "t"
grace = "2s"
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

pub struct World {
    random: fastrand::Rng,
    flaw: Option<Flaw>,
    has_faults: bool,
    partitions: Vec<Vec<serde_json::Value>>,
    physical: Arc<PhysicalPlan>,
    kafka: Kafka,
    generation: u64,
    /// By task: its member, and the generation in which that was given it.
    owners: Vec<(usize, u64)>,
    /// By task, as of its last commit.
    channels: BTreeMap<usize, Vec<Channel>>,
}

impl World {
    fn options(&self) -> TaskOptions {
        let policy =
            CheckpointPolicy { min_journal_bytes: 1500, chunks_per_commit: 1, incarnation: self.generation << 32 };
        TaskOptions { checkpoints: Some(policy), ..options(serial()) }
    }

    fn ends(&self) -> BTreeMap<(String, TopicId, i32), i64> {
        (0..).zip(&self.partitions).map(|(number, all)| (("in".into(), [0; 2], number), all.len() as i64)).collect()
    }

    /// The last commits of all tasks are a cut, from which the group could be restored.
    fn check_cut<'a>(&mut self, commits: impl Iterator<Item = (usize, &'a Commit)>) -> Result<(), String> {
        for (task, commit) in commits {
            let progress = Entry::<Progress>::read(commit.state[0].body(), &self.physical).unwrap().ending;
            self.channels.extend(progress.exchange.map(|exchange| (task, exchange.channels)));
        }
        for (to, from, channel) in
            self.channels.iter().flat_map(|(to, all)| (0..).zip(all).map(move |(from, one)| (*to, from, one)))
        {
            let sent = self.channels.get(&from).map_or(0, |channels| channels[to].sent);
            if channel.received > sent {
                return Err(format!(
                    "task {to} has received {} messages of the {sent} that task {from} sent",
                    channel.received
                ));
            }
        }
        Ok(())
    }

    fn rebalance(&mut self) {
        self.generation += 1;
        for task in 0..self.owners.len() {
            if self.random.u8(..3) == 0 {
                self.owners[task] = (self.random.usize(..MEMBERS), self.generation);
            }
        }
    }

    /// Ends every transaction.
    fn quieten(&mut self) {
        while let Some(&id) = self.kafka.unfinished.first() {
            self.kafka.decide(id, false);
            self.kafka.write_marker(id, &mut self.random);
        }
    }

    /// With every instance stopped. Unless it is the first, it may be interrupted before its manifests.
    fn migrate(&mut self, plan: &Arc<Plan>, is_first: bool) -> Result<(), String> {
        self.quieten();
        let mut tasks =
            (0..self.owners.len()).map(|number| instance::restore(number, self)).collect::<Result<Vec<_>, _>>()?;
        tasks.iter_mut().try_for_each(|task| instance::receive(task, self, usize::MAX))?;
        let (mut settled, written) = match is_first {
            true => (Settled::nothing(plan, Phase::MIN), Vec::new()),
            false => Settled::from_tasks(tasks).map_err(|what| what.0)?,
        };
        settled.edit(plan);
        for source in 0..plan.input_ports.len() {
            (0..self.partitions.len()).for_each(|number| settled.start_reading(source, number as i32, 0));
        }
        let physical = PhysicalPlan::new(plan, self.random.usize(1..=5));
        let ends: Vec<_> = (0..physical.tasks).map(|task| self.kafka.end(Partition::Exchange(task))).collect();
        let (id, is_interrupted) = (self.kafka.begin(usize::MAX), !is_first && self.random.u8(..4) == 0);
        self.generation += 1;
        for task in settled.share_out(&physical, &self.options(), &ends).map_err(|what| what.0)? {
            let (partition, mut records) =
                (Partition::State(task.number()), task.into_first_commit().0.collect::<Vec<_>>());
            records.truncate(records.len() - usize::from(is_interrupted));
            records.into_iter().for_each(|record| _ = self.kafka.append(id, partition, Some(record)));
        }
        self.kafka.decide(id, true);
        self.quieten();
        if !is_interrupted {
            self.kafka.transactions[id].written = written;
            self.owners = (0..physical.tasks).map(|task| (task % MEMBERS, self.generation)).collect();
            (self.physical, self.channels) = (physical, BTreeMap::new());
        }
        Ok(())
    }
}

fn topology(seed: u64, text: &str) -> String {
    let text = match seed % 2 {
        0 => text
            .replace("(site, unit = s2.peer)", "(site = s2.peer, unit)")
            .replace("(site, unit = s3.peer)", "(site = s3.peer, unit)"),
        _ => text.into(),
    };
    match seed % 3 {
        0 => text,
        _ => {
            text.replace("[nodes]\n", "[nodes]\npool = 'coalesce(prev(max(pool) by (unit)), 0) % 5 + s2.x'\n")
                + CROSSINGS
        }
    }
}

/// The rows of each sink and key, in the order in which they were committed.
fn by_key<'a>(
    batches: impl Iterator<Item = &'a crate::dataflow::SinkBatch>,
) -> BTreeMap<(usize, &'a str), Vec<(Phase, &'a SinkRow)>> {
    let mut rows: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for batch in batches {
        batch
            .rows
            .iter()
            .for_each(|row| rows.entry((batch.sink, row.key.as_str())).or_default().push((batch.phase, row)));
    }
    rows
}

fn simulate(seed: u64, flaw: Option<Flaw>) -> Result<(), String> {
    // Every eighth case is a large one.
    let case = random::case(seed * 8 + 1 + seed % 7);
    let text = topology(seed, &case.topology);
    let plans = [text.clone(), text.clone() + ADDITION].map(|text| Plan::new(Topology::valid(&text)));
    let mut world = World {
        random: fastrand::Rng::with_seed(seed),
        flaw,
        has_faults: true,
        partitions: case.partitions,
        physical: PhysicalPlan::new(&plans[0], 1),
        kafka: Kafka::default(),
        generation: 0,
        owners: Vec::new(),
        channels: BTreeMap::new(),
    };
    world.migrate(&plans[0], true)?;
    let (mut members, mut is_frozen): (Vec<_>, _) = ((0..MEMBERS).map(Instance::new).collect(), [false; MEMBERS]);
    let (mut step, calm) = (0, world.random.u32(60..600));
    while !members.iter().any(Instance::is_drained) {
        step += 1;
        world.has_faults = step < 3000;
        let (member, transaction) =
            (world.random.usize(..MEMBERS), world.random.choice(&world.kafka.unfinished).copied());
        match world.random.u32(..calm) {
            _ if step > 200_000 => return Err("the group makes no progress".into()),
            0 | 1 if world.has_faults => world.rebalance(),
            2 if world.has_faults => members[member].restart(&mut world),
            3 if world.has_faults => members[member] = Instance::new(step + MEMBERS),
            4 if world.has_faults => is_frozen[member] = true,
            5 | 6 => is_frozen[member] = false,
            7 if world.has_faults && world.random.u8(..3) == 0 => {
                let plan = &plans[world.random.usize(..2)];
                world.migrate(plan, false)?;
                members.iter_mut().for_each(|member| member.restart(&mut world));
            }
            8 | 9 => {
                let is_orphan =
                    |&id: &usize| members.iter().all(|member| member.producer != world.kafka.transactions[id].producer);
                transaction
                    .filter(|id| world.has_faults || is_orphan(id))
                    .into_iter()
                    .for_each(|id| _ = world.kafka.decide(id, false));
            }
            _ => match world.random.u8(..16) {
                0..6 => transaction.into_iter().for_each(|id| world.kafka.write_marker(id, &mut world.random)),
                _ if is_frozen[member] => {}
                6 => members[member].poll(member, &world),
                7..11 => members[member].write(&mut world)?,
                _ => members[member].work(&mut world)?,
            },
        }
    }

    // What is stored must also open once more.
    world.quieten();
    (0..world.owners.len()).try_for_each(|number| instance::restore(number, &world).map(drop))?;
    let committed = world.kafka.transactions.iter().filter(|transaction| transaction.is_committed == Some(true));
    let written = committed
        .flat_map(|transaction| &transaction.written)
        .filter(|batch| batch.sink < plans[0].topology.sinks.len());
    let undisturbed = run(&plans[0], &world.partitions);
    let (got, expected) = (by_key(written), by_key(undisturbed.iter()));
    match expected.keys().chain(got.keys()).find(|key| got.get(key) != expected.get(key)) {
        None => Ok(()),
        Some(key) => Err(format!(
            "sink {}, key {:?}:\n{:?}\nand not\n{:?}\n{text}",
            plans[0].topology.sinks[key.0].name,
            key.1,
            got.get(key),
            expected.get(key)
        )),
    }
}

#[test]
fn the_output_is_that_of_one_task_through_any_fault() {
    let setting = |name, default| std::env::var(name).map_or(default, |number| number.parse().unwrap());
    for seed in (setting("INPHASE_TEST_FIRST_SEED", 0)..).take(setting("INPHASE_TEST_SEEDS", 200) as usize) {
        match std::panic::catch_unwind(|| simulate(seed, None)) {
            Ok(Ok(())) => {}
            Ok(Err(why)) => panic!("seed {seed}: {why}"),
            Err(_) => panic!("seed {seed} panicked"),
        }
    }
}

#[test]
fn a_restore_tries_again_if_state_was_trimmed_for_a_snapshot_that_it_cannot_yet_see() {
    assert_eq!(simulate(8642, None), Ok(()));
}

#[test]
fn it_notices_a_missing_fence_and_each_missing_barrier() {
    for flaw in [Flaw::Unfenced, Flaw::NoWaitForOffsets, Flaw::NoWaitForStableEnd] {
        let (seed, why) = (0..200)
            .find_map(|seed| Some((seed, simulate(seed, Some(flaw)).err()?)))
            .unwrap_or_else(|| panic!("{flaw:?} went unnoticed"));
        assert_eq!(simulate(seed, None), Ok(()));
        println!("{flaw:?}, seed {seed}: {}", why.lines().next().unwrap());
    }
}
