//! Functions of the phase's own time.

use super::Setup;
use super::windows::Periods;
use crate::data::duration::SECOND;
use crate::data::{Nanos, PhaseLength, Truth};
use crate::dataflow::operators::{Args, RowFunction, Wake};
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub struct Now(pub PhaseLength);

impl RowFunction for Now {
    type State = ();
    type Output = f64;

    fn step(&self, (): &mut (), args: Args<'_>) -> (f64, Wake) {
        (self.0.start_millis(args.phase) as f64 / 1000.0, Some(args.phase + 1))
    }
}

pub struct Every(pub i64);

impl RowFunction for Every {
    type State = ();
    type Output = Truth;

    fn step(&self, (): &mut (), args: Args<'_>) -> (Truth, Wake) {
        let to_go = (-(args.phase.0 + 1)).rem_euclid(self.0);
        ((to_go == 0).into(), (self.0 > 1).then_some(args.phase + to_go.max(1)))
    }
}

/// `every` with a zone: true in the last phase of each period.
pub struct EveryPeriod(pub Periods);

impl RowFunction for EveryPeriod {
    type State = ();
    type Output = Truth;

    fn step(&self, (): &mut (), args: Args<'_>) -> (Truth, Wake) {
        let period = self.0.containing(args.phase);
        let is_last = self.0.containing(args.phase + 1).number != period.number;
        (is_last.into(), Some((period.lasts_until - 1).max(args.phase + 1)))
    }
}

/// Counts units of local time, round and round.
pub struct Calendar {
    phase: PhaseLength,
    zone: TimeZone,
    unit_seconds: i64,
    number: fn(i64) -> i64,
}

impl Calendar {
    fn new(setup: &Setup<'_>, unit_seconds: i64, number: fn(i64) -> i64) -> Self {
        Self { phase: setup.phase, zone: setup.literals.zone.clone().unwrap_or(TimeZone::UTC), unit_seconds, number }
    }

    pub fn hour(setup: &Setup<'_>) -> Self {
        Self::new(setup, 3600, |hours| hours.rem_euclid(24))
    }

    pub fn weekday(setup: &Setup<'_>) -> Self {
        // The epoch was a Thursday.
        Self::new(setup, 86_400, |days| (days + 3).rem_euclid(7) + 1)
    }
}

impl RowFunction for Calendar {
    type State = ();
    type Output = f64;

    fn step(&self, (): &mut (), args: Args<'_>) -> (f64, Wake) {
        let second = self.phase.start_millis(args.phase).div_euclid(1000);
        let Ok(now) = Timestamp::from_second(second) else { return (f64::NAN, None) };
        let local = second + i64::from(self.zone.to_offset(now).seconds());
        let next_unit = second + self.unit_seconds - local.rem_euclid(self.unit_seconds);
        let next =
            self.zone.following(now).next().map_or(next_unit, |change| change.timestamp().as_second().min(next_unit));
        let wake = next.checked_mul(SECOND).map(|nanos| self.phase.first_from(Nanos(nanos)));
        ((self.number)(local.div_euclid(self.unit_seconds)) as f64, wake)
    }
}
