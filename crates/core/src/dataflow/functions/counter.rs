//! `increase` and `rate` of a counter that may be reset.

use super::records::Buckets;
use crate::data::Cell;
use crate::dataflow::exact::Exact;
use crate::dataflow::operators::{Args, RowFunction, Wake};

pub struct Increase {
    pub n: i64,
    pub divisor: f64,
}

impl RowFunction for Increase {
    /// The last known value, and the steps in the window.
    type State = (Option<f64>, Buckets<Exact>);
    type Output = f64;

    fn step(&self, (known, steps): &mut Self::State, args: Args<'_>) -> (f64, Wake) {
        if let Some(x) = args.number(0)
            && let Some(before) = known.replace(x).filter(|&before| before != x)
        {
            let from = if x > before { before } else { 0.0 };
            steps.add(args.phase, |sum| *sum += Exact::from(x) - Exact::from(from));
        }
        let wake = steps.expire(args.phase, self.n, |total, old| *total += &old * -1);
        (known.map_or(f64::NULL, |_| steps.total.over(&self.divisor.into())), wake)
    }
}
