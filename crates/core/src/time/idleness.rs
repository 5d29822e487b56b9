//! Whether a partition is idle. Silence alone proves nothing: a frozen broker and an open transaction are
//! silent too. So only the broker's word that there is nothing more to read counts, and only while it is fresh.

use crate::data::duration::SECOND;

/// A broker that has not answered for this long is out of reach.
const FRESH_FOR: i64 = 2 * SECOND;

/// All its times are the clock's.
#[derive(Debug, Clone, Default)]
pub struct IdlenessDetector {
    /// From when to when the partition is known to have been fully read, without a break.
    known: Option<(i64, i64)>,
    last_record: Option<i64>,
}

impl IdlenessDetector {
    pub fn record_read(&mut self, now: i64) {
        *self = Self { known: None, last_record: Some(now) };
    }

    /// The broker was asked at `asked_at` where the partition ends.
    pub fn answered(&mut self, asked_at: i64, is_fully_read: bool) {
        let unbroken = self.known.or(self.last_record.map(|at| (at, at)));
        // After an outage the wait starts again, so that producers get the time to deliver what they held.
        let since = unbroken.filter(|&(_, until)| asked_at - until <= FRESH_FOR).map_or(asked_at, |(since, _)| since);
        *self = Self { known: is_fully_read.then_some((since, asked_at.max(since))), last_record: None };
    }

    /// If it is idle: the latest time at which that is certain.
    pub fn idle_as_of(&self, idle_after: Option<i64>, now: i64) -> Option<i64> {
        let (since, until) = self.known?;
        (until - since >= idle_after? && now - until <= FRESH_FOR).then_some(until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDLE_AFTER: Option<i64> = Some(3 * SECOND);

    fn quiet_through(seconds: i64) -> IdlenessDetector {
        let mut idleness = IdlenessDetector::default();
        idleness.record_read(0);
        for second in 1..=seconds {
            idleness.answered(second * SECOND, true);
        }
        idleness
    }

    #[test]
    fn it_takes_idle_after_of_confirmed_silence() {
        assert_eq!(quiet_through(2).idle_as_of(IDLE_AFTER, 3 * SECOND), None);
        assert_eq!(quiet_through(3).idle_as_of(IDLE_AFTER, 4 * SECOND), Some(3 * SECOND));
        assert_eq!(quiet_through(9).idle_as_of(None, 9 * SECOND), None);
    }

    #[test]
    fn a_backlog_or_an_outage_ends_it() {
        let mut idleness = quiet_through(5);
        idleness.answered(6 * SECOND, false);
        assert_eq!(idleness.idle_as_of(IDLE_AFTER, 6 * SECOND), None);

        let mut idleness = quiet_through(5);
        assert_eq!(idleness.idle_as_of(IDLE_AFTER, 8 * SECOND), None);
        for second in 60..=63 {
            idleness.answered(second * SECOND, true);
            assert_eq!(idleness.idle_as_of(IDLE_AFTER, second * SECOND).is_some(), second == 63);
        }
    }
}
