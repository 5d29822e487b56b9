//! A sink that writes a record for each of a source's.

use super::per_record::{self, evaluate};
use super::{Operator, SinkBatch, SinkRow, Status};
use crate::data::{Array, Nanos, Phase, Truth};
use crate::dataflow::column::{Column, Input};
use crate::plan::{PerRecord, RecordInput, RecordProgram};

/// What sinks of records and of pairs share: it tests candidates, and computes the fields of those that pass.
pub struct EachWriter {
    sink: usize,
    pub condition: RecordProgram,
    pub fields: RecordProgram,
    emit_from: Phase,
}

impl EachWriter {
    pub fn new(sink: usize, per_record: &PerRecord, emit_from: Phase) -> Self {
        Self { sink, condition: per_record.programs[0].clone(), fields: per_record.programs[1].clone(), emit_from }
    }

    pub fn is_writing(&self, phase: Phase) -> bool {
        phase >= self.emit_from
    }

    /// `load` fills an array with an input for some candidates, and `head` gives one's key and time.
    pub fn write<'k, C: Copy>(
        &self,
        candidates: &mut Vec<C>,
        load: impl Fn(&RecordInput, &[C], &mut Array),
        head: impl Fn(C) -> (&'k str, Nanos),
        rows: &mut Vec<SinkRow>,
    ) {
        let run = |program, all: &[C]| evaluate(program, all.len(), |input, some, out| load(input, &all[some], out));
        if let Some(verdicts) = run(&self.condition, candidates).pop() {
            let mut verdicts = verdicts.cells::<Truth>().iter();
            candidates.retain(|_| verdicts.next().is_some_and(|verdict| verdict.is_true()));
        }
        let fields = run(&self.fields, candidates);
        for (index, candidate) in candidates.drain(..).enumerate() {
            let (key, time) = head(candidate);
            let fields = fields.iter().map(|field| field.value(index)).collect();
            rows.push(SinkRow { key: key.into(), status: Status::Current, time: Some(time), fields });
        }
    }

    /// `rows` are in the order of their records.
    pub fn finish(&self, phase: Phase, mut rows: Vec<SinkRow>, out: &mut Column) {
        rows.sort_by(|a, b| a.key.cmp(&b.key));
        out.written = (!rows.is_empty()).then_some(SinkBatch { sink: self.sink, phase, rows });
    }
}

/// So many candidates are tested at a time, which bounds the memory of those that fail.
pub const CANDIDATES_AT_ONCE: usize = 4096;

pub struct EachRecord(pub EachWriter);

impl Operator for EachRecord {
    fn run(&mut self, phase: Phase, inputs: &[Input<'_>], out: &mut Column) {
        let writer = &self.0;
        let (_, records_input) = writer.fields.sources[0];
        let Some(records) = inputs[records_input].records.filter(|_| writer.is_writing(phase)) else { return };
        let mut rows = Vec::new();
        let mut candidates = Vec::new();
        for start in (0..records.len()).step_by(CANDIDATES_AT_ONCE) {
            candidates.extend(start..records.len().min(start + CANDIDATES_AT_ONCE));
            writer.write(
                &mut candidates,
                |input, some, out| per_record::load(input, some.iter().copied(), records, inputs, out),
                |index| (records.key(index, inputs[0]), records.times[index]),
                &mut rows,
            );
        }
        out.tally.computed = records.len() as u64;
        writer.finish(phase, rows, out);
    }
}
