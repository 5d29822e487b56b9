//! How far a task has come, as it is stored with each journal entry and told to the other tasks.

use crate::data::{Nanos, Offset, Phase};
use crate::time::{Learnt, TimesSeen};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use std::collections::BTreeMap;
use std::sync::Arc;

/// What Kafka calls a topic for as long as it exists.
pub type TopicId = [i64; 2];

/// How far one source has read one partition.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceOffset {
    pub source: usize,
    pub topic: SmolStr,
    pub partition: i32,
    /// Where it began to read.
    pub first_offset: Offset,
    pub next_offset: Offset,
    pub seen: TimesSeen,
    pub learnt: Learnt,
}

impl SourceOffset {
    /// Of a source that begins to read there.
    pub fn at(source: usize, topic: &str, partition: i32, next_offset: Offset) -> Self {
        Self {
            source,
            topic: topic.into(),
            partition,
            first_offset: next_offset,
            next_offset,
            seen: TimesSeen::default(),
            learnt: Learnt::default(),
        }
    }

    pub fn is_in(&self, topic: &str, partition: i32) -> bool {
        self.partition == partition && self.topic == topic
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    /// Phases before this one were closed by a drain, whatever the watermarks said.
    pub drained_to: Phase,
    /// The event time whose phase is a drain's last.
    pub newest: Option<Nanos>,
    /// The event time from which time runs on when all input is idle.
    pub front: Option<Nanos>,
    /// When a record last moved event time, by the clock.
    pub moved_at: Nanos,
    pub topic_ids: BTreeMap<String, TopicId>,
    pub offsets: Vec<SourceOffset>,
    /// If so, it has only the offsets that differ from those of the entry before it, and no topics' ids.
    pub is_partial: bool,
}

impl SourceOffset {
    fn is_of_same_reader(&self, other: &SourceOffset) -> bool {
        self.source == other.source && self.is_in(&other.topic, other.partition)
    }
}

impl Reading {
    /// Only what has changed since an earlier one, unless the two differ in their partitions or topics.
    pub fn since(&self, earlier: &Reading) -> Option<Reading> {
        let pairs = || self.offsets.iter().zip(&earlier.offsets);
        let is_alike = self.offsets.len() == earlier.offsets.len()
            && self.topic_ids == earlier.topic_ids
            && pairs().all(|(now, then)| now.is_of_same_reader(then));
        let offsets = pairs().filter(|(now, then)| now != then).map(|(now, _)| now.clone());
        is_alike.then(|| Reading { topic_ids: BTreeMap::new(), offsets: offsets.collect(), is_partial: true, ..*self })
    }

    /// Undoes `since`.
    pub fn fill_in(&mut self, earlier: Reading) {
        if std::mem::take(&mut self.is_partial) {
            let mut changed = std::mem::take(&mut self.offsets).into_iter().peekable();
            let newest = |then: SourceOffset| changed.next_if(|now| now.is_of_same_reader(&then)).unwrap_or(then);
            self.offsets = earlier.offsets.into_iter().map(newest).collect();
            self.topic_ids = earlier.topic_ids;
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// By stage: the first phase that has not run.
    pub frontiers: Vec<Phase>,
    pub reading: Reading,
    /// Unless the task is the only one.
    pub exchange: Option<ExchangeProgress>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExchangeProgress {
    /// The first offset of a message that is not yet whole, or else `read_to`.
    pub resume_at: Offset,
    pub read_to: Offset,
    pub promised: Phase,
    /// By task, this one included.
    pub channels: Vec<Channel>,
}

/// The messages between this task and one other.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Channel {
    pub sent: u64,
    pub received: u64,
    /// As of the last that was received.
    pub report: ProgressReport,
}

/// What a task tells all tasks, after the records that it vouches for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProgressReport {
    /// It will send no more source records for phases before this one.
    pub promised: Phase,
    /// By stage: nor rows for phases before this one.
    pub frontiers: Vec<Phase>,
    pub time: InputTime,
    pub drain: Option<Arc<Drain>>,
    pub correction: CorrectionReport,
    /// It has no record and no timer for a phase before this one. That decides only how soon others report.
    pub next_work: Phase,
}

/// A task's part in corrections, as it tells the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct CorrectionReport {
    /// How many times the group has gone back in this layout.
    pub revision: u64,
    pub step: CorrectionStep,
    /// Whether it holds records for phases that have run.
    pub has_overdue: bool,
    /// It would rather not go back before this phase.
    pub reach: Phase,
    /// It will never ask to go back before this phase.
    pub final_to: Phase,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum CorrectionStep {
    Ready,
    /// Its last correction was too recent for another.
    Resting,
    /// It runs nothing until all tasks have paused. It asks them to go back to this phase.
    Paused(Phase),
    /// It is going back, or running forward again.
    Correcting,
}

impl CorrectionReport {
    /// As a layout begins at this phase.
    pub fn first(frontier: Phase) -> Self {
        Self { revision: 0, step: CorrectionStep::Ready, has_overdue: false, reach: frontier, final_to: frontier }
    }
}

/// What some partitions, taken together, say of event time. With neither `held_at` nor `idle`, all have ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputTime {
    /// The first open phase of those that are neither idle nor ended.
    pub held_at: Option<Phase>,
    pub idle: Option<Idle>,
    /// The first phase for which records may be on their way to those that are idle.
    pub limit: Option<Phase>,
    pub newest: Option<Nanos>,
    /// As `newest`, without records that have turned out to be strays.
    pub front: Option<Nanos>,
    /// A bit for each source that has had any record.
    pub sources_with_records: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Idle {
    /// From when a record last moved time to when all are known to have been idle. Being a length of time, it
    /// means the same on machines whose clocks differ.
    pub quiet_for: Nanos,
    pub longest_wait: Nanos,
}

/// Where a drain stops.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drain {
    /// By topic, its id, and partition.
    pub ends: BTreeMap<(String, TopicId, i32), Offset>,
    /// The first phase not to run.
    pub until: Option<Phase>,
}
