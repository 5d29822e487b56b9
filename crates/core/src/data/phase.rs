//! Event time is cut into phases of one length.

use super::{Nanos, duration};
use serde::{Deserialize, Serialize};
use std::ops::{Add, Sub};

/// The number of a span of event time, counted from the Unix epoch. A count of phases is a plain `i64`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Phase(pub i64);

impl Phase {
    /// Before every phase that can run.
    pub const MIN: Phase = Phase(i64::MIN);
    /// After every phase that can run.
    pub const MAX: Phase = Phase(i64::MAX);

    #[inline]
    pub fn saturating_add(self, phases: i64) -> Phase {
        Phase(self.0.saturating_add(phases))
    }
}

impl Add<i64> for Phase {
    type Output = Phase;

    #[inline]
    fn add(self, phases: i64) -> Phase {
        Phase(self.0 + phases)
    }
}

impl Sub<i64> for Phase {
    type Output = Phase;

    #[inline]
    fn sub(self, phases: i64) -> Phase {
        Phase(self.0 - phases)
    }
}

impl Sub for Phase {
    type Output = i64;

    #[inline]
    fn sub(self, earlier: Phase) -> i64 {
        self.0 - earlier.0
    }
}

/// The span of event time that each phase has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PhaseLength(pub Nanos);

impl PhaseLength {
    pub fn parse(text: &str) -> Result<Self, String> {
        match duration::parse(text)? {
            Nanos(nanos) if nanos > 0 && nanos % duration::MILLISECOND == 0 => Ok(Self(Nanos(nanos))),
            _ => Err(format!("a phase is a whole number of milliseconds, at least one, and `{text}` is not")),
        }
    }

    #[inline]
    pub fn containing(self, time: Nanos) -> Phase {
        let Self(length) = self;
        Phase(time.0.div_euclid(length.0))
    }

    pub fn start(self, phase: Phase) -> Nanos {
        self.span(phase.0)
    }

    /// Unlike `start`, it is exact for phases that a drain runs beyond the year 2262.
    pub fn start_millis(self, phase: Phase) -> i64 {
        phase.0.saturating_mul(self.0.as_millis())
    }

    /// The first phase that does not start before `time`.
    pub fn first_from(self, time: Nanos) -> Phase {
        self.containing(time.saturating_sub(Nanos(1))) + 1
    }

    /// A window's length in phases, rounded up.
    pub fn count(self, window: Nanos) -> i64 {
        self.first_from(window).0
    }

    /// How long this many phases take.
    pub fn span(self, phases: i64) -> Nanos {
        let Self(length) = self;
        Nanos(phases.saturating_mul(length.0))
    }

    pub fn seconds(self) -> f64 {
        self.0.as_secs_f64()
    }
}
