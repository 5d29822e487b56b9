//! `increase` and `rate` of a counter that may be reset.

use super::records::Buckets;
use crate::data::{Cell, Phase};
use crate::dataflow::exact::Exact;
use crate::dataflow::operators::{Args, Record, RowFunction, Wake};
use crate::dataflow::records::Fate;

pub struct Increase {
    pub n: i64,
    pub divisor: f64,
}

/// The last known value, and the steps in the window.
type Counter = (Option<f64>, Buckets<Exact>);

fn observe((known, steps): &mut Counter, x: Option<f64>, phase: Phase) {
    if let Some(x) = x
        && let Some(before) = known.replace(x).filter(|&before| before != x)
    {
        let from = if x > before { before } else { 0.0 };
        steps.add(phase, |sum| *sum += Exact::from(x) - Exact::from(from));
    }
}

impl RowFunction for Increase {
    type State = Counter;
    type Output = f64;

    fn record(&self, counter: &mut Counter, record: Record<'_>) {
        if record.fate == Fate::Current {
            observe(counter, record.number(), record.phase);
        }
    }

    fn step(&self, counter: &mut Counter, args: Args<'_>) -> (f64, Wake) {
        observe(counter, args.number(0), args.phase);
        let (known, steps) = counter;
        let wake = steps.expire(args.phase, self.n, |total, old| *total += &old * -1);
        (known.map_or(f64::NULL, |_| steps.total.over(&self.divisor.into())), wake)
    }
}
