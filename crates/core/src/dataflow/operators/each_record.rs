//! A sink that writes a record for each of a source's.

use super::each_writer::{EachWriter, Matches, PART_LEN, retain_matches};
use super::key_order::KeyOrder;
use super::{Operator, per_record};
use crate::data::{Array, Nanos, Phase};
use crate::dataflow::column::{Column, Input};
use crate::dataflow::records::Records;
use crate::plan::RecordInput;
use std::sync::Arc;

pub struct EachRecord {
    writer: EachWriter,
    key_order: KeyOrder,
}

impl EachRecord {
    pub fn new(writer: EachWriter) -> Self {
        Self { writer, key_order: KeyOrder::default() }
    }

    /// The indices of the records that meet the condition.
    fn find_matches(&self, records: &Records, inputs: &[Input<'_>]) -> Vec<u32> {
        let mut matches = Vec::new();
        let mut candidates = Vec::new();
        for start in (0..records.len()).step_by(PART_LEN) {
            candidates.extend(start as u32..records.len().min(start + PART_LEN) as u32);
            retain_matches(&self.writer.condition, &mut candidates, |input, some, out| {
                load(input, some, records, inputs, out);
            });
            matches.append(&mut candidates);
        }
        matches
    }
}

impl Operator for EachRecord {
    fn run(&mut self, phase: Phase, inputs: &[Input<'_>], out: &mut Column) {
        let (_, records_input) = self.writer.fields.sources[0];
        let Some(records) = inputs[records_input].records.filter(|_| self.writer.is_writing(phase)) else { return };
        let matches = self.find_matches(records, inputs);
        let indices = self.key_order.sorted(
            &matches,
            |&index| records.slots[index as usize],
            |&index| records.key(index as usize, inputs[0]),
        );
        out.tally.computed = records.len() as u64;
        self.writer.write(phase, RecordMatches { records: records.clone(), indices }, inputs, out);
    }
}

struct RecordMatches {
    records: Arc<Records>,
    indices: Vec<u32>,
}

impl Matches for RecordMatches {
    type Match = u32;

    fn parts(&self) -> usize {
        self.indices.len().div_ceil(PART_LEN)
    }

    fn part(&self, number: usize, _: &[Input<'_>]) -> Vec<u32> {
        self.indices.chunks(PART_LEN).nth(number).unwrap_or_default().to_vec()
    }

    fn load(&self, input: &RecordInput, indices: &[u32], inputs: &[Input<'_>], out: &mut Array) {
        load(input, indices, &self.records, inputs, out);
    }

    fn key_and_time<'a>(&'a self, index: u32, inputs: &[Input<'a>]) -> (&'a str, Nanos) {
        (self.records.key(index as usize, inputs[0]), self.records.times[index as usize])
    }

    fn identity(&self, index: u32) -> u64 {
        self.records.identities[index as usize]
    }
}

fn load(input: &RecordInput, indices: &[u32], records: &Records, inputs: &[Input<'_>], out: &mut Array) {
    per_record::load(input, indices.iter().map(|&index| index as usize), records, inputs, out);
}
