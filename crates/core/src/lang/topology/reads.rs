//! What expressions read by name.

use super::{Side, Term, TermKind};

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

/// Each once, sources before nodes.
pub fn reads<'a>(terms: impl Iterator<Item = &'a Term>) -> Vec<Read> {
    let mut reads = Vec::new();
    for term in terms.flat_map(Term::walk) {
        match &term.kind {
            &TermKind::Node(id) => reads.push(Read::Node(id)),
            &TermKind::Records(source) | &TermKind::Time(source) => reads.push(Read::Records(source)),
            &TermKind::Field { source, field } => reads.push(Read::Field { source, field }),
            TermKind::By { grouping, .. } | TermKind::At { grouping, .. } | TermKind::Top { grouping, .. } => {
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
