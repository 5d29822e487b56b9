//! A vertex: the source operator, or a circuit of operators. Most circuits have one; a cycle through `prev` has several.

use super::column::{Column, Input};
use super::graph::GraphGauges;
use super::history::Version;
use super::operators::{self, Operator, Saved};
use super::sources::SourceOperator;
use super::view::View;
use crate::checkpoint::{Corrupt, Section, SectionWriter};
use crate::data::{BatchSlice, Phase};
use crate::plan::{ColumnId, Fingerprint, Plan};
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Clone, Copy)]
enum Port {
    Outer(usize),
    Own(usize),
}

struct Step {
    operator: Box<dyn Operator>,
    ports: Vec<Port>,
    column: ColumnId,
    fingerprint: Fingerprint,
}

/// Operators that run one after another, each writing one of the circuit's own columns.
pub struct Circuit(Vec<Step>);

fn inputs<'a>(ports: &[Port], outer: &[Input<'a>], own: &'a [Column]) -> Vec<Input<'a>> {
    let input = |port: &Port| match *port {
        Port::Outer(index) => outer[index],
        Port::Own(index) => own[index].fresh(),
    };
    ports.iter().map(input).collect()
}

impl Circuit {
    /// Computes the columns `own` from those in `outer`.
    pub fn new(plan: &Arc<Plan>, own: &[ColumnId], outer: &[ColumnId], emit_from: Phase) -> Self {
        let outer_ports = outer.iter().enumerate().map(|(index, &id)| (id, Port::Outer(index)));
        let ports: HashMap<_, _> =
            outer_ports.chain(own.iter().enumerate().map(|(i, &id)| (id, Port::Own(i)))).collect();
        let step = |&column: &ColumnId| Step {
            operator: operators::build(plan, column, emit_from),
            ports: plan.columns[column].inputs.iter().map(|input| ports[input]).collect(),
            column,
            fingerprint: plan.columns[column].fingerprint,
        };
        Self(own.iter().map(step).collect())
    }

    pub fn operator(&self, column: ColumnId) -> Option<&dyn Operator> {
        self.0.iter().find(|step| step.column == column).map(|step| step.operator.as_ref())
    }

    pub fn run(&mut self, phase: Phase, outer: &[Input<'_>], own: &mut [Column]) {
        for (index, step) in self.0.iter_mut().enumerate() {
            let mut out = std::mem::take(&mut own[index]);
            step.operator.run(phase, &inputs(&step.ports, outer, own), &mut out);
            own[index] = out;
        }
        for step in self.0.iter_mut().filter(|step| step.operator.is_delay()) {
            step.operator.absorb(phase, &inputs(&step.ports, outer, own));
        }
    }

    pub fn restore<'s>(
        &mut self,
        phase: Phase,
        outer: &[Input<'_>],
        own: &mut [Column],
        saved: impl Fn(ColumnId) -> Saved<'s>,
    ) -> Result<(), Corrupt> {
        for (index, step) in self.0.iter_mut().enumerate() {
            let mut out = std::mem::take(&mut own[index]);
            step.operator.restore(phase, &inputs(&step.ports, outer, own), &saved(step.column), &mut out)?;
            own[index] = out;
        }
        // A delay that is new must be told of what its argument already is.
        for step in self.0.iter_mut().filter(|step| saved(step.column).origin.is_other_layout()) {
            step.operator.absorb(phase, &inputs(&step.ports, outer, own));
        }
        Ok(())
    }
}

/// What a marker asks of the state.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Saving {
    Whole,
    /// The state as of this marker. Of what can be saved in slices, only about so many bytes for now.
    FirstSlice(usize),
    /// About so many more bytes of that same state.
    NextSlice(usize),
}

impl Saving {
    /// What is left to ask for, once so many bytes have been given.
    pub fn less(self, given: usize) -> Saving {
        match self {
            Saving::Whole => Saving::Whole,
            Saving::FirstSlice(bytes) => Saving::FirstSlice(bytes.saturating_sub(given)),
            Saving::NextSlice(bytes) => Saving::NextSlice(bytes.saturating_sub(given)),
        }
    }
}

pub enum Vertex {
    SourceOperator(Box<SourceOperator>),
    Circuit(Circuit),
}

impl Vertex {
    pub fn run(&mut self, phase: Phase, slices: Vec<BatchSlice>, outer: &[Input<'_>], own: &mut [Column]) {
        match self {
            Vertex::SourceOperator(source_operator) => source_operator.run(phase, slices, own),
            Vertex::Circuit(circuit) => circuit.run(phase, outer, own),
        }
        for column in own {
            column.changed.sort();
            column.tally.changed = column.changed.len() as u64;
            column.tally.suppressed = column.tally.computed.saturating_sub(column.tally.changed);
        }
    }

    pub fn next_wake(&self) -> Option<Phase> {
        match self {
            Vertex::SourceOperator(source_operator) => source_operator.next_wake(),
            Vertex::Circuit(circuit) => circuit.0.iter().filter_map(|step| step.operator.next_wake()).min(),
        }
    }

    pub fn count(&self, gauges: &mut GraphGauges) {
        match self {
            Vertex::SourceOperator(source_operator) => {
                gauges.rows.clear();
                gauges.rows.extend(source_operator.rows());
            }
            Vertex::Circuit(circuit) => {
                let sinks = circuit.0.iter().filter_map(|step| step.operator.alerts());
                for (sink, firing) in sinks {
                    gauges.firing[sink] = firing.len();
                }
            }
        }
    }

    /// Adds what its columns do not show.
    pub fn show(&self, view: &mut View) {
        match self {
            Vertex::SourceOperator(source_operator) => view.last_records.extend(source_operator.last_records()),
            Vertex::Circuit(circuit) => view.firing.extend(circuit.0.iter().filter_map(|step| {
                Some((step.column, step.operator.alerts()?.1.iter().map(|(&slot, &phase)| (slot, phase)).collect()))
            })),
        }
    }

    /// As of `phase`, the last that it has run. Also says whether it has more to save.
    pub fn save(&mut self, saving: Saving, phase: Phase, outer: &[Version], own: &[Version]) -> (Vec<Section>, bool) {
        let steps = match self {
            Vertex::SourceOperator(_) if matches!(saving, Saving::NextSlice(_)) => return (Vec::new(), false),
            Vertex::SourceOperator(source_operator) => {
                let own: Vec<_> = own.iter().map(|version| version.as_of(phase)).collect();
                return (source_operator.save(&own), false);
            }
            Vertex::Circuit(circuit) => circuit.0.iter_mut().zip(own),
        };
        let mut sections = Vec::new();
        let mut has_more = false;
        for (step, out) in steps {
            let Port::Outer(rows) = step.ports[0] else { continue };
            let mut writer = SectionWriter::new(step.fingerprint, step.operator.state_version());
            match (saving, step.operator.in_slices()) {
                (Saving::FirstSlice(bytes) | Saving::NextSlice(bytes), Some(operator)) => {
                    if let Saving::FirstSlice(_) = saving {
                        operator.freeze(phase, outer[rows].clone(), out.clone(), writer);
                    }
                    let (slice, is_all) = operator.save_slice(bytes);
                    sections.extend(slice);
                    has_more |= !is_all;
                }
                (Saving::NextSlice(_), None) => {}
                (Saving::Whole, _) | (Saving::FirstSlice(_), None) => {
                    step.operator.save(outer[rows].as_of(phase), out.as_of(phase), &mut writer);
                    sections.extend(writer.finish());
                }
            }
        }
        (sections, has_more)
    }

    /// For each of a circuit's columns: how many bytes its state would take in a snapshot.
    pub fn state_bytes(&self, outer: &[Version], own: &[Version]) -> Vec<(ColumnId, usize)> {
        let Vertex::Circuit(circuit) = self else { return Vec::new() };
        let count = |(step, out): (&Step, &Version)| {
            let mut writer = SectionWriter::counting();
            if let Port::Outer(rows) = step.ports[0] {
                step.operator.save(outer[rows].as_of(Phase::MAX), out.as_of(Phase::MAX), &mut writer);
            }
            (step.column, writer.bytes())
        };
        circuit.0.iter().zip(own).map(count).collect()
    }
}

#[cfg(test)]
impl Vertex {
    pub fn check_invariants(&self) {
        match self {
            Vertex::SourceOperator(source_operator) => source_operator.check_invariants(),
            Vertex::Circuit(circuit) => circuit.0.iter().for_each(|step| step.operator.check_invariants()),
        }
    }
}
