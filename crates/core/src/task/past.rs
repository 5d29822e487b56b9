//! What must be read to see a task as it was in an earlier phase.
//!
//! The snapshots and the journal that are kept for corrections serve for that too. The task is restored once more,
//! apart from the one that runs, and stops at the phase.

use super::{Task, TaskOptions};
use crate::checkpoint::{Layout, SnapshotPlace};
use crate::data::Phase;
use crate::plan::stages::PhysicalPlan;
use std::sync::Arc;

#[derive(Clone)]
pub struct Past {
    pub physical: Arc<PhysicalPlan>,
    pub number: usize,
    pub layout: Layout,
    pub options: TaskOptions,
    /// The first phase not to run.
    pub frontier: Phase,
    /// The snapshot to start from.
    pub base: SnapshotPlace,
    /// The markers of the later snapshots. No correction has gone back past a snapshot, so the entries after its marker
    /// change no phase that it has run.
    pub later_markers: Vec<u64>,
    /// About how much of the journal must be held in memory.
    pub journal_bytes: u64,
}

/// Why a task cannot be seen as of a phase.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoPast {
    /// It is a dry run.
    NothingStored,
    /// Its oldest snapshot has this frontier.
    Before(Phase),
}

impl Task {
    /// `frontier` must be one that the task has committed.
    pub fn past(&self, frontier: Phase) -> Result<Past, NoPast> {
        let bases = self.checkpoints.reach.bases();
        let first = bases.first().filter(|_| self.options.checkpoints.is_some()).ok_or(NoPast::NothingStored)?;
        let index = bases.iter().rposition(|base| base.frontier <= frontier).ok_or(NoPast::Before(first.frontier))?;
        // Among several stages, one may come to the phase only after the next snapshot.
        let last_needed = bases.get(index + self.stages.len().min(2));
        let journal_end = last_needed.map_or(self.checkpoints.reach.journal_bytes, |base| base.journal_bytes);
        Ok(Past {
            physical: self.physical.clone(),
            number: self.number,
            layout: self.layout,
            options: self.options.clone(),
            frontier,
            base: bases[index].place,
            later_markers: bases[index + 1..].iter().map(|later| later.place.marker).collect(),
            journal_bytes: journal_end.saturating_sub(bases[index].journal_bytes),
        })
    }

    /// Whether every stage has run just the phases before this one.
    pub fn stands_at(&self, frontier: Phase) -> bool {
        self.stages.iter().all(|stage| stage.frontier == frontier)
    }
}
