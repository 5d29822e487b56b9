//! The least or greatest value in a window, of records or of phases.

use crate::data::{Cell, Phase, finite};
use crate::dataflow::operators::{Args, Record, RowFunction, Wake};
use std::collections::VecDeque;

pub struct Extreme {
    pub n: i64,
    /// −1 turns the search for the greatest into one for the least.
    pub sign: f64,
    pub is_over_records: bool,
}

const STILL_HOLDS: Phase = Phase::MAX;

/// The values that can still become the greatest, falling, each with the first phase in which it is out.
type Candidates = VecDeque<(f64, Phase)>;

fn offer(candidates: &mut Candidates, x: f64, leaves: Phase) {
    while candidates.pop_back_if(|last| last.0 <= x).is_some() {}
    if candidates.back().is_none_or(|last| last.1 < leaves) {
        candidates.push_back((x, leaves));
    }
}

/// For a late record, which may leave before some of the candidates do.
fn offer_late(candidates: &mut Candidates, x: f64, leaves: Phase) {
    let outlasting = candidates.partition_point(|candidate| candidate.1 < leaves);
    if candidates.get(outlasting).is_some_and(|candidate| candidate.0 >= x) {
        return;
    }
    let beaten = candidates.partition_point(|candidate| candidate.0 > x);
    candidates.drain(beaten..candidates.partition_point(|candidate| candidate.1 <= leaves).max(beaten));
    candidates.insert(beaten, (x, leaves));
}

impl RowFunction for Extreme {
    type State = Candidates;
    type Output = f64;

    fn record(&self, candidates: &mut Candidates, record: Record<'_>) {
        match record.number() {
            Some(x) if record.own_phase < record.phase => {
                offer_late(candidates, x * self.sign, record.own_phase + self.n)
            }
            Some(x) => offer(candidates, x * self.sign, record.phase + self.n),
            None => {}
        }
    }

    fn step(&self, candidates: &mut Candidates, args: Args<'_>) -> (f64, Wake) {
        if !self.is_over_records {
            if let Some(last) = candidates.back_mut().filter(|last| last.1 == STILL_HOLDS) {
                last.1 = args.phase - 1 + self.n;
            }
            args.number(0).into_iter().for_each(|x| offer(candidates, x * self.sign, STILL_HOLDS));
        }
        while candidates.pop_front_if(|first| first.1 <= args.phase).is_some() {}
        let Some(&(x, leaves)) = candidates.front() else { return (f64::NULL, None) };
        (finite(x * self.sign), (leaves != STILL_HOLDS).then_some(leaves))
    }
}
