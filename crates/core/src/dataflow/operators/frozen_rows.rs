//! Saves a function's rows as they were at a snapshot's marker, a slice at a time, while later phases run.
//!
//! A row whose turn has not come is saved just before it first changes. Where all rows change in every phase, that would
//! be all at once. So of a long window only what leaves it is copied, and the rest is read when its turn comes.

use super::row_function::RowFunction;
use super::row_states::RowStates;
use crate::checkpoint::{Section, SectionWriter};
use crate::data::Phase;
use crate::dataflow::history::Version;
use crate::dataflow::slots::{Slot, SlotSet, entry};
use crate::dataflow::timers::DueTimes;

pub struct FrozenRows<F: RowFunction> {
    /// The last that had run.
    phase: Phase,
    /// The keys, values and timers as they were then.
    rows: Version,
    out: Version,
    wakes: DueTimes,
    /// The slots whose turn is yet to come.
    turns: std::ops::Range<Slot>,
    saved_early: SlotSet,
    /// By slot: a state as it was then, of whose queue only the start has been copied so far.
    partial: Vec<Option<Box<F::State>>>,
    writer: SectionWriter,
}

impl<F: RowFunction> FrozenRows<F> {
    pub fn new(phase: Phase, rows: Version, out: Version, wakes: DueTimes, writer: SectionWriter) -> Self {
        let turns = 0..rows.as_of(phase).cells.len() as Slot;
        Self { phase, rows, out, wakes, turns, saved_early: SlotSet::default(), partial: Vec::new(), writer }
    }

    pub fn is_saved(&self) -> bool {
        self.turns.is_empty()
    }

    fn is_unsaved(&self, slot: Slot) -> bool {
        self.turns.contains(&slot) && !self.saved_early.contains(slot)
    }

    pub fn before_step(&mut self, function: &F, states: &RowStates<F::State>, slot: Slot, phase: Phase) {
        if !self.is_unsaved(slot) {
            return;
        }
        if let Some(state) = states.live(slot) {
            if self.partial.get(slot as usize).is_none_or(Option::is_none)
                && let Some(copy) = function.copy_without_queue(state)
            {
                *entry(&mut self.partial, slot) = Some(Box::new(copy));
            }
            if let Some(Some(copy)) = self.partial.get_mut(slot as usize) {
                return function.copy_queue(state, copy, self.phase, phase);
            }
        }
        self.save_now(function, states, slot);
    }

    /// For a row that is about to change in any way.
    pub fn save_now(&mut self, function: &F, states: &RowStates<F::State>, slot: Slot) {
        if self.is_unsaved(slot) {
            self.saved_early.insert(slot);
            self.save(function, states, slot);
        }
    }

    fn save(&mut self, function: &F, states: &RowStates<F::State>, slot: Slot) {
        let Some(key) = self.rows.as_of(self.phase).key(slot) else { return };
        let rest = (self.out.as_of(self.phase).get::<F::Output>(slot), self.wakes.get(slot));
        let Some(mut copy) = self.partial.get_mut(slot as usize).and_then(Option::take) else {
            return states.save(slot, key, &rest, &mut self.writer);
        };
        states.read(slot, |state| function.copy_queue(state, &mut copy, self.phase, Phase::MAX));
        self.writer.put(key, &(copy, rest));
    }

    /// Saves rows until it has about so many bytes, and gives all that has been saved since the last call.
    pub fn save_slice(&mut self, function: &F, states: &RowStates<F::State>, bytes: usize) -> Vec<Section> {
        while self.writer.bytes() < bytes
            && let Some(slot) = self.turns.next()
        {
            if !self.saved_early.contains(slot) {
                self.save(function, states, slot);
            }
        }
        self.writer.take_sections()
    }
}
