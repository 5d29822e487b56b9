//! What sinks of records and of pairs share: testing candidates, and computing the fields of those that match.

use super::per_record::{evaluate, evaluate_inputs};
use super::{Evidence, RECENT_ROWS, SinkBatch, SinkRow, SinkRows, Status};
use crate::data::{Array, Nanos, Phase, Truth};
use crate::dataflow::column::{Column, Input};
use crate::plan::{PerRecord, RecordInput, RecordProgram};
use std::ops::Range;
use std::sync::Arc;

/// So many records or pairs are tested or written at a time.
pub const PART_LEN: usize = 4096;
/// Past this many rows of one sink and phase, the rest are deferred. That costs computing them twice.
const MAX_READY_ROWS: usize = 100_000;

/// The records or pairs that a sink writes in one phase, in that order. `inputs` are always those of the sink.
pub trait Matches: Send + Sync + 'static {
    type Match: Copy;

    fn parts(&self) -> usize;

    /// About `PART_LEN` at most.
    fn part(&self, number: usize, inputs: &[Input<'_>]) -> Vec<Self::Match>;

    /// Fills `out` with an input's value for each.
    fn load(&self, input: &RecordInput, matches: &[Self::Match], inputs: &[Input<'_>], out: &mut Array);

    fn key_and_time<'a>(&'a self, one: Self::Match, inputs: &[Input<'a>]) -> (&'a str, Nanos);

    /// The same in every run, and different for each.
    fn identity(&self, one: Self::Match) -> u64;
}

/// Keeps the candidates of which the condition is true. `load` fills an array with an input for some of them.
pub fn retain_matches<C>(
    condition: &RecordProgram,
    candidates: &mut Vec<C>,
    load: impl Fn(&RecordInput, &[C], &mut Array),
) {
    let mut verdicts = evaluate(condition, candidates.len(), |input, some, out| load(input, &candidates[some], out));
    if let Some(verdicts) = verdicts.pop() {
        let mut verdicts = verdicts.cells::<Truth>().iter();
        candidates.retain(|_| verdicts.next().is_some_and(|verdict| verdict.is_true()));
    }
}

pub struct EachWriter {
    sink: usize,
    pub condition: Arc<RecordProgram>,
    pub fields: Arc<RecordProgram>,
    judging: RecordProgram,
    emit_from: Phase,
}

impl EachWriter {
    pub fn new(sink: usize, per_record: &PerRecord, emit_from: Phase) -> Self {
        let [condition, fields] = [0, 1].map(|index| Arc::new(per_record.programs[index].clone()));
        Self { sink, condition, fields, judging: per_record.judging().clone(), emit_from }
    }

    pub fn is_writing(&self, phase: Phase) -> bool {
        phase >= self.emit_from
    }

    pub fn write(&self, phase: Phase, matches: impl Matches, inputs: &[Input<'_>], out: &mut Column) {
        let mut parts = 0..matches.parts();
        let mut ready = Vec::new();
        let mut last = Vec::new();
        while ready.len() < MAX_READY_ROWS
            && let Some(part) = parts.next()
        {
            let part = matches.part(part, inputs);
            push_rows(&self.fields, &matches, &part, inputs, &mut ready);
            last.extend_from_slice(&part[part.len().saturating_sub(RECENT_ROWS)..]);
        }
        self.add_evidence(&mut ready, &matches, &last[last.len().saturating_sub(RECENT_ROWS)..], inputs);
        let mut all = vec![SinkRows::Ready(ready)];
        if !parts.is_empty() {
            all.extend(self.defer(matches, parts, inputs));
        }
        let all = all.into_iter().filter(|rows| !rows.is_empty());
        out.written.extend(all.map(|rows| SinkBatch::new(self.sink, phase, rows)));
    }

    /// `last` are the matches of the last of `rows`.
    fn add_evidence<M: Matches>(&self, rows: &mut [SinkRow], matches: &M, last: &[M::Match], inputs: &[Input<'_>]) {
        if last.is_empty() {
            return;
        }
        let values = evaluate_inputs(&self.judging, last.len(), |input, out| matches.load(input, last, inputs, out));
        let first = rows.len() - last.len();
        for (index, row) in rows[first..].iter_mut().enumerate() {
            row.evidence = Evidence(Some(Arc::new(values.iter().map(|input| input.value(index)).collect())));
        }
    }

    /// Later phases change the inputs, so the deferred rows share a copy of them.
    fn defer(&self, matches: impl Matches, parts: Range<usize>, inputs: &[Input<'_>]) -> Vec<SinkRows> {
        let columns: Vec<Column> = inputs.iter().map(|input| input.to_column()).collect();
        let shared = Arc::new((self.fields.clone(), matches, columns));
        let defer_part = |part: usize| {
            let len = shared.1.part(part, inputs).len();
            let shared = shared.clone();
            let compute = move || {
                let (fields, matches, columns) = &*shared;
                let inputs: Vec<_> = columns.iter().map(Column::fresh).collect();
                let mut rows = Vec::new();
                push_rows(fields, matches, &matches.part(part, &inputs), &inputs, &mut rows);
                rows
            };
            SinkRows::Deferred { len, compute: Arc::new(compute) }
        };
        parts.map(defer_part).collect()
    }
}

fn push_rows<M: Matches>(
    fields: &RecordProgram,
    matches: &M,
    part: &[M::Match],
    inputs: &[Input<'_>],
    rows: &mut Vec<SinkRow>,
) {
    let fields = evaluate(fields, part.len(), |input, some, out| matches.load(input, &part[some], inputs, out));
    rows.extend(part.iter().enumerate().map(|(index, &one)| {
        let (key, time) = matches.key_and_time(one, inputs);
        let fields = fields.iter().map(|field| field.value(index)).collect();
        SinkRow {
            time: Some(time),
            identity: matches.identity(one),
            ..SinkRow::new(key.into(), Status::Current, fields)
        }
    }));
}
