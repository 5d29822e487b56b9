//! Times and durations.

use super::duration::{MILLISECOND, SECOND};
use serde::{Deserialize, Serialize};
use std::ops::{Add, Div, Mul, Sub};
use std::time::Duration;

/// A duration in nanoseconds, or a time as the duration since the Unix epoch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Nanos(pub i64);

impl Nanos {
    pub const MIN: Nanos = Nanos(i64::MIN);
    pub const ZERO: Nanos = Nanos(0);
    pub const MAX: Nanos = Nanos(i64::MAX);

    pub const fn from_secs(seconds: i64) -> Nanos {
        Nanos(seconds * SECOND)
    }

    pub const fn from_millis(millis: i64) -> Nanos {
        Nanos(millis * MILLISECOND)
    }

    /// Rounded towards zero.
    pub fn as_millis(self) -> i64 {
        self.0 / MILLISECOND
    }

    pub fn as_secs_f64(self) -> f64 {
        self.0 as f64 / SECOND as f64
    }

    /// As `as_secs_f64`, but the nearest float also for a time, which has more digits than a float holds.
    #[inline]
    pub fn epoch_seconds(self) -> f64 {
        if self.0 % 1000 == 0 {
            return (self.0 / 1000) as f64 / 1e6;
        }
        (self.0 / SECOND) as f64 + (self.0 % SECOND) as f64 / SECOND as f64
    }

    /// Zero if it is negative.
    pub fn to_duration(self) -> Duration {
        Duration::from_nanos(self.0.try_into().unwrap_or(0))
    }

    #[inline]
    pub fn saturating_add(self, other: Nanos) -> Nanos {
        Nanos(self.0.saturating_add(other.0))
    }

    #[inline]
    pub fn saturating_sub(self, other: Nanos) -> Nanos {
        Nanos(self.0.saturating_sub(other.0))
    }

    pub fn checked_add(self, other: Nanos) -> Option<Nanos> {
        self.0.checked_add(other.0).map(Nanos)
    }

    pub fn abs(self) -> Nanos {
        Nanos(self.0.saturating_abs())
    }
}

impl Add for Nanos {
    type Output = Nanos;

    fn add(self, other: Nanos) -> Nanos {
        Nanos(self.0 + other.0)
    }
}

impl Sub for Nanos {
    type Output = Nanos;

    fn sub(self, other: Nanos) -> Nanos {
        Nanos(self.0 - other.0)
    }
}

impl Mul<i64> for Nanos {
    type Output = Nanos;

    fn mul(self, factor: i64) -> Nanos {
        Nanos(self.0 * factor)
    }
}

impl Div<i64> for Nanos {
    type Output = Nanos;

    fn div(self, divisor: i64) -> Nanos {
        Nanos(self.0 / divisor)
    }
}
