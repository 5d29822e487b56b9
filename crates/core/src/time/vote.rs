//! Finds a time that most of a partition's records have passed, in constant memory.
//!
//! One record's time is the candidate, and the records after it vote. A stray date or a fast clock loses the vote, and
//! so closes nothing.

use crate::data::Nanos;
use serde::{Deserialize, Serialize};

const VOTERS_IN_A_ROUND: u32 = 1000;
/// A candidate must win each of these, so a burst of a few thousand records that are ahead loses too. With the candidate
/// that makes 4001 records. Being prime, it picks each of several producers that take turns.
const ROUNDS: u32 = 4;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    /// `None` until the next record.
    candidate: Option<Nanos>,
    voters: u32,
    /// Of this round: the records that are no older than the candidate.
    votes: u32,
    has_lost: bool,
    /// The greatest candidate that has won.
    confirmed: Option<Nanos>,
}

impl Vote {
    pub fn confirmed(&self) -> Option<Nanos> {
        self.confirmed
    }

    /// Returns whether the record ends a vote.
    #[inline]
    pub fn observe(&mut self, time: Nanos) -> bool {
        let Some(candidate) = self.candidate else {
            self.candidate = Some(time);
            return false;
        };
        self.votes = self.votes.wrapping_add(u32::from(time >= candidate));
        self.voters = self.voters.wrapping_add(1);
        self.voters.is_multiple_of(VOTERS_IN_A_ROUND) && self.end_round()
    }

    #[cold]
    fn end_round(&mut self) -> bool {
        self.has_lost |= std::mem::take(&mut self.votes) <= VOTERS_IN_A_ROUND / 2;
        if self.voters < ROUNDS * VOTERS_IN_A_ROUND {
            return false;
        }
        let winner = self.candidate.filter(|_| !self.has_lost);
        *self = Self { confirmed: self.confirmed.max(winner), ..Self::default() };
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn confirmed(times: impl Iterator<Item = i64>) -> Option<i64> {
        let mut vote = Vote::default();
        for time in times {
            vote.observe(Nanos(time));
        }
        vote.confirmed().map(|time| time.0)
    }

    #[test]
    fn orderly_times_are_confirmed_four_thousand_records_later() {
        assert_eq!([4000, 4001, 8001, 8002].map(|count| confirmed(0..count)), [None, Some(0), Some(0), Some(4001)]);
    }

    #[test]
    fn records_that_are_ahead_confirm_nothing_unless_they_are_most() {
        const FAR: i64 = 1 << 40;
        let with_burst = |length: i64| confirmed((0..9000).map(move |n| if n < length { FAR + n } else { n }));
        assert_eq!([1, 3400, 3600].map(with_burst), [Some(4001), Some(4001), Some(FAR)]);
        assert_eq!(confirmed((0..9000).map(|n| if n % 2 == 0 { FAR + n } else { n })), Some(4001));
    }

    #[test]
    fn a_minority_of_ancient_records_holds_nothing_back_for_long() {
        assert_eq!(confirmed((0..9000).map(|n| if n % 3 == 0 { -1 } else { n })), Some(4001));
    }
}
