//! Markers, and the commits they lead to.
//!
//! A marker cuts between two phases. The records filed before it, the offsets and the dead letters are taken
//! when it enters the graph; the sink records, and the state if a snapshot is due, when it leaves. Most
//! commits store only a journal entry, so their size follows the input and not the state.

use super::inputs::Inputs;
use super::{DeadLetter, TaskOptions};
use crate::engine::SinkBatch;
use crate::expr::duration::SECOND;
use crate::phase::OpenPhases;
use crate::plan::Plan;
use crate::state::{FiledBatch, JournalWriter, Manifest, Parcel, Section, Snapshot, StateRecord, key};
use crate::topology::Phase;
use std::collections::VecDeque;
use std::sync::Arc;

/// Sink records or dead letters that call for a marker at once, and stop more from being made meanwhile.
pub const MUCH_OUTPUT: usize = 50_000;
/// Likewise, bytes of journal and dead letters.
const MANY_BYTES: usize = 16 << 20;
/// An idle task still commits, or Kafka would let its transactional id and its offsets expire.
const HEARTBEAT: i64 = 60 * SECOND;
/// A restore should not have to read more entries than this, nor compute more rows.
const MOST_ENTRIES: u64 = 20_000;
const MOST_REPLAYED_ROWS: u64 = 200_000_000;

#[derive(Debug, Clone, Copy)]
pub struct CheckpointPolicy {
    /// A journal smaller than this is never worth a snapshot, however small the state.
    pub least_journal_bytes: usize,
    pub chunks_per_commit: usize,
    /// Different for every task that is ever started, to name its snapshots.
    pub incarnation: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cut {
    /// A snapshot only if one is due.
    Routine,
    Snapshot,
}

/// What must become visible together.
#[derive(Debug, Default)]
pub struct Commit {
    pub written: Vec<SinkBatch>,
    pub dead_letters: Vec<DeadLetter>,
    /// Only if the task echoes them.
    pub phases: Vec<(Phase, Vec<Parcel>)>,
    pub state: Vec<StateRecord>,
    /// For tools that show lag. A restore takes its offsets from the state.
    pub offsets: Vec<(String, i32, i64)>,
    /// Once a commit that `ends_snapshot` is in, no state record is needed from before the last that `begins` one.
    pub begins_snapshot: bool,
    pub ends_snapshot: bool,
}

/// A marker in the graph.
struct Marker {
    number: u64,
    commit: Commit,
    /// The open phases, if it takes a snapshot.
    open: Option<Vec<u8>>,
}

/// A snapshot that goes out a few chunks with each commit, so that output keeps flowing.
struct Upload {
    manifest: Manifest,
    bytes: Vec<u8>,
    next_chunk: usize,
}

/// What a restore would have to replay.
#[derive(Default)]
pub struct SinceSnapshot {
    pub snapshot_bytes: usize,
    pub journal_bytes: usize,
    pub entries: u64,
    pub work_at_snapshot: u64,
}

pub struct Checkpoints {
    plan: Arc<Plan>,
    policy: Option<CheckpointPolicy>,
    emit_from: Phase,
    /// The number of the last marker. The first is 1, and takes the snapshot of nothing that all else builds on.
    pub last_marker: u64,
    pub since_snapshot: SinceSnapshot,
    pub has_news: bool,
    pub phases: Vec<(Phase, Vec<Parcel>)>,
    marked_at: Option<i64>,
    journal: JournalWriter,
    dead_letters: Vec<DeadLetter>,
    dead_letter_bytes: usize,
    written: Vec<SinkBatch>,
    written_rows: usize,
    in_graph: VecDeque<Marker>,
    ready: VecDeque<Commit>,
    upload: Option<Upload>,
}

impl Checkpoints {
    pub fn new(plan: Arc<Plan>, options: &TaskOptions) -> Self {
        Self {
            plan,
            policy: options.checkpoints,
            emit_from: options.emit_from,
            last_marker: 0,
            since_snapshot: SinceSnapshot::default(),
            has_news: false,
            phases: Vec::new(),
            marked_at: None,
            journal: JournalWriter::default(),
            dead_letters: Vec::new(),
            dead_letter_bytes: 0,
            written: Vec::new(),
            written_rows: 0,
            in_graph: VecDeque::new(),
            ready: VecDeque::new(),
            upload: None,
        }
    }

    pub fn journal(&mut self, batch: &FiledBatch) {
        if self.policy.is_some() {
            self.journal.add(batch);
        }
    }

    pub fn add_dead_letter(&mut self, letter: DeadLetter) {
        self.dead_letter_bytes += letter.record.payload.as_ref().map_or(0, Vec::len);
        self.dead_letters.push(letter);
    }

    pub fn add_output(&mut self, batches: Vec<SinkBatch>) {
        self.written_rows += batches.iter().map(|batch| batch.rows.len()).sum::<usize>();
        self.written.extend(batches);
    }

    pub fn has_much_output(&self) -> bool {
        self.written_rows >= MUCH_OUTPUT
    }

    /// Whether reading must wait for a marker.
    pub fn is_full(&self) -> bool {
        self.journal.len() + self.dead_letter_bytes >= MANY_BYTES || self.dead_letters.len() >= MUCH_OUTPUT
    }

    pub fn is_unfinished(&self) -> bool {
        !self.in_graph.is_empty() || !self.ready.is_empty() || self.upload.is_some()
    }

    pub fn is_marker_due(&self, now: i64, interval: i64) -> bool {
        // The absolute value, so that a clock that was set back stops no commits.
        let waited = self.marked_at.map_or(i64::MAX, |at| (now - at).abs());
        let has_news = self.has_news || self.written_rows > 0 || !self.dead_letters.is_empty();
        let is_urgent = self.has_much_output() || self.is_full() || self.upload.is_some();
        self.in_graph.is_empty()
            && self.ready.is_empty()
            && (is_urgent || waited >= if has_news { interval } else { HEARTBEAT })
    }

    /// Whether the marker must collect the graph's state. `work` tells how many rows have been computed.
    pub fn mark(
        &mut self,
        cut: Cut,
        now: i64,
        inputs: &Inputs,
        frontier: Phase,
        open: &OpenPhases,
        work: impl Fn() -> u64,
    ) -> bool {
        (self.marked_at, self.has_news, self.dead_letter_bytes) = (Some(now), false, 0);
        self.last_marker += 1;
        let (dead_letters, phases) = (std::mem::take(&mut self.dead_letters), std::mem::take(&mut self.phases));
        let commit = Commit { dead_letters, phases, ..Commit::default() };
        let mut marker = Marker { number: self.last_marker, commit, open: None };
        if let Some(policy) = self.policy {
            let progress = inputs.progress(frontier);
            let entry = self.journal.finish(&progress);
            marker.commit.state = StateRecord::journal(marker.number, &entry);
            marker.commit.offsets =
                inputs.positions().map(|(topic, partition, offset)| (topic.into(), partition, offset)).collect();

            let (since, work) = (&mut self.since_snapshot, work());
            since.journal_bytes += entry.len();
            since.entries += 1;
            let is_due = since.journal_bytes >= policy.least_journal_bytes.max(2 * since.snapshot_bytes)
                || since.entries >= MOST_ENTRIES
                || work - since.work_at_snapshot >= MOST_REPLAYED_ROWS;
            if marker.number == 1 || cut == Cut::Snapshot || (is_due && self.upload.is_none()) {
                *since = SinceSnapshot {
                    snapshot_bytes: since.snapshot_bytes,
                    work_at_snapshot: work,
                    ..SinceSnapshot::default()
                };
                let mut writer = JournalWriter::default();
                open.batches().iter().for_each(|batch| writer.add(batch));
                marker.open = Some(writer.finish(&progress));
            }
        }
        let saves_state = marker.open.is_some();
        self.in_graph.push_back(marker);
        saves_state
    }

    pub fn marker_passed(&mut self, sections: Vec<Section>) {
        let Marker { number, mut commit, open } = self.in_graph.pop_front().expect("markers leave the graph in order");
        (commit.written, self.written_rows) = (std::mem::take(&mut self.written), 0);
        if let Some(policy) = self.policy {
            if let Some(open) = open {
                commit.begins_snapshot = true;
                self.begin_upload(policy, number, &open, sections);
            }
            // Without its first manifest, the state partition could not be told from a damaged one.
            self.continue_upload(&mut commit, if number == 1 { usize::MAX } else { policy.chunks_per_commit });
        }
        self.ready.push_back(commit);
    }

    fn begin_upload(&mut self, policy: CheckpointPolicy, marker: u64, open: &[u8], sections: Vec<Section>) {
        let text = &self.plan.topology.text;
        let mut bytes = text.clone().into_bytes();
        Snapshot::write(&mut bytes, open, sections);
        self.since_snapshot.snapshot_bytes = bytes.len();
        let manifest = Manifest {
            attempt: policy.incarnation.wrapping_add(marker),
            marker,
            topology_bytes: text.len(),
            chunks: StateRecord::chunk_count(&bytes),
            epoch: 0,
            tasks: 1,
            key_groups: key::GROUPS,
            emit_from: self.emit_from,
        };
        self.upload = Some(Upload { manifest, bytes, next_chunk: 0 });
    }

    fn continue_upload(&mut self, commit: &mut Commit, most_chunks: usize) {
        let Some(Upload { manifest, bytes, next_chunk }) = &mut self.upload else { return };
        for index in (*next_chunk..manifest.chunks).take(most_chunks) {
            commit.state.push(StateRecord::chunk(manifest.attempt, index, bytes));
            *next_chunk += 1;
        }
        if let Some(upload) = self.upload.take_if(|upload| upload.next_chunk == upload.manifest.chunks) {
            commit.state.push(StateRecord::manifest(upload.manifest));
            commit.ends_snapshot = true;
        }
    }

    pub fn take_commit(&mut self) -> Option<Commit> {
        self.ready.pop_front()
    }
}
