//! Statistics of one value over a window of phases.

use super::Setup;
use super::moments::{Deviation, Summary, Total};
use super::slide::Slide;
use crate::data::{Cell, Phase, finite};
use crate::dataflow::exact::Exact;
use crate::dataflow::operators::{Args, RowFunction, Wake};
use std::marker::PhantomData;

/// `moving_avg` and `moving_stddev`.
pub struct Moving<S>(i64, PhantomData<S>);

impl<S> Moving<S> {
    pub fn new(n: i64) -> Self {
        Self(n, PhantomData)
    }
}

impl<S: Summary> RowFunction for Moving<S> {
    type State = Slide<f64, S>;
    type Output = f64;

    fn step(&self, window: &mut Self::State, args: Args<'_>) -> (f64, Wake) {
        let n = self.0;
        window.slide(args.phase, args.number(0), args.phase + 1, n);
        (window.sums.value(), window.flat_until(n, 1).unwrap_or_else(|| window.next_change(n)))
    }

    #[inline]
    fn prefetch_for_step(&self, window: &Self::State, _: Phase) {
        window.prefetch_for_step();
    }

    fn copy_without_queue(&self, window: &Self::State) -> Option<Self::State> {
        window.copy_without_queue()
    }

    fn copy_queue(&self, window: &Self::State, copy: &mut Self::State, copied_at: Phase, phase: Phase) {
        window.copy_queue(copy, copied_at, phase, self.0);
    }
}

pub struct Integral {
    n: i64,
    seconds: f64,
}

impl Integral {
    pub fn new(setup: &Setup<'_>) -> Self {
        Self { n: setup.n, seconds: setup.phase.seconds() }
    }
}

impl RowFunction for Integral {
    type State = Slide<f64, Total>;
    type Output = f64;

    fn step(&self, window: &mut Self::State, args: Args<'_>) -> (f64, Wake) {
        window.slide(args.phase, args.number(0), args.phase + 1, self.n);
        let only_zeros = window.flat_until(self.n, 1).filter(|_| window.sums.sum.is_zero());
        (finite(window.sums.value() * self.seconds), only_zeros.unwrap_or_else(|| window.next_change(self.n)))
    }

    #[inline]
    fn prefetch_for_step(&self, window: &Self::State, _: Phase) {
        window.prefetch_for_step();
    }

    fn copy_without_queue(&self, window: &Self::State) -> Option<Self::State> {
        window.copy_without_queue()
    }

    fn copy_queue(&self, window: &Self::State, copy: &mut Self::State, copied_at: Phase, phase: Phase) {
        window.copy_queue(copy, copied_at, phase, self.n);
    }
}

pub struct ZScore {
    n: i64,
    floor: f64,
}

impl ZScore {
    pub fn new(setup: &Setup<'_>) -> Self {
        Self { n: setup.n, floor: setup.literals.number.unwrap_or(1e-9) }
    }
}

impl RowFunction for ZScore {
    /// The phase of the first value, and the baseline.
    type State = (Option<Phase>, Slide<f64, Deviation>);
    type Output = f64;

    fn step(&self, (first, baseline): &mut Self::State, args: Args<'_>) -> (f64, Wake) {
        let phase = args.phase;
        let n = self.n;
        baseline.slide(phase, args.number(0), phase, n);
        let Some(x) = args.number(0) else { return (f64::NULL, None) };
        let ready = *first.get_or_insert(phase) + n;
        if phase < ready {
            return (f64::NULL, Some(ready));
        }
        let Total { count, sum } = &baseline.sums.total;
        let gap = (&Exact::from(x) * *count - sum.clone()).over(&(*count).into());
        // The baseline runs one phase behind.
        let wake = baseline.flat_until(n, 1).unwrap_or_else(|| baseline.next_change(n)).map(|enters| enters + 1);
        let deviation = baseline.sums.value();
        (if deviation.is_null() { f64::NULL } else { finite(gap / deviation.max(self.floor)) }, wake)
    }

    #[inline]
    fn prefetch_for_step(&self, (_, baseline): &Self::State, _: Phase) {
        baseline.prefetch_for_step();
    }

    fn copy_without_queue(&self, (first, baseline): &Self::State) -> Option<Self::State> {
        Some((*first, baseline.copy_without_queue()?))
    }

    fn copy_queue(&self, (_, baseline): &Self::State, (_, copy): &mut Self::State, copied_at: Phase, phase: Phase) {
        baseline.copy_queue(copy, copied_at, phase, self.n);
    }
}
