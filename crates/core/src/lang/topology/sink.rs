//! A sink's settings.

use super::check::{Checker, Scope};
use super::document::{Document, Item, Table};
use super::settings::{FRAMINGS, SINK, SINK_FORMATS};
use super::{Format, Level, Term};
use crate::data::{Nanos, Type};
use crate::lang::expr::syntax::Expr;
use crate::lang::expr::{Fault, Span};
use std::collections::HashSet;

#[derive(Debug, Clone)]
pub struct Sink {
    pub name: String,
    pub topic: String,
    pub format: Format,
    pub key_format: Format,
    pub framing: Framing,
    pub level: Level,
    pub trigger: Trigger,
    /// Present if the trigger is `Each`.
    pub each: Option<Each>,
    /// That of `alert` or `when`.
    pub condition: Option<Term>,
    pub fields: Vec<(String, Term)>,
    /// Whether the last field is the alert's severity.
    pub has_severity: bool,
    pub tombstones: bool,
    pub span: Span,
}

impl Sink {
    /// The condition, if any, and then the fields.
    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        self.condition.iter().chain(self.fields.iter().map(|(_, term)| term))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    Change,
    Alert,
    When,
    Each,
}

/// What a sink writes one record for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Each {
    /// Of this source.
    Record(usize),
    /// Of one key, with a record of each source. The sources are in the order of their names.
    Pair { sources: [usize; 2], within: Nanos },
}

impl Each {
    pub fn sources(&self) -> &[usize] {
        match self {
            Each::Record(source) => std::slice::from_ref(source),
            Each::Pair { sources, .. } => sources,
        }
    }
}

/// How a record of Avro or Protobuf says which schema it has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Registry,
    SingleObject,
    Bare,
}

pub(super) struct DeclaredSink {
    pub name: String,
    span: Span,
    topic: String,
    format: Format,
    key_format: Format,
    framing: Framing,
    trigger: Trigger,
    /// The names of the sources that `each` gives.
    each: Vec<(String, Span)>,
    within: Option<Nanos>,
    condition: Option<Expr>,
    fields: Vec<Member>,
    has_severity: bool,
    tombstones: bool,
}

struct Member {
    name: String,
    span: Span,
    expr: Expr,
}

impl DeclaredSink {
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.condition.iter().chain(self.fields.iter().map(|member| &member.expr))
    }
}

pub(super) fn declare(document: &mut Document<'_>, item: Item<'_>) -> DeclaredSink {
    let table = document.table(item, &format!("sink `{}`", item.name), SINK);
    let get = |name| table.as_ref()?.get(name);
    let topic = table.as_ref().and_then(|table| document.required(table, "topic", "topic = \"alerts\""));
    let tombstones = get("tombstones").filter(|&item| document.flag(item) == Some(true));
    let alert = get("alert");
    let conflicts = [(alert, get("when").or(tombstones).or(get("each"))), (get("each"), tombstones)];
    if let Some((one, other)) = conflicts.into_iter().find_map(|(one, other)| one.zip(other)) {
        let fault =
            Fault::new(other.name_span(), format!("a sink cannot have both `{}` and `{}`", one.name, other.name));
        document.faults.push(fault.help("remove one, or write two sinks"));
    }
    let trigger = match (alert, get("each"), get("when")) {
        (Some(_), ..) => Trigger::Alert,
        (_, Some(_), _) => Trigger::Each,
        (_, _, Some(_)) => Trigger::When,
        _ => Trigger::Change,
    };
    let (each, within) = table.as_ref().and_then(|table| each_and_within(document, table)).unwrap_or_default();
    let mut fields = get("fields").and_then(|item| members(document, item)).unwrap_or_default();
    let severity = get("severity").and_then(|item| {
        if trigger != Trigger::Alert {
            return document.fail(
                Fault::new(item.name_span(), "`severity` is for alerts").help("add `alert`, or make it a field"),
            );
        }
        Some(Member { name: item.name.into(), span: item.name_span(), expr: document.expression(item)? })
    });
    let has_severity = severity.is_some();
    fields.extend(severity);
    let [format, key_format] = ["format", "key_format"]
        .map(|name| get(name).and_then(|item| document.choice(item, SINK_FORMATS)).unwrap_or(Format::Json));
    let framing = get("framing").and_then(|item| document.choice(item, &FRAMINGS)).unwrap_or(Framing::Registry);
    if let Some(item) = get("framing").or(get("key_format")).filter(|_| !format.has_schema()) {
        let fault = Fault::new(item.name_span(), format!("`{}` is for Avro and Protobuf", item.name));
        document.faults.push(fault.help("add `format = \"avro\"`, or `format = \"protobuf\"`"));
    } else if let Some(item) = get("key_format").filter(|_| key_format.has_schema() && key_format != format) {
        let message = format!("the keys of a sink that is {0} are text or {0}", format.title());
        document.faults.push(Fault::new(item.span(), message));
    } else if let Some(item) = get("framing").filter(|_| (framing, format) == (Framing::SingleObject, Format::Protobuf))
    {
        document
            .faults
            .push(Fault::new(item.span(), "only Avro has single objects").help("write `registry` or `bare`"));
    }
    DeclaredSink {
        name: item.name.into(),
        span: item.name_span(),
        topic: topic.and_then(|item| document.topic_name(item)).unwrap_or_default(),
        format,
        key_format,
        framing,
        trigger,
        condition: get("alert").or(get("when")).and_then(|item| document.expression(item)),
        each,
        within,
        fields,
        has_severity,
        tombstones: tombstones.is_some(),
    }
}

type SourceNames = Vec<(String, Span)>;

fn each_and_within(document: &mut Document<'_>, table: &Table<'_>) -> Option<(SourceNames, Option<Nanos>)> {
    let items = table.get("each").map_or(Vec::new(), |each| each.elements().unwrap_or(vec![each]));
    if let Some(each) = table.get("each").filter(|_| !(1..=2).contains(&items.len())) {
        return document.expected(each, "a source's name, or a list of two");
    }
    let names = items.iter().map(|&item| Some((document.text(item)?.to_string(), item.span())));
    let names: SourceNames = names.collect::<Option<_>>()?;
    if names.len() == 2 {
        let within = document.required(table, "within", "within = \"10m\"")?;
        return Some((names, Some(document.duration(within)?)));
    }
    if let Some(within) = table.get("within") {
        let fault = Fault::new(within.name_span(), "`within` is for pairs of records");
        document.faults.push(fault.help("name two sources, as in `each = [\"orders\", \"payments\"]`"));
    }
    Some((names, None))
}

fn members(document: &mut Document<'_>, item: Item<'_>) -> Option<Vec<Member>> {
    if let Some(entries) = item.entries() {
        let member = |entry: Item<'_>| {
            Some(Member { name: entry.name.into(), span: entry.name_span(), expr: document.expression(entry)? })
        };
        return Some(entries.into_iter().filter_map(member).collect());
    }
    let elements =
        item.elements().or_else(|| document.expected(item, "a list of names, or a table of name = expression"))?;
    let member = |element| {
        let expr = document.expression(element)?;
        match expr.name().and_then(|name| name.rsplit('.').next()) {
            Some(name) => Some(Member { name: name.into(), span: expr.span.clone(), expr }),
            None => document.fail(
                Fault::new(expr.span, "a list of fields takes only nodes and `source.field`s")
                    .help("an expression needs a name: `fields = { total = \"a + b\" }`"),
            ),
        }
    };
    Some(elements.into_iter().filter_map(member).collect())
}

/// `None` if the sink has no `each`, or a faulty one.
fn check_each(sink: &DeclaredSink, checker: &mut Checker<'_>) -> Option<Each> {
    let sources: Vec<_> = sink.each.iter().map(|(name, span)| checker.source(name, span)).collect::<Option<_>>()?;
    match (&sources[..], sink.within) {
        (&[source], _) => Some(Each::Record(source)),
        (&[first, second], Some(within)) => {
            let span = &sink.each[1].1;
            if first == second {
                let fault = Fault::new(span.clone(), "a pair needs two sources");
                checker.faults.push(fault.help("declare the topic twice, or read the key's last record with `before`"));
            }
            checker.require_same_key(first, second, span);
            Some(Each::Pair { sources: [first.min(second), first.max(second)], within })
        }
        _ => None,
    }
}

pub(super) fn check(sink: &DeclaredSink, checker: &mut Checker<'_>) -> Sink {
    let each = check_each(sink, checker);
    let scope = each.as_ref().map_or(Scope::Graph, |each| Scope::Record(each.sources()));
    let condition = sink.condition.as_ref().map(|expr| {
        let checked = checker.check(expr, scope);
        let setting = if sink.trigger == Trigger::Alert { "alert" } else { "when" };
        checker.expect(checked, Type::Bool, || format!("`{setting}` is a condition, and must be"))
    });
    let mut fields = Vec::new();
    for (index, member) in sink.fields.iter().enumerate() {
        let checked = checker.check(&member.expr, scope);
        let term = if sink.has_severity && index + 1 == sink.fields.len() {
            checker.expect(checked, Type::Text, || "`severity` must be".into())
        } else {
            checked.into_own_term()
        };
        fields.push((member.name.clone(), term));
    }
    let terms = condition.iter().chain(fields.iter().map(|(_, term)| term));
    let level = match each.as_ref().map(|each| each.sources()[0]) {
        Some(source) => {
            for term in terms {
                checker.require_within_key(term.level, source, &term.span);
            }
            checker.sources[source].source.level
        }
        None => checker.join(terms.map(|term| term.level).collect(), &sink.span),
    };

    let names = checker.names;
    let keys = level.keys().map(|key| (names.keys[key].as_str(), &sink.span, "rename the key in its source"));
    let members =
        sink.fields.iter().map(|m| (m.name.as_str(), &m.span, "name it with `fields = { other_name = \"…\" }`"));
    let mut seen = HashSet::new();
    let is_unfit = |name: &str| {
        let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        sink.format.has_schema() && !(is_word && name.starts_with(|c: char| !c.is_ascii_digit()))
    };
    let own = (sink.name.as_str(), &sink.span, "rename the sink");
    for (name, span, help) in keys.clone().chain(members.clone()).chain([own]).filter(|(name, ..)| is_unfit(name)) {
        let format = sink.format.title();
        let message = format!("`{name}` cannot be a name in {format}, which takes only ASCII letters, digits and `_`");
        checker.faults.push(Fault::new(span.clone(), message).help(help));
    }
    for (name, span, help) in keys.chain(members) {
        let is_reserved = matches!(name, "time" | "sink")
            || name.starts_with('$')
            || (name == "status" && sink.trigger == Trigger::Alert);
        let problem = if is_reserved { "a member with the reserved name" } else { "two members named" };
        if is_reserved || !seen.insert(name) {
            let message = format!("the records of sink `{}` would have {problem} `{name}`", sink.name);
            checker.faults.push(Fault::new(span.clone(), message).help(help));
        }
    }
    Sink {
        name: sink.name.clone(),
        topic: sink.topic.clone(),
        format: sink.format,
        key_format: sink.key_format,
        framing: sink.framing,
        level,
        trigger: sink.trigger,
        each,
        condition,
        fields,
        has_severity: sink.has_severity,
        tombstones: sink.tombstones,
        span: sink.span.clone(),
    }
}
