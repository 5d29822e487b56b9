//! The functions that keep state. To add one, write its file, add its line below, and give its signature in
//! `lang/expr/functions.rs`.

mod best_fit;
mod clock;
mod conditions;
mod counter;
mod distinct;
mod extremes;
mod groups;
mod is_new;
mod model;
mod moments;
mod moving;
mod phase_queue;
mod positions;
mod quantile;
mod records;
mod recurrences;
mod regression;
mod runs;
mod sequence;
mod slide;
mod windows;

use super::operators::{Operator, RowFunction, across_rows, delay, per_row};
use crate::data::{Array, PhaseLength, each_type};
use crate::lang::expr::functions::{ClockFn, Family, PhasesFn, RecordsFn, RowsFn};
use crate::lang::expr::{Literals, WindowKind};
use crate::plan::{Column, ModelView, Op, PerRecord, Plan, Portion};
use moments::{Average, Deviation, Mean, Sum};
use sequence::ForSomeRecord;
use std::marker::PhantomData;
use windows::{Periods, Windowed};

/// What a call's literals and the topology fix.
pub struct Setup<'a> {
    /// The length of a sliding window in phases, or of `records(N)` in records. Otherwise 1.
    n: i64,
    phase: PhaseLength,
    literals: &'a Literals,
    per_record: Option<&'a PerRecord>,
}

impl Setup<'_> {
    fn run(&self, function: impl RowFunction) -> Box<dyn Operator> {
        per_row(function, self.per_record.cloned())
    }

    fn is_sliding(&self) -> bool {
        self.literals.window_kind == WindowKind::Sliding
    }

    /// For a function that takes any kind of window.
    fn in_window(&self, function: impl RowFunction) -> Box<dyn Operator> {
        if self.is_sliding() { self.run(function) } else { self.run(Windowed::new(function, self)) }
    }

    fn k(&self) -> usize {
        self.literals.number.map_or(1, |k| k as usize)
    }
}

fn of_clock(function: ClockFn, s: &Setup<'_>) -> Box<dyn Operator> {
    match function {
        ClockFn::Now => s.run(clock::Now(s.phase)),
        ClockFn::Hour => s.run(clock::Calendar::hour(s)),
        ClockFn::Weekday => s.run(clock::Calendar::weekday(s)),
        ClockFn::Every if s.literals.zone.is_some() => s.run(clock::EveryPeriod(Periods::new(s))),
        ClockFn::Every => s.run(clock::Every(s.n)),
    }
}

fn over_records(function: RecordsFn, result: &Array, s: &Setup<'_>) -> Box<dyn Operator> {
    match function {
        RecordsFn::Count => s.in_window(records::Count(s.n)),
        RecordsFn::Sum => s.in_window(records::Statistic::<Sum>::new(s.n, 0.0)),
        RecordsFn::Avg => s.in_window(records::Statistic::<Average>::new(s.n, f64::NAN)),
        RecordsFn::Stddev => s.in_window(records::Statistic::<Deviation>::new(s.n, f64::NAN)),
        RecordsFn::Any => s.in_window(records::Any { n: s.n, is_by_arrival: false }),
        RecordsFn::Arrived => s.in_window(records::Any { n: s.n, is_by_arrival: true }),
        RecordsFn::Silent => s.run(records::Silent(s.n)),
        RecordsFn::Distinct => s.in_window(distinct::Distinct(s.n)),
        RecordsFn::Quantile => s.in_window(quantile::Quantile::new(s)),
        RecordsFn::Min => s.in_window(extremes::Extreme { n: s.n, sign: -1.0, is_over_records: true }),
        RecordsFn::Max => s.in_window(extremes::Extreme { n: s.n, sign: 1.0, is_over_records: true }),
        RecordsFn::Before if s.k() == 1 => each_type!(result, T => s.run(positions::Previous::<T>(PhantomData))),
        RecordsFn::Before => each_type!(result, T => s.run(positions::Before::<T>(s.k(), PhantomData))),
        RecordsFn::First => each_type!(result, T => s.in_window(positions::First::<T>(s.n, PhantomData))),
        RecordsFn::Last => each_type!(result, T => s.in_window(positions::Last::<T>(s.n, PhantomData))),
        RecordsFn::Collect => s.in_window(positions::Collect { n: s.n, k: s.k() }),
        RecordsFn::IsNew if s.is_sliding() => s.run(ForSomeRecord(is_new::IsNew(s.n))),
        RecordsFn::IsNew => s.run(ForSomeRecord(Windowed::new(is_new::IsNew(s.n), s))),
        RecordsFn::Sequence => s.run(ForSomeRecord(sequence::Sequence::new(s))),
    }
}

fn over_phases(function: PhasesFn, argument: &Array, result: &Array, s: &Setup<'_>) -> Box<dyn Operator> {
    match function {
        PhasesFn::Prev | PhasesFn::Delay => each_type!(result, T => delay::<T>(s.n)),
        PhasesFn::LastKnown => each_type!(result, T => s.run(recurrences::LastKnown::<T>::new())),
        PhasesFn::Changed => each_type!(argument, T => s.run(recurrences::Changed::<T>::new())),
        PhasesFn::Ewma => s.run(recurrences::Ewma::new(s)),
        PhasesFn::Cusum => s.run(recurrences::Cusum),
        PhasesFn::Rose => s.run(conditions::Turned { to: true }),
        PhasesFn::Fell => s.run(conditions::Turned { to: false }),
        PhasesFn::Held => s.run(conditions::Held(s.n)),
        PhasesFn::Within => s.run(conditions::Within(s.n)),
        PhasesFn::FollowedBy => s.run(conditions::FollowedBy(s.n)),
        PhasesFn::NotFollowedBy => s.run(conditions::NotFollowedBy(s.n)),
        PhasesFn::Latch => s.run(conditions::Latch),
        PhasesFn::MovingAvg => s.run(moving::Moving::<Mean>::new(s.n)),
        PhasesFn::MovingStddev => s.run(moving::Moving::<Deviation>::new(s.n)),
        PhasesFn::Integral => s.run(moving::Integral::new(s)),
        PhasesFn::Zscore => s.run(moving::ZScore::new(s)),
        PhasesFn::Slope => s.run(regression::Slope::new(s)),
        PhasesFn::Corr => s.run(regression::Correlation(s.n)),
        PhasesFn::Increase => s.run(counter::Increase { n: s.n, divisor: 1.0 }),
        PhasesFn::Rate => s.run(counter::Increase { n: s.n, divisor: s.n as f64 * s.phase.seconds() }),
        PhasesFn::BestFit => s.run(best_fit::BestFit(s.n)),
        PhasesFn::MovingMin => s.run(extremes::Extreme { n: s.n, sign: -1.0, is_over_records: false }),
        PhasesFn::MovingMax => s.run(extremes::Extreme { n: s.n, sign: 1.0, is_over_records: false }),
        PhasesFn::Sent | PhasesFn::Trend => unreachable!("they are lowered to views of a model"),
    }
}

fn aggregate(function: RowsFn, argument: &Array, portion: Portion) -> Box<dyn Operator> {
    match function {
        RowsFn::Sum => across_rows::<groups::Statistic<Sum>>(portion),
        RowsFn::Avg => across_rows::<groups::Statistic<Average>>(portion),
        RowsFn::Stddev => across_rows::<groups::Statistic<Deviation>>(portion),
        RowsFn::Min => across_rows::<groups::Extreme<false>>(portion),
        RowsFn::Max => across_rows::<groups::Extreme<true>>(portion),
        RowsFn::Count => each_type!(argument, T => across_rows::<groups::Count<T>>(portion)),
        RowsFn::Any => across_rows::<groups::Votes<false>>(portion),
        RowsFn::All => across_rows::<groups::Votes<true>>(portion),
        RowsFn::ArgMin => each_type!(argument, T => across_rows::<groups::ArgExtreme<T, false>>(portion)),
        RowsFn::ArgMax => each_type!(argument, T => across_rows::<groups::ArgExtreme<T, true>>(portion)),
    }
}

pub fn build(plan: &Plan, column: &Column) -> Box<dyn Operator> {
    let phase = plan.topology.phase;
    let input = |index: usize| column.inputs.get(index).map_or(&column.empty, |&id| &plan.columns[id].empty);
    match &column.op {
        // Where the argument's type matters to a merge, it is also the result's.
        &Op::Aggregate(function, Portion::Merged) => aggregate(function.across_rows(), &column.empty, Portion::Merged),
        Op::Aggregate(function, portion) => aggregate(function.across_rows(), input(2), *portion),
        Op::Timed { function, literals } => {
            let n = match literals.window_kind {
                WindowKind::Sliding => literals.window.map_or(1, |window| phase.count(window)),
                WindowKind::Records(count) => count as i64,
                _ => 1,
            };
            let setup = Setup { n, phase, literals, per_record: column.per_record.as_ref() };
            match function.family {
                Family::Clock(function) => of_clock(function, &setup),
                Family::OverRecords(function) => over_records(function, &column.empty, &setup),
                Family::OverPhases(function) => over_phases(function, input(1), &column.empty, &setup),
                Family::Plain(_) | Family::AcrossRows(_) | Family::Rank | Family::EventTime => {
                    unreachable!("not a function of time")
                }
            }
        }
        &Op::Model { model, view } => match (view, input(1)) {
            (ModelView::Value, _) => per_row(model::Seen(model), None),
            (ModelView::Trend, _) => per_row(model::Trend(model, phase), None),
            (ModelView::Sent, Array::Number(_)) => per_row(model::Sent(model), None),
            (ModelView::Sent, other) => each_type!(other, T => per_row(recurrences::Changed::<T>::new(), None)),
        },
        _ => unreachable!("not a function"),
    }
}
