//! What the API and `--json` give. docs/asking.md describes these, and their members keep their names.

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
}
