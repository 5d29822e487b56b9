//! By slot: the phase in which a column last changed. It is not stored, so a restore begins it anew.

use super::column::Column;
use super::slots::{Slot, WORD, slots_in};
use crate::data::Phase;

/// Phases are counted from the first change, which is 1, and in two halves, since the upper is rarely needed.
#[derive(Clone, Default)]
pub struct Changes {
    first: Option<Phase>,
    lower: Vec<u32>,
    upper: Vec<u32>,
}

impl Changes {
    /// Phases must come in order.
    pub fn note(&mut self, column: &Column, phase: Phase) {
        let count = phase.0.abs_diff(self.first.get_or_insert(phase).0) + 1;
        write(&mut self.lower, column, count as u32);
        if count >> 32 > 0 {
            write(&mut self.upper, column, (count >> 32) as u32);
        }
    }

    pub fn get(&self, slot: Slot) -> Option<Phase> {
        let half = |halves: &[u32]| u64::from(halves.get(slot as usize).copied().unwrap_or(0));
        self.first?.0.checked_add_unsigned((half(&self.upper) << 32 | half(&self.lower)).checked_sub(1)?).map(Phase)
    }
}

fn write(halves: &mut Vec<u32>, column: &Column, half: u32) {
    halves.resize(halves.len().max(column.cells.len()), 0);
    for (index, bits) in column.changed.words() {
        match bits {
            u64::MAX => halves[index * WORD..][..WORD].fill(half),
            _ => slots_in(index, bits).for_each(|slot| halves[slot as usize] = half),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::Array;

    #[test]
    fn phases_far_apart_are_kept_exactly() {
        let mut changes = Changes::default();
        let mut column = Column::new(Array::Number(Vec::new()));
        let phases = [-5, 7, (1 << 32) - 7, (1 << 32) - 6, 1 << 40].map(Phase);
        for (slot, phase) in (0..).zip(phases) {
            column.begin();
            column.set(slot, 1.0);
            changes.note(&column, phase);
        }
        assert_eq!([0, 1, 2, 3, 4].map(|slot| changes.get(slot)), phases.map(Some));
        assert_eq!([5, 1000].map(|slot| changes.get(slot)), [None; 2]);
    }
}
