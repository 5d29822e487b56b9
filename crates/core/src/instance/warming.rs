//! Builds the state that an edit lacks, from the source topics.
//!
//! It begins while the old instances still run, and follows their commits. So once they have left, only the last seconds
//! are still to be read.

use super::history::{Topics, earliest_time};
use super::{ReadEffect, RunError};
use crate::checkpoint::SourceOffset;
use crate::data::{Nanos, Offset, Phase, PhasedBatch};
use crate::lang::expr::time::Start;
use crate::lang::topology::Source;
use crate::plan::{Edit, InputPort, Lookback, Plan, Rebuild};
use crate::task::{Position, Settled, Task};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// How far it stays behind a running group at least, at first. It cannot go back, as that can for a correction.
const FIRST_MARGIN: Nanos = Nanos::from_secs(5);
/// At least, as a rule.
const JOURNAL_BYTES_OF_A_RECORD: u64 = 20;

pub(super) struct Warmer {
    old: Arc<Plan>,
    new: Arc<Plan>,
    edit: Arc<Edit>,
    margin: Nanos,
    /// With the state that it is for.
    task: Option<(Box<Task>, Rebuild)>,
}

impl Warmer {
    /// `None` if the edit lacks no state.
    pub fn new(old: &Arc<Plan>, new: &Arc<Plan>, edit: &Arc<Edit>) -> Option<Self> {
        let warmer = Self { old: old.clone(), new: new.clone(), edit: edit.clone(), margin: FIRST_MARGIN, task: None };
        (!edit.new_and_affected.lookback.is_empty()).then_some(warmer)
    }

    /// The start of the first phase that it has not run, if it has run any.
    pub fn has_run_to(&self) -> Option<Nanos> {
        let frontier = self.task.as_ref()?.0.frontier();
        (frontier > Phase::MIN).then(|| self.new.topology.phase.start(frontier))
    }

    /// Comes close to where the new layout would resume, behind a group that may still be running.
    pub async fn follow<Effect: From<ReadEffect>, Event>(
        &mut self,
        topics: &Topics<'_, Effect, Event>,
        position: &Position,
    ) -> Result<(), RunError> {
        let length = self.new.topology.phase;
        let behind = |span| position.frontier.map_or(Phase::MIN, |time| length.containing(time.saturating_sub(span)));
        let [close, far] = [self.margin, self.margin.max(position.overlap.span)].map(behind);
        let mut warming = self.drain_to(topics, position, [far; 2]).await?;
        // The overlap will be shorter, and all that is left to run then makes the pause longer.
        if warming.0.records_left() * JOURNAL_BYTES_OF_A_RECORD > position.overlap.max_bytes {
            self.task = Some(warming);
            warming = self.drain_to(topics, position, [close; 2]).await?;
        }
        self.task = Some(warming);
        Ok(())
    }

    /// Gives the overlap up unless the sources that are read again still have just the records that the group had in
    /// it. Retention or compaction may have taken some. `settled` has not been edited.
    pub async fn check_overlap<Effect: From<ReadEffect>, Event>(
        &mut self,
        topics: &Topics<'_, Effect, Event>,
        position: &Position,
        settled: &mut Settled,
    ) -> Result<(), RunError> {
        let Some(((resume_at, had), time)) = settled.earlier().zip(position.frontier) else { return Ok(()) };
        let old_number =
            |port: &InputPort| self.old.input_ports.iter().position(|old| old.fingerprint == port.fingerprint);
        let reread = self.new.input_ports.iter().filter(|port| self.edit.rereads[port.number]);
        let pairs: Vec<_> = reread.filter_map(|port| Some((old_number(port)?, port.number))).collect();
        if pairs.is_empty() {
            return Ok(());
        }
        let frontier = self.new.topology.phase.containing(time);
        let warming = self.drain_to(topics, position, [frontier, resume_at]).await?;
        let found = warming.0.open_records();
        self.task = Some(warming);
        if pairs.iter().any(|&(old, new)| digest(had, old, frontier) != digest(&found, new, frontier)) {
            settled.drop_earlier();
        }
        Ok(())
    }

    /// Runs up to where the new layout resumes, and gives it the state. `settled` has been edited since `position`.
    pub async fn finish<Effect: From<ReadEffect>, Event>(
        mut self,
        topics: &Topics<'_, Effect, Event>,
        position: &Position,
        settled: &mut Settled,
    ) -> Result<(), RunError> {
        let length = self.new.topology.phase;
        let [last, frontier] =
            position.frontier.map_or([Phase::MIN; 2], |time| [length.containing(time), length.first_from(time)]);
        let (task, rebuild) = self.drain_to(topics, position, [frontier, last.min(settled.resumes_at())]).await?;
        let mut task = *task;
        // With another phase length, the group may have stopped within a phase. No sink has had the rest of that.
        if let Some(time) = position.frontier.filter(|_| last < frontier) {
            task.put_off_records_from(time);
            task.run_on_to(frontier);
            task = topics.drain(task).await?;
        }
        let mut warmed = task.into_warmed();
        // It passes over records that were deleted. The group must not, if it has yet to read them.
        for offset in warmed.offsets_mut() {
            let read = self.read_before(position, offset.source, (&offset.topic, offset.partition));
            offset.next_offset = read.map_or(offset.next_offset, |read| read.next_offset.min(offset.next_offset));
        }
        settled.join(warmed, &rebuild.state, &self.edit);
        Ok(())
    }

    /// `until` is the first phase not to read, and the first not to run.
    async fn drain_to<Effect: From<ReadEffect>, Event>(
        &mut self,
        topics: &Topics<'_, Effect, Event>,
        position: &Position,
        [read_until, run_until]: [Phase; 2],
    ) -> Result<(Box<Task>, Rebuild), RunError> {
        loop {
            let (mut task, rebuild) = match self.task.take() {
                Some((task, rebuild)) => (*task, rebuild),
                None => self.begin(topics, position, run_until).await?,
            };
            if rebuild.lookback.is_empty() {
                return Ok((Box::new(task), rebuild));
            }
            task.warm_to(&self.ends(topics, position, &rebuild.lookback).await?, read_until, run_until);
            let task = topics.drain(task).await?;
            if !task.has_run_too_far() {
                return Ok((Box::new(task), rebuild));
            }
            tracing::info!("records have come for phases that the edit has already run, so it reads the history again");
            self.margin = self.margin.saturating_add(self.margin).saturating_add(self.margin);
        }
    }

    /// The source that had a new one's name.
    fn predecessor(&self, source: &Source) -> Option<usize> {
        self.old.topology.sources.iter().position(|old| old.name == source.name)
    }

    /// How far a new source's predecessor has read a partition.
    fn read_before<'p>(
        &self,
        position: &'p Position,
        source: usize,
        (topic, partition): (&str, i32),
    ) -> Option<&'p SourceOffset> {
        let predecessor = self.predecessor(&self.new.topology.sources[source])?;
        position.offsets.iter().find(|read| read.source == predecessor && read.is_in(topic, partition))
    }

    /// State that only has other rows now is built anew if that can be done whole. Otherwise it is better kept.
    async fn choose<Effect: From<ReadEffect>, Event>(
        &self,
        topics: &Topics<'_, Effect, Event>,
        position: &Position,
    ) -> Result<Rebuild, RunError> {
        let Edit { new, new_and_affected: all, .. } = &*self.edit;
        for (source, lookback) in self.new.topology.sources.iter().zip(&all.lookback.sources) {
            let Some(lookback) = lookback.filter(|_| all.state != new.state) else { continue };
            let is_whole = match self.predecessor(source) {
                _ if topics.config.warm_from > earliest_time(position, lookback) => false,
                Some(old) => topics.without_history((&self.old, old), position, lookback).await?.is_empty(),
                None => true,
            };
            if !is_whole {
                return Ok(new.clone());
            }
        }
        Ok(all.clone())
    }

    async fn warn_of_missing_history<Effect: From<ReadEffect>, Event>(
        &self,
        topics: &Topics<'_, Effect, Event>,
        position: &Position,
        lookback: &Lookback,
    ) -> Result<(), RunError> {
        const EFFECT: &str =
            "What the edit adds or changes is built without them, so its alerts may differ for a while";
        for (source, span) in self.new.topology.sources.iter().zip(&lookback.sources) {
            let Some((span, old)) = span.zip(self.predecessor(source)) else { continue };
            if topics.config.warm_from > earliest_time(position, span) {
                tracing::warn!("--warm-from leaves out earlier records of the source `{}`. {EFFECT}", source.name);
                continue;
            }
            for topic in topics.without_history((&self.old, old), position, span).await? {
                tracing::warn!("`{topic}` no longer has all the records that the group has read. {EFFECT}");
            }
        }
        Ok(())
    }

    /// Its state will be right from the phase `right_from` on.
    async fn begin<Effect: From<ReadEffect>, Event>(
        &self,
        topics: &Topics<'_, Effect, Event>,
        position: &Position,
        right_from: Phase,
    ) -> Result<(Task, Rebuild), RunError> {
        let rebuild = self.choose(topics, position).await?;
        self.warn_of_missing_history(topics, position, &rebuild.lookback).await?;
        let frontier = position.frontier;
        let position =
            &Position { frontier: frontier.map(|_| self.new.topology.phase.start(right_from)), ..position.clone() };
        let sources = &self.new.topology.sources;
        let ends = self.ends(topics, position, &rebuild.lookback).await?;
        let topics_read: BTreeSet<&str> = ends.keys().map(|(topic, _)| topic.as_str()).collect();
        let mut offsets = Vec::new();
        let mut is_all_read = true;
        for (id, source) in sources.iter().enumerate() {
            is_all_read &= source.is_table || topics_read.iter().any(|topic| source.topics.contains(topic));
            for topic in topics_read.iter().filter(|topic| source.topics.contains(topic)) {
                // The sources of one topic start together, or the later would hold time back while the earlier is read.
                let lookback =
                    self.new.topology.sources_of(topic).filter_map(|(id, _)| rebuild.lookback.sources[id]).max();
                let from = earliest_time(position, lookback.unwrap_or_default());
                // Reading begins `max_future` earlier, and must take in all the phases that have not run.
                let bound = topics.config.warm_from.map(|time| time.saturating_add(source.max_future));
                let from = from.max(bound.min(frontier));
                is_all_read &= source.is_table || from.is_none();
                offsets.extend(self.first_offsets(topics, position, (id, topic), from, &ends).await?);
            }
        }
        // The first phase follows from the records only if all are read. To run phases that no state needs costs time.
        let needed_from = earliest_time(position, rebuild.lookback.phases);
        let start = position.start.max(needed_from).filter(|_| !is_all_read && position.start.is_some());
        let start = start.map_or(Phase::MAX, |time| self.new.topology.phase.containing(time));
        Ok((Task::for_warming(&self.new, topics.config.task_options(0), offsets, start), rebuild))
    }

    /// Where a source is read from in each partition, for its records from a time on.
    async fn first_offsets<Effect: From<ReadEffect>, Event>(
        &self,
        topics: &Topics<'_, Effect, Event>,
        position: &Position,
        (id, topic): (usize, &str),
        from: Option<Nanos>,
        ends: &BTreeMap<(String, i32), Offset>,
    ) -> Result<Vec<SourceOffset>, RunError> {
        let source = &self.new.topology.sources[id];
        let was_read =
            self.predecessor(source).is_some_and(|old| self.old.topology.sources[old].topics.contains(topic));
        let start = if was_read { Start::Earliest } else { source.start.unwrap_or(topics.config.start) };
        let starts = topics.offsets(topic, start).await?;
        let needed = topics.offsets_from(source, topic, from).await?;
        let offset = |(partition, (start, needed)): (i32, (Offset, Offset))| {
            let first_offset =
                self.read_before(position, id, (topic, partition)).map_or(start, |read| read.first_offset);
            let end = ends.get(&(topic.to_string(), partition)).copied().unwrap_or(start);
            let next_offset = needed.min(end).max(first_offset).max(start);
            SourceOffset { first_offset, ..SourceOffset::at(id, topic, partition, next_offset) }
        };
        Ok((0..).zip(starts.into_iter().zip(needed)).map(offset).collect())
    }

    /// How far each partition is read: as far as the group has, or to its end if the group does not read its topic.
    async fn ends<Effect: From<ReadEffect>, Event>(
        &self,
        topics: &Topics<'_, Effect, Event>,
        position: &Position,
        lookback: &Lookback,
    ) -> Result<BTreeMap<(String, i32), Offset>, RunError> {
        let mut ends = BTreeMap::new();
        for (source, _) in self.new.topology.sources.iter().zip(&lookback.sources).filter(|(_, span)| span.is_some()) {
            for topic in topics.of(source).await? {
                let is_known = self.old.topology.reads(&topic);
                for (partition, end) in (0..).zip(topics.offsets(&topic, Start::Latest).await?) {
                    let reads = position.offsets.iter().filter(|read| read.is_in(&topic, partition));
                    let read_to = reads.map(|read| read.next_offset).min();
                    let end = if is_known { end.min(read_to.unwrap_or(Offset::ZERO)) } else { end };
                    ends.insert((topic.clone(), partition), end);
                }
            }
        }
        Ok(ends)
    }
}

/// Of which of a source's records are in which of the phases before `frontier`.
fn digest(open: &[PhasedBatch], source: usize, frontier: Phase) -> u64 {
    let mut digest = 0_u64;
    // Tables' records wait under the last phase until the first is known.
    for (phase, slice) in open.iter().flatten().filter(|(phase, _)| *phase < frontier || *phase == Phase::MAX) {
        for row in slice.rows.clone().filter(|_| slice.batch.source == source) {
            digest = digest.wrapping_add(xxh3_64_with_seed(&phase.0.to_le_bytes(), slice.batch.identity(row)));
        }
    }
    digest
}
