//! Finds the last finished snapshot, and the journal after it, in a state partition read from its start.

use super::bytes::Corrupt;
use super::record::{Header, Layout, Manifest, StateRecord};
use super::stored::StoredState;
use std::collections::VecDeque;

/// Parts that belong together, as long as none has been missing.
struct Assembly {
    id: u64,
    parts: usize,
    bytes: Vec<u8>,
}

impl Assembly {
    fn extend(assembly: &mut Option<Assembly>, id: u64, index: usize, part: &[u8]) {
        if index == 0 {
            *assembly = Some(Assembly { id, parts: 0, bytes: Vec::new() });
        }
        *assembly = assembly.take().filter(|so_far| (so_far.id, so_far.parts) == (id, index));
        if let Some(so_far) = assembly {
            so_far.parts += 1;
            so_far.bytes.extend_from_slice(part);
        }
    }
}

/// The partition may begin anywhere before what the last manifest needs, so a broken beginning is no fault.
#[derive(Default)]
pub struct LogReader {
    has_records: bool,
    entry: Option<Assembly>,
    /// Each with its epoch.
    entries: VecDeque<(u32, Assembly)>,
    snapshot: Option<Assembly>,
    finished: Option<(Manifest, Option<Assembly>)>,
    /// That of the last manifest, and so of all records of its layout.
    format: u16,
}

impl LogReader {
    pub fn push(&mut self, value: &[u8]) -> Result<(), Corrupt> {
        self.has_records = true;
        match StateRecord::open(value)? {
            (Header::Journal { layout, marker, index, is_last }, part) => {
                Assembly::extend(&mut self.entry, marker, index, part);
                self.entries.extend(self.entry.take_if(|_| is_last).map(|entry| (layout.epoch, entry)));
            }
            (Header::Chunk { attempt, index }, part) => Assembly::extend(&mut self.snapshot, attempt, index, part),
            (Header::Manifest(manifest), _) => {
                self.entries.retain(|(epoch, entry)| *epoch == manifest.layout.epoch && entry.id > manifest.marker);
                self.format = StateRecord::format(value);
                self.finished = Some((manifest, self.snapshot.take()));
            }
            (Header::Message(_), _) => return Err(Corrupt::new("a record that belongs in the exchange topic")),
        }
        Ok(())
    }

    /// That of the last manifest.
    pub fn layout(&self) -> Option<Layout> {
        self.finished.as_ref().map(|(manifest, _)| manifest.layout)
    }

    /// `None` if there were no records at all.
    pub fn finish(self) -> Result<Option<StoredState>, Corrupt> {
        let Some((manifest, snapshot)) = self.finished else {
            return if self.has_records {
                Err(Corrupt::new("no manifest: its first records are gone"))
            } else {
                Ok(None)
            };
        };
        let is_whole = |s: &Assembly| {
            (s.id, s.parts) == (manifest.attempt, manifest.chunks) && s.bytes.len() >= manifest.topology_bytes
        };
        let snapshot = snapshot.filter(is_whole).ok_or_else(|| Corrupt::new("a snapshot with chunks missing"))?;
        let expected = (1..).map(|nth| manifest.marker.saturating_add(nth));
        let mut markers = self.entries.iter().map(|(_, entry)| entry).zip(expected);
        if let Some((entry, expected)) = markers.find(|(entry, expected)| entry.id != *expected) {
            return Err(Corrupt(format!("journal entry {} where entry {expected} belongs", entry.id)));
        }
        let journal = self.entries.into_iter().map(|(_, entry)| entry.bytes).collect();
        Ok(Some(StoredState { format: self.format, manifest, chunks: snapshot.bytes, journal }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::Phase;

    const LAYOUT: Layout = Layout { epoch: 0, tasks: 1, plan: crate::plan::Fingerprint::NONE };

    fn snapshot(attempt: u64, marker: u64, bytes: &[u8]) -> Vec<StateRecord> {
        let parts = bytes.chunks(crate::checkpoint::record::MAX_PART_BYTES);
        let manifest =
            Manifest { attempt, marker, topology_bytes: 1, chunks: parts.len(), layout: LAYOUT, emit_from: Phase(0) };
        let chunks = parts.enumerate().map(|(index, part)| StateRecord::chunk(attempt, index, part));
        chunks.chain([StateRecord::manifest(manifest)]).collect()
    }

    fn read(records: &[StateRecord]) -> Result<Option<StoredState>, Corrupt> {
        let mut reader = LogReader::default();
        records.iter().try_for_each(|record| reader.push(&record.0))?;
        reader.finish()
    }

    fn fault(records: &[StateRecord]) -> String {
        read(records).err().unwrap().0
    }

    #[test]
    fn takes_the_last_finished_snapshot_and_what_follows() {
        let large = vec![7; 600_000];
        let entry = |marker| StateRecord::journal(LAYOUT, marker, &large);
        let unfinished = snapshot(3, 3, &large)[..2].to_vec();
        let log = [snapshot(1, 0, b"Ta"), entry(1), entry(2), snapshot(2, 1, b"Tb"), entry(3), unfinished].concat();
        // From any start up to the first record that the manifest needs.
        for start in 0..=5 {
            let stored = read(&log[start..]).unwrap().unwrap();
            assert_eq!(stored.chunks, b"Tb");
            assert!(stored.journal == [large.clone(), large.clone()]);
        }
        assert_eq!(fault(&log[6..]), "journal entry 3 where entry 2 belongs");
        assert_eq!(fault(&log[9..]), "a snapshot with chunks missing");
        assert!(fault(&log[10..]).starts_with("no manifest"));
        assert!(read(&[]).unwrap().is_none());
    }

    #[test]
    fn refuses_damage_and_newer_formats() {
        let altered = |index: usize| {
            let mut log = snapshot(1, 0, b"Ta");
            log[0].0[index] += 1;
            fault(&log)
        };
        assert!(altered(0).contains("did not write"));
        assert!(altered(5).contains("format 3"));
        assert!(altered(13).contains("checksum"));
    }
}
