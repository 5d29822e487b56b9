//! All of a task's state at one marker: the open phases, and the rows of each stateful column in each stage.

use super::bytes::{self, Corrupt, Reader};
use super::record::{MAX_PART_BYTES, Manifest, StateRecord};
use crate::plan::stages::{PhysicalPlan, Route, StageId};
use crate::plan::{Choices, Fingerprint};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::Read;

/// Only a section of one row has more bytes, so that large state is never in one piece, nor twice in memory.
const SECTION_BYTES: usize = 256 << 10;
const MAX_LENGTH_BYTES: usize = 10;

/// Of the form that one function or operator gives to a row's state. Each raises its own when that changes.
pub type StateVersion = u16;
/// Also that of all state in format 1, which stored none.
pub const FIRST_VERSION: StateVersion = 1;

pub fn unknown_version(version: StateVersion) -> Corrupt {
    Corrupt(format!("state of version {version}, which this release cannot read; upgrade inphase"))
}

/// What a snapshot says of the plan that wrote it.
#[derive(Serialize, Deserialize)]
pub(super) struct PlanRecord {
    pub choices: Choices,
    pub cut: Fingerprint,
}

/// Some rows of one column: each a key, then the length of its state, then that.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Section {
    fingerprint: Fingerprint,
    version: StateVersion,
    rows: Vec<u8>,
}

impl Section {
    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }
}

pub struct SectionWriter {
    fingerprint: Fingerprint,
    version: StateVersion,
    sections: Vec<Section>,
    state: Vec<u8>,
}

impl SectionWriter {
    pub fn new(fingerprint: Fingerprint, version: StateVersion) -> Self {
        Self { fingerprint, version, sections: Vec::new(), state: Vec::new() }
    }

    pub fn put(&mut self, key: &str, state: &impl Serialize) {
        let mut encoded = std::mem::take(&mut self.state);
        encoded.clear();
        bytes::put(&mut encoded, state);
        self.put_encoded(key, &encoded);
        self.state = encoded;
    }

    pub fn put_encoded(&mut self, key: &str, state: &[u8]) {
        let max_bytes = key.len() + state.len() + 2 * MAX_LENGTH_BYTES;
        if self.sections.last().is_none_or(|last| last.rows.len() + max_bytes > SECTION_BYTES) {
            let capacity = if self.sections.is_empty() { 0 } else { SECTION_BYTES.max(max_bytes) };
            let rows = Vec::with_capacity(capacity);
            self.sections.push(Section { fingerprint: self.fingerprint, version: self.version, rows });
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
pub struct Sections<'a>(HashMap<Fingerprint, Vec<(StateVersion, &'a [u8])>>);

impl<'a> Sections<'a> {
    pub fn of(sections: &'a [Section]) -> Self {
        let mut all = Self::default();
        for section in sections {
            all.0.entry(section.fingerprint).or_default().push((section.version, &section.rows));
        }
        all
    }

    pub fn fingerprints(&self) -> impl Iterator<Item = Fingerprint> {
        self.0.keys().copied()
    }

    /// Visits every row that is stored under the fingerprint: its key, its state's version, and that state.
    pub fn each_encoded(
        &self,
        fingerprint: Fingerprint,
        mut visit: impl FnMut(&'a str, StateVersion, Reader<'a>) -> Result<(), Corrupt>,
    ) -> Result<(), Corrupt> {
        for &(version, rows) in self.0.get(&fingerprint).into_iter().flatten() {
            let mut reader = Reader(rows);
            while !reader.is_empty() {
                visit(reader.take()?, version, Reader(reader.take()?))?;
            }
        }
        Ok(())
    }

    /// Like `each_encoded`, for state that has had only its first version.
    pub fn each<T: Deserialize<'a>>(
        &self,
        fingerprint: Fingerprint,
        mut visit: impl FnMut(&'a str, T) -> Result<(), Corrupt>,
    ) -> Result<(), Corrupt> {
        self.each_encoded(fingerprint, |key, version, mut state| match version {
            FIRST_VERSION => visit(key, state.take()?),
            _ => Err(unknown_version(version)),
        })
    }

    /// Adds each row that is stored under the fingerprint to the share of each task that the route takes it to.
    pub fn share_out(
        &self,
        fingerprint: Fingerprint,
        route: &Route,
        shares: &mut [Vec<Section>],
    ) -> Result<(), Corrupt> {
        let mut writers = BTreeMap::new();
        self.each_encoded(fingerprint, |key, version, state| {
            for task in route.tasks(key, shares.len()) {
                let writer = writers.entry((task, version)).or_insert_with(|| SectionWriter::new(fingerprint, version));
                writer.put_encoded(key, state.0);
            }
            Ok(())
        })?;
        for ((task, _), writer) in writers {
            shares[task].extend(writer.finish());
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
    pub(super) fn read(bytes: &'a [u8], stages: usize, format: u16) -> Result<Self, Corrupt> {
        let mut reader = Reader(bytes);
        let mut snapshot =
            Snapshot { open: reader.take()?, stages: (0..stages).map(|_| Sections::default()).collect() };
        while !reader.is_empty() {
            let (stage, fingerprint): (StageId, Fingerprint) = reader.take()?;
            let version = if format == 1 { FIRST_VERSION } else { reader.take()? };
            let rows = reader.take()?;
            let sections = snapshot.stages.get_mut(stage).ok_or_else(|| Corrupt::new("state of an unknown stage"))?;
            sections.0.entry(fingerprint).or_default().push((version, rows));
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
    pub fn new(manifest: Manifest, physical: &PhysicalPlan, open: Vec<u8>, stages: Vec<Vec<Section>>) -> Self {
        let topology = &physical.plan.topology.text;
        let record = PlanRecord { choices: Choices::clone(&physical.plan.choices), cut: physical.cut_fingerprint() };
        let mut start = topology.as_bytes().to_vec();
        bytes::put(&mut start, &(record, open.len()));
        let mut pieces = VecDeque::from([start, open].map(VecDeque::from));
        for (stage, mut sections) in stages.into_iter().enumerate() {
            sections.sort_by_key(|section| section.fingerprint);
            for Section { fingerprint, version, rows } in sections {
                let mut header = Vec::new();
                bytes::put(&mut header, &(stage, fingerprint, version, rows.len()));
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
