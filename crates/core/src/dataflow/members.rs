//! The inverse of a link: which rows point at a given row. Moving one is constant work.

use super::slots::{Slot, entry};
use crate::data::Cell;

#[derive(Clone, Copy)]
struct Membership {
    group: Slot,
    before: Slot,
    after: Slot,
}

impl Default for Membership {
    fn default() -> Self {
        Self { group: Slot::NULL, before: Slot::NULL, after: Slot::NULL }
    }
}

/// A doubly linked list for each group.
#[derive(Default)]
pub struct Members {
    firsts: Vec<Slot>,
    places: Vec<Membership>,
}

impl Members {
    /// A null `group` is none.
    pub fn assign(&mut self, member: Slot, group: Slot) {
        let place = entry(&mut self.places, member);
        if place.group == group {
            return;
        }
        let old = std::mem::take(place);
        if !old.after.is_null() {
            self.places[old.after as usize].before = old.before;
        }
        if !old.before.is_null() {
            self.places[old.before as usize].after = old.after;
        } else if !old.group.is_null() {
            self.firsts[old.group as usize] = old.after;
        }
        if group.is_null() {
            return;
        }
        if group as usize >= self.firsts.len() {
            self.firsts.resize(group as usize + 1, Slot::NULL);
        }
        let after = std::mem::replace(&mut self.firsts[group as usize], member);
        self.places[member as usize] = Membership { group, before: Slot::NULL, after };
        if !after.is_null() {
            self.places[after as usize].before = member;
        }
    }

    pub fn of(&self, group: Slot) -> impl Iterator<Item = Slot> {
        let known = |slot: Slot| (!slot.is_null()).then_some(slot);
        let first = self.firsts.get(group as usize).copied().and_then(known);
        std::iter::successors(first, move |&member| known(self.places[member as usize].after))
    }
}

#[cfg(test)]
impl Members {
    pub fn check_invariants(&self) {
        let mut listed = 0;
        for group in 0..self.firsts.len() as Slot {
            let mut before = Slot::NULL;
            for member in self.of(group) {
                let place = self.places[member as usize];
                assert_eq!((place.group, place.before), (group, before));
                before = member;
                listed += 1;
            }
        }
        assert_eq!(listed, self.places.iter().filter(|place| !place.group.is_null()).count());
    }
}
