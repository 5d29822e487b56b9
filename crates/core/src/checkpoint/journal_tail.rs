//! The journal entries of a state partition, as they are written. It passes snapshots over.

use super::StoredEntry;
use super::bytes::Corrupt;
use super::log::Assembly;
use super::record::{Header, Layout, StateRecord};

pub enum Appended {
    /// Part of something, or nothing that matters.
    Nothing,
    Entry {
        marker: u64,
        format: u16,
        entry: StoredEntry,
    },
    /// A snapshot of about so many bytes is complete.
    Snapshot(usize),
    /// It is of another layout, or of an earlier format.
    Foreign,
}

pub struct JournalTail {
    layout: Layout,
    entry: Option<Assembly>,
    snapshot_bytes: usize,
}

impl JournalTail {
    pub fn new(layout: Layout) -> Self {
        Self { layout, entry: None, snapshot_bytes: 0 }
    }

    pub fn push(&mut self, value: &[u8]) -> Result<Appended, Corrupt> {
        Ok(match StateRecord::open(value)? {
            (Header::Entry { layout, marker, index, is_last, outline }, part) if layout == self.layout => {
                Assembly::extend(&mut self.entry, marker, index, part);
                let format = StateRecord::format(value);
                let whole =
                    self.entry.take_if(|_| is_last).map(|entry| StoredEntry { outline, bytes: entry.parts.concat() });
                whole.map_or(Appended::Nothing, |entry| Appended::Entry { marker, format, entry })
            }
            (Header::Chunk { index, .. }, part) => {
                self.snapshot_bytes = part.len() + if index == 0 { 0 } else { self.snapshot_bytes };
                Appended::Nothing
            }
            (Header::Manifest(manifest), _) if manifest.layout == self.layout => {
                Appended::Snapshot(self.snapshot_bytes)
            }
            _ => Appended::Foreign,
        })
    }
}
