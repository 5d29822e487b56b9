//! What a driver tells whoever watches it.

use super::{Commit, Counts, Restored};
use std::time::Duration;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Connecting,
    Joining,
    Standby,
    Restoring,
    Running,
    /// A commit is taking long.
    Stalled,
}

impl Stage {
    pub const ALL: [Stage; 6] =
        [Stage::Connecting, Stage::Joining, Stage::Standby, Stage::Restoring, Stage::Running, Stage::Stalled];

    pub fn name(self) -> &'static str {
        ["connecting", "joining", "standby", "restoring", "running", "stalled"][self as usize]
    }
}

pub enum Report {
    Stage(Stage),
    /// A task is running, restored or new. Its counts start from zero.
    Started(Option<Restored>),
    Counts(Counts),
    Committed {
        /// Sinks and their numbers of records. A sink may come several times.
        written: Vec<(usize, usize)>,
        state_bytes: usize,
        ends_snapshot: bool,
        took: Duration,
    },
    Aborted,
}

impl Report {
    pub fn committed(commit: &Commit, took: Duration) -> Self {
        Report::Committed {
            written: commit.written.iter().map(|batch| (batch.sink, batch.rows.len())).collect(),
            state_bytes: commit.state.iter().map(|record| record.0.len()).sum(),
            ends_snapshot: commit.ends_snapshot,
            took,
        }
    }
}
