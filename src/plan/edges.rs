//! The graph as its author wrote it: which named nodes read each node and each field.

use crate::topology::{Side, Term, TermKind, Topology};

/// Something that an expression reads by name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Read {
    /// A source's records themselves, as in `count(source, 1m)`.
    Records(usize),
    Field {
        source: usize,
        field: usize,
    },
    Node(usize),
}

#[derive(Debug)]
pub struct Edges {
    pub node_readers: Vec<Vec<usize>>,
    /// By source and field.
    pub field_readers: Vec<Vec<Vec<usize>>>,
}

/// Each once, sources before nodes.
pub fn reads<'a>(terms: impl Iterator<Item = &'a Term>) -> Vec<Read> {
    let mut reads = Vec::new();
    for term in terms.flat_map(Term::walk) {
        match &term.kind {
            &TermKind::Node(id) => reads.push(Read::Node(id)),
            &TermKind::Records(source) => reads.push(Read::Records(source)),
            &TermKind::Field { source, field } => reads.push(Read::Field { source, field }),
            TermKind::By { grouping, .. } | TermKind::At { grouping, .. } => {
                for side in &grouping.sides {
                    if let &Side::Field { source, field } = side {
                        reads.push(Read::Field { source, field });
                    }
                }
            }
            _ => {}
        }
    }
    reads.sort_unstable();
    reads.dedup();
    reads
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
