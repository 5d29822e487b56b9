//! Answers "what is this row's state?" and "why?", from views of one phase. The views may lie on several tasks, so
//! an answer is put together from small questions, each of which one task can answer alone.

mod alerts;
mod answers;
mod evidence;
mod question;
mod state;
#[cfg(test)]
mod tests;
mod verdict;
mod why;
mod words;

pub use alerts::AlertSearch;
pub use answers::{Alert, AlertsAnswer, Entry, Key, Problem, ProblemKind, StateAnswer, WhyAnswer};
pub use evidence::explain_row;
pub use question::{Found, Question};
pub use verdict::{Probe, RecordId};
pub use words::{NO_ROW, key_text, short_time, since_text, value_text};

use crate::data::{Phase, Value, key};
use crate::dataflow::RecordPlace;
use crate::lang::expr::{Fault, time};
use crate::lang::topology::{KeyId, Level, Topology};
use crate::plan::stages::{PhysicalPlan, Route};
use crate::plan::{ColumnId, Op, SourceColumn};
use answers::Record;
use anyhow::{Context, Result};
use question::{Row, Since};
use std::collections::BTreeMap;

/// Has the views of one phase, of every task.
pub trait ViewSource {
    fn ask(&self, task: usize, question: &Question) -> Result<Found>;
}

/// A question that is wrong, rather than one that cannot be answered just now.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadQuestion(pub String);

fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> BadQuestion {
    let help = Fault::new(0..0, "").suggest(name, known).help.map(|help| format!("; {help}"));
    BadQuestion(format!("there is no {what} `{}`{}", name.escape_debug(), help.unwrap_or_default()))
}

/// Values for some key names, escaped as in a key.
#[derive(Default)]
pub struct Filter(BTreeMap<KeyId, String>);

impl Filter {
    /// Each is `NAME=VALUE`.
    pub fn parse(topology: &Topology, pairs: &[String]) -> Result<Self, BadQuestion> {
        let names = || topology.key_names.iter().map(String::as_str);
        let mut filter = Self::default();
        for pair in pairs {
            let (name, value) =
                pair.split_once('=').ok_or_else(|| BadQuestion(format!("a key is NAME=VALUE, and {pair:?} is not")))?;
            let id = names().position(|known| known == name).ok_or_else(|| unknown("key name", name, names()))?;
            let mut escaped = String::new();
            key::push_value(&mut escaped, value);
            if filter.0.insert(id, escaped).is_some() {
                return Err(BadQuestion(format!("the key name `{name}` is given twice")));
            }
        }
        Ok(filter)
    }

    fn level(&self) -> Level {
        Level::of(self.0.keys().copied())
    }

    /// The values that the level has a name for, by their places in its keys.
    fn within(&self, level: Level) -> Vec<(usize, String)> {
        level.keys().enumerate().filter_map(|(place, id)| Some((place, self.0.get(&id)?.clone()))).collect()
    }
}

/// The sink of that name, or else the only one.
pub fn find_sink(topology: &Topology, name: Option<&str>) -> Result<usize, BadQuestion> {
    let names = || topology.sinks.iter().map(|sink| sink.name.as_str());
    match name {
        Some(name) => names().position(|known| known == name).ok_or_else(|| unknown("sink", name, names())),
        None if topology.sinks.len() == 1 => Ok(0),
        None => Err(BadQuestion(format!(
            "choose a sink with --sink: one of `{}`",
            names().collect::<Vec<_>>().join("`, `")
        ))),
    }
}

/// A row, in any table.
#[derive(Clone, PartialEq, Eq, Hash)]
struct RowId {
    level: Level,
    key: String,
}

impl RowId {
    /// `None` if it does not have all those names.
    fn at(&self, level: Level) -> Option<RowId> {
        self.level
            .includes(level)
            .then(|| RowId { level, key: key::project(&self.key, &level.positions_in(self.level)) })
    }
}

pub struct Inquiry<'a> {
    pub physical: &'a PhysicalPlan,
    pub views: &'a dyn ViewSource,
    /// The last that the views include.
    pub phase: Phase,
}

impl Inquiry<'_> {
    fn topology(&self) -> &Topology {
        &self.physical.plan.topology
    }

    fn time(&self, phase: Phase) -> String {
        time::show_millis(self.topology().phase.start_millis(phase))
    }

    fn named(&self, row: &RowId) -> Key {
        self.topology()
            .names(row.level)
            .zip(key::values(&row.key))
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    fn ask_all(&self, question: &Question) -> Result<Found> {
        let mut all = Found::default();
        for task in 0..self.physical.tasks {
            let found = self.views.ask(task, question)?;
            all.total += found.total;
            all.rows.extend(found.rows);
            question.keep_first(&mut all.rows);
        }
        Ok(all)
    }

    fn ask_owner(&self, column: ColumnId, row: &RowId, question: &Question) -> Result<Option<Row>> {
        let stage = self.physical.stage_of(column).context("a column of no stage")?;
        let task =
            Route::to(self.physical.stages[stage].place.split_by, row.level).tasks(&row.key, self.physical.tasks).start;
        Ok(self.views.ask(task, question)?.rows.pop())
    }

    /// The rows of the column's level that match.
    fn rows(&self, column: ColumnId, filter: &Filter, most: usize) -> Result<(usize, Vec<RowId>)> {
        let column = &self.physical.plan.columns[column];
        let found =
            self.ask_all(&Question::Rows { column: column.fingerprint, filter: filter.within(column.level), most })?;
        Ok((found.total, found.rows.into_iter().map(|row| RowId { level: column.level, key: row.key }).collect()))
    }

    fn since(&self, since: Since) -> (Option<String>, bool) {
        (Some(self.time(since.phase)), !since.is_exact)
    }

    /// A column's value in a row that exists.
    fn entry(&self, name: String, column: ColumnId, row: &RowId) -> Result<Entry> {
        let plan = &self.physical.plan;
        let mut entry = Entry { name, key: self.named(row), ..Entry::default() };
        let mut value = Value::Null;
        if let Op::Source(SourceColumn::KeyPart(id)) = plan.columns[column].op {
            entry.value = key::values(&row.key).nth(row.level.position(id)).into();
            return Ok(entry);
        }
        let question = Question::Cell { column: plan.columns[column].fingerprint, key: row.key.clone() };
        match (self.ask_owner(column, row, &question)?, &plan.columns[column].op) {
            (Some(found), _) => (value, (entry.since, entry.or_earlier)) = (found.value, self.since(found.since)),
            (None, &Op::Source(SourceColumn::Field { source, field })) => {
                value = plan.topology.sources[source].fields[field].default.clone()
            }
            (None, _) => entry.note = Some("there is no such row".into()),
        }
        entry.value = answers::json(&value);
        Ok(entry)
    }

    /// Adds the key's last record in a source.
    fn with_record(&self, mut entry: Entry, source: usize, row: &RowId) -> Result<Entry> {
        let settings = &self.topology().sources[source];
        let (stage, route) = &self.physical.source_routes[source][0];
        let question = Question::LastRecord { source, stage: *stage, key: row.key.clone() };
        let found = self.views.ask(route.tasks(&row.key, self.physical.tasks).start, &question)?.rows.pop();
        let Some(RecordPlace { time: nanos, topic, partition, offset }) = found.and_then(|found| found.record) else {
            let note = format!("`{}` has accepted no record of this key, or has forgotten it", settings.name);
            return Ok(Entry { note: Some(note), ..entry });
        };
        let length = self.topology().phase;
        let is_old =
            settings.stale_after.is_some_and(|window| self.phase - length.containing(nanos) >= length.count(window));
        entry.note = is_old.then(|| "its record is older than `stale_after`".into());
        let topic = topic.map_or_else(|| settings.topics.to_string(), String::from);
        entry.record = Some(Record { topic, partition, offset, time: time::show(nanos), place: None });
        Ok(entry)
    }
}
