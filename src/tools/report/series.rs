//! One value through time, kept at the resolution at which it will be drawn, so that its size is bounded.

use inphase_core::data::{Id, Phase, PhaseLength, Value};
use inphase_core::lang::expr::time;
use std::ops::Range;

pub struct Axis {
    pub phases: Range<Phase>,
    pub length: PhaseLength,
}

impl Axis {
    pub const WIDTH: usize = 860;

    fn span(&self) -> i128 {
        i128::from(self.phases.end - self.phases.start).max(1)
    }

    pub fn x(&self, phase: Phase) -> usize {
        (i128::from(phase - self.phases.start) * Self::WIDTH as i128 / self.span()) as usize
    }

    pub fn phase_at(&self, x: usize) -> Phase {
        self.phases.start + (x as i128 * self.span() / Self::WIDTH as i128) as i64
    }

    pub fn show(&self, phase: Phase) -> String {
        time::show_millis(self.length.start_millis(phase))
    }
}

/// All the changes that fall on one position of the axis.
pub struct Point {
    pub x: usize,
    /// The last of them, and its phase.
    pub last: Value,
    pub phase: Phase,
    /// So that a brief spike still shows.
    pub range: Option<(f64, f64)>,
    pub was_true: bool,
}

#[derive(Default)]
pub struct Series {
    pub points: Vec<Point>,
}

impl Series {
    pub fn push(&mut self, axis: &Axis, phase: Phase, value: &Value) {
        let x = axis.x(phase);
        let (mut range, was_true) =
            self.points.pop_if(|last| last.x == x).map_or((None, false), |last| (last.range, last.was_true));
        if let Value::Number(number) | Value::Id(Id { near: number, .. }) = *value {
            range = Some(range.map_or((number, number), |(low, high)| (low.min(number), high.max(number))));
        }
        self.points.push(Point {
            x,
            last: value.clone(),
            phase,
            range,
            was_true: was_true || *value == Value::Bool(true),
        });
    }
}
