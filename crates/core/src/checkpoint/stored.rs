//! One task's snapshot and journal as they were found, and how each format's are read.

use super::bytes::Corrupt;
use super::chunks::ChunkReader;
use super::snapshot::{PlanRecord, Snapshot};
use super::{
    CorrectionProgress, Entry, EntryOutline, History, Manifest, OutputDigest, Progress, ProgressReport, Rewind,
    Withdrawn, format_1,
};
use crate::data::{Nanos, Offset, Phase};
use crate::dataflow::SinkBatch;
use crate::lang::topology::Topology;
use crate::plan::Plan;
use crate::plan::stages::PhysicalPlan;
use crate::time::Timeline;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

pub struct StoredState {
    pub format: u16,
    pub manifest: Manifest,
    /// The topology's text, then the snapshot.
    pub(super) chunks: Vec<Vec<u8>>,
    /// The entries of the markers after the manifest's, in order.
    pub journal: Vec<StoredEntry>,
    /// The offset after the last record that was read for it, if its reader has said.
    pub read_to: Offset,
}

pub struct StoredEntry {
    pub outline: EntryOutline,
    pub bytes: Vec<u8>,
}

impl StoredState {
    /// The plan that wrote this state, whatever this release would choose for its topology.
    pub fn plan(&self) -> Result<Arc<Plan>, Corrupt> {
        let (text, record) = self.read_start(&mut ChunkReader::new(self.chunks.iter().cloned()))?;
        let topology = str::from_utf8(&text).ok().and_then(|text| Topology::load(text).0);
        let topology = topology.ok_or_else(|| Corrupt::new("a topology that is not valid"))?;
        Ok(Plan::with_choices(topology, record.map(|record| record.choices)))
    }

    /// Without the entries after this marker's. `None` if it does not reach that far.
    pub fn up_to(mut self, marker: u64) -> Option<Self> {
        let entries = usize::try_from(marker.checked_sub(self.manifest.marker)?).ok()?;
        self.journal.truncate(entries);
        (self.journal.len() == entries).then_some(self)
    }

    pub fn having_read_to(self, read_to: Offset) -> Self {
        Self { read_to, ..self }
    }

    pub fn snapshot_bytes(&self) -> usize {
        self.chunks.iter().map(Vec::len).sum::<usize>() - self.manifest.topology_bytes
    }

    /// It can be taken only once.
    pub fn take_snapshot(&mut self, physical: &PhysicalPlan) -> Result<Snapshot, Corrupt> {
        let mut chunks = ChunkReader::new(std::mem::take(&mut self.chunks).into_iter());
        let (_, record) = self.read_start(&mut chunks)?;
        let is_cut_otherwise = record.is_some_and(|record| record.cut != physical.cut_fingerprint());
        if is_cut_otherwise || self.manifest.layout.tasks != physical.tasks {
            return Err(Corrupt::new("the state of other stages than its topology has"));
        }
        Snapshot::read(chunks, physical.stages.len(), self.format)
    }

    /// The topology's text, and the record of the plan. Format 1 has none.
    fn read_start(
        &self,
        chunks: &mut ChunkReader<impl Iterator<Item = Vec<u8>>>,
    ) -> Result<(Vec<u8>, Option<PlanRecord>), Corrupt> {
        let text = chunks.take_bytes(self.manifest.topology_bytes)?;
        Ok((text, (self.format > 1).then(|| chunks.take()).transpose()?))
    }
}

/// What follows the records of a journal entry, or the open phases of a snapshot.
#[derive(Clone, Serialize, Deserialize)]
pub struct EntryEnd {
    pub progress: Progress,
    pub timeline: Timeline,
    /// How many of the sink records so far were left to later commits.
    pub backlog_rows: usize,
    /// `None` if a replay of the entry does not give what it wrote, as in a correction.
    pub digest: Option<OutputDigest>,
    /// Of a correction that ends here: what was left to later commits.
    pub owed: Vec<SinkBatch>,
    pub correction: CorrectionProgress,
    pub rewind: Option<Rewind>,
    /// Those of this entry, or all in a snapshot.
    pub withdrawn: Vec<Withdrawn>,
    /// How long the task has ever run, and how many bytes of journal it has ever written.
    pub ran_for: Nanos,
    pub journal_bytes: u64,
    /// In an entry, only if it has changed.
    pub history: Option<History>,
}

impl EntryEnd {
    /// With nothing written yet.
    pub fn new(progress: Progress, timeline: Timeline, correction: CorrectionProgress) -> Self {
        Self {
            progress,
            timeline,
            backlog_rows: 0,
            digest: None,
            owed: Vec::new(),
            correction,
            rewind: None,
            withdrawn: Vec::new(),
            ran_for: Nanos::ZERO,
            journal_bytes: 0,
            history: None,
        }
    }
}

/// Format 1 has only the progress. It knew no tables, so no record waited for a start, and no corrections.
pub fn read_journal_entry(bytes: &[u8], physical: &PhysicalPlan, format: u16) -> Result<Entry<EntryEnd>, Corrupt> {
    if format > 1 {
        return Entry::read(bytes, physical, format);
    }
    let Entry { batches, ending } = Entry::<format_1::Progress>::read(bytes, physical, format)?;
    let progress = ending.upgraded(&physical.plan.topology);
    let ending = EntryEnd::new(progress, Timeline::starting(Phase::MIN), CorrectionProgress::first(Phase::MAX));
    Ok(Entry { batches, ending })
}

/// It ends with the sender's report, and its timeline.
pub fn read_message(
    bytes: &[u8],
    physical: &PhysicalPlan,
    format: u16,
) -> Result<Entry<(ProgressReport, Timeline)>, Corrupt> {
    if format > 1 {
        return Entry::read(bytes, physical, format);
    }
    let Entry { batches, ending } = Entry::<format_1::ProgressReport>::read(bytes, physical, format)?;
    Ok(Entry { batches, ending: (ending.into(), Timeline::starting(Phase::MIN)) })
}
