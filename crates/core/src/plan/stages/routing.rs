//! Which task a row goes to.

use crate::lang::topology::Level;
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
