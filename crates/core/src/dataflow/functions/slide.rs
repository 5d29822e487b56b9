//! A window over phases that stores changes, not phases, and keeps sums of what is inside it.

use super::moments::Summary;
use super::runs::{Nullable, Runs};
use crate::data::Phase;
use crate::dataflow::operators::Wake;
use serde::{Deserialize, Serialize};
use std::ops::Range;

pub trait Sums<V>: Default {
    /// Adds a value that held through these phases or, with `sign` −1, takes it back.
    fn add_run(&mut self, value: V, phases: Range<Phase>, sign: i64);
}

impl<S: Summary> Sums<f64> for S {
    fn add_run(&mut self, x: f64, phases: Range<Phase>, sign: i64) {
        self.add(x, (phases.end - phases.start) * sign);
    }
}

#[derive(Serialize, Deserialize)]
pub struct Slide<V: Nullable, S> {
    /// Each value with the phase it began in. Before the first there was null.
    runs: Runs<V>,
    /// The sums cover the `n` phases before this one.
    end: Phase,
    /// How many of the runs are not null.
    known_runs: usize,
    /// From this phase on, all values that are not null have been equal.
    alike_since: Phase,
    pub sums: S,
}

impl<V: Nullable, S: Default> Default for Slide<V, S> {
    fn default() -> Self {
        Self { runs: Runs::default(), end: Phase(0), known_runs: 0, alike_since: Phase(0), sums: S::default() }
    }
}

impl<V: Nullable + PartialEq, S: Sums<V>> Slide<V, S> {
    /// Notes the value from this phase on, and moves the window to the `n` phases before `end`.
    pub fn slide(&mut self, phase: Phase, value: Option<V>, end: Phase, n: i64) {
        if self.runs.len() == 0 {
            self.end = phase;
            self.alike_since = phase;
        }
        if self.current() != value {
            if value.is_some() && self.last_known().is_some_and(|(_, last)| last != value) {
                self.alike_since = self.runs.last().filter(|run| run.1.is_none()).map_or(phase, |nulls| nulls.0);
            }
            self.known_runs += usize::from(value.is_some());
            self.runs.push((phase, value));
        }
        let entering = self.end.max(end - n)..end;
        let leaving = self.end - n..self.end.min(end - n);
        let mut until = end;
        for (start, value) in self.runs.iter().rev() {
            add_overlap(&mut self.sums, value, start..until, &entering, 1);
            until = until.min(start);
            if until <= entering.start {
                break;
            }
        }
        while let Some((start, value)) = self.runs.get(0) {
            let until = self.runs.get(1).map_or(Phase::MAX, |next| next.0);
            add_overlap(&mut self.sums, value, start..until, &leaving, -1);
            if until > end - n && value.is_some() {
                break;
            }
            self.known_runs = self.known_runs.saturating_sub(usize::from(value.is_some()));
            self.runs.drop_first();
        }
        self.end = end;
    }

    pub fn current(&self) -> Option<V> {
        self.runs.last().and_then(|run| run.1)
    }

    fn last_known(&self) -> Option<(Phase, Option<V>)> {
        self.runs.iter().rfind(|run| run.1.is_some())
    }

    /// How many readings the window holds, if a value that stays the same is one.
    pub fn readings(&self) -> usize {
        self.known_runs
    }

    /// For how many phases the present value has been there.
    pub fn age(&self) -> i64 {
        self.runs.last().map_or(0, |run| self.end - run.0)
    }

    /// When the sums can next change, if they do not depend on where in the window a value is. Like the other
    /// wakes, it is the phase that will then enter the window.
    pub fn next_change(&self, n: i64) -> Wake {
        let (start, first) = self.runs.get(0)?;
        match (start <= self.end - n, self.current()) {
            (true, current) if current == first => self.runs.get(1).map(|next| next.0 + n),
            (false, None) => Some(start + n),
            _ => Some(self.end),
        }
    }

    /// If the window holds one value and otherwise nulls: when that ends, or first leaves fewer than `least`.
    /// Statistics such as the mean stand still until then.
    pub fn flat_until(&self, n: i64, least: i64) -> Option<Wake> {
        let (Some((first, _)), Some((start, _))) = (self.runs.get(0), self.last_known()) else { return Some(None) };
        if self.alike_since > first {
            return None;
        }
        if self.current().is_some() {
            return Some((self.age() < least).then_some(self.end));
        }
        let nulls = self.end - self.age();
        (self.known_runs == 1 || nulls - start >= least).then_some(Some(self.end.max(nulls + n - least)))
    }
}

/// For `RowFunction`'s methods of these names.
impl<V: Nullable, S: Clone> Slide<V, S> {
    #[inline]
    pub fn prefetch_for_step(&self) {
        self.runs.prefetch();
    }

    pub fn copy_without_queue(&self) -> Option<Self> {
        /// Fewer take no longer to save than the rest does to copy.
        const MIN_RUNS: usize = 4;
        let Self { end, known_runs, alike_since, .. } = *self;
        let copy = || Self { runs: Runs::default(), end, known_runs, alike_since, sums: self.sums.clone() };
        (self.runs.len() >= MIN_RUNS).then(copy)
    }

    /// The window has `n` phases, and ends no later than with `phase`.
    pub fn copy_queue(&self, copy: &mut Self, copied_at: Phase, phase: Phase, n: i64) {
        copy.runs.catch_up_with(&self.runs, copied_at.min(phase - (n - 1)));
    }
}

fn add_overlap<V, S: Sums<V>>(sums: &mut S, value: Option<V>, run: Range<Phase>, part: &Range<Phase>, sign: i64) {
    let overlap = run.start.max(part.start)..run.end.min(part.end);
    if let Some(value) = value.filter(|_| !overlap.is_empty()) {
        sums.add_run(value, overlap, sign);
    }
}
