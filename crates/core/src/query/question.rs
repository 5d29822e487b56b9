//! What one task can say from its own views. Columns go by fingerprint, since instances whose files differ in layout
//! number them differently.

use super::alerts::AlertPlace;
use crate::data::{Phase, Value, key};
use crate::dataflow::{RecordPlace, Rows, Slot, View};
use crate::lang::topology::Topology;
use crate::plan::stages::{PhysicalPlan, StageId};
use crate::plan::{ColumnId, Fingerprint, Op, Portion};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::sync::Arc;

/// A filter is values, each with its place in a key. `most` bounds the rows of an answer, and not its total.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Question {
    Cell {
        column: Fingerprint,
        key: String,
    },
    /// `stage` is the first that takes the source.
    LastRecord {
        source: usize,
        stage: StageId,
        key: String,
    },
    /// Of the column's level, by key.
    Rows {
        column: Fingerprint,
        filter: Vec<(usize, String)>,
        most: usize,
    },
    /// Those of one group of a function across rows, by its last argument: the greatest first, or else the least.
    Members {
        column: Fingerprint,
        key: String,
        wants_least: bool,
        most: usize,
    },
    /// Of a sink, the newest first.
    Firing {
        column: Fingerprint,
        choice: AlertChoice,
        most: usize,
    },
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AlertChoice {
    pub filter: Vec<(usize, String)>,
    /// In lower case. Each must be part of the sink's name, or of one `name=value` of the key.
    pub words: Vec<String>,
    /// The alerts up to this one count in the total, and are not listed.
    pub after: Option<AlertPlace>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Since {
    pub phase: Phase,
    /// Otherwise it was already so in the snapshot of that phase.
    pub is_exact: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Row {
    pub key: String,
    pub value: Value,
    pub since: Since,
    pub record: Option<RecordPlace>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Found {
    pub total: usize,
    pub rows: Vec<Row>,
}

fn matches(key: &str, filter: &[(usize, String)]) -> bool {
    filter.iter().all(|(place, value)| key::parts(key).nth(*place) == Some(value))
}

fn row(view: &View, rows: Rows<'_>, column: ColumnId, (slot, key): (Slot, &str)) -> Row {
    let since = rows.since(column, slot);
    let since = Since { phase: since.unwrap_or(view.restored_at), is_exact: since.is_some() };
    Row { key: key.into(), value: view.value(column, slot), since, record: None }
}

impl Question {
    /// Puts rows in the order asked for, and drops those beyond `most`.
    pub fn keep_first(&self, rows: &mut Vec<Row>) {
        rows.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        match self {
            Question::Members { wants_least: true, .. } => {
                rows.sort_by_key(|row| (row.value == Value::Null, row.value.clone()))
            }
            Question::Members { .. } => rows.sort_by(|a, b| b.value.cmp(&a.value)),
            Question::Firing { .. } => rows.sort_by_key(|row| Reverse(row.since.phase)),
            _ => {}
        }
        if let Question::Rows { most, .. } | Question::Members { most, .. } | Question::Firing { most, .. } = self {
            rows.truncate(*most);
        }
    }

    fn gather(&self, rows: impl Iterator<Item = Row>) -> Found {
        const SORT_EVERY: usize = 4096;
        let mut found = Found::default();
        for row in rows {
            found.rows.push(row);
            found.total += 1;
            if found.total.is_multiple_of(SORT_EVERY) {
                self.keep_first(&mut found.rows);
            }
        }
        self.keep_first(&mut found.rows);
        found
    }

    /// `views` are one task's, by stage. What they do not have is not found.
    pub fn answer(&self, physical: &PhysicalPlan, views: &[Arc<View>]) -> Found {
        self.try_answer(physical, views).unwrap_or_default()
    }

    fn try_answer(&self, physical: &PhysicalPlan, views: &[Arc<View>]) -> Option<Found> {
        let locate = |print: &Fingerprint| {
            let id = physical.plan.columns.iter().position(|column| column.fingerprint == *print)?;
            let view = &**views.get(physical.stage_of(id)?)?;
            Some((view, view.rows(physical.plan.columns[id].level)?, id))
        };
        Some(match self {
            Question::Cell { column, key } => {
                let (view, rows, id) = locate(column)?;
                self.gather([row(view, rows, id, (rows.find(key)?, key))].into_iter())
            }
            Question::LastRecord { source, stage, key } => {
                let view = views.get(*stage)?;
                let record =
                    view.last_record(*source, view.rows(physical.plan.input_ports.get(*source)?.level)?.find(key)?);
                let since = Since { phase: view.phase, is_exact: false };
                self.gather([Row { key: key.clone(), value: Value::Null, since, record }].into_iter())
            }
            Question::Rows { column, filter, .. } => {
                let (view, rows, id) = locate(column)?;
                self.gather(rows.iter().filter(|(_, key)| matches(key, filter)).map(|found| row(view, rows, id, found)))
            }
            Question::Members { column, key, .. } => {
                let (view, inputs, level) = views.iter().find_map(|view| {
                    let folding = view.plan.columns.iter().find(|own| match own.op {
                        Op::Aggregate(_, Portion::Whole) => own.fingerprint == *column,
                        Op::Aggregate(_, Portion::Partial) => own.fingerprint == column.of_partial(),
                        _ => false,
                    })?;
                    Some((view, &folding.inputs, folding.level))
                })?;
                let group = view.rows(level)?.find(key)?;
                let link = inputs[1];
                let argument = *inputs.last()?;
                let rows = view.rows(view.plan.columns[link].level)?;
                let members = rows.iter().filter(|&(slot, _)| view.target(link, slot) == Some(group));
                self.gather(members.map(|member| row(view, rows, argument, member)))
            }
            Question::Firing { column, choice, most } => {
                let (view, rows, id) = locate(column)?;
                let Op::Sink(sink) = physical.plan.columns[id].op else { return None };
                let firing = view.firing(id).iter().filter_map(|&(slot, phase)| Some((rows.key(slot)?, phase)));
                let matching = firing.filter(|(key, _)| choice.matches(&physical.plan.topology, sink, key));
                let mut total = 0;
                let listed = matching
                    .inspect(|_| total += 1)
                    .filter(|&(key, phase)| *most > 0 && choice.lists((Reverse(phase), sink, key)));
                let found = self.gather(listed.map(|(key, phase)| Row {
                    key: key.into(),
                    value: Value::Null,
                    since: Since { phase, is_exact: true },
                    record: None,
                }));
                Found { total, ..found }
            }
        })
    }
}

impl AlertChoice {
    fn matches(&self, topology: &Topology, sink: usize, key: &str) -> bool {
        let sink = &topology.sinks[sink];
        let has_words = || {
            let pairs = topology.names(sink.level).zip(key::values(key));
            let pairs: String = pairs.map(|(name, value)| format!(" {name}={value}")).collect();
            let text = format!("{}{pairs}", sink.name).to_lowercase();
            self.words.iter().all(|word| text.contains(word))
        };
        matches(key, &self.filter) && (self.words.is_empty() || has_words())
    }

    fn lists(&self, place: (Reverse<Phase>, usize, &str)) -> bool {
        self.after.as_ref().is_none_or(|(phase, sink, key)| place > (*phase, *sink, key))
    }
}
