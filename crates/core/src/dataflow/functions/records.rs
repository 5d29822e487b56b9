//! Counts and statistics over a window of records. Each keeps one summary for every phase that had any.

use super::moments::Summary;
use crate::data::{Phase, Truth, Value};
use crate::dataflow::operators::{Args, Record, RowFunction, Wake};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::marker::PhantomData;

/// Whether `count` counts it.
pub fn counts(value: &Value) -> bool {
    !matches!(value, Value::Null | Value::Bool(false))
}

#[derive(Default, Serialize, Deserialize)]
pub struct Buckets<S> {
    by_phase: VecDeque<(Phase, S)>,
    pub total: S,
}

impl<S: Default> Buckets<S> {
    pub fn add(&mut self, phase: Phase, add: impl Fn(&mut S)) {
        if self.by_phase.back().is_none_or(|last| last.0 != phase) {
            self.by_phase.push_back((phase, S::default()));
        }
        self.by_phase.back_mut().into_iter().for_each(|last| add(&mut last.1));
        add(&mut self.total);
    }

    /// Drops what is no longer among the last `n` phases, and tells when more will go.
    pub fn expire(&mut self, phase: Phase, n: i64, remove: impl Fn(&mut S, S)) -> Wake {
        while let Some((_, old)) = self.by_phase.pop_front_if(|first| first.0 + n <= phase) {
            remove(&mut self.total, old);
        }
        self.by_phase.front().map(|first| first.0 + n)
    }
}

pub struct Count(pub i64);

impl RowFunction for Count {
    type State = Buckets<u64>;
    type Output = f64;

    fn record(&self, window: &mut Buckets<u64>, record: Record<'_>) {
        if counts(&record.value()) {
            window.add(record.phase, |count| *count += 1);
        }
    }

    fn step(&self, window: &mut Buckets<u64>, args: Args<'_>) -> (f64, Wake) {
        let wake = window.expire(args.phase, self.0, |total, old| *total -= old);
        (window.total as f64, wake)
    }

    fn is_sound(&self, window: &Buckets<u64>) -> bool {
        window.by_phase.iter().try_fold(window.total, |rest, (_, count)| rest.checked_sub(*count)) == Some(0)
    }
}

/// `sum`, `avg` and `stddev`.
pub struct Statistic<S> {
    n: i64,
    when_empty: f64,
    summary: PhantomData<S>,
}

impl<S> Statistic<S> {
    pub fn new(n: i64, when_empty: f64) -> Self {
        Self { n, when_empty, summary: PhantomData }
    }
}

impl<S: Summary> RowFunction for Statistic<S> {
    type State = Buckets<S>;
    type Output = f64;

    fn record(&self, window: &mut Buckets<S>, record: Record<'_>) {
        if let Some(x) = record.number() {
            window.add(record.phase, |summary| summary.add(x, 1));
        }
    }

    fn step(&self, window: &mut Buckets<S>, args: Args<'_>) -> (f64, Wake) {
        let wake = window.expire(args.phase, self.n, |total, old| total.merge(&old, -1));
        (if wake.is_some() { window.total.value() } else { self.when_empty }, wake)
    }
}

/// `any`, and `arrived`, which is `any` of the records themselves over one phase.
pub struct Any(pub i64);

impl RowFunction for Any {
    type State = Option<Phase>;
    type Output = Truth;

    fn record(&self, last: &mut Option<Phase>, record: Record<'_>) {
        if record.holds(0) {
            *last = Some(record.phase);
        }
    }

    fn step(&self, last: &mut Option<Phase>, args: Args<'_>) -> (Truth, Wake) {
        let ends = last.map(|last| last + self.0).filter(|&ends| ends > args.phase);
        (ends.is_some().into(), ends)
    }
}

pub struct Silent(pub i64);

impl RowFunction for Silent {
    /// The phase of the last record, or else of the row's birth.
    type State = Option<Phase>;
    type Output = Truth;

    fn record(&self, last: &mut Option<Phase>, record: Record<'_>) {
        *last = Some(record.phase);
    }

    fn step(&self, last: &mut Option<Phase>, args: Args<'_>) -> (Truth, Wake) {
        let begins = Some(*last.get_or_insert(args.phase) + self.0).filter(|&begins| begins > args.phase);
        (begins.is_none().into(), begins)
    }
}
