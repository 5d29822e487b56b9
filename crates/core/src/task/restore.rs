//! Rebuilds a task from its last snapshot, then replays the journal with output off.

use super::{Task, TaskOptions};
use crate::checkpoint::{Corrupt, Entry, Progress, Snapshot, StoredState};
use crate::data::Phase;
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
    unplayed: std::vec::IntoIter<Vec<u8>>,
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
        if task.layout != manifest.layout {
            return Err(Corrupt::new("a topology that is not the one that it names"));
        }
        task.load_snapshot(stored.snapshot())?;

        let snapshot_bytes = stored.snapshot().len();
        let restored = Restored {
            snapshot_bytes: (manifest.marker > 0).then_some(snapshot_bytes),
            journal_entries: stored.journal.len(),
            journal_bytes: stored.journal.iter().map(Vec::len).sum(),
        };
        task.checkpoints.resume(manifest.marker, snapshot_bytes, restored);
        Ok(Self { task, restored, unplayed: stored.journal.into_iter() })
    }

    /// False if there was no entry left.
    pub fn replay_next(&mut self) -> Result<bool, Corrupt> {
        let Some(entry) = self.unplayed.next() else { return Ok(false) };
        self.task.replay(Entry::read(&entry, &self.task.physical)?)?;
        Ok(true)
    }

    /// How many entries have been replayed, and of how many.
    pub fn progress(&self) -> (usize, usize) {
        (self.restored.journal_entries - self.unplayed.len(), self.restored.journal_entries)
    }

    /// Only once every entry has been replayed.
    pub fn finish(mut self) -> (Task, Restored) {
        for stage in self.task.stages.iter_mut() {
            stage.engine.reset_counts();
            stage.first_phase = None;
        }
        (self.task, self.restored)
    }
}

impl Task {
    fn load_snapshot(&mut self, bytes: &[u8]) -> Result<(), Corrupt> {
        let snapshot = Snapshot::read(bytes, self.stages.len())?;
        let open = Entry::<Progress>::read(snapshot.open, &self.physical)?;
        for ((stage, &frontier), sections) in self.stages.iter_mut().zip(&open.ending.frontiers).zip(&snapshot.stages) {
            stage.frontier = frontier;
            if frontier > Phase::MIN {
                stage.engine.restore(frontier - 1, sections)?;
            }
        }
        self.replay(open)
    }

    fn replay(&mut self, Entry { batches, ending }: Entry<Progress>) -> Result<(), Corrupt> {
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
        for (stage, frontier) in self.stages.iter_mut().zip(frontiers) {
            stage.catch_up(frontier);
        }
        self.exchange.iter_mut().zip(exchange).try_for_each(|(exchange, progress)| exchange.restore(progress))
    }
}
