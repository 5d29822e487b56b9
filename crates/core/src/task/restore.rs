//! Rebuilds a task from its last snapshot, then replays the journal with output off.

use super::{Task, TaskOptions, divergence};
use crate::checkpoint::{Corrupt, Entry, EntryEnd, OutputDigest, Progress, Snapshot, StoredState, read_journal_entry};
use crate::data::Phase;
use crate::dataflow::{Event, Origin, Repair};
use crate::plan::stages::PhysicalPlan;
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
    unplayed: std::vec::IntoIter<Vec<u8>>,
    repair: Repair,
}

impl JournalReplay {
    /// Loads the snapshot. The physical plan must be that of the stored layout.
    pub fn begin(
        physical: &Arc<PhysicalPlan>,
        number: usize,
        options: TaskOptions,
        stored: StoredState,
    ) -> Result<Self, Corrupt> {
        let manifest = &stored.manifest;
        let options = TaskOptions { emit_from: manifest.emit_from, ..options };
        let mut task = Task::new(physical, number, manifest.layout.epoch, options);
        task.load_snapshot(stored.snapshot(physical)?, stored.format)?;

        let snapshot_bytes = stored.snapshot_bytes();
        let restored = Restored {
            snapshot_bytes: (manifest.marker > 0).then_some(snapshot_bytes),
            journal_entries: stored.journal.len(),
            journal_bytes: stored.journal.iter().map(Vec::len).sum(),
            has_diverged: false,
        };
        task.checkpoints.resume(manifest.marker, snapshot_bytes, restored);
        let unplayed = stored.journal.into_iter();
        Ok(Self { task, restored, format: stored.format, unplayed, repair: Repair::default() })
    }

    pub fn is_done(&self) -> bool {
        self.unplayed.len() == 0
    }

    pub fn replay_next(&mut self) -> Result<(), Corrupt> {
        let Some(bytes) = self.unplayed.next() else { return Ok(()) };
        let mut entry = read_journal_entry(&bytes, &self.task.physical, self.format)?;
        let stored = entry.ending.digest.take();
        let replayed = self.task.replay(entry)?;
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
    fn load_snapshot(&mut self, snapshot: Snapshot<'_>, format: u16) -> Result<(), Corrupt> {
        let open = read_journal_entry(snapshot.open, &self.physical, format)?;
        for ((stage, &frontier), sections) in
            self.stages.iter_mut().zip(&open.ending.progress.frontiers).zip(&snapshot.stages)
        {
            stage.frontier = frontier;
            if frontier > Phase::MIN {
                stage.engine.restore(frontier - 1, sections, Vec::new(), Origin::Snapshot)?;
            }
        }
        self.replay(open).map(drop)
    }

    /// Returns the digest of the output. Only what the entry left to later commits is still to be written.
    fn replay(&mut self, Entry { batches, ending }: Entry<EntryEnd>) -> Result<OutputDigest, Corrupt> {
        let EntryEnd { progress: Progress { frontiers, reading, exchange }, start_phase, backlog_rows, .. } = ending;
        if frontiers.len() != self.stages.len() || exchange.is_some() != self.exchange.is_some() {
            return Err(Corrupt::new("the progress of other stages than its layout has"));
        }
        if reading.offsets.iter().any(|offset| offset.source >= self.plan.topology.sources.len()) {
            return Err(Corrupt::new("an offset of an unknown source"));
        }
        for (stage, batch) in batches {
            self.stages.check_in_time(stage, &batch)?;
            self.stages[stage].open.add(batch);
        }
        self.sources.inputs.restore(&reading);
        self.sources.inputs.start_phase = start_phase;
        let mut digest = OutputDigest::default();
        let backlog = &mut self.checkpoints.backlog;
        for (stage, frontier) in self.stages.iter_mut().zip(frontiers) {
            stage.catch_up(frontier, start_phase, |event| match event {
                Event::Written(batches) => {
                    for batch in batches {
                        digest.add_written(&batch);
                        backlog.add(batch);
                    }
                }
                Event::Exported(edges) => edges.iter().for_each(|rows| digest.add_exported(rows)),
                Event::Marker(_) | Event::View(_) => {}
            });
        }
        backlog.take_all_but(backlog_rows);
        if let Some((exchange, progress)) = self.exchange.as_mut().zip(exchange) {
            exchange.restore(progress)?;
        }
        Ok(digest)
    }
}
