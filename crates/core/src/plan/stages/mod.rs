//! A plan cut into stages, for several tasks. Every task runs every stage, each on its share of the rows.
//!
//! A stage is a plan of its own, with the whole plan's column numbers. It takes the records of the sources that
//! it reads, and **shuffle edges** from earlier stages. How a plan is cut, given its `Choices`, is part of the stored
//! format.

mod cutting;
mod placement;
mod routing;

pub use routing::Route;

use super::{ColumnId, Fingerprint, Op, Plan, SourceColumn};
use crate::data::Array;
use crate::lang::topology::Level;
use std::collections::BTreeMap;
use std::sync::Arc;

pub type StageId = usize;

pub const MAX_TASKS: usize = 1024;

#[derive(Debug)]
pub struct PhysicalPlan {
    pub plan: Arc<Plan>,
    pub tasks: usize,
    /// Each comes after those that feed it.
    pub stages: Vec<Stage>,
    pub shuffle_edges: Vec<ShuffleEdge>,
    /// By source: the stages that take its records, the one that holds its own level first.
    pub source_routes: Vec<Vec<(StageId, Route)>>,
    /// By input port number: an empty array for each field.
    pub formats: Vec<Vec<Array>>,
}

#[derive(Debug)]
pub struct Stage {
    pub place: StageKey,
    pub plan: Arc<Plan>,
    /// The columns of the whole plan that are computed here and nowhere else.
    pub own: Vec<ColumnId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct StageKey {
    /// How many stages come before it on the longest way from a source.
    pub depth: usize,
    /// The key names that decide a row's task. With none, the first task has all rows.
    pub split_by: Level,
}

#[derive(Debug)]
pub struct ShuffleEdge {
    pub from: StageId,
    pub to: StageId,
    pub kind: ShuffleKind,
    /// Of the rows as they are sent.
    pub level: Level,
    pub route: Route,
    /// The columns that it carries, or for `Summaries` those that they are for.
    pub columns: Vec<ColumnId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ShuffleKind {
    /// Births, deaths and values, to each row's task.
    Rows,
    /// The same, to every task, for `at` or for finer rows to read.
    Lookup,
    /// That a task has a reason for a row to exist.
    Presence,
    /// What a task's members give to each group.
    Summaries,
}

impl ShuffleKind {
    /// Whether each task's row arrives as a row of its own.
    pub fn is_by_sender(self) -> bool {
        matches!(self, ShuffleKind::Presence | ShuffleKind::Summaries)
    }

    fn arrives_at(self, level: Level) -> Level {
        match self {
            ShuffleKind::Rows => level,
            ShuffleKind::Lookup => level.apart(),
            ShuffleKind::Presence | ShuffleKind::Summaries => level.by_sender(),
        }
    }
}

impl PhysicalPlan {
    pub fn new(plan: &Arc<Plan>, tasks: usize) -> Arc<PhysicalPlan> {
        let (stages, shuffle_edges, source_routes) = if tasks == 1 {
            let place = StageKey { depth: 0, split_by: Level::GLOBAL };
            let whole = Stage { place, plan: plan.clone(), own: (0..plan.columns.len()).collect() };
            (vec![whole], Vec::new(), vec![vec![(0, Route::By(Vec::new()))]; plan.input_ports.len()])
        } else {
            cutting::cut(plan)
        };
        let mut formats = vec![Vec::new(); plan.input_ports.len() + shuffle_edges.len()];
        for Stage { plan, .. } in &stages {
            for input_port in &plan.input_ports {
                formats[input_port.number] =
                    input_port.fields.iter().map(|&id| plan.columns[id].empty.clone()).collect();
            }
        }
        Arc::new(PhysicalPlan { plan: plan.clone(), tasks, stages, shuffle_edges, source_routes, formats })
    }

    /// Of all that stored journals and messages rely on: what the stages' numbers mean, and what each input port takes.
    pub fn cut_fingerprint(&self) -> Fingerprint {
        let of_stage = |Stage { place, plan, .. }: &Stage| {
            let of_port = |port: &super::InputPort| {
                let fields: Vec<_> = port.fields.iter().map(|&id| plan.columns[id].fingerprint).collect();
                (port.number, port.level, fields)
            };
            (place.split_by, plan.input_ports.iter().map(of_port).collect::<Vec<_>>())
        };
        let edges: Vec<_> = self.shuffle_edges.iter().map(|edge| (edge.from, edge.to, edge.kind as u8)).collect();
        Fingerprint::of((self.stages.iter().map(of_stage).collect::<Vec<_>>(), edges))
    }

    pub fn port_of_edge(&self, edge: usize) -> usize {
        self.source_routes.len() + edge
    }

    pub fn takes_sources(&self, stage: StageId) -> bool {
        self.stages[stage]
            .plan
            .input_ports
            .first()
            .is_some_and(|input_port| input_port.number < self.source_routes.len())
    }

    /// The stage that computes a column of the whole plan.
    pub fn stage_of(&self, column: ColumnId) -> Option<StageId> {
        self.stages.iter().position(|stage| stage.own.contains(&column))
    }

    /// For each level that has a sink, a node or a field: a column of it, and its stage, which has the level's rows.
    pub fn levels(&self) -> BTreeMap<Level, (ColumnId, StageId)> {
        let plan = &self.plan;
        let owned = (0..).zip(&self.stages).flat_map(|(id, stage)| stage.own.iter().map(move |&column| (column, id)));
        let mut levels = BTreeMap::new();
        // A stage that only takes a source knows only that source's keys, so any other column is better.
        for (column, stage) in owned {
            match plan.columns[column].op {
                Op::Source(SourceColumn::Field { .. }) => {
                    _ = levels.entry(plan.columns[column].level).or_insert((column, stage))
                }
                Op::Source(_) => {}
                _ => _ = levels.insert(plan.columns[column].level, (column, stage)),
            }
        }
        levels
    }

    /// The task that reads a partition. Topics begin at different tasks, so that small ones spread out too.
    pub fn reader_of(&self, topic: &str, partition: i32) -> usize {
        let named = self.plan.topology.named_topics();
        let first = match named.binary_search(&topic) {
            Ok(place) => place * self.tasks / named.len(),
            Err(_) => (xxhash_rust::xxh3::xxh3_64(topic.as_bytes()) % self.tasks as u64) as usize,
        };
        (first + partition.unsigned_abs() as usize) % self.tasks
    }
}
