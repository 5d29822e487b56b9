//! From an expression as it was written to the column that holds its values, for those who ask about them.

use super::fingerprint::Fingerprints;
use super::{ColumnId, Fingerprint, ModelView, Op, Plan, SourceColumn};
use crate::lang::topology::{Term, TermKind};
use std::collections::HashMap;

pub struct Lookup<'p> {
    plan: &'p Plan,
    prints: Fingerprints<'p>,
    columns: HashMap<Fingerprint, ColumnId>,
}

impl<'p> Lookup<'p> {
    pub fn new(plan: &'p Plan) -> Self {
        let columns = plan.vertices.iter().flatten().map(|&id| (plan.columns[id].fingerprint, id)).collect();
        Self { plan, prints: Fingerprints::new(&plan.topology), columns }
    }

    /// `None` for a key's name, for what is fused into a larger expression, and for what a loop computes in each round.
    pub fn column(&self, term: &Term) -> Option<ColumnId> {
        match &term.kind {
            TermKind::Literal(_) | TermKind::Key(_) | TermKind::Records(_) => None,
            &TermKind::Field { source, field } => Some(self.plan.field_columns[source][field]),
            &TermKind::Time(source) => self
                .plan
                .columns
                .iter()
                .position(|column| matches!(column.op, Op::Source(SourceColumn::Time(own)) if own == source)),
            &TermKind::Node(id) => Some(self.plan.node_columns[id].seen),
            TermKind::Call { function, args, .. } if let Some(shown) = ModelView::shown_by(function) => {
                let TermKind::Node(id) = args.first()?.kind else { return None };
                self.plan.columns.iter().position(|column| {
                    matches!(column.op, Op::Model { view, .. } if view == shown)
                        && column.inputs[1] == self.plan.node_columns[id].result
                })
            }
            _ => self.columns.get(&Fingerprint::of((self.prints.term(term), self.prints.level(term.level)))).copied(),
        }
    }
}

impl Plan {
    pub fn sink_column(&self, sink: usize) -> ColumnId {
        let is_its_column = |column: &super::Column| matches!(column.op, Op::Sink(id) if id == sink);
        self.columns.iter().position(is_its_column).expect("every sink has a column")
    }
}
