//! `top`: each row's place in its group. A change costs a walk over the group's first `k`, and not over all of it.

use super::Operator;
use crate::data::{Cell, Phase, Value};
use crate::dataflow::column::{Column, Input};
use crate::dataflow::slots::{Slot, SlotSet, entry};
use smol_str::SmolStr;
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// The greatest value comes first, and among equals the least key.
type Contender = (Reverse<Value>, SmolStr, Slot);

#[derive(Default)]
struct Group {
    contenders: BTreeSet<Contender>,
    /// The rows that have a place.
    placed: Vec<Slot>,
}

#[derive(Default)]
pub struct Top {
    k: usize,
    groups: Vec<Group>,
    /// By row: its group, and how it stands there.
    entered: Vec<Option<(Slot, Contender)>>,
    changed_rows: SlotSet,
    changed_groups: SlotSet,
    placed_now: SlotSet,
}

impl Top {
    pub fn new(k: usize) -> Self {
        Self { k, ..Self::default() }
    }

    fn follow_changes(&mut self, inputs: &[Input<'_>]) {
        self.changed_rows.unite(inputs.iter().map(|input| input.changed));
        for slot in self.changed_rows.iter() {
            let entered = entry(&mut self.entered, slot);
            if let Some((group, contender)) = entered.take() {
                self.groups[group as usize].contenders.remove(&contender);
                self.changed_groups.insert(group);
            }
            let group: Slot = inputs[1].get(slot);
            let x: f64 = inputs[2].get(slot);
            if let Some(key) = inputs[0].key(slot).filter(|_| !group.is_null() && !x.is_null()) {
                let contender = (Reverse(Value::Number(x)), SmolStr::new(key), slot);
                entry(&mut self.groups, group).contenders.insert(contender.clone());
                self.changed_groups.insert(group);
                *entered = Some((group, contender));
            }
        }
        self.changed_rows.clear();
    }
}

impl Operator for Top {
    fn run(&mut self, _: Phase, inputs: &[Input<'_>], out: &mut Column) {
        self.follow_changes(inputs);
        let mut placed_before = Vec::new();
        for group in self.changed_groups.iter() {
            let Group { contenders, placed } = &mut self.groups[group as usize];
            placed_before.append(placed);
            for (place, &(.., slot)) in (1..).zip(contenders.iter().take(self.k)) {
                out.set(slot, f64::from(place));
                placed.push(slot);
                self.placed_now.insert(slot);
            }
            out.tally.computed += placed.len() as u64;
        }
        // Only now, since a row may have lost its place in one group and won one in another.
        for slot in placed_before.into_iter().filter(|&slot| !self.placed_now.contains(slot)) {
            out.set(slot, f64::NULL);
        }
        self.changed_groups.clear();
        self.placed_now.clear();
    }

    #[cfg(test)]
    fn check_invariants(&self) {
        let contenders: usize = self.groups.iter().map(|group| group.contenders.len()).sum();
        assert_eq!(contenders, self.entered.iter().flatten().count());
        assert!(self.groups.iter().all(|group| group.placed.len() == group.contenders.len().min(self.k)));
    }
}
