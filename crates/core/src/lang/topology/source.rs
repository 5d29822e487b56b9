//! A source's settings.

use super::document::{Document, Item, is_word};
use super::{Level, Term};
use crate::data::{Array, Nanos, Type, Value, duration};
use crate::lang::expr::syntax::Expr;
use crate::lang::expr::time::Start;
use crate::lang::expr::{Fault, Span, time};
use jiff::tz::TimeZone;
use std::collections::BTreeMap;
use std::fmt;

#[derive(Debug, Clone)]
pub struct Source {
    pub name: String,
    pub topic: String,
    pub format: Format,
    /// Files of Avro schemas, from the topology's folder, for records that name none.
    pub schema: Option<String>,
    pub key_schema: Option<String>,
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Json,
    Avro,
}

pub(super) const FORMATS: [(&str, Format); 2] = [("json", Format::Json), ("avro", Format::Avro)];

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

#[derive(Debug, Clone)]
pub struct Field {
    pub name: String,
    pub ty: FieldType,
    pub path: Path,
    /// For a computed field: a plain term on the source's other fields.
    pub expr: Option<Term>,
    pub default: Value,
    pub span: Span,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FieldType {
    Number,
    Bool,
    Text,
    Time,
}

impl FieldType {
    pub fn value_type(self) -> Type {
        match self {
            FieldType::Number | FieldType::Time => Type::Number,
            FieldType::Bool => Type::Bool,
            FieldType::Text => Type::Text,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Path {
    Member(String),
    Value,
    Key,
    KeyMember(String),
    Header(String),
    /// The computed field of this name.
    Computed(String),
    /// The record's own place in its topic. No topology can name these; `why` finds a record by them.
    Partition,
    Offset,
}

impl Path {
    fn parse(text: &str) -> Result<Path, String> {
        Ok(match text.split_once('.') {
            _ if !(1..=1024).contains(&text.len()) => {
                return Err("a path is from 1 to the limit of 1024 bytes long".into());
            }
            _ if text == "$value" => Path::Value,
            _ if text == "$key" => Path::Key,
            Some(("$key", rest)) => Path::KeyMember(rest.into()),
            Some(("$header", rest)) => Path::Header(rest.into()),
            Some(("$" | "$value", rest)) => {
                return Err(format!("members of the payload need no prefix: write `{rest}`"));
            }
            _ => Path::Member(text.into()),
        })
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Path::Member(path) | Path::Computed(path) => f.write_str(path),
            Path::Value => f.write_str("$value"),
            Path::Key => f.write_str("$key"),
            Path::Partition => f.write_str("its partition"),
            Path::Offset => f.write_str("its offset"),
            Path::KeyMember(path) => write!(f, "$key.{path}"),
            Path::Header(name) => write!(f, "$header.{name}"),
        }
    }
}

/// A source whose level and conditions are still to be filled in.
pub(super) struct DeclaredSource {
    pub source: Source,
    pub filter: Option<Expr>,
    pub delete_when: Option<Expr>,
    /// By the field's name.
    pub computed: BTreeMap<String, DeclaredExpr>,
}

/// A computed field's expression, with what is declared of its type.
pub(super) struct DeclaredExpr {
    pub expr: Expr,
    pub ty: Option<FieldType>,
}

const SETTINGS: [&str; 20] = [
    "topic",
    "format",
    "schema",
    "key_schema",
    "key",
    "time",
    "time_format",
    "timezone",
    "fields",
    "where",
    "delete_when",
    "grace",
    "late",
    "stale_after",
    "forget_after",
    "idle_after",
    "max_future",
    "start",
    "table",
    "preload_until",
];

pub(super) fn declare(document: &mut Document<'_>, item: Item<'_>) -> DeclaredSource {
    let source = Source::named(document.identifier(item), item.name_span());
    let mut declared = DeclaredSource { source, filter: None, delete_when: None, computed: BTreeMap::new() };
    if let Some(table) = document.table(item, &format!("source `{}`", item.name), &SETTINGS) {
        document.required(&table, "topic", "topic = \"readings\"");
        for setting in SETTINGS.iter().filter_map(|name| table.get(name)) {
            apply(document, setting, &mut declared);
        }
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
        "topic" => source.topic = document.topic_name(item)?,
        "format" => source.format = document.choice(item, &FORMATS)?,
        "schema" | "key_schema" if source.format != Format::Avro => {
            let fault = Fault::new(item.name_span(), format!("`{}` is for Avro", item.name));
            return document.fail(fault.help("add `format = \"avro\"`"));
        }
        "schema" => source.schema = Some(document.text(item)?.into()),
        "key_schema" => source.key_schema = Some(document.text(item)?.into()),
        "key" => source.key = key(document, item)?,
        "time" => source.time = Some(path(document, item)?),
        "time_format" => source.time_format = document.parsed(item, TIME_FORMATS, time_format)?,
        "timezone" => source.timezone = document.parsed(item, time::HOW_TO_NAME_A_ZONE, time::zone)?,
        "fields" => {
            let entries = item.entries().or_else(|| document.expected(item, "a table such as { rms = \"number\" }"))?;
            source.fields = entries.into_iter().map(|entry| field(document, entry, &mut declared.computed)).collect();
            source.fields.sort_by(|a, b| a.name.cmp(&b.name));
        }
        "where" => declared.filter = document.expression(item),
        "delete_when" => declared.delete_when = document.expression(item),
        "grace" => source.grace = Some(document.duration(item)?),
        "late" => {
            source.late =
                document.choice(item, &[("apply", LatePolicy::Apply), ("dead-letter", LatePolicy::DeadLetter)])?;
        }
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
        other => unreachable!("`{other}` is in SETTINGS"),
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

fn time_format(text: &str) -> Result<TimeFormat, String> {
    Ok(match text {
        "auto" => TimeFormat::Auto,
        "s" => TimeFormat::Unit(9),
        "ms" => TimeFormat::Unit(6),
        "us" => TimeFormat::Unit(3),
        "ns" => TimeFormat::Unit(0),
        _ => time::check_pattern(text).map(|()| TimeFormat::Pattern(text.into()))?,
    })
}

fn path(document: &mut Document<'_>, item: Item<'_>) -> Option<Path> {
    document.parsed(item, "a path is `a.b.0.c`, `$key`, `$key.id`, `$header.name` or `$value`", Path::parse)
}

fn key(document: &mut Document<'_>, item: Item<'_>) -> Option<Vec<(String, Path)>> {
    let named: Vec<(&str, Item<'_>)> = match (item.elements(), item.entries()) {
        (Some(elements), _) => elements.into_iter().filter_map(|e| Some((document.text(e)?, e))).collect(),
        (_, Some(entries)) => entries.into_iter().map(|entry| (entry.name, entry)).collect(),
        _ => return document.expected(item, "a list such as [\"machine\"], or a table such as { machine = \"$key\" }"),
    };
    let mut key: Vec<_> =
        named.into_iter().filter_map(|(name, e)| Some((name.to_string(), path(document, e)?))).collect();
    key.sort_by(|a, b| a.0.cmp(&b.0));
    if let Some(pair) = key.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        return document.fail(Fault::new(item.span(), format!("the key has `{}` twice", pair[0].0)));
    }
    Some(key)
}

fn field(document: &mut Document<'_>, item: Item<'_>, computed: &mut BTreeMap<String, DeclaredExpr>) -> Field {
    use FieldType::{Bool, Number, Text, Time};
    const TYPES: [(&str, FieldType); 4] = [("number", Number), ("bool", Bool), ("text", Text), ("time", Time)];
    let name = item.name;
    let mut field = Field {
        name: name.into(),
        ty: Number,
        path: Path::Member(name.into()),
        expr: None,
        default: Value::Null,
        span: item.name_span(),
    };
    if !is_word(name) {
        let fault = Fault::new(item.name_span(), format!("expressions could not refer to a field named `{name}`"));
        document
            .faults
            .push(fault.help(format!("name it with letters, digits and `_`, as in `x = {{ path = {name:?} }}`")));
    }
    if item.as_str().is_some() {
        field.ty = document.choice(item, &TYPES).unwrap_or(Number);
    } else if let Some(table) = document.table(item, &format!("field `{name}`"), &["type", "path", "expr", "default"]) {
        let declared_type = table.get("type").and_then(|ty| document.choice(ty, &TYPES));
        field.ty = declared_type.unwrap_or(Number);
        if let Some(expr) = table.get("expr") {
            if let Some(path) = table.get("path") {
                document.faults.push(Fault::new(path.name_span(), "a field has a `path` or an `expr`, and not both"));
            }
            field.path = Path::Computed(name.into());
            // Its type is not known yet, so its default is checked with its expression.
            let default =
                |item: Item<'_>| item.scalar().or_else(|| document.expected(item, "a number, a bool or text"));
            field.default = table.get("default").and_then(default).unwrap_or(Value::Null);
            if let Some(expr) = document.expression(expr) {
                computed.insert(name.into(), DeclaredExpr { expr, ty: declared_type });
            }
            return field;
        }
        field.path = table.get("path").and_then(|item| path(document, item)).unwrap_or(field.path);
        if let Some(default) = table.get("default") {
            let ty = field.ty.value_type();
            let value = default.scalar().filter(|value| value.ty() == Some(ty));
            field.default =
                value.or_else(|| document.expected(default, &format!("{ty}, like its field"))).unwrap_or(Value::Null);
        }
    }
    field
}

impl Source {
    /// With the default of every setting.
    pub fn named(name: String, span: Span) -> Self {
        Source {
            name,
            topic: String::new(),
            format: Format::Json,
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

    pub fn field_named(&self, name: &str) -> Option<usize> {
        self.fields.binary_search_by(|field| field.name.as_str().cmp(name)).ok()
    }

    /// An empty array for each field.
    pub fn format_of_fields(&self) -> impl Iterator<Item = Array> {
        self.fields.iter().map(|field| Array::new(field.ty.value_type()))
    }
}
