//! How nodes depend on one another: their order, forbidden cycles, and types and levels around allowed ones.

use super::check::{Checker, Named, Names};
use super::node::{self, DeclaredNode};
use crate::lang::expr::functions::Function;
use crate::lang::expr::syntax::{Expr, ExprKind};
use crate::lang::expr::{Fault, functions};
use petgraph::graph::{DiGraph, NodeIndex};
use std::collections::VecDeque;

/// The nodes that `expr` names, without those under `prev` or `delay` if `same_phase`.
fn reads(expr: Option<&Expr>, names: &Names, same_phase: bool) -> Vec<usize> {
    let mut stack = Vec::from_iter(expr);
    let mut found = Vec::new();
    while let Some(expr) = stack.pop() {
        match &expr.kind {
            ExprKind::Name(name) => {
                if let Some(Named::Node(id)) = names.get(name) {
                    found.push(id);
                }
            }
            ExprKind::Call(call)
                if same_phase && functions::find(&call.name, false).is_some_and(Function::is_delay) => {}
            _ => stack.extend(expr.children()),
        }
    }
    found
}

/// Orders the nodes so that each follows those that it reads within a phase, and reports any cycle.
pub fn sort(nodes: &[DeclaredNode], names: &Names, faults: &mut Vec<Fault>) -> Vec<usize> {
    let mut graph = DiGraph::<(), ()>::new();
    for _ in nodes {
        graph.add_node(());
    }
    for (id, node) in nodes.iter().enumerate() {
        let mut read = reads(node.expr.as_ref(), names, true);
        read.retain(|&other| other != id || node.iteration.is_none());
        for other in read.into_iter().chain(reads(node.start(), names, true)) {
            graph.add_edge(NodeIndex::new(id), NodeIndex::new(other), ());
        }
    }
    let mut components = petgraph::algo::kosaraju_scc(&graph);
    for cycle in components.iter_mut().filter(|c| c.len() > 1 || graph.contains_edge(c[0], c[0])) {
        cycle.sort();
        let members: Vec<_> = cycle.iter().take(12).map(|id| nodes[id.index()].name.as_str()).collect();
        let message = match members[..] {
            [name] => format!("`{name}` depends on itself within one phase"),
            _ => format!("`{}` depend on one another within one phase", members.join("`, `")),
        };
        let help = "read the phase before with `prev(…)`; only a loop's own `expr` may read the loop directly";
        faults.push(Fault::new(nodes[cycle[0].index()].span.clone(), message).help(help));
    }
    components.into_iter().flatten().map(NodeIndex::index).collect()
}

/// Finds every node's type and level. Around a cycle they grow from "null, global" until they settle.
pub fn infer(nodes: &[DeclaredNode], order: &[usize], checker: &mut Checker<'_>) {
    let mut readers = vec![Vec::new(); nodes.len()];
    for (id, node) in nodes.iter().enumerate() {
        for read in [node.expr.as_ref(), node.start()].into_iter().flat_map(|expr| reads(expr, checker.names, false)) {
            readers[read].push(id);
        }
    }
    let faults = checker.faults.len();
    let suggestions = std::mem::take(&mut checker.suggestions_left);
    let mut queue: VecDeque<usize> = order.iter().copied().collect();
    let mut is_queued = vec![true; nodes.len()];
    while let Some(id) = queue.pop_front() {
        is_queued[id] = false;
        let (.., ty, level) = node::parts(&nodes[id], checker);
        let before = (checker.node_types[id], checker.node_levels[id]);
        let after = (before.0.or(ty), before.1.union(level));
        if after != before {
            (checker.node_types[id], checker.node_levels[id]) = after;
            queue.extend(readers[id].iter().filter(|&&reader| !std::mem::replace(&mut is_queued[reader], true)));
        }
        // These were found with partial knowledge; the final check finds the real ones.
        checker.faults.truncate(faults);
    }
    checker.groupings.clear();
    checker.suggestions_left = suggestions;
}
