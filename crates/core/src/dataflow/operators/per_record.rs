//! Runs a `RecordProgram`, a few hundred records at a time.

use super::plain::REGISTERS;
use crate::data::{Array, Cell, Text, each_type, key};
use crate::dataflow::column::Input;
use crate::dataflow::records::Records;
use crate::lang::expr::Program;
use crate::plan::{RecordInput, RecordProgram};
use std::ops::Range;

/// Gives each of the program's terms for `len` records or pairs. `load` fills an array with an input for some of them.
pub fn evaluate(
    program: &RecordProgram,
    len: usize,
    mut load: impl FnMut(&RecordInput, Range<usize>, &mut Array),
) -> Vec<Array> {
    let mut results = program.results.clone();
    let mut nodes = vec![Array::default(); program.steps.len() - results.len()];
    REGISTERS.with_borrow_mut(|registers| {
        for start in (0..len).step_by(Program::CHUNK) {
            let some = start..len.min(start + Program::CHUNK);
            for (index, step) in program.steps.iter().enumerate() {
                let chunk = step.run(some.len(), registers, |input, out| match &program.inputs[input] {
                    RecordInput::Step(earlier) => out.copy_from(&nodes[*earlier]),
                    other => load(other, some.clone(), out),
                });
                match index.checked_sub(nodes.len()) {
                    None => std::mem::swap(chunk, &mut nodes[index]),
                    Some(term) => each_type!(&*chunk, T => T::vec(&mut results[term]).append(T::vec(chunk))),
                }
            }
        }
    });
    results
}

/// Gives each of the program's inputs for a few records or pairs. `load` fills an array with one input for all of them.
pub fn evaluate_inputs(program: &RecordProgram, len: usize, load: impl Fn(&RecordInput, &mut Array)) -> Vec<Array> {
    let mut nodes: Vec<Array> = Vec::new();
    let fill = |nodes: &[Array], input: &RecordInput, out: &mut Array| match input {
        RecordInput::Step(earlier) => out.copy_from(&nodes[*earlier]),
        other => load(other, out),
    };
    REGISTERS.with_borrow_mut(|registers| {
        for step in &program.steps[..program.steps.len() - program.results.len()] {
            let values = step.run(len, registers, |input, out| fill(&nodes, &program.inputs[input], out)).clone();
            nodes.push(values);
        }
    });
    let values_of = |input| {
        let mut values = Array::default();
        fill(&nodes, input, &mut values);
        values
    };
    program.inputs.iter().map(values_of).collect()
}

/// `inputs` are those of the program's column.
pub fn for_all(program: &RecordProgram, records: &Records, inputs: &[Input<'_>]) -> Vec<Array> {
    evaluate(program, records.len(), |input, some, out| match *input {
        RecordInput::Field { field, .. } => {
            let values = &records.fields[field];
            each_type!(values, T => out.refill(values.cells::<T>()[some].iter().map(T::clone)));
        }
        _ => load(input, some, records, inputs, out),
    })
}

/// Fills `out` with an input's values for the records that have these indices.
pub fn load(
    input: &RecordInput,
    indices: impl Iterator<Item = usize>,
    records: &Records,
    inputs: &[Input<'_>],
    out: &mut Array,
) {
    match *input {
        RecordInput::Field { field, .. } => pick(&records.fields[field], indices, out),
        RecordInput::RecordValues(input) => {
            pick(inputs[input].record_values.expect("it has run for the same records"), indices, out);
        }
        RecordInput::Time(_) => out.refill(indices.map(|index| records.times[index].epoch_seconds())),
        RecordInput::KeyPart(position) => {
            out.refill(indices.map(|index| key_part(records.key(index, inputs[0]), position)))
        }
        RecordInput::Row(input) => {
            let values = inputs[input];
            each_type!(values.cells, T => out.refill(indices.map(|index| values.get::<T>(records.slots[index]))));
        }
        RecordInput::Step(_) | RecordInput::Lookup { .. } | RecordInput::Text(_) => {
            unreachable!("a step is not loaded, and only pairs look rows up")
        }
    }
}

fn pick(values: &Array, indices: impl Iterator<Item = usize>, out: &mut Array) {
    each_type!(values, T => {
        let values = values.cells::<T>();
        out.refill(indices.map(|index| T::clone(&values[index])));
    });
}

pub fn key_part(key: &str, position: usize) -> Text {
    key::values(key).nth(position).map(Into::into)
}
