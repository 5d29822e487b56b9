//! The rule that closes a phase. One task and many follow the same one.
//!
//! 1. Each source in each partition holds time at some phase, unless it is idle or has ended (`reader.rs`).
//! 2. A task's time is that of all its partitions (`and`). A group's is that of all its tasks (`of_peer`).
//! 3. The phases before the least of those are closed. If all that has not ended is idle, time runs on by the clock.
//!    If all has ended, so has the phase of the newest record (`closed_to`).
//! 4. Among several tasks, each promises to send no more records for the phases that are closed for it (`promise`), and
//!    a stage may run what all who send to it have closed (`stage_closed_to`).

use crate::checkpoint::{Drain, Idle, InputTime, ProgressReport};
use crate::data::{Nanos, Phase, PhaseLength};
use crate::plan::stages::{PhysicalPlan, StageId};
use std::sync::Arc;

fn either<T>(a: Option<T>, b: Option<T>, both: impl FnOnce(T, T) -> T) -> Option<T> {
    match (a, b) {
        (Some(a), Some(b)) => Some(both(a, b)),
        (a, b) => a.or(b),
    }
}

impl InputTime {
    pub fn held_at(phase: Phase) -> Self {
        Self { held_at: Some(phase), ..Self::default() }
    }

    /// Sources beyond the 64th share bits. That only ends the wait for a first record early.
    pub fn note_records_of(&mut self, source: usize) {
        self.sources_with_records |= 1 << (source % 64);
    }

    pub fn has_records_of(&self, source: usize) -> bool {
        self.sources_with_records & 1 << (source % 64) != 0
    }

    /// Of another task, for a task that is in this drain.
    pub fn of_peer(report: &ProgressReport, drain: Option<&Arc<Drain>>) -> Self {
        match drain {
            _ if report.drain.as_ref() == drain => report.time,
            // Neither end is one that the other has agreed to.
            Some(_) => Self::held_at(Phase::MIN),
            None => Self::held_at(report.promised),
        }
    }

    pub fn and(self, other: Self) -> Self {
        let idle = |a: Idle, b: Idle| Idle {
            quiet_for: a.quiet_for.min(b.quiet_for),
            longest_wait: a.longest_wait.max(b.longest_wait),
        };
        Self {
            held_at: either(self.held_at, other.held_at, Phase::min),
            idle: either(self.idle, other.idle, idle),
            limit: either(self.limit, other.limit, Phase::min),
            newest: self.newest.max(other.newest),
            front: self.front.max(other.front),
            sources_with_records: self.sources_with_records | other.sources_with_records,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.held_at.is_none() && self.idle.is_none()
    }

    /// The first phase that is not closed.
    pub fn closed_to(&self, length: PhaseLength, until: Option<Phase>) -> Phase {
        let closed_to = match (self.held_at, self.idle) {
            (Some(held_at), _) => held_at,
            (None, Some(Idle { quiet_for, longest_wait })) => self.front.map_or(Phase::MIN, |front| {
                length.containing(front.saturating_add(quiet_for.saturating_sub(longest_wait).max(Nanos::ZERO)))
            }),
            (None, None) => self.newest.map_or(Phase::MIN, |newest| until.unwrap_or(length.containing(newest) + 1)),
        };
        closed_to.min(self.limit.unwrap_or(Phase::MAX)).min(until.unwrap_or(Phase::MAX))
    }
}

/// The first phase for which a task may still send records.
///
/// `first_open` is the first phase that any of its partitions has open, be that idle or ended. Such partitions follow
/// the group's time, as does a task that has none.
pub fn promise(first_open: Option<Phase>, group: InputTime, length: PhaseLength, until: Option<Phase>) -> Phase {
    let own = first_open.unwrap_or(Phase::MIN).min(until.unwrap_or(Phase::MAX));
    own.max(group.closed_to(length, until))
}

/// The first phase for which something may still be sent to a stage, given every task's last report.
pub fn stage_closed_to<'a>(
    physical: &PhysicalPlan,
    stage: StageId,
    reports: impl Iterator<Item = &'a ProgressReport>,
) -> Phase {
    let takes_sources = physical.takes_sources(stage);
    let closed_by = |report: &'a ProgressReport| {
        let edges = physical.shuffle_edges.iter().filter(move |edge| edge.to == stage);
        edges.map(|edge| report.frontiers[edge.from]).chain(takes_sources.then_some(report.promised))
    };
    reports.flat_map(closed_by).min().unwrap_or(Phase::MIN)
}
