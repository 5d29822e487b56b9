//! A quantile of a window of records. The values are kept in two sorted bags that meet at the wanted rank.

use super::Setup;
use super::groups::Bag;
use super::phase_queue::insert_in_order;
use crate::data::{Cell, Phase, Value, finite};
use crate::dataflow::operators::{Args, Record, RowFunction, Wake};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

pub struct Quantile {
    n: i64,
    q: f64,
}

impl Quantile {
    pub fn new(setup: &Setup<'_>) -> Self {
        Self { n: setup.n, q: setup.literals.number.expect("a required argument") }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Ranks {
    queue: VecDeque<(Phase, f64)>,
    low: Bag<Value>,
    high: Bag<Value>,
}

impl Ranks {
    fn side(&mut self, value: &Value) -> &mut Bag<Value> {
        if self.low.last().is_some_and(|last| value <= last) { &mut self.low } else { &mut self.high }
    }
}

impl RowFunction for Quantile {
    type State = Ranks;
    type Output = f64;

    fn record(&self, ranks: &mut Ranks, record: Record<'_>) {
        if let value @ Value::Number(x) = record.value() {
            insert_in_order(&mut ranks.queue, record.own_phase, x);
            ranks.side(&value).insert(value);
        }
    }

    fn step(&self, ranks: &mut Ranks, args: Args<'_>) -> (f64, Wake) {
        while let Some((_, x)) = ranks.queue.pop_front_if(|first| first.0 + self.n <= args.phase) {
            ranks.side(&Value::Number(x)).remove(&Value::Number(x));
        }
        let Some(&(oldest, _)) = ranks.queue.front() else { return (f64::NULL, None) };
        let rank = self.q * (ranks.queue.len() - 1) as f64;
        let Ranks { low, high, .. } = ranks;
        while low.len() != rank as usize + 1 {
            let (moved, from, to) = match low.len() > rank as usize {
                true => (low.last().cloned(), &mut *low, &mut *high),
                false => (high.first().cloned(), &mut *high, &mut *low),
            };
            let moved = moved.expect("the bags hold the whole window");
            from.remove(&moved);
            to.insert(moved);
        }
        let below = low.last().map_or(f64::NULL, f64::from_value);
        let above = high.first().filter(|_| rank.fract() > 0.0).map_or(below, f64::from_value);
        (finite(below + (above - below) * rank.fract()), Some(oldest + self.n))
    }

    fn is_sound(&self, Ranks { queue, low, high }: &Ranks) -> bool {
        let mut values: Vec<_> = queue.iter().map(|&(_, x)| Value::Number(x)).collect();
        values.sort_unstable();
        low.members().zip(high.members()).is_some_and(|(low, high)| low.chain(high).cmp(&values).is_eq())
    }
}
