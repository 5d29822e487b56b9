//! What the API and `--json` give. docs/reference/http-api.md describes these, and their members keep their names.

use crate::data::{Offset, Value};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use std::collections::BTreeMap;

pub type Key = BTreeMap<String, String>;

pub fn json(value: &Value) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Number(x) if x.abs() < 1e15 && x.fract() == 0.0 => (*x as i64).into(),
        Value::Number(x) => (*x).into(),
        Value::Id(id) => serde_json::Number::from_i128(id.whole()).map_or(id.near.into(), Json::Number),
        Value::Bool(flag) => (*flag).into(),
        Value::Text(text) => text.as_str().into(),
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub topic: String,
    pub partition: i32,
    pub offset: Offset,
    pub time: String,
    /// Its file and line, for one from a file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
}

/// One value in one row.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    /// A node's, a field's or a source's, or else the expression.
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expr: Option<String>,
    pub key: Key,
    pub value: Json,
    pub since: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub or_earlier: bool,
    /// It has a value in each round of a loop, and none is kept.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_loop: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record: Option<Record>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Entry>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub sink: String,
    pub key: Key,
    pub since: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct RowState {
    pub key: Key,
    pub fields: Vec<Entry>,
    pub nodes: Vec<Entry>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct StateAnswer {
    pub phase: String,
    pub matching_rows: usize,
    pub rows: Vec<RowState>,
    pub firing_alerts: usize,
    pub alerts: Vec<Alert>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Reason {
    pub key: Key,
    /// For an alert.
    pub firing: Option<bool>,
    pub firing_since: Option<String>,
    /// For one record or pair of an `each` sink: whether that is written, and its time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
    pub inputs: Vec<Entry>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct WhyAnswer {
    pub phase: String,
    pub sink: String,
    pub matching_rows: usize,
    pub rows: Vec<Reason>,
    /// What a reader must know of the answer as a whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Of all keys, since a record that cannot be read has none.
    #[serde(default)]
    pub problems: Vec<Problem>,
}

/// One page of the alerts that are firing, the newest first.
#[derive(Debug, PartialEq, Serialize)]
pub struct AlertsAnswer {
    pub phase: String,
    pub firing_alerts: usize,
    pub by_sink: BTreeMap<String, usize>,
    pub matching_alerts: usize,
    pub alerts: Vec<Alert>,
    /// Asks for the next page, if there is one.
    pub next: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProblemKind {
    Rejected,
    Late,
    Withdrawn,
}

/// The records of one source or sink that have gone wrong in one way.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub kind: ProblemKind,
    /// The source's name, or for withdrawn records the sink's.
    pub name: String,
    /// As in the labels of metrics.
    pub reason: String,
    pub count: u64,
    pub last_cause: String,
    /// Where the last one is in its topic or file.
    pub last_place: Option<String>,
    /// By the clock, to the second. A replay has none.
    pub last_at: Option<String>,
}
