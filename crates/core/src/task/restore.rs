//! Rebuilds a task from a snapshot, then replays the journal with output off.
//!
//! A replay never goes back. It knows beforehand where the task will, and stops each stage there until it has come to
//! that entry. So phases that were corrected run only once, with their last input.

use super::snapshot_schedule::SinceSnapshot;
use super::{OutOfMemory, Task, TaskOptions, divergence};
use crate::checkpoint::{
    Corrupt, Entry, EntryEnd, OVERDUE, OutputDigest, Progress, Rewind, Snapshot, StoredEntry, StoredState,
    read_journal_entry,
};
use crate::data::{Nanos, Phase, PhasedBatch};
use crate::dataflow::{Event, Origin, Repair};
use crate::plan::stages::{PhysicalPlan, StageId};
use crate::time::Timeline;
use std::fmt;
use std::sync::Arc;

/// What a restore was made from.
#[derive(Debug, Clone, Copy, Default)]
pub struct Restored {
    /// `None` if the journal alone sufficed, because it reaches back to the first start.
    pub snapshot_bytes: Option<usize>,
    pub journal_entries: usize,
    pub journal_bytes: usize,
    /// Whether the journal gave other output than when it was written.
    pub has_diverged: bool,
}

impl Restored {
    pub fn is_first_start(&self) -> bool {
        self.snapshot_bytes.is_none() && self.journal_entries == 0
    }
}

impl fmt::Display for Restored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.snapshot_bytes {
            Some(bytes) => write!(f, "a snapshot of {bytes} bytes and the journal")?,
            None => f.write_str("the journal alone")?,
        }
        write!(f, " ({} entries, {} bytes)", self.journal_entries, self.journal_bytes)
    }
}

/// A task that has its snapshot, and is catching up with its journal an entry at a time.
pub struct JournalReplay {
    task: Task,
    restored: Restored,
    format: u16,
    /// The last first.
    unplayed: Vec<(StoredEntry, Ahead)>,
    repair: Repair,
    /// That of the last entry that it has been given.
    last_marker: u64,
    /// Whether that entry lies within a correction.
    is_correcting: bool,
    /// The marker of the newest snapshot that an entry has named, and what has been replayed since.
    base_marker: u64,
    since_snapshot: SinceSnapshot,
}

/// What follows from the entries from one on.
#[derive(Clone, Copy)]
struct Ahead {
    /// The earliest phase that they go back to.
    limit: Phase,
    has_rewind: bool,
    /// Whether all of them are within one correction that has not ended.
    is_correcting: bool,
}

impl Ahead {
    const END: Ahead = Ahead { limit: Phase::MAX, has_rewind: false, is_correcting: true };

    fn before(self, entry: &StoredEntry) -> Ahead {
        Ahead {
            limit: self.limit.min(entry.outline.rewound_to.unwrap_or(Phase::MAX)),
            has_rewind: self.has_rewind || entry.outline.rewound_to.is_some(),
            is_correcting: self.is_correcting && !self.has_rewind && entry.outline.is_correcting,
        }
    }
}

impl JournalReplay {
    /// Loads the snapshot. The physical plan must be that of the stored layout.
    pub fn begin(
        physical: &Arc<PhysicalPlan>,
        number: usize,
        options: TaskOptions,
        stored: StoredState,
    ) -> Result<Self, Corrupt> {
        Self::begin_up_to(physical, number, options, stored, None)
    }

    /// With `stop_at`, the records from that phase on stay in open phases.
    pub fn begin_up_to(
        physical: &Arc<PhysicalPlan>,
        number: usize,
        options: TaskOptions,
        mut stored: StoredState,
        stop_at: Option<Phase>,
    ) -> Result<Self, Corrupt> {
        let manifest = stored.manifest.clone();
        let snapshot_bytes = stored.snapshot_bytes();
        let options = TaskOptions { emit_from: manifest.emit_from, ..options };
        let mut task = Task::new(physical, number, manifest.layout.epoch, options);
        task.load_snapshot(stored.take_snapshot(physical)?, stored.format)?;
        let rewinds = stored.journal.iter().filter_map(|entry| entry.outline.rewound_to).chain(stop_at);
        if rewinds.min().is_some_and(|phase| task.stages.iter().any(|stage| phase < stage.frontier)) {
            return Err(Corrupt::new("a correction from before its snapshot"));
        }

        let restored = Restored {
            snapshot_bytes: (manifest.marker > 0).then_some(snapshot_bytes),
            journal_entries: stored.journal.len(),
            journal_bytes: stored.journal.iter().map(|entry| entry.bytes.len()).sum(),
            has_diverged: false,
        };
        let last_marker = manifest.marker.saturating_add(stored.journal.len() as u64);
        let is_correcting = stored.journal.last().is_some_and(|entry| entry.outline.is_correcting);
        let with_ahead = |ahead: &mut Ahead, entry: StoredEntry| {
            *ahead = ahead.before(&entry);
            Some((entry, *ahead))
        };
        let end = stop_at.map_or(Ahead::END, |limit| Ahead { limit, has_rewind: true, is_correcting: false });
        let unplayed = stored.journal.into_iter().rev().scan(end, with_ahead).collect();
        Ok(Self {
            task,
            restored,
            format: stored.format,
            unplayed,
            repair: Repair::default(),
            last_marker,
            is_correcting,
            base_marker: manifest.marker,
            since_snapshot: SinceSnapshot { snapshot_bytes, ..SinceSnapshot::default() },
        })
    }

    /// Gives it the entry of one more marker, once it is done with those before. False if only a new replay can take
    /// that: a correction must be known of from the start.
    pub fn add(&mut self, marker: u64, format: u16, entry: StoredEntry) -> bool {
        let is_plain = entry.outline.rewound_to.is_none() && !entry.outline.is_correcting && !self.is_correcting;
        if !is_plain || !self.is_done() || format != self.format || Some(marker) != self.last_marker.checked_add(1) {
            return false;
        }
        self.last_marker = marker;
        self.restored.journal_entries += 1;
        self.restored.journal_bytes += entry.bytes.len();
        let ahead = Ahead::END.before(&entry);
        self.unplayed.push((entry, ahead));
        true
    }

    /// Of a snapshot that was written after its own.
    pub fn note_snapshot_bytes(&mut self, bytes: usize) {
        self.since_snapshot.snapshot_bytes = bytes;
    }

    pub fn check_memory(&mut self) -> Result<(), OutOfMemory> {
        self.task.check_memory()
    }

    pub fn is_done(&self) -> bool {
        self.unplayed.is_empty()
    }

    pub fn replay_next(&mut self) -> Result<(), Corrupt> {
        let Some((StoredEntry { bytes, outline }, ahead)) = self.unplayed.pop() else { return Ok(()) };
        if outline.base.marker > self.base_marker {
            self.base_marker = outline.base.marker;
            self.since_snapshot.begin_anew(self.task.stages.time_computed());
        }
        self.since_snapshot.add_entry(bytes.len());
        let mut entry = read_journal_entry(&bytes, &self.task.physical, self.format)?;
        // Before a rewind, the stages are held back and do not give what they gave then.
        let stored = entry.ending.digest.take().filter(|_| !ahead.has_rewind);
        let replayed = self.task.replay(entry, ahead, stored.is_some())?;
        if let Some(stored) = stored {
            divergence::compare(stored, replayed, &mut self.repair);
        }
        Ok(())
    }

    /// How many entries have been replayed, and of how many.
    pub fn progress(&self) -> (usize, usize) {
        (self.restored.journal_entries - self.unplayed.len(), self.restored.journal_entries)
    }

    /// Only once every entry has been replayed.
    pub fn finish(mut self) -> Result<(Task, Restored), Corrupt> {
        // The graphs' counts are about to start from zero.
        self.since_snapshot.computed_at_snapshot =
            Nanos::ZERO - (self.task.stages.time_computed() - self.since_snapshot.computed_at_snapshot);
        self.task.checkpoints.resume(self.last_marker, self.since_snapshot);
        if self.repair.is_needed() {
            self.restored.has_diverged = true;
            self.task.repair(&self.repair)?;
        }
        for stage in self.task.stages.iter_mut() {
            stage.engine.reset_counts();
            stage.first_phase = None;
        }
        Ok((self.task, self.restored))
    }
}

impl Task {
    fn load_snapshot(&mut self, snapshot: Snapshot, format: u16) -> Result<(), Corrupt> {
        let open = read_journal_entry(&snapshot.open, &self.physical, format)?;
        for ((stage, &frontier), sections) in
            self.stages.iter_mut().zip(&open.ending.progress.frontiers).zip(snapshot.stages)
        {
            stage.frontier = frontier;
            stage.written_to = open.ending.correction.written_to;
            stage.load(sections, Vec::new(), &open.ending.timeline, Origin::Snapshot)?;
        }
        self.replay(open, Ahead { is_correcting: false, ..Ahead::END }, false).map(drop)
    }

    /// Returns the digest of the output, if that is `as_written`. Only what the entry left to later commits is still to
    /// be written.
    fn replay(&mut self, entry: Entry<EntryEnd>, ahead: Ahead, as_written: bool) -> Result<OutputDigest, Corrupt> {
        let Entry { mut batches, ending: end } = entry;
        let Progress { frontiers, reading, exchange } = end.progress;
        if frontiers.len() != self.stages.len() || exchange.is_some() != self.exchange.is_some() {
            return Err(Corrupt::new("the progress of other stages than its layout has"));
        }
        if reading.offsets.iter().any(|offset| offset.source >= self.plan.topology.sources.len()) {
            return Err(Corrupt::new("an offset of an unknown source"));
        }
        let mut digest = OutputDigest::default();
        if let Some(rewind) = &end.rewind {
            let after = batches.split_off(rewind.batches_before.min(batches.len()));
            self.add_stored(batches)?;
            self.catch_up(&frontiers, ahead.limit, &rewind.timeline, None);
            self.replay_rewind(rewind, &frontiers, ahead.is_correcting)?;
            self.add_stored(after)?;
        } else {
            self.add_stored(batches)?;
            self.catch_up(&frontiers, ahead.limit, &end.timeline, as_written.then_some(&mut digest));
        }
        for batch in end.owed {
            if batch.sink >= self.plan.topology.sinks.len() {
                return Err(Corrupt::new("records of an unknown sink"));
            }
            self.checkpoints.backlog.add(batch);
        }
        self.checkpoints.backlog.take_all_but(end.backlog_rows);
        self.checkpoints.reach.restore(end.history, end.ran_for, end.journal_bytes);
        self.corrections.restore(end.correction, end.withdrawn, ahead.is_correcting);
        self.sources.inputs.restore(&reading);
        self.sources.inputs.timeline = end.timeline;
        if let Some((exchange, progress)) = self.exchange.as_mut().zip(exchange) {
            exchange.restore(progress)?;
        }
        Ok(digest)
    }

    fn add_stored(&mut self, batches: Vec<(StageId, PhasedBatch)>) -> Result<(), Corrupt> {
        for (stage, batch) in batches {
            if stage == OVERDUE {
                self.corrections.overdue.add(batch);
            } else {
                self.stages.check_in_time(stage, &batch)?;
                self.stages[stage].open.add(batch);
            }
        }
        Ok(())
    }

    /// Runs each stage up to its frontier, but none beyond `limit`. Without a `digest`, the output is dropped.
    fn catch_up(
        &mut self,
        frontiers: &[Phase],
        limit: Phase,
        timeline: &Timeline,
        mut digest: Option<&mut OutputDigest>,
    ) {
        let backlog = &mut self.checkpoints.backlog;
        for (stage, &frontier) in self.stages.iter_mut().zip(frontiers) {
            stage.closed_to = frontier;
            stage.catch_up(frontier.min(limit), timeline, |event| match (event, &mut digest) {
                (Event::Written(batches), Some(digest)) => {
                    for batch in batches {
                        digest.add_written(&batch);
                        backlog.add(batch);
                    }
                }
                (Event::Exported(edges), Some(digest)) => edges.iter().for_each(|rows| digest.add_exported(rows)),
                _ => {}
            });
        }
    }

    /// `frontiers` are those that the stages had reached. If the correction has ended, their old output is not needed.
    fn replay_rewind(&mut self, rewind: &Rewind, frontiers: &[Phase], is_unfinished: bool) -> Result<(), Corrupt> {
        let sources = self.plan.topology.sources.len();
        for (stage, &frontier) in self.stages.iter_mut().zip(frontiers) {
            if is_unfinished {
                stage.begin_rerun(frontier, &rewind.timeline)?;
            }
            stage.open.take_from(rewind.to, |slice| slice.batch.source >= sources);
        }
        self.corrections.overdue.take_from(rewind.to, |_| true);
        Ok(())
    }
}
