//! One value through time. Changes that lie too close to tell apart are merged, so that a report's size is bounded.

use crate::figure::shortened;
use inphase_core::data::{Id, Value};
use serde_json::{Value as Json, json};
use std::ops::Range;

const MAX_TEXT_CHARS: usize = 200;

#[derive(Clone)]
pub struct Axis {
    /// Since the epoch.
    pub millis: Range<i64>,
    /// Into how many equal steps it is divided. A series has at most one point in each.
    pub steps: usize,
}

impl Axis {
    fn step_of(&self, millis: i64) -> i128 {
        let span = i128::from(self.millis.end - self.millis.start).max(1);
        i128::from(millis - self.millis.start) * self.steps as i128 / span
    }
}

/// All the changes within one step of the axis.
struct Point {
    /// Of the first of them.
    millis: i64,
    last: Value,
    /// The least and the greatest, so that a brief spike still shows. False is 0, and true is 1.
    range: Option<(f64, f64)>,
    is_merged: bool,
}

#[derive(Default)]
pub struct Series {
    points: Vec<Point>,
}

impl Series {
    pub fn push(&mut self, axis: &Axis, millis: i64, value: &Value) {
        let number = match *value {
            Value::Number(number) | Value::Id(Id { near: number, .. }) => Some(number),
            Value::Bool(flag) => Some(flag.into()),
            Value::Null | Value::Text(_) => None,
        };
        let own_range = number.map(|number| (number, number));
        match self.points.last_mut().filter(|last| axis.step_of(last.millis) >= axis.step_of(millis)) {
            Some(point) => {
                let ranges = point.range.into_iter().chain(own_range);
                point.range = ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
                point.last = value.clone();
                point.is_merged = true;
            }
            None => self.points.push(Point { millis, last: value.clone(), range: own_range, is_merged: false }),
        }
    }

    /// As `timelines.js` reads it: for each point its milliseconds since the axis began, its value, and perhaps its range.
    pub fn to_json(&self, axis: &Axis) -> String {
        let point = |point: &Point| {
            let value = match &point.last {
                Value::Null => Json::Null,
                Value::Bool(flag) => json!(flag),
                // A script would round it.
                Value::Id(id) if id.is_long() => json!(point.last.to_string()),
                Value::Number(number) | Value::Id(Id { near: number, .. }) => json!(number),
                Value::Text(text) => json!(shortened(text, MAX_TEXT_CHARS)),
            };
            let offset = point.millis - axis.millis.start;
            match point.range.filter(|_| point.is_merged && !value.is_string()) {
                Some((low, high)) => json!([offset, value, low, high]),
                None => json!([offset, value]),
            }
        };
        self.points.iter().map(point).collect::<Json>().to_string()
    }
}
