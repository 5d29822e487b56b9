//! Lists the pairs of one phase a part at a time, and loads what a sink reads of them.

use super::each_writer::{Matches, PART_LEN, retain_matches};
use super::per_record::key_part;
use super::waiting::Waiting;
use crate::data::{Array, Cell, Nanos, Text, each_type, key};
use crate::dataflow::column::Input;
use crate::dataflow::slots::{Slot, entry};
use crate::lang::topology::Topology;
use crate::plan::{RecordInput, RecordProgram};
use foldhash::HashMap;
use smol_str::SmolStr;
use std::ops::Range;
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64;

/// A new record, and some of the other side's that were there when it came. Each is a place among those that wait.
#[derive(Clone)]
pub struct Probe {
    pub slot: Slot,
    pub side: usize,
    pub place: usize,
    /// At most `PART_LEN`.
    pub partners: Range<usize>,
}

#[derive(Clone, Copy)]
pub struct Pair {
    slot: Slot,
    /// By side.
    places: [usize; 2],
}

/// Finds the rows of a level by their keys.
#[derive(Clone, Default)]
struct RowIndex {
    slots: HashMap<SmolStr, Slot>,
    keys: Vec<Text>,
}

impl RowIndex {
    fn follow(&mut self, rows: Input<'_>) {
        for slot in rows.changed.iter() {
            if let Some(old) = std::mem::replace(entry(&mut self.keys, slot), rows.get(slot)) {
                self.slots.remove(&old);
            }
        }
        self.slots.extend(rows.changed.iter().filter_map(|slot| Some((rows.get::<Text>(slot)?, slot))));
    }
}

/// All that is needed to compute a pair, besides the sink's inputs.
#[derive(Clone)]
pub struct PairState {
    sources: [usize; 2],
    /// By side: an empty array for each field.
    pub formats: [Vec<Array>; 2],
    pub within: Nanos,
    /// By slot and side.
    pub waiting: Vec<[Waiting; 2]>,
    /// By the input that has the rows in which an `at` looks.
    indices: HashMap<usize, RowIndex>,
}

impl PairState {
    /// `reads` is all that the sink's programs load.
    pub fn new<'a>(
        topology: &Topology,
        sources: [usize; 2],
        within: Nanos,
        reads: impl Iterator<Item = &'a RecordInput>,
    ) -> Self {
        let index = |input: &RecordInput| match input {
            RecordInput::Lookup { rows, .. } => Some((*rows, RowIndex::default())),
            _ => None,
        };
        Self {
            sources,
            formats: sources.map(|source| topology.sources[source].format_of_fields().collect()),
            within,
            waiting: Vec::new(),
            indices: reads.filter_map(index).collect(),
        }
    }

    pub fn follow_lookups(&mut self, inputs: &[Input<'_>]) {
        for (&rows, index) in &mut self.indices {
            index.follow(inputs[rows]);
        }
    }

    fn time(&self, pair: Pair, side: usize) -> Nanos {
        self.waiting[pair.slot as usize][side].time(pair.places[side])
    }

    fn is_near(&self, pair: Pair) -> bool {
        self.time(pair, 0).0.abs_diff(self.time(pair, 1).0) <= self.within.0.unsigned_abs()
    }

    fn load(&self, input: &RecordInput, pairs: &[Pair], inputs: &[Input<'_>], out: &mut Array) {
        let side_of = |source: usize| usize::from(source == self.sources[1]);
        match *input {
            RecordInput::Field { source, field } => {
                let side = side_of(source);
                let format = &self.formats[side];
                let value =
                    |pair: &Pair| self.waiting[pair.slot as usize][side].field(pair.places[side], field, format.len());
                each_type!(&format[field], T => out.refill(pairs.iter().map(value).map(T::from_value)));
            }
            RecordInput::Time(source) => {
                out.refill(pairs.iter().map(|&pair| self.time(pair, side_of(source)).epoch_seconds()))
            }
            RecordInput::KeyPart(position) => {
                out.refill(pairs.iter().map(|pair| inputs[0].key(pair.slot).and_then(|key| key_part(key, position))));
            }
            RecordInput::Row(input) => {
                each_type!(inputs[input].cells, T => out.refill(pairs.iter().map(|pair| inputs[input].get::<T>(pair.slot))));
            }
            RecordInput::Text(ref text) => out.refill(pairs.iter().map(|_| Some(text.clone()))),
            RecordInput::Lookup { rows, values, ref parts } => {
                let targets = self.look_up(&self.indices[&rows], parts, pairs, inputs);
                each_type!(inputs[values].cells, T => out.refill(targets.iter().map(|&slot| inputs[values].get::<T>(slot))));
            }
            RecordInput::Step(_) | RecordInput::RecordValues(_) => unreachable!("a pair has no running values"),
        }
    }

    /// The row that each pair names.
    fn look_up(&self, index: &RowIndex, parts: &[RecordInput], pairs: &[Pair], inputs: &[Input<'_>]) -> Vec<Slot> {
        let mut values = vec![Array::default(); parts.len()];
        for (part, values) in parts.iter().zip(&mut values) {
            self.load(part, pairs, inputs, values);
        }
        let mut target = String::new();
        let mut find = |pair: usize| {
            target.clear();
            for (position, values) in values.iter().enumerate() {
                target.extend((position > 0).then_some(key::SEPARATOR));
                key::push_value(&mut target, values.cells::<Text>()[pair].as_ref()?);
            }
            index.slots.get(target.as_str()).copied()
        };
        (0..pairs.len()).map(|pair| find(pair).unwrap_or(Slot::NULL)).collect()
    }
}

pub struct PairMatches {
    state: Arc<PairState>,
    condition: Arc<RecordProgram>,
    /// In the order of writing.
    probes: Vec<Probe>,
    /// Which probes each part has.
    parts: Vec<Range<usize>>,
}

impl PairMatches {
    pub fn new(state: Arc<PairState>, condition: Arc<RecordProgram>, probes: Vec<Probe>) -> Self {
        let mut parts = Vec::new();
        let mut first = 0;
        let mut candidates = 0;
        for (end, probe) in (1..).zip(&probes) {
            candidates += probe.partners.len();
            if candidates >= PART_LEN || end == probes.len() {
                parts.push(first..end);
                first = end;
                candidates = 0;
            }
        }
        Self { state, condition, probes, parts }
    }
}

impl Matches for PairMatches {
    type Match = Pair;

    fn parts(&self) -> usize {
        self.parts.len()
    }

    fn part(&self, number: usize, inputs: &[Input<'_>]) -> Vec<Pair> {
        let mut pairs = Vec::new();
        for &Probe { slot, side, place, ref partners } in &self.probes[self.parts[number].clone()] {
            let pair = |partner| Pair { slot, places: if side == 0 { [place, partner] } else { [partner, place] } };
            pairs.extend(partners.clone().map(pair).filter(|&pair| self.state.is_near(pair)));
        }
        retain_matches(&self.condition, &mut pairs, |input, some, out| self.load(input, some, inputs, out));
        pairs
    }

    fn load(&self, input: &RecordInput, pairs: &[Pair], inputs: &[Input<'_>], out: &mut Array) {
        self.state.load(input, pairs, inputs, out);
    }

    fn key_and_time<'a>(&'a self, pair: Pair, inputs: &[Input<'a>]) -> (&'a str, Nanos) {
        (inputs[0].key(pair.slot).unwrap_or_default(), self.state.time(pair, 0).max(self.state.time(pair, 1)))
    }

    fn identity(&self, pair: Pair) -> u64 {
        let [first, second] =
            [0, 1].map(|side| self.state.waiting[pair.slot as usize][side].identity(pair.places[side]));
        xxh3_64((u128::from(first) << 64 | u128::from(second)).to_le_bytes().as_slice())
    }
}
