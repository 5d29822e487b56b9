//! Gives each row the value of the row that its link names: `at`, and any operand of a coarser level.

use super::Operator;
use crate::data::{Array, Phase, each_type};
use crate::dataflow::column::{Column, Input};
use crate::dataflow::members::Members;
use crate::dataflow::slots::Slot;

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

/// Gives each of the phase's records the value of the row that it names.
pub struct RecordGather;

impl Operator for RecordGather {
    fn run(&mut self, _: Phase, inputs: &[Input<'_>], out: &mut Column) {
        let Some(targets) = inputs[0].record_values else { return };
        let values = inputs[1];
        let gathered = out.record_values.insert(Array::default());
        each_type!(values.cells, T => gathered.refill(targets.cells::<Slot>().iter().map(|&slot| values.get::<T>(slot))));
        out.tally.computed += targets.len() as u64;
    }
}
