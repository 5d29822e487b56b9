//! What a driver tells whoever watches it.

use super::{Commit, Counts, Restored};
use std::time::Duration;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Connecting,
    /// Outside the group, until the instances with another topology have left it.
    Waiting,
    Joining,
    /// Moving the state to another topology, or writing the first.
    Migrating,
    Standby,
    Restoring,
    Running,
    /// A commit is taking long.
    Stalled,
}

impl Activity {
    pub const ALL: [Activity; 8] = {
        use Activity::*;
        [Connecting, Waiting, Joining, Migrating, Standby, Restoring, Running, Stalled]
    };

    pub fn name(self) -> &'static str {
        ["connecting", "waiting", "joining", "migrating", "standby", "restoring", "running", "stalled"][self as usize]
    }
}

pub enum Report {
    Activity(Activity),
    /// The task of this number is running here. Its counts start from zero.
    Started(usize, Restored),
    Counts(usize, Counts),
    /// It no longer is.
    Ended(usize),
    Committed {
        /// Sinks and their numbers of records. A sink may come several times.
        written: Vec<(usize, usize)>,
        state_bytes: usize,
        exchange_bytes: usize,
        snapshots: usize,
        took: Duration,
    },
    Aborted,
}

impl Report {
    /// Of one transaction.
    pub fn committed<'a>(commits: impl Iterator<Item = &'a Commit> + Clone, took: Duration) -> Self {
        Report::Committed {
            written: commits
                .clone()
                .flat_map(|commit| &commit.written)
                .map(|batch| (batch.sink, batch.rows.len()))
                .collect(),
            state_bytes: commits.clone().flat_map(|commit| &commit.state).map(|record| record.0.len()).sum(),
            exchange_bytes: commits.clone().flat_map(|commit| &commit.messages).map(|(_, record)| record.0.len()).sum(),
            snapshots: commits.filter(|commit| commit.ends_snapshot).count(),
            took,
        }
    }
}
