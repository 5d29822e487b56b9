//! A topology as boxes and arrows, for `explain`, the report and the live page.

use inphase_core::lang::topology::{Read, Topology, Trigger, reads};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Source,
    Node,
    Sink,
}

pub struct Figure {
    pub kind: Kind,
    pub name: String,
    /// Its level and the like.
    pub detail: String,
    /// Sources are in the first, and sinks in the last.
    pub column: usize,
}

/// The figures are the sources, the nodes and the sinks, in that order.
pub struct Drawing {
    pub figures: Vec<Figure>,
    pub arrows: Vec<(usize, usize)>,
}

impl Drawing {
    pub fn new(topology: &Topology) -> Self {
        let first_node = topology.sources.len();
        let first_sink = topology.sources.len() + topology.nodes.len();
        let figure = |kind, name: &String, level, note: &str| Figure {
            kind,
            name: name.clone(),
            detail: format!("{}{note}", topology.show_level(level)),
            column: usize::from(kind != Kind::Source),
        };
        let sources = topology.sources.iter().map(|source| figure(Kind::Source, &source.name, source.level, ""));
        let nodes = topology.nodes.iter().map(|node| {
            figure(Kind::Node, &node.name, node.level, if node.iteration.is_some() { " loop" } else { "" })
        });
        let sinks = topology.sinks.iter().map(|sink| {
            let note = match sink.trigger {
                Trigger::Alert => " alert",
                Trigger::Each => " each",
                Trigger::When | Trigger::Change => "",
            };
            figure(Kind::Sink, &sink.name, sink.level, note)
        });
        let mut drawing = Self { figures: sources.chain(nodes).chain(sinks).collect(), arrows: Vec::new() };

        let mut connect = |to: usize, read: Vec<Read>| {
            let mut from: Vec<_> = (read.into_iter())
                .map(|read| match read {
                    Read::Records(source) | Read::Field { source, .. } => source,
                    Read::Node(id) => first_node + id,
                })
                .collect();
            from.sort_unstable();
            from.dedup();
            let behind = from.iter().filter(|&&from| from != to).map(|&from| drawing.figures[from].column + 1);
            drawing.figures[to].column = behind.max().unwrap_or(1);
            drawing.arrows.extend(from.into_iter().map(|from| (from, to)));
        };
        for &id in &topology.node_order {
            connect(first_node + id, reads(topology.nodes[id].terms()));
        }
        for (id, sink) in topology.sinks.iter().enumerate() {
            let records = sink.each.iter().flat_map(|each| each.sources()).map(|&source| Read::Records(source));
            connect(first_sink + id, reads(sink.terms()).into_iter().chain(records).collect());
        }
        let last = drawing.figures[..first_sink].iter().map(|figure| figure.column + 1).max().unwrap_or(1);
        for sink in &mut drawing.figures[first_sink..] {
            sink.column = last;
        }
        drawing
    }
}
