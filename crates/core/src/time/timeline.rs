//! Where in event time a group has records. That decides which phase is the first, and which are not run at all.

use crate::data::{Nanos, Phase, PhaseLength};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// Five years. A longer stretch without any record is a gap, as after rows that are dated 1970.
const MAX_STRETCH: Nanos = Nanos::from_secs(1826 * 86_400);

/// Tasks tell each other theirs. Each knows of all records in the phases that are closed for it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeline {
    /// The earliest phase of any record that can start phases.
    pub start: Phase,
    /// In order: the first and the last phase with records, between one gap and the next.
    spans: Vec<(Phase, Phase)>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self::starting(Phase::MAX)
    }
}

fn is_gap(last: Phase, next: Phase, length: PhaseLength) -> bool {
    next.0.saturating_sub(last.0) > length.count(MAX_STRETCH).saturating_add(1)
}

impl Timeline {
    /// It knows of no gap.
    pub fn starting(start: Phase) -> Self {
        Self { start, spans: Vec::new() }
    }

    /// Notes that a phase has records.
    pub fn add(&mut self, phase: Phase, length: PhaseLength) {
        self.add_span((phase, phase), length);
    }

    pub fn merge(&mut self, other: &Timeline, length: PhaseLength) {
        self.start = self.start.min(other.start);
        for &span in &other.spans {
            self.add_span(span, length);
        }
    }

    fn add_span(&mut self, (first, last): (Phase, Phase), length: PhaseLength) {
        if self.spans.last().is_some_and(|known| known.0 <= first && last <= known.1) {
            return;
        }
        self.spans.insert(self.spans.partition_point(|known| known.0 <= first), (first, last));
        self.spans.dedup_by(|next, span| {
            let are_one = !is_gap(span.1, next.0, length);
            span.1 = if are_one { span.1.max(next.1) } else { span.1 };
            are_one
        });
    }

    /// The first gap that has a phase from `from` on. Records may still come from `closed_to` on, so no gap is certain
    /// beyond that.
    pub fn gap_from(&self, from: Phase, closed_to: Phase, length: PhaseLength) -> Option<Range<Phase>> {
        let nexts = self.spans.iter().skip(1).map(|span| span.0).chain([Phase::MAX]);
        let mut stretches = self.spans.iter().zip(nexts).map(|(span, next)| (span.1, next.min(closed_to)));
        let (last, next) = stretches.find(|&(last, next)| next > from && is_gap(last, next, length))?;
        Some(last + 1..next)
    }

    /// The first phase that a record in this one can change. In a gap, it may end that gap altogether.
    pub fn first_affected(&self, phase: Phase, closed_to: Phase, length: PhaseLength) -> Phase {
        self.gap_from(phase, closed_to, length).map_or(phase, |gap| gap.start.min(phase))
    }

    /// About how many phases a correction would run for a record in this one.
    pub fn phases_to_rerun(&self, phase: Phase, closed_to: Phase, length: PhaseLength) -> i64 {
        let from = self.first_affected(phase, closed_to, length);
        let mut with_record = self.clone();
        with_record.add(phase, length);
        let overlap = |&(first, last): &(Phase, Phase)| last.min(closed_to).0.saturating_sub(first.max(from).0).max(0);
        with_record.spans.iter().map(overlap).fold(0, i64::saturating_add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: PhaseLength = PhaseLength(Nanos::from_secs(86_400));

    fn of(days: &[i64]) -> Timeline {
        let mut timeline = Timeline::default();
        for &day in days {
            timeline.add(Phase(day), DAY);
        }
        timeline
    }

    fn gap(days: &[i64], from: i64, closed_to: i64) -> Option<Range<i64>> {
        of(days).gap_from(Phase(from), Phase(closed_to), DAY).map(|gap| gap.start.0..gap.end.0)
    }

    #[test]
    fn a_gap_is_over_five_years_that_are_closed_and_have_no_record() {
        assert_eq!(gap(&[0, 1827], 0, 2000), None);
        assert_eq!(gap(&[0, 1828], 0, 2000), Some(1..1828));
        assert_eq!(gap(&[0, 9000], 0, 1000), None);
        assert_eq!(gap(&[0, 9000], 0, 5000), Some(1..5000));
        assert_eq!(gap(&[9000, 0, 4000], 4000, 9001), Some(4001..9000));
        assert_eq!(gap(&[0, 3000, 1500], 0, 3001), None);
    }

    #[test]
    fn tasks_that_each_see_a_gap_may_have_none_together() {
        let mut timeline = of(&[0, 3000]);
        timeline.merge(&of(&[1500, 4500]), DAY);
        assert_eq!(timeline, of(&[0, 1500, 3000, 4500]));
        assert_eq!(timeline.gap_from(Phase(0), Phase(4501), DAY), None);
    }
}
