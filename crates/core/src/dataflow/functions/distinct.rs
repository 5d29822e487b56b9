//! How many different values a window of records holds.

use crate::data::{Array, Phase, Value};
use crate::dataflow::operators::{Args, RowFunction, Wake};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

pub struct Distinct(pub i64);

#[derive(Default, Serialize, Deserialize)]
pub struct Sightings {
    /// Each value once for each phase that had it.
    queue: VecDeque<(Phase, Value)>,
    last_seen: HashMap<Value, Phase>,
}

impl RowFunction for Distinct {
    type State = Sightings;
    type Output = f64;

    fn record(&self, state: &mut Sightings, phase: Phase, values: &Array, index: usize) {
        let value = values.value(index);
        if value != Value::Null && state.last_seen.insert(value.clone(), phase) != Some(phase) {
            state.queue.push_back((phase, value));
        }
    }

    fn step(&self, state: &mut Sightings, args: Args<'_>) -> (f64, Wake) {
        while let Some((phase, value)) = state.queue.pop_front_if(|first| first.0 + self.0 <= args.phase) {
            if state.last_seen.get(&value) == Some(&phase) {
                state.last_seen.remove(&value);
            }
        }
        (state.last_seen.len() as f64, state.queue.front().map(|first| first.0 + self.0))
    }
}
