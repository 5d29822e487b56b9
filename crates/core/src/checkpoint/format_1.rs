//! How format 1 ended a journal entry and a message, and what that comes to now.

use super::progress::{self, CorrectionReport, Drain, Idle, TopicId};
use crate::data::{Nanos, Offset, Phase};
use crate::lang::topology::Topology;
use crate::time::{Learnt, TimesSeen};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Deserialize)]
pub struct Progress {
    frontiers: Vec<Phase>,
    drained_to: Phase,
    newest: Option<Nanos>,
    moved_at: Nanos,
    topic_ids: BTreeMap<String, TopicId>,
    offsets: Vec<SourceOffset>,
    exchange: Option<ExchangeProgress>,
}

#[derive(Deserialize)]
struct SourceOffset {
    source: usize,
    partition: i32,
    next_offset: Offset,
    newest: Option<Nanos>,
}

#[derive(Deserialize)]
struct ExchangeProgress {
    resume_at: Offset,
    read_to: Offset,
    promised: Phase,
    /// How many messages were sent and received, and the last report.
    channels: Vec<(u64, u64, ProgressReport)>,
}

#[derive(Deserialize)]
pub struct ProgressReport {
    promised: Phase,
    frontiers: Vec<Phase>,
    held_at: Option<Phase>,
    idle: Option<Idle>,
    newest: Option<Nanos>,
    drain: Option<Arc<Drain>>,
}

impl Progress {
    /// Each of the topology's sources has one topic.
    pub fn upgraded(self, topology: &Topology) -> progress::Progress {
        let Progress { frontiers, drained_to, newest, moved_at, topic_ids, offsets, exchange } = self;
        let offset = |SourceOffset { source, partition, next_offset, newest }| progress::SourceOffset {
            source,
            topic: topology.sources.get(source).and_then(|source| source.topics.only()).unwrap_or_default().into(),
            partition,
            first_offset: Offset::ZERO,
            next_offset,
            seen: TimesSeen::up_to(newest),
            learnt: Learnt::default(),
        };
        let offsets = offsets.into_iter().map(offset).collect();
        let reading =
            progress::Reading { drained_to, newest, front: newest, moved_at, topic_ids, offsets, is_partial: false };
        progress::Progress { frontiers, reading, exchange: exchange.map(Into::into) }
    }
}

impl From<ExchangeProgress> for progress::ExchangeProgress {
    fn from(ExchangeProgress { resume_at, read_to, promised, channels }: ExchangeProgress) -> Self {
        let channel = |(sent, received, report): (u64, u64, ProgressReport)| progress::Channel {
            sent,
            received,
            report: report.into(),
        };
        Self { resume_at, read_to, promised, channels: channels.into_iter().map(channel).collect() }
    }
}

impl From<ProgressReport> for progress::ProgressReport {
    fn from(ProgressReport { promised, frontiers, held_at, idle, newest, drain }: ProgressReport) -> Self {
        let time = progress::InputTime { held_at, idle, newest, front: newest, ..Default::default() };
        Self { promised, frontiers, time, drain, correction: CorrectionReport::first(promised), next_work: Phase::MIN }
    }
}
