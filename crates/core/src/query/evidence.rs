//! Why an `each` sink wrote a row, from the values that it kept with that row.

use super::why::{MAX_DEPTH, on_one_line};
use super::{Entry, answers};
use crate::data::Value;
use crate::dataflow::SinkRow;
use crate::lang::topology::{Term, TermKind, Topology};
use crate::plan::{Plan, RecordInput, RecordProgram};
use std::collections::HashSet;

/// The sink's condition, with what it read of the record. Without a condition, what its fields read.
/// `None` if the row has no evidence.
pub fn explain_row(plan: &Plan, sink: usize, row: &SinkRow) -> Option<Vec<Entry>> {
    let values = row.evidence.0.as_deref()?;
    let program = plan.columns[plan.sink_column(sink)].per_record.as_ref()?.judging();
    let mut tree = Tree { topology: &plan.topology, program, values, explained: HashSet::new() };
    let sink = &plan.topology.sinks[sink];
    let mut inputs = Vec::new();
    for term in sink.terms().take(if sink.condition.is_some() { 1 } else { usize::MAX }) {
        tree.add(term, 0, &mut inputs);
    }
    let Some(condition) = sink.condition.as_ref().filter(|term| term.is_plain()) else { return Some(inputs) };
    Some(vec![Entry {
        name: "when".into(),
        expr: Some(tree.text_of(condition)),
        value: true.into(),
        inputs,
        ..Entry::default()
    }])
}

struct Tree<'a> {
    topology: &'a Topology,
    program: &'a RecordProgram,
    /// By the program's input.
    values: &'a [Value],
    /// The nodes whose inputs are already in the tree.
    explained: HashSet<usize>,
}

impl Tree<'_> {
    fn text_of(&self, term: &Term) -> String {
        on_one_line(self.topology.text.get(term.span.clone()).unwrap_or_default())
    }

    /// Adds the term's entry, or else those of its parts.
    fn add(&mut self, term: &Term, depth: usize, entries: &mut Vec<Entry>) {
        let Some(&input) = self.program.inputs_by_place.get(&term.span) else {
            return term.children().iter().for_each(|child| self.add(child, depth, entries));
        };
        let mut entry =
            Entry { name: self.text_of(term), value: answers::json(&self.values[input]), ..Entry::default() };
        if entries.iter().any(|known| known.name == entry.name) {
            return;
        }
        if let TermKind::Node(id) = term.kind {
            let node = &self.topology.nodes[id];
            entry.expr = Some(on_one_line(&node.written));
            let is_computed_for_the_record = matches!(self.program.inputs[input], RecordInput::Step(_));
            if is_computed_for_the_record && node.expr.is_plain() && depth < MAX_DEPTH && self.explained.insert(id) {
                self.add(&node.expr, depth + 1, &mut entry.inputs);
            }
        }
        entries.push(entry);
    }
}
