//! Up to when a partition has been read. Silence alone proves nothing: a frozen broker and an open transaction are
//! silent too. So only the broker's word on where it ends counts, and only while that is fresh.

use crate::data::{Nanos, Offset};

/// A broker that has not answered for this long is out of reach, or the task has fallen behind.
const FRESH_FOR: Nanos = Nanos::from_secs(2);

/// All its times are the clock's.
#[derive(Debug, Clone, Default)]
pub struct IdlenessDetector {
    /// From when to when the task is known to have kept up with the partition, without a break.
    kept_up: Option<(Nanos, Nanos)>,
    /// An end that has not been reached, and when the broker was asked for it.
    awaited: Option<(Offset, Nanos)>,
    /// The last end that the broker gave.
    pub end: Option<Offset>,
}

impl IdlenessDetector {
    /// The broker was asked at `asked_at` where the partition ends.
    pub fn answered(&mut self, end: Offset, asked_at: Nanos, position: Offset) {
        self.end = Some(end);
        self.has_read_to(position);
        self.awaited.get_or_insert((end, asked_at));
        self.has_read_to(position);
    }

    pub fn has_read_to(&mut self, position: Offset) {
        if let Some((_, asked_at)) = self.awaited.take_if(|(end, _)| position >= *end) {
            // After an outage the wait starts again, so that producers get the time to deliver what they held.
            let unbroken = self.kept_up.filter(|&(_, until)| asked_at - until <= FRESH_FOR);
            let since = unbroken.map_or(asked_at, |(since, _)| since);
            self.kept_up = Some((since, asked_at.max(since)));
        }
    }

    /// For records that were read and could not be taken yet.
    pub fn forget(&mut self) {
        self.kept_up = None;
    }

    /// The last time at which all that the partition then had has been read.
    pub fn read_up_to(&self) -> Option<Nanos> {
        self.kept_up.map(|(_, until)| until)
    }

    pub fn is_keeping_up(&self, now: Nanos) -> bool {
        self.read_up_to().is_some_and(|until| now - until <= FRESH_FOR)
    }

    /// If nothing is known to be unread: from when to when the partition has surely had nothing after `last_record`.
    pub fn silence(&self, last_record: Nanos, position: Offset, now: Nanos) -> Option<(Nanos, Nanos)> {
        let is_fully_read = self.is_keeping_up(now) && self.end.is_some_and(|end| position >= end);
        self.kept_up.filter(|_| is_fully_read).map(|(since, until)| (since.max(last_record).min(until), until))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const END: Offset = Offset(7);

    fn quiet_through(seconds: i64) -> IdlenessDetector {
        let mut idleness = IdlenessDetector::default();
        for second in 0..=seconds {
            idleness.answered(END, Nanos::from_secs(second), END);
        }
        idleness
    }

    fn silent_for(idleness: &IdlenessDetector, last_record: i64, now: i64) -> Option<i64> {
        let (since, until) = idleness.silence(Nanos::from_secs(last_record), END, Nanos::from_secs(now))?;
        Some((until - since).as_millis() / 1000)
    }

    #[test]
    fn only_confirmed_silence_counts() {
        assert_eq!(silent_for(&quiet_through(2), 0, 3), Some(2));
        assert_eq!(silent_for(&quiet_through(5), 4, 6), Some(1));
    }

    #[test]
    fn a_backlog_or_an_outage_ends_it() {
        let mut idleness = quiet_through(5);
        idleness.answered(END + 1, Nanos::from_secs(6), END);
        assert_eq!(silent_for(&idleness, 0, 6), None);

        let mut idleness = quiet_through(5);
        assert_eq!(silent_for(&idleness, 0, 8), None);
        for second in 60..=63 {
            idleness.answered(END, Nanos::from_secs(second), END);
            assert_eq!(silent_for(&idleness, 0, second), Some(second - 60));
        }
    }

    #[test]
    fn a_task_keeps_up_with_a_partition_whose_end_it_never_reaches() {
        let mut idleness = IdlenessDetector::default();
        for second in 0..10 {
            idleness.answered(Offset(100 * second + 50), Nanos::from_secs(second), Offset(100 * second));
        }
        assert!(idleness.is_keeping_up(Nanos::from_secs(9)));
    }
}
