//! One task's snapshot and journal as they were found, and how each format's are read.

use super::bytes::{Corrupt, Reader};
use super::snapshot::{PlanRecord, Snapshot};
use super::{Entry, Manifest, OutputDigest, Progress, ProgressReport};
use crate::data::Phase;
use crate::lang::topology::Topology;
use crate::plan::Plan;
use crate::plan::stages::PhysicalPlan;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

pub struct StoredState {
    pub format: u16,
    pub manifest: Manifest,
    /// The topology's text, then the snapshot.
    pub(super) chunks: Vec<u8>,
    /// The entries of the markers after the manifest's, in order.
    pub journal: Vec<Vec<u8>>,
}

impl StoredState {
    /// The plan that wrote this state, whatever this release would choose for its topology.
    pub fn plan(&self) -> Result<Arc<Plan>, Corrupt> {
        let text = str::from_utf8(&self.chunks[..self.manifest.topology_bytes]).ok();
        let topology = text.and_then(|text| Topology::load(text).0);
        let topology = topology.ok_or_else(|| Corrupt::new("a topology that is not valid"))?;
        let (record, _) = self.split_snapshot()?;
        Ok(Plan::with_choices(topology, record.map(|record| record.choices)))
    }

    pub fn snapshot_bytes(&self) -> usize {
        self.chunks.len() - self.manifest.topology_bytes
    }

    pub fn snapshot(&self, physical: &PhysicalPlan) -> Result<Snapshot<'_>, Corrupt> {
        let (record, rest) = self.split_snapshot()?;
        let is_cut_otherwise = record.is_some_and(|record| record.cut != physical.cut_fingerprint());
        if is_cut_otherwise || self.manifest.layout.tasks != physical.tasks {
            return Err(Corrupt::new("the state of other stages than its topology has"));
        }
        Snapshot::read(rest, physical.stages.len(), self.format)
    }

    /// Format 1 has no record of the plan.
    fn split_snapshot(&self) -> Result<(Option<PlanRecord>, &[u8]), Corrupt> {
        let mut reader = Reader(&self.chunks[self.manifest.topology_bytes..]);
        let record = (self.format > 1).then(|| reader.take()).transpose()?;
        Ok((record, reader.0))
    }
}

/// What follows the records of a journal entry.
#[derive(Serialize, Deserialize)]
pub struct EntryEnd {
    pub progress: Progress,
    /// The earliest phase of any record that can start phases, as far as the task knew.
    pub start_phase: Phase,
    /// How many of the sink records so far were left to later commits.
    pub backlog_rows: usize,
    pub digest: Option<OutputDigest>,
}

impl EntryEnd {
    /// For the open phases in a snapshot.
    pub fn of_snapshot(progress: Progress, start_phase: Phase) -> Self {
        Self { progress, start_phase, backlog_rows: 0, digest: None }
    }
}

/// Format 1 has only the progress. It knew no tables, so no record waited for a start.
pub fn read_journal_entry(bytes: &[u8], physical: &PhysicalPlan, format: u16) -> Result<Entry<EntryEnd>, Corrupt> {
    if format > 1 {
        return Entry::read(bytes, physical);
    }
    let Entry { batches, ending } = Entry::read(bytes, physical)?;
    Ok(Entry { batches, ending: EntryEnd::of_snapshot(ending, Phase::MIN) })
}

/// It ends with the sender's report, and its start phase as in a journal entry.
pub fn read_message(
    bytes: &[u8],
    physical: &PhysicalPlan,
    format: u16,
) -> Result<Entry<(ProgressReport, Phase)>, Corrupt> {
    if format > 1 {
        return Entry::read(bytes, physical);
    }
    let Entry { batches, ending } = Entry::read(bytes, physical)?;
    Ok(Entry { batches, ending: (ending, Phase::MIN) })
}
