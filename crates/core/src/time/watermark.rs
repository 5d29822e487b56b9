//! One source's watermark in one partition.

use crate::data::{Nanos, Phase, PhaseLength};

#[derive(Debug, Clone)]
pub struct PartitionWatermark {
    length: PhaseLength,
    grace: Nanos,
    newest: Option<Nanos>,
    first_open: Phase,
    /// The event time that closes `first_open`. It saves a division for each record, as does `recent`.
    closes_at: Nanos,
    recent: (Phase, std::ops::Range<Nanos>),
}

impl PartitionWatermark {
    pub fn new(length: PhaseLength, grace: Nanos, newest: Option<Nanos>) -> Self {
        let mut watermark = Self {
            length,
            grace,
            newest: None,
            first_open: Phase::MIN,
            closes_at: Nanos::MIN,
            recent: (Phase(0), Nanos::ZERO..Nanos::ZERO),
        };
        if let Some(time) = newest {
            watermark.observe(time);
        }
        watermark
    }

    pub fn newest(&self) -> Option<Nanos> {
        self.newest
    }

    /// The source has closed every phase before this one.
    pub fn first_open(&self) -> Phase {
        self.first_open
    }

    #[inline]
    pub fn observe(&mut self, time: Nanos) {
        self.newest = Some(self.newest.map_or(time, |newest| newest.max(time)));
        if time >= self.closes_at {
            self.first_open = self.length.containing(time.saturating_sub(self.grace));
            self.closes_at = self.length.start(self.first_open + 1).saturating_add(self.grace);
        }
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
        let mut watermark = PartitionWatermark::new(PhaseLength(Nanos(10)), Nanos(5), None);
        for (time, first_open) in [(-6, -2), (4, -1), (14, 0), (15, 1), (3, 1), (24, 1), (95, 9)] {
            watermark.observe(Nanos(time));
            assert_eq!(watermark.first_open(), Phase(first_open), "after {time}");
        }
        assert_eq!([-1, 0, 9, 10].map(|time| watermark.phase_of(Nanos(time)).0), [-1, 0, 0, 1]);
    }
}
