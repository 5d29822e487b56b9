//! Decoded records, by column. The same batch is journalled, waits in an open phase, and enters the graph.

use super::bytes::{self, Corrupt, Reader};
use crate::expr::{Array, Cell, each_type};
use crate::plan::stages::Route;
use crate::topology::Phase;
use std::ops::Range;
use std::sync::Arc;

/// Records of one source from one partition, in offset order. Or the rows of one feed from one task: those have
/// their phase as their time.
#[derive(Debug, Clone)]
pub struct Batch {
    /// The inlet's number.
    pub source: usize,
    pub partition: i32,
    pub times: Vec<i64>,
    pub offsets: Vec<i64>,
    /// Tombstones, and records for which `delete_when` is true.
    pub deletes: Vec<bool>,
    /// All the keys, end to end.
    pub keys: String,
    pub key_ends: Vec<usize>,
    pub fields: Vec<Array>,
}

/// Consecutive records of a batch that belong to one phase.
#[derive(Debug, Clone)]
pub struct Parcel {
    pub batch: Arc<Batch>,
    pub rows: Range<usize>,
}

/// Parcels of one batch, each with its phase.
pub type FiledBatch = Vec<(Phase, Parcel)>;

impl Batch {
    /// `format` has an empty array for each field.
    pub fn new(source: usize, format: impl IntoIterator<Item = Array>, partition: i32, capacity: usize) -> Self {
        let field = |mut array: Array| {
            each_type!(&array, T => T::vec(&mut array).reserve_exact(capacity));
            array
        };
        Self {
            source,
            partition,
            times: Vec::with_capacity(capacity),
            offsets: Vec::with_capacity(capacity),
            deletes: Vec::with_capacity(capacity),
            keys: String::with_capacity(capacity * 8),
            key_ends: Vec::with_capacity(capacity),
            fields: format.into_iter().map(field).collect(),
        }
    }

    pub fn len(&self) -> usize {
        self.offsets.len()
    }

    fn key_start(&self, row: usize) -> usize {
        row.checked_sub(1).map_or(0, |before| self.key_ends[before])
    }

    #[inline]
    pub fn key(&self, row: usize) -> &str {
        &self.keys[self.key_start(row)..self.key_ends[row]]
    }

    /// A batch of only these rows, so that what was filtered out takes no memory while its phase is open.
    pub fn select(&self, rows: &[usize]) -> Batch {
        fn pick<T: Clone>(all: &[T], rows: &[usize]) -> Vec<T> {
            rows.iter().map(|&row| all[row].clone()).collect()
        }
        let mut keys = String::new();
        let mut add_key = |row: usize| {
            keys.push_str(self.key(row));
            keys.len()
        };
        let key_ends = rows.iter().map(|&row| add_key(row)).collect();
        let field = |all: &Array| {
            let mut picked = Array::default();
            each_type!(all, T => *T::vec(&mut picked) = pick(all.cells(), rows));
            picked
        };
        Batch {
            source: self.source,
            partition: self.partition,
            times: pick(&self.times, rows),
            offsets: pick(&self.offsets, rows),
            deletes: pick(&self.deletes, rows),
            keys,
            key_ends,
            fields: self.fields.iter().map(field).collect(),
        }
    }
}

/// By task: the parcels, which are of one batch, with only the rows that the route takes there.
pub fn share_out(parcels: &[(Phase, Parcel)], route: &Route, tasks: usize) -> Vec<FiledBatch> {
    let Some((_, Parcel { batch, .. })) = parcels.first().filter(|_| *route != Route::Everywhere) else {
        return vec![parcels.to_vec(); tasks];
    };
    let (mut picked, mut runs) = (vec![Vec::new(); tasks], vec![Vec::<(Phase, Range<usize>)>::new(); tasks]);
    for (phase, row) in parcels.iter().flat_map(|(phase, parcel)| parcel.rows.clone().map(|row| (*phase, row))) {
        let task = route.tasks(batch.key(row), tasks).start;
        match runs[task].last_mut() {
            Some((last, rows)) if *last == phase => rows.end += 1,
            _ => runs[task].push((phase, picked[task].len()..picked[task].len() + 1)),
        }
        picked[task].push(row);
    }
    let file = |(rows, runs): (Vec<usize>, Vec<(Phase, Range<usize>)>)| {
        let batch = Arc::new(batch.select(&rows));
        runs.into_iter().map(|(phase, rows)| (phase, Parcel { batch: batch.clone(), rows })).collect()
    };
    picked.into_iter().zip(runs).map(file).collect()
}

/// Writes parcels of one batch, column by column, with times and offsets as steps.
pub(super) fn write(out: &mut Vec<u8>, parcels: &[(Phase, Parcel)]) {
    let Some((_, Parcel { batch, .. })) = parcels.first() else { return };
    bytes::put(out, &(batch.source, batch.partition, parcels.len()));
    parcels.iter().for_each(|(phase, parcel)| bytes::put(out, &(phase, parcel.rows.len())));
    let (mut time, mut offset) = (0_i64, 0_i64);
    for row in parcels.iter().flat_map(|(_, parcel)| parcel.rows.clone()) {
        bytes::put_signed(out, batch.times[row].wrapping_sub(time));
        bytes::put_signed(out, batch.offsets[row].wrapping_sub(offset));
        bytes::put_unsigned(out, (batch.key(row).len() as u64) << 1 | u64::from(batch.deletes[row]));
        (time, offset) = (batch.times[row], batch.offsets[row]);
    }
    let key_ranges =
        parcels.iter().map(|(_, parcel)| batch.key_start(parcel.rows.start)..batch.key_start(parcel.rows.end));
    bytes::put_unsigned(out, key_ranges.clone().map(|range| range.len() as u64).sum());
    key_ranges.for_each(|range| out.extend_from_slice(batch.keys[range].as_bytes()));
    for field in &batch.fields {
        for (_, Parcel { rows, .. }) in parcels {
            match field {
                Array::Number(numbers) => out.extend(numbers[rows.clone()].iter().flat_map(|x| x.to_le_bytes())),
                _ => {
                    each_type!(field, T => field.cells::<T>()[rows.clone()].iter().for_each(|cell| bytes::put(out, cell)))
                }
            }
        }
    }
}

pub(super) fn read(reader: &mut Reader<'_>, formats: &[Vec<Array>]) -> Result<FiledBatch, Corrupt> {
    let (source, partition): (usize, i32) = reader.take()?;
    let format = formats.get(source).ok_or_else(|| Corrupt::new("records of an unknown source"))?;
    let (mut runs, mut len) = (Vec::new(), 0);
    for _ in 0..reader.count()? {
        let (phase, count): (Phase, usize) = (reader.take()?, reader.count()?);
        runs.push((phase, len..len + count));
        len += count;
    }
    let mut batch = Batch::new(source, format.iter().cloned(), partition, len.min(reader.0.len()));
    let (mut time, mut offset, mut key_end) = (0_i64, 0_i64, 0_usize);
    for _ in 0..len {
        let (time_step, offset_step, key): (i64, i64, usize) = reader.take()?;
        (time, offset, key_end) =
            (time.wrapping_add(time_step), offset.wrapping_add(offset_step), key_end.saturating_add(key >> 1));
        batch.times.push(time);
        batch.offsets.push(offset);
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
    Ok(runs.into_iter().map(|(phase, rows)| (phase, Parcel { batch: batch.clone(), rows })).collect())
}
