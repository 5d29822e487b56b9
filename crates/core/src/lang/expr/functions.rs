//! Every function's name and signature. A plain function names its kernel here. Any other names a variant of its
//! family's enum, which `dataflow/functions/mod.rs` must then handle.

use super::plain::{self, Kernel};
use super::text;
use crate::data::Type;

#[derive(Debug, Clone, Copy)]
pub enum Family {
    Plain(Kernel),
    Clock(ClockFn),
    OverRecords(RecordsFn),
    OverPhases(PhasesFn),
    AcrossRows(RowsFn),
    /// `top`, which takes a `by` and yet gives a value to each of a group's rows.
    Rank,
    /// `time(source)`.
    EventTime,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClockFn {
    Now,
    Hour,
    Weekday,
    Every,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RecordsFn {
    Count,
    Sum,
    Distinct,
    Avg,
    Min,
    Max,
    Stddev,
    Quantile,
    Any,
    Arrived,
    Silent,
    Before,
    First,
    Last,
    Collect,
    IsNew,
    Sequence,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PhasesFn {
    Prev,
    Delay,
    LastKnown,
    Changed,
    Rose,
    Fell,
    Held,
    Within,
    FollowedBy,
    NotFollowedBy,
    Latch,
    MovingAvg,
    MovingMin,
    MovingMax,
    MovingStddev,
    Integral,
    Zscore,
    Slope,
    Corr,
    Increase,
    Rate,
    Ewma,
    Cusum,
    BestFit,
    Sent,
    Trend,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowsFn {
    Sum,
    Avg,
    Min,
    Max,
    Stddev,
    Count,
    Any,
    All,
    ArgMax,
    ArgMin,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Param {
    Of(Type),
    /// Any type, but the same for all such parameters of a call.
    Alike,
    Any,
    /// A source's bare name.
    Source,
    SourceOrAny,
    /// A node's bare name.
    Node,
    // The rest are literals, which end up in `Literals`.
    Window,
    /// A duration, or any other kind of window.
    RecordWindow,
    /// A whole number from 1 to this limit.
    Count(usize),
    Fraction,
    Floor,
    Regex,
    Zone,
    Pattern,
    TimePattern,
    Network,
    Terms,
}

#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    pub family: Family,
    pub params: &'static [Param],
    /// How many arguments it takes. Any beyond `params` are like the last.
    pub arity: (usize, usize),
    pub returns: Returns,
    pub usage: &'static str,
}

#[derive(Debug, Clone, Copy)]
pub enum Returns {
    Of(Type),
    /// The type of the `Alike` arguments.
    Alike,
    ListOfAlike,
}

/// Of `before(x, k)`, `collect(x, W, k)` and `top(x, k)`. Each holds or visits that many values.
pub const MAX_K: usize = 10_000;

impl Function {
    /// What the argument at `index` is, in a call that has `count`.
    pub fn param(&self, index: usize, count: usize) -> Param {
        match self.family {
            // Any number of steps come before the window.
            Family::OverRecords(RecordsFn::Sequence) => self.params[if index + 1 < count { 0 } else { 2 }],
            _ => self.params[index.min(self.params.len() - 1)],
        }
    }

    pub fn takes_by(&self) -> bool {
        matches!(self.family, Family::AcrossRows(_) | Family::Rank)
    }

    /// Whether it is `each(source, x)`, which only says whose records `x` is computed for.
    pub fn names_source(&self) -> bool {
        matches!(self.family, Family::Plain(_)) && self.params[0] == Param::Source
    }

    /// Whether it is a function over phases that sees every record, if its argument is made of one source's fields.
    pub fn can_see_records(&self) -> bool {
        matches!(self.family, Family::OverPhases(PhasesFn::LastKnown | PhasesFn::Increase | PhasesFn::Rate))
    }

    /// Whether it reads its argument only as of earlier phases, and so may close a cycle.
    pub fn is_delay(&self) -> bool {
        self.is(PhasesFn::Prev) || self.is(PhasesFn::Delay)
    }

    pub fn is(&self, function: PhasesFn) -> bool {
        matches!(self.family, Family::OverPhases(own) if own == function)
    }

    /// Only for an aggregate across rows.
    pub fn across_rows(&self) -> RowsFn {
        let Family::AcrossRows(function) = self.family else { unreachable!("`{}` takes no `by`", self.name) };
        function
    }

    const fn last_optional(mut self) -> Self {
        self.arity.0 -= 1;
        self
    }

    const fn last_repeats(mut self) -> Self {
        self.arity.1 = usize::MAX;
        self
    }
}

/// The function of that name, as called with a `by` or without.
pub fn find(name: &str, has_by: bool) -> Option<&'static Function> {
    FUNCTIONS.iter().find(|f| f.name == name && f.takes_by() == has_by)
}

const fn f(
    name: &'static str,
    family: Family,
    params: &'static [Param],
    returns: Returns,
    usage: &'static str,
) -> Function {
    Function { name, family, params, arity: (params.len(), params.len()), returns, usage }
}

use Family::{AcrossRows, Clock, OverPhases, OverRecords, Plain};
use Param::{Alike, Any, RecordWindow, Window};
const N: Param = Param::Of(Type::Number);
const B: Param = Param::Of(Type::Bool);
const T: Param = Param::Of(Type::Text);
const K: Param = Param::Count(MAX_K);
const NUMBER: Returns = Returns::Of(Type::Number);
const BOOL: Returns = Returns::Of(Type::Bool);
const TEXT: Returns = Returns::Of(Type::Text);
const ALIKE: Returns = Returns::Alike;

#[rustfmt::skip]
pub static FUNCTIONS: &[Function] = &[
    f("+", Plain(plain::add), &[N, N], NUMBER, "x + y"),
    f("-", Plain(plain::subtract), &[N, N], NUMBER, "x - y"),
    f("*", Plain(plain::multiply), &[N, N], NUMBER, "x * y"),
    f("/", Plain(plain::divide), &[N, N], NUMBER, "x / y"),
    f("%", Plain(plain::remainder), &[N, N], NUMBER, "x % y"),
    f("unary -", Plain(plain::negate), &[N], NUMBER, "-x"),
    f("<", Plain(plain::less), &[N, N], BOOL, "x < y"),
    f("<=", Plain(plain::less_or_equal), &[N, N], BOOL, "x <= y"),
    f(">", Plain(plain::greater), &[N, N], BOOL, "x > y"),
    f(">=", Plain(plain::greater_or_equal), &[N, N], BOOL, "x >= y"),
    f("==", Plain(plain::equal), &[Alike, Alike], BOOL, "a == b"),
    f("!=", Plain(plain::unequal), &[Alike, Alike], BOOL, "a != b"),
    f("in", Plain(plain::among), &[Alike, Alike], BOOL, "a in (b, …)").last_repeats(),
    f("and", Plain(plain::and), &[B, B], BOOL, "c and d"),
    f("or", Plain(plain::or), &[B, B], BOOL, "c or d"),
    f("not", Plain(plain::not), &[B], BOOL, "not c"),
    f("if", Plain(plain::choose), &[B, Alike, Alike], ALIKE, "if(c, a, b)"),
    f("coalesce", Plain(plain::coalesce), &[Alike], ALIKE, "coalesce(a, …)").last_repeats(),
    f("is_null", Plain(plain::is_null), &[Any], BOOL, "is_null(a)"),
    f("least", Plain(plain::least), &[N], NUMBER, "least(x, …)").last_repeats(),
    f("greatest", Plain(plain::greatest), &[N], NUMBER, "greatest(x, …)").last_repeats(),
    f("at_least", Plain(plain::at_least), &[N, B], BOOL, "at_least(2, c, …)").last_repeats(),
    f("abs", Plain(plain::abs), &[N], NUMBER, "abs(x)"),
    f("sqrt", Plain(plain::sqrt), &[N], NUMBER, "sqrt(x)"),
    f("ln", Plain(plain::ln), &[N], NUMBER, "ln(x)"),
    f("exp", Plain(plain::exp), &[N], NUMBER, "exp(x)"),
    f("pow", Plain(plain::pow), &[N, N], NUMBER, "pow(x, y)"),
    f("floor", Plain(plain::floor), &[N], NUMBER, "floor(x)"),
    f("ceil", Plain(plain::ceil), &[N], NUMBER, "ceil(x)"),
    f("round", Plain(plain::round), &[N, N], NUMBER, "round(x, 2)").last_optional(),
    f("sin", Plain(plain::sin), &[N], NUMBER, "sin(x)"),
    f("cos", Plain(plain::cos), &[N], NUMBER, "cos(x)"),
    f("atan2", Plain(plain::atan2), &[N, N], NUMBER, "atan2(y, x)"),
    f("distance", Plain(plain::distance), &[N, N, N, N], NUMBER, "distance(lat, lon, lat, lon)"),
    f("each", Plain(plain::second), &[Param::Source, Alike], ALIKE, "each(source, x)"),
    f("upper", Plain(text::upper), &[T], TEXT, "upper(t)"),
    f("length", Plain(text::length), &[T], NUMBER, "length(t)"),
    f("ends_with", Plain(text::ends_with), &[T, T], BOOL, "ends_with(t, 'end')"),
    f("replace", Plain(text::replace), &[T, T, T], TEXT, "replace(t, 'old', 'new')"),
    f("extract", Plain(text::extract), &[T, Param::Regex], TEXT, "extract(t, 'user=(\\w+)')"),
    f("number", Plain(text::number), &[T], NUMBER, "number(t)"),
    f("in_cidr", Plain(text::in_cidr), &[T, Param::Network], BOOL, "in_cidr(t, '10.0.0.0/8', …)").last_repeats(),
    f("format_time", Plain(text::format_time), &[N, Param::TimePattern, Param::Zone], TEXT, "format_time(x, '%H:%M')")
        .last_optional(),
    f("lower", Plain(text::lower), &[T], TEXT, "lower(t)"),
    f("contains", Plain(text::contains), &[T, T], BOOL, "contains(t, 'part')"),
    f("starts_with", Plain(text::starts_with), &[T, T], BOOL, "starts_with(t, 'start')"),
    f("matches", Plain(text::matches), &[T, Param::Regex], BOOL, "matches(t, 'regex')"),
    f("format", Plain(text::format), &[Param::Pattern, Any], TEXT, "format('{} is at {}', a, b)")
        .last_optional().last_repeats(),
    f("relevance", Plain(text::relevance), &[T, Param::Terms], NUMBER, "relevance(t, 'fever rash')"),

    f("now", Clock(ClockFn::Now), &[], NUMBER, "now()"),
    f("hour", Clock(ClockFn::Hour), &[Param::Zone], NUMBER, "hour('Europe/Oslo')").last_optional(),
    f("weekday", Clock(ClockFn::Weekday), &[Param::Zone], NUMBER, "weekday('Europe/Oslo')").last_optional(),
    f("every", Clock(ClockFn::Every), &[Window, Param::Zone], BOOL, "every(1m)").last_optional(),
    f("time", Family::EventTime, &[Param::Source], NUMBER, "time(source)"),

    f("count", OverRecords(RecordsFn::Count), &[Param::SourceOrAny, RecordWindow], NUMBER, "count(source, 5m)"),
    f("sum", OverRecords(RecordsFn::Sum), &[N, RecordWindow], NUMBER, "sum(source.x, 5m)"),
    f("distinct", OverRecords(RecordsFn::Distinct), &[Any, RecordWindow], NUMBER, "distinct(source.x, 5m)"),
    f("avg", OverRecords(RecordsFn::Avg), &[N, RecordWindow], NUMBER, "avg(source.x, 5m)"),
    f("min", OverRecords(RecordsFn::Min), &[N, RecordWindow], NUMBER, "min(source.x, 5m)"),
    f("max", OverRecords(RecordsFn::Max), &[N, RecordWindow], NUMBER, "max(source.x, 5m)"),
    f("stddev", OverRecords(RecordsFn::Stddev), &[N, RecordWindow], NUMBER, "stddev(source.x, 5m)"),
    f("quantile", OverRecords(RecordsFn::Quantile), &[N, RecordWindow, Param::Fraction], NUMBER, "quantile(source.x, 5m, 0.99)"),
    f("any", OverRecords(RecordsFn::Any), &[B, RecordWindow], BOOL, "any(source.x > 0, 5m)"),
    f("arrived", OverRecords(RecordsFn::Arrived), &[Param::Source], BOOL, "arrived(source)"),
    f("silent", OverRecords(RecordsFn::Silent), &[Param::Source, Window], BOOL, "silent(source, 5m)"),
    f("before", OverRecords(RecordsFn::Before), &[Alike, K], ALIKE, "before(source.x)").last_optional(),
    f("first", OverRecords(RecordsFn::First), &[Alike, RecordWindow], ALIKE, "first(source.x, 5m)"),
    f("last", OverRecords(RecordsFn::Last), &[Alike, RecordWindow], ALIKE, "last(source.x, 5m)"),
    f("collect", OverRecords(RecordsFn::Collect), &[Alike, RecordWindow, K], Returns::ListOfAlike,
        "collect(source.x, 5m, 10)"),
    f("is_new", OverRecords(RecordsFn::IsNew), &[Any, RecordWindow], BOOL, "is_new(source.x, 5m)"),
    f("sequence", OverRecords(RecordsFn::Sequence), &[B, B, Window], BOOL, "sequence(a, b, …, 5m)").last_repeats(),

    f("prev", OverPhases(PhasesFn::Prev), &[Alike], ALIKE, "prev(x)"),
    f("delay", OverPhases(PhasesFn::Delay), &[Alike, Window], ALIKE, "delay(x, 5m)"),
    f("last_known", OverPhases(PhasesFn::LastKnown), &[Alike], ALIKE, "last_known(x)"),
    f("changed", OverPhases(PhasesFn::Changed), &[Any], BOOL, "changed(x)"),
    f("rose", OverPhases(PhasesFn::Rose), &[B], BOOL, "rose(c)"),
    f("fell", OverPhases(PhasesFn::Fell), &[B], BOOL, "fell(c)"),
    f("held", OverPhases(PhasesFn::Held), &[B, Window], BOOL, "held(c, 30s)"),
    f("within", OverPhases(PhasesFn::Within), &[B, Window], BOOL, "within(c, 5m)"),
    f("followed_by", OverPhases(PhasesFn::FollowedBy), &[B, B, Window], BOOL, "followed_by(a, b, 5m)"),
    f("not_followed_by", OverPhases(PhasesFn::NotFollowedBy), &[B, B, Window], BOOL, "not_followed_by(a, b, 5m)"),
    f("latch", OverPhases(PhasesFn::Latch), &[B, B], BOOL, "latch(set, reset)"),
    f("moving_avg", OverPhases(PhasesFn::MovingAvg), &[N, Window], NUMBER, "moving_avg(x, 5m)"),
    f("moving_min", OverPhases(PhasesFn::MovingMin), &[N, Window], NUMBER, "moving_min(x, 5m)"),
    f("moving_max", OverPhases(PhasesFn::MovingMax), &[N, Window], NUMBER, "moving_max(x, 5m)"),
    f("moving_stddev", OverPhases(PhasesFn::MovingStddev), &[N, Window], NUMBER, "moving_stddev(x, 5m)"),
    f("integral", OverPhases(PhasesFn::Integral), &[N, Window], NUMBER, "integral(x, 5m)"),
    f("zscore", OverPhases(PhasesFn::Zscore), &[N, Window, Param::Floor], NUMBER, "zscore(x, 10m)").last_optional(),
    f("slope", OverPhases(PhasesFn::Slope), &[N, Window], NUMBER, "slope(x, 5m)"),
    f("corr", OverPhases(PhasesFn::Corr), &[N, N, Window], NUMBER, "corr(x, y, 5m)"),
    f("increase", OverPhases(PhasesFn::Increase), &[N, Window], NUMBER, "increase(x, 5m)"),
    f("rate", OverPhases(PhasesFn::Rate), &[N, Window], NUMBER, "rate(x, 5m)"),
    f("ewma", OverPhases(PhasesFn::Ewma), &[N, Window], NUMBER, "ewma(x, 1m)"),
    f("cusum", OverPhases(PhasesFn::Cusum), &[N, N], NUMBER, "cusum(x, 0.5)"),
    f("best_fit", OverPhases(PhasesFn::BestFit), &[N, Window], TEXT, "best_fit(x, 10m)"),
    f("sent", OverPhases(PhasesFn::Sent), &[Param::Node], BOOL, "sent(node)"),
    f("trend", OverPhases(PhasesFn::Trend), &[Param::Node], NUMBER, "trend(node)"),

    f("sum", AcrossRows(RowsFn::Sum), &[N], NUMBER, "sum(x) by (name)"),
    f("avg", AcrossRows(RowsFn::Avg), &[N], NUMBER, "avg(x) by (name)"),
    f("min", AcrossRows(RowsFn::Min), &[N], NUMBER, "min(x) by (name)"),
    f("max", AcrossRows(RowsFn::Max), &[N], NUMBER, "max(x) by (name)"),
    f("stddev", AcrossRows(RowsFn::Stddev), &[N], NUMBER, "stddev(x) by (name)"),
    f("count", AcrossRows(RowsFn::Count), &[Any], NUMBER, "count(x) by (name)"),
    f("any", AcrossRows(RowsFn::Any), &[B], BOOL, "any(c) by (name)"),
    f("all", AcrossRows(RowsFn::All), &[B], BOOL, "all(c) by (name)"),
    f("arg_max", AcrossRows(RowsFn::ArgMax), &[Alike, N], ALIKE, "arg_max(a, x) by (name)"),
    f("arg_min", AcrossRows(RowsFn::ArgMin), &[Alike, N], ALIKE, "arg_min(a, x) by (name)"),
    f("top", Family::Rank, &[N, K], NUMBER, "top(x, 3) by (name)"),
];
