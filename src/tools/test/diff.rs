//! Holds the records that came against those that were expected.

use inphase_core::data::{Nanos, duration};
use serde_json::{Map, Value};
use std::collections::HashSet;

/// Lines beyond this would bury the first difference.
const MAX_LINES: usize = 40;

#[derive(Clone)]
pub struct Record {
    pub time: Nanos,
    pub sink: String,
    /// Of an expected record, only those that matter.
    pub members: Map<String, Value>,
}

/// Numbers may differ as much as the contract lets statistics. Keys are text, so `7` fits `"7"`.
fn fits(expected: &Value, got: Option<&Value>) -> bool {
    match (expected, got) {
        // Long ids differ only in their last digits.
        (Value::Number(expected), Some(Value::Number(got))) if !expected.is_f64() && !got.is_f64() => expected == got,
        (Value::Number(expected), Some(Value::Number(got))) => {
            expected.as_f64().zip(got.as_f64()).is_some_and(|(a, b)| (a - b).abs() <= 1e-9 * a.abs().max(1.0))
        }
        (Value::Number(expected), Some(Value::String(got))) => expected.to_string() == *got,
        (Value::Array(expected), Some(Value::Array(got))) => {
            expected.len() == got.len() && expected.iter().zip(got).all(|(expected, got)| fits(expected, Some(got)))
        }
        _ => got == Some(expected),
    }
}

impl Record {
    fn misfits<'a>(&'a self, got: &'a Record) -> impl Iterator<Item = String> + 'a {
        let deleted = got.members.contains_key("$deleted") && !self.members.contains_key("$deleted");
        let members = self.members.iter().filter(|(name, expected)| !fits(expected, got.members.get(*name)));
        let misfit = |(name, expected): (&String, &Value)| {
            format!("{name} is {}, not {expected}", got.members.get(name).map_or("missing".into(), Value::to_string))
        };
        members.map(misfit).chain(deleted.then(|| "it is a tombstone".into()))
    }

    fn line(&self, sign: char, start: Nanos) -> String {
        let elapsed = self.time.saturating_sub(start);
        let members: String = self.members.iter().map(|(name, value)| format!(" {name}={value}")).collect();
        format!(
            "  {sign} {}{:<8} {}{members}",
            if elapsed < Nanos::ZERO { "-" } else { "" },
            duration::show(elapsed.abs()),
            self.sink
        )
    }
}

/// Finds a written record for an expected one, if need be by moving a vaguer one on to another that fits it.
fn assign(
    expected: usize,
    candidates: &[Vec<usize>],
    taken_by: &mut [Option<usize>],
    tried: &mut HashSet<usize>,
) -> bool {
    let own = &candidates[expected];
    let free = own.iter().find(|&&got| taken_by[got].is_none());
    let found = free.or_else(|| {
        own.iter().find(|&&got| {
            tried.insert(got) && taken_by[got].is_some_and(|other| assign(other, candidates, taken_by, tried))
        })
    });
    found.inspect(|&&got| taken_by[got] = Some(expected)).is_some()
}

/// `None` if they agree. Times are shown from `start`.
pub fn diff(expected: &[Record], got: &[Record], start: Nanos) -> Option<String> {
    let at_same_time = |record: &Record| {
        let first = got.partition_point(|got| got.time < record.time);
        let time = record.time;
        let sink = record.sink.clone();
        (first..got.len())
            .take_while(move |&index| got[index].time == time)
            .filter(move |&index| got[index].sink == sink)
    };
    let fitting =
        |record: &Record| at_same_time(record).filter(|&index| record.misfits(&got[index]).next().is_none()).collect();
    let candidates: Vec<Vec<usize>> = expected.iter().map(fitting).collect();
    let mut taken_by = vec![None; got.len()];
    let unmet = (0..expected.len()).filter(|&index| !assign(index, &candidates, &mut taken_by, &mut HashSet::new()));
    let expected: Vec<&Record> = unmet.map(|index| &expected[index]).collect();
    let is_taken: Vec<bool> = taken_by.iter().map(Option::is_some).collect();
    if expected.is_empty() && !is_taken.contains(&false) {
        return None;
    }

    let mut lines: Vec<(Nanos, String)> = Vec::new();
    for record in expected {
        let nearest = at_same_time(record)
            .filter(|&index| !is_taken[index])
            .min_by_key(|&index| record.misfits(&got[index]).count());
        let why = nearest.map(|index| format!("   ({})", record.misfits(&got[index]).collect::<Vec<_>>().join("; ")));
        lines.push((record.time, record.line('-', start) + &why.unwrap_or_default()));
    }
    // A record that was expected is shown only where it helps to place one that was not.
    let is_shown = |index: usize| is_taken[index.saturating_sub(1)..got.len().min(index + 2)].contains(&false);
    lines.extend(
        (0..got.len())
            .filter(|&index| is_shown(index))
            .map(|index| (got[index].time, got[index].line(if is_taken[index] { ' ' } else { '+' }, start))),
    );
    lines.sort_by_key(|(time, _)| *time);
    let more = lines.len().checked_sub(MAX_LINES + 1).map(|more| format!("    and {} more lines", more + 1));
    let lines = lines.into_iter().take(MAX_LINES).map(|(_, line)| line).chain(more);
    Some(
        ["  (- expected and not written, + written and not expected)".into()]
            .into_iter()
            .chain(lines)
            .map(|line: String| line + "\n")
            .collect(),
    )
}
