//! Whose records a function over records ranges over: the one source whose records its argument can see.
//!
//! It goes by what was written, so that it is known before any type or level is.

use super::check::{Checker, Named};
use super::node::DeclaredNode;
use crate::lang::expr::Fault;
use crate::lang::expr::functions::{self, Family, Function, RecordsFn};
use crate::lang::expr::syntax::{Call, Expr, ExprKind};
use std::collections::BTreeSet;

impl Checker<'_> {
    /// `order` has each node after those that it reads within a phase.
    pub(super) fn find_node_sources(&mut self, nodes: &[DeclaredNode], order: &[usize]) {
        for &id in order {
            if let Some(expr) = nodes[id].expr.as_ref().filter(|_| nodes[id].is_transparent()) {
                self.node_sources[id] = self.visible_sources(expr);
            }
        }
    }

    /// The sources whose records an expression can see one by one.
    fn visible_sources(&self, expr: &Expr) -> BTreeSet<usize> {
        match &expr.kind {
            ExprKind::Literal(_) | ExprKind::Duration(_) => BTreeSet::new(),
            ExprKind::Name(name) => self.sources_behind(name),
            ExprKind::At(_, bindings) => {
                let names = bindings.iter().filter(|binding| !binding.is_text);
                names.flat_map(|binding| self.sources_behind(&binding.side)).collect()
            }
            ExprKind::Call(call) => self.sources_of_call(call),
        }
    }

    fn sources_behind(&self, name: &str) -> BTreeSet<usize> {
        match self.names.get(name.split_once('.').map_or(name, |(source, _)| source)) {
            Some(Named::Source(id)) => BTreeSet::from([id]),
            Some(Named::Node(id)) => self.node_sources[id].clone(),
            Some(Named::Key(_)) | None => BTreeSet::new(),
        }
    }

    fn sources_of_call(&self, call: &Call) -> BTreeSet<usize> {
        let Some(function) = functions::find(&call.name, call.by.is_some()) else { return BTreeSet::new() };
        let deciding = match function.family {
            Family::Plain(_) if !function.names_source() => {
                return call.args.iter().flat_map(|arg| self.visible_sources(arg)).collect();
            }
            Family::OverRecords(RecordsFn::Sequence) => call.args.iter().nth_back(1),
            Family::Plain(_) | Family::OverRecords(_) | Family::EventTime => call.args.first(),
            Family::Clock(_) | Family::OverPhases(_) | Family::AcrossRows(_) | Family::Rank => None,
        };
        deciding.map(|arg| self.visible_sources(arg)).unwrap_or_default()
    }

    /// The sources that an argument could be computed for. Tables count only if there is no other.
    pub(super) fn candidate_sources(&self, arg: &Expr) -> Vec<usize> {
        let visible = self.visible_sources(arg);
        let streams: Vec<_> = visible.iter().copied().filter(|&id| !self.sources[id].source.is_table).collect();
        if streams.is_empty() { visible.into_iter().collect() } else { streams }
    }

    /// The fault of an argument whose candidates are not exactly one.
    pub(super) fn unclear_source(&self, function: &Function, arg: &Expr, candidates: &[usize]) -> Fault {
        let name = |id: usize| &self.sources[id].source.name;
        let (found, help) = match *candidates {
            [first, second, ..] => (
                format!("those of `{}` and `{}`", name(first), name(second)),
                format!("say whose records count, as in `each({}, …)`", name(first)),
            ),
            _ => (
                "none".into(),
                format!("as in `{}`; or say whose records count with `each(source, …)`", function.usage),
            ),
        };
        let message =
            format!("`{}` over records needs the fields of one source, and this reads {found}", function.name);
        Fault::new(arg.span.clone(), message).help(help)
    }
}
