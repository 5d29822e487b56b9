//! One instance, in steps between which anything can happen. It keeps to the rules of `kafka/`, but for a flaw.

use super::kafka::{Partition, TransactionId};
use super::{Flaw, World};
use crate::checkpoint::{LogReader, StateRecord};
use crate::task::tests::{NOW, records};
use crate::task::{Commit, MarkerKind, Task};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

enum Work {
    AwaitOffsets,
    FindEnd,
    AwaitStable(i64),
    Run(Box<Task>),
    LastCheckpoint(Box<Task>),
}

struct Hand {
    tenure: u64,
    work: Work,
    waiting: Option<Rc<Commit>>,
    snapshot_start: i64,
}

struct Flight {
    id: TransactionId,
    generation: u64,
    /// Each with its task and tenure.
    commits: Vec<(usize, u64, Rc<Commit>)>,
    has_sent_offsets: bool,
    unsent: VecDeque<(Partition, StateRecord)>,
    state_starts: BTreeMap<usize, i64>,
}

pub struct Instance {
    /// Its transactional id.
    pub producer: usize,
    /// As of its last poll.
    generation: u64,
    hands: BTreeMap<usize, Hand>,
    flight: Option<Flight>,
}

impl Instance {
    pub fn new(producer: usize) -> Self {
        Self { producer, generation: 0, hands: BTreeMap::new(), flight: None }
    }

    pub fn is_drained(&self) -> bool {
        self.hands.values().any(|hand| {
            hand.waiting.is_none() && matches!(&hand.work, Work::LastCheckpoint(task) if !task.is_checkpointing())
        })
    }

    /// With a new producer, and no task until it has restored it.
    pub fn restart(&mut self, world: &mut World) {
        world.kafka.abort_those_of(self.producer);
        *self = Self::new(self.producer);
    }

    pub fn poll(&mut self, member: usize, world: &World) {
        self.generation = world.generation;
        self.hands.retain(|&task, hand| world.owners[task] == (member, hand.tenure));
        for (task, &(_, tenure)) in world.owners.iter().enumerate().filter(|(_, (owner, _))| *owner == member) {
            self.hands.entry(task).or_insert(Hand {
                tenure,
                work: Work::AwaitOffsets,
                waiting: None,
                snapshot_start: 0,
            });
        }
    }

    pub fn work(&mut self, world: &mut World) -> Result<(), String> {
        let Some(&number) = world.random.choice(self.hands.keys()) else { return Ok(()) };
        let (hand, kafka, flaw) = (self.hands.get_mut(&number).unwrap(), &world.kafka, world.flaw);
        let (offsets, state) = (Partition::Offsets(number), Partition::State(number));
        hand.work = match std::mem::replace(&mut hand.work, Work::FindEnd) {
            Work::AwaitOffsets
                if kafka.last_stable(offsets) == kafka.end(offsets) || flaw == Some(Flaw::NoWaitForOffsets) =>
            {
                Work::FindEnd
            }
            Work::FindEnd => Work::AwaitStable(kafka.end(state)),
            Work::AwaitStable(end) if kafka.last_stable(state) >= end || flaw == Some(Flaw::NoWaitForStableEnd) => {
                match restore(number, world) {
                    Err(_) if kafka.last_stable(state) < kafka.end(state) => Work::FindEnd,
                    restored => Work::Run(Box::new(restored?)),
                }
            }
            Work::Run(mut task) if task.is_drained() => {
                task.mark(MarkerKind::Snapshot, NOW);
                Work::LastCheckpoint(task)
            }
            Work::Run(mut task) => run(&mut task, &mut hand.waiting, world).map(|()| Work::Run(task))?,
            Work::LastCheckpoint(mut task) => {
                task.finish_oldest();
                hand.waiting = hand.waiting.take().or_else(|| task.take_commit().map(Rc::new));
                Work::LastCheckpoint(task)
            }
            waiting => waiting,
        };
        Ok(())
    }

    /// The next step of a transaction.
    pub fn write(&mut self, world: &mut World) -> Result<(), String> {
        let Some(flight) = &mut self.flight else {
            self.begin(world);
            return Ok(());
        };
        if world.kafka.transactions[flight.id].is_committed.is_some() {
            // It timed out, which is the end of a producer.
            self.restart(world);
        } else if !flight.has_sent_offsets {
            if flight.generation != world.generation && world.flaw != Some(Flaw::Unfenced) {
                world.kafka.decide(flight.id, false);
                self.flight = None;
                return Ok(());
            }
            flight
                .commits
                .iter()
                .for_each(|(task, ..)| _ = world.kafka.append(flight.id, Partition::Offsets(*task), None));
            flight.has_sent_offsets = true;
        } else if !flight.unsent.is_empty() {
            for (partition, record) in flight.unsent.drain(..world.random.usize(1..=flight.unsent.len())) {
                let offset = world.kafka.append(flight.id, partition, Some(record));
                if let Partition::State(task) = partition {
                    flight.state_starts.entry(task).or_insert(offset);
                }
            }
        } else {
            return self.commit(world);
        }
        Ok(())
    }

    fn begin(&mut self, world: &mut World) {
        let waiting = self.hands.iter().filter_map(|(&task, hand)| Some((task, hand.tenure, hand.waiting.clone()?)));
        let (commits, mut unsent): (Vec<_>, _) = (waiting.collect(), VecDeque::new());
        if commits.is_empty() {
            return;
        }
        let id = world.kafka.begin(self.producer);
        for (task, _, commit) in &commits {
            unsent.extend(commit.state.iter().map(|record| (Partition::State(*task), record.clone())));
            unsent.extend(commit.messages.iter().map(|(to, record)| (Partition::Exchange(*to), record.clone())));
            world.kafka.transactions[id].written.extend(commit.written.iter().cloned());
        }
        let (generation, state_starts) = (self.generation, BTreeMap::new());
        self.flight = Some(Flight { id, generation, commits, has_sent_offsets: false, unsent, state_starts });
    }

    fn commit(&mut self, world: &mut World) -> Result<(), String> {
        let Flight { id, commits, state_starts, .. } = self.flight.take().unwrap();
        world.kafka.decide(id, true);
        world.check_cut(commits.iter().map(|(task, _, commit)| (*task, &**commit)))?;
        if world.has_faults && world.random.u8(..20) == 0 {
            // The answer is lost.
            self.restart(world);
        }
        for (task, tenure, commit) in commits {
            let Some(hand) = self.hands.get_mut(&task).filter(|hand| hand.tenure == tenure) else { continue };
            hand.waiting = None;
            if commit.begins_snapshot {
                hand.snapshot_start = state_starts[&task];
            }
            if commit.ends_snapshot {
                world.kafka.delete_before(Partition::State(task), hand.snapshot_start);
            }
            commit
                .exchange_offset
                .into_iter()
                .for_each(|offset| world.kafka.delete_before(Partition::Exchange(task), offset));
        }
        Ok(())
    }
}

pub fn restore(number: usize, world: &World) -> Result<Task, String> {
    let (mut log, state) = (LogReader::default(), Partition::State(number));
    let restored = (world.kafka.read(state, world.kafka.first(state)).try_for_each(|(_, record)| log.push(&record.0)))
        .and_then(|()| log.finish())
        .and_then(|stored| stored.ok_or(crate::checkpoint::Corrupt::new("nothing")))
        .and_then(|stored| {
            Task::restore(&world.physical, number, world.options(), stored, |_, _| true).map(Option::unwrap)
        });
    let mut task = restored.map_err(|what| format!("the state of task {number} holds {what}"))?.0;
    task.drain_to(world.ends());
    Ok(task)
}

/// Up to `most` records of the exchange.
pub fn receive(task: &mut Task, world: &World, most: usize) -> Result<(), String> {
    let (number, exchange) = (task.number(), Partition::Exchange(task.number()));
    // If that offset is gone, the task has a new owner.
    let Some(from) = task.exchange_position().filter(|&from| from >= world.kafka.first(exchange)) else {
        return Ok(());
    };
    let mut messages = world.kafka.read(exchange, from).take(most);
    messages
        .try_for_each(|(offset, record)| task.receive(offset, &record.0))
        .map_err(|what| format!("task {number} got {what}"))
}

fn run(task: &mut Task, waiting: &mut Option<Rc<Commit>>, world: &mut World) -> Result<(), String> {
    let (partition, most) = (world.random.usize(..world.partitions.len()), world.random.usize(..12));
    if task.reads("in", partition as i32) {
        let id = task.partition("in", partition as i32, |_| 0);
        if task.wants(id) {
            let from = task.position(id);
            task.ingest(&mut [(id, records(&world.partitions[partition], from, most))], NOW)?;
        }
    }
    let most = world.random.usize(..8);
    receive(task, world, most)?;
    task.advance(NOW);
    if waiting.is_none() {
        *waiting = task.take_commit().map(Rc::new);
    }
    if waiting.is_none() && task.is_marker_due(NOW, 0) && world.random.bool() {
        task.mark(if world.random.u8(..10) == 0 { MarkerKind::Snapshot } else { MarkerKind::Routine }, NOW);
    }
    Ok(())
}
