//! A sink's settings.

use super::check::{Checker, Scope};
use super::document::{Document, Item};
use super::source::FORMATS;
use super::{Format, Level, Term};
use crate::data::Type;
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
    /// Present unless the trigger is `Change`.
    pub condition: Option<Term>,
    pub fields: Vec<(String, Term)>,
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
}

/// How an Avro record says which schema it has.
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
    condition: Option<Expr>,
    fields: Vec<Member>,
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
    const SETTINGS: [&str; 8] = ["topic", "format", "key_format", "framing", "fields", "alert", "when", "tombstones"];
    let table = document.table(item, &format!("sink `{}`", item.name), &SETTINGS);
    let get = |name| table.as_ref()?.get(name);
    let topic = table.as_ref().and_then(|table| document.required(table, "topic", "topic = \"alerts\""));
    let tombstones = get("tombstones").filter(|&item| document.flag(item) == Some(true));
    let trigger = match (get("alert"), get("when"), tombstones) {
        (Some(_), Some(other), _) | (Some(_), _, Some(other)) => {
            let fault = Fault::new(other.name_span(), format!("a sink cannot have both `alert` and `{}`", other.name));
            document.faults.push(fault.help("remove one, or write two sinks"));
            Trigger::Alert
        }
        (Some(_), ..) => Trigger::Alert,
        (_, Some(_), _) => Trigger::When,
        _ => Trigger::Change,
    };
    const FRAMINGS: [(&str, Framing); 3] =
        [("registry", Framing::Registry), ("single-object", Framing::SingleObject), ("bare", Framing::Bare)];
    let [format, key_format] = ["format", "key_format"]
        .map(|name| get(name).and_then(|item| document.choice(item, &FORMATS)).unwrap_or(Format::Json));
    if let Some(item) = get("framing").or(get("key_format")).filter(|_| format != Format::Avro) {
        let fault = Fault::new(item.name_span(), format!("`{}` is for Avro", item.name));
        document.faults.push(fault.help("add `format = \"avro\"`"));
    }
    DeclaredSink {
        name: item.name.into(),
        span: item.name_span(),
        topic: topic.and_then(|item| document.topic_name(item)).unwrap_or_default(),
        format,
        key_format,
        framing: get("framing").and_then(|item| document.choice(item, &FRAMINGS)).unwrap_or(Framing::Registry),
        trigger,
        condition: get("alert").or(get("when")).and_then(|item| document.expression(item)),
        fields: get("fields").and_then(|item| members(document, item)).unwrap_or_default(),
        tombstones: tombstones.is_some(),
    }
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

pub(super) fn check(sink: &DeclaredSink, checker: &mut Checker<'_>) -> Sink {
    let condition = sink.condition.as_ref().map(|expr| {
        let checked = checker.check(expr, Scope::Graph);
        let setting = if sink.trigger == Trigger::Alert { "alert" } else { "when" };
        checker.expect(checked, Type::Bool, || format!("`{setting}` is a condition, and must be"))
    });
    let field = |member: &Member| (member.name.clone(), checker.check(&member.expr, Scope::Graph).into_own_term());
    let fields: Vec<_> = sink.fields.iter().map(field).collect();
    let levels = condition.iter().chain(fields.iter().map(|(_, term)| term)).map(|term| term.level);
    let level = checker.join(levels.collect(), &sink.span);

    let names = checker.names;
    let keys = level.keys().map(|key| (names.keys[key].as_str(), &sink.span, "rename the key in its source"));
    let members =
        sink.fields.iter().map(|m| (m.name.as_str(), &m.span, "name it with `fields = { other_name = \"…\" }`"));
    let mut seen = HashSet::new();
    let is_unfit = |name: &str| {
        let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        sink.format == Format::Avro && !(is_word && name.starts_with(|c: char| !c.is_ascii_digit()))
    };
    let own = (sink.name.as_str(), &sink.span, "rename the sink");
    for (name, span, help) in keys.clone().chain(members.clone()).chain([own]).filter(|(name, ..)| is_unfit(name)) {
        let message = format!("`{name}` cannot be a name in Avro, which takes only ASCII letters, digits and `_`");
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
        condition,
        fields,
        tombstones: sink.tombstones,
        span: sink.span.clone(),
    }
}
