//! Least squares over a window of phases: of a value against time, and of two values.

use super::Setup;
use super::moments::{Deviation, Summary, Total};
use super::slide::{Slide, Sums};
use crate::data::{Phase, finite};
use crate::dataflow::exact::Exact;
use crate::dataflow::operators::{Args, RowFunction, Wake};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// Sums of a value `x` against `t`. To keep them whole, `t` is twice the number of phases since `origin`.
#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Line {
    origin: Phase,
    pub x: Total,
    t: Exact,
    /// Three times the sum of `t²`.
    tt: Exact,
    tx: Exact,
}

impl Sums<f64> for Line {
    fn add_run(&mut self, x: f64, phases: Range<Phase>, sign: i64) {
        if self.x.count == 0 {
            self.origin = phases.start;
        }
        let len = phases.end - phases.start;
        let middle = (phases.start - self.origin) + (phases.end - 1 - self.origin);
        let t = &Exact::from(middle) * (len * sign);
        self.tt += &t * (3 * middle);
        if len > 1 {
            self.tt += &(&Exact::from(len - 1) * (len + 1)) * (len * sign);
        }
        self.tx += &t * &Exact::from(x);
        self.t += t;
        self.x.add(x, len * sign);
    }
}

impl Line {
    /// The covariance of `t` and `x`, and three times the variance of `t`, both times the square of the count.
    pub fn spreads(&self) -> (Exact, Exact) {
        (&self.tx * self.x.count - &self.t * &self.x.sum, &self.tt * self.x.count - &(&self.t * 3) * &self.t)
    }
}

pub struct Slope {
    n: i64,
    seconds: f64,
}

impl Slope {
    pub fn new(setup: &Setup<'_>) -> Self {
        Self { n: setup.n, seconds: setup.phase.seconds() }
    }
}

impl RowFunction for Slope {
    type State = Slide<f64, Line>;
    type Output = f64;

    fn step(&self, window: &mut Self::State, args: Args<'_>) -> (f64, Wake) {
        window.slide(args.phase, args.number(0), args.phase + 1, self.n);
        let (covariance, variance) = window.sums.spreads();
        let slope = (&covariance * 6).over(&variance) / self.seconds;
        // Shifting all of a line in time leaves its slope, so it moves only when a value enters or leaves.
        let only_shifts = window.current().is_none().then(|| window.next_change(self.n));
        (finite(slope), window.flat_until(self.n, 2).or(only_shifts).unwrap_or(Some(args.phase + 1)))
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

#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Pairs {
    x: Deviation,
    y: Deviation,
    xy: Exact,
}

impl Sums<(f64, f64)> for Pairs {
    fn add_run(&mut self, (x, y): (f64, f64), phases: Range<Phase>, sign: i64) {
        let times = (phases.end - phases.start) * sign;
        self.x.add(x, times);
        self.y.add(y, times);
        self.xy += &(&Exact::from(x) * times) * &Exact::from(y);
    }
}

pub struct Correlation(pub i64);

impl RowFunction for Correlation {
    type State = Slide<(f64, f64), Pairs>;
    type Output = f64;

    fn step(&self, window: &mut Self::State, args: Args<'_>) -> (f64, Wake) {
        let n = self.0;
        window.slide(args.phase, args.number(0).zip(args.number(1)), args.phase + 1, n);
        let Pairs { x, y, xy } = &window.sums;
        let covariance = xy * x.total.count - &x.total.sum * &y.total.sum;
        let magnitude = (&covariance * &covariance).over(&(&x.spread() * &y.spread())).sqrt().clamp(0.0, 1.0);
        let wake = window.flat_until(n, 1).unwrap_or_else(|| window.next_change(n));
        (finite(if covariance.is_negative() { -magnitude } else { magnitude }), wake)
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
