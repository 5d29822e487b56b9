//! The functions that keep state. To add one, write its file, add its line below, and give its signature in
//! `lang/expr/functions.rs`.

mod best_fit;
mod clock;
mod conditions;
mod counter;
mod distinct;
mod extremes;
mod groups;
mod model;
mod moments;
mod moving;
mod quantile;
mod records;
mod recurrences;
mod regression;
mod slide;

use super::operators::{Operator, RowFunction, across_rows, delay, per_row};
use crate::data::{Array, PhaseLength, each_type};
use crate::lang::expr::Program;
use crate::lang::expr::functions::{Family, Literals};
use crate::plan::{Column, ModelView, Op, Plan, Portion};
use moments::{Deviation, Mean, Total};

/// What a call's literals and the topology fix.
pub struct Setup<'a> {
    /// The window in phases, or 1 if there is none.
    n: i64,
    phase: PhaseLength,
    literals: &'a Literals,
    per_record: Option<&'a Program>,
}

impl Setup<'_> {
    fn run(&self, function: impl RowFunction) -> Box<dyn Operator> {
        per_row(function, self.per_record.cloned())
    }
}

#[rustfmt::skip]
fn timed(name: &str, is_over_records: bool, argument: &Array, result: &Array, s: &Setup<'_>) -> Box<dyn Operator> {
    match name {
        "now" => s.run(clock::Now(s.phase)),
        "hour" => s.run(clock::Calendar::hour(s)),
        "weekday" => s.run(clock::Calendar::weekday(s)),
        "every" => s.run(clock::Every(s.n)),

        "count" => s.run(records::Count(s.n)),
        "sum" => s.run(records::Statistic::<Total>::new(s.n, 0.0)),
        "avg" => s.run(records::Statistic::<Mean>::new(s.n, f64::NAN)),
        "stddev" => s.run(records::Statistic::<Deviation>::new(s.n, f64::NAN)),
        "any" | "arrived" => s.run(records::Any(s.n)),
        "silent" => s.run(records::Silent(s.n)),
        "distinct" => s.run(distinct::Distinct(s.n)),
        "quantile" => s.run(quantile::Quantile::new(s)),
        "min" | "moving_min" => s.run(extremes::Extreme { n: s.n, sign: -1.0, is_over_records }),
        "max" | "moving_max" => s.run(extremes::Extreme { n: s.n, sign: 1.0, is_over_records }),

        "prev" | "delay" => each_type!(result, T => delay::<T>(s.n)),
        "last_known" => each_type!(result, T => s.run(recurrences::LastKnown::<T>::new())),
        "changed" => each_type!(argument, T => s.run(recurrences::Changed::<T>::new())),
        "ewma" => s.run(recurrences::Ewma::new(s)),
        "cusum" => s.run(recurrences::Cusum),
        "rose" => s.run(conditions::Turned { to: true }),
        "fell" => s.run(conditions::Turned { to: false }),
        "held" => s.run(conditions::Held(s.n)),
        "within" => s.run(conditions::Within(s.n)),
        "followed_by" => s.run(conditions::FollowedBy(s.n)),
        "not_followed_by" => s.run(conditions::NotFollowedBy(s.n)),
        "latch" => s.run(conditions::Latch),
        "moving_avg" => s.run(moving::Moving::<Mean>::new(s.n)),
        "moving_stddev" => s.run(moving::Moving::<Deviation>::new(s.n)),
        "integral" => s.run(moving::Integral::new(s)),
        "zscore" => s.run(moving::ZScore::new(s)),
        "slope" => s.run(regression::Slope::new(s)),
        "corr" => s.run(regression::Correlation(s.n)),
        "increase" => s.run(counter::Increase { n: s.n, divisor: 1.0 }),
        "rate" => s.run(counter::Increase { n: s.n, divisor: s.n as f64 * s.phase.seconds() }),
        "best_fit" => s.run(best_fit::BestFit(s.n)),
        _ => unreachable!("`{name}` has a signature but no line here"),
    }
}

fn aggregate(name: &str, argument: &Array, portion: Portion) -> Box<dyn Operator> {
    match name {
        "sum" => across_rows::<groups::Statistic<Total>>(portion),
        "avg" => across_rows::<groups::Statistic<Mean>>(portion),
        "stddev" => across_rows::<groups::Statistic<Deviation>>(portion),
        "min" => across_rows::<groups::Extreme<false>>(portion),
        "max" => across_rows::<groups::Extreme<true>>(portion),
        "count" => each_type!(argument, T => across_rows::<groups::Count<T>>(portion)),
        "any" => across_rows::<groups::Votes<false>>(portion),
        "all" => across_rows::<groups::Votes<true>>(portion),
        "arg_min" => each_type!(argument, T => across_rows::<groups::ArgExtreme<T, false>>(portion)),
        "arg_max" => each_type!(argument, T => across_rows::<groups::ArgExtreme<T, true>>(portion)),
        _ => unreachable!("`{name}` has a signature but no line here"),
    }
}

pub fn build(plan: &Plan, column: &Column) -> Box<dyn Operator> {
    let phase = plan.topology.phase;
    let input = |index: usize| column.inputs.get(index).map_or(&column.empty, |&id| &plan.columns[id].empty);
    match &column.op {
        // Where the argument's type matters to a merge, it is also the result's.
        Op::Aggregate(function, Portion::Merged) => aggregate(function.name, &column.empty, Portion::Merged),
        Op::Aggregate(function, portion) => aggregate(function.name, input(2), *portion),
        Op::Timed { function, literals, per_record } => {
            let setup = Setup {
                n: literals.window.map_or(1, |w| phase.count(w)),
                phase,
                literals,
                per_record: per_record.as_ref(),
            };
            timed(function.name, matches!(function.family, Family::OverRecords), input(1), &column.empty, &setup)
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
