//! Terms to columns. Plain functions fuse into one program, a coarser operand is gathered to its reader's
//! level, and terms with one fingerprint share one column.

use super::fingerprint::{Fingerprints, model_parts};
use super::per_record::Sight;
use super::{
    Author, Column, ColumnId, Fingerprint, Loop, ModelView, NodeColumns, Op, PerRecord, Portion, SourceColumn,
};
use crate::data::Array;
use crate::lang::expr::functions::{Family, Function, RecordsFn};
use crate::lang::expr::{Literals, Program, WindowKind};
use crate::lang::topology::{Each, Grouping, Level, Model, Node, Term, TermKind, Tolerance, Topology, Trigger};
use std::collections::{BTreeSet, HashMap, HashSet};

pub struct Lowered {
    pub columns: Vec<Column>,
    pub node_columns: Vec<NodeColumns>,
    pub field_columns: Vec<Vec<ColumnId>>,
    pub source_fingerprints: Vec<Fingerprint>,
    pub ordered_sources: BTreeSet<usize>,
    pub authors: Vec<Author>,
}

pub(super) struct Lowering<'a> {
    pub topology: &'a Topology,
    unfused: &'a BTreeSet<Fingerprint>,
    prints: Fingerprints<'a>,
    pub columns: Vec<Column>,
    by_fingerprint: HashMap<Fingerprint, ColumnId>,
    source_columns: HashMap<(SourceColumn, Level), ColumnId>,
    nodes: Vec<Option<NodeColumns>>,
    /// By node: its place in the topology's order.
    pub node_ranks: Vec<usize>,
    /// By node, for those that can be computed for a record.
    pub sights: Vec<Option<Sight>>,
    /// Those whose records some column needs in order.
    pub ordered_sources: BTreeSet<usize>,
    /// `prev` and `delay` get their argument last of all, since it may be a node that is still to come.
    delays: Vec<(ColumnId, Term)>,
}

pub fn lower(topology: &Topology, unfused: &BTreeSet<Fingerprint>) -> Lowered {
    let mut lowering = Lowering {
        topology,
        unfused,
        prints: Fingerprints::new(topology),
        columns: Vec::new(),
        by_fingerprint: HashMap::new(),
        source_columns: HashMap::new(),
        nodes: vec![None; topology.nodes.len()],
        node_ranks: vec![0; topology.nodes.len()],
        sights: vec![None; topology.nodes.len()],
        ordered_sources: BTreeSet::new(),
        delays: Vec::new(),
    };
    for (rank, &id) in topology.node_order.iter().enumerate() {
        let node = &topology.nodes[id];
        lowering.node_ranks[id] = rank;
        lowering.sights[id] = node.is_transparent().then(|| lowering.sight(&node.expr));
    }
    let mut field_columns = Vec::new();
    for (source, settings) in topology.sources.iter().enumerate() {
        lowering.rows(settings.level);
        let fields = (0..settings.fields.len())
            .map(|field| lowering.source_column(SourceColumn::Field { source, field }, settings.level));
        field_columns.push(fields.collect());
    }
    for grouping in &topology.groupings {
        lowering.link(grouping);
    }
    let mut authors = vec![Author::Sources; lowering.columns.len()];
    for &id in &topology.node_order {
        lowering.node(id);
        authors.resize(lowering.columns.len(), Author::Node(id));
    }
    for id in 0..topology.sinks.len() {
        lowering.sink(id);
        authors.resize(lowering.columns.len(), Author::Sink(id));
    }
    while let Some((delay, argument)) = lowering.delays.pop() {
        let input = lowering.column(&argument, argument.level);
        lowering.columns[delay].inputs.push(input);
        authors.resize(lowering.columns.len(), authors[delay]);
    }
    let node_columns = lowering.nodes.into_iter().flatten().collect();
    Lowered {
        columns: lowering.columns,
        node_columns,
        field_columns,
        source_fingerprints: lowering.prints.sources,
        ordered_sources: lowering.ordered_sources,
        authors,
    }
}

impl Lowering<'_> {
    pub fn push(
        &mut self,
        op: Op,
        level: Level,
        empty: Array,
        inputs: Vec<ColumnId>,
        fingerprint: Fingerprint,
    ) -> ColumnId {
        *self.by_fingerprint.entry(fingerprint).or_insert_with(|| {
            self.columns.push(Column { op, level, empty, inputs, fingerprint, per_record: None });
            self.columns.len() - 1
        })
    }

    pub fn source_column(&mut self, kind: SourceColumn, level: Level) -> ColumnId {
        if let Some(&id) = self.source_columns.get(&(kind.clone(), level)) {
            return id;
        }
        let (empty, print) = match &kind {
            SourceColumn::Rows => (Array::Text(Vec::new()), Fingerprint::of("rows")),
            SourceColumn::KeyPart(key) => {
                (Array::Text(Vec::new()), Fingerprint::of(("key part", &self.topology.key_names[*key])))
            }
            &SourceColumn::Field { source, field } => (
                Array::new(self.topology.sources[source].fields[field].ty.value_type()),
                self.prints.field(source, field),
            ),
            SourceColumn::Records(source) => {
                (Array::default(), Fingerprint::of(("arrivals", self.prints.sources[*source])))
            }
            SourceColumn::Link(grouping) => (Array::Link(Vec::new()), self.prints.grouping(grouping)),
            SourceColumn::Time(source) => (Array::default(), Fingerprint::of(("time", self.prints.sources[*source]))),
            SourceColumn::RecordLink(source, grouping) => {
                let print =
                    Fingerprint::of(("record link", self.prints.sources[*source], self.prints.grouping(grouping)));
                (Array::Link(Vec::new()), print)
            }
            SourceColumn::Import => unreachable!("only stages import"),
        };
        // Not through `push`: two fields with one path are still decoded, journalled and written apart.
        let fingerprint = Fingerprint::of((print, self.prints.level(level)));
        let op = Op::Source(kind.clone());
        self.columns.push(Column { op, level, empty, inputs: Vec::new(), fingerprint, per_record: None });
        self.source_columns.insert((kind, level), self.columns.len() - 1);
        self.columns.len() - 1
    }

    pub fn rows(&mut self, level: Level) -> ColumnId {
        self.source_column(SourceColumn::Rows, level)
    }

    fn link(&mut self, grouping: &Grouping) -> ColumnId {
        self.rows(grouping.from);
        self.rows(grouping.to);
        self.source_column(SourceColumn::Link(grouping.clone()), grouping.from)
    }

    /// The term's value for each row of `level`, which includes the term's own.
    pub fn column(&mut self, term: &Term, level: Level) -> ColumnId {
        let fingerprint = Fingerprint::of((self.prints.term(term), self.prints.level(level)));
        if let Some(&id) = self.by_fingerprint.get(&fingerprint) {
            return id;
        }
        let mut inputs = vec![self.rows(level)];
        let mut per_record = None;
        let op = match &term.kind {
            TermKind::Key(key) => return self.source_column(SourceColumn::KeyPart(*key), level),
            _ if term.level != level && !term.is_constant() => {
                inputs = vec![self.link(&Grouping::projection(level, term.level)), self.column(term, term.level)];
                Op::Gather
            }
            &TermKind::Field { source, field } => {
                return self.source_column(SourceColumn::Field { source, field }, level);
            }
            &TermKind::Time(source) => return self.source_column(SourceColumn::Time(source), level),
            TermKind::Node(id) => return self.nodes[*id].expect("nodes are lowered in order").seen,
            TermKind::Call { function, args, literals } if !term.is_plain() => {
                if let [Term { kind: TermKind::Node(id), .. }] = args[..]
                    && let Some(view) = ModelView::shown_by(function)
                {
                    return self.model(id, view);
                }
                if function.is_delay() {
                    self.delays.push((self.columns.len(), args[0].clone()));
                }
                if let Family::OverRecords(function) = function.family {
                    per_record = Some(self.over_records(function, args, literals, &mut inputs));
                } else if !function.is_delay() {
                    inputs.extend(args.iter().map(|arg| self.column(arg, level)));
                    per_record = self.between_phases(function, args, &mut inputs);
                }
                Op::Timed { function, literals: Literals::clone(literals) }
            }
            TermKind::By { function, args, grouping } => {
                inputs.push(self.link(grouping));
                inputs.extend(args.iter().map(|arg| self.column(arg, grouping.from)));
                Op::Aggregate(function, Portion::Whole)
            }
            TermKind::Top { operand, k, grouping } => {
                inputs.extend([self.link(grouping), self.column(operand, level)]);
                Op::Top(*k)
            }
            TermKind::At { operand, grouping } => {
                inputs = vec![self.link(grouping), self.column(operand, grouping.to)];
                Op::Gather
            }
            _ => Op::Plain(self.program(term, level, &mut inputs)),
        };
        let id = self.push(op, level, Array::new(term.ty), inputs, fingerprint);
        self.columns[id].per_record = per_record;
        id
    }

    fn over_records(
        &mut self,
        function: RecordsFn,
        args: &[Term],
        literals: &Literals,
        inputs: &mut Vec<ColumnId>,
    ) -> PerRecord {
        use RecordsFn::{Before, Collect, First, Last, Sequence};
        let needs_order = matches!(function, Before | First | Last | Collect | Sequence)
            || matches!(literals.window_kind, WindowKind::Since | WindowKind::Records(_));
        let mut programs = Vec::new();
        for source in BTreeSet::from_iter(literals.sources.iter().copied()) {
            let own: Vec<_> =
                args.iter().zip(&literals.sources).filter(|(_, of)| **of == source).map(|(arg, _)| arg).collect();
            programs.push(self.record_program(&own, &[source], inputs));
            self.ordered_sources.extend(needs_order.then_some(source));
        }
        PerRecord { programs, running_for: None, fingerprint: Fingerprint::NONE }
    }

    /// For a function over phases that also sees the values which its argument has between two phases' ends.
    fn between_phases(&mut self, function: &Function, args: &[Term], inputs: &mut Vec<ColumnId>) -> Option<PerRecord> {
        let argument = args.first().filter(|_| function.can_see_records())?;
        let source = self.source_of_fields(argument)?;
        self.ordered_sources.insert(source);
        let programs = vec![self.record_program(&[argument], &[source], inputs)];
        Some(PerRecord { programs, running_for: None, fingerprint: Fingerprint::NONE })
    }

    fn program(&mut self, root: &Term, level: Level, inputs: &mut Vec<ColumnId>) -> Program {
        let mut program = Program::default();
        root.compile(&mut program, &mut |term| {
            // A coarser part is computed once for its own row rather than once for each of ours.
            let can_fuse = term.is_plain() && (term.level == level || term.is_constant());
            let is_source_name = matches!(term.kind, TermKind::Records(_));
            if is_source_name || (can_fuse && (std::ptr::eq(term, root) || !self.is_unfused(term))) {
                return None;
            }
            let column = self.column(term, level);
            Some(inputs.iter().position(|&input| input == column).unwrap_or_else(|| {
                inputs.push(column);
                inputs.len() - 1
            }))
        });
        program
    }

    fn is_unfused(&self, term: &Term) -> bool {
        !self.unfused.is_empty() && self.unfused.contains(&self.prints.term(term))
    }

    fn node(&mut self, id: usize) {
        let node = &self.topology.nodes[id];
        let result =
            if node.iteration.is_some() { self.iterate(id, node) } else { self.column(&node.expr, node.level) };
        self.nodes[id] = Some(NodeColumns { result, seen: result });
        if node.model.is_some() {
            self.nodes[id] = Some(NodeColumns { result, seen: self.model(id, ModelView::Value) });
        }
    }

    fn model(&mut self, id: usize, view: ModelView) -> ColumnId {
        const EXACT: Model = Model { tolerance: Tolerance::Absolute(0.0), is_linear: false };
        let node = &self.topology.nodes[id];
        let result = self.nodes[id].expect("nodes are lowered in order").result;
        let model = node.model.unwrap_or(EXACT);
        let (name, empty) = match view {
            ModelView::Value => ("model", Array::Number(Vec::new())),
            ModelView::Sent => ("sent", Array::Bool(Vec::new())),
            ModelView::Trend => ("trend", Array::Number(Vec::new())),
        };
        let fingerprint = Fingerprint::of((name, self.columns[result].fingerprint, model_parts(&model)));
        let inputs = vec![self.rows(node.level), result];
        self.push(Op::Model { model, view }, node.level, empty, inputs, fingerprint)
    }

    fn iterate(&mut self, id: usize, node: &Node) -> ColumnId {
        let iteration = node.iteration.as_ref().expect("a loop");
        let level = node.level;
        let empty = Array::new(node.ty);
        let outside = self.prints.nodes[id];
        let mut inputs = vec![self.rows(level), self.column(&iteration.start, level)];

        // Inside, the node's name means the previous round, so it must share nothing with its uses outside.
        self.prints.nodes[id] = Fingerprint::of(("round", outside, &node.name));
        let value = self.push(Op::LoopValue, level, empty.clone(), Vec::new(), self.prints.nodes[id]);
        self.nodes[id] = Some(NodeColumns { result: value, seen: value });
        let result = self.column(&node.expr, level);
        self.prints.nodes[id] = outside;

        let mut inside = HashSet::from([value]);
        let mut body = Vec::new();
        for column in value + 1..self.columns.len() {
            if self.columns[column].inputs.iter().any(|input| inside.contains(input)) {
                inside.insert(column);
                body.push(column);
            }
        }
        for &read in body.iter().flat_map(|&column| &self.columns[column].inputs).chain([&result]) {
            if !inside.contains(&read) && !inputs.contains(&read) {
                inputs.push(read);
            }
        }
        let op =
            Op::Loop(Loop { value, body, result, max_rounds: iteration.max_rounds, precision: iteration.precision });
        self.push(op, level, empty, inputs, Fingerprint::of(("loop", self.columns[value].fingerprint)))
    }

    fn sink(&mut self, id: usize) {
        let sink = &self.topology.sinks[id];
        if let Some(each) = sink.each {
            return self.each_sink(id, each);
        }
        let mut inputs = vec![self.rows(sink.level)];
        inputs.extend(sink.terms().map(|term| self.column(term, sink.level)));
        // A sink's state is which rows it has announced, which stays true when its expressions change.
        let names: Vec<_> = self.topology.names(sink.level).collect();
        let identity = ("sink", &sink.name, &sink.topic, sink.trigger == Trigger::Alert, names);
        self.push(Op::Sink(id), sink.level, Array::default(), inputs, Fingerprint::of(identity));
    }

    fn each_sink(&mut self, id: usize, each: Each) {
        let sink = &self.topology.sinks[id];
        let mut inputs = vec![self.rows(sink.level)];
        let parts: [Vec<&Term>; 2] =
            [sink.condition.iter().collect(), sink.fields.iter().map(|(_, term)| term).collect()];
        let programs = parts.iter().map(|terms| self.record_program(terms, each.sources(), &mut inputs)).collect();
        let prints = parts.map(|terms| terms.into_iter().map(|term| self.prints.term(term)).collect::<Vec<_>>());
        self.ordered_sources.extend(each.sources());

        // Only a sink of pairs has state: the records that wait for partners, with all their fields.
        let kept = match each {
            Each::Record(_) => None,
            Each::Pair { sources, within } => {
                let fields = |source: usize| {
                    let fields = 0..self.topology.sources[source].fields.len();
                    fields.map(|field| self.prints.field(source, field)).collect::<Vec<_>>()
                };
                Some((sources.map(fields), within))
            }
        };
        let sources: Vec<_> = each.sources().iter().map(|&source| self.prints.sources[source]).collect();
        let identity = Fingerprint::of(("each", &sink.name, &sink.topic, sources, kept));
        let column = self.push(Op::Sink(id), sink.level, Array::default(), inputs, identity);
        self.columns[column].per_record =
            Some(PerRecord { programs, running_for: None, fingerprint: Fingerprint::of(prints) });
    }
}
