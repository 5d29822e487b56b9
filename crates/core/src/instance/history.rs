//! What the source topics still have of the records that a group has read.

use super::machine::Port;
use super::{Config, ReadEffect, RunError};
use crate::checkpoint::SourceOffset;
use crate::data::{Nanos, Offset, Phase};
use crate::lang::expr::time::Start;
use crate::lang::topology::Source;
use crate::plan::{Plan, UNBOUNDED};
use crate::task::{Position, Task};
use std::collections::BTreeMap;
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

impl<Effect: From<ReadEffect>, Event> Topics<'_, Effect, Event> {
    /// By partition. It waits for the topic to exist.
    pub async fn offsets(&self, topic: &str, at: Start) -> Result<Vec<Offset>, RunError> {
        self.port.ask(|reply| ReadEffect::FirstOffsets(topic.into(), at, reply)).await
    }

    /// By partition: no record before this offset has a time from `time` on.
    pub async fn offsets_from(&self, source: &Source, time: Option<Nanos>) -> Result<Vec<Offset>, RunError> {
        // Kafka finds records by when they were sent, and their own time can be ahead of that.
        let sent_from = time.map(|time| time.saturating_sub(source.max_future));
        self.offsets(&source.topic, sent_from.map_or(Start::Earliest, Start::At)).await
    }

    pub async fn drain(&self, task: Task) -> Result<Task, RunError> {
        Ok(*self.port.ask(|reply| ReadEffect::Drain(Box::new(task), reply)).await?)
    }

    /// Whether the topic of one of `plan`'s sources has all that the group read from it, as far as `lookback` reaches.
    pub async fn has_history(
        &self,
        (plan, source): (&Arc<Plan>, usize),
        position: &Position,
        lookback: Nanos,
    ) -> Result<bool, RunError> {
        let settings = &plan.topology.sources[source];
        let from = earliest_time(position, lookback);
        let beginnings = self.offsets(&settings.topic, Start::Earliest).await?;
        let needed = self.offsets_from(settings, from).await?;
        // With the offset at which each now begins.
        let mut in_doubt = BTreeMap::new();
        for read in position.offsets.iter().filter(|read| read.source == source) {
            let number = read.partition as usize;
            let Some((&beginning, &needed)) = beginnings.get(number).zip(needed.get(number)) else { return Ok(false) };
            let has_had_none_since = read.seen.newest.is_none_or(|newest| from.is_some_and(|from| newest < from));
            if beginning > read.first_offset && needed <= beginning && !has_had_none_since {
                in_doubt.insert(read.partition, (beginning, read.next_offset));
            }
        }
        match from {
            Some(from) if !in_doubt.is_empty() => self.begin_before((plan, source), &in_doubt, from).await,
            _ => Ok(in_doubt.is_empty()),
        }
    }

    /// Whether the first records in each of these ranges of offsets are older than `time`, though they were sent later.
    async fn begin_before(
        &self,
        (plan, source): (&Arc<Plan>, usize),
        ranges: &BTreeMap<i32, (Offset, Offset)>,
        time: Nanos,
    ) -> Result<bool, RunError> {
        let topic = &plan.topology.sources[source].topic;
        let offsets = ranges.iter().map(|(&number, &(first, _))| SourceOffset::at(source, number, first)).collect();
        let end = |(&number, &(first, last)): (&i32, &(Offset, Offset))| {
            ((topic.clone(), number), last.min(first + PROBED_OFFSETS))
        };
        let mut task = Task::for_warming(plan, self.config.task_options(0), offsets, Phase::MAX);
        task.warm_to(&ranges.iter().map(end).collect(), Phase::MAX, Phase::MIN);
        let newest = self.drain(task).await?.newest_times(source);
        Ok(ranges.keys().all(|number| newest.get(number).copied().flatten().is_some_and(|newest| newest < time)))
    }
}
