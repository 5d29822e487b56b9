//! The baseline that snapshot processing replaces, for `compare` alone: each record is pushed through at once,
//! and every message activates its receiver.
//!
//! It has the engine's own operators and models, so only the scheduling differs. Each named node keeps its own
//! copy of its inputs, which messages update one at a time, first in, first out. Functions over phases and
//! `when` are defined by phases, so they still take one value a phase, at its end. Births and deaths reach all
//! nodes at once, and count for a node only if no message follows them.

use super::column::{Column, Input, Tally};
use super::operators::{self, Operator, SinkBatch};
use super::slots::{Slot, SlotSet};
use super::sources::SourceOperator;
use crate::data::{BatchSlice, Cell, Phase, Value, each_type};
use crate::lang::expr::functions::Family;
use crate::lang::topology::Trigger;
use crate::plan::{self, ColumnId, Op, Plan};
use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

/// Their number is exponential in a graph's depth, so it needs an end.
const MAX_MESSAGES_A_RECORD: usize = 5_000_000;

#[derive(Debug, thiserror::Error)]
#[error("one record caused more than {MAX_MESSAGES_A_RECORD} messages")]
pub struct TooManyMessages;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Occasion {
    /// Rows or links have changed.
    Structure,
    Message,
    Records,
    PhaseEnd,
}

#[derive(Clone, Copy)]
enum Port {
    SourceOperator(usize),
    Mailbox(usize),
    Own(usize),
}

struct Step {
    operator: Box<dyn Operator>,
    ports: Vec<Port>,
    /// By port: the changes since it last ran.
    unseen: Vec<SlotSet>,
    /// The source operator's column of the step's rows.
    rows: usize,
    is_per_phase: bool,
    is_sink: bool,
}

/// A named node or a sink, with all that is inside it.
struct Unit {
    root: (ColumnId, usize),
    steps: Vec<Step>,
    columns: Vec<Column>,
    mailboxes: Vec<Column>,
    /// The source operator's columns of the records that it reads.
    records: Vec<usize>,
    /// Its work on births and deaths that no message has followed yet.
    settling: Tally,
}

impl Unit {
    fn run(&mut self, phase: Phase, occasion: Occasion, sources: &[Column]) {
        self.columns.iter_mut().for_each(Column::begin);
        for (index, step) in self.steps.iter_mut().enumerate() {
            let mut out = std::mem::take(&mut self.columns[index]);
            let inputs = inputs(&step.ports, occasion, sources, &self.mailboxes, &self.columns);
            if step.operator.is_delay() {
                step.operator.run(phase, &inputs, &mut out);
            } else {
                for (unseen, input) in step.unseen.iter_mut().zip(&inputs) {
                    unseen.extend(input.changed);
                }
                let waits = (step.is_per_phase && occasion != Occasion::PhaseEnd)
                    || (step.is_sink && occasion == Occasion::Structure);
                if !waits {
                    step.operator.run(phase, &with_changes(&inputs, &step.unseen), &mut out);
                    step.unseen.iter_mut().for_each(SlotSet::clear);
                } else if occasion == Occasion::Structure {
                    let rows = sources[step.rows].fresh();
                    for dead in rows.changed.iter().filter(|&slot| rows.key(slot).is_none()) {
                        out.set_null(dead);
                    }
                }
            }
            self.columns[index] = out;
        }
        for step in self.steps.iter_mut().filter(|step| step.operator.is_delay()) {
            step.unseen[1].extend(inputs(&step.ports, occasion, sources, &self.mailboxes, &self.columns)[1].changed);
        }
        self.mailboxes.iter_mut().for_each(Column::begin);
    }

    fn absorb(&mut self, phase: Phase, sources: &[Column]) {
        for step in self.steps.iter_mut().filter(|step| step.operator.is_delay()) {
            let inputs = inputs(&step.ports, Occasion::PhaseEnd, sources, &self.mailboxes, &self.columns);
            step.operator.absorb(phase, &with_changes(&inputs, &step.unseen));
            step.unseen[1].clear();
        }
    }
}

fn inputs<'a>(
    ports: &[Port],
    occasion: Occasion,
    sources: &'a [Column],
    mailboxes: &'a [Column],
    own: &'a [Column],
) -> Vec<Input<'a>> {
    let input = |port: &Port| match (*port, occasion) {
        (Port::SourceOperator(index), Occasion::Structure) => {
            Input { changed: &sources[index].changed, ..sources[index].unchanged() }
        }
        (Port::SourceOperator(index), Occasion::Records) => {
            Input { changed: sources[index].unchanged().changed, ..sources[index].fresh() }
        }
        (Port::SourceOperator(index), _) => sources[index].unchanged(),
        (Port::Mailbox(index), _) => mailboxes[index].fresh(),
        (Port::Own(index), _) => own[index].fresh(),
    };
    ports.iter().map(input).collect()
}

fn with_changes<'a>(inputs: &[Input<'a>], changes: &'a [SlotSet]) -> Vec<Input<'a>> {
    inputs.iter().zip(changes).map(|(input, changed)| Input { changed, ..*input }).collect()
}

struct Message {
    /// A unit, and its mailbox.
    to: (usize, usize),
    slot: Slot,
    value: Value,
}

pub struct OnArrival {
    plan: Arc<Plan>,
    sources: SourceOperator,
    source_columns: Vec<Column>,
    /// Each after those that it reads within a phase.
    units: Vec<Unit>,
    receivers: HashMap<ColumnId, Vec<(usize, usize)>>,
    queue: VecDeque<Message>,
    /// By column, for those of fields and named nodes.
    pub tallies: Vec<Tally>,
    pub written: Vec<SinkBatch>,
}

fn rows_position(plan: &Plan, column: ColumnId) -> usize {
    let is_rows = |&id: &ColumnId| {
        matches!(plan.columns[id].op, Op::Source(plan::SourceColumn::Rows))
            && plan.columns[id].level == plan.columns[column].level
    };
    plan.vertices[0].iter().position(is_rows).expect("every level has its rows")
}

impl OnArrival {
    pub fn new(plan: &Arc<Plan>) -> Self {
        let nodes = plan
            .node_columns
            .iter()
            .map(|columns| columns.seen)
            .filter(|&id| !matches!(plan.columns[id].op, Op::Source(_)));
        let sinks = (0..plan.columns.len()).filter(|&id| matches!(plan.columns[id].op, Op::Sink(_)));
        let roots: BTreeSet<ColumnId> = nodes.chain(sinks).collect();
        let named = roots.iter().chain(plan.field_columns.iter().flatten()).copied().collect();
        let mut this = Self {
            plan: plan.clone(),
            sources: SourceOperator::new(plan),
            source_columns: plan.vertices[0].iter().map(|&id| Column::new(plan.columns[id].empty.clone())).collect(),
            units: Vec::new(),
            receivers: HashMap::new(),
            queue: VecDeque::new(),
            tallies: vec![Tally::default(); plan.columns.len()],
            written: Vec::new(),
        };
        for root in roots {
            this.add_unit(root, &named);
        }
        this
    }

    fn add_unit(&mut self, root: ColumnId, named: &HashSet<ColumnId>) {
        let plan = &self.plan;
        let mut own = BTreeSet::from([root]);
        let mut mailboxes = BTreeSet::new();
        let mut stack = vec![root];
        while let Some(id) = stack.pop() {
            for (index, &input) in plan.columns[id].inputs.iter().enumerate().filter(|(_, input)| **input != root) {
                // Messages carry rows' values. What a unit reads for each record, it computes itself.
                if named.contains(&input) && !plan.columns[id].reads_record_values(index) {
                    mailboxes.insert(input);
                } else if !matches!(plan.columns[input].op, Op::Source(_)) && own.insert(input) {
                    stack.push(input);
                }
            }
        }
        let own = Vec::from_iter(own);
        let mailboxes = Vec::from_iter(mailboxes);
        let port = |id: &ColumnId| {
            let position = |ids: &[ColumnId]| ids.binary_search(id).ok();
            (position(&own).map(Port::Own).or(position(&mailboxes).map(Port::Mailbox)))
                .or(position(&plan.vertices[0]).map(Port::SourceOperator))
                .expect("it is one of the three")
        };
        let step = |&id: &ColumnId| Step {
            operator: operators::build(plan, id, Phase::MIN),
            ports: plan.columns[id].inputs.iter().map(port).collect(),
            unseen: vec![SlotSet::default(); plan.columns[id].inputs.len()],
            rows: rows_position(plan, id),
            is_sink: matches!(plan.columns[id].op, Op::Sink(_)),
            is_per_phase: match &plan.columns[id].op {
                Op::Timed { function, .. } => matches!(function.family, Family::OverPhases(_)),
                Op::Model { model, view } => model.is_linear || *view != plan::ModelView::Value,
                Op::Sink(sink) => plan.topology.sinks[*sink].trigger == Trigger::When,
                _ => false,
            },
        };
        let blank = |ids: &[ColumnId]| ids.iter().map(|&id| Column::new(plan.columns[id].empty.clone())).collect();
        let inputs = own.iter().flat_map(|&id| &plan.columns[id].inputs);
        let records = inputs.filter(|&&id| matches!(plan.columns[id].op, Op::Source(plan::SourceColumn::Records(_))));
        for (mailbox, &sender) in mailboxes.iter().enumerate() {
            self.receivers.entry(sender).or_default().push((self.units.len(), mailbox));
        }
        self.units.push(Unit {
            root: (root, own.partition_point(|&id| id < root)),
            steps: own.iter().map(step).collect(),
            columns: blank(&own),
            mailboxes: blank(&mailboxes),
            settling: Tally::default(),
            records: records.filter_map(|id| plan.vertices[0].binary_search(id).ok()).collect(),
        });
    }

    /// Runs the timers of the phases before this one.
    pub fn run_to(&mut self, phase: Phase) -> Result<(), TooManyMessages> {
        loop {
            let wakes = self.units.iter().flat_map(|unit| &unit.steps).map(|step| step.operator.next_wake());
            match wakes.chain([self.sources.next_wake()]).flatten().min() {
                Some(wake) if wake < phase => self.run_phase(wake, &[])?,
                _ => return Ok(()),
            }
        }
    }

    /// The records arrive in order of their times.
    pub fn run_phase(&mut self, phase: Phase, slices: &[BatchSlice]) -> Result<(), TooManyMessages> {
        let single = |slice: &BatchSlice, row: usize| BatchSlice { batch: slice.batch.clone(), rows: row..row + 1 };
        let mut records: Vec<_> =
            slices.iter().flat_map(|slice| slice.rows.clone().map(move |row| single(slice, row))).collect();
        records.sort_by_key(|BatchSlice { batch, rows }| {
            (batch.times[rows.start], batch.source, batch.topic.clone(), batch.partition, batch.offsets[rows.start])
        });
        self.activate_all(phase, Occasion::Message)?;
        records.into_iter().try_for_each(|record| self.take_in(phase, Some(record)))?;
        self.take_in(phase, None)?;
        self.activate_all(phase, Occasion::PhaseEnd)?;
        for unit in &mut self.units {
            unit.absorb(phase, &self.source_columns);
        }
        Ok(())
    }

    fn activate_all(&mut self, phase: Phase, occasion: Occasion) -> Result<(), TooManyMessages> {
        (0..self.units.len()).try_for_each(|unit| {
            self.activate(unit, phase, occasion);
            self.deliver_all(phase)
        })
    }

    /// Takes one record or, after the last, the sources' timers.
    fn take_in(&mut self, phase: Phase, record: Option<BatchSlice>) -> Result<(), TooManyMessages> {
        let plan = self.plan.clone();
        let source = record.as_ref().map(|record| record.batch.source);
        self.source_columns.iter_mut().for_each(Column::begin);
        // As of the phase before, so that a key is not forgotten ahead of a record that renews it.
        self.sources.run_with_timers_of(
            phase,
            phase - i64::from(record.is_some()),
            Vec::from_iter(record),
            &mut self.source_columns,
        );

        let mut has_new_structure = false;
        let mut at_once = Vec::new();
        for (&id, column) in
            plan.vertices[0].iter().zip(&self.source_columns).filter(|(_, column)| !column.changed.is_empty())
        {
            let Op::Source(plan::SourceColumn::Field { source: own, .. }) = plan.columns[id].op else {
                has_new_structure = true;
                continue;
            };
            let rows = self.source_columns[rows_position(&plan, id)].fresh();
            for slot in column.changed.iter() {
                let messages = self.receivers.get(&id).into_iter().flatten().map(|&to| Message {
                    to,
                    slot,
                    value: column.cells.value(slot as usize),
                });
                if rows.changed.contains(slot) && (rows.key(slot).is_none() || source != Some(own)) {
                    at_once.extend(messages);
                } else {
                    self.queue.extend(messages);
                    self.tallies[id].changed += 1;
                }
            }
        }
        for message in at_once {
            self.post(message);
        }
        if has_new_structure {
            for unit in 0..self.units.len() {
                self.activate(unit, phase, Occasion::Structure);
            }
        }
        for unit in 0..self.units.len() {
            if self.units[unit].records.iter().any(|&column| self.source_columns[column].records.is_some()) {
                self.activate(unit, phase, Occasion::Records);
            }
        }
        self.deliver_all(phase)?;
        // Sinks hear of a birth only now, or they would alert on a row that has yet to see its own record.
        if has_new_structure {
            self.activate_all(phase, Occasion::Message)?;
            for unit in &mut self.units {
                self.tallies[unit.root.0] += std::mem::take(&mut unit.settling);
            }
        }
        Ok(())
    }

    fn post(&mut self, Message { to: (unit, mailbox), slot, value }: Message) {
        let mailbox = &mut self.units[unit].mailboxes[mailbox];
        each_type!(&mailbox.cells, T => mailbox.set(slot, T::from_value(&value)));
    }

    fn deliver_all(&mut self, phase: Phase) -> Result<(), TooManyMessages> {
        for delivered in 0.. {
            let Some(message) = self.queue.pop_front() else { break };
            if delivered + self.queue.len() > MAX_MESSAGES_A_RECORD {
                return Err(TooManyMessages);
            }
            let unit = message.to.0;
            self.post(message);
            self.activate(unit, phase, Occasion::Message);
        }
        Ok(())
    }

    fn activate(&mut self, unit: usize, phase: Phase, occasion: Occasion) {
        let unit = &mut self.units[unit];
        unit.run(phase, occasion, &self.source_columns);
        let id = unit.root.0;
        let out = &mut unit.columns[unit.root.1];
        self.written.append(&mut out.written);
        let receivers = self.receivers.get(&id).map_or(&[][..], Vec::as_slice);
        let out = &*out;
        let messages = out.changed.iter().flat_map(|slot| {
            receivers.iter().map(move |&to| Message { to, slot, value: out.cells.value(slot as usize) })
        });
        let tally = Tally { changed: out.changed.len() as u64, ..out.tally };
        if occasion == Occasion::Structure {
            unit.settling = tally;
            for message in messages.collect::<Vec<_>>() {
                self.post(message);
            }
        } else {
            if tally.computed > 0 {
                unit.settling = Tally::default();
            }
            self.tallies[id] += tally;
            self.queue.extend(messages);
        }
    }
}
