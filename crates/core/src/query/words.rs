//! Answers as text for a terminal. Keys and values come from data, so their control characters are escaped.

use super::answers::{Reason, Record};
use super::{Entry, Key, Problem, ProblemKind, StateAnswer, WhyAnswer};
use serde_json::Value;
use std::fmt::{self, Display, Formatter};

/// Why no row matches a question.
pub const NO_ROW: &str = "no record of such a key has been accepted up to this phase, or its sources have forgotten it";

pub fn key_text(key: &Key) -> String {
    let pair = |(name, value): (&String, &String)| match value.contains(|c: char| c.is_control() || c.is_whitespace()) {
        true => format!("{name}={value:?}"),
        false => format!("{name}={value}"),
    };
    if key.is_empty() { "the global row".into() } else { key.iter().map(pair).collect::<Vec<_>>().join(" ") }
}

/// A fraction has twelve digits at most, which hides the noise of its arithmetic.
pub fn value_text(value: &Value) -> String {
    match value {
        Value::String(text) => format!("{text:?}"),
        Value::Number(number) if let Some(x) = number.as_f64().filter(|x| x.fract() != 0.0 && x.abs() < 1e9) => {
            Value::from(format!("{x:.11e}").parse().unwrap_or(x)).to_string()
        }
        other => other.to_string(),
    }
}

/// Without the date, if that is the phase's.
pub fn short_time<'t>(time: &'t str, phase: &str) -> &'t str {
    time.split_once('T').filter(|(date, _)| phase.starts_with(date)).map_or(time, |(_, clock)| clock)
}

pub fn since_text(entry: &Entry, phase: &str) -> Option<String> {
    Some(format!(
        "since {}{}",
        short_time(entry.since.as_ref()?, phase),
        if entry.or_earlier { " or earlier" } else { "" }
    ))
}

impl Record {
    pub fn text(&self, phase: &str) -> String {
        let Record { topic, partition, offset, time, place } = self;
        let place = place.clone().unwrap_or_else(|| format!("{topic}, partition {partition}, offset {offset}"));
        format!("{place}, at {}", short_time(time, phase))
    }
}

impl Entry {
    /// A source's own entry has only a record.
    pub fn has_value(&self) -> bool {
        !self.in_loop
            && (self.since.is_some() || self.expr.is_some() || !self.value.is_null() || self.name.contains(['.', '(']))
    }

    /// Whether its row is neither this one nor a coarser one that matches.
    pub fn is_outside(&self, row: &Key) -> bool {
        self.key.iter().any(|(name, value)| row.get(name) != Some(value))
    }

    /// `above` is the key of the row that it is listed under.
    fn line(&self, above: &Key, phase: &str) -> String {
        let mut line = self.name.clone();
        line.extend(self.is_outside(above).then(|| format!(" [{}]", key_text(&self.key))));
        line.extend(self.has_value().then(|| format!(" = {}", value_text(&self.value))));
        line.extend(since_text(self, phase).map(|since| format!("  {since}")));
        line.extend(self.expr.as_ref().map(|expr| format!("  ← {expr}")));
        line.extend(self.record.as_ref().map(|record| format!("  ← {}", record.text(phase))));
        line.extend(self.note.as_ref().map(|note| format!("  ({note})")));
        line
    }
}

fn branches(f: &mut Formatter<'_>, entries: &[Entry], above: &Key, indent: &str, phase: &str) -> fmt::Result {
    for (index, entry) in entries.iter().enumerate() {
        let (twig, stem) = if index + 1 == entries.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        writeln!(f, "{indent}{twig}{}", entry.line(above, phase))?;
        branches(f, &entry.inputs, &entry.key, &format!("{indent}{stem}"), phase)?;
    }
    Ok(())
}

fn rest(f: &mut Formatter<'_>, total: usize, shown: usize, what: &str) -> fmt::Result {
    if total > shown {
        writeln!(f, "\nThe list is cut: it shows {shown} of {total} {what}. Pass --key to choose others.")?;
    }
    Ok(())
}

impl ProblemKind {
    pub fn name(self) -> &'static str {
        match self {
            ProblemKind::Rejected => "rejected",
            ProblemKind::Late => "late",
            ProblemKind::Withdrawn => "withdrawn",
        }
    }
}

impl Problem {
    /// Such as "3 rejected records of `orders`".
    pub fn heading(&self) -> String {
        format!(
            "{} {} record{} of `{}`",
            self.count,
            self.kind.name(),
            if self.count == 1 { "" } else { "s" },
            self.name
        )
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let place = self.last_place.as_ref().map(|place| format!(", at {place}")).unwrap_or_default();
        write!(f, "{}. The last one{place}: {}", self.heading(), self.last_cause)
    }
}

impl Reason {
    pub fn status(&self, phase: &str) -> String {
        if let Some((is_written, time)) = self.written.zip(self.time.as_ref()) {
            return format!("at {} is {}written", short_time(time, phase), if is_written { "" } else { "not " });
        }
        match (&self.firing_since, self.firing) {
            (Some(since), _) => format!("is firing, since {}", short_time(since, phase)),
            (_, Some(_)) => "is not firing".into(),
            _ => "has these values".into(),
        }
    }
}

impl Display for WhyAnswer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "In the phase of {}:", self.phase)?;
        for row in &self.rows {
            writeln!(f, "\n{} for {} {}", self.sink, key_text(&row.key), row.status(&self.phase))?;
            branches(f, &row.inputs, &row.key, "", &self.phase)?;
        }
        rest(f, self.matching_rows, self.rows.len(), "rows")?;
        if let Some(note) = &self.note {
            writeln!(f, "\n{note}")?;
        }
        if !self.problems.is_empty() {
            writeln!(f, "\nProblems, among the records of all keys:")?;
        }
        self.problems.iter().try_for_each(|problem| writeln!(f, "  {problem}"))
    }
}

impl Display for StateAnswer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "In the phase of {}:", self.phase)?;
        for row in &self.rows {
            writeln!(f, "\n{}", key_text(&row.key))?;
            row.fields
                .iter()
                .chain(&row.nodes)
                .try_for_each(|entry| writeln!(f, "  {}", entry.line(&row.key, &self.phase)))?;
        }
        rest(f, self.matching_rows, self.rows.len(), "rows")?;
        writeln!(f, "\nAlerts firing: {}", self.firing_alerts)?;
        for alert in &self.alerts {
            writeln!(
                f,
                "  {} for {}, since {}",
                alert.sink,
                key_text(&alert.key),
                short_time(&alert.since, &self.phase)
            )?;
        }
        rest(f, self.firing_alerts, self.alerts.len(), "alerts")
    }
}
