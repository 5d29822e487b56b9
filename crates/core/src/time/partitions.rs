//! The partitions that a task reads, and how far they let time go.

use super::{IdlenessDetector, PartitionWatermark};
use crate::checkpoint::{Drain, Idle, InputTime, Reading, SourceOffset, TopicId};
use crate::data::{Nanos, Offset, Phase};
use crate::plan::Plan;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

pub type PartitionId = usize;

/// One source in one partition.
pub struct Reader {
    pub source: usize,
    pub watermark: PartitionWatermark,
    /// Records before it have been taken, or are only read for another source, which starts earlier.
    pub next_offset: Offset,
}

pub struct Partition {
    pub topic: String,
    pub number: i32,
    pub readers: Vec<Reader>,
    pub idleness: IdlenessDetector,
    /// Its driver has nothing more for it.
    pub is_exhausted: bool,
    /// Whether it is exhausted or has reached the end of a drain, as of the last `time`.
    pub has_ended: bool,
    /// Whether it was idle for some source, as of the last `time`.
    pub is_idle: bool,
    /// Where it ended when a broker last said.
    pub end: Option<Offset>,
    pub records: u64,
    pub turned_away: u64,
}

impl Partition {
    pub fn position(&self) -> Offset {
        self.readers.iter().map(|reader| reader.next_offset).min().unwrap_or(Offset::ZERO)
    }

    pub fn first_open(&self) -> Phase {
        self.readers.iter().map(|reader| reader.watermark.first_open()).min().unwrap_or(Phase::MAX)
    }

    /// Whether that moved it.
    pub fn skip_to(&mut self, offset: Offset) -> bool {
        let before = self.position();
        for reader in &mut self.readers {
            reader.next_offset = reader.next_offset.max(offset);
        }
        offset > before
    }
}

pub struct Inputs {
    plan: Arc<Plan>,
    pub partitions: Vec<Partition>,
    ids: HashMap<(String, i32), PartitionId>,
    pub newest: Option<Nanos>,
    pub moved_at: Nanos,
    topic_ids: BTreeMap<String, TopicId>,
    pub drained_to: Phase,
    /// The earliest phase of any record that can start phases, as far as this task has read or been told.
    pub start_phase: Phase,
}

impl Inputs {
    pub fn new(plan: Arc<Plan>) -> Self {
        let (partitions, ids, topic_ids) = Default::default();
        Self {
            plan,
            partitions,
            ids,
            topic_ids,
            newest: None,
            moved_at: Nanos::ZERO,
            drained_to: Phase::MIN,
            start_phase: Phase::MAX,
        }
    }

    pub fn partition(&mut self, topic: &str, number: i32, start: impl Fn(usize) -> Offset) -> PartitionId {
        *self.ids.entry((topic.into(), number)).or_insert_with(|| {
            let topology = &self.plan.topology;
            let sources = topology.sources.iter().enumerate().filter(|(_, source)| source.topic == topic);
            let readers = sources.map(|(source, settings)| {
                let watermark = PartitionWatermark::new(topology.phase, settings.grace, None);
                Reader { source, watermark, next_offset: start(source) }
            });
            self.partitions.push(Partition {
                topic: topic.into(),
                number,
                readers: readers.collect(),
                idleness: IdlenessDetector::default(),
                is_exhausted: false,
                has_ended: false,
                is_idle: false,
                end: None,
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

    pub fn positions(&self) -> impl Iterator<Item = (&str, i32, Offset)> {
        self.partitions.iter().map(|partition| (partition.topic.as_str(), partition.number, partition.position()))
    }

    pub fn topic_id(&self, topic: &str) -> TopicId {
        self.topic_ids.get(topic).copied().unwrap_or_default()
    }

    /// A partition that is newer than the drain ends at once. A drain of files names no ends at all.
    pub fn drain_end(&self, Partition { topic, number, .. }: &Partition, drain: &Drain) -> Option<Offset> {
        (!drain.ends.is_empty())
            .then(|| drain.ends.get(&(topic.clone(), self.topic_id(topic), *number)).copied().unwrap_or(Offset::ZERO))
    }

    /// The first phase that some partition has not closed, be it idle or ended.
    pub fn first_open(&self) -> Option<Phase> {
        self.partitions.iter().map(Partition::first_open).min()
    }

    pub fn time(&mut self, now: Nanos, drain: Option<&Drain>) -> InputTime {
        let mut time = InputTime { newest: self.newest, ..InputTime::default() };
        for id in 0..self.partitions.len() {
            let partition = &self.partitions[id];
            let is_drained = |drain: &Drain| {
                let is_past_until = drain.until.is_some_and(|until| partition.first_open() >= until);
                self.drain_end(partition, drain).is_some_and(|end| partition.position() >= end || is_past_until)
            };
            let has_ended = partition.is_exhausted || drain.is_some_and(is_drained);
            let mut is_idle = false;
            for Reader { source, watermark, .. } in partition.readers.iter().filter(|_| !has_ended) {
                let idle_after = self.plan.topology.sources[*source].idle_after;
                let idle = partition.idleness.idle_as_of(idle_after, now).map(|as_of| Idle {
                    quiet_for: as_of.saturating_sub(self.moved_at),
                    longest_wait: idle_after.unwrap_or(Nanos::ZERO),
                });
                is_idle |= idle.is_some();
                time = time.and(InputTime::of_partition(watermark.first_open(), idle));
            }
            self.partitions[id].has_ended = has_ended;
            self.partitions[id].is_idle = is_idle;
        }
        time
    }

    pub fn reading(&self) -> Reading {
        let offsets = self.partitions.iter().flat_map(|partition| {
            partition.readers.iter().map(|reader| SourceOffset {
                source: reader.source,
                partition: partition.number,
                next_offset: reader.next_offset,
                newest: reader.watermark.newest(),
            })
        });
        Reading {
            drained_to: self.drained_to,
            newest: self.newest,
            moved_at: self.moved_at,
            topic_ids: self.topic_ids.clone(),
            offsets: offsets.collect(),
        }
    }

    pub fn restore(&mut self, progress: &Reading) {
        self.drained_to = progress.drained_to;
        self.newest = progress.newest;
        self.moved_at = progress.moved_at;
        self.topic_ids.clone_from(&progress.topic_ids);
        self.keep_partitions(|_| false);
        let plan = self.plan.clone();
        for &SourceOffset { source, partition, next_offset, newest } in &progress.offsets {
            let settings = &plan.topology.sources[source];
            let id = self.partition(&settings.topic, partition, |_| next_offset);
            for reader in self.partitions[id].readers.iter_mut().filter(|reader| reader.source == source) {
                let watermark = PartitionWatermark::new(plan.topology.phase, settings.grace, newest);
                *reader = Reader { source, watermark, next_offset };
            }
        }
    }
}
