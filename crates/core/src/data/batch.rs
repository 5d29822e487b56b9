//! Decoded records, by column. The same batch is journalled, waits in an open phase, and enters the graph.

use super::{Array, Cell, Nanos, Offset, Phase, each_type};
use smol_str::SmolStr;
use std::ops::Range;
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Records of one source from one partition, in offset order. Or the rows of one shuffle edge from one task: those have
/// their phase as their time.
#[derive(Debug, Clone)]
pub struct Batch {
    /// The input port's number.
    pub source: usize,
    /// Only if the source may have several.
    pub topic: Option<SmolStr>,
    pub partition: i32,
    pub times: Vec<Nanos>,
    pub offsets: Vec<Offset>,
    /// Each row's place among those that its Kafka record gave. It is empty if none gave more than one.
    pub elements: Vec<u32>,
    /// Tombstones, and records for which `delete_when` is true.
    pub deletes: Vec<bool>,
    /// All the keys, end to end.
    pub keys: String,
    pub key_ends: Vec<usize>,
    pub fields: Vec<Array>,
}

/// Consecutive records of a batch that belong to one phase.
#[derive(Debug, Clone)]
pub struct BatchSlice {
    pub batch: Arc<Batch>,
    pub rows: Range<usize>,
}

/// Slices of one batch, each with its phase.
pub type PhasedBatch = Vec<(Phase, BatchSlice)>;

impl BatchSlice {
    /// The memory that its records take.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.batch.bytes_of(self.rows.clone())
    }
}

impl Batch {
    /// The memory that these rows take.
    pub fn bytes_of(&self, rows: Range<usize>) -> usize {
        const FIXED_BYTES: usize = size_of::<Nanos>() + size_of::<Offset>() + size_of::<bool>() + size_of::<usize>();
        let of_field = |field: &Array| match field {
            Array::Text(texts) => {
                let on_heap = texts[rows.clone()].iter().flatten().filter(|text| text.is_heap_allocated());
                size_of_val(&texts[rows.clone()]) + on_heap.map(|text| text.len()).sum::<usize>()
            }
            _ => each_type!(field, T => rows.len() * size_of::<T>()),
        };
        let keys = self.key_start(rows.end) - self.key_start(rows.start);
        rows.len() * FIXED_BYTES + keys + self.fields.iter().map(of_field).sum::<usize>()
    }

    /// Tells a source's record from all its others.
    #[inline]
    pub fn identity(&self, row: usize) -> u64 {
        let position = (self.partition as u64) << 44 ^ self.offsets[row].0 as u64;
        match (&self.topic, self.element(row)) {
            (None, 0) => position,
            (topic, element) => position ^ xxh3_64_with_seed(topic.as_deref().unwrap_or("").as_bytes(), element.into()),
        }
    }

    #[inline]
    pub fn element(&self, row: usize) -> u32 {
        self.elements.get(row).copied().unwrap_or(0)
    }

    /// Of records with one time, those with the greater position are the later.
    #[inline]
    pub fn position(&self, row: usize) -> (Option<&str>, i32, Offset) {
        (self.topic.as_deref(), self.partition, self.offsets[row])
    }

    /// `format` has an empty array for each field.
    pub fn new(source: usize, format: impl IntoIterator<Item = Array>, partition: i32, capacity: usize) -> Self {
        let field = |mut array: Array| {
            each_type!(&array, T => T::vec(&mut array).reserve_exact(capacity));
            array
        };
        Self {
            source,
            topic: None,
            partition,
            elements: Vec::new(),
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

    pub(crate) fn key_start(&self, row: usize) -> usize {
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
            topic: self.topic.clone(),
            partition: self.partition,
            elements: if self.elements.is_empty() { Vec::new() } else { pick(&self.elements, rows) },
            times: pick(&self.times, rows),
            offsets: pick(&self.offsets, rows),
            deletes: pick(&self.deletes, rows),
            keys,
            key_ends,
            fields: self.fields.iter().map(field).collect(),
        }
    }
}
