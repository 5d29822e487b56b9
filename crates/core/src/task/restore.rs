//! Rebuilds a task from its last snapshot, then replays the journal with output off.

use super::{Task, TaskOptions, divergence};
use crate::checkpoint::{Corrupt, Entry, OutputDigest, Progress, Snapshot, StoredState, read_journal_entry};
use crate::data::Phase;
use crate::dataflow::{Origin, Repair};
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
        task.load_snapshot(stored.snapshot(physical)?)?;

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
        let (entry, stored) = read_journal_entry(&bytes, &self.task.physical, self.format)?;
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
    fn load_snapshot(&mut self, snapshot: Snapshot<'_>) -> Result<(), Corrupt> {
        let open = Entry::<Progress>::read(snapshot.open, &self.physical)?;
        for ((stage, &frontier), sections) in self.stages.iter_mut().zip(&open.ending.frontiers).zip(&snapshot.stages) {
            stage.frontier = frontier;
            if frontier > Phase::MIN {
                stage.engine.restore(frontier - 1, sections, Vec::new(), Origin::Snapshot)?;
            }
        }
        self.replay(open).map(drop)
    }

    /// Returns the digest of the output, which is not written.
    fn replay(&mut self, Entry { batches, ending }: Entry<Progress>) -> Result<OutputDigest, Corrupt> {
        let Progress { frontiers, reading, exchange } = ending;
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
        let mut digest = OutputDigest::default();
        for (stage, frontier) in self.stages.iter_mut().zip(frontiers) {
            stage.catch_up(frontier, &mut digest);
        }
        if let Some((exchange, progress)) = self.exchange.as_mut().zip(exchange) {
            exchange.restore(progress)?;
        }
        Ok(digest)
    }
}
