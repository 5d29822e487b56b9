//! Gathers a phase's slices of one source into the arrays of its `Records`.

use crate::data::{Array, BatchSlice, Cell, Nanos, Phase, PhaseLength, each_type};
use crate::dataflow::records::{Fate, Records};
use crate::dataflow::slots::Slot;

/// One record of the phase.
pub struct Arrival {
    pub time: Nanos,
    /// Its slice's place, and its row in that slice's batch.
    pub slice: u32,
    pub row: u32,
    pub slot: Slot,
    pub fate: Fate,
}

/// As they came, without tombstones and the records of keys that are not remembered. `slots` has each record's.
pub fn unordered(
    slices: &[BatchSlice],
    slots: &[Slot],
    (phase, length): (Phase, PhaseLength),
    is_remembered: impl Fn(Slot) -> bool,
) -> Records {
    let start = length.start(phase);
    let has_late = slices.iter().any(|slice| slice.batch.times[slice.rows.clone()].iter().any(|&time| time < start));
    let fields = slices.first().map_or(0, |slice| slice.batch.fields.len());
    let mut records = Records { fields: vec![Array::default(); fields], ..Records::default() };
    let mut slots = slots.iter();
    let mut counted = Vec::new();
    for BatchSlice { batch, rows } in slices {
        counted.clear();
        for (row, &slot) in rows.clone().zip(&mut slots) {
            if !batch.deletes[row] && is_remembered(slot) {
                counted.push(row);
                records.slots.push(slot);
            }
        }
        if has_late {
            records.own_phases.extend(counted.iter().map(|&row| length.containing(batch.times[row])));
        }
        for (all, values) in records.fields.iter_mut().zip(&batch.fields) {
            each_type!(values, T => T::vec(all).extend(counted.iter().map(|&row| T::clone(&values.cells()[row]))));
        }
    }
    records
}

/// In order of time, topic, partition and offset.
pub fn ordered(slices: &[BatchSlice], mut arrivals: Vec<Arrival>, (phase, length): (Phase, PhaseLength)) -> Records {
    let Some(first) = slices.first() else { return Records::default() };
    let position = |arrival: &Arrival| slices[arrival.slice as usize].batch.position(arrival.row as usize);
    // A stable sort only has to merge the runs that are in order already, as a partition's mostly are.
    arrivals.sort_by(|a, b| a.time.cmp(&b.time).then_with(|| position(a).cmp(&position(b))));

    let gather = |(field, of_first): (usize, &Array)| {
        let mut all = Array::default();
        each_type!(of_first, T => {
            let by_slice: Vec<&[T]> = slices.iter().map(|slice| slice.batch.fields[field].cells()).collect();
            all.refill(arrivals.iter().map(|arrival| T::clone(&by_slice[arrival.slice as usize][arrival.row as usize])));
        });
        all
    };
    let are_all_current = arrivals.iter().all(|arrival| arrival.fate == Fate::Current);
    let has_late = arrivals.first().is_some_and(|oldest| oldest.time < length.start(phase));
    let own_phase = |arrival: &Arrival| length.containing(arrival.time);
    Records {
        own_phases: if has_late { arrivals.iter().map(own_phase).collect() } else { Vec::new() },
        slots: arrivals.iter().map(|arrival| arrival.slot).collect(),
        fields: first.batch.fields.iter().enumerate().map(gather).collect(),
        times: arrivals.iter().map(|arrival| arrival.time).collect(),
        identities: arrivals.iter().map(|one| slices[one.slice as usize].batch.identity(one.row as usize)).collect(),
        fates: if are_all_current { Vec::new() } else { arrivals.iter().map(|arrival| arrival.fate).collect() },
        ..Records::default()
    }
}
