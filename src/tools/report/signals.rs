//! Decides which timelines a report has, and makes the extra sinks that give their values.

use super::series::Series;
use inphase_core::data::Type;
use inphase_core::lang::topology::{Format, Framing, Level, Sink, Term, TermKind, Topology, Trigger};
use std::collections::{HashMap, HashSet};
use std::ops::Range;

/// Of the parts without a name, in all. Each is one more sink to compute.
const MAX_PARTS: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Sink(usize),
    Nodes,
    Fields,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// A value that holds until the next.
    Steps,
    /// A value for each record.
    Marks,
    /// Whether an alert is firing.
    Alert,
}

/// One timeline.
pub struct Signal {
    pub section: Section,
    /// Empty for a part of an expression.
    pub name: String,
    pub expression: String,
    /// How far it lies within the expression above it.
    pub depth: usize,
    pub level: Level,
    pub style: Style,
    pub by_key: HashMap<String, Series>,
}

/// The first signals are the sinks' own records, by sink.
#[derive(Default)]
pub struct Signals {
    pub signals: Vec<Signal>,
    /// Each with the signals that its fields give.
    pub probes: Vec<(Sink, Range<usize>)>,
    /// Whether some parts of expressions are left out.
    pub is_cut: bool,
    parts: usize,
}

/// A sink that writes whenever the term changes.
pub fn probe(index: usize, term: Term) -> Sink {
    Sink {
        name: format!("\0{index}"),
        topic: String::new(),
        format: Format::Json,
        key_format: Format::Json,
        framing: Framing::Bare,
        level: term.level,
        trigger: Trigger::Change,
        each: None,
        condition: None,
        fields: vec![(String::new(), term)],
        has_severity: false,
        tombstones: true,
        span: 0..0,
    }
}

fn text_of(topology: &Topology, term: &Term) -> String {
    topology.text.get(term.span.clone()).unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
}

fn operator(term: &Term) -> Option<&'static str> {
    if let TermKind::Call { function, .. } = &term.kind { Some(function.name) } else { None }
}

/// Adds the parts within a term that have no timeline under a name, each with its depth.
fn find_parts<'t>(term: &'t Term, is_by_record: bool, depth: usize, parts: &mut Vec<(&'t Term, usize)>) {
    // What is inside the others is computed for other rows or records than the one that is shown.
    let is_over_phases = matches!(term.kind, TermKind::Call { .. }) && term.running_source().is_none();
    if !(term.is_plain() || (is_over_phases && !is_by_record)) {
        return;
    }
    for child in term.children() {
        let is_named = matches!(child.kind, TermKind::Node(_) | TermKind::Field { .. });
        let has_no_values = matches!(child.kind, TermKind::Key(_) | TermKind::Records(_)) || child.is_constant();
        // `a and b and c` is one list to a reader, and so is a sum.
        let is_same_chain =
            operator(child) == operator(term) && matches!(operator(term), Some("and" | "or" | "+" | "*"));
        // A name's own timeline is by phase, and does not show its value for each record.
        let is_shown =
            !(has_no_values || is_same_chain || matches!(child.ty, Type::List(_))) && (is_by_record || !is_named);
        if is_shown {
            parts.push((child, depth));
        }
        find_parts(child, is_by_record, depth + usize::from(is_shown), parts);
    }
}

impl Signals {
    pub fn of(topology: &Topology) -> Self {
        let mut all = Self::default();
        for (id, sink) in topology.sinks.iter().enumerate() {
            let (name, style) =
                if sink.trigger == Trigger::Alert { ("firing", Style::Alert) } else { ("written", Style::Marks) };
            all.add(Section::Sink(id), (name.into(), String::new()), 0, sink.level, style);
        }
        for (id, sink) in topology.sinks.iter().enumerate() {
            all.follow_condition(topology, id, sink);
        }
        for (id, node) in topology.nodes.iter().enumerate() {
            let term = Term { kind: TermKind::Node(id), ty: node.ty, level: node.level, span: 0..0 };
            all.follow(Section::Nodes, (node.name.clone(), node.written.clone()), 0, term);
            // A loop's parts have a value in each round, and none for the phase.
            if node.iteration.is_none() {
                all.follow_parts(topology, Section::Nodes, &node.expr);
            }
        }
        for (source, settings) in topology.sources.iter().enumerate() {
            for (field, declared) in settings.fields.iter().enumerate() {
                let kind = TermKind::Field { source, field };
                let term = Term { kind, ty: declared.ty.value_type(), level: settings.level, span: 0..0 };
                all.follow(Section::Fields, (format!("{}.{}", settings.name, declared.name), String::new()), 0, term);
            }
        }
        all
    }

    fn add(
        &mut self,
        section: Section,
        (name, expression): (String, String),
        depth: usize,
        level: Level,
        style: Style,
    ) {
        self.signals.push(Signal { section, name, expression, depth, level, style, by_key: HashMap::new() });
    }

    fn follow(&mut self, section: Section, label: (String, String), depth: usize, term: Term) {
        let index = self.signals.len();
        self.add(section, label, depth, term.level, Style::Steps);
        self.probes.push((probe(index, term), index..index + 1));
    }

    fn follow_parts(&mut self, topology: &Topology, section: Section, term: &Term) {
        for (part, text, depth) in self.parts_of(topology, term, false) {
            self.follow(section, (String::new(), text), depth, part.clone());
        }
    }

    fn follow_condition(&mut self, topology: &Topology, id: usize, sink: &Sink) {
        let Some(condition) = &sink.condition else { return };
        let section = Section::Sink(id);
        let label = ("condition".into(), text_of(topology, condition));
        if sink.each.is_none() {
            self.follow(section, label, 0, condition.clone());
            return self.follow_parts(topology, section, condition);
        }
        // The same sink without its condition writes every record, with these as its fields.
        let first = self.signals.len();
        let mut fields = vec![(String::new(), condition.clone())];
        self.add(section, label, 0, sink.level, Style::Marks);
        for (part, text, depth) in self.parts_of(topology, condition, true) {
            fields.push((String::new(), part.clone()));
            self.add(section, (String::new(), text), depth, sink.level, Style::Marks);
        }
        let probe = Sink { name: format!("\0{first}"), condition: None, fields, ..sink.clone() };
        self.probes.push((probe, first..self.signals.len()));
    }

    /// Each once, with its text and its depth.
    fn parts_of<'t>(
        &mut self,
        topology: &Topology,
        term: &'t Term,
        is_by_record: bool,
    ) -> Vec<(&'t Term, String, usize)> {
        let mut parts = Vec::new();
        find_parts(term, is_by_record, 1, &mut parts);
        let mut seen = HashSet::new();
        let with_text = parts.into_iter().map(|(part, depth)| (part, text_of(topology, part), depth));
        let mut distinct = with_text.filter(|(_, text, _)| seen.insert(text.clone()));
        let taken: Vec<_> = distinct.by_ref().take(MAX_PARTS - self.parts).collect();
        self.parts += taken.len();
        self.is_cut |= distinct.next().is_some();
        taken
    }
}
