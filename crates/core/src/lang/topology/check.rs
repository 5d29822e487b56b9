//! Resolves names, and gives each expression its type and level. A faulty expression comes out as a null,
//! which fits anywhere, so that one mistake makes one error.

use super::node::DeclaredNode;
use super::sink::DeclaredSink;
use super::source::DeclaredSource;
use super::{Grouping, KeyId, Level, MAX_NODES, Side, Term, TermKind};
use crate::data::{PhaseLength, Type, Value};
use crate::lang::expr::syntax::{Binding, Expr, ExprKind};
use crate::lang::expr::{Fault, Span};
use std::collections::{BTreeMap, BTreeSet, HashMap};

#[derive(Debug, Clone, Copy)]
pub enum Named {
    Source(usize),
    Node(usize),
    Key(KeyId),
}

/// The one namespace of sources, nodes and key names.
pub struct Names {
    pub keys: Vec<String>,
    meanings: HashMap<String, Named>,
    /// The levels of the sources and of every `by`. Others have rows only if one of these includes them.
    populated: Vec<Level>,
}

impl Names {
    /// Also gives each source its level.
    pub fn collect(
        sources: &mut [DeclaredSource],
        nodes: &[DeclaredNode],
        sinks: &[DeclaredSink],
        faults: &mut Vec<Fault>,
    ) -> Option<Names> {
        let in_nodes = nodes.iter().flat_map(|node| node.expr.iter().chain(node.start()));
        let expressions = in_nodes.chain(sinks.iter().flat_map(DeclaredSink::expressions)).flat_map(Expr::walk);
        let bys: Vec<&Vec<Binding>> = expressions
            .filter_map(|e| if let ExprKind::Call(call) = &e.kind { call.by.as_ref() } else { None })
            .collect();
        // `by (x)` only reads a name; `by (x = y)` may introduce one.
        let introduced = bys
            .iter()
            .flat_map(|by| by.iter())
            .filter(|b| b.is_text || b.name != b.side)
            .map(|b| (&b.name, &b.name_span));
        let declared = sources.iter().flat_map(|s| s.source.key.iter().map(|(name, _)| (name, &s.source.span)));
        let keys: BTreeMap<String, Span> =
            introduced.chain(declared).map(|(n, span)| (n.clone(), span.clone())).collect();

        let excess = (keys.values().nth(Level::MAX_NAMES).map(|span| (span, Level::MAX_NAMES, "key names")))
            .or(nodes.get(MAX_NODES).map(|node| (&node.span, MAX_NODES, "nodes")));
        if let Some((span, limit, what)) = excess {
            faults.push(Fault::new(span.clone(), format!("the topology has more than the limit of {limit} {what}")));
            return None;
        }

        let mut meanings: HashMap<_, _> =
            keys.keys().enumerate().map(|(id, name)| (name.clone(), Named::Key(id))).collect();
        let key_id = |name: &String| if let Some(Named::Key(id)) = meanings.get(name) { Some(*id) } else { None };
        let mut populated: Vec<_> = bys.iter().map(|by| Level::of(by.iter().filter_map(|b| key_id(&b.name)))).collect();
        for DeclaredSource { source, .. } in sources.iter_mut() {
            source.level = Level::of(source.key.iter().filter_map(|(name, _)| key_id(name)));
            populated.push(source.level);
        }
        populated.sort();
        populated.dedup();

        let sources = sources.iter().enumerate().map(|(id, s)| (&s.source.name, &s.source.span, Named::Source(id)));
        let nodes = nodes.iter().enumerate().map(|(id, node)| (&node.name, &node.span, Named::Node(id)));
        for (name, span, meaning) in sources.chain(nodes) {
            if let Some(earlier) = meanings.insert(name.clone(), meaning) {
                let what = if matches!(earlier, Named::Key(_)) { "key" } else { "source" };
                let fault = Fault::new(span.clone(), format!("`{name}` is also the name of a {what}"));
                faults.push(fault.help("sources, nodes and key names share one namespace: rename one"));
            }
        }
        Some(Names { keys: keys.into_keys().collect(), meanings, populated })
    }

    pub fn get(&self, name: &str) -> Option<Named> {
        self.meanings.get(name).copied()
    }

    pub fn all(&self, wanted: impl Fn(Named) -> bool) -> Vec<&str> {
        let mut names: Vec<_> =
            self.meanings.iter().filter(|(_, m)| wanted(**m)).map(|(name, _)| name.as_str()).collect();
        names.sort_unstable();
        names
    }
}

/// Where an expression stands, which settles what it may use.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    Graph,
    /// The `where`, the `delete_when` or a computed field of a source.
    Filter(usize),
    /// For a record of one of these sources, whose bare names are then true.
    Record(&'a [usize]),
}

pub fn misplaced_list(span: Span) -> Fault {
    Fault::new(span, "this is a list, from `collect`, and only a sink's field may be one")
        .help("to test the values, use `count`, `any` or `distinct`")
}

/// A term whose type is `None` if it is always null.
pub struct Checked {
    pub kind: TermKind,
    pub ty: Option<Type>,
    pub level: Level,
    pub span: Span,
}

impl Checked {
    pub fn unknown(span: Span) -> Checked {
        Checked { kind: TermKind::Literal(Value::Null), ty: None, level: Level::GLOBAL, span }
    }

    pub fn into_term(self, ty: Type) -> Term {
        let kind = if self.ty == Some(ty) { self.kind } else { TermKind::Literal(Value::Null) };
        Term { kind, ty, level: self.level, span: self.span }
    }

    pub fn into_own_term(self) -> Term {
        let ty = self.ty.unwrap_or(Type::Number);
        self.into_term(ty)
    }
}

pub struct Checker<'a> {
    pub names: &'a Names,
    pub sources: &'a [DeclaredSource],
    pub phase: PhaseLength,
    /// By node: the sources whose records it can see one by one.
    pub node_sources: Vec<BTreeSet<usize>>,
    pub node_types: Vec<Option<Type>>,
    pub node_levels: Vec<Level>,
    pub groupings: Vec<Grouping>,
    pub faults: Vec<Fault>,
    /// Searching every name for a likely one is slow, so a file with thousands of faults gets only some.
    pub suggestions_left: usize,
}

impl<'a> Checker<'a> {
    pub fn new(names: &'a Names, sources: &'a [DeclaredSource], nodes: usize, phase: PhaseLength) -> Self {
        let node_types = vec![None; nodes];
        let node_levels = vec![Level::GLOBAL; nodes];
        Self {
            names,
            sources,
            phase,
            node_sources: vec![BTreeSet::new(); nodes],
            node_types,
            node_levels,
            groupings: Vec::new(),
            faults: Vec::new(),
            suggestions_left: 50,
        }
    }

    pub fn fail(&mut self, fault: Fault) -> Checked {
        let unknown = Checked::unknown(fault.span.clone());
        self.faults.push(fault);
        unknown
    }

    /// A source's `where` and `delete_when`.
    pub fn filters(&mut self, source: usize) -> (Option<Term>, Option<Term>) {
        let declared = &self.sources[source];
        let mut condition = |expr: &Option<Expr>, setting: &str| {
            let checked = self.check(expr.as_ref()?, Scope::Filter(source));
            Some(self.expect(checked, Type::Bool, || format!("`{setting}` is a condition, and must be")))
        };
        (condition(&declared.filter, "where"), condition(&declared.delete_when, "delete_when"))
    }

    /// `needs` starts the message, as in "`abs` takes".
    pub fn expect(&mut self, checked: Checked, ty: Type, needs: impl FnOnce() -> String) -> Term {
        if let Some(found) = checked.ty.filter(|&found| found != ty) {
            let fault = Fault::new(checked.span.clone(), format!("{} {ty}, but this is {found}", needs()));
            self.faults.push(match (found, ty) {
                (Type::List(_), _) => misplaced_list(fault.span),
                (Type::Number, Type::Bool) => fault.help("compare it, as in `x > 0`"),
                (Type::Bool, Type::Number) => fault.help("write `if(c, 1, 0)`"),
                (_, Type::Text) => fault.help("text is written in quotes, and `format('{}', x)` makes it of any value"),
                _ => fault,
            });
        }
        checked.into_term(ty)
    }

    /// The union of the levels, which must be one that has rows.
    pub fn join(&mut self, levels: Vec<Level>, span: &Span) -> Level {
        let has_rows = |level: Level| self.names.populated.iter().any(|populated| populated.includes(level));
        let union = levels.iter().copied().fold(Level::GLOBAL, Level::union);
        if !has_rows(union) && levels.iter().all(|&level| has_rows(level)) {
            let message = format!(
                "this is of level {}, which no source's key and no `by` includes",
                union.show(&self.names.keys)
            );
            let help = "look one side up with `at (name = source.field)`, or aggregate it with `by`";
            self.faults.push(Fault::new(span.clone(), message).help(help));
        }
        union
    }

    pub fn check(&mut self, expr: &Expr, scope: Scope<'_>) -> Checked {
        let span = expr.span.clone();
        match &expr.kind {
            ExprKind::Literal(value) => {
                Checked { kind: TermKind::Literal(value.clone()), ty: value.ty(), level: Level::GLOBAL, span }
            }
            ExprKind::Duration(_) => self.fail(
                Fault::new(span, "a duration can only be a function's window")
                    .help("elsewhere, write a number of seconds"),
            ),
            ExprKind::Name(name) => self.name(name, span, scope),
            ExprKind::Call(call) => self.call(call, span, scope),
            ExprKind::At(operand, bindings) => match self.refuse_in_filter("at", &span, scope) {
                Some(unknown) => unknown,
                None => self.at(operand, bindings, span),
            },
        }
    }

    pub fn refuse_in_filter(&mut self, what: &str, span: &Span, scope: Scope<'_>) -> Option<Checked> {
        let Scope::Filter(_) = scope else { return None };
        let message = format!(
            "`where`, `delete_when` and a field's `expr` take only a plain expression on one source's fields, so not `{what}`"
        );
        Some(
            self.fail(Fault::new(span.clone(), message).help("they see one record at a time; use a node for the rest")),
        )
    }

    /// Holds a term that is computed for a source's records to that source's key.
    pub fn require_within_key(&mut self, level: Level, source: usize, span: &Span) {
        let source = &self.sources[source].source;
        if !source.level.includes(level) {
            let message = format!(
                "this is of level {}, and a record of `{}` has only the key {}",
                level.show(&self.names.keys),
                source.name,
                source.level.show(&self.names.keys)
            );
            let help = "look it up with `at (name = source.field)`, or aggregate it with `by`";
            self.faults.push(Fault::new(span.clone(), message).help(help));
        }
    }

    fn name(&mut self, name: &str, span: Span, scope: Scope<'_>) -> Checked {
        if let Scope::Filter(source) = scope {
            return self.field(source, name, span);
        }
        if let Some((source, field)) = name.split_once('.') {
            return match self.source(source, &span) {
                Some(source) => self.field(source, field, span),
                None => Checked::unknown(span),
            };
        }
        let (kind, ty, level) = match self.names.get(name) {
            Some(Named::Node(id)) => (TermKind::Node(id), self.node_types[id], self.node_levels[id]),
            Some(Named::Key(key)) => (TermKind::Key(key), Some(Type::Text), Level::of([key])),
            Some(Named::Source(id)) if matches!(scope, Scope::Record(sources) if sources.contains(&id)) => {
                (TermKind::Records(id), Some(Type::Bool), self.sources[id].source.level)
            }
            Some(Named::Source(id)) => {
                let example = self.sources[id].source.fields.first().map_or("field", |field| &field.name);
                let fault = Fault::new(span, format!("`{name}` is a source, not a value"));
                return self.fail(fault.help(format!("read a field, as in `{name}.{example}`")));
            }
            None => {
                let fault = self.unknown_name(name, span);
                return self.fail(fault);
            }
        };
        Checked { kind, ty, level, span }
    }

    fn unknown_name(&mut self, name: &str, span: Span) -> Fault {
        let fault = Fault::new(span, format!("there is no node or key named `{name}`"));
        let mut sources = self.sources.iter().map(|declared| &declared.source);
        if let Some(source) = sources.find(|source| source.fields.iter().any(|field| field.name == name)) {
            return fault.help(format!("a field needs its source: `{}.{name}`", source.name));
        }
        if self.suggestions_left == 0 {
            return fault;
        }
        self.suggestions_left -= 1;
        let mut candidates = self.names.all(|named| !matches!(named, Named::Source(_)));
        candidates.extend(["true", "false", "null"].into_iter().filter(|word| word.eq_ignore_ascii_case(name)));
        fault.suggest(name, candidates)
    }

    pub fn source(&mut self, name: &str, span: &Span) -> Option<usize> {
        if let Some(Named::Source(id)) = self.names.get(name) {
            return Some(id);
        }
        let fault = Fault::new(span.clone(), format!("there is no source named `{name}`"));
        self.faults.push(fault.suggest(name, self.sources.iter().map(|declared| declared.source.name.as_str())));
        None
    }

    fn field(&mut self, id: usize, name: &str, span: Span) -> Checked {
        let source = &self.sources[id].source;
        if let Some(field) = source.field_named(name) {
            let ty = Some(source.fields[field].ty.value_type());
            return Checked { kind: TermKind::Field { source: id, field }, ty, level: source.level, span };
        }
        let fault = Fault::new(span, format!("source `{}` declares no field `{name}`", source.name));
        self.fail(match name.strip_prefix(&source.name).and_then(|rest| rest.strip_prefix('.')) {
            Some(bare) => fault.help(format!("here a field goes by its bare name: `{bare}`")),
            None if source.key.iter().any(|(key, _)| key == name) => {
                fault.help(format!("nodes read that key as `{name}`; to use it here, add it to the source's `fields`"))
            }
            None => fault
                .help("add it to the source's `fields`")
                .suggest(name, source.fields.iter().map(|f| f.name.as_str())),
        })
    }

    /// Reads the names of a `by` or an `at`. Its rows come from `levels` together with those of the right sides.
    pub fn grouping(&mut self, bindings: &[Binding], mut levels: Vec<Level>, span: &Span) -> Option<Grouping> {
        let faults = self.faults.len();
        let mut sides = BTreeMap::new();
        for Binding { name, name_span, side, is_text, side_span } in bindings {
            let Some(key) = self.names.keys.iter().position(|key| key == name) else {
                let fault = Fault::new(name_span.clone(), format!("`{name}` is not a key name"));
                self.faults.push(match name.split_once('.') {
                    Some((_, field)) => fault.help(format!("give the group's key a name: `{field} = {name}`")),
                    None => fault.suggest(name, self.names.keys.iter().map(String::as_str)),
                });
                continue;
            };
            let side = if *is_text {
                Side::Text(side.into())
            } else {
                let Some((side, level)) = self.named_side(side, side_span) else { continue };
                levels.push(level);
                side
            };
            if sides.insert(key, side).is_some() {
                self.faults.push(Fault::new(name_span.clone(), format!("`{name}` is given twice")));
            }
        }
        (self.faults.len() == faults).then(|| Grouping {
            from: self.join(levels, span),
            to: Level::of(sides.keys().copied()),
            sides: sides.into_values().collect(),
        })
    }

    fn named_side(&mut self, name: &str, span: &Span) -> Option<(Side, Level)> {
        let checked = self.name(name, span.clone(), Scope::Graph);
        match (checked.kind, checked.ty) {
            (TermKind::Key(key), _) => Some((Side::Key(key), checked.level)),
            (TermKind::Field { source, field }, Some(Type::Text)) => {
                Some((Side::Field { source, field }, checked.level))
            }
            // It is unknown, which has been reported.
            (TermKind::Literal(_), _) => None,
            _ => {
                let message = format!("`{name}` is neither a key's name nor a field of type text");
                self.faults.push(Fault::new(checked.span, message));
                None
            }
        }
    }

    fn at(&mut self, operand: &Expr, bindings: &[Binding], span: Span) -> Checked {
        let faults = self.faults.len();
        let operand = self.check(operand, Scope::Graph);
        let Some(grouping) = self.grouping(bindings, Vec::new(), &span) else { return Checked::unknown(span) };
        if grouping.to != operand.level && self.faults.len() == faults {
            let given = grouping.to.show(&self.names.keys);
            let wanted = operand.level.show(&self.names.keys);
            let message = format!("`at` names {given}, but what it looks up is of level {wanted}");
            self.faults.push(Fault::new(span.clone(), message).help("give exactly the names of that level"));
        }
        let ty = operand.ty;
        let level = grouping.from;
        Checked { kind: TermKind::At { operand: Box::new(operand.into_own_term()), grouping }, ty, level, span }
    }
}
