//! One partition.

use super::TransactionNumber;
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Default)]
pub struct Log {
    first: i64,
    /// By offset. A transaction's marker takes an offset and has no value, and neither has a record once it is aborted.
    entries: Vec<(TransactionNumber, Option<Vec<u8>>)>,
    /// The transactions whose marker is still to come, with the first offset of each.
    open: BTreeMap<TransactionNumber, i64>,
}

impl Log {
    /// Returns the record's offset.
    pub fn append(&mut self, transaction: TransactionNumber, value: Vec<u8>) -> i64 {
        let offset = self.true_end();
        self.entries.push((transaction, Some(value)));
        self.open.entry(transaction).or_insert(offset);
        offset
    }

    pub fn write_marker(&mut self, transaction: TransactionNumber, is_committed: bool) {
        let first = self.open.remove(&transaction).unwrap() as usize;
        for (_, value) in self.entries[first..].iter_mut().filter(|(writer, _)| *writer == transaction && !is_committed)
        {
            *value = None;
        }
        self.entries.push((transaction, None));
    }

    pub fn true_end(&self) -> i64 {
        self.entries.len() as i64
    }

    /// What a `read_committed` consumer can reach.
    pub fn stable_range(&self) -> Range<i64> {
        let first_open = self.open.values().min().copied();
        self.first..first_open.unwrap_or(self.true_end()).max(self.first)
    }

    /// It cuts through open transactions.
    pub fn delete_before(&mut self, offset: i64) {
        self.first = self.first.max(offset);
    }

    /// The committed records from an offset on. `None` if that offset has been deleted.
    pub fn read(&self, from: i64) -> Option<impl Iterator<Item = (i64, &[u8])>> {
        let record = |offset: i64| Some((offset, self.entries[offset as usize].1.as_deref()?));
        (from >= self.first).then(|| (from..self.stable_range().end).filter_map(record))
    }
}
