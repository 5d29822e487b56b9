//! Runs a function of time for each row: births, deaths, timers, records and checkpoints are all handled here,
//! so that a function is only its state and its step.

use super::plain::REGISTERS;
use super::{Operator, Saved};
use crate::checkpoint::{Corrupt, SectionWriter};
use crate::data::{Array, Cell, Phase, Truth};
use crate::dataflow::column::{Column, Input};
use crate::dataflow::slots::{Slot, SlotSet, entry};
use crate::dataflow::timers::Timers;
use crate::lang::expr::Program;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The next phase in which the value could change although the arguments do not.
pub type Wake = Option<Phase>;

pub trait RowFunction: Send + 'static {
    /// Part of the stored format. The default is the state of a row about to be born.
    type State: Default + Serialize + DeserializeOwned + Send;
    type Output: Cell;

    /// For a function over records: takes one, whose value is `values[index]`. A step follows in that phase.
    fn record(&self, _state: &mut Self::State, _phase: Phase, _values: &Array, _index: usize) {}

    /// Called at birth, when an argument changes, and at the wake. In between, the arguments were as last seen.
    fn step(&self, state: &mut Self::State, args: Args<'_>) -> (Self::Output, Wake);

    /// For a restored state that holds something twice, and whose steps rely on the two agreeing.
    fn is_sound(&self, _state: &Self::State) -> bool {
        true
    }
}

/// One row's arguments in one phase.
#[derive(Clone, Copy)]
pub struct Args<'a> {
    pub(super) inputs: &'a [Input<'a>],
    pub(super) slot: Slot,
    pub phase: Phase,
}

impl Args<'_> {
    #[inline]
    pub fn get<T: Cell>(&self, index: usize) -> T {
        self.inputs[index].get(self.slot)
    }

    #[inline]
    pub fn number(&self, index: usize) -> Option<f64> {
        Some(self.get::<f64>(index)).filter(|x| !x.is_null())
    }

    /// Null counts as false.
    #[inline]
    pub fn holds(&self, index: usize) -> bool {
        self.get::<Truth>(index).is_true()
    }
}

/// A function over records comes with the program that gives each record's value.
pub fn per_row<F: RowFunction>(function: F, per_record: Option<Program>) -> Box<dyn Operator> {
    Box::new(PerRow { function, per_record, states: Vec::new(), timers: Timers::default(), dirty: SlotSet::default() })
}

struct PerRow<F: RowFunction> {
    function: F,
    per_record: Option<Program>,
    /// `None` where there is no row.
    states: Vec<Option<F::State>>,
    timers: Timers,
    dirty: SlotSet,
}

impl<F: RowFunction> PerRow<F> {
    fn step_dirty(&mut self, phase: Phase, inputs: &[Input<'_>], out: &mut Column) {
        self.dirty.sort();
        for slot in self.dirty.iter() {
            if let Some(state) = &mut self.states[slot as usize] {
                let (value, wake) = self.function.step(state, Args { inputs: &inputs[1..], slot, phase });
                debug_assert!(wake.is_none_or(|wake| wake > phase));
                self.timers.set(slot, wake);
                out.set(slot, value);
                out.tally.computed += 1;
            }
        }
        self.dirty.clear();
    }

    fn follow_rows(&mut self, rows: Input<'_>, out: &mut Column) {
        for slot in rows.changed.iter() {
            *entry(&mut self.states, slot) = rows.key(slot).map(|_| F::State::default());
            if rows.key(slot).is_none() {
                self.timers.set(slot, None);
                out.set(slot, F::Output::NULL);
            }
        }
    }
}

impl<F: RowFunction> Operator for PerRow<F> {
    fn run(&mut self, phase: Phase, inputs: &[Input<'_>], out: &mut Column) {
        self.follow_rows(inputs[0], out);
        self.dirty.unite(inputs.iter().map(|input| input.changed));
        self.timers.fire(phase, |slot| self.dirty.insert(slot));
        if let Some((program, records)) =
            self.per_record.as_ref().and_then(|program| Some((program, inputs[1].records?)))
        {
            let values =
                REGISTERS.with_borrow_mut(|registers| program.map(records.slots.len(), &records.fields, registers));
            for (index, &slot) in records.slots.iter().enumerate() {
                if let Some(state) = &mut self.states[slot as usize] {
                    self.function.record(state, phase, &values, index);
                    self.dirty.insert(slot);
                }
            }
        }
        self.step_dirty(phase, inputs, out);
    }

    fn next_wake(&self) -> Option<Phase> {
        self.timers.next()
    }

    fn save(&self, rows: Input<'_>, out: Input<'_>, writer: &mut SectionWriter) {
        for (slot, key) in rows.keys() {
            if let Some(state) = &self.states[slot as usize] {
                writer.put(key, &(state, out.get::<F::Output>(slot), self.timers.due(slot)));
            }
        }
    }

    fn restore(
        &mut self,
        phase: Phase,
        inputs: &[Input<'_>],
        saved: &Saved<'_>,
        out: &mut Column,
    ) -> Result<(), Corrupt> {
        self.follow_rows(inputs[0], out);
        let mut loaded = SlotSet::default();
        let mut is_sound = true;
        saved.each(|slot, (state, value, wake): (F::State, F::Output, Wake)| {
            is_sound &= self.function.is_sound(&state);
            self.states[slot as usize] = Some(state);
            // An edit can change an argument's value with no message to say so.
            self.timers.set(slot, if saved.adoption.is_some() { Some(phase + 1) } else { wake });
            out.set(slot, value);
            loaded.insert(slot);
        })?;
        if !is_sound {
            return Err(Corrupt::new("a window that contradicts itself"));
        }
        inputs[0].changed.iter().filter(|&slot| !loaded.contains(slot)).for_each(|slot| self.dirty.insert(slot));
        self.step_dirty(phase, inputs, out);
        Ok(())
    }
}
