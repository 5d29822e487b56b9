//! The stage of each column: the earliest in which all that it reads can be had.

use super::StageKey;
use crate::lang::topology::{Grouping, Level};
use crate::plan::{ColumnId, Op, Plan, RecordInput, SourceColumn, Splits};
use std::collections::{BTreeSet, HashMap};

/// How a `by` or an `at` reaches rows on other tasks.
#[derive(Clone, Copy)]
pub enum Crossing {
    /// Each task sums up its members, in this stage.
    Summaries(StageKey),
    Lookup,
    /// It reads a field of a coarser source, whose records can simply go to every task.
    Records,
}

pub struct Placement<'a> {
    plan: &'a Plan,
    splits: &'a Splits,
    /// By column. For one of the source operator's, where it is first complete; any later stage can build it again.
    pub places: Vec<StageKey>,
    pub crossings: HashMap<ColumnId, Crossing>,
}

pub fn link_of(plan: &Plan, column: ColumnId) -> Option<&Grouping> {
    let link = match plan.columns[column].op {
        Op::Gather | Op::RecordGather => plan.columns[column].inputs[0],
        Op::Aggregate(..) | Op::Top(_) => plan.columns[column].inputs[1],
        _ => return None,
    };
    match &plan.columns[link].op {
        Op::Source(SourceColumn::Link(grouping) | SourceColumn::RecordLink(_, grouping)) => Some(grouping),
        _ => None,
    }
}

/// A vertex's columns, with the insides of its loops.
pub fn members(plan: &Plan, vertex: &[ColumnId]) -> Vec<ColumnId> {
    let insides = vertex.iter().filter_map(|&id| match &plan.columns[id].op {
        Op::Loop(inner) => Some(inner.body.iter().chain([&inner.value])),
        _ => None,
    });
    vertex.iter().chain(insides.flatten()).copied().collect()
}

impl<'a> Placement<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let places = vec![StageKey { depth: 0, split_by: Level::GLOBAL }; plan.columns.len()];
        let mut this = Self { plan, splits: &plan.choices.splits, places, crossings: HashMap::new() };
        for &id in &plan.vertices[0] {
            this.places[id] = this.home(plan.columns[id].level);
        }
        for vertex in &plan.vertices[1..] {
            let members = members(plan, vertex);
            let place = this.place(vertex, &members);
            for id in members {
                this.places[id] = place;
            }
        }
        this
    }

    /// The first stage to take a source's records.
    pub fn entry(&self, source: usize) -> StageKey {
        StageKey { depth: 0, split_by: self.splits.of(self.plan.input_ports[source].level) }
    }

    /// The entries of the sources whose keys include the level.
    pub fn entries(&self, level: Level) -> impl Iterator<Item = StageKey> {
        self.plan
            .input_ports
            .iter()
            .filter(move |input_port| input_port.level.includes(level))
            .map(|input_port| self.entry(input_port.number))
    }

    fn groupings_into(&self, level: Level) -> impl Iterator<Item = &Grouping> {
        self.plan.groupings.iter().filter(move |grouping| !grouping.is_projection() && grouping.to.includes(level))
    }

    /// The stages in which there can be a reason for a row of the level to exist.
    pub fn witnesses(&self, level: Level) -> BTreeSet<StageKey> {
        self.entries(level).chain(self.groupings_into(level).flat_map(|grouping| self.entries(grouping.from))).collect()
    }

    /// The first stage in which each task knows exactly which of its rows of the level exist.
    pub fn home(&self, level: Level) -> StageKey {
        let split_by = self.splits.of(level);
        let is_known_at_once = self.witnesses(level).iter().all(|views| views.split_by == split_by)
            && self.groupings_into(level).all(|grouping| grouping.preserves(split_by));
        StageKey { depth: usize::from(!is_known_at_once), split_by }
    }

    /// Whether every row is on the same task as its target.
    pub fn is_local(&self, link: &Grouping) -> bool {
        let split_by = self.splits.of(link.from);
        split_by == self.splits.of(link.to) && link.preserves(split_by)
    }

    fn after(&self, inputs: &[ColumnId], split_by: Level) -> StageKey {
        let arrival = |&id: &ColumnId| self.places[id].depth + usize::from(self.places[id].split_by != split_by);
        StageKey { depth: inputs.iter().map(arrival).max().unwrap_or(0), split_by }
    }

    fn place(&mut self, vertex: &[ColumnId], members: &[ColumnId]) -> StageKey {
        let plan = self.plan;
        let id = vertex[0];
        let column = &plan.columns[id];
        let split_by = self.splits.of(plan.columns[id].level);
        let reads = vertex.iter().flat_map(|&id| &plan.columns[id].inputs).copied();
        let reads: Vec<_> = reads.filter(|read| vertex.binary_search(read).is_err()).collect();
        // A sink of pairs that looks rows up itself must have all of them.
        let reads_other_tables = |id: &ColumnId| {
            let programs = plan.columns[*id].per_record.iter().flat_map(|per_record| &per_record.programs);
            programs.flat_map(|program| &program.inputs).any(|input| matches!(input, RecordInput::Lookup { .. }))
        };
        if members.iter().any(reads_other_tables) {
            return self.after(&reads, Level::GLOBAL);
        }
        let Some(link) = members.iter().filter_map(|&id| link_of(plan, id)).find(|link| !self.is_local(link)) else {
            return self.after(&reads, split_by);
        };
        let (crossing, near, hop_from) = match (&column.op, &column.inputs[..]) {
            // A hop for each round, or for each phase, would never keep up.
            _ if members.len() > 1 => return self.after(&reads, Level::GLOBAL),
            // A row's place depends on all of its group, and no summary could stand for that.
            (Op::Top(_), _) => return self.after(&reads, Level::GLOBAL),
            (Op::Gather | Op::RecordGather, &[near, values]) => match plan.columns[values].op {
                Op::Source(SourceColumn::Field { .. }) if link.is_projection() => (Crossing::Records, near, None),
                _ => (Crossing::Lookup, near, Some(self.places[values])),
            },
            (_, inputs) => {
                let partial = self.after(&inputs[1..], self.splits.of(link.from));
                (Crossing::Summaries(partial), inputs[0], Some(partial))
            }
        };
        self.crossings.insert(id, crossing);
        StageKey { depth: self.after(&[near], split_by).depth.max(hop_from.map_or(0, |far| far.depth + 1)), split_by }
    }
}
