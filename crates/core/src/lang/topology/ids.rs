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
    /// Any that is long.
    Literal,
}

/// Of the operand with this index.
fn use_by(term: &Term, operand: usize) -> Use {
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
        (Family::AcrossRows(RowsFn::ArgMax | RowsFn::ArgMin), _) if operand == 0 => Use::PassesOn,
        _ => Use::Computes,
    }
}

fn operands(term: &Term, with_use: Use) -> impl Iterator<Item = &Term> {
    term.children()
        .iter()
        .enumerate()
        .filter(move |(index, _)| use_by(term, *index) == with_use)
        .map(|(_, child)| child)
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
        names.extend(long_literal(term).map(|_| Name::Literal));
        operands(term, Use::PassesOn).for_each(|child| passed_on(child, names));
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

fn terms(topology: &Topology) -> impl Iterator<Item = &Term> {
    let of_sources = topology.sources.iter().flat_map(|source| {
        source.fields.iter().flat_map(|field| &field.expr).chain(&source.filter).chain(&source.delete_when)
    });
    of_sources.chain(topology.graph_terms())
}

fn find_ids(topology: &Topology) -> HashSet<Name> {
    let mut computed_with = Vec::new();
    for term in terms(topology).flat_map(Term::walk) {
        operands(term, Use::Computes).for_each(|operand| passed_on(operand, &mut computed_with));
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
    for (&heir, origins) in origins.iter().filter(|(heir, _)| !computed_with.contains(heir)) {
        origins.iter().for_each(|&origin| heirs.entry(origin).or_default().push(heir));
    }
    read_from_records.retain(|field| !computed_with.contains(field));
    read_from_records.push(Name::Literal);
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

/// `keeps_literal` is whether its value is wanted with all its digits, even if that is only a literal's.
fn retype(term: &mut Term, ids: &HashSet<Name>, keeps_literal: bool) {
    let literal = long_literal(term);
    if let Some(id) = literal.filter(|_| keeps_literal) {
        term.kind = TermKind::Literal(Value::Id(id));
        term.ty = Type::Id;
        return;
    }
    if let (TermKind::Literal(value), Some(id)) = (&mut term.kind, literal) {
        *value = Value::Number(id.near);
    }
    let is_id = |child: &Term| {
        let mut names = Vec::new();
        passed_on(child, &mut names);
        names.iter().any(|name| *name != Name::Literal && ids.contains(name))
    };
    let meets_id = term.children().iter().any(is_id);
    for index in 0..term.children().len() {
        let keeps_literal = match use_by(term, index) {
            Use::Computes => false,
            Use::Inspects => meets_id,
            Use::PassesOn => meets_id || keeps_literal,
        };
        retype(&mut term.children_mut()[index], ids, keeps_literal);
    }
    if operands(term, Use::PassesOn).any(|child| child.ty == Type::Id)
        || name_of(term).is_some_and(|name| ids.contains(&name))
    {
        term.ty = Type::Id;
    }
}

/// The topology must have no errors.
pub fn mark(topology: &mut Topology) {
    let ids = find_ids(topology);
    for (id, source) in topology.sources.iter_mut().enumerate() {
        for (index, field) in source.fields.iter_mut().enumerate() {
            let is_id = ids.contains(&Name::Field(id, index));
            field.ty = if is_id { FieldType::Id } else { field.ty };
            field.expr.iter_mut().for_each(|expr| retype(expr, &ids, is_id));
        }
        source.filter.iter_mut().chain(&mut source.delete_when).for_each(|term| retype(term, &ids, false));
    }
    for (id, node) in topology.nodes.iter_mut().enumerate() {
        let is_id = ids.contains(&Name::Node(id));
        node.ty = if is_id { Type::Id } else { node.ty };
        retype(&mut node.expr, &ids, is_id);
        node.iteration.iter_mut().for_each(|iteration| retype(&mut iteration.start, &ids, false));
    }
    for sink in &mut topology.sinks {
        sink.fields
            .iter_mut()
            .map(|(_, term)| term)
            .chain(&mut sink.condition)
            .for_each(|term| retype(term, &ids, true));
    }
}
