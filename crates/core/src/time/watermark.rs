//! One source's watermark in one partition. A record from before it is late. It follows from the records alone.

use super::front::Front;
use super::vote::Vote;
use crate::data::{Nanos, Offset, Phase, PhaseLength};
use serde::{Deserialize, Serialize};

/// Without `grace`, the watermark is this far behind a time that most records have passed.
const DEFAULT_LATENESS: Nanos = Nanos::from_secs(60);
/// A record that is further ahead of the front than this lends its time to no other.
const STRAY_BEYOND: Nanos = Nanos::from_secs(3600);

/// All that is stored of a watermark.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimesSeen {
    pub newest: Option<Nanos>,
    front: Front,
    vote: Vote,
}

impl TimesSeen {
    /// When nothing else is known.
    pub fn up_to(newest: Option<Nanos>) -> Self {
        Self { newest, front: Front::at(newest.unwrap_or(Nanos::MIN)), vote: Vote::default() }
    }
}

#[derive(Debug, Clone)]
pub struct PartitionWatermark {
    length: PhaseLength,
    grace: Option<Nanos>,
    seen: TimesSeen,
    /// Of the record with the newest time, unless that came before a restore.
    pub newest_offset: Option<Offset>,
    first_open: Phase,
    /// With `grace`: the event time that closes `first_open`. It saves a division for each record, as does `recent`.
    closes_at: Nanos,
    recent: (Phase, std::ops::Range<Nanos>),
}

impl PartitionWatermark {
    pub fn new(length: PhaseLength, grace: Option<Nanos>, seen: TimesSeen) -> Self {
        let mut watermark = Self {
            length,
            grace,
            seen,
            newest_offset: None,
            first_open: Phase::MIN,
            closes_at: Nanos::MIN,
            recent: (Phase(0), Nanos::ZERO..Nanos::ZERO),
        };
        watermark.follow();
        watermark
    }

    pub fn seen(&self) -> &TimesSeen {
        &self.seen
    }

    pub fn newest(&self) -> Option<Nanos> {
        self.seen.newest
    }

    #[inline]
    pub(crate) fn front(&self) -> &Front {
        &self.seen.front
    }

    /// A time that most of the recent records have passed.
    pub fn confirmed(&self) -> Option<Nanos> {
        self.seen.vote.confirmed()
    }

    /// How far the partition has surely come, and how far it has if its last record is no stray.
    pub fn reached(&self) -> [Nanos; 2] {
        match self.grace {
            Some(_) => [self.seen.newest.unwrap_or(Nanos::MIN); 2],
            None => [self.seen.front.time(), self.seen.front.latest()],
        }
    }

    /// For a record that has none of its own.
    pub fn time_to_lend(&self) -> Option<Nanos> {
        let [_, latest] = self.reached();
        self.seen.newest.map(|newest| if newest.saturating_sub(latest) > STRAY_BEYOND { latest } else { newest })
    }

    pub fn time(&self) -> Option<Nanos> {
        match self.grace {
            Some(grace) => Some(self.seen.newest?.saturating_sub(grace)),
            None => Some(self.confirmed()?.saturating_sub(DEFAULT_LATENESS)),
        }
    }

    /// The source has closed every phase before this one.
    pub fn first_open(&self) -> Phase {
        self.first_open
    }

    /// Where a late record arrives. Without `grace` a live run is far past the watermark, but not past the front.
    pub fn phase_of_late(&self) -> Phase {
        match self.grace {
            Some(_) => self.first_open,
            None => self.first_open.max(self.length.containing(self.seen.front.time())),
        }
    }

    #[inline]
    pub fn observe(&mut self, time: Nanos, offset: Offset) {
        if self.seen.newest.is_none_or(|newest| time > newest) {
            self.seen.newest = Some(time);
            self.newest_offset = Some(offset);
        }
        self.seen.front.observe(time);
        let may_have_moved = if self.grace.is_some() { time >= self.closes_at } else { self.seen.vote.observe(time) };
        if may_have_moved {
            self.follow();
        }
    }

    fn follow(&mut self) {
        let Some(time) = self.time() else { return };
        self.first_open = self.length.containing(time);
        self.closes_at = self.length.start(self.first_open + 1).saturating_add(self.grace.unwrap_or_default());
    }

    #[inline]
    pub fn phase_of(&mut self, time: Nanos) -> Phase {
        if !self.recent.1.contains(&time) {
            let phase = self.length.containing(time);
            self.recent = (phase, self.length.start(phase)..self.length.start(phase + 1));
        }
        self.recent.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phase_closes_when_the_watermark_reaches_its_end() {
        let mut watermark = PartitionWatermark::new(PhaseLength(Nanos(10)), Some(Nanos(5)), TimesSeen::default());
        for (time, first_open) in [(-6, -2), (4, -1), (14, 0), (15, 1), (3, 1), (24, 1), (95, 9)] {
            watermark.observe(Nanos(time), Offset::ZERO);
            assert_eq!(watermark.first_open(), Phase(first_open), "after {time}");
        }
        assert_eq!([-1, 0, 9, 10].map(|time| watermark.phase_of(Nanos(time)).0), [-1, 0, 0, 1]);
    }

    #[test]
    fn without_grace_a_late_record_is_a_minute_older_than_most_of_the_thousand_before_it() {
        let length = PhaseLength(Nanos::from_secs(1));
        let mut late = 0;
        for seed in 0..10 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut watermark = PartitionWatermark::new(length, None, TimesSeen::default());
            let mut times = Vec::new();
            for n in 0..30_000 {
                let error = if random.u8(..20) == 0 { random.i64(-900_000..900_000) } else { random.i64(0..5000) };
                let time = Nanos::from_millis(10 * n + error);
                watermark.observe(time, Offset(n));
                if watermark.phase_of(time) < watermark.first_open() {
                    let is_much_newer = |other: &&Nanos| **other - time > DEFAULT_LATENESS;
                    assert!(times.iter().rev().take(1000).filter(is_much_newer).count() > 500);
                    late += 1;
                }
                times.push(time);
            }
            assert!(watermark.first_open() > Phase(100), "seed {seed}");
        }
        assert!(late > 1000);
    }
}
