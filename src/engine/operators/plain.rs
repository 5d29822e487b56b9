//! Runs a program over the rows whose inputs changed: whole blocks where many did, and single rows elsewhere.

use super::Operator;
use crate::engine::column::{Column, Input};
use crate::engine::slots::{Slot, SlotSet, WORD, slots_in};
use crate::expr::{Array, Cell, Program, Registers, each_type};
use crate::topology::Phase;
use std::cell::RefCell;

/// From this many changes in a block, computing all of it is cheaper than picking rows out.
const DENSE_FROM: u32 = 8;

thread_local! {
    /// One set for each thread rather than each operator, so that it stays in the cache.
    pub static REGISTERS: RefCell<Registers> = RefCell::default();
}

pub struct Plain {
    program: Program,
    dirty: SlotSet,
    blocks: Vec<(usize, u64)>,
    singles: Vec<Slot>,
}

impl Plain {
    pub fn new(program: Program) -> Self {
        Self { program, dirty: SlotSet::default(), blocks: Vec::new(), singles: Vec::new() }
    }

    fn run_singles<R: Cell>(&self, inputs: &[Input<'_>], registers: &mut Registers, out: &mut Column) {
        for slots in self.singles.chunks(Program::CHUNK) {
            let results = self.program.run(slots.len(), registers, |index, register| {
                let input = inputs[index].cells;
                each_type!(input, T => load_singles(input.cells::<T>(), slots, register));
            });
            slots.iter().zip(R::vec(results).drain(..)).for_each(|(&slot, result)| out.set(slot, result));
        }
    }

    fn run_blocks<R: Cell>(&self, inputs: &[Input<'_>], registers: &mut Registers, out: &mut Column) {
        for blocks in self.blocks.chunks(Program::CHUNK / WORD) {
            let results = self.program.run(blocks.len() * WORD, registers, |index, register| {
                let input = inputs[index].cells;
                each_type!(input, T => load_blocks(input.cells::<T>(), blocks, T::vec(register)));
            });
            for (&(index, wanted), results) in blocks.iter().zip(R::vec(results).as_chunks::<WORD>().0) {
                out.cells.grow((index + 1) * WORD);
                let cells = &mut R::vec(&mut out.cells).as_chunks_mut::<WORD>().0[index];
                let differing = differing(cells, results);
                if differing & !wanted == 0 {
                    cells.clone_from_slice(results);
                } else {
                    slots_in(0, differing & wanted)
                        .for_each(|lane| cells[lane as usize].clone_from(&results[lane as usize]));
                }
                out.changed.insert_word(index, differing & wanted);
            }
        }
    }
}

/// A bit for each lane. A byte each comes first, since the compiler vectorises that.
#[inline]
fn differing<T: Cell>(old: &[T; WORD], new: &[T; WORD]) -> u64 {
    const GATHER_LOW_BITS: u64 = 0x0102_0408_1020_4080;
    let bytes: [u8; WORD] = std::array::from_fn(|lane| u8::from(!old[lane].same(&new[lane])));
    let eights = bytes.as_chunks().0.iter().map(|&eight| u64::from_le_bytes(eight).wrapping_mul(GATHER_LOW_BITS) >> 56);
    eights.rfold(0, |bits, eight| bits << 8 | eight)
}

fn load_singles<T: Cell>(cells: &[T], slots: &[Slot], register: &mut Array) {
    register.refill(slots.iter().map(|&slot| cells.get(slot as usize).cloned().unwrap_or(T::NULL)));
}

fn load_blocks<T: Cell>(cells: &[T], blocks: &[(usize, u64)], register: &mut Vec<T>) {
    register.clear();
    for &(index, _) in blocks {
        match cells.as_chunks::<WORD>().0.get(index) {
            Some(block) => register.extend_from_slice(block),
            None => register.extend(std::iter::repeat_n(T::NULL, WORD)),
        }
    }
}

impl Operator for Plain {
    fn run(&mut self, _: Phase, inputs: &[Input<'_>], out: &mut Column) {
        let rows = inputs[0];
        inputs.iter().for_each(|input| self.dirty.extend(input.changed));
        self.dirty.sort();
        for (index, mut wanted) in self.dirty.words() {
            for dead in slots_in(index, rows.changed.word(index)).filter(|&slot| rows.key(slot).is_none()) {
                wanted &= !(1 << (dead as usize % WORD));
                out.set_null(dead);
            }
            out.tally.computed += u64::from(wanted.count_ones());
            if wanted.count_ones() >= DENSE_FROM {
                self.blocks.push((index, wanted));
            } else {
                self.singles.extend(slots_in(index, wanted));
            }
        }
        REGISTERS.with_borrow_mut(|registers| {
            each_type!(&out.cells, R => {
                self.run_blocks::<R>(inputs, registers, out);
                self.run_singles::<R>(inputs, registers, out);
            });
        });
        self.dirty.clear();
        self.blocks.clear();
        self.singles.clear();
    }
}
