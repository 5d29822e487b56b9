//! A plain expression as a flat list of steps, each of which fills one register for many rows at once.

use super::Literals;
use super::plain::{Arguments, Kernel};
use crate::data::{Array, Cell, Type, Value, amount, each_type, finite};

pub type Register = usize;
pub type Summand = (f64, Option<Register>);

#[derive(Debug, Clone)]
enum Step {
    Input(usize),
    /// An array of one cell.
    Constant(Array),
    /// Added up in this order. A weight with no register is a constant.
    Sum(Vec<Summand>),
    Call {
        kernel: Kernel,
        args: Vec<Register>,
        literals: Box<Literals>,
    },
}

/// Its result is that of its last step.
#[derive(Debug, Clone, Default)]
pub struct Program {
    steps: Vec<Step>,
}

/// Working memory, which any number of programs may share in turn.
#[derive(Debug, Default)]
pub struct Registers(Vec<Array>);

/// As many sums as stay in the processor's registers.
const LANES: usize = 16;

#[inline(always)]
fn values_of<const N: usize>(register: Option<Register>, registers: &[Array], row: usize) -> &[f64] {
    register.map_or(&[1.0; N][..], |register| &registers[register].cells()[row..row + N])
}

#[inline]
fn add_up<const N: usize>(summands: &[Summand], registers: &[Array], first_row: usize, out: &mut [[f64; N]]) {
    let are_weights_short = summands.iter().all(|(weight, _)| weight.to_bits() & amount::LOW_BITS == 0);
    for (row, out) in (first_row..).step_by(N).zip(out) {
        let in_floats = are_weights_short.then(|| add_floats(summands, registers, row)).flatten();
        *out = in_floats.unwrap_or_else(|| add_amounts(summands, registers, row)).map(finite);
    }
}

/// `None` if the sums of amounts might differ from these.
#[inline(always)]
fn add_floats<const N: usize>(summands: &[Summand], registers: &[Array], row: usize) -> Option<[f64; N]> {
    let mut sums = [0.0_f64; N];
    let mut bits = 0;
    for &(weight, register) in summands {
        for (sum, value) in sums.iter_mut().zip(values_of::<N>(register, registers, row)) {
            let product = weight * value;
            bits |= sum.to_bits() | value.to_bits() | product.to_bits();
            *sum += product;
        }
    }
    (bits & amount::LOW_BITS == 0).then_some(sums)
}

#[inline(never)]
fn add_amounts<const N: usize>(summands: &[Summand], registers: &[Array], row: usize) -> [f64; N] {
    let mut sums = [0.0; N];
    for (index, &(weight, register)) in summands.iter().enumerate() {
        for (sum, &value) in sums.iter_mut().zip(values_of::<N>(register, registers, row)) {
            let product = amount::multiply(weight, value);
            *sum = if index == 0 { product } else { amount::add(*sum, product) };
        }
    }
    sums
}

impl Program {
    /// Rows per run that keep a typical program's registers in the first-level cache.
    pub const CHUNK: usize = 256;

    pub fn input(&mut self, index: usize) -> Register {
        let loaded = self.steps.iter().position(|step| matches!(step, Step::Input(i) if *i == index));
        loaded.unwrap_or_else(|| self.push(Step::Input(index)))
    }

    pub fn constant(&mut self, value: &Value, ty: Type) -> Register {
        let mut cell = Array::new(ty);
        cell.push(value);
        self.push(Step::Constant(cell))
    }

    pub fn call(&mut self, kernel: Kernel, args: Vec<Register>, literals: &Literals) -> Register {
        self.push(Step::Call { kernel, args, literals: Box::new(literals.clone()) })
    }

    /// The same, bit for bit, as a step for each operator, in one pass.
    pub fn sum(&mut self, summands: Vec<Summand>) -> Register {
        self.push(Step::Sum(summands))
    }

    fn push(&mut self, step: Step) -> Register {
        self.steps.push(step);
        self.steps.len() - 1
    }

    pub fn inputs(&self) -> impl Iterator<Item = usize> {
        self.steps.iter().filter_map(|step| if let Step::Input(index) = step { Some(*index) } else { None })
    }

    /// Evaluates `len` rows. `load` fills an array with their values of the input with that index.
    pub fn run<'r>(
        &self,
        len: usize,
        registers: &'r mut Registers,
        mut load: impl FnMut(usize, &mut Array),
    ) -> &'r mut Array {
        if registers.0.len() < self.steps.len() {
            registers.0.resize_with(self.steps.len(), Array::default);
        }
        for (index, step) in self.steps.iter().enumerate() {
            let (earlier, rest) = registers.0.split_at_mut(index);
            let out = &mut rest[0];
            match step {
                Step::Input(input) => load(*input, out),
                Step::Constant(cell) => {
                    each_type!(cell, T => out.refill(std::iter::repeat_n(T::clone(&T::slice(cell)[0]), len)));
                }
                Step::Sum(summands) => {
                    let out = f64::vec(out);
                    out.resize(len, 0.0);
                    let (blocks, rest) = out.as_chunks_mut::<LANES>();
                    add_up(summands, earlier, 0, blocks);
                    add_up(summands, earlier, len - rest.len(), rest.as_chunks_mut::<1>().0);
                }
                Step::Call { kernel, args, literals } => {
                    kernel(&Arguments { registers: earlier, args, literals, len }, out);
                }
            }
        }
        &mut registers.0[self.steps.len() - 1]
    }

    /// Evaluates the first `len` rows of whole arrays.
    pub fn map(&self, len: usize, inputs: &[Array], registers: &mut Registers) -> Array {
        let mut results = Array::default();
        // An empty run still settles the result's type.
        for start in (0..len.max(1)).step_by(Self::CHUNK) {
            let rows = start..len.min(start + Self::CHUNK);
            let chunk = self.run(rows.len(), registers, |input, out| {
                each_type!(&inputs[input], T => out.refill(T::slice(&inputs[input])[rows.clone()].iter().map(T::clone)));
            });
            each_type!(&*chunk, T => T::vec(&mut results).append(T::vec(chunk)));
        }
        results
    }
}
