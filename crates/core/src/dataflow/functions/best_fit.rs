//! Fits a level, a trend and a step to a window, and names the one that explains it best.
//!
//! A trend or a step always fits a little better than a level, even to noise. So each must beat the level by
//! a likelihood ratio that noise seldom reaches, and the step, which may choose its place, by more.

use super::regression::Line;
use super::slide::{Slide, Sums};
use crate::data::{Phase, Text};
use crate::dataflow::exact::Exact;
use crate::dataflow::operators::{Args, RowFunction, Wake};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use std::collections::VecDeque;
use std::ops::Range;

const TREND_HURDLE: f64 = 9.0;
const STEP_HURDLE: f64 = 13.0;
const MIN_VALUES: i64 = 4;
/// A step is tried at this many places at most, which bounds the work for any length of window.
const MAX_PLACES: i64 = 64;

pub struct BestFit(pub i64);

#[derive(Default, Serialize, Deserialize)]
pub struct Fit {
    line: Line,
    squares: Exact,
}

impl Sums<f64> for Fit {
    fn add_run(&mut self, x: f64, phases: Range<Phase>, sign: i64) {
        self.squares += &(&Exact::from(x) * ((phases.end - phases.start) * sign)) * &Exact::from(x);
        self.line.add_run(x, phases, sign);
    }
}

/// The values from one place where a step may lie to the next.
#[derive(Serialize, Deserialize)]
struct Stretch {
    start: Phase,
    count: f64,
    first: f64,
    /// The sum of the values' distances from the first.
    excess: f64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Shapes {
    window: Slide<f64, Fit>,
    stretches: VecDeque<Stretch>,
    /// The first phase that is in no stretch.
    end: Phase,
}

impl BestFit {
    fn extend(&self, state: &mut Shapes, value: Option<f64>, mut phases: Range<Phase>) {
        let Some(x) = value else { return };
        let length = (self.0 + MAX_PLACES - 1) / MAX_PLACES;
        while !phases.is_empty() {
            let start = phases.start - phases.start.0.rem_euclid(length);
            let count = (phases.end.min(start + length) - phases.start) as f64;
            match state.stretches.back_mut().filter(|last| last.start == start) {
                Some(last) => (last.count, last.excess) = (last.count + count, last.excess + count * (x - last.first)),
                None => state.stretches.push_back(Stretch { start, count, first: x, excess: 0.0 }),
            }
            phases.start = start + length;
        }
    }
}

impl RowFunction for BestFit {
    type State = Shapes;
    type Output = Text;

    fn step(&self, state: &mut Shapes, args: Args<'_>) -> (Text, Wake) {
        let phase = args.phase;
        let n = self.0;
        self.extend(state, state.window.current(), state.end.max(phase - n)..phase);
        self.extend(state, args.number(0), phase..phase + 1);
        state.end = phase + 1;
        while state.stretches.pop_front_if(|first| first.start <= phase + 1 - n).is_some() {}
        state.window.slide(phase, args.number(0), phase + 1, n);
        let name = (state.window.sums.line.x.count >= MIN_VALUES).then(|| SmolStr::new_static(choose(state)));
        (name, state.window.flat_until(n, MIN_VALUES).unwrap_or(Some(phase + 1)))
    }
}

fn choose(state: &Shapes) -> &'static str {
    let Fit { line, squares } = &state.window.sums;
    let spread = squares * line.x.count - &line.x.sum * &line.x.sum;
    // Two readings leave nothing to judge noise by. The second is a step once it has lasted.
    let readings = state.window.readings();
    if spread.is_zero() || readings == 2 {
        return if spread.is_zero() || state.window.age() < 2 { "level" } else { "step" };
    }
    let (covariance, time_spread) = line.spreads();
    let trend_share = (&(&covariance * 3) * &covariance).over(&(&time_spread * &spread));

    let count = line.x.count as f64;
    let mean = line.x.mean();
    let spread = spread.to_f64();
    let mut after = 0.0;
    let mut excess = 0.0;
    let mut step_share = 0.0_f64;
    for stretch in state.stretches.iter().rev() {
        after += stretch.count;
        excess += stretch.count * (stretch.first - mean) + stretch.excess;
        if (2.0..count - 1.0).contains(&after) {
            let scaled = excess * count;
            step_share = step_share.max(scaled * scaled / (after * (count - after) * spread));
        }
    }
    // A reading that holds for many phases is one piece of evidence, and each number that was fitted uses one up.
    let evidence =
        |explained: f64, fitted: usize| -((readings - fitted) as f64) * libm::log((1.0 - explained).max(1e-12));
    match (evidence(trend_share, 2) - TREND_HURDLE, evidence(step_share, 3) - STEP_HURDLE) {
        (trend, step) if step > trend.max(0.0) => "step",
        (trend, _) if trend > 0.0 => "trend",
        _ => "level",
    }
}
