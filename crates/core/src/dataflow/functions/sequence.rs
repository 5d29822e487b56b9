//! `sequence`, and the wrapper that makes a verdict on each record into a value of the phase.

use super::Setup;
use crate::checkpoint::{Corrupt, Reader, StateVersion};
use crate::data::{Phase, Truth};
use crate::dataflow::operators::{Args, Record, RowFunction, Wake};
use serde::{Deserialize, Serialize};

/// Its value is that for the key's newest record.
pub struct Sequence {
    n: i64,
    /// For each step: its source, and its place among the arguments that are computed for that source's records.
    steps: Vec<(usize, usize)>,
}

impl Sequence {
    pub fn new(setup: &Setup<'_>) -> Self {
        let sources = &setup.literals.sources;
        let step =
            |(step, &source): (usize, &usize)| (source, sources[..step].iter().filter(|&&of| of == source).count());
        Self { n: setup.n, steps: sources.iter().enumerate().map(step).collect() }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Attempts {
    /// For each step that has been reached, but the last: the phase in which the last way there began.
    began: Vec<Phase>,
    is_completed: bool,
}

impl RowFunction for Sequence {
    type State = Attempts;
    type Output = Truth;

    fn record(&self, Attempts { began, is_completed }: &mut Attempts, record: Record<'_>) {
        *is_completed = false;
        // From the last step back, so that one record is never two steps of one way.
        for (step, &(source, argument)) in self.steps.iter().enumerate().take(began.len() + 1).rev() {
            if source != record.source || !record.holds(argument) {
                continue;
            }
            let beginning = step.checked_sub(1).map_or(record.own_phase, |before| began[before]);
            if step + 1 == self.steps.len() {
                *is_completed = beginning + self.n > record.phase;
            } else if step == began.len() {
                began.push(beginning);
            } else {
                began[step] = beginning;
            }
        }
    }

    fn step(&self, attempts: &mut Attempts, _: Args<'_>) -> (Truth, Wake) {
        (attempts.is_completed.into(), None)
    }
}

/// True in a phase if the function is true for some record of that phase.
pub struct ForSomeRecord<F>(pub F);

impl<F: RowFunction<Output = Truth>> RowFunction for ForSomeRecord<F> {
    /// With the last phase in which it was true.
    type State = (F::State, Option<Phase>);
    type Output = Truth;
    const STATE_VERSION: StateVersion = F::STATE_VERSION;

    fn read_other_version(&self, version: StateVersion, stored: &mut Reader<'_>) -> Result<Self::State, Corrupt> {
        Ok((self.0.read_other_version(version, stored)?, stored.take()?))
    }

    fn record(&self, (state, true_in): &mut Self::State, record: Record<'_>) {
        self.0.record(state, record);
        if self.0.running(state, record.phase).is_true() {
            *true_in = Some(record.phase);
        }
    }

    fn running(&self, (state, _): &mut Self::State, phase: Phase) -> Truth {
        self.0.running(state, phase)
    }

    fn step(&self, (state, true_in): &mut Self::State, args: Args<'_>) -> (Truth, Wake) {
        let (_, wake) = self.0.step(state, args);
        if *true_in == Some(args.phase) { (Truth::True, Some(args.phase + 1)) } else { (Truth::False, wake) }
    }

    #[inline]
    fn prefetch_for_record(&self, (state, _): &Self::State, record: Record<'_>) {
        self.0.prefetch_for_record(state, record);
    }
}
