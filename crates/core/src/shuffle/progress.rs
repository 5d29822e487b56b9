//! What follows from all tasks' progress reports: how far time has come, how far each stage may run, and when to hold back.

use super::Exchange;
use crate::checkpoint::{CorrectionReport, CorrectionStep, Drain, InputTime, ProgressReport, TopicId};
use crate::data::{Nanos, Phase};
use crate::plan::stages::StageId;
use crate::time::{OPEN_RECORDS_BUDGET, closing};
use std::sync::Arc;

/// Records or rows of closed phases that a task may have on their way. They take a commit for each hop, and one
/// more until it hears that they have run.
const UNDERWAY_BUDGET: usize = 2 * OPEN_RECORDS_BUDGET;

impl Exchange {
    fn reports(&self) -> impl Iterator<Item = &ProgressReport> {
        self.channels.iter().map(|channel| &channel.report)
    }

    /// The first phase that some stage on some task has not run.
    pub fn done_to(&self) -> Phase {
        self.reports().flat_map(|report| &report.frontiers).copied().min().unwrap_or(Phase::MIN)
    }

    /// Raises the drain's ends to the greatest that any task has named, so that all come to have the same.
    /// Gives the partitions that are new to it.
    pub fn widen(&self, drain: &mut Arc<Drain>) -> Vec<(String, TopicId, i32)> {
        let mut added = Vec::new();
        for other in self.reports().filter_map(|report| report.drain.as_ref()) {
            for (partition, end) in &other.ends {
                if drain.ends.get(partition).is_none_or(|own| own < end) {
                    let before = Arc::make_mut(drain).ends.insert(partition.clone(), *end);
                    added.extend(before.is_none().then(|| partition.clone()));
                }
            }
        }
        added
    }

    /// Moves the promise on, given the task's own partitions: their `time`, and the first phase that any has open.
    /// Returns the group's time.
    pub fn promise(&mut self, time: InputTime, first_open: Option<Phase>, drain: Option<&Arc<Drain>>) -> InputTime {
        let length = self.physical.plan.topology.phase;
        let others = self.reports().enumerate().filter(|(task, _)| *task != self.task);
        let group = others.map(|(_, report)| InputTime::of_peer(report, drain)).fold(time, InputTime::and);
        let until = drain.and_then(|drain| drain.until);
        self.promised = self.promised.max(closing::promise(first_open, group, length, until));

        // Rounded, or an idle task would have news at every turn.
        let step = (length.0 / 4).min(Nanos::from_secs(1));
        self.time = time;
        if let Some(idle) = &mut self.time.idle {
            idle.quiet_for = step * idle.quiet_for.0.div_euclid(step.0);
        }
        group
    }

    pub fn settle_credits(&mut self) {
        let done_to = self.done_to();
        self.records.settle(self.promised, done_to);
        for rows in &mut self.rows {
            rows.settle(Phase::MAX, done_to);
        }
    }

    pub fn report(
        &self,
        frontiers: Vec<Phase>,
        drain: Option<Arc<Drain>>,
        correction: CorrectionReport,
        next_work: Phase,
    ) -> ProgressReport {
        ProgressReport { promised: self.promised, frontiers, time: self.time, drain, correction, next_work }
    }

    pub fn next_work_of_others(&self) -> Phase {
        let others = self.reports().enumerate().filter(|(task, _)| *task != self.task);
        others.map(|(_, report)| report.next_work).min().unwrap_or(Phase::MAX)
    }

    /// The first phase that would be open if this task's partitions alone held time back. `front` is the group's.
    pub fn furthest_closing(&self, front: Option<Nanos>) -> Phase {
        InputTime { front, ..self.time }.closed_to(self.physical.plan.topology.phase, None).max(self.promised)
    }

    /// Whether the report says what the last one did, but for a later time.
    pub fn has_only_time_passed(&self, report: &ProgressReport) -> bool {
        let timeless = |ProgressReport { time, correction, next_work, .. }: &ProgressReport| {
            let InputTime { held_at, idle, newest, front, sources_with_records, .. } = *time;
            let input = (held_at.is_some(), idle.is_some(), newest, front, sources_with_records);
            (input, correction.revision, correction.step, correction.has_overdue, *next_work)
        };
        self.told.as_ref().is_some_and(|told| timeless(told) == timeless(report) && told.drain == report.drain)
    }

    /// The first phase for which something may still be sent to the stage.
    pub fn closed_to(&self, stage: StageId) -> Phase {
        closing::stage_closed_to(&self.physical, stage, self.reports())
    }

    /// Whether a partition that holds time at this phase may be read on. The one that the group waits for always may.
    pub fn has_room_for(&self, held_at: Phase) -> bool {
        let is_behind = held_at <= self.promised;
        held_at <= self.done_to()
            || (self.records.closed() < UNDERWAY_BUDGET && (is_behind || self.records.open() < OPEN_RECORDS_BUDGET))
    }

    pub fn is_waiting_for_room(&self) -> bool {
        self.records.closed() >= UNDERWAY_BUDGET
    }

    /// The stage that is furthest behind always may, since all that it has sent has been run.
    pub fn may_run(&self, stage: StageId) -> bool {
        self.rows[stage].closed() < UNDERWAY_BUDGET
    }

    /// Whether every task has committed its part of the drain.
    pub fn is_drained(&self, drain: &Arc<Drain>) -> bool {
        let time = self.reports().fold(InputTime::default(), |time, report| time.and(report.time));
        let is_corrected = |CorrectionReport { step, has_overdue, .. }| {
            !has_overdue && matches!(step, CorrectionStep::Ready | CorrectionStep::Resting)
        };
        self.reports().all(|report| report.drain.as_ref() == Some(drain) && is_corrected(report.correction))
            && time.has_ended()
            && self.done_to() >= time.closed_to(self.physical.plan.topology.phase, drain.until)
    }

    /// A task that keeps the group from going on: one that is not in this task's drain, or else the last of all.
    pub fn watermark_holder(&self, drain: Option<&Arc<Drain>>) -> Option<(usize, bool)> {
        if let Some(task) = self.reports().position(|report| report.drain.as_ref() != drain) {
            return Some((task, false));
        }
        let promised = || self.reports().map(|report| report.promised);
        let least = promised().min().filter(|&least| promised().any(|other| other > least))?;
        let holds =
            |report: &ProgressReport| report.promised == least && report.time.held_at.is_some_and(|at| at <= least);
        Some((self.reports().position(holds)?, true))
    }
}
