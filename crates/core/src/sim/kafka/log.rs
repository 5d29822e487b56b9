//! One partition.

use super::TransactionNumber;
use crate::data::Offset;
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Default)]
pub struct Log {
    first: Offset,
    /// By offset. A transaction's marker takes an offset and has no value, and neither has a record once it is aborted.
    entries: Vec<(TransactionNumber, Option<Vec<u8>>)>,
    /// The transactions whose marker is still to come, with the first offset of each.
    open: BTreeMap<TransactionNumber, Offset>,
}

impl Log {
    /// Returns the record's offset.
    pub fn append(&mut self, transaction: TransactionNumber, value: Vec<u8>) -> Offset {
        let offset = self.true_end();
        self.entries.push((transaction, Some(value)));
        self.open.entry(transaction).or_insert(offset);
        offset
    }

    pub fn write_marker(&mut self, transaction: TransactionNumber, is_committed: bool) {
        let first = self.open.remove(&transaction).unwrap().0 as usize;
        for (_, value) in self.entries[first..].iter_mut().filter(|(writer, _)| *writer == transaction && !is_committed)
        {
            *value = None;
        }
        self.entries.push((transaction, None));
    }

    pub fn true_end(&self) -> Offset {
        Offset(self.entries.len() as i64)
    }

    /// What a `read_committed` consumer can reach.
    pub fn stable_range(&self) -> Range<Offset> {
        let first_open = self.open.values().min().copied();
        self.first..first_open.unwrap_or(self.true_end()).max(self.first)
    }

    /// It cuts through open transactions.
    pub fn delete_before(&mut self, offset: Offset) {
        self.first = self.first.max(offset);
    }

    /// The committed records from an offset on. `None` if that offset has been deleted.
    pub fn read(&self, from: Offset) -> Option<impl Iterator<Item = (Offset, &[u8])>> {
        let record = |offset: i64| Some((Offset(offset), self.entries[offset as usize].1.as_deref()?));
        (from >= self.first).then(|| (from.0..self.stable_range().end.0).filter_map(record))
    }
}
