//! The graph as its author wrote it: which named nodes read each node and each field.

use super::{Column, Op, SourceColumn};
use crate::lang::topology::{Read, Topology, reads};
use std::collections::BTreeSet;

#[derive(Debug, Default)]
pub struct Edges {
    pub node_readers: Vec<Vec<usize>>,
    /// By source and field.
    pub field_readers: Vec<Vec<Vec<usize>>>,
    /// The sources, other than tables, of which some sink depends on the fields of only each phase's last record.
    pub sampled_sources: BTreeSet<usize>,
}

impl Edges {
    pub fn new(topology: &Topology, columns: &[Column]) -> Self {
        let mut edges = Self {
            node_readers: vec![Vec::new(); topology.nodes.len()],
            field_readers: topology.sources.iter().map(|source| vec![Vec::new(); source.fields.len()]).collect(),
            sampled_sources: sampled_sources(topology, columns),
        };
        for (reader, node) in topology.nodes.iter().enumerate() {
            for read in reads(node.terms()) {
                match read {
                    Read::Node(id) => edges.node_readers[id].push(reader),
                    Read::Field { source, field } => edges.field_readers[source][field].push(reader),
                    Read::Records(_) => {}
                }
            }
        }
        edges
    }
}

fn sampled_sources(topology: &Topology, columns: &[Column]) -> BTreeSet<usize> {
    let mut stack: Vec<_> = (0..columns.len()).filter(|&id| matches!(columns[id].op, Op::Sink(_))).collect();
    let mut is_visited = vec![false; columns.len()];
    let mut sources = BTreeSet::new();
    while let Some(id) = stack.pop() {
        let column = &columns[id];
        match &column.op {
            _ if std::mem::replace(&mut is_visited[id], true) => {}
            &Op::Source(SourceColumn::Field { source, .. }) => _ = sources.insert(source),
            Op::Source(SourceColumn::Link(link)) => sources.extend(link.side_sources()),
            // It has the last record's value as an input, and sees the others too.
            Op::Timed { function, .. } if function.can_see_records() && column.per_record.is_some() => {}
            _ => stack.extend(&column.inputs),
        }
    }
    sources.retain(|&source| !topology.sources[source].is_table);
    sources
}
