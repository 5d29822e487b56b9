//! Keeps an idle group quiet.
//!
//! Among several tasks, time moves only by their reports, and each report is a commit. While no task has a record or a
//! timer for the phases that are about to close, nothing depends on that. So they report rarely, and all at one moment,
//! which lets an instance's tasks share a transaction. Resting can only delay a phase, and never closes one.

use super::Task;
use super::stage_run::StageRun;
use crate::checkpoint::ProgressReport;
use crate::data::{Nanos, Phase};
use crate::shuffle::Exchange;

/// A task rests once it has had nothing in sight for this long.
const CALM_FOR: Nanos = Nanos::from_secs(3);
/// It wakes this long before a timer is due, so that time has caught up by then.
const WAKE_AHEAD: Nanos = Nanos::from_secs(3);
/// A round of reports takes a few requests for each task, so larger groups have fewer rounds.
const PERIOD_PER_TASK: Nanos = Nanos::from_secs(5);
pub const MAX_REST: Nanos = Nanos::from_secs(40);

impl Task {
    /// It has nothing to do in any phase before this one.
    pub(super) fn next_work(&self) -> Phase {
        self.stages.iter().map(StageRun::next_work).min().unwrap_or(Phase::MAX)
    }

    /// After each look at the partitions.
    pub(super) fn note_calm(&mut self, now: Nanos) {
        // Its own marker keeps a graph busy, and is no work.
        let Some(exchange) = self.exchange.as_ref().filter(|_| !self.checkpoints.has_marker()) else { return };
        let length = self.plan.topology.phase;
        let in_sight = exchange.furthest_closing(self.group_time.front).saturating_add(length.count(WAKE_AHEAD));
        let is_calm = self.next_work().min(exchange.next_work_of_others()) > in_sight
            && self.sources.drain.is_none()
            && exchange.outbox_bytes() == 0
            && !self.checkpoints.has_unmarked_progress()
            && self.corrections.is_at_rest();
        self.calm_since = is_calm.then(|| self.calm_since.map_or(now, |since| since.min(now)));
    }

    /// Whether a report that differs from the last can wait.
    pub(super) fn may_keep_silent(&self, exchange: &Exchange, report: &ProgressReport, now: Nanos) -> bool {
        let period = (PERIOD_PER_TASK * self.layout.tasks as i64).min(MAX_REST);
        self.calm_since.is_some_and(|since| now - since >= CALM_FOR)
            && exchange.has_only_time_passed(report)
            && !self.checkpoints.is_in_new_period(now, period)
    }
}
