//! A user's test file, and the records that its inputs stand for.

use inphase_core::data::duration::MILLISECOND;
use inphase_core::data::{Nanos, Offset, duration};
use inphase_core::format::OwnedRecord;
use inphase_core::lang::expr::{Fault, Span, time};
use inphase_core::lang::topology::{Path, Source, TimeFormat, Topology};
use serde::Deserialize;
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::path::PathBuf;
use toml::Spanned;

const MAX_RECORDS: i64 = 2_000_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TestFile {
    /// From the test file's folder.
    pub topology: PathBuf,
    pub test: Vec<Test>,
}

/// A duration since the test's start, or a date.
pub type Moment = Spanned<toml::Value>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Test {
    pub name: Spanned<String>,
    start: Option<Moment>,
    pub until: Option<Moment>,
    input: Vec<Spanned<Input>>,
    /// Only these are looked at.
    pub sinks: Option<Vec<Spanned<String>>>,
    pub expect: Vec<Spanned<toml::Table>>,
    #[serde(default)]
    pub dead_letters: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Input {
    time: Moment,
    every: Option<Spanned<String>>,
    until: Option<Moment>,
    topic: Spanned<String>,
    #[serde(default)]
    partition: u16,
    key: Option<toml::Value>,
    value: Option<toml::Value>,
    #[serde(default)]
    tombstone: bool,
    #[serde(default)]
    headers: BTreeMap<String, String>,
}

/// TOML has no null, so an empty table inside a record stands for it.
pub fn to_json(value: &toml::Value) -> Value {
    let member = |value: &toml::Value| {
        if value.as_table().is_some_and(toml::Table::is_empty) { Value::Null } else { to_json(value) }
    };
    match value {
        toml::Value::Table(table) => {
            table.iter().map(|(name, value)| (name.clone(), member(value))).collect::<Map<_, _>>().into()
        }
        toml::Value::Array(items) => items.iter().map(member).collect(),
        toml::Value::Datetime(date) => date.to_string().into(),
        toml::Value::Float(x) if !x.is_finite() => x.to_string().into(),
        scalar => serde_json::to_value(scalar).unwrap_or_default(),
    }
}

/// Text stands for itself, so that a test can send what is not JSON.
fn bytes(value: &Value) -> Vec<u8> {
    value.as_str().map_or_else(|| value.to_string(), String::from).into_bytes()
}

fn text_of(moment: &toml::Value) -> String {
    String::from_utf8_lossy(&bytes(&to_json(moment))).into_owned()
}

impl Test {
    pub fn start(&self) -> Result<Nanos, Fault> {
        self.start.as_ref().map_or(Ok(Nanos::ZERO), |start| {
            time::argument(&text_of(start.get_ref())).map_err(|why| Fault::new(start.span(), why))
        })
    }

    pub fn time(&self, moment: &toml::Value, span: Span) -> Result<Nanos, Fault> {
        let text = text_of(moment);
        match duration::parse(&text) {
            Ok(elapsed) => self
                .start()?
                .checked_add(elapsed)
                .ok_or_else(|| Fault::new(span, "this is after 2262, the last year of event time")),
            Err(_) => time::argument(&text).ok().filter(|_| text.get(4..5) == Some("-")).ok_or_else(|| {
                Fault::new(span, format!("`{text}` is no time"))
                    .help("write the time since the test's start, such as \"1m30s\", or a date")
            }),
        }
    }

    /// By topic and partition, in order of time and then as written.
    pub fn records(&self, topology: &Topology) -> Result<BTreeMap<(String, i32), Vec<OwnedRecord>>, Fault> {
        let mut timed = Vec::new();
        for spanned in &self.input {
            let input = spanned.get_ref();
            if !topology.reads(input.topic.get_ref()) {
                let fault = Fault::new(input.topic.span(), format!("no source reads a topic `{}`", input.topic));
                return Err(fault.suggest(input.topic.get_ref(), topology.named_topics()));
            }
            if input.value.is_some() == input.tombstone {
                return Err(Fault::new(spanned.span(), "an input has either a `value` or `tombstone = true`"));
            }
            let first = self.time(input.time.get_ref(), input.time.span())?;
            if let Some(until) = &self.until
                && topology.phase.containing(first)
                    >= topology.phase.first_from(self.time(until.get_ref(), until.span())?)
            {
                return Err(Fault::new(
                    input.time.span(),
                    "this comes after the test's `until`, so it could have no effect",
                ));
            }
            let (step, count) = match (&input.every, &input.until) {
                (None, None) => (Nanos::ZERO, 1),
                (Some(every), Some(until)) => {
                    let step = duration::parse(every.get_ref()).ok().filter(|&step| step > Nanos::ZERO);
                    let step = step.ok_or_else(|| {
                        Fault::new(every.span(), "`every` is a duration above zero").help(duration::HOW_TO_WRITE)
                    })?;
                    let length = self.time(until.get_ref(), until.span())?.saturating_sub(first);
                    if length <= Nanos::ZERO {
                        return Err(Fault::new(until.span(), "`until` is not after `time`, so nothing would be sent"));
                    }
                    (step, (length.0 - 1) / step.0 + 1)
                }
                _ => return Err(Fault::new(spanned.span(), "`every` and `until` come together")),
            };
            if count > MAX_RECORDS - timed.len() as i64 {
                return Err(Fault::new(
                    spanned.span(),
                    format!("the test has more than the limit of {MAX_RECORDS} records"),
                ));
            }
            timed.extend((0..count).map(|index| (first + step * index, input)));
        }
        timed.sort_by_key(|(time, _)| *time);

        let mut partitions: BTreeMap<_, Vec<OwnedRecord>> = BTreeMap::new();
        for (time, input) in timed {
            let mut value = input.value.as_ref().map(to_json);
            for (_, source) in topology.sources_of(input.topic.get_ref()) {
                if let Some(value) = value.as_mut() {
                    fill_in_time(value, source, time);
                }
            }
            let records = partitions.entry((input.topic.to_string(), input.partition.into())).or_default();
            records.push(OwnedRecord {
                offset: Offset(records.len() as i64),
                timestamp: Some(time.0.div_euclid(MILLISECOND)),
                key: input.key.as_ref().map(|key| bytes(&to_json(key))),
                payload: value.as_ref().map(bytes),
                headers: input.headers.iter().map(|(name, value)| (name.clone(), Some(value.clone().into()))).collect(),
                flaw: None,
            });
        }
        Ok(partitions)
    }
}

/// Gives the payload its time where the source looks for it, unless it has one there already.
fn fill_in_time(payload: &mut Value, source: &Source, nanos: Nanos) {
    let paths = source.time.iter().flat_map(Path::alternatives);
    let members: Vec<_> =
        paths.filter_map(|path| if let Path::Member(path) = path { Some(path) } else { None }).collect();
    let has = |path: &&String| {
        let first_name = path.split(['.', '[']).next().unwrap_or_default();
        let is_in_elements = payload.get(first_name).is_some_and(|member| member.is_array() || member.is_string());
        is_in_elements || payload.get(path).or(payload.pointer(&format!("/{}", path.replace('.', "/")))).is_some()
    };
    let Some(&path) = members.first().filter(|_| payload.is_object() && !members.iter().any(has)) else { return };
    let Ok(time) = jiff::Timestamp::from_nanosecond(nanos.0.into()) else { return };
    payload[path] = match &source.time_format {
        TimeFormat::Pattern(pattern) => {
            jiff::fmt::strtime::format(pattern, &time.to_zoned_datetime(source.timezone.clone())).ok().into()
        }
        _ => time.to_string().into(),
    };
}
