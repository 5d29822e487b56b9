//! Keeps a warning that repeats from flooding the log.

use std::time::{Duration, Instant};

const WARN_EVERY: Duration = Duration::from_secs(10);

/// Lets something through the first time, and then now and again.
#[derive(Default)]
pub struct Throttle {
    opened_at: Option<Instant>,
}

impl Throttle {
    pub fn is_open(&mut self, now: Instant) -> bool {
        let is_open = self.opened_at.is_none_or(|last| now.saturating_duration_since(last) >= WARN_EVERY);
        if is_open {
            self.opened_at = Some(now);
        }
        is_open
    }
}
