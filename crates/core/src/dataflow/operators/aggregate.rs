//! Runs a function across rows. A member that changes takes back what it gave, so the work follows the changes.

use super::{Args, Operator};
use crate::data::{Cell, Phase, Text};
use crate::dataflow::column::{Column, Input};
use crate::dataflow::slots::{Slot, SlotSet, entry};
use crate::plan::Portion;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// One group's state. It must not depend on the order of additions and removals.
pub trait Aggregate: Default + Send + 'static {
    type Item: Send;
    type Output: Cell;

    /// What a member gives, if anything.
    fn item(args: Args<'_>) -> Option<Self::Item>;
    /// `times` is 1 to add the item, and −1 to take it back.
    fn change(&mut self, item: &Self::Item, times: i64);
    fn value(&self) -> Self::Output;

    /// All that the group's task must know of the members that another task has. Part of the stored format.
    type Summary: Serialize + DeserializeOwned + Send;

    fn summary(&self) -> Self::Summary;
    fn read_summary(bytes: &[u8]) -> Option<Self::Summary> {
        postcard::from_bytes(bytes).ok()
    }
    /// `times` is as for `change`.
    fn merge(&mut self, summary: &Self::Summary, times: i64);
}

/// What a function gives to the operator that runs it, in one of three portions.
trait Fold<A>: 'static {
    type Item: Send;
    type Output: Cell;

    fn item(args: Args<'_>) -> Option<Self::Item>;
    fn change(group: &mut A, item: &Self::Item, times: i64);
    fn value(group: &A) -> Self::Output;
}

struct Whole;
struct Partial;
struct Merged;

impl<A: Aggregate> Fold<A> for Whole {
    type Item = A::Item;
    type Output = A::Output;

    fn item(args: Args<'_>) -> Option<A::Item> {
        A::item(args)
    }

    fn change(group: &mut A, item: &A::Item, times: i64) {
        group.change(item, times);
    }

    fn value(group: &A) -> A::Output {
        group.value()
    }
}

impl<A: Aggregate> Fold<A> for Partial {
    type Item = A::Item;
    /// A character for each byte, so that a summary travels and is stored like any other value.
    type Output = Text;

    fn item(args: Args<'_>) -> Option<A::Item> {
        A::item(args)
    }

    fn change(group: &mut A, item: &A::Item, times: i64) {
        group.change(item, times);
    }

    fn value(group: &A) -> Text {
        Some(postcard::to_stdvec(&group.summary()).expect("plain data").into_iter().map(char::from).collect())
    }
}

impl<A: Aggregate> Fold<A> for Merged {
    type Item = A::Summary;
    type Output = A::Output;

    fn item(args: Args<'_>) -> Option<A::Summary> {
        A::read_summary(&args.get::<Text>(0)?.chars().map(|byte| byte as u8).collect::<Vec<_>>())
    }

    fn change(group: &mut A, summary: &A::Summary, times: i64) {
        group.merge(summary, times);
    }

    fn value(group: &A) -> A::Output {
        group.value()
    }
}

pub fn across_rows<A: Aggregate>(portion: Portion) -> Box<dyn Operator> {
    fn new<A: Aggregate, F: Fold<A>>() -> Box<dyn Operator> {
        let (groups, given, members, dirty) = Default::default();
        Box::new(AcrossRows::<A, F> { groups, given, members, dirty })
    }
    match portion {
        Portion::Whole => new::<A, Whole>(),
        Portion::Partial => new::<A, Partial>(),
        Portion::Merged => new::<A, Merged>(),
    }
}

struct AcrossRows<A, F: Fold<A>> {
    groups: Vec<A>,
    /// By member: what it gave, and to which group.
    given: Vec<Option<(Slot, F::Item)>>,
    members: SlotSet,
    dirty: SlotSet,
}

impl<A: Aggregate, F: Fold<A>> Operator for AcrossRows<A, F> {
    fn run(&mut self, phase: Phase, inputs: &[Input<'_>], out: &mut Column) {
        let rows = inputs[0];
        let link = inputs[1];
        inputs[1..].iter().for_each(|input| self.members.extend(input.changed));
        for slot in self.members.iter() {
            let given = entry(&mut self.given, slot);
            if let Some((group, item)) = given.take() {
                F::change(&mut self.groups[group as usize], &item, -1);
                self.dirty.insert(group);
            }
            let group: Slot = link.get(slot);
            if !group.is_null()
                && let Some(item) = F::item(Args { inputs: &inputs[2..], slot, phase })
            {
                F::change(entry(&mut self.groups, group), &item, 1);
                self.dirty.insert(group);
                *given = Some((group, item));
            }
        }
        self.dirty.extend(rows.changed);
        for group in self.dirty.iter() {
            out.tally.computed += 1;
            out.set(
                group,
                if rows.key(group).is_some() { F::value(entry(&mut self.groups, group)) } else { Cell::NULL },
            );
        }
        self.members.clear();
        self.dirty.clear();
    }
}
