//! At most one timer for each row. Putting one off, which most records do, only writes a number.

use super::prefetch::prefetch;
use super::slots::{Slot, entry};
use crate::data::Phase;
use std::collections::BTreeMap;

const NEVER: Phase = Phase::MAX;

#[derive(Clone, Copy)]
struct Timer {
    due: Phase,
    /// The phase under which the row is queued, which is no later than `due`.
    queued: Phase,
}

impl Default for Timer {
    fn default() -> Self {
        Self { due: NEVER, queued: NEVER }
    }
}

#[derive(Default)]
pub struct Timers {
    by_slot: Vec<Timer>,
    queue: BTreeMap<Phase, Vec<Slot>>,
}

/// When each row's timer was due, as of some moment.
pub struct DueTimes(Vec<Phase>);

impl DueTimes {
    pub fn get(&self, slot: Slot) -> Option<Phase> {
        self.0.get(slot as usize).copied().filter(|&due| due != NEVER)
    }
}

impl Timers {
    #[inline]
    pub fn set(&mut self, slot: Slot, due: Option<Phase>) {
        if due.is_none() && slot as usize >= self.by_slot.len() {
            return;
        }
        let timer = entry(&mut self.by_slot, slot);
        timer.due = due.unwrap_or(NEVER);
        if timer.due < timer.queued {
            timer.queued = timer.due;
            self.queue.entry(timer.due).or_default().push(slot);
        }
    }

    #[inline]
    pub fn prefetch(&self, slot: Slot) {
        prefetch(self.by_slot.get(slot as usize));
    }

    pub fn due(&self, slot: Slot) -> Option<Phase> {
        self.by_slot.get(slot as usize).map(|timer| timer.due).filter(|&due| due != NEVER)
    }

    pub fn all_due(&self) -> DueTimes {
        DueTimes(self.by_slot.iter().map(|timer| timer.due).collect())
    }

    /// No timer is due before this phase.
    pub fn next(&self) -> Option<Phase> {
        self.queue.first_key_value().map(|(&phase, _)| phase)
    }

    pub fn fire(&mut self, phase: Phase, mut wake: impl FnMut(Slot)) {
        while let Some(first) = self.queue.first_entry().filter(|first| *first.key() <= phase) {
            let (queued, slots) = first.remove_entry();
            for slot in slots {
                let timer = &mut self.by_slot[slot as usize];
                if timer.queued == queued {
                    match std::mem::take(timer).due {
                        due if due <= phase => wake(slot),
                        later => self.set(slot, Some(later)),
                    }
                }
            }
        }
    }
}

#[cfg(test)]
impl Timers {
    pub fn check_invariants(&self) {
        for (slot, timer) in (0..).zip(&self.by_slot).filter(|(_, timer)| timer.due != NEVER) {
            assert!(timer.queued <= timer.due && self.queue[&timer.queued].contains(&slot), "a timer would not fire");
        }
    }
}
