//! A sink that writes a record for each pair of two sources' records that have one key and are near in time.

use super::each::{CANDIDATES_AT_ONCE, EachWriter};
use super::per_record::key_part;
use super::{Operator, Saved, SinkRow};
use crate::checkpoint::{Corrupt, SectionWriter};
use crate::data::{Array, Cell, Nanos, Phase, Text, Value, each_type, key};
use crate::dataflow::column::{Column, Input};
use crate::dataflow::records::{Fate, Records, in_order};
use crate::dataflow::slots::{Slot, entry};
use crate::dataflow::timers::Timers;
use crate::lang::topology::Topology;
use crate::plan::RecordInput;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use std::collections::VecDeque;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Kept {
    phase: Phase,
    time: Nanos,
    /// Of this record and those before it. Unlike `time`, it also rises past a late record, so it can be searched.
    newest: Nanos,
}

/// One key's records of one source that may still find partners, in the order in which they came.
#[derive(Default, Serialize, Deserialize)]
struct Waiting {
    records: VecDeque<Kept>,
    /// All the fields of each in turn.
    fields: VecDeque<Value>,
}

#[derive(Clone, Copy)]
struct Pair {
    slot: Slot,
    /// For each source: the record's place among those that wait.
    places: [usize; 2],
}

/// Finds the rows of a level by their keys.
#[derive(Default)]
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

pub struct Pairs {
    writer: EachWriter,
    sources: [usize; 2],
    /// For each source: an empty array for each field.
    formats: [Vec<Array>; 2],
    within: Nanos,
    /// For how many phases after its own a record waits.
    kept_for: i64,
    waiting: Vec<[Waiting; 2]>,
    expiry: Timers,
    /// By the input that has the rows in which an `at` looks.
    indices: HashMap<usize, RowIndex>,
}

impl Pairs {
    pub fn new(writer: EachWriter, topology: &Topology, sources: [usize; 2], within: Nanos) -> Self {
        let inputs = writer.condition.inputs.iter().chain(&writer.fields.inputs);
        let index = |input: &RecordInput| match input {
            RecordInput::Lookup { rows, .. } => Some((*rows, RowIndex::default())),
            _ => None,
        };
        Self {
            indices: inputs.filter_map(index).collect(),
            writer,
            sources,
            formats: sources.map(|source| topology.sources[source].format_of_fields().collect()),
            within,
            kept_for: topology.phase.count(within),
            waiting: Vec::new(),
            expiry: Timers::default(),
        }
    }

    fn follow_rows(&mut self, inputs: &[Input<'_>]) {
        for slot in inputs[0].changed.iter() {
            *entry(&mut self.waiting, slot) = Default::default();
            self.expiry.set(slot, None);
        }
        for (&rows, index) in &mut self.indices {
            index.follow(inputs[rows]);
        }
    }

    /// Drops the row's records that have waited long enough, and sets its timer for the next.
    fn expire(&mut self, slot: Slot, phase: Phase) {
        let sides = &mut self.waiting[slot as usize];
        for (Waiting { records, fields }, format) in sides.iter_mut().zip(&self.formats) {
            while records.pop_front_if(|oldest| oldest.phase + self.kept_for < phase).is_some() {
                fields.drain(..format.len());
            }
        }
        let oldest = sides.iter().filter_map(|side| side.records.front()).map(|oldest| oldest.phase).min();
        self.expiry.set(slot, oldest.map(|oldest| oldest + self.kept_for + 1));
        if oldest.is_none() {
            *sides = Default::default();
        }
    }

    /// Returns the record's place among those that wait.
    fn keep(&mut self, side: usize, records: &Records, index: usize, phase: Phase) -> usize {
        let slot = records.slots[index];
        let time = records.times[index];
        let waiting = &mut self.waiting[slot as usize][side];
        let newest = waiting.records.back().map_or(time, |last| last.newest.max(time));
        waiting.records.push_back(Kept { phase, time, newest });
        waiting.fields.extend(records.fields.iter().map(|field| field.value(index)));
        if self.expiry.due(slot).is_none() {
            self.expiry.set(slot, Some(phase + self.kept_for + 1));
        }
        waiting.records.len() - 1
    }

    /// The places of the records on this side that are near enough to a time.
    fn partners(&self, slot: Slot, side: usize, time: Nanos) -> impl Iterator<Item = usize> {
        let records = &self.waiting[slot as usize][side].records;
        let near = time.saturating_sub(self.within)..=time.saturating_add(self.within);
        let first = records.partition_point(|kept| kept.newest < *near.start());
        (first..records.len()).filter(move |&place| near.contains(&records[place].time))
    }

    fn time(&self, pair: Pair, side: usize) -> Nanos {
        self.waiting[pair.slot as usize][side].records[pair.places[side]].time
    }

    fn write(&self, pairs: &mut Vec<Pair>, inputs: &[Input<'_>], rows: &mut Vec<SinkRow>) {
        let head =
            |pair: Pair| (inputs[0].key(pair.slot).unwrap_or_default(), self.time(pair, 0).max(self.time(pair, 1)));
        self.writer.write(pairs, |input, some, out| self.load(input, some, inputs, out), head, rows);
    }

    fn load(&self, input: &RecordInput, pairs: &[Pair], inputs: &[Input<'_>], out: &mut Array) {
        let side_of = |source: usize| usize::from(source == self.sources[1]);
        match *input {
            RecordInput::Field { source, field } => {
                let side = side_of(source);
                let format = &self.formats[side];
                let value = |pair: &Pair| {
                    &self.waiting[pair.slot as usize][side].fields[pair.places[side] * format.len() + field]
                };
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

impl Operator for Pairs {
    fn run(&mut self, phase: Phase, inputs: &[Input<'_>], out: &mut Column) {
        self.follow_rows(inputs);
        let mut due = Vec::new();
        self.expiry.fire(phase, |slot| due.push(slot));
        for slot in due {
            self.expire(slot, phase);
        }

        let none = Records::default();
        let both = [0, 1].map(|side| inputs[self.writer.fields.sources[side].1].records.unwrap_or(&none));
        let mut rows = Vec::new();
        let mut pairs = Vec::new();
        in_order(&both, |side, index| {
            let records = both[side];
            if records.fate(index) == Fate::KeyDeleted {
                return;
            }
            let slot = records.slots[index];
            let own = self.keep(side, records, index, phase);
            if !self.writer.is_writing(phase) {
                return;
            }
            for partner in self.partners(slot, 1 - side, records.times[index]) {
                pairs.push(Pair { slot, places: if side == 0 { [own, partner] } else { [partner, own] } });
                out.tally.computed += 1;
                if pairs.len() >= CANDIDATES_AT_ONCE {
                    self.write(&mut pairs, inputs, &mut rows);
                }
            }
        });
        self.write(&mut pairs, inputs, &mut rows);
        self.writer.finish(phase, rows, out);
    }

    fn next_wake(&self) -> Option<Phase> {
        self.expiry.next()
    }

    fn save(&self, rows: Input<'_>, _: Input<'_>, writer: &mut SectionWriter) {
        for (slot, key) in rows.keys().filter(|(slot, _)| self.expiry.due(*slot).is_some()) {
            writer.put(key, &self.waiting[slot as usize]);
        }
    }

    fn restore(
        &mut self,
        phase: Phase,
        inputs: &[Input<'_>],
        saved: &Saved<'_>,
        _: &mut Column,
    ) -> Result<(), Corrupt> {
        self.follow_rows(inputs);
        let mut is_sound = true;
        saved.each(|slot, sides: [Waiting; 2]| {
            let fits = |(side, format): (&Waiting, &Vec<Array>)| {
                side.fields.len() == side.records.len() * format.len()
                    && side.records.iter().all(|kept| kept.phase <= phase)
            };
            is_sound &= sides.iter().zip(&self.formats).all(fits);
            if is_sound {
                self.waiting[slot as usize] = sides;
                self.expire(slot, phase);
            }
        })?;
        if is_sound { Ok(()) } else { Err(Corrupt::new("waiting records that do not fit their sources")) }
    }

    #[cfg(test)]
    fn check_invariants(&self) {
        self.expiry.check_invariants();
        for (slot, sides) in (0..).zip(&self.waiting) {
            assert_eq!(self.expiry.due(slot).is_some(), sides.iter().any(|side| !side.records.is_empty()));
            assert!(sides.iter().all(|side| side.records.iter().is_sorted_by_key(|kept| (kept.phase, kept.newest))));
        }
    }
}
