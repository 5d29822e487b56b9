//! Turns markers into commits.
//!
//! A marker cuts between two phases. The records taken before it, the offsets and the dead letters are taken
//! when it enters the graph; the sink records, and the state if a snapshot is due, when it leaves. Most
//! commits store only a journal entry, so their size follows the input and not the state.

use super::backlog::{Backlog, MAX_COMMIT_ROWS};
use super::stage_run::StageOutput;
use super::{DeadLetter, Restored, TaskOptions};
use crate::checkpoint::{
    EntryEnd, EntryWriter, Layout, Manifest, OutputDigest, Progress, Section, StateRecord, Upload,
};
use crate::data::{Nanos, Offset, Phase, PhasedBatch};
use crate::dataflow::{SinkBatch, View};
use crate::plan::stages::{PhysicalPlan, StageId};
use crate::shuffle::{Exchange, Outgoing};
use std::collections::VecDeque;
use std::sync::Arc;

/// Sink records or dead letters that call for a marker at once, and stop more from being made meanwhile.
pub const MUCH_OUTPUT: usize = 50_000;
/// Bytes of journal, messages and dead letters that call for a marker at once, and stop all reading meanwhile.
pub const MANY_BYTES: usize = 4 << 20;
/// A restore should not have to read more entries than this, nor compute more rows.
const MAX_ENTRIES: u64 = 20_000;
const MAX_REPLAYED_ROWS: u64 = 200_000_000;

#[derive(Debug, Clone, Copy)]
pub struct CheckpointPolicy {
    /// A journal smaller than this is never worth a snapshot, however small the state.
    pub min_journal_bytes: usize,
    pub chunks_per_commit: usize,
    /// Different for every task that is ever started, to name its snapshots.
    pub incarnation: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MarkerKind {
    /// A snapshot only if one is due.
    Routine,
    Snapshot,
}

/// What must become visible together.
#[derive(Debug, Default)]
pub struct Commit {
    pub written: Vec<SinkBatch>,
    pub dead_letters: Vec<DeadLetter>,
    /// Those that were asked for. They show only what is committed once this is.
    pub views: Vec<(StageId, Arc<View>)>,
    /// The clock when its first source record was read.
    pub first_read_at: Option<Nanos>,
    pub state: Vec<StateRecord>,
    /// For the exchange topic, each with the task that it is for.
    pub messages: Vec<(usize, StateRecord)>,
    /// Once this is in, the task needs nothing from before this offset of its partition there.
    pub exchange_offset: Option<Offset>,
    /// Every stage's output for the phases before this one is in this commit or an earlier one.
    pub frontier: Phase,
    /// For tools that show lag. A restore takes its offsets from the state.
    pub offsets: Vec<(String, i32, Offset)>,
    /// Once a commit that `ends_snapshot` is in, no state record is needed from before the last that `begins` one.
    pub begins_snapshot: bool,
    pub ends_snapshot: bool,
}

/// What is taken from the rest of a task as a marker enters its graphs.
pub struct Cut {
    /// With the offsets, and nothing else yet.
    pub commit: Commit,
    pub progress: Progress,
    pub start_phase: Phase,
    pub outgoing: Option<Outgoing>,
    /// The open phases, if the marker takes a snapshot.
    pub open: Option<EntryWriter>,
}

/// A marker that is still in some stage's graph.
struct Marker {
    number: u64,
    journal: EntryWriter,
    cut: Cut,
}

/// What a restore would have to replay.
#[derive(Default)]
pub struct SinceSnapshot {
    pub snapshot_bytes: usize,
    pub journal_bytes: usize,
    entries: u64,
    /// How many rows had ever been computed when the snapshot was taken.
    rows_at_snapshot: u64,
}

pub struct Checkpoints {
    physical: Arc<PhysicalPlan>,
    layout: Layout,
    emit_from: Phase,
    /// `None` stores nothing.
    policy: Option<CheckpointPolicy>,
    /// The number of the last marker. They count on from that of the snapshot with which the layout began.
    last_marker: u64,
    marked_at: Option<Nanos>,
    since_snapshot: SinceSnapshot,
    unmarked: Unmarked,
    in_graph: VecDeque<Marker>,
    ready: VecDeque<Commit>,
    pub backlog: Backlog,
    /// A snapshot goes out a few chunks with each commit, so that output keeps flowing.
    upload: Option<Upload>,
}

/// What has come in since the last marker.
#[derive(Default)]
struct Unmarked {
    has_progress: bool,
    first_read_at: Option<Nanos>,
    dead_letters: Vec<DeadLetter>,
    dead_letter_bytes: usize,
    journal: EntryWriter,
}

impl Checkpoints {
    pub fn new(physical: &Arc<PhysicalPlan>, layout: Layout, options: &TaskOptions) -> Self {
        Self {
            physical: physical.clone(),
            layout,
            emit_from: options.emit_from,
            policy: options.checkpoints,
            last_marker: 0,
            marked_at: None,
            since_snapshot: SinceSnapshot::default(),
            unmarked: Unmarked::default(),
            in_graph: VecDeque::new(),
            ready: VecDeque::new(),
            backlog: Backlog::default(),
            upload: None,
        }
    }

    /// Goes on from a snapshot of this marker and size, and the journal after it.
    pub fn resume(&mut self, marker: u64, snapshot_bytes: usize, restored: Restored) {
        let entries = restored.journal_entries as u64;
        self.last_marker = marker.saturating_add(entries);
        self.since_snapshot =
            SinceSnapshot { snapshot_bytes, journal_bytes: restored.journal_bytes, entries, rows_at_snapshot: 0 };
    }

    /// From now on, commits hold only output.
    pub fn store_nothing(&mut self) {
        self.policy = None;
    }

    pub fn since_snapshot(&self) -> &SinceSnapshot {
        &self.since_snapshot
    }

    /// Notes records that go into a stage's open phases.
    pub fn journal(&mut self, stage: StageId, batch: &PhasedBatch) {
        if self.policy.is_some() {
            self.unmarked.journal.add(stage, batch);
            self.note_progress();
        }
    }

    /// There is something to commit, if only an offset.
    pub fn note_progress(&mut self) {
        self.unmarked.has_progress = true;
    }

    /// Notes that source records were read, of which these were turned away.
    pub fn note_read(&mut self, dead_letters: Vec<DeadLetter>, now: Nanos) {
        let unmarked = &mut self.unmarked;
        unmarked.first_read_at.get_or_insert(now);
        unmarked.dead_letter_bytes += payload_bytes(&dead_letters);
        unmarked.dead_letters.extend(dead_letters);
    }

    /// Of the journal and the dead letters since the last marker.
    pub fn unmarked_bytes(&self) -> usize {
        self.unmarked.journal.len() + self.unmarked.dead_letter_bytes
    }

    pub fn unmarked_dead_letters(&self) -> usize {
        self.unmarked.dead_letters.len()
    }

    pub fn has_unmarked_progress(&self) -> bool {
        self.unmarked.has_progress || !self.unmarked.dead_letters.is_empty()
    }

    /// Whether a marker has yet to give its commit.
    pub fn has_marker(&self) -> bool {
        !self.in_graph.is_empty() || !self.ready.is_empty()
    }

    pub fn has_backlog(&self) -> bool {
        self.backlog.rows() > 0
    }

    /// Whether a snapshot or the backlog needs more commits.
    pub fn needs_more_commits(&self) -> bool {
        self.upload.is_some() || self.has_backlog()
    }

    /// The absolute value, so that a clock that was set back stops no commits.
    pub fn time_since_marker(&self, now: Nanos) -> Nanos {
        self.marked_at.map_or(Nanos::MAX, |at| (now - at).abs())
    }

    /// Counts the next marker's entry in, and decides whether it takes a snapshot.
    pub fn takes_snapshot(&mut self, kind: MarkerKind, rows_computed: impl FnOnce() -> u64) -> bool {
        let Some(policy) = self.policy else { return false };
        let rows_computed = rows_computed();
        let since = &mut self.since_snapshot;
        since.journal_bytes += self.unmarked.journal.len();
        since.entries += 1;
        let is_due = since.journal_bytes >= policy.min_journal_bytes.max(2 * since.snapshot_bytes)
            || since.entries >= MAX_ENTRIES
            || rows_computed - since.rows_at_snapshot >= MAX_REPLAYED_ROWS;
        let is_busy = self.upload.is_some() || self.in_graph.iter().any(|marker| marker.cut.open.is_some());
        let takes_one = kind == MarkerKind::Snapshot || (is_due && !is_busy);
        if takes_one {
            since.journal_bytes = 0;
            since.entries = 0;
            since.rows_at_snapshot = rows_computed;
        }
        takes_one
    }

    /// A marker enters the graphs.
    pub fn begin_marker(&mut self, mut cut: Cut, now: Nanos) {
        let unmarked = &mut self.unmarked;
        cut.commit.dead_letters = std::mem::take(&mut unmarked.dead_letters);
        cut.commit.first_read_at = unmarked.first_read_at.take();
        unmarked.has_progress = false;
        unmarked.dead_letter_bytes = 0;
        self.marked_at = Some(now);
        self.last_marker += 1;
        self.in_graph.push_back(Marker { number: self.last_marker, journal: unmarked.journal.take(), cut });
    }

    /// The oldest marker has left every graph, and becomes a commit. `outputs` are by stage.
    pub fn finish_marker(&mut self, outputs: Vec<StageOutput>, exchange: Option<&mut Exchange>) {
        let Some(Marker { number, mut journal, cut }) = self.in_graph.pop_front() else { return };
        let Cut { mut commit, mut progress, start_phase, outgoing, open } = cut;
        let mut exported = Vec::new();
        let mut state = Vec::new();
        for (stage, output) in outputs.into_iter().enumerate() {
            commit.views.extend(output.views.into_iter().map(|view| (stage, view)));
            commit.written.extend(output.written);
            exported.extend(output.exported);
            state.push(output.state);
        }
        let digest = self.policy.map(|_| OutputDigest::of(&commit.written, &exported));
        self.pass_through_backlog(&mut commit);
        if let (Some(exchange), Some(outgoing), Some(stored)) = (exchange, outgoing, &mut progress.exchange) {
            commit.messages = exchange.seal(outgoing, exported, start_phase);
            for (stored, channel) in stored.channels.iter_mut().zip(&exchange.channels) {
                stored.sent = channel.sent;
            }
        }
        if let Some((policy, digest)) = self.policy.zip(digest) {
            let end = EntryEnd { progress, start_phase, backlog_rows: self.backlog.rows(), digest: Some(digest) };
            commit.state = StateRecord::journal(self.layout, number, &journal.finish(&end));
            if let Some(mut open) = open {
                let upload =
                    self.snapshot(number, open.finish(&EntryEnd::of_snapshot(end.progress, start_phase)), state);
                self.since_snapshot.snapshot_bytes = upload.bytes;
                self.upload = Some(upload);
                commit.begins_snapshot = true;
            }
            self.continue_upload(&mut commit, policy.chunks_per_commit);
        }
        self.ready.push_back(commit);
    }

    /// Leaves the commit with as many sink records as one transaction can take, the oldest first.
    fn pass_through_backlog(&mut self, commit: &mut Commit) {
        for batch in commit.written.drain(..) {
            self.backlog.add(batch);
        }
        let left = if self.policy.is_some() { self.backlog.rows().saturating_sub(MAX_COMMIT_ROWS) } else { 0 };
        commit.written = self.backlog.take_all_but(left);
        commit.frontier = commit.frontier.min(self.backlog.earliest_phase().unwrap_or(Phase::MAX));
    }

    fn continue_upload(&mut self, commit: &mut Commit, chunks: usize) {
        if let Some(upload) = &mut self.upload {
            commit.state.extend(std::iter::from_fn(|| upload.has_chunks().then(|| upload.next())?).take(chunks));
        }
        // The manifest lets the journal be trimmed, and only that could give the backlog again.
        let has_backlog = self.has_backlog();
        if let Some(manifest) = self.upload.take_if(|upload| !upload.has_chunks() && !has_backlog) {
            commit.state.extend(manifest);
            commit.ends_snapshot = true;
        }
    }

    /// `open` is the entry of the open phases, and `state` is by stage.
    pub fn snapshot(&self, marker: u64, open: Vec<u8>, state: Vec<Vec<Section>>) -> Upload {
        let attempt = self.policy.map_or(0, |policy| policy.incarnation).wrapping_add(marker);
        let Self { layout, emit_from, .. } = *self;
        let manifest = Manifest { attempt, marker, layout, emit_from, topology_bytes: 0, chunks: 0 };
        Upload::new(manifest, &self.physical, open, state)
    }

    pub fn take_commit(&mut self) -> Option<Commit> {
        self.ready.pop_front()
    }
}

fn payload_bytes(dead_letters: &[DeadLetter]) -> usize {
    dead_letters.iter().filter_map(|letter| letter.record.payload.as_ref()).map(Vec::len).sum()
}

#[cfg(test)]
impl Checkpoints {
    /// `marked` is the most markers that any stage has finished with.
    pub fn check_invariants(&self, marked: usize) {
        assert!(marked <= self.in_graph.len(), "a stage has finished with a marker that was never sent");
        let numbers = self.in_graph.iter().rev().map(|marker| marker.number);
        assert!(numbers.zip((0..=self.last_marker).rev()).all(|(number, expected)| number == expected));
        assert_eq!(self.unmarked.dead_letter_bytes, payload_bytes(&self.unmarked.dead_letters));
        assert!(self.has_backlog() || self.upload.as_ref().is_none_or(Upload::has_chunks), "a manifest is held back");
    }
}
