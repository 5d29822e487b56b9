//! Terms to programs that are computed for each record.
//!
//! Plain functions, and the nodes that only name them, fuse into their reader. What has state or reads another table is
//! a column, which gives an array over the phase's records. All else is a row's value in the phase.

use super::lower::Lowering;
use super::{ColumnId, Fingerprint, Op, SourceColumn};
use crate::data::Array;
use crate::lang::expr::{Program, Span};
use crate::lang::topology::{Grouping, Level, Side, Term, TermKind};
use smol_str::SmolStr;
use std::collections::{BTreeSet, HashMap};

#[derive(Debug, Clone)]
pub struct PerRecord {
    /// A function has one for each source that it takes, in the order of the sources. A sink has one for its condition,
    /// and one for its fields.
    pub programs: Vec<RecordProgram>,
    /// If another column reads the function's running values: the source whose records they are for.
    pub running_for: Option<usize>,
    /// Of all that the programs compute.
    pub fingerprint: Fingerprint,
}

impl PerRecord {
    /// For a sink: the program of its condition or, if it has none, of its fields.
    pub fn judging(&self) -> &RecordProgram {
        &self.programs[usize::from(self.programs[0].results.is_empty())]
    }
}

/// Computes some terms for records of one source, or for pairs.
#[derive(Debug, Clone)]
pub struct RecordProgram {
    /// Each with the index of its `Records` among the column's inputs.
    pub sources: Vec<(usize, usize)>,
    pub inputs: Vec<RecordInput>,
    /// By where a term stands in the topology's text: the index of the input that gives it.
    pub inputs_by_place: HashMap<Span, usize>,
    /// One for each node that the terms read, and last one for each term.
    pub steps: Vec<Program>,
    /// An empty array of each term's type.
    pub results: Vec<Array>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RecordInput {
    Field {
        source: usize,
        field: usize,
    },
    Time(usize),
    /// The value at this position of the record's key.
    KeyPart(usize),
    /// The result of an earlier step.
    Step(usize),
    /// The value that the column's input with this index has in the record's row.
    Row(usize),
    /// The value that the column's input with this index has for the record.
    RecordValues(usize),
    /// For a pair: the value of the input `values` in the row of the input `rows` whose key has these parts.
    Lookup {
        rows: usize,
        values: usize,
        parts: Vec<RecordInput>,
    },
    Text(SmolStr),
}

/// What a node can see of records, if it is computed for one.
#[derive(Clone, Default)]
pub(super) struct Sight {
    sources: BTreeSet<usize>,
    /// Whether it reads anything but fields and literals through plain functions.
    reads_more_than_fields: bool,
}

/// One `RecordProgram` in the making.
struct Draft<'c> {
    sources: &'c [usize],
    level: Level,
    column_inputs: &'c mut Vec<ColumnId>,
    inputs: Vec<RecordInput>,
    inputs_by_place: HashMap<Span, usize>,
    steps_of_nodes: HashMap<usize, usize>,
}

fn index_in<T: PartialEq>(all: &mut Vec<T>, item: T) -> usize {
    all.iter().position(|known| *known == item).unwrap_or_else(|| {
        all.push(item);
        all.len() - 1
    })
}

impl Lowering<'_> {
    pub(super) fn sight(&self, term: &Term) -> Sight {
        let of = |sources, reads_more_than_fields| Sight { sources, reads_more_than_fields };
        match &term.kind {
            &TermKind::Field { source, .. } | &TermKind::Records(source) | &TermKind::Time(source) => {
                of([source].into(), false)
            }
            &TermKind::Node(id) => self.sights[id].clone().unwrap_or(of(BTreeSet::new(), true)),
            TermKind::At { grouping, .. } => of(grouping.side_sources().collect(), true),
            _ if term.is_plain() => {
                let mut sight = Sight::default();
                for inner in term.children().iter().map(|child| self.sight(child)) {
                    sight.sources.extend(inner.sources);
                    sight.reads_more_than_fields |= inner.reads_more_than_fields;
                }
                sight
            }
            _ => of(term.running_source().into_iter().collect(), true),
        }
    }

    /// The source, if the term is made of only one's fields.
    pub(super) fn source_of_fields(&self, term: &Term) -> Option<usize> {
        let Sight { sources, reads_more_than_fields } = self.sight(term);
        sources.first().copied().filter(|_| sources.len() == 1 && !reads_more_than_fields)
    }

    fn sees(&self, term: &Term, sources: &[usize]) -> bool {
        let sight = self.sight(term);
        sources.iter().any(|source| sight.sources.contains(source))
    }

    /// For the records of one source, or the pairs of two. It adds what it reads to `column_inputs`.
    pub(super) fn record_program(
        &mut self,
        terms: &[&Term],
        sources: &[usize],
        column_inputs: &mut Vec<ColumnId>,
    ) -> RecordProgram {
        let topology = self.topology;
        let level = topology.sources[sources[0]].level;
        let mut with_records = Vec::new();
        for &source in sources {
            with_records
                .push((source, index_in(column_inputs, self.source_column(SourceColumn::Records(source), level))));
        }
        let mut draft = Draft {
            sources,
            level,
            column_inputs,
            inputs: Vec::new(),
            inputs_by_place: HashMap::new(),
            steps_of_nodes: HashMap::new(),
        };
        let mut steps = Vec::new();
        for node in self.fused_nodes(terms, sources) {
            steps.push(self.step(&topology.nodes[node].expr, &mut draft));
            draft.steps_of_nodes.insert(node, steps.len() - 1);
        }
        for term in terms {
            steps.push(self.step(term, &mut draft));
        }
        let results = terms.iter().map(|term| Array::new(term.ty)).collect();
        RecordProgram {
            sources: with_records,
            inputs: draft.inputs,
            inputs_by_place: draft.inputs_by_place,
            steps,
            results,
        }
    }

    /// The nodes that are computed for the records as part of these terms, each after those that it reads.
    fn fused_nodes(&self, terms: &[&Term], sources: &[usize]) -> Vec<usize> {
        let mut found = BTreeSet::new();
        let mut stack = terms.to_vec();
        while let Some(term) = stack.pop() {
            match term.kind {
                TermKind::Node(id) if self.sees(term, sources) && found.insert((self.node_ranks[id], id)) => {
                    stack.push(&self.topology.nodes[id].expr);
                }
                _ if term.is_plain() => stack.extend(term.children()),
                _ => {}
            }
        }
        found.into_iter().map(|(_, id)| id).collect()
    }

    fn step(&mut self, root: &Term, draft: &mut Draft<'_>) -> Program {
        let mut program = Program::default();
        root.compile(&mut program, &mut |term| {
            let input = self.record_input(term, draft)?;
            let index = index_in(&mut draft.inputs, input);
            draft.inputs_by_place.insert(term.span.clone(), index);
            Some(index)
        });
        program
    }

    /// `None` for what the program computes itself.
    fn record_input(&mut self, term: &Term, draft: &mut Draft<'_>) -> Option<RecordInput> {
        let is_own = |source: usize| draft.sources.contains(&source);
        Some(match (&term.kind, draft.sources) {
            (TermKind::Records(_), _) => return None,
            // What is coarser and sees no record is computed once for its own row.
            _ if term.is_plain() && (term.level == draft.level || term.is_constant()) => return None,
            (&TermKind::Field { source, field }, _) if is_own(source) => RecordInput::Field { source, field },
            (&TermKind::Time(source), _) if is_own(source) => {
                self.ordered_sources.insert(source);
                RecordInput::Time(source)
            }
            (&TermKind::Key(key), _) => RecordInput::KeyPart(draft.level.position(key)),
            (TermKind::Node(id), _) if draft.steps_of_nodes.contains_key(id) => {
                RecordInput::Step(draft.steps_of_nodes[id])
            }
            (TermKind::At { operand, grouping }, sources) if grouping.side_sources().any(is_own) => match *sources {
                [source] => self.gather(operand, source, Grouping { from: draft.level, ..grouping.clone() }, draft),
                _ => self.pair_lookup(operand, grouping, draft),
            },
            (_, &[source]) if term.running_source() == Some(source) => {
                let column = self.column(term, term.level);
                self.ordered_sources.insert(source);
                self.columns[column].per_record.as_mut().expect("a function over records").running_for = Some(source);
                RecordInput::RecordValues(index_in(draft.column_inputs, column))
            }
            (_, &[source]) if term.level != draft.level => {
                self.gather(term, source, Grouping::projection(draft.level, term.level), draft)
            }
            _ => RecordInput::Row(index_in(draft.column_inputs, self.column(term, draft.level))),
        })
    }

    /// The term's value in the row that each record names.
    fn gather(&mut self, term: &Term, source: usize, grouping: Grouping, draft: &mut Draft<'_>) -> RecordInput {
        self.rows(grouping.to);
        let values = self.column(term, grouping.to);
        let link = self.source_column(SourceColumn::RecordLink(source, grouping), draft.level);
        let print = Fingerprint::of(("for records", self.columns[link].fingerprint, self.columns[values].fingerprint));
        let column = self.push(Op::RecordGather, draft.level, Array::new(term.ty), vec![link, values], print);
        RecordInput::RecordValues(index_in(draft.column_inputs, column))
    }

    /// A pair's earlier record is no longer among the phase's, so the sink looks its rows up itself.
    fn pair_lookup(&mut self, operand: &Term, grouping: &Grouping, draft: &mut Draft<'_>) -> RecordInput {
        let rows = index_in(draft.column_inputs, self.rows(grouping.to));
        let values = index_in(draft.column_inputs, self.column(operand, grouping.to));
        let mut part = |side: &Side| match *side {
            Side::Key(key) => RecordInput::KeyPart(draft.level.position(key)),
            Side::Text(ref text) => RecordInput::Text(text.clone()),
            Side::Field { source, field } if draft.sources.contains(&source) => RecordInput::Field { source, field },
            Side::Field { source, field } => {
                let term = Term::text_field(self.topology, source, field);
                RecordInput::Row(index_in(draft.column_inputs, self.column(&term, draft.level)))
            }
        };
        RecordInput::Lookup { rows, values, parts: grouping.sides.iter().map(&mut part).collect() }
    }
}
