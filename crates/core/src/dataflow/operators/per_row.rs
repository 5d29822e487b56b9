//! Runs a function of time for each row: births, deaths, timers, records and checkpoints are all handled here,
//! so that a function is only its state and its step.

use super::frozen_rows::FrozenRows;
use super::row_function::{Args, Record, RowFunction, Wake};
use super::row_states::RowStates;
use super::{Operator, Saved, SavesInSlices, per_record};
use crate::checkpoint::{Corrupt, Section, SectionWriter, StateVersion};
use crate::data::{Array, Cell, Phase};
use crate::dataflow::column::{Column, Input};
use crate::dataflow::history::Version;
use crate::dataflow::prefetch::prefetch;
use crate::dataflow::records::{Fate, in_order};
use crate::dataflow::slots::{Slot, SlotSet};
use crate::dataflow::timers::Timers;
use crate::plan::PerRecord;

/// How far ahead of their use things are prefetched.
const RECORDS_AHEAD: usize = 32;
const STEPS_AHEAD: usize = 12;

/// A function over records comes with the programs that give each record's arguments.
pub fn per_row<F: RowFunction>(function: F, per_record: Option<PerRecord>) -> Box<dyn Operator> {
    let (states, timers, dirty, frozen) = Default::default();
    Box::new(PerRow { function, per_record, states, timers, dirty, frozen })
}

struct PerRow<F: RowFunction> {
    function: F,
    per_record: Option<PerRecord>,
    states: RowStates<F::State>,
    timers: Timers,
    dirty: SlotSet,
    /// While a snapshot is being saved.
    frozen: Option<Box<FrozenRows<F>>>,
}

impl<F: RowFunction> PerRow<F> {
    fn step_dirty(&mut self, phase: Phase, inputs: &[Input<'_>], out: &mut Column) {
        self.dirty.sort();
        // Functions over phases mostly step many rows in a row. The processor foresees that, but not what states point to.
        let is_scattered = self.per_record.is_some() || std::mem::needs_drop::<F::State>();
        let ahead = |distance: usize| is_scattered.then(|| self.dirty.iter().skip(distance));
        let [mut far_ahead, mut near_ahead] = [2 * STEPS_AHEAD, STEPS_AHEAD].map(ahead);
        for slot in self.dirty.iter() {
            if let Some(later) = far_ahead.as_mut().and_then(Iterator::next) {
                self.states.prefetch(later);
                prefetch(out.cells.cells::<F::Output>().get(later as usize));
                self.timers.prefetch(later);
            }
            if let Some(soon) = near_ahead.as_mut().and_then(Iterator::next)
                && let Some(state) = self.states.live(soon)
            {
                self.function.prefetch_for_step(state, phase);
            }
            if let Some(frozen) = &mut self.frozen {
                frozen.before_step(&self.function, &self.states, slot, phase);
            }
            if let Some(state) = self.states.get_mut(slot) {
                let (value, wake) = self.function.step(state, Args { inputs: &inputs[1..], slot, phase });
                debug_assert!(wake.is_none_or(|wake| wake > phase));
                self.timers.set(slot, wake);
                out.set(slot, value);
                out.tally.computed += 1;
            }
        }
        drop((far_ahead, near_ahead));
        self.dirty.clear();
    }

    fn take_records(&mut self, phase: Phase, inputs: &[Input<'_>], out: &mut Column) {
        let Some(PerRecord { programs, running_for, .. }) = &self.per_record else { return };
        let mut all = Vec::new();
        let mut arguments = Vec::new();
        for program in programs {
            let (source, input) = program.sources[0];
            if let Some(records) = inputs[input].records {
                all.push(records.as_ref());
                arguments.push((source, per_record::for_all(program, records, inputs)));
            }
        }
        let mut running: Vec<F::Output> = Vec::new();
        in_order(&all, |place, index| {
            let (source, args) = &arguments[place];
            if index % RECORDS_AHEAD == 0 {
                let first = Record { phase, own_phase: phase, source: *source, fate: Fate::Current, args, index };
                prefetch_run(&self.function, &self.states, &all[place].slots, first);
            }
            let slot = all[place].slots[index];
            let fate = all[place].fate(index);
            if let Some(frozen) = &mut self.frozen {
                frozen.save_now(&self.function, &self.states, slot);
            }
            let mut state = self.states.get_mut(slot).filter(|_| fate != Fate::KeyDeleted);
            if let Some(state) = &mut state {
                let own_phase = all[place].own_phases.get(index).copied().unwrap_or(phase);
                self.function.record(state, Record { phase, own_phase, source: *source, fate, args, index });
                self.dirty.insert(slot);
            }
            if *running_for == Some(*source) {
                running.push(state.map_or(Cell::NULL, |state| self.function.running(state, phase)));
            }
        });
        if !running.is_empty() {
            *F::Output::vec(out.record_values.insert(Array::default())) = running;
        }
    }

    /// A record of a key that was deleted enters no window, and sees the value that its row is left with.
    fn fill_in_deleted(&self, inputs: &[Input<'_>], out: &mut Column) {
        let Some(PerRecord { programs, running_for: Some(own), .. }) = &self.per_record else { return };
        let input = programs.iter().map(|program| program.sources[0]).find(|(source, _)| source == own);
        let Some(records) = input.and_then(|(_, input)| inputs[input].records) else { return };
        for (index, _) in records.fates.iter().enumerate().filter(|(_, fate)| **fate == Fate::KeyDeleted) {
            let value: F::Output = out.unchanged().get(records.slots[index]);
            if let Some(running) = &mut out.record_values {
                F::Output::vec(running)[index] = value;
            }
        }
    }

    fn follow_rows(&mut self, rows: Input<'_>, out: &mut Column) {
        for slot in rows.changed.iter() {
            if let Some(frozen) = &mut self.frozen {
                frozen.save_now(&self.function, &self.states, slot);
            }
            self.states.reset(slot, rows.key(slot).is_some());
            if rows.key(slot).is_none() {
                self.timers.set(slot, None);
                out.set(slot, F::Output::NULL);
            }
        }
    }
}

/// Prefetches what the states point to for the run of records that `first` begins, and the states for the next run.
fn prefetch_run<F: RowFunction>(function: &F, states: &RowStates<F::State>, slots: &[Slot], first: Record<'_>) {
    let mut runs = slots[first.index..].chunks(RECORDS_AHEAD);
    for (index, &slot) in (first.index..).zip(runs.next().unwrap_or_default()) {
        if let Some(state) = states.live(slot) {
            function.prefetch_for_record(state, Record { index, ..first });
            function.prefetch_for_step(state, first.phase);
        }
    }
    for &slot in runs.next().unwrap_or_default() {
        states.prefetch(slot);
    }
}

impl<F: RowFunction> Operator for PerRow<F> {
    fn run(&mut self, phase: Phase, inputs: &[Input<'_>], out: &mut Column) {
        self.follow_rows(inputs[0], out);
        self.dirty.unite(inputs.iter().map(|input| input.changed));
        self.timers.fire(phase, |slot| self.dirty.insert(slot));
        self.take_records(phase, inputs, out);
        self.step_dirty(phase, inputs, out);
        self.fill_in_deleted(inputs, out);
    }

    fn next_wake(&self) -> Option<Phase> {
        self.timers.next()
    }

    fn state_version(&self) -> StateVersion {
        F::STATE_VERSION
    }

    fn save(&self, rows: Input<'_>, out: Input<'_>, writer: &mut SectionWriter) {
        for (slot, key) in rows.keys() {
            self.states.save(slot, key, &(out.get::<F::Output>(slot), self.timers.due(slot)), writer);
        }
    }

    fn in_slices(&mut self) -> Option<&mut dyn SavesInSlices> {
        Some(self)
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
            if let Some(own) = self.states.get_mut(slot) {
                *own = state;
            }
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
        self.states.check_invariants(|slot, state| match state {
            Some(state) => assert!(self.function.is_sound(state)),
            None => assert_eq!(self.timers.due(slot), None, "a row that is gone has a timer"),
        });
    }
}

impl<F: RowFunction> SavesInSlices for PerRow<F> {
    fn freeze(&mut self, phase: Phase, rows: Version, out: Version, writer: SectionWriter) {
        self.frozen = Some(Box::new(FrozenRows::new(phase, rows, out, self.timers.all_due(), writer)));
    }

    fn save_slice(&mut self, bytes: usize) -> (Vec<Section>, bool) {
        let Some(frozen) = &mut self.frozen else { return (Vec::new(), true) };
        let sections = frozen.save_slice(&self.function, &self.states, bytes);
        self.frozen.take_if(|frozen| frozen.is_saved());
        (sections, self.frozen.is_none())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkpoint::{Reader, Sections, unknown_version};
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
