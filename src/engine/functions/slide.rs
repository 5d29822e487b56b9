//! A window over phases that stores changes, not phases, and keeps sums of what is inside it.

use super::moments::Summary;
use crate::engine::operators::Wake;
use crate::topology::Phase;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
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
pub struct Slide<V, S> {
    /// Each value with the phase it began in. Before the first there was null.
    runs: VecDeque<(Phase, Option<V>)>,
    /// The sums cover the `n` phases before this one.
    end: Phase,
    pub sums: S,
}

impl<V, S: Default> Default for Slide<V, S> {
    fn default() -> Self {
        Self { runs: VecDeque::new(), end: 0, sums: S::default() }
    }
}

impl<V: Copy + PartialEq, S: Sums<V>> Slide<V, S> {
    /// Notes the value from this phase on, and moves the window to the `n` phases before `end`.
    pub fn slide(&mut self, phase: Phase, value: Option<V>, end: Phase, n: i64) {
        if self.runs.is_empty() {
            self.end = phase;
        }
        if self.current() != value {
            self.runs.push_back((phase, value));
        }
        let (entering, leaving) = (self.end.max(end - n)..end, self.end - n..self.end.min(end - n));
        let mut until = end;
        for &(start, value) in self.runs.iter().rev() {
            add_overlap(&mut self.sums, value, start..until, &entering, 1);
            until = until.min(start);
            if until <= entering.start {
                break;
            }
        }
        while let Some(&(start, value)) = self.runs.front() {
            let until = self.runs.get(1).map_or(Phase::MAX, |next| next.0);
            add_overlap(&mut self.sums, value, start..until, &leaving, -1);
            if until > end - n && value.is_some() {
                break;
            }
            self.runs.pop_front();
        }
        self.end = end;
    }

    pub fn current(&self) -> Option<V> {
        self.runs.back().and_then(|run| run.1)
    }

    pub fn changes(&self) -> usize {
        self.runs.len()
    }

    /// When the sums can next change, if they do not depend on where in the window a value is. Like the other
    /// wakes, it is the phase that will then enter the window.
    pub fn next_change(&self, n: i64) -> Wake {
        let &(start, first) = self.runs.front()?;
        match (start <= self.end - n, self.current()) {
            (true, current) if current == first => self.runs.get(1).map(|next| next.0 + n),
            (false, None) => Some(start + n),
            _ => Some(self.end),
        }
    }

    /// If the window holds one value and otherwise nulls: when that ends, or first leaves fewer than `least`.
    /// Statistics such as the mean stand still until then.
    pub fn flat_until(&self, n: i64, least: i64) -> Option<Wake> {
        match (self.runs.len(), self.current()) {
            (0, _) => Some(None),
            (1, _) => Some((self.end - self.runs[0].0 < least).then_some(self.end)),
            (2, None) => Some(Some(self.end.max(self.runs[1].0 + n - least))),
            _ => None,
        }
    }
}

fn add_overlap<V, S: Sums<V>>(sums: &mut S, value: Option<V>, run: Range<Phase>, part: &Range<Phase>, sign: i64) {
    let overlap = run.start.max(part.start)..run.end.min(part.end);
    if let Some(value) = value.filter(|_| !overlap.is_empty()) {
        sums.add_run(value, overlap, sign);
    }
}
