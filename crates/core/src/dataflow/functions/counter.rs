//! `increase` and `rate` of a counter that may be reset.

use super::records::Buckets;
use crate::checkpoint::{Corrupt, FIRST_VERSION, Reader, StateVersion, unknown_version};
use crate::data::{Cell, Phase, amount};
use crate::dataflow::exact::Exact;
use crate::dataflow::operators::{Args, Record, RowFunction, Wake};
use crate::dataflow::records::Fate;

pub struct Increase {
    pub n: i64,
    pub divisor: f64,
}

/// The last known value, and the steps in the window, in millionths.
type Counter = (Option<f64>, Buckets<Exact>);

fn observe((known, steps): &mut Counter, x: Option<f64>, phase: Phase) {
    if let Some(x) = x
        && let Some(before) = known.replace(x).filter(|&before| before != x)
    {
        let from = if x > before { before } else { 0.0 };
        steps.add(phase, |sum| *sum += Exact::millionths_of(x) - Exact::millionths_of(from));
    }
}

impl RowFunction for Increase {
    type State = Counter;
    type Output = f64;
    const STATE_VERSION: StateVersion = 2;

    fn read_other_version(&self, version: StateVersion, stored: &mut Reader<'_>) -> Result<Counter, Corrupt> {
        if version != FIRST_VERSION {
            return Err(unknown_version(version));
        }
        let (known, steps): Counter = stored.take()?;
        Ok((known, steps.map(|step| step.in_millionths(), |total, step| *total += step.clone())))
    }

    fn record(&self, counter: &mut Counter, record: Record<'_>) {
        if record.fate == Fate::Current {
            observe(counter, record.number(), record.phase);
        }
    }

    fn step(&self, counter: &mut Counter, args: Args<'_>) -> (f64, Wake) {
        observe(counter, args.number(0), args.phase);
        let (known, steps) = counter;
        let wake = steps.expire(args.phase, self.n, |total, old| *total += &old * -1);
        let divisor = &Exact::from(self.divisor) * amount::MILLION;
        (known.map_or(f64::NULL, |_| steps.total.over(&divisor)), wake)
    }
}
