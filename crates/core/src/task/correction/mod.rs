//! Corrections: when records come for phases that have run, the group goes back and runs those phases again.
//!
//! 1. Such *overdue* records wait with the task that read them.
//! 2. All tasks pause, and agree on the phase to go back to (`shuffle/revisions.rs`).
//! 3. Each notes that in its journal, drops the rows that it had from other stages, and lets its overdue records in.
//! 4. Once that is committed it restores its stages, as after a crash. A restore stops at the phase that was noted.
//! 5. The stages run up to their old frontiers, each beside a copy that has the old input (`rerun.rs`).
//! 6. What differs between the two is written (`difference.rs`), and time goes on.
//!
//! So a fault at any step leaves nothing but what a restore can take up.

mod difference;
mod reach;
mod rerun;

pub use difference::Difference;
pub use reach::Reach;
pub use rerun::Rerun;

use super::{MarkerKind, Task};
use crate::checkpoint::{
    CorrectionProgress, CorrectionReport, CorrectionStep, Rewind, SnapshotPlace, StateRecord, Withdrawn,
};
use crate::data::{Nanos, Phase, PhasedBatch};
use crate::plan::stages::StageId;
use crate::time::OpenPhases;
use foldhash::HashMap;

/// Overdue records mostly come in bursts, and one correction should take a whole burst.
const GATHER_FOR: Nanos = Nanos::from_millis(250);
/// With this much overdue, nothing more is read until the next correction.
const MAX_OVERDUE_BYTES: usize = 256 << 20;
/// How many times as long as a correction took the next must wait. That keeps them to a fifth of the time.
const REST_FACTOR: i64 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Idle,
    /// It starts no phase, and waits until all output of earlier ones is in a commit.
    Pausing,
    /// With the phase that it asks the others to go back to.
    Paused(Phase),
    /// The journal has gone back, and the stages have yet to.
    Rewinding,
    Rerunning,
    /// The difference waits for a marker.
    Publishing,
}

/// What a task's driver must read for it to go back.
#[derive(Debug, Clone)]
pub struct Recall {
    pub base: SnapshotPlace,
    /// That of the last journal entry which is wanted.
    pub last_marker: u64,
    /// In a migration: the task's state records that are not in Kafka.
    pub uncommitted: Vec<StateRecord>,
    /// In a migration: the first phase not to run.
    pub stop_at: Option<Phase>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct CorrectionCounts {
    pub finished: u64,
    /// From going back to having the difference.
    pub took: Nanos,
    /// That wait for the next.
    pub overdue_records: usize,
}

pub(super) struct Corrections {
    state: State,
    revision: u64,
    rewound_to: Phase,
    /// A record for an earlier phase is late.
    final_to: Phase,
    /// As in `CorrectionProgress`.
    written_to: Phase,
    pub overdue: OpenPhases,
    /// By sink and identity, each with its phase.
    withdrawn: HashMap<(usize, u64), Phase>,
    /// While rewinding: what has come in since the last marker, and so is not among what the stages are restored from.
    unmarked: Vec<(StageId, PhasedBatch)>,
    /// These three are by the clock.
    overdue_since: Option<Nanos>,
    began_at: Option<Nanos>,
    rests_until: Option<Nanos>,
    counts: CorrectionCounts,
}

impl Corrections {
    pub fn new(frontier: Phase) -> Self {
        let CorrectionProgress { revision, rewound_to, final_to, written_to, .. } = CorrectionProgress::first(frontier);
        Self {
            state: State::Idle,
            revision,
            rewound_to,
            final_to,
            written_to,
            overdue: OpenPhases::default(),
            withdrawn: HashMap::default(),
            unmarked: Vec::new(),
            overdue_since: None,
            began_at: None,
            rests_until: None,
            counts: CorrectionCounts::default(),
        }
    }

    pub fn progress(&self) -> CorrectionProgress {
        let paused_for = if let State::Paused(phase) = self.state { Some(phase) } else { None };
        let Self { revision, rewound_to, final_to, written_to, .. } = *self;
        CorrectionProgress { revision, rewound_to, paused_for, final_to, written_to }
    }

    pub fn restore(&mut self, progress: CorrectionProgress, withdrawn: Vec<Withdrawn>, is_correcting: bool) {
        self.state = match progress.paused_for {
            _ if is_correcting => State::Rerunning,
            Some(phase) => State::Paused(phase),
            None => State::Idle,
        };
        self.revision = progress.revision;
        self.rewound_to = progress.rewound_to;
        self.final_to = progress.final_to;
        self.written_to = progress.written_to;
        self.withdrawn.extend(withdrawn.into_iter().map(|record| ((record.sink, record.identity), record.phase)));
    }

    /// For a snapshot. It forgets those of phases that will not run again.
    pub fn withdrawn(&mut self, final_to: Phase) -> Vec<Withdrawn> {
        if self.state == State::Idle {
            self.withdrawn.retain(|_, phase| *phase >= final_to);
        }
        self.withdrawn.iter().map(|(&(sink, identity), &phase)| Withdrawn { sink, identity, phase }).collect()
    }

    pub fn counts(&self) -> CorrectionCounts {
        CorrectionCounts { overdue_records: self.overdue.records(), ..self.counts }
    }

    pub fn final_to(&self) -> Phase {
        self.final_to
    }

    /// Whether no correction is under way or called for.
    pub fn is_at_rest(&self) -> bool {
        self.state == State::Idle && self.overdue.records() == 0
    }

    pub fn is_full(&self) -> bool {
        self.overdue.bytes() >= MAX_OVERDUE_BYTES
    }

    pub fn is_rewinding(&self) -> bool {
        self.state == State::Rewinding
    }

    /// Whether the stages are behind what the sinks have been told.
    pub fn is_correcting(&self) -> bool {
        matches!(self.state, State::Rewinding | State::Rerunning)
    }

    pub fn may_run_phases(&self) -> bool {
        matches!(self.state, State::Idle | State::Rerunning)
    }

    /// Whether the others or the sinks wait for its next marker.
    pub fn is_urgent(&self) -> bool {
        self.state != State::Idle
    }

    pub fn is_publishing(&self) -> bool {
        self.state == State::Publishing
    }

    pub fn hold_for_restored_stages(&mut self, stage: StageId, batch: PhasedBatch) {
        self.unmarked.push((stage, batch));
    }

    /// In the round after a correction, whose clock counts all of that.
    fn begin_rest(&mut self, now: Nanos) {
        let has_ended = !self.is_correcting();
        if let Some(began_at) = self.began_at.take_if(|_| has_ended) {
            let took = (now - began_at).max(Nanos::ZERO);
            self.counts.took = self.counts.took + took;
            self.rests_until = Some(now + took * REST_FACTOR);
        }
    }

    pub fn marked(&mut self) {
        self.unmarked.clear();
        if self.state == State::Publishing {
            self.state = State::Idle;
        }
    }
}

impl Task {
    pub(super) fn correction_report(&self) -> CorrectionReport {
        let corrections = &self.corrections;
        let step = match corrections.state {
            State::Idle | State::Publishing if corrections.rests_until.or(corrections.began_at).is_some() => {
                CorrectionStep::Resting
            }
            State::Idle | State::Publishing | State::Pausing => CorrectionStep::Ready,
            State::Paused(phase) => CorrectionStep::Paused(phase),
            State::Rewinding | State::Rerunning => CorrectionStep::Correcting,
        };
        let asked_for = corrections.progress().paused_for.unwrap_or(Phase::MAX);
        CorrectionReport {
            revision: corrections.revision,
            step,
            has_overdue: corrections.overdue.records() > 0,
            reach: self.checkpoints.reach.earliest_phase(),
            final_to: corrections.final_to.min(self.first_overdue()).min(asked_for),
        }
    }

    /// No task will ever ask to go back before this phase.
    pub(super) fn group_final_to(&self) -> Phase {
        self.peers_corrections().map(|peer| peer.final_to).fold(self.correction_report().final_to, Phase::min)
    }

    fn peers_corrections(&self) -> impl Iterator<Item = CorrectionReport> {
        self.exchange.iter().flat_map(|exchange| exchange.peers_corrections())
    }

    /// The first phase that the overdue records can change.
    fn first_overdue(&self) -> Phase {
        let timeline = &self.sources.inputs.timeline;
        let first_affected = |first| timeline.first_affected(first, self.first_open(), self.plan.topology.phase);
        self.corrections.overdue.first().map_or(Phase::MAX, first_affected)
    }

    /// Takes the next steps that do not wait for anything.
    pub(super) fn correct(&mut self, now: Nanos) {
        self.age(now);
        self.corrections.begin_rest(now);
        if self.corrections.state == State::Idle && self.is_pause_due(now) {
            self.corrections.state = State::Pausing;
        }
        if self.may_pause() {
            let to = self.first_overdue().max(self.earliest_base());
            self.corrections.state = State::Paused(to);
            if self.exchange.is_none() {
                self.rewind(to);
            }
        }
        if self.corrections.is_correcting() {
            self.corrections.began_at.get_or_insert(now);
        }
        if self.may_publish() {
            self.publish();
        }
    }

    pub(super) fn has_correction_step_due(&self) -> bool {
        self.may_pause() || self.may_publish()
    }

    fn may_pause(&self) -> bool {
        self.corrections.state == State::Pausing
            && self.stages.have_rerun()
            && !self.stages.is_busy()
            && !self.checkpoints.has_marker()
            && !self.checkpoints.has_backlog()
    }

    fn may_publish(&self) -> bool {
        self.corrections.state == State::Rerunning && self.stages.have_rerun() && !self.stages.is_busy()
    }

    fn earliest_base(&self) -> Phase {
        self.checkpoints.reach.first_base().frontier
    }

    /// Lets go of the phases that some task can no longer go back to.
    fn age(&mut self, now: Nanos) {
        // What a drain has closed stays within reach until the next run has moved on.
        let is_ageing = !self.has_input_ended && self.frontier() > self.sources.inputs.drained_to;
        self.checkpoints.reach.tick(now, self.stages.least_frontier(), is_ageing);
        let reach =
            self.peers_corrections().map(|peer| peer.reach).fold(self.checkpoints.reach.earliest_phase(), Phase::max);
        self.corrections.final_to = self.corrections.final_to.max(reach.min(self.first_open()));
    }

    fn is_pause_due(&mut self, now: Nanos) -> bool {
        let has_nothing_else_to_do = self.has_input_ended || self.settles_at.is_some();
        let corrections = &mut self.corrections;
        corrections.rests_until.take_if(|until| now >= *until || has_nothing_else_to_do);
        let since = (corrections.overdue.records() > 0).then(|| corrections.overdue_since.unwrap_or(now));
        corrections.overdue_since = since;
        let has_gathered = since.is_some_and(|since| has_nothing_else_to_do || (now - since).abs() >= GATHER_FOR);
        let is_wanted = has_gathered && corrections.rests_until.is_none();

        let revision = corrections.revision;
        let steps = || self.peers_corrections().map(|peer| (peer.revision == revision).then_some(peer.step));
        steps().any(|step| matches!(step, Some(CorrectionStep::Paused(_))))
            || (is_wanted && steps().all(|step| step == Some(CorrectionStep::Ready)))
    }

    /// For after each message from another task.
    pub(super) fn follow_revisions(&mut self) {
        let Some(exchange) = &self.exchange else { return };
        if let Some(to) = exchange.agreed_rewind(self.corrections.revision) {
            self.rewind(to);
        }
        if let Some(exchange) = &mut self.exchange {
            exchange.outdate_reports(self.corrections.revision, self.corrections.rewound_to);
        }
    }

    fn rewind(&mut self, to: Phase) {
        let corrections = &mut self.corrections;
        corrections.state = State::Rewinding;
        corrections.revision = corrections.revision.saturating_add(1);
        corrections.rewound_to = to;
        corrections.overdue_since = None;
        let batches_before = self.checkpoints.unmarked_batches();
        self.checkpoints.note_rewind(Rewind { to, batches_before, timeline: self.sources.inputs.timeline.clone() });
        if let Some(exchange) = &mut self.exchange {
            exchange.forget_rows_sent();
        }
        for batch in corrections.overdue.take_from(to, |_| true).batches() {
            self.admit(batch);
        }
    }

    /// By stage: the first phase that it will run, which is an earlier one than its frontier while rewinding.
    pub(super) fn frontiers_to_report(&self) -> Vec<Phase> {
        let limit = if self.corrections.is_rewinding() { self.corrections.rewound_to } else { Phase::MAX };
        self.stages.iter().map(|stage| stage.frontier.min(limit)).collect()
    }

    pub fn is_rewinding(&self) -> bool {
        self.corrections.is_rewinding()
    }

    /// Once the entry that notes the rewind is committed.
    pub fn recall(&self) -> Recall {
        let base = self.checkpoints.reach.last_base().place;
        Recall { base, last_marker: self.checkpoints.last_marker(), uncommitted: Vec::new(), stop_at: None }
    }

    /// The first phase that it can go back to by reading no more than so many bytes of its state.
    pub(super) fn reach_within(&self, max_bytes: u64) -> Phase {
        let snapshot_bytes = self.checkpoints.since_snapshot().snapshot_bytes as u64;
        let base =
            max_bytes.checked_sub(snapshot_bytes).and_then(|left| self.checkpoints.reach.first_base_within(left));
        base.map_or(Phase::MAX, |base| base.frontier.max(self.corrections.final_to))
    }

    /// For its state as of a phase that is within its reach.
    pub(super) fn recall_of(&self, phase: Phase) -> Recall {
        Recall { base: self.checkpoints.reach.base_for(phase).place, stop_at: Some(phase), ..self.recall() }
    }

    /// Takes the stages of this same task, as it has been restored from what `recall` names.
    pub fn go_back(&mut self, restored: Task, now: Nanos) {
        self.stages.replace_with(restored.stages);
        self.corrections.state = State::Rerunning;
        for (stage, batch) in std::mem::take(&mut self.corrections.unmarked) {
            self.stages[stage].open.add(batch);
        }
        // Corrections that follow each other closely undo every snapshot of the present. One of this phase is safer.
        if self.checkpoints.is_base_too_old(self.stages.open_bytes()) {
            self.mark_with(MarkerKind::Snapshot, true, now);
        }
    }

    fn publish(&mut self) {
        let corrections = &mut self.corrections;
        let mut written = Vec::new();
        let mut withdrawn = Vec::new();
        for difference in self.stages.iter_mut().filter_map(|stage| stage.end_rerun()) {
            written.extend(difference.into_batches(&mut corrections.withdrawn, &mut withdrawn));
        }
        self.checkpoints.note_corrected(written, withdrawn);
        corrections.counts.finished += 1;
        corrections.state = State::Publishing;
    }
}
