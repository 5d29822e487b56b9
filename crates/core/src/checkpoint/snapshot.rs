//! All of a task's state at one marker: the open phases, and the rows of each stateful column in each stage.

use super::bytes::{self, Corrupt, Reader};
use super::record::{MAX_PART_BYTES, Manifest, StateRecord};
use crate::plan::Fingerprint;
use crate::plan::stages::{Route, StageId};
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, VecDeque};
use std::io::Read;

/// Only a section of one row has more bytes, so that large state is never in one piece, nor twice in memory.
const SECTION_BYTES: usize = 256 << 10;
const MAX_LENGTH_BYTES: usize = 10;

/// Some rows of one column: each a key, then the length of its state, then that.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Section {
    fingerprint: Fingerprint,
    rows: Vec<u8>,
}

pub struct SectionWriter {
    fingerprint: Fingerprint,
    sections: Vec<Section>,
    state: Vec<u8>,
}

impl SectionWriter {
    pub fn new(fingerprint: Fingerprint) -> Self {
        Self { fingerprint, sections: Vec::new(), state: Vec::new() }
    }

    pub fn put(&mut self, key: &str, state: &impl Serialize) {
        let mut encoded = std::mem::take(&mut self.state);
        encoded.clear();
        bytes::put(&mut encoded, state);
        self.put_encoded(key, &encoded);
        self.state = encoded;
    }

    fn put_encoded(&mut self, key: &str, state: &[u8]) {
        let max_bytes = key.len() + state.len() + 2 * MAX_LENGTH_BYTES;
        if self.sections.last().is_none_or(|last| last.rows.len() + max_bytes > SECTION_BYTES) {
            let capacity = if self.sections.is_empty() { 0 } else { SECTION_BYTES.max(max_bytes) };
            self.sections.push(Section { fingerprint: self.fingerprint, rows: Vec::with_capacity(capacity) });
        }
        if let Some(Section { rows, .. }) = self.sections.last_mut() {
            bytes::put_bytes(rows, key.as_bytes());
            bytes::put_bytes(rows, state);
        }
    }

    pub fn finish(self) -> impl Iterator<Item = Section> {
        self.sections.into_iter()
    }
}

#[derive(Default)]
pub struct Sections<'a>(HashMap<Fingerprint, Vec<&'a [u8]>>);

impl<'a> Sections<'a> {
    pub fn of(sections: &'a [Section]) -> Self {
        let mut all = Self::default();
        for section in sections {
            all.0.entry(section.fingerprint).or_default().push(&section.rows);
        }
        all
    }

    fn each_encoded(
        &self,
        fingerprint: Fingerprint,
        mut visit: impl FnMut(&'a str, &'a [u8]) -> Result<(), Corrupt>,
    ) -> Result<(), Corrupt> {
        for rows in self.0.get(&fingerprint).into_iter().flatten() {
            let mut reader = Reader(rows);
            while !reader.is_empty() {
                visit(reader.take()?, reader.take()?)?;
            }
        }
        Ok(())
    }

    /// Visits every row that is stored under the fingerprint.
    pub fn each<T: Deserialize<'a>>(
        &self,
        fingerprint: Fingerprint,
        mut visit: impl FnMut(&'a str, T) -> Result<(), Corrupt>,
    ) -> Result<(), Corrupt> {
        self.each_encoded(fingerprint, |key, state| visit(key, Reader(state).take()?))
    }

    /// Adds each row that is stored under the fingerprint to the share of each task that the route takes it to.
    pub fn share_out(
        &self,
        fingerprint: Fingerprint,
        route: &Route,
        shares: &mut [Vec<Section>],
    ) -> Result<(), Corrupt> {
        let mut writers: Vec<_> = shares.iter().map(|_| SectionWriter::new(fingerprint)).collect();
        self.each_encoded(fingerprint, |key, state| {
            for task in route.tasks(key, shares.len()) {
                writers[task].put_encoded(key, state);
            }
            Ok(())
        })?;
        for (share, writer) in shares.iter_mut().zip(writers) {
            share.extend(writer.finish());
        }
        Ok(())
    }
}

pub struct Snapshot<'a> {
    /// A journal entry whose records are all those of the open phases.
    pub open: &'a [u8],
    pub stages: Vec<Sections<'a>>,
}

impl<'a> Snapshot<'a> {
    pub fn read(bytes: &'a [u8], stages: usize) -> Result<Self, Corrupt> {
        let mut reader = Reader(bytes);
        let mut snapshot =
            Snapshot { open: reader.take()?, stages: (0..stages).map(|_| Sections::default()).collect() };
        while !reader.is_empty() {
            let (stage, fingerprint, rows): (StageId, Fingerprint, &[u8]) = reader.take()?;
            let sections = snapshot.stages.get_mut(stage).ok_or_else(|| Corrupt::new("state of an unknown stage"))?;
            sections.0.entry(fingerprint).or_default().push(rows);
        }
        Ok(snapshot)
    }
}

/// A snapshot as records: its chunks, and last its manifest. It frees what it has given.
pub struct Upload {
    manifest: Option<Manifest>,
    pieces: VecDeque<VecDeque<u8>>,
    pub bytes: usize,
}

impl Upload {
    /// Fills in the manifest's lengths.
    pub fn new(manifest: Manifest, topology: &str, open: Vec<u8>, stages: Vec<Vec<Section>>) -> Self {
        let mut start = topology.as_bytes().to_vec();
        bytes::put(&mut start, &open.len());
        let mut pieces = VecDeque::from([start, open].map(VecDeque::from));
        for (stage, mut sections) in stages.into_iter().enumerate() {
            sections.sort_by_key(|section| section.fingerprint);
            for Section { fingerprint, rows } in sections {
                let mut header = Vec::new();
                bytes::put(&mut header, &(stage, fingerprint, rows.len()));
                pieces.extend([header.into(), rows.into()]);
            }
        }
        let manifest = Manifest { topology_bytes: topology.len(), chunks: 0, ..manifest };
        Self { manifest: Some(manifest), bytes: pieces.iter().map(VecDeque::len).sum(), pieces }
    }

    pub fn has_chunks(&self) -> bool {
        !self.pieces.is_empty()
    }
}

impl Iterator for Upload {
    type Item = StateRecord;

    fn next(&mut self) -> Option<StateRecord> {
        let Some(manifest) = self.manifest.as_mut().filter(|_| !self.pieces.is_empty()) else {
            return self.manifest.take().map(StateRecord::manifest);
        };
        let mut part = Vec::with_capacity(MAX_PART_BYTES.min(self.bytes));
        while let Some(piece) = self.pieces.front_mut().filter(|_| part.len() < MAX_PART_BYTES) {
            piece.take((MAX_PART_BYTES - part.len()) as u64).read_to_end(&mut part).expect("read from memory");
            self.pieces.pop_front_if(|piece| piece.is_empty());
        }
        manifest.chunks += 1;
        Some(StateRecord::chunk(manifest.attempt, manifest.chunks - 1, &part))
    }
}
