//! A snapshot as records: its chunks, and last its manifest. It is filled and emptied a slice at a time.

use super::record::{MAX_PART_BYTES, Manifest, StateRecord};
use super::snapshot::PlanRecord;
use super::{Section, bytes};
use crate::plan::Choices;
use crate::plan::stages::PhysicalPlan;
use std::collections::VecDeque;
use std::io::Read;

/// It frees what it has given.
pub struct Upload {
    manifest: Option<Manifest>,
    pieces: VecDeque<VecDeque<u8>>,
    /// Of all that it has been given.
    pub bytes: usize,
    /// Whether more sections are to come. The manifest must not be taken before they have.
    pub is_partial: bool,
}

impl Upload {
    /// Fills in the manifest's lengths.
    pub fn new(manifest: Manifest, physical: &PhysicalPlan, open: Vec<u8>, stages: Vec<Vec<Section>>) -> Self {
        let topology = &physical.plan.topology.text;
        let record = PlanRecord { choices: Choices::clone(&physical.plan.choices), cut: physical.cut_fingerprint() };
        let mut start = topology.as_bytes().to_vec();
        bytes::put(&mut start, &(record, open.len()));
        let manifest = Manifest { topology_bytes: topology.len(), chunks: 0, ..manifest };
        let mut upload = Self { manifest: Some(manifest), pieces: VecDeque::new(), bytes: 0, is_partial: false };
        upload.add_pieces([start, open]);
        upload.add(stages);
        upload
    }

    /// By stage.
    pub fn add(&mut self, stages: Vec<Vec<Section>>) {
        for (stage, mut sections) in stages.into_iter().enumerate() {
            sections.sort_by_key(|section| section.fingerprint);
            for Section { fingerprint, version, rows } in sections {
                let mut header = Vec::new();
                bytes::put(&mut header, &(stage, fingerprint, version, rows.len()));
                self.add_pieces([header, rows]);
            }
        }
    }

    fn add_pieces(&mut self, pieces: [Vec<u8>; 2]) {
        self.bytes += pieces.iter().map(Vec::len).sum::<usize>();
        self.pieces.extend(pieces.map(VecDeque::from));
    }

    pub fn has_chunks(&self) -> bool {
        !self.pieces.is_empty()
    }

    /// How many wait to be taken.
    pub fn waiting_bytes(&self) -> usize {
        self.pieces.iter().map(VecDeque::len).sum()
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
