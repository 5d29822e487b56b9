//! Rebuilds a task from its last snapshot, then replays the journal with output off.

use super::{Task, TaskOptions};
use crate::checkpoint::{Corrupt, Entry, Progress, Snapshot, StoredState};
use crate::data::Phase;
use crate::plan::stages::PhysicalPlan;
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

impl Task {
    /// The physical plan must be that of the stored layout. `on_entry` is told how many journal entries have been
    /// replayed, and of how many. If it gives false, the restore is given up.
    pub fn restore(
        physical: &Arc<PhysicalPlan>,
        number: usize,
        options: TaskOptions,
        mut stored: StoredState,
        mut on_entry: impl FnMut(usize, usize) -> bool,
    ) -> Result<Option<(Task, Restored)>, Corrupt> {
        let (manifest, journal) = (stored.manifest.clone(), std::mem::take(&mut stored.journal));
        let mut task = Task::new(
            physical,
            number,
            manifest.layout.epoch,
            TaskOptions { emit_from: manifest.emit_from, ..options },
        );
        if task.layout != manifest.layout {
            return Err(Corrupt::new("a topology that is not the one that it names"));
        }
        let (snapshot, snapshot_bytes) =
            (Snapshot::read(stored.snapshot(), task.stages.len())?, stored.snapshot().len());
        let open = Entry::<Progress>::read(snapshot.open, physical)?;
        for ((stage, &frontier), sections) in task.stages.iter_mut().zip(&open.ending.frontiers).zip(&snapshot.stages) {
            stage.frontier = frontier;
            if frontier > Phase::MIN {
                stage.engine.restore(frontier - 1, sections)?;
            }
        }
        task.replay(open)?;
        drop(stored);

        let restored = Restored {
            snapshot_bytes: (manifest.marker > 0).then_some(snapshot_bytes),
            journal_entries: journal.len(),
            journal_bytes: journal.iter().map(Vec::len).sum(),
        };
        task.checkpoints.last_marker = manifest.marker.saturating_add(restored.journal_entries as u64);
        let since = &mut task.checkpoints.since_snapshot;
        (since.snapshot_bytes, since.journal_bytes) = (snapshot_bytes, restored.journal_bytes);
        since.entries = restored.journal_entries as u64;
        for (done, entry) in journal.into_iter().enumerate() {
            if !on_entry(done, restored.journal_entries) {
                return Ok(None);
            }
            task.replay(Entry::read(&entry, physical)?)?;
        }
        for stage in &mut task.stages {
            stage.engine.reset_counts();
            stage.first_phase = None;
        }
        Ok(Some((task, restored)))
    }

    fn replay(&mut self, Entry { batches, ending }: Entry<Progress>) -> Result<(), Corrupt> {
        let Progress { frontiers, reading, exchange } = ending;
        if frontiers.len() != self.stages.len() || exchange.is_some() != self.exchange.is_some() {
            return Err(Corrupt::new("the progress of other stages than its layout has"));
        }
        if reading.offsets.iter().any(|watermark| watermark.source >= self.sources.len()) {
            return Err(Corrupt::new("an offset of an unknown source"));
        }
        for (stage, batch) in batches {
            if batch.iter().any(|(phase, _)| *phase < self.stages[stage].frontier) {
                return Err(Corrupt::new("records of a phase that had already run"));
            }
            self.stages[stage].open.add(batch);
        }
        self.inputs.restore(&reading);
        self.stages.iter_mut().zip(frontiers).for_each(|(stage, frontier)| stage.catch_up(frontier));
        self.exchange.iter_mut().zip(exchange).try_for_each(|(exchange, progress)| exchange.restore(progress))
    }
}
