//! A source's settings.

use super::document::{Document, Item, Table};
use super::field::{self, DeclaredExpr};
use super::settings::{LATE_POLICIES, SOURCE};
use super::{Field, Level, Path, Term, Topics, path, topics};
use crate::data::{Array, Nanos, duration};
use crate::lang::expr::syntax::Expr;
use crate::lang::expr::time::Start;
use crate::lang::expr::{Fault, Span, time};
use jiff::tz::TimeZone;
use std::collections::{BTreeMap, HashSet};

#[derive(Debug, Clone)]
pub struct Source {
    pub name: String,
    pub topics: Topics,
    pub format: Format,
    pub key_format: KeyFormat,
    /// For records that name no schema.
    pub schema: Option<SchemaFile>,
    pub key_schema: Option<SchemaFile>,
    /// The names of the cells of CSV.
    pub columns: Vec<String>,
    /// The path of the arrays whose elements are the records.
    pub unnest: Option<String>,
    pub level: Level,
    /// In the order of the level's names.
    pub key: Vec<(String, Path)>,
    /// `None` is the record's Kafka timestamp.
    pub time: Option<Path>,
    pub time_format: TimeFormat,
    pub timezone: TimeZone,
    /// Sorted by name.
    pub fields: Vec<Field>,
    /// The computed fields, each after those that it reads.
    pub computed_order: Vec<usize>,
    pub filter: Option<Term>,
    pub delete_when: Option<Term>,
    pub late: LatePolicy,
    pub start: Option<Start>,
    /// Reference data: it is read from its beginning, and its records start no phase.
    pub is_table: bool,
    /// A table's records up to this time count in the first phase.
    pub preload_until: Option<Nanos>,
    /// Whether it says `forget_after = "never"`, and does not just leave that out.
    pub keeps_keys_on_purpose: bool,
    /// `None` leaves it to the partitions' records.
    pub grace: Option<Nanos>,
    /// `None` is never, as for `forget_after`.
    pub stale_after: Option<Nanos>,
    pub forget_after: Option<Nanos>,
    pub idle_after: IdleAfter,
    pub max_future: Nanos,
    pub span: Span,
}

/// How long a partition must be silent for time to go on without it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IdleAfter {
    Learnt,
    Fixed(Nanos),
    Never,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Format {
    Json,
    Avro,
    Protobuf,
    Csv,
    Influx,
}

impl Format {
    pub(super) const ALL: [(&str, Format); 5] = [
        ("json", Format::Json),
        ("avro", Format::Avro),
        ("protobuf", Format::Protobuf),
        ("csv", Format::Csv),
        ("influx", Format::Influx),
    ];

    /// As a topology writes it.
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }

    /// As people write it.
    pub fn title(self) -> &'static str {
        ["JSON", "Avro", "Protobuf", "CSV", "line protocol"][self as usize]
    }

    pub fn has_schema(self) -> bool {
        matches!(self, Format::Avro | Format::Protobuf)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyFormat {
    /// Or JSON. Where payloads have schemas, or paths go into the key, one that names a schema is read by that.
    Text,
    Long,
    Int,
    Uuid,
    Avro,
    Protobuf,
}

impl KeyFormat {
    pub(super) const ALL: [(&str, KeyFormat); 6] = [
        ("text", KeyFormat::Text),
        ("long", KeyFormat::Long),
        ("int", KeyFormat::Int),
        ("uuid", KeyFormat::Uuid),
        ("avro", KeyFormat::Avro),
        ("protobuf", KeyFormat::Protobuf),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }

    /// If it is one that has schemas.
    pub fn format(self) -> Option<Format> {
        match self {
            KeyFormat::Avro => Some(Format::Avro),
            KeyFormat::Protobuf => Some(Format::Protobuf),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct SchemaFile {
    /// From the topology's folder.
    pub path: String,
    pub format: Format,
    /// Of Protobuf. `None` will do if the file has only one.
    pub message: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LatePolicy {
    Apply,
    DeadLetter,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TimeFormat {
    Auto,
    /// Numbers count units of ten to this power of nanoseconds.
    Unit(u32),
    Pattern(String),
}

/// A source whose level and conditions are still to be filled in.
pub(super) struct DeclaredSource {
    pub source: Source,
    pub filter: Option<Expr>,
    pub delete_when: Option<Expr>,
    /// By the field's name.
    pub computed: BTreeMap<String, DeclaredExpr>,
}

pub(super) fn declare(document: &mut Document<'_>, item: Item<'_>) -> DeclaredSource {
    let source = Source::named(document.identifier(item), item.name_span());
    let mut declared = DeclaredSource { source, filter: None, delete_when: None, computed: BTreeMap::new() };
    if let Some(table) = document.table(item, &format!("source `{}`", item.name), SOURCE) {
        for setting in SOURCE.iter().filter_map(|setting| table.get(setting.name)) {
            apply(document, setting, &mut declared);
        }
        check_together(document, &table, &declared.source);
    }
    for (_, path) in &mut declared.source.key {
        if let Path::Member(name) = path
            && declared.computed.contains_key(name)
        {
            *path = Path::Computed(name.clone());
        }
    }
    declared
}

fn apply(document: &mut Document<'_>, item: Item<'_>, declared: &mut DeclaredSource) -> Option<()> {
    let source = &mut declared.source;
    match item.name {
        "topic" => source.topics = topics::named(document, item)?,
        "topic_pattern" => source.topics = topics::pattern(document, item)?,
        "format" => source.format = document.choice(item, &Format::ALL)?,
        "key_format" => source.key_format = document.choice(item, &KeyFormat::ALL)?,
        "schema" => source.schema = Some(schema_file(document, item, Some(source.format), "format")?),
        "key_schema" => {
            let unless_said = (source.key_format == KeyFormat::Text).then_some(source.format);
            let format = source.key_format.format().or(unless_said);
            source.key_schema = Some(schema_file(document, item, format, "key_format")?);
        }
        "message" => name_message(document, item, &mut source.schema, "schema")?,
        "key_message" => name_message(document, item, &mut source.key_schema, "key_schema")?,
        "columns" => source.columns = columns(document, item)?,
        "unnest" => source.unnest = Some(path::of_array(document, item)?),
        "key" => source.key = key(document, item)?,
        "time" => source.time = Some(path::declare(document, item)?).filter(|path| *path != Path::Timestamp),
        "time_format" => source.time_format = time_format(document, item)?,
        "timezone" => source.timezone = document.parsed(item, time::HOW_TO_NAME_A_ZONE, time::zone)?,
        "fields" => {
            let entries = item.entries().or_else(|| document.expected(item, "a table such as { rms = \"number\" }"))?;
            let declare = |entry| field::declare(document, entry, &mut declared.computed);
            source.fields = entries.into_iter().map(declare).collect();
            source.fields.sort_by(|a, b| a.name.cmp(&b.name));
        }
        "where" => declared.filter = document.expression(item),
        "delete_when" => declared.delete_when = document.expression(item),
        "grace" => source.grace = Some(document.duration(item)?),
        "late" => source.late = document.choice(item, &LATE_POLICIES)?,
        "stale_after" => source.stale_after = duration_or_never(document, item, Nanos(1))?,
        "forget_after" => {
            source.forget_after = duration_or_never(document, item, Nanos(1))?;
            source.keeps_keys_on_purpose = source.forget_after.is_none();
        }
        "idle_after" => {
            source.idle_after =
                duration_or_never(document, item, Nanos::ZERO)?.map_or(IdleAfter::Never, IdleAfter::Fixed);
        }
        "max_future" => source.max_future = document.duration(item)?,
        "start" => source.start = Some(document.parsed(item, "for example \"earliest\"", str::parse)?),
        "table" => {
            source.is_table = document.flag(item)?;
            if source.is_table && source.start.replace(Start::Earliest).is_some_and(|start| start != Start::Earliest) {
                let fault =
                    Fault::new(item.name_span(), "a table is read from its beginning, so it has no other `start`");
                return document.fail(fault.help("remove `start`"));
            }
        }
        "preload_until" if !source.is_table => {
            let fault = Fault::new(item.name_span(), "`preload_until` is for tables");
            return document.fail(fault.help("add `table = true`"));
        }
        "preload_until" => {
            source.preload_until = Some(document.parsed(item, "write a time in quotes", time::argument)?);
        }
        other => unreachable!("`{other}` is among the settings of a source"),
    }
    Some(())
}

fn duration_or_never(document: &mut Document<'_>, item: Item<'_>, least: Nanos) -> Option<Option<Nanos>> {
    document.parsed(item, &format!("{}, or `never`", duration::HOW_TO_WRITE), |text| match text {
        "never" => Ok(None),
        _ => Some(duration::parse(text)?)
            .filter(|&nanos| nanos >= least)
            .map(Some)
            .ok_or(format!("`{text}` has no length")),
    })
}

const TIME_FORMATS: &str = "write `auto`, `s`, `ms`, `us`, `ns`, or a strftime pattern such as `%d/%m/%Y %H:%M`";

pub(super) fn time_format(document: &mut Document<'_>, item: Item<'_>) -> Option<TimeFormat> {
    document.parsed(item, TIME_FORMATS, |text| {
        Ok(match text {
            "auto" => TimeFormat::Auto,
            "s" => TimeFormat::Unit(9),
            "ms" => TimeFormat::Unit(6),
            "us" => TimeFormat::Unit(3),
            "ns" => TimeFormat::Unit(0),
            _ => time::check_pattern(text).map(|()| TimeFormat::Pattern(text.into()))?,
        })
    })
}

/// `setting` is the one that gives the format.
fn schema_file(
    document: &mut Document<'_>,
    item: Item<'_>,
    format: Option<Format>,
    setting: &str,
) -> Option<SchemaFile> {
    let Some(format) = format.filter(|format| format.has_schema()) else {
        let fault = Fault::new(item.name_span(), format!("`{}` is for Avro and Protobuf", item.name));
        return document.fail(fault.help(format!("add `{setting} = \"avro\"`, or `{setting} = \"protobuf\"`")));
    };
    Some(SchemaFile { path: document.text(item)?.into(), format, message: None })
}

/// `setting` is the one that gives the file.
fn name_message(
    document: &mut Document<'_>,
    item: Item<'_>,
    file: &mut Option<SchemaFile>,
    setting: &str,
) -> Option<()> {
    let Some(file) = file.as_mut().filter(|file| file.format == Format::Protobuf) else {
        let fault = Fault::new(item.name_span(), format!("`{}` is for Protobuf with a `{setting}` file", item.name));
        return document.fail(fault.help("a record from a registry names its message itself"));
    };
    file.message = Some(document.text(item)?.into());
    Some(())
}

fn columns(document: &mut Document<'_>, item: Item<'_>) -> Option<Vec<String>> {
    let items = item.elements().filter(|items| !items.is_empty());
    let items = items.or_else(|| document.expected(item, "a list of names, such as [\"id\", \"x\"]"))?;
    let names: Vec<&str> = items.iter().map(|&item| document.text(item)).collect::<Option<_>>()?;
    let mut seen = HashSet::new();
    match names.iter().find(|name| !name.is_empty() && !seen.insert(**name)) {
        Some(name) => document.fail(Fault::new(item.span(), format!("two columns are named `{name}`"))),
        None => Some(names.into_iter().map(String::from).collect()),
    }
}

/// The settings that need or exclude each other.
fn check_together(document: &mut Document<'_>, table: &Table<'_>, source: &Source) {
    match (table.get("topic"), table.get("topic_pattern")) {
        (Some(_), Some(pattern)) => {
            document
                .faults
                .push(Fault::new(pattern.name_span(), "a source has a `topic` or a `topic_pattern`, not both"));
        }
        (None, None) => _ = document.required(table, "topic", "topic = \"readings\""),
        _ => {}
    }
    if source.format == Format::Csv {
        document.required(table, "columns", "columns = [\"id\", \"x\"]");
    } else if let Some(columns) = table.get("columns") {
        document.faults.push(Fault::new(columns.name_span(), "`columns` is for CSV").help("add `format = \"csv\"`"));
    }
}

fn key(document: &mut Document<'_>, item: Item<'_>) -> Option<Vec<(String, Path)>> {
    let named: Vec<(&str, Item<'_>)> = match (item.elements(), item.entries()) {
        (Some(elements), _) => elements.into_iter().filter_map(|e| Some((document.text(e)?, e))).collect(),
        (_, Some(entries)) => entries.into_iter().map(|entry| (entry.name, entry)).collect(),
        _ => return document.expected(item, "a list such as [\"machine\"], or a table such as { machine = \"$key\" }"),
    };
    let mut key: Vec<_> =
        named.into_iter().filter_map(|(name, e)| Some((name.to_string(), path::declare(document, e)?))).collect();
    key.sort_by(|a, b| a.0.cmp(&b.0));
    if let Some(pair) = key.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        return document.fail(Fault::new(item.span(), format!("the key has `{}` twice", pair[0].0)));
    }
    Some(key)
}

impl Source {
    /// With the default of every setting.
    pub fn named(name: String, span: Span) -> Self {
        Source {
            name,
            topics: Topics::Named(Vec::new()),
            format: Format::Json,
            key_format: KeyFormat::Text,
            columns: Vec::new(),
            unnest: None,
            schema: None,
            key_schema: None,
            level: Level::GLOBAL,
            key: vec![("key".into(), Path::Key)],
            time: None,
            time_format: TimeFormat::Auto,
            timezone: TimeZone::UTC,
            fields: Vec::new(),
            computed_order: Vec::new(),
            filter: None,
            delete_when: None,
            late: LatePolicy::Apply,
            start: None,
            is_table: false,
            preload_until: None,
            keeps_keys_on_purpose: false,
            grace: None,
            stale_after: None,
            forget_after: None,
            idle_after: IdleAfter::Learnt,
            max_future: Nanos::from_secs(60),
            span,
        }
    }

    /// Those of the time, the key and the fields, with each alternative by itself.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let of_key = self.key.iter().map(|(_, path)| path);
        self.time.iter().chain(of_key).chain(self.fields.iter().map(|field| &field.path)).flat_map(Path::alternatives)
    }

    pub fn field_named(&self, name: &str) -> Option<usize> {
        self.fields.binary_search_by(|field| field.name.as_str().cmp(name)).ok()
    }

    /// An empty array for each field.
    pub fn format_of_fields(&self) -> impl Iterator<Item = Array> {
        self.fields.iter().map(|field| Array::new(field.ty.value_type()))
    }
}
