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
    /// The marker of the next snapshot. No correction has gone back past that, so later entries change no phase that
    /// it has run.
    pub next_marker: Option<u64>,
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
        Ok(Past {
            physical: self.physical.clone(),
            number: self.number,
            layout: self.layout,
            options: self.options.clone(),
            frontier,
            base: bases[index].place,
            next_marker: bases.get(index + 1).map(|next| next.place.marker),
        })
    }

    /// Whether every stage has run just the phases before this one.
    pub fn stands_at(&self, frontier: Phase) -> bool {
        self.stages.iter().all(|stage| stage.frontier == frontier)
    }
}
