//! What follows from all tasks' standings: how far time has come, how far each stage may run, and when to hold back.

use super::Exchange;
use crate::checkpoint::{Drain, InputTime, Standing, TopicId};
use crate::data::Phase;
use crate::data::duration::SECOND;
use crate::plan::stages::StageId;
use crate::time::OPEN_RECORDS_BUDGET;
use std::sync::Arc;

/// Records or rows of closed phases that a task may have on their way. They take a commit for each hop, and one
/// more until it hears that they have run.
const UNDERWAY_BUDGET: usize = 2 * OPEN_RECORDS_BUDGET;

impl Exchange {
    fn standings(&self) -> impl Iterator<Item = &Standing> {
        self.channels.iter().map(|channel| &channel.standing)
    }

    /// The first phase that some stage on some task has not run.
    pub fn done_to(&self) -> Phase {
        self.standings().flat_map(|standing| &standing.frontiers).copied().min().unwrap_or(Phase::MIN)
    }

    /// Raises the drain's ends to the greatest that any task has named, so that all come to have the same.
    /// Gives the partitions that are new to it.
    pub fn widen(&self, drain: &mut Arc<Drain>) -> Vec<(String, TopicId, i32)> {
        let mut added = Vec::new();
        for other in self.standings().filter_map(|standing| standing.drain.as_ref()) {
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
    /// Those that are idle or ended follow the group, as does a task that has none. Gives the group's time.
    pub fn promise(&mut self, time: InputTime, first_open: Option<Phase>, drain: Option<&Arc<Drain>>) -> InputTime {
        let length = self.staging.plan.topology.phase;
        let others = self.standings().enumerate().filter(|(task, _)| *task != self.task);
        let group = others.fold(time, |group, (_, other)| match (other.drain.as_ref(), drain) {
            (theirs, ours) if theirs == ours => group.and(other.time),
            // Neither end is one that the other has agreed to.
            (_, Some(_)) => group.and(InputTime::held_at(Phase::MIN)),
            (_, None) => group.and(InputTime::held_at(other.promised)),
        });
        let until = drain.and_then(|drain| drain.until);
        let own = first_open.unwrap_or(Phase::MIN).min(until.unwrap_or(Phase::MAX));
        self.promised = self.promised.max(own).max(group.closed_to(length, until));

        // Rounded, or an idle task would have news at every turn.
        let step = (length.0 / 4).min(SECOND);
        self.time = time;
        self.time.idle.iter_mut().for_each(|idle| idle.quiet_for -= idle.quiet_for.rem_euclid(step));
        self.settle_ledgers();
        group
    }

    pub fn settle_ledgers(&mut self) {
        let done_to = self.done_to();
        self.records.settle(self.promised, done_to);
        self.rows.iter_mut().for_each(|rows| rows.settle(Phase::MAX, done_to));
    }

    pub fn standing(&self, frontiers: Vec<Phase>, drain: Option<Arc<Drain>>) -> Standing {
        Standing { promised: self.promised, frontiers, time: self.time, drain }
    }

    /// The first phase for which something may still be sent to the stage.
    pub fn closed_to(&self, stage: StageId) -> Phase {
        let feeds = self.staging.feeds.iter().filter(|feed| feed.to == stage);
        let fed = feeds.flat_map(|feed| self.standings().map(|standing| standing.frontiers[feed.from]));
        let read = self.standings().map(|standing| standing.promised).filter(|_| self.staging.takes_sources(stage));
        fed.chain(read).min().unwrap_or(Phase::MIN)
    }

    /// Whether a partition with this first open phase may be read on. The one that the group waits for always may.
    pub fn has_room_for(&self, first_open: Phase) -> bool {
        let is_behind = first_open <= self.promised;
        first_open <= self.done_to()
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
        let time = self.standings().fold(InputTime::default(), |time, standing| time.and(standing.time));
        self.standings().all(|standing| standing.drain.as_ref() == Some(drain))
            && time.has_ended()
            && self.done_to() >= time.closed_to(self.staging.plan.topology.phase, drain.until)
    }

    /// A task that keeps the group from going on: one that is not in this task's drain, or else the last of all.
    pub fn laggard(&self, drain: Option<&Arc<Drain>>) -> Option<(usize, bool)> {
        if let Some(task) = self.standings().position(|standing| standing.drain.as_ref() != drain) {
            return Some((task, false));
        }
        let promised = || self.standings().map(|standing| standing.promised);
        let least = promised().min().filter(|&least| promised().any(|other| other > least))?;
        let holds =
            |standing: &Standing| standing.promised == least && standing.time.held_at.is_some_and(|at| at <= least);
        Some((self.standings().position(holds)?, true))
    }
}
