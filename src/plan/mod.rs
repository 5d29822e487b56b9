//! A topology as the engine runs it: columns, each computed by one operator from columns, in numbered vertices.

mod edges;
mod fingerprint;
mod lower;
mod vertices;

pub use edges::Edges;
pub use fingerprint::Fingerprint;
pub use vertices::{Shape, VertexId};

use crate::expr::functions::{Function, Literals};
use crate::expr::{Array, Program};
use crate::topology::{Grouping, KeyId, Level, Model, Topology};
use std::sync::Arc;

pub type ColumnId = usize;

#[derive(Debug)]
pub struct Plan {
    pub topology: Topology,
    pub columns: Vec<Column>,
    /// The columns that each vertex writes, in the order it computes them. Vertex 0 takes in the sources.
    pub vertices: Vec<Vec<ColumnId>>,
    pub shape: Arc<Shape>,
    pub edges: Edges,
    pub node_columns: Vec<NodeColumns>,
    /// By source and field.
    pub field_columns: Vec<Vec<ColumnId>>,
    pub source_fingerprints: Vec<Fingerprint>,
}

#[derive(Debug, Clone, Copy)]
pub struct NodeColumns {
    /// Before the node's model.
    pub result: ColumnId,
    /// What its successors see.
    pub seen: ColumnId,
}

#[derive(Debug)]
pub struct Column {
    pub op: Op,
    pub level: Level,
    /// An array of the column's type, with nothing in it.
    pub empty: Array,
    /// Unless `op` says otherwise: the level's `Rows`, then the arguments, which are of the same level.
    pub inputs: Vec<ColumnId>,
    pub fingerprint: Fingerprint,
}

#[derive(Debug)]
pub enum Op {
    /// No inputs: vertex 0 writes it.
    Intake(Intake),
    Plain(Program),
    /// Reads each row's value in the row that a link names. Inputs: the link, and the values.
    Gather,
    /// Inputs: the groups' `Rows`, the members' link to them, and the members' arguments.
    Aggregate(&'static Function),
    /// A function of time. One over records has `Records` as its argument, and a program for each record.
    Timed {
        function: &'static Function,
        literals: Literals,
        per_record: Option<Program>,
    },
    Model {
        model: Model,
        view: ModelView,
    },
    /// The previous round's values, inside a loop. No inputs.
    LoopValue,
    /// Inputs: `Rows`, the start, and whatever else the body reads.
    Loop(Loop),
    Sink(usize),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Intake {
    /// The key of each row that exists, so its changes are births and deaths.
    Rows,
    KeyPart(KeyId),
    Field {
        source: usize,
        field: usize,
    },
    /// The phase's records: a message, with no cells.
    Records(usize),
    Link(Grouping),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ModelView {
    Value,
    Sent,
    Trend,
}

#[derive(Debug)]
pub struct Loop {
    pub value: ColumnId,
    /// The columns that depend on `value`, in order. They belong to no vertex.
    pub body: Vec<ColumnId>,
    pub result: ColumnId,
    pub max_rounds: usize,
    pub precision: f64,
}

impl Plan {
    pub fn new(topology: Topology) -> Arc<Plan> {
        let lower::Lowered { columns, node_columns, field_columns, source_fingerprints } = lower::lower(&topology);
        let (vertices, shape) = vertices::number(&columns);
        let (shape, edges) = (Arc::new(shape), Edges::new(&topology));
        Arc::new(Plan { topology, columns, vertices, shape, edges, node_columns, field_columns, source_fingerprints })
    }

    /// Equal for two topologies exactly when either can go on from the other's state unchanged.
    pub fn fingerprint(&self) -> Fingerprint {
        let columns = self.columns.iter().map(|column| column.fingerprint);
        Fingerprint::of_set(columns.chain(self.source_fingerprints.iter().copied()))
    }
}
