//! Markers, and the commits they lead to.
//!
//! A marker cuts between two phases. The records filed before it, the offsets and the dead letters are taken
//! when it enters the graph; the sink records, and the state if a snapshot is due, when it leaves. Most
//! commits store only a journal entry, so their size follows the input and not the state.

use super::{DeadLetter, Task};
use crate::checkpoint::{EntryWriter, Manifest, Progress, Section, StateRecord, Upload};
use crate::data::duration::SECOND;
use crate::data::{Phase, PhasedBatch};
use crate::dataflow::{SinkBatch, View};
use crate::plan::stages::StageId;
use crate::shuffle::Outgoing;
use std::collections::VecDeque;
use std::sync::Arc;

/// Sink records or dead letters that call for a marker at once, and stop more from being made meanwhile.
pub const MUCH_OUTPUT: usize = 50_000;
/// Likewise, bytes of journal, messages and dead letters.
const MANY_BYTES: usize = 4 << 20;
/// An idle task still commits, or Kafka would let its transactional id and its offsets expire.
const HEARTBEAT: i64 = 60 * SECOND;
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
    pub first_read_at: Option<i64>,
    pub state: Vec<StateRecord>,
    /// For the exchange topic, each with the task that it is for.
    pub messages: Vec<(usize, StateRecord)>,
    /// Once this is in, the task needs nothing from before this offset of its partition there.
    pub exchange_offset: Option<i64>,
    /// Every stage's output for the phases before this one is in this commit or an earlier one.
    pub frontier: Phase,
    /// For tools that show lag. A restore takes its offsets from the state.
    pub offsets: Vec<(String, i32, i64)>,
    /// Once a commit that `ends_snapshot` is in, no state record is needed from before the last that `begins` one.
    pub begins_snapshot: bool,
    pub ends_snapshot: bool,
}

/// A marker that is still in some stage's graph.
struct Marker {
    number: u64,
    commit: Commit,
    journal: EntryWriter,
    progress: Progress,
    outgoing: Option<Outgoing>,
    /// The open phases, if it takes a snapshot.
    open: Option<EntryWriter>,
}

/// What a restore would have to replay.
#[derive(Default)]
pub struct SinceSnapshot {
    pub snapshot_bytes: usize,
    pub journal_bytes: usize,
    pub entries: u64,
    pub work_at_snapshot: u64,
}

#[derive(Default)]
pub struct Checkpoints {
    /// The number of the last marker. They count on from that of the snapshot with which the layout began.
    pub last_marker: u64,
    pub since_snapshot: SinceSnapshot,
    pub has_news: bool,
    pub first_read_at: Option<i64>,
    marked_at: Option<i64>,
    journal: EntryWriter,
    dead_letters: Vec<DeadLetter>,
    dead_letter_bytes: usize,
    in_graph: VecDeque<Marker>,
    ready: VecDeque<Commit>,
    /// A snapshot goes out a few chunks with each commit, so that output keeps flowing.
    upload: Option<Upload>,
}

impl Checkpoints {
    pub fn add_dead_letter(&mut self, letter: DeadLetter) {
        self.dead_letter_bytes += letter.record.payload.as_ref().map_or(0, Vec::len);
        self.dead_letters.push(letter);
    }

    /// Counts a marker's entry in. `work` is how many rows have ever been computed.
    fn takes_snapshot(&mut self, policy: CheckpointPolicy, kind: MarkerKind, work: u64) -> bool {
        let since = &mut self.since_snapshot;
        since.journal_bytes += self.journal.len();
        since.entries += 1;
        let is_due = since.journal_bytes >= policy.min_journal_bytes.max(2 * since.snapshot_bytes)
            || since.entries >= MAX_ENTRIES
            || work - since.work_at_snapshot >= MAX_REPLAYED_ROWS;
        let is_busy = self.upload.is_some() || self.in_graph.iter().any(|marker| marker.open.is_some());
        let takes_one = kind == MarkerKind::Snapshot || (is_due && !is_busy);
        if takes_one {
            *since = SinceSnapshot {
                snapshot_bytes: since.snapshot_bytes,
                work_at_snapshot: work,
                ..SinceSnapshot::default()
            };
        }
        takes_one
    }
}

impl Task {
    /// Puts records in their open phases.
    pub(super) fn take_in(&mut self, stage: StageId, batch: PhasedBatch) {
        if self.options.checkpoints.is_some() {
            self.checkpoints.journal.add(stage, &batch);
            self.checkpoints.has_news = true;
        }
        self.stages[stage].open.add(batch);
    }

    fn output_rows(&self) -> usize {
        self.stages.iter().map(|stage| stage.output_rows()).sum()
    }

    pub(super) fn has_much_output(&self) -> bool {
        self.output_rows() >= MUCH_OUTPUT
    }

    /// Whether all reading must wait for a marker.
    pub fn is_full(&self) -> bool {
        let Checkpoints { journal, dead_letters, dead_letter_bytes, .. } = &self.checkpoints;
        let outbox_bytes = self.exchange.as_ref().map_or(0, |exchange| exchange.outbox_bytes());
        journal.len() + outbox_bytes + dead_letter_bytes >= MANY_BYTES || dead_letters.len() >= MUCH_OUTPUT
    }

    /// Whether a marker has yet to give its commit, or a snapshot needs more commits.
    pub fn is_checkpointing(&self) -> bool {
        let Checkpoints { in_graph, ready, upload, .. } = &self.checkpoints;
        !in_graph.is_empty() || !ready.is_empty() || upload.is_some()
    }

    /// `interval` is how often to commit. Sink records wait for only a tenth of it.
    pub fn is_marker_due(&self, now: i64, interval: i64) -> bool {
        let checkpoints = &self.checkpoints;
        if !checkpoints.in_graph.is_empty() || !checkpoints.ready.is_empty() {
            return false;
        }
        // The absolute value, so that a clock that was set back stops no commits.
        let waited = checkpoints.marked_at.map_or(i64::MAX, |at| (now - at).abs());
        let telling = self.exchange.as_ref().zip(self.report()).filter(|(exchange, report)| exchange.has_news(report));
        let has_news = checkpoints.has_news || self.output_rows() > 0 || !checkpoints.dead_letters.is_empty();
        let is_urgent = self.has_much_output()
            || self.is_full()
            || checkpoints.upload.is_some()
            || self.stages.iter().any(|stage| stage.has_unmarked_view())
            || telling.as_ref().is_some_and(|(exchange, _)| exchange.is_waiting_for_room());
        let has_sink_records = self.stages.iter().any(|stage| stage.has_unmarked_sink_records());
        let interval = if has_sink_records { interval / 10 } else { interval };
        is_urgent || waited >= if has_news || telling.is_some() { interval } else { HEARTBEAT.max(interval) }
    }

    pub(super) fn progress(&self) -> Progress {
        let exchange = self.exchange.as_ref().map(|exchange| exchange.progress());
        Progress { frontiers: self.frontiers(), reading: self.inputs.reading(), exchange }
    }

    fn open_phases(&self) -> EntryWriter {
        let mut writer = EntryWriter::default();
        for (id, stage) in self.stages.iter().enumerate() {
            stage.open.batches().iter().for_each(|batch| writer.add(id, batch));
        }
        writer
    }

    /// Cuts here: after the phases given to each graph, and after the records filed and received.
    pub fn mark(&mut self, kind: MarkerKind, now: i64) {
        if self.is_drained() || (self.has_input_ended && self.exchange.is_some()) {
            self.inputs.drained_to = self.first_open();
        }
        let work = || self.stages.iter().flat_map(|stage| stage.engine.counts().0).map(|tally| tally.computed).sum();
        let takes_snapshot =
            self.options.checkpoints.is_some_and(|policy| self.checkpoints.takes_snapshot(policy, kind, work()));
        let (progress, open) = (self.progress(), takes_snapshot.then(|| self.open_phases()));
        let outgoing = self.report().zip(self.exchange.as_mut()).map(|(report, exchange)| exchange.cut(report));
        let commit = Commit {
            dead_letters: std::mem::take(&mut self.checkpoints.dead_letters),
            first_read_at: self.checkpoints.first_read_at.take(),
            ..self.commit_of_offsets()
        };
        let checkpoints = &mut self.checkpoints;
        (checkpoints.marked_at, checkpoints.has_news, checkpoints.dead_letter_bytes) = (Some(now), false, 0);
        checkpoints.last_marker += 1;
        let (number, journal) = (checkpoints.last_marker, checkpoints.journal.take());
        checkpoints.in_graph.push_back(Marker { number, commit, journal, progress, outgoing, open });
        self.stages.iter_mut().for_each(|stage| stage.engine.mark(takes_snapshot));
    }

    /// Takes what has left the graphs, and makes a commit of each marker that has left them all.
    pub(super) fn collect(&mut self) {
        self.stages.iter_mut().for_each(|stage| stage.collect());
        while self.stages.iter().all(|stage| !stage.marked.is_empty())
            && let Some(Marker { number, mut commit, mut journal, mut progress, outgoing, open }) =
                self.checkpoints.in_graph.pop_front()
        {
            let (mut exported, mut state) = (Vec::new(), Vec::new());
            for (id, marked) in self.stages.iter_mut().filter_map(|stage| stage.marked.pop_front()).enumerate() {
                commit.views.extend(marked.views.into_iter().map(|view| (id, view)));
                commit.written.extend(marked.written);
                exported.extend(marked.exported);
                state.push(marked.state);
            }
            if let (Some(exchange), Some(outgoing), Some(stored)) =
                (&mut self.exchange, outgoing, &mut progress.exchange)
            {
                commit.messages = exchange.seal(outgoing, exported);
                stored.channels.iter_mut().zip(&exchange.channels).for_each(|(stored, now)| stored.sent = now.sent);
            }
            if let Some(policy) = self.options.checkpoints {
                commit.state = StateRecord::journal(self.layout, number, &journal.finish(&progress));
                if let Some(mut open) = open {
                    let upload = self.upload(number, open.finish(&progress), state);
                    self.checkpoints.since_snapshot.snapshot_bytes = upload.bytes;
                    (self.checkpoints.upload, commit.begins_snapshot) = (Some(upload), true);
                }
                if let Some(upload) = &mut self.checkpoints.upload {
                    commit.state.extend(upload.take(policy.chunks_per_commit));
                }
                if let Some(rest) = self.checkpoints.upload.take_if(|upload| !upload.has_chunks()) {
                    commit.state.extend(rest);
                    commit.ends_snapshot = true;
                }
            }
            self.checkpoints.ready.push_back(commit);
        }
    }

    fn upload(&self, marker: u64, open: Vec<u8>, state: Vec<Vec<Section>>) -> Upload {
        let attempt = self.options.checkpoints.map_or(0, |policy| policy.incarnation).wrapping_add(marker);
        let (layout, emit_from) = (self.layout, self.options.emit_from);
        let manifest = Manifest { attempt, marker, layout, emit_from, topology_bytes: 0, chunks: 0 };
        Upload::new(manifest, &self.plan.topology.text, open, state)
    }

    /// The snapshot with which a layout begins, and the rest of its commit. It has no journal entry, so nothing
    /// tells of the layout until its manifest is in.
    pub fn into_first_commit(mut self) -> (Upload, Commit) {
        let open = self.open_phases().finish(&self.progress());
        let state = self.stages.iter_mut().map(|stage| stage.save()).collect();
        let commit = Commit { begins_snapshot: true, ends_snapshot: true, ..self.commit_of_offsets() };
        (self.upload(self.checkpoints.last_marker, open, state), commit)
    }

    fn commit_of_offsets(&self) -> Commit {
        Commit {
            offsets: self.positions().map(|(topic, partition, offset)| (topic.into(), partition, offset)).collect(),
            exchange_offset: self.exchange.as_ref().map(|exchange| exchange.inbox.offsets().0),
            frontier: self.frontier(),
            ..Commit::default()
        }
    }

    pub fn take_commit(&mut self) -> Option<Commit> {
        self.checkpoints.ready.pop_front()
    }
}

#[cfg(test)]
impl Checkpoints {
    /// `marked` is the most markers that any stage has finished with.
    pub fn check_invariants(&self, marked: usize) {
        assert!(marked <= self.in_graph.len(), "a stage has finished with a marker that was never sent");
        let numbers = self.in_graph.iter().rev().map(|marker| marker.number);
        assert!(numbers.zip((0..=self.last_marker).rev()).all(|(number, expected)| number == expected));
        let payloads = self.dead_letters.iter().filter_map(|letter| letter.record.payload.as_ref());
        assert_eq!(self.dead_letter_bytes, payloads.map(Vec::len).sum::<usize>());
        assert!(self.upload.as_ref().is_none_or(Upload::has_chunks), "a snapshot's manifest goes with its last chunk");
    }
}
