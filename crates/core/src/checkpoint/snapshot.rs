//! All of a task's state at one marker: the open phases, and the rows of each stateful column in each stage.

use super::bytes::{self, Corrupt, Reader};
use super::chunks::ChunkReader;
use crate::plan::stages::{Route, StageId};
use crate::plan::{Choices, Fingerprint};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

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
    pub(super) fingerprint: Fingerprint,
    pub(super) version: StateVersion,
    pub(super) rows: Vec<u8>,
}

impl Section {
    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    pub fn bytes(&self) -> usize {
        self.rows.len()
    }
}

pub struct SectionWriter {
    fingerprint: Fingerprint,
    version: StateVersion,
    sections: Vec<Section>,
    state: Vec<u8>,
    /// Of the rows that have not been taken.
    bytes: usize,
    only_counts: bool,
}

impl SectionWriter {
    pub fn new(fingerprint: Fingerprint, version: StateVersion) -> Self {
        Self { fingerprint, version, sections: Vec::new(), state: Vec::new(), bytes: 0, only_counts: false }
    }

    /// One that keeps nothing, and tells only how many bytes it would have.
    pub fn counting() -> Self {
        Self { only_counts: true, ..Self::new(Fingerprint::NONE, FIRST_VERSION) }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn put(&mut self, key: &str, state: &impl Serialize) {
        self.put_with(key, |encoded| bytes::put(encoded, state));
    }

    pub fn put_with(&mut self, key: &str, encode: impl FnOnce(&mut Vec<u8>)) {
        let mut encoded = std::mem::take(&mut self.state);
        encoded.clear();
        encode(&mut encoded);
        self.put_encoded(key, &encoded);
        self.state = encoded;
    }

    pub fn put_encoded(&mut self, key: &str, state: &[u8]) {
        self.bytes += key.len() + state.len();
        if self.only_counts {
            return;
        }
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

    /// Those so far. It can go on.
    pub fn take_sections(&mut self) -> Vec<Section> {
        self.bytes = 0;
        std::mem::take(&mut self.sections)
    }

    pub fn finish(self) -> impl Iterator<Item = Section> {
        self.sections.into_iter()
    }
}

type SectionRows<'a> = (StateVersion, Cow<'a, [u8]>);

#[derive(Default)]
pub struct Sections<'a>(HashMap<Fingerprint, Vec<SectionRows<'a>>>);

impl<'a> Sections<'a> {
    pub fn of(sections: &'a [Section]) -> Self {
        let mut all = Self::default();
        for section in sections {
            all.0.entry(section.fingerprint).or_default().push((section.version, Cow::Borrowed(&section.rows)));
        }
        all
    }

    pub fn fingerprints(&self) -> impl Iterator<Item = Fingerprint> {
        self.0.keys().copied()
    }

    /// Frees what has been restored, so that a large state is not in memory twice.
    pub fn release(&mut self, fingerprint: Fingerprint) {
        self.0.remove(&fingerprint);
    }

    /// Visits every row that is stored under the fingerprint: its key, its state's version, and that state.
    pub fn each_encoded<'s>(
        &'s self,
        fingerprint: Fingerprint,
        mut visit: impl FnMut(&'s str, StateVersion, Reader<'s>) -> Result<(), Corrupt>,
    ) -> Result<(), Corrupt> {
        for (version, rows) in self.0.get(&fingerprint).into_iter().flatten() {
            let mut reader = Reader(rows);
            while !reader.is_empty() {
                visit(reader.take()?, *version, Reader(reader.take()?))?;
            }
        }
        Ok(())
    }

    /// Like `each_encoded`, for state that has had only its first version.
    pub fn each<'s, T: Deserialize<'s>>(
        &'s self,
        fingerprint: Fingerprint,
        mut visit: impl FnMut(&'s str, T) -> Result<(), Corrupt>,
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

pub struct Snapshot {
    /// A journal entry whose records are all those of the open phases.
    pub open: Vec<u8>,
    pub stages: Vec<Sections<'static>>,
}

impl Snapshot {
    pub(super) fn read(
        mut chunks: ChunkReader<impl Iterator<Item = Vec<u8>>>,
        stages: usize,
        format: u16,
    ) -> Result<Self, Corrupt> {
        let open = chunks.take_sized()?;
        let mut snapshot = Snapshot { open, stages: (0..stages).map(|_| Sections::default()).collect() };
        while !chunks.is_empty() {
            let (stage, fingerprint): (StageId, Fingerprint) = chunks.take()?;
            let version = if format == 1 { FIRST_VERSION } else { chunks.take()? };
            let rows = chunks.take_sized()?;
            let sections = snapshot.stages.get_mut(stage).ok_or_else(|| Corrupt::new("state of an unknown stage"))?;
            sections.0.entry(fingerprint).or_default().push((version, Cow::Owned(rows)));
        }
        Ok(snapshot)
    }
}
