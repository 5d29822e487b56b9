//! The windows that do not slide with time: tumbling, session, since, the last few records, and forever.
//!
//! A function over records knows only sliding windows. Here it is shown a clock of its own for each key. For `records(N)`
//! that clock ticks with each record. For the others it stands still, and the function is emptied when its window ends.

use super::Setup;
use crate::checkpoint::{Corrupt, Reader, StateVersion};
use crate::data::duration::SECOND;
use crate::data::{Nanos, Phase, PhaseLength};
use crate::dataflow::operators::{Args, Record, RowFunction, Wake};
use crate::lang::expr::WindowKind;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use std::cell::Cell;

/// Time cut into periods of one length, on the clock of a zone.
pub struct Periods {
    phase_length: PhaseLength,
    length: Nanos,
    zone: TimeZone,
    /// The last phase that was asked for, and the answer. Every row of a phase asks the same.
    recent: Cell<(Phase, Period)>,
}

#[derive(Clone, Copy)]
pub struct Period {
    pub number: i64,
    /// No phase before this one is in another period.
    pub lasts_until: Phase,
}

impl Periods {
    pub fn new(setup: &Setup<'_>) -> Self {
        Self {
            phase_length: setup.phase,
            length: setup.literals.window.unwrap_or(setup.phase.0),
            zone: setup.literals.zone.clone().unwrap_or(TimeZone::UTC),
            recent: Cell::new((Phase::MIN, Period { number: 0, lasts_until: Phase::MIN })),
        }
    }

    #[inline]
    pub fn containing(&self, phase: Phase) -> Period {
        if self.recent.get().0 != phase {
            self.recent.set((phase, self.compute(phase)));
        }
        self.recent.get().1
    }

    fn compute(&self, phase: Phase) -> Period {
        let start = self.phase_length.start(phase);
        let now = Timestamp::from_nanosecond(start.0.into()).expect("every 64-bit time is one");
        let local = start.saturating_add(Nanos::from_secs(self.zone.to_offset(now).seconds().into()));
        let end = start.saturating_add(Nanos(self.length.0 - local.0.rem_euclid(self.length.0)));
        let clocks_change =
            self.zone.following(now).next().and_then(|change| change.timestamp().as_second().checked_mul(SECOND));
        let until = self.phase_length.first_from(clocks_change.map_or(end, |change| end.min(Nanos(change))));
        Period { number: local.0.div_euclid(self.length.0), lasts_until: until.max(phase + 1) }
    }
}

pub struct Windowed<F> {
    function: F,
    kind: WindowKind,
    periods: Periods,
    /// The gap in phases that ends a session.
    gap: i64,
}

impl<F: RowFunction> Windowed<F> {
    pub fn new(function: F, setup: &Setup<'_>) -> Self {
        let gap = setup.literals.window.map_or(0, |gap| setup.phase.count(gap));
        Self { function, kind: setup.literals.window_kind, periods: Periods::new(setup), gap }
    }

    /// The phase that the function is shown.
    fn clock(&self, mark: Option<i64>) -> Phase {
        if let WindowKind::Records(_) = self.kind { Phase(mark.unwrap_or(0)) } else { Phase(0) }
    }

    fn end_past_period(&self, (mark, state): &mut (Option<i64>, F::State), phase: Phase) {
        if mark.take_if(|period| *period != self.periods.containing(phase).number).is_some() {
            self.function.clear(state);
        }
    }
}

impl<F: RowFunction> RowFunction for Windowed<F> {
    /// With a mark of the newest record, if there is one: its period, its phase in a session, or else its number.
    type State = (Option<i64>, F::State);
    type Output = F::Output;
    const STATE_VERSION: StateVersion = F::STATE_VERSION;

    fn read_other_version(&self, version: StateVersion, stored: &mut Reader<'_>) -> Result<Self::State, Corrupt> {
        Ok((stored.take()?, self.function.read_other_version(version, stored)?))
    }

    fn record(&self, whole: &mut Self::State, record: Record<'_>) {
        if self.kind == WindowKind::Tumbling {
            self.end_past_period(whole, record.phase);
        }
        let (mark, state) = whole;
        let is_last_outside = self.kind == WindowKind::Since && record.holds(1);
        let follows_gap =
            self.kind == WindowKind::Session && mark.is_some_and(|last| record.phase - Phase(last) > self.gap);
        if is_last_outside || follows_gap {
            self.function.clear(state);
        }
        *mark = Some(match self.kind {
            WindowKind::Tumbling => self.periods.containing(record.phase).number,
            WindowKind::Session => record.phase.0,
            _ => mark.map_or(0, |number| number + 1),
        });
        let mut shown = record.in_phase(self.clock(*mark));
        if self.kind == WindowKind::Tumbling
            && record.own_phase < record.phase
            && Some(self.periods.containing(record.own_phase).number) != *mark
        {
            // Its period is over, so it is shown as one that has already left the window.
            shown = shown.belonging_to(shown.phase - 1);
        }
        self.function.record(state, shown);
        // It is shown the record all the same, since `is_new` has a verdict on that too.
        if is_last_outside {
            self.function.clear(state);
        }
    }

    fn step(&self, whole: &mut Self::State, args: Args<'_>) -> (F::Output, Wake) {
        let mut wake = None;
        if self.kind == WindowKind::Tumbling {
            self.end_past_period(whole, args.phase);
            wake = whole.0.map(|_| self.periods.containing(args.phase).lasts_until);
        }
        let (mark, state) = whole;
        (self.function.step(state, Args::none(self.clock(*mark))).0, wake)
    }

    #[inline]
    fn prefetch_for_record(&self, (_, state): &Self::State, record: Record<'_>) {
        self.function.prefetch_for_record(state, record);
    }

    fn is_sound(&self, (_, state): &Self::State) -> bool {
        self.function.is_sound(state)
    }
}
