//! Runs a function across rows. A member that changes takes back what it gave, so the work follows the changes.

use super::{Args, Operator};
use crate::engine::column::{Column, Input};
use crate::engine::slots::{Slot, SlotSet, entry};
use crate::expr::Cell;
use crate::topology::Phase;

/// One group's state. It must not depend on the order of additions and removals.
pub trait Aggregate: Default + Send + 'static {
    type Item: Send;
    type Output: Cell;

    /// What a member gives, if anything.
    fn item(args: Args<'_>) -> Option<Self::Item>;
    /// `times` is 1 to add the item, and −1 to take it back.
    fn change(&mut self, item: &Self::Item, times: i64);
    fn value(&self) -> Self::Output;
}

pub fn across_rows<A: Aggregate>() -> Box<dyn Operator> {
    Box::new(AcrossRows::<A> {
        groups: Vec::new(),
        given: Vec::new(),
        members: SlotSet::default(),
        dirty: SlotSet::default(),
    })
}

struct AcrossRows<A: Aggregate> {
    groups: Vec<A>,
    /// By member: what it gave, and to which group.
    given: Vec<Option<(Slot, A::Item)>>,
    members: SlotSet,
    dirty: SlotSet,
}

impl<A: Aggregate> Operator for AcrossRows<A> {
    fn run(&mut self, phase: Phase, inputs: &[Input<'_>], out: &mut Column) {
        let (rows, link) = (inputs[0], inputs[1]);
        inputs[1..].iter().for_each(|input| self.members.extend(input.changed));
        for slot in self.members.iter() {
            let given = entry(&mut self.given, slot);
            if let Some((group, item)) = given.take() {
                self.groups[group as usize].change(&item, -1);
                self.dirty.insert(group);
            }
            let group: Slot = link.get(slot);
            if !group.is_null()
                && let Some(item) = A::item(Args { inputs: &inputs[2..], slot, phase })
            {
                entry(&mut self.groups, group).change(&item, 1);
                self.dirty.insert(group);
                *given = Some((group, item));
            }
        }
        self.dirty.extend(rows.changed);
        for group in self.dirty.iter() {
            out.tally.computed += 1;
            out.set(group, if rows.key(group).is_some() { entry(&mut self.groups, group).value() } else { Cell::NULL });
        }
        self.members.clear();
        self.dirty.clear();
    }
}
