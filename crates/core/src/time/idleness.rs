//! Whether a partition is idle. Silence alone proves nothing: a frozen broker and an open transaction are
//! silent too. So only the broker's word that there is nothing more to read counts, and only while it is fresh.

use crate::data::Nanos;

/// A broker that has not answered for this long is out of reach.
const FRESH_FOR: Nanos = Nanos::from_secs(2);

/// All its times are the clock's.
#[derive(Debug, Clone, Default)]
pub struct IdlenessDetector {
    /// From when to when the partition is known to have been fully read, without a break.
    known: Option<(Nanos, Nanos)>,
    last_record: Option<Nanos>,
}

impl IdlenessDetector {
    pub fn record_read(&mut self, now: Nanos) {
        *self = Self { known: None, last_record: Some(now) };
    }

    /// The broker was asked at `asked_at` where the partition ends.
    pub fn answered(&mut self, asked_at: Nanos, is_fully_read: bool) {
        let unbroken = self.known.or(self.last_record.map(|at| (at, at)));
        // After an outage the wait starts again, so that producers get the time to deliver what they held.
        let since = unbroken.filter(|&(_, until)| asked_at - until <= FRESH_FOR).map_or(asked_at, |(since, _)| since);
        *self = Self { known: is_fully_read.then_some((since, asked_at.max(since))), last_record: None };
    }

    /// If it is idle: the latest time at which that is certain.
    pub fn idle_as_of(&self, idle_after: Option<Nanos>, now: Nanos) -> Option<Nanos> {
        let (since, until) = self.known?;
        (until - since >= idle_after? && now - until <= FRESH_FOR).then_some(until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDLE_AFTER: Option<Nanos> = Some(Nanos::from_secs(3));

    fn quiet_through(seconds: i64) -> IdlenessDetector {
        let mut idleness = IdlenessDetector::default();
        idleness.record_read(Nanos::ZERO);
        for second in 1..=seconds {
            idleness.answered(Nanos::from_secs(second), true);
        }
        idleness
    }

    #[test]
    fn it_takes_idle_after_of_confirmed_silence() {
        assert_eq!(quiet_through(2).idle_as_of(IDLE_AFTER, Nanos::from_secs(3)), None);
        assert_eq!(quiet_through(3).idle_as_of(IDLE_AFTER, Nanos::from_secs(4)), Some(Nanos::from_secs(3)));
        assert_eq!(quiet_through(9).idle_as_of(None, Nanos::from_secs(9)), None);
    }

    #[test]
    fn a_backlog_or_an_outage_ends_it() {
        let mut idleness = quiet_through(5);
        idleness.answered(Nanos::from_secs(6), false);
        assert_eq!(idleness.idle_as_of(IDLE_AFTER, Nanos::from_secs(6)), None);

        let mut idleness = quiet_through(5);
        assert_eq!(idleness.idle_as_of(IDLE_AFTER, Nanos::from_secs(8)), None);
        for second in 60..=63 {
            idleness.answered(Nanos::from_secs(second), true);
            assert_eq!(idleness.idle_as_of(IDLE_AFTER, Nanos::from_secs(second)).is_some(), second == 63);
        }
    }
}
