//! From what partitions say of event time to the phases that are closed. One task and many follow the same rule.

use crate::checkpoint::{Idle, InputTime};
use crate::data::{Phase, PhaseLength};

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

    pub fn and(self, other: Self) -> Self {
        let idle = |a: Idle, b: Idle| Idle {
            quiet_for: a.quiet_for.min(b.quiet_for),
            longest_wait: a.longest_wait.max(b.longest_wait),
        };
        Self {
            held_at: either(self.held_at, other.held_at, Phase::min),
            idle: either(self.idle, other.idle, idle),
            newest: self.newest.max(other.newest),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.held_at.is_none() && self.idle.is_none()
    }

    /// The first phase that is not closed.
    pub fn closed_to(&self, length: PhaseLength, until: Option<Phase>) -> Phase {
        let closed_to = match (self.held_at, self.idle, self.newest) {
            (Some(held_at), ..) => held_at,
            (None, _, None) => Phase::MIN,
            (None, Some(Idle { quiet_for, longest_wait }), Some(newest)) => {
                length.containing(newest.saturating_add(quiet_for.saturating_sub(longest_wait).max(0)))
            }
            (None, None, Some(newest)) => until.unwrap_or(length.containing(newest) + 1),
        };
        closed_to.min(until.unwrap_or(Phase::MAX))
    }
}
