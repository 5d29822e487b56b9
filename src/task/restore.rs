//! Rebuilds a task from its last snapshot, then replays the journal with output off.

use super::{Task, TaskOptions};
use crate::plan::Plan;
use crate::state::{Corrupt, JournalEntry, Snapshot, StoredState};
use crate::topology::{Phase, Topology};
use std::sync::Arc;

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error("it holds {0}")]
    Corrupt(#[from] Corrupt),
    #[error("it was written by a topology that computes something else")]
    OtherTopology,
}

/// What a restore was made from.
#[derive(Debug, Clone, Copy)]
pub struct Restored {
    /// `None` if the journal alone sufficed, because it reaches back to the first start.
    pub snapshot_bytes: Option<usize>,
    pub journal_entries: usize,
    pub journal_bytes: usize,
}

impl Task {
    pub fn restore(
        plan: &Arc<Plan>,
        options: TaskOptions,
        stored: StoredState,
    ) -> Result<(Task, Restored), RestoreError> {
        let written_by =
            Topology::load(stored.topology()?).0.ok_or_else(|| Corrupt::new("a topology that is not valid"))?;
        if Plan::new(written_by).fingerprint() != plan.fingerprint() {
            return Err(RestoreError::OtherTopology);
        }
        let mut task = Task::new(plan, TaskOptions { emit_from: stored.manifest.emit_from, ..options });
        let snapshot = Snapshot::read(stored.snapshot())?;
        let open = JournalEntry::read(snapshot.open, &plan.topology.sources)?;
        task.frontier = open.progress.frontier;
        if task.frontier > Phase::MIN {
            task.engine.restore(task.frontier - 1, &snapshot.sections)?;
        }
        task.replay(open)?;

        let restored = Restored {
            snapshot_bytes: (stored.manifest.marker > 1).then_some(stored.snapshot().len()),
            journal_entries: stored.journal.len(),
            journal_bytes: stored.journal.iter().map(Vec::len).sum(),
        };
        task.checkpoints.last_marker = stored.manifest.marker + restored.journal_entries as u64;
        let since = &mut task.checkpoints.since_snapshot;
        (since.snapshot_bytes, since.journal_bytes) = (stored.snapshot().len(), restored.journal_bytes);
        since.entries = restored.journal_entries as u64;
        for entry in stored.journal {
            task.replay(JournalEntry::read(&entry, &plan.topology.sources)?)?;
        }
        task.engine.reset_counts();
        Ok((task, restored))
    }

    fn replay(&mut self, JournalEntry { batches, progress }: JournalEntry) -> Result<(), Corrupt> {
        if batches.iter().flatten().any(|(phase, _)| *phase < self.frontier) {
            return Err(Corrupt::new("records of a phase that had already run"));
        }
        batches.into_iter().for_each(|batch| self.open.add(batch));
        self.inputs.restore(&progress);
        while self.feed(progress.frontier) || self.engine.load().oldest.is_some() {
            self.engine.finish_oldest();
            while self.engine.next_event().is_some() {}
        }
        Ok(())
    }
}
