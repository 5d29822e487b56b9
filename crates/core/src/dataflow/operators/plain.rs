//! Runs a program over the rows whose inputs changed: whole blocks where many did, and single rows elsewhere.

use super::Operator;
use crate::data::{Array, Cell, Phase, each_type};
use crate::dataflow::column::{Column, Input};
use crate::dataflow::slots::{Slot, SlotSet, WORD, slots_in, word_and_bit};
use crate::lang::expr::{Program, Registers};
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
    /// The dirty rows that turned out not to change, by word.
    unchanged: Vec<(usize, u64)>,
}

impl Plain {
    pub fn new(program: Program) -> Self {
        Self { program, dirty: SlotSet::default(), blocks: Vec::new(), singles: Vec::new(), unchanged: Vec::new() }
    }

    fn run_singles<R: Cell>(&mut self, inputs: &[Input<'_>], registers: &mut Registers, out: &mut Column) {
        for slots in self.singles.chunks(Program::CHUNK) {
            let results = self.program.run(slots.len(), registers, |index, register| {
                let input = inputs[index].cells;
                each_type!(input, T => load_singles(input.cells::<T>(), slots, register));
            });
            out.cells.grow(slots.last().map_or(0, |&last| (last as usize + 1).next_multiple_of(WORD)));
            let cells = R::vec(&mut out.cells);
            let results = R::vec(results);
            // A short loop by itself, so that the processor overlaps its cache misses.
            for (&slot, result) in slots.iter().zip(results.iter_mut()) {
                std::mem::swap(&mut cells[slot as usize], result);
            }
            let unchanged = slots.iter().zip(results).filter(|(slot, old)| cells[**slot as usize].same(old));
            self.unchanged.extend(unchanged.map(|(&slot, _)| word_and_bit(slot)));
        }
    }

    fn run_blocks<R: Cell>(&mut self, inputs: &[Input<'_>], registers: &mut Registers, out: &mut Column) {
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
                self.unchanged.push((index, wanted & !differing));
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
        self.dirty.unite(inputs.iter().map(|input| input.changed));
        if !rows.changed.is_empty() {
            let dead = rows.changed.iter().filter(|&slot| rows.key(slot).is_none());
            self.dirty.remove(dead.inspect(|&slot| out.set_null(slot)).map(word_and_bit));
        }
        for (index, wanted) in self.dirty.words() {
            let count = wanted.count_ones();
            out.tally.computed += u64::from(count);
            match count {
                1 => self.singles.push((index * WORD) as Slot + wanted.trailing_zeros()),
                ..DENSE_FROM => self.singles.extend(slots_in(index, wanted)),
                _ => self.blocks.push((index, wanted)),
            }
        }
        REGISTERS.with_borrow_mut(|registers| {
            each_type!(&out.cells, R => {
                self.run_blocks::<R>(inputs, registers, out);
                self.run_singles::<R>(inputs, registers, out);
            });
        });
        self.dirty.remove(self.unchanged.drain(..));
        out.changed.append(&mut self.dirty);
        self.blocks.clear();
        self.singles.clear();
    }
}
