//! Turns markers into commits.
//!
//! A marker cuts between two phases. The records taken before it, the offsets and the dead letters are taken
//! when it enters the graph; the sink records, and the state if a snapshot is due, when it leaves. Most
//! commits store only a journal entry, so their size follows the input and not the state.

use super::backlog::{Backlog, MAX_COMMIT_ROWS};
use super::correction::Reach;
use super::moved::Written;
use super::snapshot_schedule::{SinceSnapshot, SnapshotCause};
use super::stage_run::StageOutput;
use super::{DeadLetter, TaskOptions};
use crate::checkpoint::{
    Base, EntryEnd, EntryOutline, EntryWriter, Layout, MAX_PART_BYTES, Manifest, OutputDigest, Rewind, Section,
    SnapshotPlace, StateRecord, Upload, Withdrawn,
};
use crate::data::{Nanos, Offset, Phase, PhasedBatch};
use crate::dataflow::{Saving, SinkBatch, View};
use crate::plan::stages::{PhysicalPlan, StageId};
use crate::shuffle::{Exchange, Outgoing};
use std::collections::VecDeque;
use std::sync::Arc;

/// Sink records or dead letters that call for a marker at once, and stop more from being made meanwhile.
pub const MUCH_OUTPUT: usize = 50_000;
/// Bytes of journal, messages and dead letters that call for a marker at once, and stop all reading meanwhile.
pub const MANY_BYTES: usize = 4 << 20;
/// A snapshot of more takes too long for a stop to wait for it.
const MAX_LAST_SNAPSHOT_BYTES: usize = 64 << 20;

#[derive(Debug, Clone, Copy)]
pub struct CheckpointPolicy {
    /// A journal smaller than this is never worth a snapshot, however small the state.
    pub min_journal_bytes: usize,
    /// A restore computes again all that was computed since the snapshot. So one is due after this much.
    pub max_replay: Nanos,
    /// About how much of a snapshot is saved and sent with one commit.
    pub slice_bytes: usize,
    /// Different for every task that is ever started, to name its snapshots.
    pub incarnation: u64,
    /// A correction reaches back through this much running time. Zero allows none.
    pub correct_within: Nanos,
    /// And through this much journal.
    pub max_history_bytes: u64,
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
    /// Once this is in, the task needs nothing from before this offset of its state partition.
    pub state_offset: Option<Offset>,
    pub begins_snapshot: bool,
    pub ends_snapshot: bool,
}

/// What is taken from the rest of a task as a marker enters its graphs.
pub struct Cut {
    /// With the offsets, and nothing else yet.
    pub commit: Commit,
    /// With nothing written yet.
    pub end: EntryEnd,
    pub outgoing: Option<Outgoing>,
    pub is_correcting: bool,
    pub saving: Option<Saving>,
    /// No correction will go back before this phase.
    pub final_to: Phase,
    pub snapshot: Option<(SnapshotCut, SnapshotCause)>,
}

/// What a snapshot holds besides the state of the graphs.
pub struct SnapshotCut {
    pub open: EntryWriter,
    pub withdrawn: Vec<Withdrawn>,
}

/// A marker that is still in some stage's graph.
struct Marker {
    number: u64,
    journal: EntryWriter,
    cut: Cut,
    corrected: Option<Vec<SinkBatch>>,
}

/// A snapshot that is going out, a slice with each commit, so that output keeps flowing.
struct OngoingSnapshot {
    upload: Upload,
    base: Base,
    cause: SnapshotCause,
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
    ongoing: Option<OngoingSnapshot>,
    written: Written,
    has_just_written: bool,
    /// As of the last marker that has left the graphs.
    is_correcting: bool,
    pub reach: Reach,
    /// The state partition ends no earlier than this.
    pub state_end: Offset,
}

/// What has come in since the last marker.
#[derive(Default)]
struct Unmarked {
    has_progress: bool,
    first_read_at: Option<Nanos>,
    dead_letters: Vec<DeadLetter>,
    dead_letter_bytes: usize,
    journal: EntryWriter,
    rewind: Option<Rewind>,
    /// The outcome of a correction.
    corrected: Option<Vec<SinkBatch>>,
    withdrawn: Vec<Withdrawn>,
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
            ongoing: None,
            written: Written::default(),
            has_just_written: false,
            is_correcting: false,
            reach: Reach::new(options.checkpoints),
            state_end: Offset::ZERO,
        }
    }

    /// Goes on from this marker.
    pub fn resume(&mut self, marker: u64, since_snapshot: SinceSnapshot) {
        self.last_marker = marker;
        self.reach.note_snapshot_bytes(since_snapshot.snapshot_bytes);
        self.since_snapshot = since_snapshot;
    }

    pub fn last_marker(&self) -> u64 {
        self.last_marker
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

    pub fn unmarked_batches(&self) -> usize {
        self.unmarked.journal.batches()
    }

    pub fn note_rewind(&mut self, rewind: Rewind) {
        self.unmarked.rewind = Some(rewind);
    }

    /// The stages must run no further phase before the next marker.
    pub fn note_corrected(&mut self, written: Vec<SinkBatch>, withdrawn: Vec<Withdrawn>) {
        self.unmarked.corrected = Some(written);
        self.unmarked.withdrawn = withdrawn;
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

    /// Whether the last commit had sink records.
    pub fn has_just_written(&self) -> bool {
        self.has_just_written
    }

    pub fn has_backlog(&self) -> bool {
        self.backlog.rows() > 0
    }

    /// Whether a snapshot or the backlog needs more commits.
    pub fn needs_more_commits(&self) -> bool {
        let has_more = |OngoingSnapshot { upload, .. }: &OngoingSnapshot| upload.has_chunks() || upload.is_partial;
        self.ongoing.as_ref().is_some_and(has_more) || self.has_backlog()
    }

    pub fn has_large_state(&self) -> bool {
        let so_far = self.ongoing.as_ref().map_or(0, |ongoing| ongoing.upload.bytes);
        self.since_snapshot.snapshot_bytes.max(so_far) > MAX_LAST_SNAPSHOT_BYTES
    }

    /// For a task that is stopping. What has been sent of a snapshot is then as if the task had crashed.
    pub fn give_up_snapshots(&mut self) {
        self.ongoing = None;
        for marker in &mut self.in_graph {
            marker.cut.snapshot = None;
        }
    }

    /// Whether the clock has passed a multiple of `period` since the last marker.
    pub fn is_in_new_period(&self, now: Nanos, period: Nanos) -> bool {
        self.marked_at.is_none_or(|at| at.0.div_euclid(period.0) != now.0.div_euclid(period.0))
    }

    /// The absolute value, so that a clock that was set back stops no commits.
    pub fn time_since_marker(&self, now: Nanos) -> Nanos {
        self.marked_at.map_or(Nanos::MAX, |at| (now - at).abs())
    }

    /// Whether a snapshot with this many bytes of open phases would spare restores enough of the journal.
    pub fn is_base_too_old(&self, open_bytes: usize) -> bool {
        let journal_bytes = self.reach.journal_bytes.saturating_sub(self.reach.last_base().journal_bytes);
        let worth =
            |policy: CheckpointPolicy| policy.min_journal_bytes + 2 * self.since_snapshot.snapshot_bytes + open_bytes;
        self.policy.is_some_and(|policy| journal_bytes >= worth(policy) as u64)
    }

    /// Counts the next marker's entry in, and decides whether it takes a snapshot. Without a `kind` it takes none.
    /// `computed` is how long the graphs have ever been at work.
    pub fn takes_snapshot(&mut self, kind: Option<MarkerKind>, computed: Nanos) -> Option<SnapshotCause> {
        let policy = self.policy?;
        self.since_snapshot.add_entry(self.unmarked.journal.len());
        let is_busy = self.ongoing.is_some() || self.in_graph.iter().any(|marker| marker.cut.snapshot.is_some());
        let cause = match kind? {
            MarkerKind::Snapshot => SnapshotCause::Asked,
            MarkerKind::Routine => self.since_snapshot.due(&policy, computed).filter(|_| !is_busy)?,
        };
        self.since_snapshot.begin_anew(computed);
        Some(cause)
    }

    /// What the next marker is to ask of the graphs.
    pub fn saving(&self, takes_snapshot: bool) -> Option<Saving> {
        let slice_bytes = self.policy?.slice_bytes;
        if takes_snapshot {
            return Some(Saving::FirstSlice(slice_bytes));
        }
        // Behind a marker that begins another snapshot, a slice would be of that one.
        let is_superseded = self.in_graph.iter().any(|marker| marker.cut.snapshot.is_some());
        let upload = &self.ongoing.as_ref().filter(|_| !is_superseded)?.upload;
        upload.is_partial.then(|| Saving::NextSlice(slice_bytes.saturating_sub(upload.waiting_bytes())))
    }

    /// A marker enters the graphs.
    pub fn begin_marker(&mut self, mut cut: Cut, now: Nanos) {
        self.written.thin_group_offsets(&mut cut.commit.offsets, now);
        let unmarked = &mut self.unmarked;
        cut.commit.dead_letters = std::mem::take(&mut unmarked.dead_letters);
        cut.commit.first_read_at = unmarked.first_read_at.take();
        cut.end.rewind = unmarked.rewind.take();
        cut.end.withdrawn = std::mem::take(&mut unmarked.withdrawn);
        unmarked.has_progress = false;
        unmarked.dead_letter_bytes = 0;
        self.marked_at = Some(now);
        self.last_marker += 1;
        let corrected = unmarked.corrected.take();
        self.in_graph.push_back(Marker { number: self.last_marker, journal: unmarked.journal.take(), cut, corrected });
    }

    /// The oldest marker has left every graph, and becomes a commit. `outputs` are by stage.
    pub fn finish_marker(&mut self, outputs: Vec<StageOutput>, exchange: Option<&mut Exchange>) {
        let Some(Marker { number, mut journal, cut, corrected }) = self.in_graph.pop_front() else { return };
        let Cut { mut commit, mut end, outgoing, is_correcting, saving, final_to, snapshot } = cut;
        let ends_correction = corrected.is_some();
        commit.written = corrected.unwrap_or_default();
        let mut exported = Vec::new();
        let mut state = Vec::new();
        let is_partial = outputs.iter().any(|output| output.state.is_partial);
        for (stage, output) in outputs.into_iter().enumerate() {
            commit.views.extend(output.views.into_iter().map(|view| (stage, view)));
            commit.written.extend(output.written);
            exported.extend(output.exported);
            state.push(output.state.sections);
        }
        let can_be_replayed = self.policy.is_some() && !is_correcting && !ends_correction;
        end.digest = can_be_replayed.then(|| OutputDigest::of(&commit.written, &exported));
        self.pass_through_backlog(&mut commit);
        end.backlog_rows = self.backlog.rows();
        end.owed = self.backlog.batches().filter(|_| ends_correction).cloned().collect();
        if let (Some(exchange), Some(outgoing), Some(stored)) = (exchange, outgoing, &mut end.progress.exchange) {
            commit.messages = exchange.seal(outgoing, exported, &end.timeline);
            for (stored, channel) in stored.channels.iter_mut().zip(&exchange.channels) {
                stored.sent = channel.sent;
            }
        }
        if let Some(policy) = self.policy {
            self.is_correcting = is_correcting;
            self.reach.journal_bytes = self.reach.journal_bytes.saturating_add(journal.len() as u64);
            if let Some(Rewind { to, .. }) = end.rewind {
                self.ongoing = None;
                self.reach.go_back_to(to);
            }
            if let Some((snapshot, cause)) = snapshot {
                let (mut upload, base) = self.snapshot(number, &end, snapshot, state);
                upload.is_partial = is_partial;
                self.ongoing = Some(OngoingSnapshot { upload, base, cause });
                commit.begins_snapshot = true;
            } else if let (Some(Saving::NextSlice(_)), Some(OngoingSnapshot { upload, .. })) =
                (saving, &mut self.ongoing)
            {
                upload.add(state);
                upload.is_partial = is_partial;
            }
            self.continue_upload(&mut commit, policy.slice_bytes.div_ceil(MAX_PART_BYTES) + 1);
            self.reach.release_before(final_to);
            commit.state_offset = Some(self.reach.first_base().place.offset);
            commit.state.splice(..0, self.entry(number, &mut journal, end));
        }
        self.has_just_written = !commit.written.is_empty();
        self.ready.push_back(commit);
    }

    fn entry(&mut self, marker: u64, journal: &mut EntryWriter, mut end: EntryEnd) -> Vec<StateRecord> {
        self.written.thin_reading(&mut end.progress.reading);
        let outline = EntryOutline {
            base: self.reach.last_base().place,
            rewound_to: end.rewind.as_ref().map(|rewind| rewind.to),
            is_correcting: self.is_correcting,
            lacks_offsets: end.progress.reading.is_partial,
        };
        let Reach { ran_for, journal_bytes, .. } = self.reach;
        let end = EntryEnd { ran_for, journal_bytes, history: self.reach.take_changed(), ..end };
        let bytes = journal.finish(&end);
        self.written.note_entry(bytes.len());
        StateRecord::journal(self.layout, marker, outline, &bytes)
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
        if let Some(OngoingSnapshot { upload, .. }) = &mut self.ongoing {
            commit.state.extend(std::iter::from_fn(|| upload.has_chunks().then(|| upload.next())?).take(chunks));
        }
        // A restore starts from the manifest. Only from earlier could it find the backlog, or a correction's old output.
        let may_end = !self.needs_more_commits() && !self.is_correcting;
        let Some(OngoingSnapshot { upload, mut base, cause }) = self.ongoing.take_if(|_| may_end) else { return };
        self.since_snapshot.snapshot_bytes = upload.bytes;
        self.reach.note_snapshot_bytes(upload.bytes);
        // Any other is small beside its journal. These could fill the topic, so they count as part of it.
        if cause == SnapshotCause::ReplayTime {
            self.reach.journal_bytes = self.reach.journal_bytes.saturating_add(upload.bytes as u64);
            base.journal_bytes = base.journal_bytes.saturating_add(upload.bytes as u64);
        }
        commit.state.extend(upload);
        commit.ends_snapshot = true;
        self.reach.add_base(base);
    }

    /// `at` is the end of the marker's entry, and `state` is by stage.
    pub fn snapshot(&self, marker: u64, at: &EntryEnd, cut: SnapshotCut, state: Vec<Vec<Section>>) -> (Upload, Base) {
        let SnapshotCut { mut open, withdrawn } = cut;
        let Reach { ran_for, journal_bytes, .. } = self.reach;
        let frontier = at.progress.frontiers.iter().copied().max().unwrap_or(Phase::MIN);
        let base = Base { place: SnapshotPlace { marker, offset: self.state_end }, frontier, journal_bytes };
        let end = EntryEnd {
            withdrawn,
            ran_for,
            journal_bytes,
            history: Some(self.reach.history_with(base)),
            ..EntryEnd::new(at.progress.clone(), at.timeline.clone(), at.correction)
        };
        let attempt = self.policy.map_or(0, |policy| policy.incarnation).wrapping_add(marker);
        let Self { layout, emit_from, .. } = *self;
        let manifest = Manifest { attempt, marker, layout, emit_from, topology_bytes: 0, chunks: 0 };
        (Upload::new(manifest, &self.physical, open.finish(&end), state), base)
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
        let has_manifest_due = self.ongoing.is_some() && !self.needs_more_commits();
        assert!(!has_manifest_due || self.is_correcting, "a manifest is held back");
    }
}
