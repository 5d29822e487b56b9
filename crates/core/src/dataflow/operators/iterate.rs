//! Loops, unrolled: each round keeps its own copy of the body.
//!
//! Every phase is defined to start afresh, yet a change need only flow through the rounds as through any other
//! graph, and so reaches only the rows it can affect. Going on from the last phase's result would be smaller,
//! but wrong: a cycle would sustain a value whose cause is gone. The price is the body's memory once a round.

use super::Operator;
use crate::data::{Cell, Phase, Value, each_type};
use crate::dataflow::column::{Column, Input};
use crate::dataflow::slots::{Slot, SlotSet, entry};
use crate::dataflow::vertex::Circuit;
use crate::plan::{ColumnId, Loop, Op, Plan};
use std::sync::Arc;

const START: usize = 1;

pub struct Iterate {
    plan: Arc<Plan>,
    column: ColumnId,
    rounds: Vec<Round>,
    /// Rows computed in rounds after all had settled, since those rounds were last needed.
    wasted: u64,
}

struct Round {
    body: Circuit,
    columns: Vec<Column>,
    /// The rows' values after this round.
    values: Column,
    /// By slot: whether this round changes the row.
    is_moving: Vec<bool>,
    moving: usize,
    dirty: SlotSet,
}

impl Round {
    fn new(plan: &Arc<Plan>, column: ColumnId, spec: &Loop) -> Self {
        let blank = |&id: &ColumnId| Column::new(plan.columns[id].empty.clone());
        let outer = [&plan.columns[column].inputs[..], &[spec.value]].concat();
        Self {
            body: Circuit::new(plan, &spec.body, &outer, Phase::MIN),
            columns: spec.body.iter().map(blank).collect(),
            values: blank(&column),
            is_moving: Vec::new(),
            moving: 0,
            dirty: SlotSet::default(),
        }
    }

    /// `inputs` are the loop's, whose columns are `input_ids`, and then the values of the round before.
    fn run(&mut self, phase: Phase, spec: &Loop, input_ids: &[ColumnId], inputs: &[Input<'_>]) -> u64 {
        self.values.begin();
        self.columns.iter_mut().for_each(Column::begin);
        self.body.run(phase, inputs, &mut self.columns);
        let before = inputs[input_ids.len()];
        let result = match spec.body.iter().position(|&id| id == spec.result) {
            Some(own) => self.columns[own].fresh(),
            None => input_ids.iter().position(|&id| id == spec.result).map_or(before, |outer| inputs[outer]),
        };
        self.dirty.extend(before.changed);
        self.dirty.extend(result.changed);
        each_type!(before.cells, T => for slot in self.dirty.iter() {
            let old = before.get::<T>(slot);
            let new = result.get::<T>(slot);
            let is_moving = match (old.to_value(), new.to_value()) {
                (Value::Number(old), Value::Number(new)) => (new - old).abs() > spec.precision,
                (old, new) => old != new,
            };
            let was_moving = std::mem::replace(entry(&mut self.is_moving, slot), is_moving);
            self.moving = self.moving + usize::from(is_moving) - usize::from(was_moving);
            self.values.set(slot, if is_moving { new } else { old });
        });
        let computed = self.dirty.len() as u64;
        self.dirty.clear();
        computed
    }
}

impl Iterate {
    pub fn new(plan: Arc<Plan>, column: ColumnId) -> Self {
        Self { plan, column, rounds: Vec::new(), wasted: 0 }
    }

    /// Once keeping them has cost what building them again would, so that a depth that comes and goes is cheap.
    fn drop_spare_rounds(&mut self, rows: usize) {
        let needed =
            self.rounds.iter().position(|round| round.moving == 0).map_or(self.rounds.len(), |settled| settled + 1);
        if self.wasted >= ((self.rounds.len() - needed) * rows) as u64 {
            self.rounds.truncate(needed);
            self.wasted = 0;
        }
    }
}

impl Operator for Iterate {
    fn run(&mut self, phase: Phase, inputs: &[Input<'_>], out: &mut Column) {
        let column = &self.plan.columns[self.column];
        let Op::Loop(spec) = &column.op else { unreachable!("built for a loop") };
        if !inputs.iter().any(Input::has_news) {
            return;
        }
        let known_rounds = self.rounds.len();
        for index in 0..known_rounds {
            let (earlier, rest) = self.rounds.split_at_mut(index);
            let before = earlier.last().map_or(inputs[START], |round| round.values.fresh());
            let computed = rest[0].run(phase, spec, &column.inputs, &[inputs, &[before]].concat());
            out.tally.computed += computed;
            self.wasted += if earlier.last().is_some_and(|round| round.moving == 0) { computed.max(1) } else { 0 };
        }
        // A new round starts from nothing, so it is told of every row.
        let mut known: Vec<SlotSet> = Vec::new();
        while self.rounds.len() < spec.max_rounds && self.rounds.last().is_none_or(|last| last.moving > 0) {
            let before = self.rounds.last().map_or(inputs[START], |round| round.values.fresh());
            if known.is_empty() {
                known = inputs.iter().map(Input::known_slots).collect();
            }
            known.truncate(inputs.len());
            known.push(before.known_slots());
            let whole = inputs.iter().chain([&before]).zip(&known).map(|(input, changed)| Input { changed, ..*input });
            let mut round = Round::new(&self.plan, self.column, spec);
            out.tally.computed += round.run(phase, spec, &column.inputs, &whole.collect::<Vec<_>>());
            self.rounds.push(round);
        }
        let Some(last) = self.rounds.last() else { return };
        out.tally.unsettled = last.moving as u64;
        let values = last.values.fresh();
        each_type!(values.cells, T => if self.rounds.len() == known_rounds {
            values.changed.iter().for_each(|slot| out.set(slot, values.get::<T>(slot)));
        } else {
            (0..values.cells.len().max(out.cells.len()) as Slot).for_each(|slot| out.set(slot, values.get::<T>(slot)));
        });
        self.drop_spare_rounds(inputs[0].cells.len());
    }
}
