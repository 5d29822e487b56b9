//! How far back a task can go, and which snapshots it keeps for that.

use crate::checkpoint::{Base, History, SnapshotPlace};
use crate::data::{Nanos, Phase};
use crate::task::CheckpointPolicy;

/// The reach moves on in about so many steps within its own length, and at most once a second.
const STEPS: i64 = 60;
/// There is room for so many snapshots beside the journal, so that a large state can be corrected too.
const SNAPSHOTS_KEPT: u64 = 8;

pub struct Reach {
    within: Nanos,
    max_bytes: u64,
    snapshot_bytes: u64,
    history: History,
    has_changed: bool,
    /// Time in which the task is stopped does not count, so a run can correct what the one before it did last.
    pub ran_for: Nanos,
    ticked_at: Option<Nanos>,
    /// All that were ever written, with the snapshots that were taken to shorten a replay.
    pub journal_bytes: u64,
}

impl Reach {
    pub fn new(policy: Option<CheckpointPolicy>) -> Self {
        Self {
            within: policy.map_or(Nanos::ZERO, |policy| policy.correct_within),
            max_bytes: policy.map_or(0, |policy| policy.max_history_bytes),
            snapshot_bytes: 0,
            history: History::default(),
            has_changed: false,
            ran_for: Nanos::ZERO,
            ticked_at: None,
            journal_bytes: 0,
        }
    }

    pub fn restore(&mut self, history: Option<History>, ran_for: Nanos, journal_bytes: u64) {
        if let Some(history) = history {
            self.history = history;
        }
        self.ran_for = ran_for;
        self.journal_bytes = journal_bytes;
    }

    /// Those of the last snapshot.
    pub fn note_snapshot_bytes(&mut self, bytes: usize) {
        self.snapshot_bytes = bytes as u64;
    }

    pub fn allows_corrections(&self) -> bool {
        self.within > Nanos::ZERO
    }

    pub fn tick(&mut self, now: Nanos, frontier: Phase, is_ageing: bool) {
        let passed = self.ticked_at.replace(now).map_or(Nanos::ZERO, |at| (now - at).max(Nanos::ZERO));
        if !is_ageing || !self.allows_corrections() {
            return;
        }
        self.ran_for = self.ran_for.saturating_add(passed);
        let History { ages, aged_to, .. } = &mut self.history;
        let step = (self.within / STEPS).max(Nanos::from_secs(1));
        if ages.back().is_none_or(|&(at, phase)| phase < frontier && self.ran_for.saturating_sub(at) >= step) {
            ages.push_back((self.ran_for, frontier));
            self.has_changed = true;
        }
        let has_expired = |&mut (at, _): &mut (Nanos, Phase)| self.ran_for.saturating_sub(at) > self.within;
        while let Some((_, phase)) = ages.pop_front_if(has_expired) {
            *aged_to = Some(phase);
            self.has_changed = true;
        }
    }

    /// The task would rather not go back before this phase. It can until all tasks have heard of that.
    pub fn earliest_phase(&self) -> Phase {
        if !self.allows_corrections() {
            return Phase::MAX;
        }
        let max_bytes = self.max_bytes.max(SNAPSHOTS_KEPT * self.snapshot_bytes);
        let by_size = self.first_base_within(max_bytes).unwrap_or_else(|| self.last_base());
        by_size.frontier.max(self.history.aged_to.unwrap_or(Phase::MIN))
    }

    /// The oldest comes first.
    pub fn bases(&self) -> &[Base] {
        &self.history.bases
    }

    pub fn first_base(&self) -> Base {
        self.history.bases.first().copied().unwrap_or(NO_BASE)
    }

    /// The first that no more than so many bytes of journal have followed.
    pub fn first_base_within(&self, max_bytes: u64) -> Option<Base> {
        let fits = |base: &&Base| self.journal_bytes.saturating_sub(base.journal_bytes) <= max_bytes;
        self.history.bases.iter().find(fits).copied()
    }

    /// The last that has not run this phase.
    pub fn base_for(&self, phase: Phase) -> Base {
        self.history.bases.iter().rfind(|base| base.frontier <= phase).copied().unwrap_or(NO_BASE)
    }

    pub fn last_base(&self) -> Base {
        self.history.bases.last().copied().unwrap_or(NO_BASE)
    }

    pub fn add_base(&mut self, base: Base) {
        self.history.bases.push(base);
        self.has_changed = true;
    }

    /// Drops the snapshots that have run phases from this one on.
    pub fn go_back_to(&mut self, phase: Phase) {
        let valid = self.history.bases.partition_point(|base| base.frontier <= phase);
        self.history.bases.truncate(valid.max(1));
        self.has_changed = true;
    }

    /// Drops the snapshots that only a correction from before this phase would need.
    pub fn release_before(&mut self, phase: Phase) {
        let needless = self.history.bases.partition_point(|base| base.frontier <= phase).saturating_sub(1);
        self.history.bases.drain(..needless);
        self.has_changed |= needless > 0;
    }

    /// For a journal entry.
    pub fn take_changed(&mut self) -> Option<History> {
        std::mem::take(&mut self.has_changed).then(|| self.history.clone())
    }

    /// For a snapshot. Whoever reads that knows that it was finished.
    pub fn history_with(&self, base: Base) -> History {
        let mut history = self.history.clone();
        history.bases.push(base);
        history
    }
}

/// For a task that stores nothing.
const NO_BASE: Base = Base {
    place: SnapshotPlace { marker: 0, offset: crate::data::Offset::ZERO },
    frontier: Phase::MAX,
    journal_bytes: 0,
};
