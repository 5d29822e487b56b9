//! The graph as its author wrote it: which named nodes read each node and each field.

use crate::lang::topology::{Read, Topology, reads};

#[derive(Debug, Default)]
pub struct Edges {
    pub node_readers: Vec<Vec<usize>>,
    /// By source and field.
    pub field_readers: Vec<Vec<Vec<usize>>>,
}

impl Edges {
    pub fn new(topology: &Topology) -> Self {
        let mut edges = Self {
            node_readers: vec![Vec::new(); topology.nodes.len()],
            field_readers: topology.sources.iter().map(|source| vec![Vec::new(); source.fields.len()]).collect(),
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
