//! Each function as a formula over all the values that it looks at.

use crate::data::Value::{self, Bool, Null, Number, Text};
use crate::lang::expr::Literals;
use libm::{asin, atan2, cos, sin};
use std::collections::BTreeSet;
use std::net::Ipv4Addr;

pub fn numbers<'v>(values: impl IntoIterator<Item = &'v Value>) -> Vec<f64> {
    values.into_iter().filter_map(|value| if let Number(x) = value { Some(*x) } else { None }).collect()
}

pub fn holds(value: &Value) -> bool {
    *value == Bool(true)
}

pub fn summary(name: &str, values: &[Value]) -> Value {
    let fold = |merge: fn(f64, f64) -> f64| numbers(values).into_iter().reduce(merge).map_or(Null, Number);
    match name {
        "sum" | "integral" => fold(|a, b| a + b),
        "min" | "moving_min" => fold(f64::min),
        "max" | "moving_max" | "greatest" => fold(f64::max),
        "count" => Number(values.iter().filter(|value| !matches!(value, Null | Bool(false))).count() as f64),
        "any" | "within" | "arrived" => Bool(values.iter().any(holds)),
        "all" => Bool(!values.is_empty() && values.iter().all(holds)),
        "distinct" => Number(values.iter().filter(|value| **value != Null).collect::<BTreeSet<_>>().len() as f64),
        "avg" => statistic("moving_avg", values, values),
        "stddev" => statistic("moving_stddev", values, values),
        "first" => values.iter().find(|value| **value != Null).cloned().unwrap_or(Null),
        "last" => values.iter().rfind(|value| **value != Null).cloned().unwrap_or(Null),
        "quantile" => {
            let mut sorted = numbers(values);
            sorted.sort_by(f64::total_cmp);
            sorted.len().checked_sub(1).map_or(Null, |last| Number((sorted[last / 2] + sorted[last.div_ceil(2)]) / 2.0))
        }
        _ => panic!("no naive `{name}`"),
    }
}

/// Of the members that have both, `a` of the one with the greatest `x` times `sign`.
pub fn arg_extreme(a: &[Value], x: &[Value], sign: f64) -> Value {
    let both = a.iter().zip(x).filter(|(a, x)| **a != Null && **x != Null);
    both.min_by_key(|&(a, x)| (Number(-sign * numbers([x])[0]), a)).map_or(Null, |(a, _)| a.clone())
}

/// The functions that have a literal, for the literals that `random` gives them.
pub fn with_literals(name: &str, args: &[Value], literals: &Literals) -> Value {
    match (name, args) {
        ("format", [value]) => Text(literals.first_text().replace("{}", &value.to_string()).into()),
        ("extract" | "in_cidr" | "format_time", [Null]) => Null,
        ("extract", [Text(text)]) => {
            let digits: String =
                text.chars().skip_while(|c| !c.is_ascii_digit()).take_while(char::is_ascii_digit).collect();
            if digits.is_empty() { Null } else { Text(digits.into()) }
        }
        ("in_cidr", [Text(text)]) => text.parse::<Ipv4Addr>().map_or(Null, |address| Bool(address.octets()[3] < 4)),
        ("format_time", [Number(seconds)]) => Text(format!("{:02}", (seconds / 60.0).rem_euclid(60.0) as u8).into()),
        _ => plain(name, args),
    }
}

pub fn plain(name: &str, args: &[Value]) -> Value {
    match (name, args) {
        ("if", [c, a, b]) => if holds(c) { a } else { b }.clone(),
        ("coalesce", [Null, b]) => b.clone(),
        ("coalesce", [a, _]) => a.clone(),
        ("greatest", _) => summary(name, args),
        ("each", [_, x]) => x.clone(),
        ("is_null", [a]) => Bool(*a == Null),
        ("and" | "or", _) if args.contains(&Bool(name == "or")) => Bool(name == "or"),
        _ if args.contains(&Null) => Null,
        ("and" | "or", _) => Bool(name == "and"),
        ("floor", [Number(a)]) => Number(a.floor()),
        ("sin", [Number(a)]) => Number(sin(*a)),
        ("cos", [Number(a)]) => Number(cos(*a)),
        ("atan2", [Number(y), Number(x)]) => Number(atan2(y + 0.0, x + 0.0)),
        ("distance", _) => {
            let [a, b, c, d] = [0, 1, 2, 3].map(|index| numbers(args)[index].to_radians());
            let chord = [cos(a) * cos(b) - cos(c) * cos(d), cos(a) * sin(b) - cos(c) * sin(d), sin(a) - sin(c)];
            Number(2.0 * 6371.0088 * asin(chord.iter().map(|x| x * x).sum::<f64>().sqrt() / 2.0))
        }
        ("upper", [Text(text)]) => Text(text.to_uppercase().into()),
        ("length", [Text(text)]) => Number(text.chars().count() as f64),
        ("number", [Text(text)]) => text.parse().map_or(Null, Number),
        ("ends_with", [Text(text), Text(end)]) => Bool(text.ends_with(end.as_str())),
        ("replace", [Text(text), Text(old), Text(new)]) => Text(text.replace(old.as_str(), new).into()),
        ("not", [a]) => Bool(!holds(a)),
        ("==", [a, b]) => Bool(a == b),
        (">", [Number(a), Number(b)]) => Bool(a > b),
        ("+", [Number(a), Number(b)]) => Number(a + b),
        ("-", [Number(a), Number(b)]) => Number(a - b),
        ("*", [Number(a), Number(b)]) => Number(a * b),
        ("%", [Number(a), Number(b)]) => Number(a % b),
        _ => panic!("no naive `{name}`"),
    }
}

/// Of small whole numbers, so that only the last steps round.
fn statistic(name: &str, a: &[Value], b: &[Value]) -> Value {
    let pairs: Vec<_> = a.iter().zip(b).map(|(x, y)| numbers([x, y])).filter(|pair| pair.len() == 2).collect();
    let count = pairs.len() as f64;
    let sum = |of: &dyn Fn(&[f64]) -> f64| pairs.iter().map(|pair| of(pair)).sum::<f64>();
    let spread =
        |i: usize, j: usize| count * sum(&|pair| pair[i] * pair[j]) - sum(&|pair| pair[i]) * sum(&|pair| pair[j]);
    let result = match name {
        "moving_avg" => sum(&|pair| pair[0]) / count,
        "moving_stddev" => (spread(0, 0) / (count * count)).sqrt(),
        "slope" => spread(0, 1) / spread(1, 1),
        _ => (spread(0, 1) * spread(0, 1) / (spread(0, 0) * spread(1, 1))).sqrt().copysign(spread(0, 1)),
    };
    if result.is_finite() { Number(result) } else { Null }
}

/// For a window of at most 64 phases, in which a step is tried at every place.
fn best_fit(window: &[Value]) -> Value {
    let values = numbers(window);
    if values.len() < 4 {
        return Null;
    }
    let runs: Vec<_> = window.chunk_by(|a, b| a == b).collect();
    let readings = runs.iter().filter(|run| run[0] != Null).count();
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    let error = |values: &[f64]| values.iter().map(|x| (x - mean(values)) * (x - mean(values))).sum::<f64>();
    let level_error = error(&values);
    if level_error == 0.0 || readings == 2 {
        let has_lasted = runs[runs.len() - 1].len() >= 2;
        return Text(if level_error > 0.0 && has_lasted { "step" } else { "level" }.into());
    }
    let times: Vec<f64> = (0..window.len()).filter(|&t| window[t] != Null).map(|t| t as f64).collect();
    let covariance: f64 = times.iter().zip(&values).map(|(t, x)| (t - mean(&times)) * x).sum();
    let trend_error = level_error - covariance * covariance / error(&times);
    let step_errors = (2..=values.len() - 2).map(|place| error(&values[..place]) + error(&values[place..]));
    let evidence =
        |error: f64, fitted: usize| -((readings - fitted) as f64) * libm::log((error / level_error).max(1e-12));
    let trend = evidence(trend_error, 2) - 9.0;
    let step = evidence(step_errors.fold(level_error, f64::min), 3) - 13.0;
    let shape = if step > trend.max(0.0) {
        "step"
    } else if trend > 0.0 {
        "trend"
    } else {
        "level"
    };
    Text(shape.into())
}

/// `last_known`, `increase` and `rate`. `life` has all the argument's values in each phase of the row's life.
pub fn over_all_values(name: &str, n: usize, life: &[Vec<Value>]) -> Value {
    if name == "last_known" {
        return summary("last", &life.concat());
    }
    let known = numbers(life.iter().flatten());
    let earlier = numbers(life[..life.len().saturating_sub(n)].iter().flatten()).len();
    let steps = known.windows(2).skip(earlier.saturating_sub(1));
    let increase: f64 = steps.map(|pair| if pair[1] < pair[0] { pair[1] } else { pair[1] - pair[0] }).sum();
    if known.is_empty() { Null } else { Number(increase / if name == "rate" { n as f64 } else { 1.0 }) }
}

/// `a` and `b` are the arguments in every phase of the row's life, this one last.
pub fn over_phases(name: &str, n: usize, a: &[Value], b: &[Value]) -> Value {
    let last = a.len() - 1;
    let window = a.len().saturating_sub(n);
    let before = last.checked_sub(1).map_or(&Null, |index| &a[index]);
    match name {
        "changed" => Bool(a[last] != *before),
        "rose" => Bool(holds(&a[last]) && !holds(before)),
        "fell" => Bool(!holds(&a[last]) && holds(before)),
        "held" => Bool(last >= n && a[last - n..].iter().all(holds)),
        "followed_by" => Bool(holds(&b[last]) && a[last.saturating_sub(n)..last].iter().any(holds)),
        "not_followed_by" => Bool(last >= n && holds(&a[last - n]) && !b[last - n..].iter().any(holds)),
        "latch" => Bool(a.iter().zip(b).fold(false, |is_set, (set, reset)| holds(set) || (is_set && !holds(reset)))),
        "cusum" => Number(numbers(a).iter().fold(0.0, |sum, x| (sum + x - numbers(b)[0]).max(0.0))),
        "ewma" => {
            let share = 1.0 - libm::exp2(-1.0 / n as f64);
            let follow = |mine: f64, x: f64| match mine + share * (x - mine) {
                moved if (x - moved).abs() <= 1e-12 * x.abs().max(1.0) => x,
                moved => moved,
            };
            numbers(a).into_iter().reduce(follow).map_or(Null, Number)
        }
        "moving_avg" | "moving_stddev" | "corr" => statistic(name, &a[window..], &b[window..]),
        "slope" => statistic(name, &a[window..], &(0..n).map(|t| Number(t as f64)).collect::<Vec<_>>()),
        "best_fit" => best_fit(&a[window..]),
        "zscore" if last < n || numbers(&a[..=last - n]).is_empty() => Null,
        "zscore" => {
            let baseline = &a[last - n..last];
            let gaps: Vec<_> = baseline.iter().map(|earlier| plain("-", &[a[last].clone(), earlier.clone()])).collect();
            match [statistic("moving_avg", &gaps, &gaps), statistic("moving_stddev", baseline, baseline)] {
                [Number(gap), Number(deviation)] => Number(gap / deviation.max(0.5)),
                _ => Null,
            }
        }
        _ => summary(name, &a[window..]),
    }
}
