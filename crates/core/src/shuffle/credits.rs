//! How much a task has sent that other tasks must still hold. It is not stored: after a restore, limits are looser
//! for a moment.

use crate::data::Phase;
use std::collections::BTreeMap;

#[derive(Default)]
struct Tally {
    by_phase: BTreeMap<Phase, usize>,
    total: usize,
}

impl Tally {
    fn add(&mut self, phase: Phase, count: usize) {
        *self.by_phase.entry(phase).or_default() += count;
        self.total += count;
    }

    fn take_before(&mut self, limit: Phase) -> Option<(Phase, usize)> {
        let (phase, count) = self.by_phase.first_entry().filter(|first| *first.key() < limit)?.remove_entry();
        self.total -= count;
        Some((phase, count))
    }
}

#[derive(Default)]
pub struct Credits {
    open: Tally,
    closed: Tally,
}

impl Credits {
    pub fn add(&mut self, phase: Phase, count: usize) {
        self.open.add(phase, count);
    }

    /// The sender has closed the phases before `closed_to`, and the whole group has run those before `done_to`.
    pub fn settle(&mut self, closed_to: Phase, done_to: Phase) {
        while let Some((phase, count)) = self.open.take_before(closed_to) {
            self.closed.add(phase, count);
        }
        while self.closed.take_before(done_to).is_some() {}
    }

    pub fn open(&self) -> usize {
        self.open.total
    }

    pub fn closed(&self) -> usize {
        self.closed.total
    }
}

#[cfg(test)]
impl Credits {
    pub fn check_invariants(&self) {
        for tally in [&self.open, &self.closed] {
            assert_eq!(tally.total, tally.by_phase.values().sum::<usize>());
        }
    }
}
