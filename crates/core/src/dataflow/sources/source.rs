//! What one source remembers of each key: which record was its last, and until when that holds.

use super::last_record::{Last, LastRecords, NO_RECORD, Partitions, RecordPlace};
use super::phase_records::{self, Arrival};
use super::tables::{TableId, Tables};
use crate::checkpoint::{Corrupt, FIRST_VERSION, Section, SectionWriter, Sections, unknown_version};
use crate::data::{Array, BatchSlice, Cell, Id, Nanos, Offset, Phase, PhaseLength, Value, each_type};
use crate::dataflow::column::{Column, Input};
use crate::dataflow::operators::Origin;
use crate::dataflow::prefetch::prefetch;
use crate::dataflow::records::{Fate, Records};
use crate::dataflow::slots::{Slot, entry};
use crate::dataflow::timers::Timers;
use crate::plan::Fingerprint;
use std::sync::Arc;

const ROWS_AHEAD: usize = 16;

/// The last record's time, partition and offset, and when the key goes stale and is forgotten. The record's topic follows
/// if the source may have several.
type SavedKey = (Nanos, i32, Offset, Option<Phase>, Option<Phase>);

/// Its column is its state: a field that has gone stale never comes back without a new record.
pub struct FieldOutput {
    pub output: usize,
    pub default: Value,
    pub fingerprint: Fingerprint,
}

pub struct SourceSetup {
    pub number: usize,
    pub table: TableId,
    pub fingerprint: Fingerprint,
    pub fields: Vec<FieldOutput>,
    pub records_output: Option<usize>,
    pub time_output: Option<usize>,
    pub keeps_order: bool,
    pub phase_length: PhaseLength,
    /// In phases.
    pub stale_after: Option<i64>,
    pub forget_after: Option<i64>,
}

pub struct SourceState {
    pub setup: SourceSetup,
    /// `shared` has it between phases.
    last: Vec<Last>,
    shared: Arc<Vec<Last>>,
    partitions: Partitions,
    is_remembered: Vec<bool>,
    staling: Timers,
    forgetting: Timers,
    /// The slot of each of this phase's records.
    slots: Vec<Slot>,
}

impl SourceState {
    pub fn new(setup: SourceSetup) -> Self {
        let (staling, forgetting) = Default::default();
        Self {
            setup,
            last: Vec::new(),
            shared: Arc::default(),
            partitions: Partitions::default(),
            is_remembered: Vec::new(),
            staling,
            forgetting,
            slots: Vec::new(),
        }
    }

    pub fn next_wake(&self) -> Option<Phase> {
        [self.staling.next(), self.forgetting.next()].into_iter().flatten().min()
    }

    pub fn last_records(&self) -> LastRecords {
        LastRecords(self.shared.clone(), self.partitions.clone())
    }

    fn swap_shared(&mut self) {
        std::mem::swap(&mut self.last, Arc::make_mut(&mut self.shared));
    }

    pub fn run(
        &mut self,
        phase: Phase,
        timers_of: Phase,
        slices: &[BatchSlice],
        tables: &mut Tables,
        outputs: &mut [Column],
    ) {
        if slices.is_empty() && self.next_wake().is_none_or(|wake| wake > timers_of) {
            return;
        }
        self.swap_shared();
        let outdated = if self.setup.keeps_order { self.find_outdated(phase, slices, tables) } else { Vec::new() };
        self.find_last_records(slices, tables);
        let mut first = 0;
        let mut last_records = 0;
        let mut winners = Vec::new();
        for slice in slices {
            winners.clear();
            for (arrival, row) in (first..).zip(slice.rows.clone()) {
                prefetch(self.slots.get(arrival + ROWS_AHEAD).map(|&later| &self.last[later as usize]));
                let slot = self.slots[arrival];
                let last = &mut self.last[slot as usize];
                if last.arrival == arrival as u32 {
                    last.arrival = NO_RECORD;
                    last_records += 1;
                    if slice.batch.deletes[row] {
                        self.forget(slot, tables, outputs);
                    } else {
                        self.remember(slot, tables);
                        self.staling.set(slot, self.setup.stale_after.map(|n| phase + n));
                        winners.push((slot, row));
                    }
                }
            }
            first += slice.rows.len();
            if let Some(output) = self.setup.time_output {
                for &(slot, row) in &winners {
                    outputs[output].set(slot, slice.batch.times[row].epoch_seconds());
                }
            }
            for (field, values) in self.setup.fields.iter().zip(&slice.batch.fields) {
                let out = &mut outputs[field.output];
                out.tally.computed += winners.len() as u64;
                each_type!(values, T => for (place, &(slot, row)) in winners.iter().enumerate() {
                    if let Some(&(later, _)) = winners.get(place + ROWS_AHEAD) {
                        prefetch(out.cells.cells::<T>().get(later as usize));
                    }
                    out.set(slot, T::clone(&values.cells()[row]));
                });
            }
        }
        if let Some(field) = self.setup.fields.first() {
            outputs[field.output].tally.overwritten += (self.slots.len() - last_records) as u64;
        }
        // Records come first: one that arrives in the very phase of forgetting keeps its key.
        if let Some(n) = self.setup.forget_after {
            for &slot in self.slots.iter().filter(|&&slot| self.is_remembered[slot as usize]) {
                self.forgetting.set(slot, Some(phase + n));
            }
        }
        let mut forgotten = Vec::new();
        self.forgetting.fire(timers_of, |slot| forgotten.push(slot));
        forgotten.into_iter().for_each(|slot| self.forget(slot, tables, outputs));
        self.staling.fire(timers_of, |slot| self.setup.write_defaults(slot, outputs));
        if let Some(output) = self.setup.records_output {
            let records = if self.setup.keeps_order {
                self.ordered_records(phase, slices, &outdated, tables)
            } else {
                let is_remembered = |slot: Slot| self.is_remembered[slot as usize];
                phase_records::unordered(slices, &self.slots, (phase, self.setup.phase_length), is_remembered)
            };
            outputs[output].records = (records.len() > 0).then(|| Arc::new(records));
        }
        self.swap_shared();
    }

    /// The places among the phase's records of those that are older than their key's last. Only late ones can be.
    fn find_outdated(&self, phase: Phase, slices: &[BatchSlice], tables: &Tables) -> Vec<usize> {
        let start = self.setup.phase_length.start(phase);
        let records = slices.iter().flat_map(|slice| slice.rows.clone().map(move |row| (&slice.batch, row)));
        let mut outdated = Vec::new();
        for (place, (batch, row)) in records.enumerate().filter(|(_, (batch, row))| batch.times[*row] < start) {
            let last = tables.find(self.setup.table, batch.key(row)).and_then(|slot| self.last.get(slot as usize));
            if last.is_some_and(|last| !self.partitions.follows(batch, row, last)) {
                outdated.push(place);
            }
        }
        outdated
    }

    fn find_last_records(&mut self, slices: &[BatchSlice], tables: &mut Tables) {
        self.slots.clear();
        for BatchSlice { batch, rows } in slices {
            // Two tight loops rather than one, so that the processor overlaps their cache misses.
            let first = self.slots.len();
            tables.extend_slots(self.setup.table, rows.clone().map(|row| batch.key(row)), &mut self.slots);
            let len = tables.all[self.setup.table].rows.len();
            self.last.resize(len, Last::default());
            self.is_remembered.resize(len, false);
            let partition = self.partitions.number(batch.topic.as_ref(), batch.partition);
            for (arrival, row) in (first..).zip(rows.clone()) {
                let last = &mut self.last[self.slots[arrival] as usize];
                if self.partitions.follows(batch, row, last) {
                    *last =
                        Last { time: batch.times[row], offset: batch.offsets[row], partition, arrival: arrival as u32 };
                }
            }
        }
    }

    #[inline]
    fn remember(&mut self, slot: Slot, tables: &mut Tables) {
        if !std::mem::replace(&mut self.is_remembered[slot as usize], true) {
            tables.change_with_parents(self.setup.table, slot, |row| row.remembered += 1);
        }
    }

    fn forget(&mut self, slot: Slot, tables: &mut Tables, outputs: &mut [Column]) {
        self.last[slot as usize] = Last::default();
        if std::mem::take(&mut self.is_remembered[slot as usize]) {
            tables.change_with_parents(self.setup.table, slot, |row| row.remembered -= 1);
            self.staling.set(slot, None);
            self.forgetting.set(slot, None);
            self.setup.write_defaults(slot, outputs);
            if let Some(output) = self.setup.time_output {
                outputs[output].set_null(slot);
            }
        }
    }

    /// All but the tombstones.
    fn ordered_records(&self, phase: Phase, slices: &[BatchSlice], outdated: &[usize], tables: &Tables) -> Records {
        let mut arrivals = Vec::with_capacity(self.slots.len());
        let mut deleted_keys = foldhash::HashMap::default();
        let mut slots = self.slots.iter().enumerate();
        for (slice, BatchSlice { batch, rows }) in slices.iter().enumerate() {
            for (row, (place, &slot)) in rows.clone().zip(&mut slots).filter(|(row, _)| !batch.deletes[*row]) {
                let fate = if !self.is_remembered[slot as usize] {
                    deleted_keys.insert(slot, tables.row(self.setup.table, slot).key.clone());
                    Fate::KeyDeleted
                } else if outdated.binary_search(&place).is_ok() {
                    Fate::Outdated
                } else {
                    Fate::Current
                };
                arrivals.push(Arrival { time: batch.times[row], slice: slice as u32, row: row as u32, slot, fate });
            }
        }
        Records { deleted_keys, ..phase_records::ordered(slices, arrivals, (phase, self.setup.phase_length)) }
    }

    pub fn save(&self, tables: &Tables, outputs: &[Input<'_>]) -> Vec<Section> {
        let slots = (0..).zip(&self.is_remembered).filter(|(_, is_remembered)| **is_remembered).map(|(slot, _)| slot);
        let keys = slots.map(|slot: Slot| (slot, &tables.row(self.setup.table, slot).key));
        let mut writer = SectionWriter::new(self.setup.fingerprint, FIRST_VERSION);
        for (slot, key) in keys.clone() {
            let RecordPlace { time, topic, partition, offset } = self.partitions.place(&self.shared[slot as usize]);
            let saved: SavedKey = (time, partition, offset, self.staling.due(slot), self.forgetting.due(slot));
            match topic {
                Some(topic) => writer.put(key, &(saved, topic)),
                None => writer.put(key, &saved),
            }
        }
        let mut sections: Vec<_> = writer.finish().collect();
        for (index, field) in self.setup.fields.iter().enumerate() {
            // Fields with one path have one fingerprint, and the same rows.
            if self.setup.fields[..index].iter().any(|twin| twin.fingerprint == field.fingerprint) {
                continue;
            }
            let mut writer = SectionWriter::new(field.fingerprint, FIRST_VERSION);
            let column = outputs[field.output];
            each_type!(column.cells, T => keys.clone().for_each(|(slot, key)| writer.put(key, &column.get::<T>(slot))));
            sections.extend(writer.finish());
        }
        sections
    }

    pub fn restore(
        &mut self,
        sections: &Sections<'_>,
        origin: Origin<'_>,
        tables: &mut Tables,
        outputs: &mut [Column],
    ) -> Result<(), Corrupt> {
        let table = self.setup.table;
        sections.each_encoded(self.setup.fingerprint, |key, version, mut saved| {
            if version != FIRST_VERSION {
                return Err(unknown_version(version));
            }
            let (time, partition, offset, stale, forget): SavedKey = saved.take()?;
            let topic = (!saved.is_empty()).then(|| saved.take()).transpose()?;
            let partition = self.partitions.number(topic.as_ref(), partition);
            let slot = tables.slot(table, key);
            *entry(Arc::make_mut(&mut self.shared), slot) = Last { time, offset, partition, arrival: NO_RECORD };
            entry(&mut self.is_remembered, slot);
            self.remember(slot, tables);
            if let Some(output) = self.setup.time_output {
                outputs[output].set(slot, time.epoch_seconds());
            }
            self.staling.set(slot, stale);
            self.forgetting.set(slot, forget);
            Ok(())
        })?;
        for field in &self.setup.fields {
            let out = &mut outputs[field.output];
            let slot_of = |key: &str| {
                match tables.find(table, key).filter(|&slot| self.is_remembered.get(slot as usize) == Some(&true)) {
                    // A new field was built from the topic, where the key may still be.
                    None if !origin.is_other_layout() => Err(Corrupt::new("a field of a key that its source lacks")),
                    found => Ok(found),
                }
            };
            match &out.cells {
                // Before an edit, nothing may have computed with it.
                Array::Number(_) => sections.each(field.fingerprint, |key, id: Id| {
                    slot_of(key).map(|slot| slot.into_iter().for_each(|slot| out.set(slot, id.near)))
                }),
                other => each_type!(other, T => sections.each(field.fingerprint, |key, value: T| {
                    slot_of(key).map(|slot| slot.into_iter().for_each(|slot| out.set(slot, T::clone(&value))))
                })),
            }?;
        }
        Ok(())
    }
}

impl SourceSetup {
    fn write_defaults(&self, slot: Slot, outputs: &mut [Column]) {
        for field in &self.fields {
            let out = &mut outputs[field.output];
            each_type!(&out.cells, T => out.set(slot, T::from_value(&field.default)));
        }
    }

    pub fn row_appeared(&self, slot: Slot, outputs: &mut [Column]) {
        for field in self.fields.iter().filter(|field| field.default != Value::Null) {
            let out = &mut outputs[field.output];
            if out.cells.value(slot as usize) == Value::Null {
                each_type!(&out.cells, T => out.set(slot, T::from_value(&field.default)));
            }
        }
    }

    pub fn row_vanished(&self, slot: Slot, outputs: &mut [Column]) {
        self.fields.iter().for_each(|field| outputs[field.output].set_null(slot));
    }
}

#[cfg(test)]
impl SourceState {
    pub fn check_invariants(&self, tables: &Tables) {
        self.staling.check_invariants();
        self.forgetting.check_invariants();
        for (slot, &is_remembered) in (0..).zip(&self.is_remembered) {
            if is_remembered {
                assert!(tables.row(self.setup.table, slot).exists);
            } else {
                assert_eq!([self.staling.due(slot), self.forgetting.due(slot)], [None; 2]);
            }
        }
    }
}
