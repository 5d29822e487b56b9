//! A topology as the engine runs it: columns, each computed by one operator from columns, in numbered vertices.

mod choices;
mod edges;
mod edit;
mod fingerprint;
mod lookback;
mod lookup;
mod lower;
mod per_record;
pub mod stages;
mod vertices;

pub use choices::{Choices, Splits};
pub use edges::Edges;
pub use edit::{Edit, Rebuild};
pub use fingerprint::Fingerprint;
pub use lookback::{Lookback, UNBOUNDED};
pub use lookup::Lookup;
pub use per_record::{PerRecord, RecordInput, RecordProgram};
pub use vertices::{Shape, VertexId};

use crate::checkpoint::FORMAT;
use crate::data::Array;
use crate::lang::expr::functions::{ClockFn, Family, Function, PhasesFn};
use crate::lang::expr::{Literals, Program};
use crate::lang::topology::{Grouping, KeyId, Level, Model, Topology, Trigger};
use std::sync::Arc;

pub type ColumnId = usize;

#[derive(Debug)]
pub struct Plan {
    pub topology: Arc<Topology>,
    pub choices: Arc<Choices>,
    pub columns: Vec<Column>,
    /// The columns that each vertex writes, in the order it computes them. Vertex 0 takes in the sources.
    pub vertices: Vec<Vec<ColumnId>>,
    pub shape: Arc<Shape>,
    pub edges: Edges,
    pub node_columns: Vec<NodeColumns>,
    /// By source and field.
    pub field_columns: Vec<Vec<ColumnId>>,
    /// In the order of their numbers.
    pub input_ports: Vec<InputPort>,
    /// Those that keep rows in existence.
    pub groupings: Vec<Grouping>,
    /// By column.
    pub authors: Vec<Author>,
}

/// Whose expression first needed a column. Its time is counted there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Author {
    Sources,
    Node(usize),
    Sink(usize),
}

/// Keyed records that the source operator takes: a source's, or in a stage also the rows of an earlier one.
#[derive(Debug, Clone)]
pub struct InputPort {
    /// That of its source. The numbers after the sources' are those of shuffle edges.
    pub number: usize,
    pub level: Level,
    pub fingerprint: Fingerprint,
    pub fields: Vec<ColumnId>,
    /// Whether some column needs all of a phase's records, in order and with their times.
    pub keeps_order: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct NodeColumns {
    /// Before the node's model.
    pub result: ColumnId,
    /// What its successors see.
    pub seen: ColumnId,
}

#[derive(Debug, Clone)]
pub struct Column {
    pub op: Op,
    pub level: Level,
    /// An array of the column's type, with nothing in it.
    pub empty: Array,
    /// Unless `op` says otherwise: the level's `Rows`, then the arguments, which are of the same level.
    pub inputs: Vec<ColumnId>,
    pub fingerprint: Fingerprint,
    /// What it computes for each record, if it takes any.
    pub per_record: Option<PerRecord>,
}

#[derive(Debug, Clone)]
pub enum Op {
    /// No inputs: vertex 0 writes it.
    Source(SourceColumn),
    Plain(Program),
    /// Reads each row's value in the row that a link names. Inputs: the link, and the values.
    Gather,
    /// As `Gather`, for each record of the phase. Its link is a `RecordLink`.
    RecordGather,
    /// Inputs: the groups' `Rows`, the members' link to them, and the members' arguments.
    Aggregate(&'static Function, Portion),
    /// Each row's place among the greatest so many of its group. Inputs: `Rows`, the link, and the argument.
    Top(usize),
    /// A function of the clock, over phases or over records.
    Timed {
        function: &'static Function,
        literals: Literals,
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
    /// Sends the rows that changed along the shuffle edge of this number.
    Export(usize),
    /// In a stage: a column that only other stages have. It belongs to no vertex.
    Elsewhere,
}

/// How much of a function across rows one column computes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Portion {
    Whole,
    /// A summary of the members that one task has, as text.
    Partial,
    /// The result, from the tasks' summaries.
    Merged,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum SourceColumn {
    /// The key of each row that exists, so its changes are births and deaths.
    Rows,
    KeyPart(KeyId),
    Field {
        source: usize,
        field: usize,
    },
    /// The phase's records: a message, with no cells.
    Records(usize),
    /// The event time of each key's last record.
    Time(usize),
    Link(Grouping),
    /// For each of a source's records in the phase: the slot of the row that it names.
    RecordLink(usize, Grouping),
    /// A column of an earlier stage.
    Import,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ModelView {
    Value,
    Sent,
    Trend,
}

impl Column {
    /// Whether it reads that input's values for the phase's records, and not only those of its rows.
    pub fn reads_record_values(&self, input: usize) -> bool {
        let programs = self.per_record.iter().flat_map(|per_record| &per_record.programs);
        programs.flat_map(|program| &program.inputs).any(|read| *read == RecordInput::RecordValues(input))
    }
}

impl ModelView {
    fn shown_by(function: &Function) -> Option<Self> {
        match function.family {
            Family::OverPhases(PhasesFn::Sent) => Some(ModelView::Sent),
            Family::OverPhases(PhasesFn::Trend) => Some(ModelView::Trend),
            _ => None,
        }
    }
}

#[derive(Debug, Clone)]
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
        Self::with_choices(topology, None)
    }

    /// Whether something may have to be computed phase after phase while no record comes.
    pub fn may_work_in_every_phase(&self) -> bool {
        self.columns.iter().any(|column| match &column.op {
            Op::Timed { function, .. } => matches!(function.family, Family::Clock(ClockFn::Now | ClockFn::Every)),
            &Op::Sink(sink) => self.topology.sinks[sink].trigger == Trigger::When,
            _ => false,
        })
    }

    /// Makes its own choices unless it is given those of a stored plan.
    pub fn with_choices(topology: Topology, stored: Option<Choices>) -> Arc<Plan> {
        let unfused = stored.as_ref().map(|choices| choices.unfused.clone()).unwrap_or_default();
        let lower::Lowered { columns, node_columns, field_columns, source_fingerprints, ordered_sources, authors } =
            lower::lower(&topology, &unfused);
        let choices = stored.unwrap_or_else(|| Choices {
            unfused,
            splits: Splits::with_fewest_hops(&columns, topology.key_names.len()),
        });
        let (vertices, shape) = vertices::number(&columns);
        let input_port = |(number, fingerprint): (usize, Fingerprint)| InputPort {
            number,
            level: topology.sources[number].level,
            fingerprint,
            fields: field_columns[number].clone(),
            keeps_order: ordered_sources.contains(&number),
        };
        Arc::new(Plan {
            input_ports: source_fingerprints.into_iter().enumerate().map(input_port).collect(),
            groupings: topology.groupings.clone(),
            shape: Arc::new(shape),
            edges: Edges::new(&topology, &columns),
            topology: Arc::new(topology),
            choices: Arc::new(choices),
            columns,
            vertices,
            node_columns,
            field_columns,
            authors,
        })
    }

    /// Equal for two plans only if their tasks can work side by side, each from the other's state.
    ///
    /// It names no state. Between plans that differ in it, a migration keeps all that has the same column fingerprint.
    pub fn fingerprint(&self) -> Fingerprint {
        let prints = |ids: &[ColumnId]| ids.iter().map(|&id| self.columns[id].fingerprint).collect::<Vec<_>>();
        let columns = self.columns.iter().map(|column| match &column.op {
            Op::Sink(_) => self.sink_fingerprint(column),
            Op::Source(SourceColumn::Link(link)) => {
                Fingerprint::of((column.fingerprint, self.groupings.contains(link)))
            }
            _ => Fingerprint::of((column.fingerprint, Fingerprint::of_set(prints(&column.inputs).into_iter()))),
        });
        let input_ports = self
            .input_ports
            .iter()
            .map(|input_port| Fingerprint::of((input_port.fingerprint, prints(&input_port.fields))));
        Fingerprint::of((FORMAT, &self.choices, Fingerprint::of_set(columns.chain(input_ports))))
    }

    /// All that decides what a sink writes, where its column's own fingerprint only says which sink it is.
    fn sink_fingerprint(&self, column: &Column) -> Fingerprint {
        let Op::Sink(sink) = column.op else { return column.fingerprint };
        let sink = &self.topology.sinks[sink];
        let inputs: Vec<_> = column.inputs.iter().map(|&id| self.columns[id].fingerprint).collect();
        let names: Vec<_> = sink.fields.iter().map(|(name, _)| name).collect();
        let encoding = [sink.format as u8, sink.key_format as u8, sink.framing as u8];
        let settings = (sink.trigger == Trigger::When, sink.tombstones, sink.has_severity, encoding);
        let per_record = column.per_record.as_ref().map(|per_record| per_record.fingerprint);
        Fingerprint::of((column.fingerprint, inputs, per_record, names, settings))
    }
}
