//! Operators: each keeps one column up to date from the changes in others.

mod aggregate;
mod delay;
mod each_record;
mod each_writer;
mod export;
mod frozen_rows;
mod gather;
mod iterate;
mod key_order;
mod pair_matches;
mod pairs;
mod per_record;
mod per_row;
mod plain;
mod row_function;
mod row_states;
mod saved;
mod sink;
mod sink_state;
pub mod takeover;
mod top;
mod waiting;
mod written;

pub use aggregate::{Aggregate, across_rows};
pub use delay::delay;
pub use export::Exported;
pub use per_row::per_row;
pub use row_function::{Args, Record, RowFunction, Wake};
pub use saved::{Origin, Repair, Saved};
pub use sink_state::save_told;
pub use written::{Evidence, Occasion, RECENT_ROWS, SinkBatch, SinkRow, SinkRows, Status};

use super::column::{Column, Input};
use super::functions;
use super::history::Version;
use super::slots::Slot;
use crate::checkpoint::{Corrupt, FIRST_VERSION, Section, SectionWriter, StateVersion};
use crate::data::Phase;
use crate::lang::topology::Each;
use crate::plan::{ColumnId, Op, Plan};
use std::sync::Arc;

pub trait Operator: Send {
    /// May be called in a phase with nothing new for it, and must then change nothing.
    fn run(&mut self, phase: Phase, inputs: &[Input<'_>], out: &mut Column);

    /// Whether `run` leaves its argument alone, and `absorb` reads it once the whole circuit has run.
    fn is_delay(&self) -> bool {
        false
    }

    fn absorb(&mut self, _phase: Phase, _inputs: &[Input<'_>]) {}

    fn next_wake(&self) -> Option<Phase> {
        None
    }

    /// For a sink: its number, and the alerts that are firing, each with the phase in which it fired.
    fn alerts(&self) -> Option<(usize, &foldhash::HashMap<Slot, Phase>)> {
        None
    }

    /// For a sink of rows: a row as it now stands, unless its readers have no such row.
    fn present(&self, _key: &str, _slot: Slot, _inputs: &[Input<'_>]) -> Option<SinkRow> {
        None
    }

    /// For an alert sink: the records that would resolve its alerts. For another: its rows as they were last written.
    fn told(&self, _inputs: &[Input<'_>]) -> Vec<SinkRow> {
        Vec::new()
    }

    /// Of what `save` writes.
    fn state_version(&self) -> StateVersion {
        FIRST_VERSION
    }

    /// An operator whose column follows from its inputs as they are now saves nothing.
    fn save(&self, _rows: Input<'_>, _out: Input<'_>, _writer: &mut SectionWriter) {}

    /// For an operator whose state may be too large to save between two phases.
    fn in_slices(&mut self) -> Option<&mut dyn SavesInSlices> {
        None
    }

    /// The inputs arrive as if all their rows had been born in `phase`, the last that ran.
    fn restore(
        &mut self,
        phase: Phase,
        inputs: &[Input<'_>],
        _saved: &Saved<'_>,
        out: &mut Column,
    ) -> Result<(), Corrupt> {
        self.run(phase, inputs, out);
        Ok(())
    }

    /// Panics if its state contradicts itself.
    #[cfg(test)]
    fn check_invariants(&self) {}
}

pub trait SavesInSlices {
    /// Begins to save what `Operator::save` would now, after `phase`. It gives up any earlier such beginning.
    fn freeze(&mut self, phase: Phase, rows: Version, out: Version, writer: SectionWriter);

    /// About so many more bytes, and whether that is all.
    fn save_slice(&mut self, bytes: usize) -> (Vec<Section>, bool);
}

pub fn build(plan: &Arc<Plan>, id: ColumnId, emit_from: Phase) -> Box<dyn Operator> {
    let column = &plan.columns[id];
    match &column.op {
        Op::Plain(program) => Box::new(plain::Plain::new(program.clone())),
        Op::Gather => Box::new(gather::Gather::default()),
        Op::Loop(_) => Box::new(iterate::Iterate::new(plan.clone(), id)),
        Op::RecordGather => Box::new(gather::RecordGather),
        Op::Top(k) => Box::new(top::Top::new(*k)),
        &Op::Sink(sink) => match plan.topology.sinks[sink].each.zip(column.per_record.as_ref()) {
            None => Box::new(sink::SinkOperator::new(sink, &plan.topology.sinks[sink], emit_from)),
            Some((each, per_record)) => {
                let writer = each_writer::EachWriter::new(sink, per_record, emit_from);
                match each {
                    Each::Record(_) => Box::new(each_record::EachRecord::new(writer)),
                    Each::Pair { sources, within } => {
                        Box::new(pairs::Pairs::new(writer, &plan.topology, sources, within))
                    }
                }
            }
        },
        Op::Export(edge) => Box::new(export::Export::new(*edge)),
        Op::Aggregate(..) | Op::Timed { .. } | Op::Model { .. } => functions::build(plan, column),
        Op::Source(_) | Op::LoopValue | Op::Elsewhere => unreachable!("no operator writes these"),
    }
}
