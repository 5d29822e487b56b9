//! The stored form of a batch of records.

use super::bytes::{self, Corrupt, Reader};
use crate::data::{Array, Batch, BatchSlice, Cell, Nanos, Offset, Phase, PhasedBatch, each_type};
use std::sync::Arc;

/// Writes slices of one batch, column by column, with times and offsets as steps.
pub(super) fn write(out: &mut Vec<u8>, slices: &[(Phase, BatchSlice)]) {
    let Some((_, BatchSlice { batch, .. })) = slices.first() else { return };
    bytes::put(out, &(batch.source, batch.partition, slices.len()));
    slices.iter().for_each(|(phase, slice)| bytes::put(out, &(phase, slice.rows.len())));
    let elements = slices.iter().flat_map(|(_, slice)| batch.elements.get(slice.rows.clone()).unwrap_or_default());
    bytes::put(out, &(&batch.topic, elements.collect::<Vec<_>>()));
    let mut time = 0_i64;
    let mut offset = 0_i64;
    for row in slices.iter().flat_map(|(_, slice)| slice.rows.clone()) {
        bytes::put_signed(out, batch.times[row].0.wrapping_sub(time));
        bytes::put_signed(out, batch.offsets[row].0.wrapping_sub(offset));
        bytes::put_unsigned(out, (batch.key(row).len() as u64) << 1 | u64::from(batch.deletes[row]));
        time = batch.times[row].0;
        offset = batch.offsets[row].0;
    }
    let key_ranges = slices.iter().map(|(_, slice)| batch.key_start(slice.rows.start)..batch.key_start(slice.rows.end));
    bytes::put_unsigned(out, key_ranges.clone().map(|range| range.len() as u64).sum());
    key_ranges.for_each(|range| out.extend_from_slice(batch.keys[range].as_bytes()));
    for field in &batch.fields {
        for (_, BatchSlice { rows, .. }) in slices {
            match field {
                Array::Number(numbers) => out.extend(numbers[rows.clone()].iter().flat_map(|x| x.to_le_bytes())),
                _ => {
                    each_type!(field, T => field.cells::<T>()[rows.clone()].iter().for_each(|cell| bytes::put(out, cell)))
                }
            }
        }
    }
}

pub(super) fn read(reader: &mut Reader<'_>, formats: &[Vec<Array>], version: u16) -> Result<PhasedBatch, Corrupt> {
    let (source, partition): (usize, i32) = reader.take()?;
    let format = formats.get(source).ok_or_else(|| Corrupt::new("records of an unknown source"))?;
    let mut runs = Vec::new();
    let mut len = 0;
    for _ in 0..reader.count()? {
        let phase: Phase = reader.take()?;
        let count: usize = reader.count()?;
        runs.push((phase, len..len + count));
        len += count;
    }
    let mut batch = Batch::new(source, format.iter().cloned(), partition, len.min(reader.0.len()));
    if version > 1 {
        (batch.topic, batch.elements) = reader.take()?;
    }
    if ![0, len].contains(&batch.elements.len()) {
        return Err(Corrupt::new("elements that do not match their records"));
    }
    let mut time = 0_i64;
    let mut offset = 0_i64;
    let mut key_end = 0_usize;
    for _ in 0..len {
        let (time_step, offset_step, key): (i64, i64, usize) = reader.take()?;
        time = time.wrapping_add(time_step);
        offset = offset.wrapping_add(offset_step);
        key_end = key_end.saturating_add(key >> 1);
        batch.times.push(Nanos(time));
        batch.offsets.push(Offset(offset));
        batch.deletes.push(key & 1 == 1);
        batch.key_ends.push(key_end);
    }
    batch.keys = reader.take()?;
    if !batch.key_ends.iter().all(|&end| batch.keys.is_char_boundary(end)) {
        return Err(Corrupt::new("keys that do not match their lengths"));
    }
    for field in &mut batch.fields {
        for _ in 0..len {
            each_type!(&*field, T => T::vec(field).push(reader.take()?));
        }
    }
    let batch = Arc::new(batch);
    Ok(runs.into_iter().map(|(phase, rows)| (phase, BatchSlice { batch: batch.clone(), rows })).collect())
}
