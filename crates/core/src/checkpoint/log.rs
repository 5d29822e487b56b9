//! Finds a finished snapshot, and the journal after it, among the records of a state partition.

use super::bytes::Corrupt;
use super::record::{Header, Layout, Manifest, StateRecord, Tail};
use super::{EntryEnd, EntryOutline, StoredEntry, StoredState, read_journal_entry};
use crate::data::Offset;
use crate::plan::stages::PhysicalPlan;
use std::collections::VecDeque;

/// Parts that belong together, as long as none has been missing.
pub(super) struct Assembly {
    id: u64,
    pub parts: Vec<Vec<u8>>,
}

impl Assembly {
    pub fn extend(assembly: &mut Option<Assembly>, id: u64, index: usize, part: &[u8]) {
        if index == 0 {
            *assembly = Some(Assembly { id, parts: Vec::new() });
        }
        *assembly = assembly.take().filter(|so_far| (so_far.id, so_far.parts.len()) == (id, index));
        if let Some(so_far) = assembly {
            so_far.parts.push(part.into());
        }
    }
}

/// The records may begin anywhere before what the manifest needs, so a broken beginning is no fault.
pub struct LogReader {
    /// Which snapshot to take.
    tail: Tail,
    has_records: bool,
    entry: Option<Assembly>,
    /// Each with its epoch.
    entries: VecDeque<(u32, EntryOutline, Assembly)>,
    snapshot: Option<Assembly>,
    finished: Option<(Manifest, Option<Assembly>)>,
    /// That of the manifest, and so of all records of its layout.
    format: u16,
    /// That of the last entry.
    entry_format: u16,
    layout: Option<Layout>,
}

impl LogReader {
    pub fn new(tail: Tail) -> Self {
        let (entry, entries, snapshot, finished, layout) = Default::default();
        Self { tail, has_records: false, entry, entries, snapshot, finished, format: 0, entry_format: 0, layout }
    }

    /// For records that are all at hand.
    pub fn read_all<'a>(values: impl Iterator<Item = &'a [u8]> + Clone) -> Result<Option<StoredState>, Corrupt> {
        let mut tail = Tail::Unknown;
        values.clone().try_for_each(|value| tail.follow(value))?;
        let mut reader = Self::new(tail);
        values.into_iter().try_for_each(|value| reader.push(value))?;
        reader.finish()
    }

    pub fn push(&mut self, value: &[u8]) -> Result<(), Corrupt> {
        self.has_records = true;
        match StateRecord::open(value)? {
            (Header::Journal { layout, marker, index, is_last }, part) => {
                Assembly::extend(&mut self.entry, marker, index, part);
                self.end_entry(is_last, layout, EntryOutline::default(), value);
            }
            (Header::Entry { layout, marker, index, is_last, outline }, part) => {
                Assembly::extend(&mut self.entry, marker, index, part);
                self.end_entry(is_last, layout, outline, value);
            }
            (Header::Chunk { attempt, index }, part) => Assembly::extend(&mut self.snapshot, attempt, index, part),
            (Header::Manifest(manifest), _) => {
                let snapshot = self.snapshot.take();
                self.layout = Some(manifest.layout);
                if self.is_wanted(&manifest) {
                    self.entries
                        .retain(|(epoch, _, entry)| *epoch == manifest.layout.epoch && entry.id > manifest.marker);
                    self.format = StateRecord::format(value);
                    self.finished = Some((manifest, snapshot));
                }
            }
            (Header::Message(_), _) => return Err(Corrupt::new("a record that belongs in the exchange topic")),
        }
        Ok(())
    }

    fn end_entry(&mut self, is_last: bool, layout: Layout, outline: EntryOutline, value: &[u8]) {
        self.entry_format = StateRecord::format(value);
        self.entries.extend(self.entry.take_if(|_| is_last).map(|entry| (layout.epoch, outline, entry)));
    }

    fn is_wanted(&self, manifest: &Manifest) -> bool {
        match self.tail {
            Tail::Base(epoch, place) => (epoch, place.marker) == (manifest.layout.epoch, manifest.marker),
            Tail::LastSnapshot | Tail::Unknown => true,
        }
    }

    /// Whether it has the snapshot that it was told to take, and the journal as far as this marker's entry.
    pub fn reaches(&self, marker: u64) -> bool {
        self.finished.is_some() && self.entries.back().is_some_and(|(.., entry)| entry.id >= marker)
    }

    /// That of the last manifest.
    pub fn layout(&self) -> Option<Layout> {
        self.layout
    }

    /// Whether it has an entry that names every partition, or a whole snapshot.
    pub fn has_ending(&self) -> bool {
        let has_snapshot = self.finished.as_ref().is_some_and(|(_, snapshot)| snapshot.is_some());
        has_snapshot || self.entries.iter().any(|(_, outline, _)| !outline.lacks_offsets)
    }

    /// How the last entry ends, or else the snapshot, with every partition's offset. `None` if that is of another
    /// layout, or there is neither.
    pub fn last_ending(mut self, layout: Layout, physical: &PhysicalPlan) -> Result<Option<EntryEnd>, Corrupt> {
        let ending = |bytes: &[u8], format| read_journal_entry(bytes, physical, format).map(|entry| entry.ending);
        let is_of_layout = match self.entries.back() {
            Some((epoch, ..)) => *epoch == layout.epoch,
            None => self.layout == Some(layout),
        };
        if !is_of_layout || !self.has_ending() {
            return Ok(None);
        }
        let entry_format = self.entry_format;
        let last_whole = self.entries.iter().rposition(|(_, outline, _)| !outline.lacks_offsets);
        let entries = std::mem::take(&mut self.entries);
        let mut end = None;
        if last_whole.is_none()
            && let Some(mut stored) = self.finish()?
        {
            end = Some(ending(&stored.take_snapshot(physical)?.open, stored.format)?);
        }
        for (.., entry) in entries.iter().skip(last_whole.unwrap_or(0)) {
            let mut later = ending(&entry.parts.concat(), entry_format)?;
            if let Some(earlier) = end {
                later.progress.reading.fill_in(earlier.progress.reading);
            }
            end = Some(later);
        }
        Ok(end)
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
            (s.id, s.parts.len()) == (manifest.attempt, manifest.chunks)
                && s.parts.iter().map(Vec::len).sum::<usize>() >= manifest.topology_bytes
        };
        let snapshot = snapshot.filter(is_whole).ok_or_else(|| Corrupt::new("a snapshot with chunks missing"))?;
        let expected = (1..).map(|nth| manifest.marker.saturating_add(nth));
        let mut markers = self.entries.iter().map(|(.., entry)| entry).zip(expected);
        if let Some((entry, expected)) = markers.find(|(entry, expected)| entry.id != *expected) {
            return Err(Corrupt(format!("journal entry {} where entry {expected} belongs", entry.id)));
        }
        let stored =
            |(_, outline, entry): (u32, EntryOutline, Assembly)| StoredEntry { outline, bytes: entry.parts.concat() };
        let journal = self.entries.into_iter().map(stored).collect();
        Ok(Some(StoredState { format: self.format, manifest, chunks: snapshot.parts, journal, read_to: Offset::ZERO }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkpoint::SnapshotPlace;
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
        let mut reader = LogReader::new(Tail::LastSnapshot);
        records.iter().try_for_each(|record| reader.push(&record.0))?;
        reader.finish()
    }

    fn fault(records: &[StateRecord]) -> String {
        read(records).err().unwrap().0
    }

    #[test]
    fn takes_the_last_finished_snapshot_and_what_follows() {
        let large = vec![7; 600_000];
        let entry = |marker| StateRecord::journal(LAYOUT, marker, EntryOutline::default(), &large);
        let unfinished = snapshot(3, 3, &large)[..2].to_vec();
        let log = [snapshot(1, 0, b"Ta"), entry(1), entry(2), snapshot(2, 1, b"Tb"), entry(3), unfinished].concat();
        // From any start up to the first record that the manifest needs.
        for start in 0..=5 {
            let stored = read(&log[start..]).unwrap().unwrap();
            assert_eq!(stored.chunks, [b"Tb"]);
            assert!(stored.journal.iter().map(|entry| &entry.bytes).eq([&large, &large]));
        }
        assert_eq!(fault(&log[6..]), "journal entry 3 where entry 2 belongs");
        assert_eq!(fault(&log[9..]), "a snapshot with chunks missing");
        assert!(fault(&log[10..]).starts_with("no manifest"));
        assert!(read(&[]).unwrap().is_none());
    }

    #[test]
    fn takes_an_earlier_snapshot_if_the_last_entry_names_it() {
        let entry = |marker, base| {
            let outline =
                EntryOutline { base: SnapshotPlace { marker: base, ..Default::default() }, ..Default::default() };
            StateRecord::journal(LAYOUT, marker, outline, b"entry")
        };
        let log = [snapshot(1, 0, b"Ta"), entry(1, 0), entry(2, 2), snapshot(2, 2, b"Tb"), entry(3, 0)].concat();
        let found = |records: &[StateRecord]| {
            let stored = LogReader::read_all(records.iter().map(|record| &record.0[..])).unwrap().unwrap();
            (stored.chunks.concat(), stored.journal.len())
        };
        assert_eq!(found(&log[..log.len() - 1]), (b"Tb".into(), 0));
        assert_eq!(found(&log), (b"Ta".into(), 3));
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
