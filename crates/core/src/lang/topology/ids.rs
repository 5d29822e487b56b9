//! Finds the numbers that nothing computes with, and gives them the type that keeps all the digits of a long id.
//!
//! It changes no fingerprint, so an edit that begins or ceases to compute with a field keeps its values.

use super::{FieldType, Term, TermKind, Topology};
use crate::data::{Id, Type, Value};
use crate::lang::expr::functions::{Family, PhasesFn, RecordsFn, RowsFn};
use std::collections::{HashMap, HashSet};

/// What a term does with the numbers among its operands.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Computes,
    /// It only tells them apart, or shows them.
    Inspects,
    /// Its value is one of them.
    PassesOn,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Name {
    Field(usize, usize),
    Node(usize),
}

fn use_by(term: &Term) -> Use {
    let (TermKind::Call { function, .. } | TermKind::By { function, .. }) = &term.kind else {
        return if matches!(term.kind, TermKind::At { .. }) { Use::PassesOn } else { Use::Computes };
    };
    match (function.family, function.name) {
        (Family::Plain(_), "==" | "!=" | "in" | "is_null" | "format")
        | (Family::OverRecords(RecordsFn::Count | RecordsFn::Distinct | RecordsFn::IsNew | RecordsFn::Collect), _)
        | (Family::OverPhases(PhasesFn::Changed) | Family::AcrossRows(RowsFn::Count), _) => Use::Inspects,
        (Family::Plain(_), "if" | "coalesce" | "each")
        | (Family::OverRecords(RecordsFn::Before | RecordsFn::First | RecordsFn::Last), _)
        | (Family::OverPhases(PhasesFn::Prev | PhasesFn::Delay | PhasesFn::LastKnown), _) => Use::PassesOn,
        _ => Use::Computes,
    }
}

fn name_of(term: &Term) -> Option<Name> {
    match term.kind {
        TermKind::Field { source, field } => Some(Name::Field(source, field)),
        TermKind::Node(id) => Some(Name::Node(id)),
        _ => None,
    }
}

/// Adds the names of the numbers that the term's value may be one of.
fn passed_on(term: &Term, names: &mut Vec<Name>) {
    if term.ty == Type::Number {
        names.extend(name_of(term));
        term.children().iter().filter(|_| use_by(term) == Use::PassesOn).for_each(|child| passed_on(child, names));
    }
}

fn reachable(mut stack: Vec<Name>, edges: &HashMap<Name, Vec<Name>>) -> HashSet<Name> {
    let mut reached = HashSet::new();
    while let Some(name) = stack.pop() {
        if reached.insert(name) {
            stack.extend(edges.get(&name).into_iter().flatten());
        }
    }
    reached
}

fn terms_mut(topology: &mut Topology) -> impl Iterator<Item = &mut Term> {
    let of_sources = topology.sources.iter_mut().flat_map(|source| {
        let computed = source.fields.iter_mut().flat_map(|field| &mut field.expr);
        computed.chain(&mut source.filter).chain(&mut source.delete_when)
    });
    let of_nodes = topology
        .nodes
        .iter_mut()
        .flat_map(|node| node.iteration.iter_mut().map(|iteration| &mut iteration.start).chain([&mut node.expr]));
    let of_sinks = topology
        .sinks
        .iter_mut()
        .flat_map(|sink| sink.fields.iter_mut().map(|(_, term)| term).chain(&mut sink.condition));
    of_sources.chain(of_nodes).chain(of_sinks)
}

fn find_ids(topology: &mut Topology) -> HashSet<Name> {
    let mut computed_with = Vec::new();
    for term in terms_mut(topology).flat_map(|term| term.walk()).filter(|term| use_by(term) == Use::Computes) {
        term.children().iter().for_each(|operand| passed_on(operand, &mut computed_with));
    }
    let mut read_from_records = Vec::new();
    let mut origins: HashMap<Name, Vec<Name>> = HashMap::new();
    for (source, settings) in topology.sources.iter().enumerate() {
        let mut by_path = HashMap::new();
        for (index, field) in settings.fields.iter().enumerate().filter(|(_, field)| field.ty == FieldType::Number) {
            let name = Name::Field(source, index);
            match &field.expr {
                Some(expr) => passed_on(expr, origins.entry(name).or_default()),
                None => read_from_records.push(name),
            }
            // Fields with one path share their columns, so they must have one type.
            if let Some(twin) = by_path.insert(field.path.to_string(), name) {
                origins.entry(name).or_default().push(twin);
                origins.entry(twin).or_default().push(name);
            }
        }
    }
    for (id, node) in topology.nodes.iter().enumerate() {
        node.terms().for_each(|term| passed_on(term, origins.entry(Name::Node(id)).or_default()));
        computed_with.extend((!node.is_transparent()).then_some(Name::Node(id)));
    }

    let computed_with = reachable(computed_with, &origins);
    let mut heirs: HashMap<Name, Vec<Name>> = HashMap::new();
    for (&heir, origins) in &origins {
        origins.iter().for_each(|&origin| heirs.entry(origin).or_default().push(heir));
    }
    read_from_records.retain(|field| !computed_with.contains(field));
    reachable(read_from_records, &heirs)
}

/// A long literal, perhaps with a minus before it.
fn long_literal(term: &Term) -> Option<Id> {
    match (&term.kind, term.children()) {
        (TermKind::Literal(Value::Id(id)), _) => Some(*id),
        (TermKind::Call { function, .. }, [Term { kind: TermKind::Literal(Value::Id(id)), .. }])
            if function.name == "unary -" =>
        {
            Some(Id::from_whole(-id.whole()))
        }
        _ => None,
    }
}

fn retype(term: &mut Term, ids: &HashSet<Name>) {
    if let TermKind::Literal(value @ Value::Id(_)) = &mut term.kind {
        *value = Value::Number(crate::data::Cell::from_value(value));
    }
    let literals: Vec<_> = term.children().iter().map(long_literal).collect();
    term.children_mut().iter_mut().for_each(|child| retype(child, ids));
    let has_id = term.children().iter().any(|child| child.ty == Type::Id);
    for (child, literal) in term.children_mut().iter_mut().zip(literals).filter(|_| has_id) {
        if let Some(id) = literal {
            child.kind = TermKind::Literal(Value::Id(id));
            child.ty = Type::Id;
        }
    }
    if (has_id && use_by(term) == Use::PassesOn) || name_of(term).is_some_and(|name| ids.contains(&name)) {
        term.ty = Type::Id;
    }
}

/// The topology must have no errors.
pub fn mark(topology: &mut Topology) {
    let ids = find_ids(topology);
    terms_mut(topology).for_each(|term| retype(term, &ids));
    for name in ids {
        match name {
            Name::Field(source, field) => topology.sources[source].fields[field].ty = FieldType::Id,
            Name::Node(id) => topology.nodes[id].ty = Type::Id,
        }
    }
}
