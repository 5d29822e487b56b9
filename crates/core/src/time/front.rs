//! How far a partition has come, without the records that merely leap ahead of the rest.

use crate::data::Nanos;
use serde::{Deserialize, Serialize};

/// A longer step is a leap. It is either a stray, or the end of a quiet spell.
const MAX_STEP: Nanos = Nanos::from_secs(2);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Front {
    /// `Nanos::MIN` until there have been three records, like those in `recent` until there have been two.
    time: Nanos,
    /// Of the last two records, in order.
    recent: [Nanos; 2],
    /// The front has made no leap since it was here.
    dense_since: Nanos,
    has_been_quiet: bool,
}

impl Default for Front {
    fn default() -> Self {
        Self::at(Nanos::MIN)
    }
}

impl Front {
    pub fn at(time: Nanos) -> Self {
        Self { time, recent: [time; 2], dense_since: time, has_been_quiet: false }
    }

    /// A leap counts only once three records in a row have made it.
    #[inline]
    pub fn observe(&mut self, time: Nanos) {
        let [second_last, last] = self.recent;
        self.recent = [last, time];
        let within_a_step = self.time.saturating_add(MAX_STEP);
        if time <= within_a_step {
            self.time = self.time.max(time);
            return;
        }
        let reached_by_all = time.min(last).min(second_last);
        if reached_by_all > within_a_step {
            self.has_been_quiet = self.time > Nanos::MIN;
            self.dense_since = reached_by_all;
            self.time = reached_by_all;
            for time in [second_last, last, time] {
                if time <= self.time.saturating_add(MAX_STEP) {
                    self.time = self.time.max(time);
                }
            }
        }
    }

    #[inline]
    pub fn time(&self) -> Nanos {
        self.time
    }

    /// Also counts the last record if it leapt, since nothing has contradicted it yet.
    pub fn latest(&self) -> Nanos {
        self.time.max(self.recent[1])
    }

    /// Whether records have followed each other so closely, and for so long, that silence is more likely a stall than
    /// a quiet spell. A stall leaves no gap in event time, so it does not count against that.
    pub fn is_dense(&self) -> bool {
        let needed = Nanos::from_secs(if self.has_been_quiet { 60 } else { 3 });
        self.time.saturating_sub(self.dense_since) >= needed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(seconds: impl IntoIterator<Item = i64>) -> (i64, i64, bool) {
        let mut front = Front::default();
        for second in seconds {
            front.observe(Nanos::from_secs(second));
        }
        (front.time().as_millis() / 1000, front.latest().as_millis() / 1000, front.is_dense())
    }

    #[test]
    fn a_stray_counts_only_until_the_next_record() {
        assert_eq!(after([0, 1, 2, 2, 3, 900]), (3, 900, true));
        assert_eq!(after([0, 1, 2, 2, 3, 900, 901, 4]), (4, 4, true));
        assert_eq!(after([900, 0, 1, 2, 3]), (3, 3, true));
    }

    #[test]
    fn one_record_a_second_is_dense() {
        assert_eq!(after(0..6), (5, 5, true));
    }

    #[test]
    fn after_a_quiet_spell_it_takes_a_minute_to_be_dense_again() {
        assert_eq!(after([0, 10, 20, 30, 40]), (20, 40, false));
        assert_eq!(after((0..10).chain(20..80)), (79, 79, false));
        assert_eq!(after((0..10).chain(20..81)), (80, 80, true));
    }
}
