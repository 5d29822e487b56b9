//! A source's computed fields: their order, and the types that their expressions give them.

use super::FieldType;
use super::check::{Checker, Names, Scope};
use super::field::DeclaredExpr;
use super::source::DeclaredSource;
use crate::data::{Nanos, PhaseLength, Type};
use crate::lang::expr::Fault;
use crate::lang::expr::syntax::Expr;
use petgraph::graphmap::DiGraphMap;

/// Each field's fingerprint and decoding go through all that it is computed from.
const MAX_COMPUTED_FIELDS: usize = 100;

pub fn check_fields(names: &Names, sources: &mut [DeclaredSource], faults: &mut Vec<Fault>) {
    for id in 0..sources.len() {
        let order = match order(&sources[id]) {
            Ok(order) => order,
            Err(fault) => {
                faults.push(*fault);
                continue;
            }
        };
        for &index in &order {
            // No window can stand here, so the phase does not matter.
            let mut checker = Checker::new(names, sources, 0, PhaseLength(Nanos(1)));
            let field = &sources[id].source.fields[index];
            let DeclaredExpr { expr, ty: declared } = &sources[id].computed[&field.name];
            let checked = checker.check(expr, Scope::Filter(id));
            let ty = declared.unwrap_or(match checked.ty.or(field.default.ty()) {
                Some(Type::Bool) => FieldType::Bool,
                Some(Type::Text) => FieldType::Text,
                _ => FieldType::Number,
            });
            let term = checker.expect(checked, ty.value_type(), || format!("by its `type`, `{}` is", field.name));
            faults.append(&mut checker.faults);
            if field.default.ty().is_some_and(|default| default != ty.value_type()) {
                let message = format!("the `default` of `{}` must be {}, like its `expr`", field.name, ty.value_type());
                faults.push(Fault::new(field.span.clone(), message));
            }
            let field = &mut sources[id].source.fields[index];
            field.ty = ty;
            field.expr = Some(term);
        }
        sources[id].source.computed_order = order;
    }
}

/// The computed fields, each after those that it reads.
fn order(DeclaredSource { source, computed, .. }: &DeclaredSource) -> Result<Vec<usize>, Box<Fault>> {
    if computed.len() > MAX_COMPUTED_FIELDS {
        let message = format!("`{}` has more than the limit of {MAX_COMPUTED_FIELDS} computed fields", source.name);
        return Err(Box::new(Fault::new(source.span.clone(), message)));
    }
    let mut graph = DiGraphMap::<usize, ()>::new();
    for (name, declared) in computed {
        let Some(field) = source.field_named(name) else { continue };
        graph.add_node(field);
        let reads = declared.expr.walk().filter_map(Expr::name).filter(|read| computed.contains_key(*read));
        for read in reads.filter_map(|read| source.field_named(read)) {
            graph.add_edge(read, field, ());
        }
    }
    petgraph::algo::toposort(&graph, None).map_err(|cycle| {
        let field = &source.fields[cycle.node_id()];
        let fault = Fault::new(field.span.clone(), format!("the field `{}` is computed from itself", field.name));
        Box::new(fault.help("read the record's member under another name, as in `raw = { path = \"…\" }`"))
    })
}
