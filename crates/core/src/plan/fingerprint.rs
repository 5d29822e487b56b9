//! Names for what a column computes. State is stored under them, so they are part of the stored format: they
//! depend on meaning alone, never on a node's name (outside cycles), on order in the file, or on Rust's `Debug`.

use crate::data::{Type, Value};
use crate::lang::expr::functions::{Function, PhasesFn};
use crate::lang::expr::{Literals, WindowKind};
use crate::lang::topology::{
    Field, FieldType, Grouping, KeyFormat, Level, Model, Node, Path, Side, Source, Term, TermKind, TimeFormat,
    Tolerance, Topology,
};
use petgraph::graph::{DiGraph, NodeIndex};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use xxhash_rust::xxh3::xxh3_128;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Fingerprint([u8; 16]);

impl Fingerprint {
    /// Of a column that saves no state.
    pub const NONE: Fingerprint = Fingerprint([0; 16]);

    pub fn of(parts: impl Serialize) -> Fingerprint {
        Fingerprint(xxh3_128(&postcard::to_stdvec(&parts).expect("plain data")).to_le_bytes())
    }

    /// That of the column which sums up one task's members for this one.
    pub fn of_partial(self) -> Fingerprint {
        Fingerprint::of(("partial", self))
    }

    pub fn of_set(members: impl Iterator<Item = Fingerprint>) -> Fingerprint {
        let mut members: Vec<_> = members.collect();
        members.sort_unstable();
        Fingerprint::of(members)
    }
}

pub fn type_name(ty: Type) -> &'static str {
    match ty {
        Type::Number | Type::Id => "number",
        Type::Bool => "bool",
        Type::Text => "text",
        Type::List(_) => "list",
    }
}

pub fn model_parts(model: &Model) -> (bool, bool, f64) {
    match model.tolerance {
        Tolerance::Absolute(amount) => (model.is_linear, false, amount),
        Tolerance::Relative(share) => (model.is_linear, true, share),
    }
}

fn time_format_name(format: &TimeFormat) -> String {
    match format {
        TimeFormat::Auto => "auto".to_string(),
        TimeFormat::Unit(power) => power.to_string(),
        TimeFormat::Pattern(pattern) => pattern.clone(),
    }
}

fn field_parts(field: &Field) -> (&'static str, String, Value) {
    let ty = if field.ty == FieldType::Time { "time" } else { type_name(field.ty.value_type()) };
    // As a float, which is what format 1 had.
    let default = if let Value::Id(id) = field.default { Value::Number(id.near) } else { field.default.clone() };
    (ty, field.path.to_string(), default)
}

pub struct Fingerprints<'a> {
    topology: &'a Topology,
    pub sources: Vec<Fingerprint>,
    /// By source and field: the expressions of the computed ones.
    computed: HashMap<(usize, usize), Fingerprint>,
    pub nodes: Vec<Fingerprint>,
}

impl<'a> Fingerprints<'a> {
    pub fn new(topology: &'a Topology) -> Self {
        let sources = vec![Fingerprint::default(); topology.sources.len()];
        let nodes = topology.nodes.iter().map(|node| Fingerprint::of(("in a cycle", &node.name))).collect();
        let mut this = Self { topology, sources, computed: HashMap::new(), nodes };
        for (id, source) in topology.sources.iter().enumerate() {
            for &field in &source.computed_order {
                let print = source.fields[field].expr.as_ref().map(|expr| this.term(expr));
                this.computed.extend(print.map(|print| ((id, field), print)));
            }
        }
        this.sources = topology.sources.iter().enumerate().map(|(id, source)| this.source(id, source)).collect();

        let mut reads = DiGraph::<(), ()>::new();
        for _ in &topology.nodes {
            reads.add_node(());
        }
        for (id, node) in topology.nodes.iter().enumerate() {
            for term in node.terms().flat_map(Term::walk) {
                if let TermKind::Node(read) = term.kind {
                    reads.add_edge(NodeIndex::new(id), NodeIndex::new(read), ());
                }
            }
        }
        for members in petgraph::algo::kosaraju_scc(&reads) {
            let own = |id: &NodeIndex| this.node(&topology.nodes[id.index()]);
            if members.len() == 1 && !reads.contains_edge(members[0], members[0]) {
                this.nodes[members[0].index()] = own(&members[0]);
                continue;
            }
            let cycle =
                Fingerprint::of_set(members.iter().map(|id| Fingerprint::of((this.nodes[id.index()], own(id)))));
            for id in members {
                this.nodes[id.index()] = Fingerprint::of((cycle, this.nodes[id.index()]));
            }
        }
        this
    }

    /// Leaves out the settings that only decide when phases close, so that they can be tuned at any time.
    fn source(&self, id: usize, source: &Source) -> Fingerprint {
        let key: Vec<_> = source.key.iter().map(|(name, path)| (name, path.to_string())).collect();
        let time_format = time_format_name(&source.time_format);
        let time = (source.time.as_ref().map(ToString::to_string), time_format, source.timezone.iana_name());
        let filters = [&source.filter, &source.delete_when].map(|term| term.as_ref().map(|term| self.term(term)));
        let windows =
            [source.stale_after, source.forget_after].map(|window| window.map(|w| self.topology.phase.count(w)));
        let print = Fingerprint::of((
            "source",
            &source.name,
            source.topics.to_string(),
            self.topology.phase.0,
            key,
            time,
            filters,
            windows,
        ));
        // These count only where they are set, so that the state of format 1 keeps its names.
        let is_key_plain = source.key_format == KeyFormat::Text || source.key_format.format().is_some();
        let reading = (&source.unnest, &source.columns, (!is_key_plain).then(|| source.key_format.name()));
        let print = if reading == (&None, &Vec::new(), None) { print } else { Fingerprint::of((print, reading)) };
        let computed_key = source.key.iter().filter_map(|(_, path)| match path {
            Path::Computed(name) => Some(self.field(id, source.field_named(name)?)),
            _ => None,
        });
        computed_key.fold(print, |print, field| Fingerprint::of(("computed key", print, field)))
    }

    fn node(&self, node: &Node) -> Fingerprint {
        let mut print = self.term(&node.expr);
        if let Some(iteration) = &node.iteration {
            print = Fingerprint::of((
                "loop",
                print,
                self.term(&iteration.start),
                iteration.max_rounds,
                iteration.precision,
            ));
        }
        node.model.map_or(print, |model| Fingerprint::of(("model", print, model_parts(&model))))
    }

    pub fn field(&self, source: usize, field: usize) -> Fingerprint {
        let settings = &self.topology.sources[source].fields[field];
        let (ty, path, default) = field_parts(settings);
        let print = match self.computed.get(&(source, field)) {
            Some(expr) => Fingerprint::of(("computed field", self.sources[source], ty, expr, default)),
            None => Fingerprint::of(("field", self.sources[source], (ty, path, default))),
        };
        // Not `invalid`, which changes no value that was taken.
        match (settings.scale, settings.time_format.as_ref().map(time_format_name)) {
            (None, None) => print,
            reading => Fingerprint::of((print, reading)),
        }
    }

    pub fn level(&self, level: Level) -> Fingerprint {
        Fingerprint::of((self.topology.names(level).collect::<Vec<_>>(), self.topology.phase.0))
    }

    pub fn grouping(&self, grouping: &Grouping) -> Fingerprint {
        let side = |side: &Side| match *side {
            Side::Key(key) => self.level(Level::of([key])),
            Side::Field { source, field } => self.field(source, field),
            Side::Text(ref text) => Fingerprint::of(("text", text)),
        };
        Fingerprint::of((
            self.level(grouping.from),
            self.level(grouping.to),
            grouping.sides.iter().map(side).collect::<Vec<_>>(),
        ))
    }

    fn call(&self, function: &Function, terms: &[Term], args: Vec<Fingerprint>, literals: &Literals) -> Fingerprint {
        let Literals { window, window_kind, number, texts, sources, .. } = literals;
        let window = window.map(|w| if function.is(PhasesFn::Ewma) { w.0 } else { self.topology.phase.count(w) });
        let print = Fingerprint::of(("call", function.name, args, window, number, texts.first()));
        // The rest counts only where it says more, so that the state of format 1 keeps its names.
        let names_own_source = |(term, &source): (&Term, &usize)| term.first_source() == Some(source);
        if *window_kind == WindowKind::Sliding && texts.len() <= 1 && terms.iter().zip(sources).all(names_own_source) {
            return print;
        }
        let sources: Vec<_> = sources.iter().map(|&source| self.sources[source]).collect();
        Fingerprint::of((print, window_kind, texts, sources))
    }

    pub fn term(&self, term: &Term) -> Fingerprint {
        let args: Vec<_> = term.children().iter().map(|child| self.term(child)).collect();
        match &term.kind {
            TermKind::Literal(value) => Fingerprint::of(("literal", value, type_name(term.ty), self.level(term.level))),
            TermKind::Field { source, field } => self.field(*source, *field),
            TermKind::Key(_) => Fingerprint::of(("key", self.level(term.level))),
            TermKind::Node(id) => self.nodes[*id],
            TermKind::Records(source) => Fingerprint::of(("records", self.sources[*source])),
            TermKind::Time(source) => Fingerprint::of(("time", self.sources[*source])),
            TermKind::Call { function, args: terms, literals } => self.call(function, terms, args, literals),
            TermKind::Top { k, grouping, .. } => Fingerprint::of(("top", args, k, self.grouping(grouping))),
            TermKind::By { function, grouping, .. } => {
                Fingerprint::of(("by", function.name, args, self.grouping(grouping)))
            }
            TermKind::At { grouping, .. } => Fingerprint::of(("at", args, self.grouping(grouping))),
        }
    }
}
