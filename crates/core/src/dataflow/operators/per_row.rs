//! Runs a function of time for each row: births, deaths, timers, records and checkpoints are all handled here,
//! so that a function is only its state and its step.

use super::plain::REGISTERS;
use super::{Operator, Saved};
use crate::checkpoint::{Corrupt, FIRST_VERSION, Reader, SectionWriter, StateVersion, unknown_version};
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

    /// Raise it when `State` changes, and read the earlier ones in `read_other_version`.
    const STATE_VERSION: StateVersion = FIRST_VERSION;

    fn read_other_version(&self, version: StateVersion, _stored: &mut Reader<'_>) -> Result<Self::State, Corrupt> {
        Err(unknown_version(version))
    }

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

    fn state_version(&self) -> StateVersion {
        F::STATE_VERSION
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
        saved.each_encoded(|slot, version, mut stored| {
            let is_current = version == F::STATE_VERSION;
            let state =
                if is_current { stored.take()? } else { self.function.read_other_version(version, &mut stored)? };
            let (value, wake): (F::Output, Wake) = stored.take()?;
            if !self.function.is_sound(&state) {
                return Err(Corrupt::new("a window that contradicts itself"));
            }
            self.states[slot as usize] = Some(state);
            // An edit can change an argument's value with no message to say so.
            self.timers.set(slot, if saved.origin.is_other_layout() { Some(phase + 1) } else { wake });
            out.set(slot, value);
            loaded.insert(slot);
            Ok(())
        })?;
        inputs[0].changed.iter().filter(|&slot| !loaded.contains(slot)).for_each(|slot| self.dirty.insert(slot));
        self.step_dirty(phase, inputs, out);
        Ok(())
    }

    #[cfg(test)]
    fn check_invariants(&self) {
        self.timers.check_invariants();
        assert!(self.dirty.is_empty());
        for (slot, state) in (0..).zip(&self.states) {
            match state {
                Some(state) => assert!(self.function.is_sound(state)),
                None => assert_eq!(self.timers.due(slot), None, "a row that is gone has a timer"),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkpoint::{Section, Sections};
    use crate::dataflow::operators::Origin;
    use crate::dataflow::sources::SourceOperator;
    use crate::plan::{Op, Plan};
    use crate::task::tests::{closed_phases, plan};
    use serde_json::json;
    use std::sync::Arc;

    /// Counts its steps.
    struct First;
    /// The same, with the count as text.
    struct Second;

    impl RowFunction for First {
        type State = u32;
        type Output = f64;

        fn step(&self, steps: &mut u32, _: Args<'_>) -> (f64, Wake) {
            *steps += 1;
            (f64::from(*steps), None)
        }
    }

    impl RowFunction for Second {
        type State = String;
        type Output = f64;
        const STATE_VERSION: StateVersion = 2;

        fn read_other_version(&self, _: StateVersion, stored: &mut Reader<'_>) -> Result<String, Corrupt> {
            Ok("|".repeat(stored.take::<u32>()? as usize))
        }

        fn step(&self, steps: &mut String, _: Args<'_>) -> (f64, Wake) {
            steps.push('|');
            (steps.len() as f64, None)
        }
    }

    /// Restores the function for one row, takes a step, and gives its value and its state.
    fn step_after(function: impl RowFunction, sections: &[Section]) -> Result<(f64, Vec<Section>), Corrupt> {
        let plan: Arc<Plan> = plan("[sinks.out]\ntopic = 'out'\nfields = { n = 'cusum(s.x, 1)' }");
        let mut source_operator = SourceOperator::new(&plan);
        let mut sources: Vec<_> =
            plan.vertices[0].iter().map(|&id| Column::new(plan.columns[id].empty.clone())).collect();
        let (phase, slices) = closed_phases(&plan, &[vec![json!({"t": 1, "id": "a", "x": 1})]]).0.remove(0);
        source_operator.run(phase, slices, &mut sources);
        let rows = sources[0].fresh();
        let column = plan.columns.iter().find(|column| matches!(column.op, Op::Timed { .. })).unwrap();

        let sections = Sections::of(sections);
        let saved = Saved { sections: &sections, column, source_operator: &source_operator, origin: Origin::Snapshot };
        let mut operator = per_row(function, None);
        let mut out = Column::default();
        operator.restore(phase, &[rows], &saved, &mut out)?;
        operator.run(phase + 1, &[sources[0].unchanged(), rows], &mut out);
        let mut writer = SectionWriter::new(column.fingerprint, operator.state_version());
        operator.save(rows, out.fresh(), &mut writer);
        Ok((out.fresh().get(0), writer.finish().collect()))
    }

    #[test]
    fn a_function_reads_the_earlier_versions_of_its_state_and_refuses_later_ones() {
        let (two, first) = step_after(First, &[]).unwrap();
        let (three, second) = step_after(Second, &first).unwrap();
        let (four, _) = step_after(Second, &second).unwrap();
        assert_eq!([two, three, four], [2.0, 3.0, 4.0]);
        assert_eq!(step_after(First, &second).unwrap_err(), unknown_version(2));
    }
}
