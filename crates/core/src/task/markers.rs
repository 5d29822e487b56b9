//! When a task sends a marker, and what it takes from each of its parts for that.

use super::checkpoint::{Cut, MANY_BYTES, MUCH_OUTPUT, SnapshotCut};
use super::stage_run::StageRun;
use super::{Commit, MarkerKind, Task};
use crate::checkpoint::{EntryEnd, OVERDUE, Progress, ProgressReport, Upload};
use crate::data::Nanos;
use crate::shuffle::Exchange;

/// An idle task still commits, or Kafka would let its transactional id and its offsets expire.
const HEARTBEAT: Nanos = Nanos::from_secs(60);

/// Sink records tend to be followed by more. Those take the journal along, and should not find a commit in their way.
const AFTER_OUTPUT: Nanos = Nanos::from_millis(250);

impl Task {
    /// Whether all reading must wait for a marker.
    pub fn is_full(&self) -> bool {
        let outbox_bytes = self.exchange.as_ref().map_or(0, Exchange::outbox_bytes);
        self.checkpoints.unmarked_bytes() + outbox_bytes >= MANY_BYTES
            || self.checkpoints.unmarked_dead_letters() >= MUCH_OUTPUT
    }

    /// Whether a marker has yet to give its commit, or a snapshot or the backlog needs more commits.
    pub fn is_checkpointing(&self) -> bool {
        self.checkpoints.has_marker() || self.checkpoints.needs_more_commits()
    }

    /// `interval` is how often to commit. Sink records wait for only a tenth of it.
    pub fn is_marker_due(&self, now: Nanos, interval: Nanos) -> bool {
        if self.checkpoints.has_marker() {
            return false;
        }
        let has_messages = self.exchange.as_ref().zip(self.report()).is_some_and(|(exchange, report)| {
            exchange.has_news(&report) && !self.may_keep_silent(exchange, &report, now)
        });
        let is_urgent = self.stages.has_much_output()
            || self.is_full()
            || self.checkpoints.needs_more_commits()
            || self.stages.iter().any(StageRun::has_unmarked_view)
            || self.corrections.is_publishing()
            || (self.corrections.is_urgent() && (has_messages || self.stages.output_rows() > 0))
            || (has_messages && self.exchange.as_ref().is_some_and(Exchange::is_waiting_for_room));
        let longest_wait = if self.stages.iter().any(StageRun::has_unmarked_sink_records) {
            interval / 10
        } else if has_messages || self.stages.output_rows() > 0 {
            interval
        } else if self.checkpoints.has_unmarked_progress() {
            if self.checkpoints.has_just_written() { interval.max(AFTER_OUTPUT) } else { interval }
        } else {
            HEARTBEAT.max(interval)
        };
        is_urgent || self.checkpoints.time_since_marker(now) >= longest_wait
    }

    /// Cuts here: after the phases given to each graph, and after the records read and received.
    pub fn mark(&mut self, kind: MarkerKind, now: Nanos) {
        // A snapshot in a correction would count only once that has ended.
        self.mark_with(kind, !self.corrections.is_correcting(), now);
    }

    /// The marker after which the task stops. It takes a snapshot, unless that would take long or memory is short.
    pub fn mark_last(&mut self, now: Nanos) {
        let skips_snapshot = self.is_memory_short() || (self.checkpoints.has_large_state() && !self.is_drained());
        if skips_snapshot {
            self.checkpoints.give_up_snapshots();
        }
        self.mark_with(MarkerKind::Snapshot, !skips_snapshot && !self.corrections.is_correcting(), now);
    }

    pub(super) fn mark_with(&mut self, kind: MarkerKind, allows_snapshot: bool, now: Nanos) {
        if self.is_drained() || (self.has_input_ended && self.exchange.is_some()) {
            self.sources.inputs.drained_to = self.first_open();
        }
        // A migration writes snapshots of its own.
        let kind = (allows_snapshot && self.settles_at.is_none()).then_some(kind);
        let cause = self.checkpoints.takes_snapshot(kind, self.stages.time_computed());
        let saving = self.checkpoints.saving(cause.is_some());
        let cut = Cut {
            commit: self.commit_of_offsets(),
            end: self.entry_end(),
            is_correcting: self.corrections.is_correcting(),
            final_to: self.group_final_to(),
            saving,
            snapshot: cause.map(|cause| (self.snapshot_cut(), cause)),
            outgoing: self.report().zip(self.exchange.as_mut()).map(|(report, exchange)| exchange.cut(report)),
        };
        self.checkpoints.begin_marker(cut, now);
        self.corrections.marked();
        self.stages.mark(saving);
    }

    fn snapshot_cut(&mut self) -> SnapshotCut {
        let mut open = self.stages.open_phases();
        for batch in self.corrections.overdue.batches() {
            open.add(OVERDUE, &batch);
        }
        SnapshotCut { open, withdrawn: self.corrections.withdrawn(self.group_final_to()) }
    }

    fn entry_end(&self) -> EntryEnd {
        EntryEnd::new(self.progress(), self.sources.inputs.timeline.clone(), self.corrections.progress())
    }

    /// Takes what has left the graphs, and makes a commit of each marker that has left them all.
    pub(super) fn collect(&mut self) {
        while let Some(outputs) = self.stages.take_marked() {
            self.checkpoints.finish_marker(outputs, self.exchange.as_mut());
        }
    }

    pub fn take_commit(&mut self) -> Option<Commit> {
        self.checkpoints.take_commit()
    }

    /// The snapshot with which a layout begins, and the rest of its commit. It has no journal entry, so nothing
    /// tells of the layout until its manifest is in.
    pub fn into_first_commit(mut self) -> (Upload, Commit) {
        // Marker 0 tells a restore that nothing has ever been read.
        let marker = u64::from(self.layout.epoch > 0);
        let cut = self.snapshot_cut();
        let state = self.stages.iter_mut().map(StageRun::save).collect();
        let commit = Commit { begins_snapshot: true, ends_snapshot: true, ..self.commit_of_offsets() };
        (self.checkpoints.snapshot(marker, &self.entry_end(), cut, state).0, commit)
    }

    pub(super) fn progress(&self) -> Progress {
        let exchange = self.exchange.as_ref().map(Exchange::progress);
        Progress { frontiers: self.stages.frontiers(), reading: self.sources.inputs.reading(), exchange }
    }

    /// What it tells the other tasks, if there are any.
    fn report(&self) -> Option<ProgressReport> {
        Some(self.exchange.as_ref()?.report(
            self.frontiers_to_report(),
            self.sources.drain.clone(),
            self.correction_report(),
            self.next_work(),
        ))
    }

    fn commit_of_offsets(&self) -> Commit {
        Commit {
            offsets: self.positions().map(|(topic, partition, offset)| (topic.into(), partition, offset)).collect(),
            exchange_offset: self.exchange.as_ref().map(|exchange| exchange.inbox.offsets().0),
            frontier: self.frontier(),
            ..Commit::default()
        }
    }
}
