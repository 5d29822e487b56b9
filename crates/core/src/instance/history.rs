//! What the source topics still have of the records that a group has read.

use super::machine::Port;
use super::topics::topics_read_by;
use super::{Config, ReadEffect, RunError};
use crate::checkpoint::SourceOffset;
use crate::data::{Nanos, Offset, Phase};
use crate::lang::expr::time::Start;
use crate::lang::topology::Source;
use crate::plan::{Plan, UNBOUNDED};
use crate::task::{Position, Task};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// So many offsets are read to learn how old a partition's first records are. Some may be no records.
const PROBED_OFFSETS: i64 = 8;

pub(super) struct Topics<'a, Effect, Event> {
    pub port: &'a Port<Effect, Event>,
    pub config: &'a Config,
}

/// The time from which records matter, for state that looks so far back. `None` if all do.
pub(super) fn earliest_time(position: &Position, lookback: Nanos) -> Option<Nanos> {
    position.frontier.filter(|_| lookback < UNBOUNDED).map(|frontier| frontier.saturating_sub(lookback))
}

fn has_had_records(read: &SourceOffset, since: Option<Nanos>) -> bool {
    read.seen.newest.is_some() && read.seen.newest >= since
}

impl<Effect: From<ReadEffect>, Event> Topics<'_, Effect, Event> {
    /// Those that the source names, or that exist and match its pattern.
    pub async fn of(&self, source: &Source) -> Result<Vec<String>, RunError> {
        let is_pattern = source.topics.named().is_empty();
        let existing = if is_pattern { self.port.ask(ReadEffect::Topics).await? } else { Vec::new() };
        Ok(topics_read_by([source], &existing, &self.config.group))
    }

    /// By partition. It waits for the topic to exist.
    pub async fn offsets(&self, topic: &str, at: Start) -> Result<Vec<Offset>, RunError> {
        self.port.ask(|reply| ReadEffect::FirstOffsets(topic.into(), at, reply)).await
    }

    /// By partition: no record before this offset has a time from `time` on.
    pub async fn offsets_from(
        &self,
        source: &Source,
        topic: &str,
        time: Option<Nanos>,
    ) -> Result<Vec<Offset>, RunError> {
        // Kafka finds records by when they were sent, and their own time can be ahead of that.
        let sent_from = time.map(|time| time.saturating_sub(source.max_future));
        self.offsets(topic, sent_from.map_or(Start::Earliest, Start::At)).await
    }

    pub async fn drain(&self, task: Task) -> Result<Task, RunError> {
        Ok(*self.port.ask(|reply| ReadEffect::Drain(Box::new(task), reply)).await?)
    }

    /// The topics that lack some of what one of `plan`'s sources read from them, as far as `lookback` reaches.
    pub async fn without_history(
        &self,
        (plan, source): (&Arc<Plan>, usize),
        position: &Position,
        lookback: Nanos,
    ) -> Result<Vec<String>, RunError> {
        let from = earliest_time(position, lookback);
        let is_needed = |read: &&SourceOffset| read.source == source && has_had_records(read, from);
        let needed: BTreeSet<_> = position.offsets.iter().filter(is_needed).map(|read| read.topic.as_str()).collect();
        let existing = self.port.ask(ReadEffect::Topics).await?;
        let mut lacking = Vec::new();
        for topic in needed.into_iter().map(String::from) {
            if !(existing.contains(&topic) && self.has_history((plan, source, &topic), position, lookback).await?) {
                lacking.push(topic);
            }
        }
        Ok(lacking)
    }

    async fn has_history(
        &self,
        (plan, source, topic): (&Arc<Plan>, usize, &str),
        position: &Position,
        lookback: Nanos,
    ) -> Result<bool, RunError> {
        let settings = &plan.topology.sources[source];
        let from = earliest_time(position, lookback);
        let beginnings = self.offsets(topic, Start::Earliest).await?;
        let needed = self.offsets_from(settings, topic, from).await?;
        // With the offset at which each now begins.
        let mut in_doubt = BTreeMap::new();
        for read in position.offsets.iter().filter(|read| read.source == source && read.topic == topic) {
            let number = read.partition as usize;
            let Some((&beginning, &needed)) = beginnings.get(number).zip(needed.get(number)) else { return Ok(false) };
            if beginning > read.first_offset && needed <= beginning && has_had_records(read, from) {
                in_doubt.insert(read.partition, (beginning, read.next_offset));
            }
        }
        match from {
            Some(from) if !in_doubt.is_empty() => self.begin_before((plan, source, topic), &in_doubt, from).await,
            _ => Ok(in_doubt.is_empty()),
        }
    }

    /// Whether the first records in each of these ranges of offsets are older than `time`, though they were sent later.
    async fn begin_before(
        &self,
        (plan, source, topic): (&Arc<Plan>, usize, &str),
        ranges: &BTreeMap<i32, (Offset, Offset)>,
        time: Nanos,
    ) -> Result<bool, RunError> {
        let offsets =
            ranges.iter().map(|(&number, &(first, _))| SourceOffset::at(source, topic, number, first)).collect();
        let end = |(&number, &(first, last)): (&i32, &(Offset, Offset))| {
            ((topic.to_string(), number), last.min(first + PROBED_OFFSETS))
        };
        let mut task = Task::for_warming(plan, self.config.task_options(0), offsets, Phase::MAX);
        task.warm_to(&ranges.iter().map(end).collect(), Phase::MAX, Phase::MIN);
        let newest = self.drain(task).await?.newest_times(source);
        Ok(ranges.keys().all(|number| newest.get(number).copied().flatten().is_some_and(|newest| newest < time)))
    }
}
