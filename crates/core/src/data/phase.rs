//! Event time is cut into phases of one length.

use super::duration;

/// The number of a span of event time, counted from the Unix epoch.
pub type Phase = i64;

/// `D`, in nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PhaseLength(pub i64);

impl PhaseLength {
    pub fn parse(text: &str) -> Result<Self, String> {
        match duration::parse(text)? {
            nanos if nanos > 0 && nanos % duration::MILLISECOND == 0 => Ok(Self(nanos)),
            _ => Err(format!("a phase is a whole number of milliseconds, at least one, and `{text}` is not")),
        }
    }

    #[inline]
    pub fn containing(self, time: i64) -> Phase {
        time.div_euclid(self.0)
    }

    pub fn start(self, phase: Phase) -> i64 {
        phase.saturating_mul(self.0)
    }

    pub fn start_millis(self, phase: Phase) -> i64 {
        phase.saturating_mul(self.0 / duration::MILLISECOND)
    }

    /// The first phase that does not start before `time`.
    pub fn first_from(self, time: i64) -> Phase {
        self.containing(time.saturating_sub(1)) + 1
    }

    /// A window's length in phases.
    pub fn count(self, window: i64) -> i64 {
        self.first_from(window)
    }

    pub fn seconds(self) -> f64 {
        self.0 as f64 / duration::SECOND as f64
    }
}
