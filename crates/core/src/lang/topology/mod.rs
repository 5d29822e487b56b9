//! TOML to a checked topology: every name resolved, every type and level known, or else diagnostics.

mod call;
mod check;
mod computed;
mod diagnostics;
mod document;
mod field;
mod ids;
mod json_schema;
mod level;
mod literal;
mod node;
mod order;
mod path;
mod reads;
mod record_sources;
mod record_warnings;
mod settings;
mod sink;
mod source;
mod term;
#[cfg(test)]
mod tests;
mod topics;
mod warnings;

pub use diagnostics::Diagnostics;
pub use document::topic_name_fault;
pub use field::{Field, FieldType, MAX_SCALE};
pub use json_schema::json_schema;
pub use level::{KeyId, Level};
pub use node::{Model, Node, Tolerance};
pub use path::Path;
pub use reads::{Read, reads};
pub use sink::{Each, Framing, Sink, Trigger};
pub use source::{Format, IdleAfter, KeyFormat, LatePolicy, SchemaFile, Source, TimeFormat};
pub use term::{Grouping, Side, Term, TermKind};
pub use topics::Topics;

use super::expr::Fault;
use crate::data::{PhaseLength, duration};
use check::{Checker, Names};
use document::Document;
use std::collections::BTreeSet;

pub const MAX_BYTES: usize = 16 << 20;
pub const MAX_NODES: usize = 100_000;

#[derive(Debug, Clone)]
pub struct Topology {
    /// The file as it was written.
    pub text: String,
    pub name: String,
    pub phase: PhaseLength,
    /// In byte order, so that a level lists its names in the order that sink records are sorted by.
    pub key_names: Vec<String>,
    /// Sorted by name, like the sinks, so that their numbers do not depend on the file's layout.
    pub sources: Vec<Source>,
    pub nodes: Vec<Node>,
    /// The nodes in an order in which each follows those that it reads within a phase.
    pub node_order: Vec<usize>,
    /// Every `by`, since each creates rows whether or not anything reads it.
    pub groupings: Vec<Grouping>,
    pub sinks: Vec<Sink>,
}

impl Topology {
    /// There is a topology exactly when the diagnostics hold no error.
    pub fn load(text: &str) -> (Option<Topology>, Diagnostics) {
        let mut diagnostics = Diagnostics::default();
        let mut topology = read(text, &mut diagnostics).filter(|_| diagnostics.errors.is_empty());
        if let Some(topology) = &mut topology {
            topics::exclude_own(topology);
            diagnostics.warnings = warnings::find(topology);
            ids::mark(topology);
        }
        (topology, diagnostics)
    }

    pub fn names(&self, level: Level) -> impl Iterator<Item = &str> {
        level.keys().map(|key| self.key_names[key].as_str())
    }

    pub fn show_level(&self, level: Level) -> String {
        level.show(&self.key_names)
    }

    /// The expressions of all nodes and sinks.
    pub fn graph_terms(&self) -> impl Iterator<Item = &Term> {
        self.nodes.iter().flat_map(Node::terms).chain(self.sinks.iter().flat_map(Sink::terms))
    }

    /// Whether the source's records can make the first phase. A table's only can if there is nothing else.
    pub fn starts_phases(&self, source: usize) -> bool {
        !self.sources[source].is_table || self.sources.iter().all(|source| source.is_table)
    }

    /// The topics that sources name, each once. A pattern names none.
    pub fn named_topics(&self) -> Vec<&str> {
        let named = self.sources.iter().flat_map(|source| source.topics.named());
        named.map(String::as_str).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn has_topic_pattern(&self) -> bool {
        self.sources.iter().any(|source| source.topics.named().is_empty())
    }

    /// Each with its number.
    pub fn sources_of<'t>(&'t self, topic: &'t str) -> impl Iterator<Item = (usize, &'t Source)> {
        self.sources.iter().enumerate().filter(move |(_, source)| source.topics.contains(topic))
    }

    pub fn reads(&self, topic: &str) -> bool {
        self.sources_of(topic).next().is_some()
    }

    #[cfg(test)]
    pub fn valid(text: &str) -> Topology {
        let (topology, diagnostics) = Topology::load(text);
        topology.unwrap_or_else(|| panic!("{}", diagnostics.render("topology.toml", text, false)))
    }
}

fn read(text: &str, diagnostics: &mut Diagnostics) -> Option<Topology> {
    if text.len() > MAX_BYTES {
        diagnostics.errors.push(Fault::new(0..0, format!("the file is over the limit of {} MiB", MAX_BYTES >> 20)));
        return None;
    }
    let mut document = Document { text, faults: &mut diagnostics.errors };
    let root = document.parse()?;
    let root = document.table(root.root(), "a topology", settings::TOPOLOGY)?;
    let name = document.required(&root, "name", "name = \"plant-watch\"").and_then(|item| document.topic_name(item));
    let phase = document
        .required(&root, "phase", "phase = \"1s\"")
        .and_then(|item| document.parsed(item, duration::HOW_TO_WRITE, PhaseLength::parse));

    let mut sources = document.section(&root, "sources", true, source::declare);
    let nodes = document.section(&root, "nodes", false, node::declare);
    let mut sinks = document.section(&root, "sinks", true, sink::declare);
    sources.sort_by(|a, b| a.source.name.cmp(&b.source.name));
    sinks.sort_by(|a, b| a.name.cmp(&b.name));

    let names = Names::collect(&mut sources, &nodes, &sinks, &mut diagnostics.errors)?;
    computed::check_fields(&names, &mut sources, &mut diagnostics.errors);
    let phase_or_any = phase.unwrap_or(PhaseLength(crate::data::Nanos(1)));
    let mut checker = Checker::new(&names, &sources, nodes.len(), phase_or_any);
    let filters: Vec<_> = (0..sources.len()).map(|index| checker.filters(index)).collect();
    let node_order = order::sort(&nodes, &names, &mut checker.faults);
    checker.find_node_sources(&nodes, &node_order);
    order::infer(&nodes, &node_order, &mut checker);
    let nodes = nodes.iter().map(|node| node::check(node, &mut checker)).collect();
    let sinks = sinks.iter().map(|sink| sink::check(sink, &mut checker)).collect();
    let Checker { faults, groupings, .. } = checker;
    diagnostics.errors.extend(faults);

    let sources = sources.into_iter().zip(filters);
    let sources = sources.map(|(declared, (filter, delete_when))| Source { filter, delete_when, ..declared.source });
    Some(Topology {
        text: text.into(),
        name: name?,
        phase: phase?,
        key_names: names.keys,
        sources: sources.collect(),
        nodes,
        node_order,
        groupings,
        sinks,
    })
}

/// Where a group writes the records that its sources turn away.
pub fn dead_letter_topic(group: &str) -> String {
    format!("{group}-dead-letters")
}
