//! The partitions that a task reads, and how far they let time go.

use crate::phase::{Lane, Quiet};
use crate::plan::Plan;
use crate::state::{LaneProgress, Progress, TopicId};
use crate::topology::Phase;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

pub type PartitionId = usize;

/// One source in one partition.
pub struct Reader {
    pub source: usize,
    pub lane: Lane,
    /// Records before it have been taken, or are only read for another source, which starts earlier.
    pub next_offset: i64,
}

pub struct Partition {
    pub topic: String,
    pub number: i32,
    pub readers: Vec<Reader>,
    pub quiet: Quiet,
    pub has_ended: bool,
    /// For some source, as of the last `closed_to`.
    pub is_idle: bool,
    pub records: u64,
    pub turned_away: u64,
}

impl Partition {
    pub fn position(&self) -> i64 {
        self.readers.iter().map(|reader| reader.next_offset).min().unwrap_or(0)
    }

    pub fn first_open(&self) -> Phase {
        self.readers.iter().map(|reader| reader.lane.first_open()).min().unwrap_or(Phase::MAX)
    }

    /// Whether that moved it.
    pub fn skip_to(&mut self, offset: i64) -> bool {
        let before = self.position();
        self.readers.iter_mut().for_each(|reader| reader.next_offset = reader.next_offset.max(offset));
        offset > before
    }
}

pub struct Inputs {
    plan: Arc<Plan>,
    pub partitions: Vec<Partition>,
    ids: HashMap<(String, i32), PartitionId>,
    pub newest: Option<i64>,
    pub moved_at: i64,
    topic_ids: BTreeMap<String, TopicId>,
    pub drained_to: Phase,
    /// All partitions, as of the last `closed_to`.
    pub has_ended: bool,
}

impl Inputs {
    pub fn new(plan: Arc<Plan>) -> Self {
        let (partitions, ids, topic_ids) = Default::default();
        Self { plan, partitions, ids, topic_ids, newest: None, moved_at: 0, drained_to: Phase::MIN, has_ended: false }
    }

    pub fn partition(&mut self, topic: &str, number: i32, start: impl Fn(usize) -> i64) -> PartitionId {
        *self.ids.entry((topic.into(), number)).or_insert_with(|| {
            let topology = &self.plan.topology;
            let sources = topology.sources.iter().enumerate().filter(|(_, source)| source.topic == topic);
            let readers = sources.map(|(source, settings)| {
                let lane = Lane::new(topology.phase, settings.grace, None);
                Reader { source, lane, next_offset: start(source) }
            });
            self.partitions.push(Partition {
                topic: topic.into(),
                number,
                readers: readers.collect(),
                quiet: Quiet::default(),
                has_ended: false,
                is_idle: false,
                records: 0,
                turned_away: 0,
            });
            self.partitions.len() - 1
        })
    }

    fn keep_partitions(&mut self, keeps: impl Fn(&Partition) -> bool) {
        self.partitions.retain(keeps);
        self.ids = self
            .partitions
            .iter()
            .enumerate()
            .map(|(id, partition)| ((partition.topic.clone(), partition.number), id))
            .collect();
    }

    pub fn identify_topic(&mut self, topic: &str, id: TopicId) -> bool {
        let is_another = self.topic_ids.insert(topic.into(), id).is_some_and(|known| known != id);
        self.keep_partitions(|partition| !is_another || partition.topic != topic);
        is_another
    }

    pub fn positions(&self) -> impl Iterator<Item = (&str, i32, i64)> {
        self.partitions.iter().map(|partition| (partition.topic.as_str(), partition.number, partition.position()))
    }

    /// The first phase that is not closed.
    pub fn closed_to(&mut self, now: i64, until: Option<Phase>) -> Phase {
        let topology = &self.plan.topology;
        let (mut held_at, mut idle_as_of, mut longest_wait) = (None::<Phase>, None::<i64>, 0);
        for partition in self.partitions.iter_mut().filter(|partition| !partition.has_ended) {
            partition.is_idle = false;
            for Reader { source, lane, .. } in &partition.readers {
                let idle_after = topology.sources[*source].idle_after;
                match partition.quiet.idle_as_of(idle_after, now) {
                    None => held_at = Some(held_at.unwrap_or(Phase::MAX).min(lane.first_open())),
                    Some(as_of) => {
                        partition.is_idle = true;
                        idle_as_of = Some(idle_as_of.unwrap_or(i64::MAX).min(as_of));
                        longest_wait = longest_wait.max(idle_after.unwrap_or(0));
                    }
                }
            }
        }
        self.has_ended = held_at.is_none() && idle_as_of.is_none();
        let closed_to = match (held_at, idle_as_of, self.newest) {
            (Some(held_at), ..) => held_at,
            (None, _, None) => Phase::MIN,
            (None, Some(as_of), Some(newest)) => {
                topology.phase.containing(newest.saturating_add((as_of - self.moved_at - longest_wait).max(0)))
            }
            (None, None, Some(newest)) => until.unwrap_or(topology.phase.containing(newest) + 1),
        };
        closed_to.min(until.unwrap_or(Phase::MAX))
    }

    pub fn progress(&self, frontier: Phase) -> Progress {
        let lanes = self.partitions.iter().flat_map(|partition| {
            partition.readers.iter().map(|reader| LaneProgress {
                source: reader.source,
                partition: partition.number,
                next_offset: reader.next_offset,
                newest: reader.lane.newest(),
            })
        });
        Progress {
            frontier,
            drained_to: self.drained_to,
            newest: self.newest,
            moved_at: self.moved_at,
            topic_ids: self.topic_ids.clone(),
            lanes: lanes.collect(),
        }
    }

    pub fn restore(&mut self, progress: &Progress) {
        (self.drained_to, self.newest, self.moved_at) = (progress.drained_to, progress.newest, progress.moved_at);
        self.topic_ids.clone_from(&progress.topic_ids);
        self.keep_partitions(|_| false);
        let plan = self.plan.clone();
        for &LaneProgress { source, partition, next_offset, newest } in &progress.lanes {
            let settings = &plan.topology.sources[source];
            let id = self.partition(&settings.topic, partition, |_| next_offset);
            for reader in self.partitions[id].readers.iter_mut().filter(|reader| reader.source == source) {
                let lane = Lane::new(plan.topology.phase, settings.grace, newest);
                *reader = Reader { source, lane, next_offset };
            }
        }
    }
}
