//! Counts and statistics over a window of records. What they keep is bounded for each phase.

use super::moments::Summary;
use super::phase_queue::PhaseQueue;
use crate::checkpoint::{Corrupt, FIRST_VERSION, Reader, StateVersion, unknown_version};
use crate::data::{Phase, Truth, Value};
use crate::dataflow::operators::{Args, Record, RowFunction, Wake};
use serde::{Deserialize, Serialize};
use std::marker::PhantomData;

/// Whether `count` counts it.
pub fn counts(value: &Value) -> bool {
    !matches!(value, Value::Null | Value::Bool(false))
}

#[derive(Default, Serialize, Deserialize)]
pub struct Buckets<S> {
    by_phase: PhaseQueue<S>,
    pub total: S,
}

impl<S: Default> Buckets<S> {
    pub fn add(&mut self, phase: Phase, add: impl Fn(&mut S)) {
        add(self.by_phase.entry(phase));
        add(&mut self.total);
    }

    /// With each bucket converted, and a total that is added up anew.
    pub fn map(mut self, convert: impl Fn(S) -> S, add: impl Fn(&mut S, &S)) -> Self {
        self.total = S::default();
        for bucket in self.by_phase.values_mut() {
            *bucket = convert(std::mem::take(bucket));
            add(&mut self.total, bucket);
        }
        self
    }

    /// Drops what is no longer among the last `n` phases, and tells when more will go.
    pub fn expire(&mut self, phase: Phase, n: i64, remove: impl Fn(&mut S, S)) -> Wake {
        self.by_phase.expire(phase, n, |old| remove(&mut self.total, old))
    }
}

pub struct Count(pub i64);

impl RowFunction for Count {
    type State = Buckets<u64>;
    type Output = f64;

    fn record(&self, window: &mut Buckets<u64>, record: Record<'_>) {
        if counts(&record.value()) {
            window.add(record.own_phase, |count| *count += 1);
        }
    }

    fn step(&self, window: &mut Buckets<u64>, args: Args<'_>) -> (f64, Wake) {
        let wake = window.expire(args.phase, self.0, |total, old| *total -= old);
        (window.total as f64, wake)
    }

    #[inline]
    fn prefetch_for_record(&self, window: &Buckets<u64>, _: Record<'_>) {
        window.by_phase.prefetch_newest();
    }

    #[inline]
    fn prefetch_for_step(&self, window: &Buckets<u64>, phase: Phase) {
        window.by_phase.prefetch_expired(phase, self.0);
    }

    fn is_sound(&self, window: &Buckets<u64>) -> bool {
        window.by_phase.values().try_fold(window.total, |rest, count| rest.checked_sub(*count)) == Some(0)
    }
}

/// A summary takes the memory of about this many numbers.
const LOOSE_NUMBERS_IN_A_PHASE: usize = 4;

/// Most keys have few records in a phase. So a phase's first numbers are kept as they are, and only the rest summed up.
#[derive(Default, Serialize, Deserialize)]
pub struct Numbers<S> {
    loose: PhaseQueue<f64>,
    /// Its total includes the loose numbers.
    summaries: Buckets<S>,
}

/// `sum`, `avg` and `stddev`.
pub struct Statistic<S> {
    n: i64,
    when_empty: f64,
    summary: PhantomData<S>,
}

impl<S> Statistic<S> {
    pub fn new(n: i64, when_empty: f64) -> Self {
        Self { n, when_empty, summary: PhantomData }
    }
}

impl<S: Summary> RowFunction for Statistic<S> {
    type State = Numbers<S>;
    type Output = f64;
    const STATE_VERSION: StateVersion = 2;

    fn read_other_version(&self, version: StateVersion, stored: &mut Reader<'_>) -> Result<Numbers<S>, Corrupt> {
        match version {
            FIRST_VERSION => {
                let summaries = stored.take::<Buckets<S>>()?.map(S::upgraded, |total, part| total.merge(part, 1));
                Ok(Numbers { loose: PhaseQueue::default(), summaries })
            }
            _ => Err(unknown_version(version)),
        }
    }

    fn record(&self, Numbers { loose, summaries }: &mut Numbers<S>, record: Record<'_>) {
        let Some(x) = record.number() else { return };
        if record.own_phase < record.phase || loose.has_in(record.phase, LOOSE_NUMBERS_IN_A_PHASE) {
            summaries.add(record.own_phase, |summary| summary.add(x, 1));
        } else {
            loose.push(record.phase, x);
            summaries.total.add(x, 1);
        }
    }

    fn step(&self, Numbers { loose, summaries }: &mut Numbers<S>, args: Args<'_>) -> (f64, Wake) {
        let of_loose = loose.expire(args.phase, self.n, |old| summaries.total.add(old, -1));
        let of_summaries = summaries.expire(args.phase, self.n, |total, old| total.merge(&old, -1));
        let wake = of_loose.into_iter().chain(of_summaries).min();
        (if wake.is_some() { summaries.total.value() } else { self.when_empty }, wake)
    }

    #[inline]
    fn prefetch_for_record(&self, numbers: &Numbers<S>, _: Record<'_>) {
        numbers.loose.prefetch_newest();
    }

    #[inline]
    fn prefetch_for_step(&self, numbers: &Numbers<S>, phase: Phase) {
        numbers.loose.prefetch_expired(phase, self.n);
        numbers.summaries.by_phase.prefetch_expired(phase, self.n);
    }
}

/// `any`, and `arrived`, which is `any` of the records themselves over one phase.
pub struct Any {
    pub n: i64,
    /// Whether a late record counts in the phase in which it arrives.
    pub is_by_arrival: bool,
}

impl RowFunction for Any {
    type State = Option<Phase>;
    type Output = Truth;

    fn record(&self, last: &mut Option<Phase>, record: Record<'_>) {
        if record.holds(0) {
            *last = (*last).max(Some(if self.is_by_arrival { record.phase } else { record.own_phase }));
        }
    }

    fn step(&self, last: &mut Option<Phase>, args: Args<'_>) -> (Truth, Wake) {
        let ends = last.map(|last| last + self.n).filter(|&ends| ends > args.phase);
        (ends.is_some().into(), ends)
    }
}

pub struct Silent(pub i64);

impl RowFunction for Silent {
    /// The phase of the last record, or else of the row's birth.
    type State = Option<Phase>;
    type Output = Truth;

    fn record(&self, last: &mut Option<Phase>, record: Record<'_>) {
        *last = Some(record.phase);
    }

    fn step(&self, last: &mut Option<Phase>, args: Args<'_>) -> (Truth, Wake) {
        let begins = Some(*last.get_or_insert(args.phase) + self.0).filter(|&begins| begins > args.phase);
        (begins.is_none().into(), begins)
    }
}
