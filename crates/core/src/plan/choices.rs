//! What the planner is free to decide. None of it changes a result.
//!
//! The choices decide which stage has which state, and what travels between stages. So they are stored with the state,
//! and a release that would choose otherwise builds the stored plan from them to take that state over.

use super::{Column, Fingerprint};
use crate::lang::topology::Level;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choices {
    /// The calls of plain functions that have a column of their own, and are not fused into the one that reads them.
    pub unfused: BTreeSet<Fingerprint>,
    pub splits: Splits,
}

/// For each level: the key names that decide the task of its rows.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Splits(pub BTreeMap<Level, Level>);

impl Splits {
    /// Levels that are split alike need no hop between them. So the name that most levels have goes first, and
    /// those levels are split by all the names that they share.
    ///
    /// Format 1 stored no choices, and had these.
    pub fn with_fewest_hops(columns: &[Column], key_names: usize) -> Self {
        let mut left: BTreeSet<Level> = columns.iter().map(|column| column.level).collect();
        let mut splits = BTreeMap::new();
        left.remove(&Level::GLOBAL);
        while !left.is_empty() {
            let having =
                |key| left.iter().copied().filter(|level| level.includes(Level::of([key]))).collect::<Vec<_>>();
            let most = (0..key_names).rev().map(having).max_by_key(Vec::len).unwrap_or_default();
            let shared = most.iter().copied().reduce(Level::intersection).unwrap_or_default();
            for level in most {
                left.remove(&level);
                splits.insert(level, shared);
            }
        }
        Self(splits)
    }

    /// With no names, the first task has all of the level's rows.
    pub fn of(&self, level: Level) -> Level {
        self.0.get(&level).map_or(Level::GLOBAL, |split| split.intersection(level))
    }
}

#[cfg(test)]
impl Choices {
    /// Those of a planner that is unlike ours: it fuses nothing, and splits each level by its last name.
    pub fn unlike_ours(plan: &super::Plan) -> Self {
        use crate::lang::topology::Term;
        let topology = &plan.topology;
        let prints = super::fingerprint::Fingerprints::new(topology);
        let calls =
            topology.graph_terms().flat_map(Term::walk).filter(|term| term.is_plain() && !term.children().is_empty());
        let splits = plan.columns.iter().map(|column| (column.level, Level::of(column.level.keys().last())));
        Self { unfused: calls.map(|term| prints.term(term)).collect(), splits: Splits(splits.collect()) }
    }
}
