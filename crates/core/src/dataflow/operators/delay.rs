//! `prev` and `delay`: every change to the argument, `n` phases later.

use super::{Operator, Saved};
use crate::checkpoint::{Corrupt, SectionWriter};
use crate::data::{Cell, Phase};
use crate::dataflow::column::{Column, Input};
use crate::dataflow::slots::{Slot, entry};
use std::collections::{HashMap, VecDeque};

pub fn delay<T: Cell>(n: i64) -> Box<dyn Operator> {
    Box::new(Delay::<T> { n, queue: VecDeque::new(), lives: Vec::new() })
}

struct Change<T> {
    due: Phase,
    slot: Slot,
    life: u32,
    value: T,
}

struct Delay<T> {
    n: i64,
    /// One queue for all rows, since changes fall due in the order they came.
    queue: VecDeque<Change<T>>,
    /// By slot: how many of its rows have died, which voids the changes that they left in the queue.
    lives: Vec<u32>,
}

impl<T: Cell> Operator for Delay<T> {
    fn run(&mut self, phase: Phase, inputs: &[Input<'_>], out: &mut Column) {
        let rows = inputs[0];
        for dead in rows.changed.iter().filter(|&slot| rows.key(slot).is_none()) {
            let life = entry(&mut self.lives, dead);
            *life = life.wrapping_add(1);
            out.set(dead, T::NULL);
        }
        while let Some(Change { slot, life, value, .. }) = self.queue.pop_front_if(|change| change.due <= phase) {
            if life == self.lives[slot as usize] {
                out.tally.computed += 1;
                out.set(slot, value);
            }
        }
    }

    fn is_delay(&self) -> bool {
        true
    }

    fn absorb(&mut self, phase: Phase, inputs: &[Input<'_>]) {
        let rows = inputs[0];
        let argument = inputs[1];
        for slot in argument.changed.iter().filter(|&slot| rows.key(slot).is_some()) {
            let life = *entry(&mut self.lives, slot);
            self.queue.push_back(Change { due: phase + self.n, slot, life, value: argument.get(slot) });
        }
    }

    fn next_wake(&self) -> Option<Phase> {
        self.queue.front().map(|change| change.due)
    }

    fn save(&self, rows: Input<'_>, out: Input<'_>, writer: &mut SectionWriter) {
        let mut waiting: HashMap<Slot, Vec<(Phase, &T)>> = HashMap::new();
        for change in self.queue.iter().filter(|change| change.life == self.lives[change.slot as usize]) {
            waiting.entry(change.slot).or_default().push((change.due, &change.value));
        }
        for (slot, key) in rows.keys() {
            writer.put(key, &(out.get::<T>(slot), waiting.remove(&slot).unwrap_or_default()));
        }
    }

    fn restore(&mut self, _: Phase, _: &[Input<'_>], saved: &Saved<'_>, out: &mut Column) -> Result<(), Corrupt> {
        saved.each(|slot, (value, waiting): (T, Vec<(Phase, T)>)| {
            out.set(slot, value);
            let life = *entry(&mut self.lives, slot);
            self.queue.extend(waiting.into_iter().map(|(due, value)| Change { due, slot, life, value }));
        })?;
        self.queue.make_contiguous().sort_by_key(|change| change.due);
        Ok(())
    }

    #[cfg(test)]
    fn check_invariants(&self) {
        assert!(self.queue.iter().is_sorted_by_key(|change| change.due));
    }
}
