//! Which key names decide the task of each level's rows.

use crate::lang::topology::{Grouping, Level};
use crate::plan::Plan;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use xxhash_rust::xxh3::xxh3_64_with_seed;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Route {
    /// By the values at these positions of the key. With none, to the first task.
    By(Vec<usize>),
    Everywhere,
}

impl Route {
    /// For rows of `level` on their way to a stage that is split by these names.
    pub fn to(split_by: Level, level: Level) -> Route {
        if level.includes(split_by) { Route::By(split_by.positions_in(level)) } else { Route::Everywhere }
    }

    #[inline]
    pub fn tasks(&self, key: &str, tasks: usize) -> Range<usize> {
        let Route::By(positions) = self else { return 0..tasks };
        let values = key.as_bytes().split(|&byte| byte == 0).enumerate().filter(|(at, _)| positions.contains(at));
        let task = (values.fold(0, |hash, (_, value)| xxh3_64_with_seed(value, hash)) % tasks as u64) as usize;
        task..task + 1
    }
}

pub struct Splits(BTreeMap<Level, Level>);

impl Splits {
    /// Levels that are split alike need no hop between them. So the name that most levels have goes first, and
    /// those levels are split by all the names that they share.
    pub fn new(plan: &Plan) -> Self {
        let mut left: BTreeSet<Level> = plan.columns.iter().map(|column| column.level).collect();
        let mut splits = BTreeMap::from([(Level::GLOBAL, Level::GLOBAL)]);
        left.remove(&Level::GLOBAL);
        while !left.is_empty() {
            let having =
                |key| left.iter().copied().filter(|level| level.includes(Level::of([key]))).collect::<Vec<_>>();
            let most = (0..plan.topology.key_names.len()).rev().map(having).max_by_key(Vec::len).unwrap_or_default();
            let shared = most.iter().copied().reduce(Level::intersection).unwrap_or_default();
            for level in most {
                left.remove(&level);
                splits.insert(level, shared);
            }
        }
        Self(splits)
    }

    pub fn of(&self, level: Level) -> Level {
        self.0[&level]
    }

    /// Whether every row is on the same task as its target.
    pub fn is_local(&self, link: &Grouping) -> bool {
        self.of(link.from) == self.of(link.to) && link.preserves(self.of(link.from))
    }
}
