//! The part of `explain` that shows how several tasks share the work.

use super::{listed, node_names};
use crate::cli::common::table;
use inphase_core::lang::topology::Level;
use inphase_core::plan::Op;
use inphase_core::plan::stages::{PhysicalPlan, Route, ShuffleEdge, ShuffleKind, Stage, StageId};
use std::collections::BTreeSet;

pub fn describe(physical: &PhysicalPlan) -> String {
    if physical.tasks == 1 {
        return String::new();
    }
    let hops = physical.stages.iter().map(|stage| stage.place.depth + 1).max().unwrap_or(1);
    format!(
        "\nStages\n{}\nHops\n{}Each hop takes one commit, and the longest way has {hops}.\n",
        stages(physical),
        self::hops(physical)
    )
}

fn stages(PhysicalPlan { plan, stages, .. }: &PhysicalPlan) -> String {
    let topology = &plan.topology;
    let names = node_names(plan);
    let row = |(id, Stage { place, own, .. }): (StageId, &Stage)| {
        let name = |id: &usize| match plan.columns[*id].op {
            Op::Sink(sink) => Some(format!("sink {}", topology.sinks[sink].name)),
            _ => names.get(id).map(|names| names.join(", ")),
        };
        let rows = match place.split_by {
            Level::GLOBAL => "all on task 0".into(),
            split_by => format!("split by {}", topology.show_level(split_by)),
        };
        [(id + 1).to_string(), (place.depth + 1).to_string(), rows, listed(own.iter().filter_map(name))]
    };
    table(["stage", "hops to it", "its rows", "nodes and sinks"], stages.iter().enumerate().map(row))
}

fn hops(physical: &PhysicalPlan) -> String {
    let plan = &physical.plan;
    let topology = &physical.plan.topology;
    let names = node_names(&physical.plan);
    let whither = |stage: StageId, route: &Route| match route {
        Route::Everywhere => format!("stage {}, on every task", stage + 1),
        Route::By(_) => format!("stage {}", stage + 1),
    };
    let records = topology.sources.iter().zip(&physical.source_routes).flat_map(|(source, source_routes)| {
        source_routes
            .iter()
            .map(|(stage, route)| ["readers".into(), whither(*stage, route), format!("records of {}", source.name)])
    });
    let shuffle_edges = physical.shuffle_edges.iter().map(|ShuffleEdge { from, to, kind, level, route, columns }| {
        let name =
            |id: &usize| names.get(id).map_or_else(|| super::describe(plan, *id, &names), |names| names.join(", "));
        let level = topology.show_level(level.named());
        let values = columns.iter().map(name).collect::<BTreeSet<_>>();
        let what = match kind {
            ShuffleKind::Presence => format!("which rows of {level} each task knows of"),
            ShuffleKind::Summaries => format!("each task's part of: {}", listed(values.iter())),
            _ if values.is_empty() => format!("births and deaths in {level}"),
            ShuffleKind::Rows | ShuffleKind::Lookup => format!("changes in {level}: {}", listed(values.iter())),
        };
        [format!("stage {}", from + 1), whither(*to, route), what]
    });
    table(["from", "to", "carries"], records.chain(shuffle_edges))
}
