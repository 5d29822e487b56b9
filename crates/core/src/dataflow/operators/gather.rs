//! Gives each row the value of the row that its link names: `at`, and any operand of a coarser level.

use super::Operator;
use crate::data::{Phase, each_type};
use crate::dataflow::column::{Column, Input};
use crate::dataflow::members::Members;

#[derive(Default)]
pub struct Gather {
    readers: Members,
}

impl Operator for Gather {
    fn run(&mut self, _: Phase, inputs: &[Input<'_>], out: &mut Column) {
        let link = inputs[0];
        let values = inputs[1];
        link.changed.iter().for_each(|slot| self.readers.assign(slot, link.get(slot)));
        let stale = link.changed.iter().chain(values.changed.iter().flat_map(|target| self.readers.of(target)));
        each_type!(values.cells, T => stale.for_each(|slot| {
            out.tally.computed += 1;
            out.set(slot, values.get::<T>(link.get(slot)));
        }));
    }

    #[cfg(test)]
    fn check_invariants(&self) {
        self.readers.check_invariants();
    }
}
