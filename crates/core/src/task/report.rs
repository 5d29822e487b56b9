//! What a driver tells whoever watches it.

use super::{Commit, Counts, Restored, Task};
use crate::data::Nanos;
use crate::dataflow::{Occasion, RECENT_ROWS, SinkBatch, SinkRows, View};
use crate::plan::stages::{PhysicalPlan, StageId};
use crossbeam_channel::Sender;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Connecting,
    /// Outside the group, until the instances with another topology have left it.
    Waiting,
    /// Building the state of an edit from the source topics.
    Warming,
    Joining,
    /// Moving the state to another topology, or writing the first.
    Migrating,
    Standby,
    Restoring,
    Running,
    /// A commit is taking long.
    Stalled,
    /// It needs an answer from the schema registry, which is down.
    AwaitingRegistry,
}

impl Activity {
    pub const ALL: [Activity; 10] = {
        use Activity::*;
        [Connecting, Waiting, Warming, Joining, Migrating, Standby, Restoring, Running, Stalled, AwaitingRegistry]
    };

    /// As metrics and the health routes show it.
    pub fn name(self) -> &'static str {
        match self {
            Activity::Connecting => "connecting",
            Activity::Waiting => "waiting",
            Activity::Warming => "warming",
            Activity::Joining => "joining",
            Activity::Migrating => "migrating",
            Activity::Standby => "standby",
            Activity::Restoring => "restoring",
            Activity::Running => "running",
            Activity::Stalled => "stalled",
            Activity::AwaitingRegistry => "awaiting_registry",
        }
    }
}

/// Is given a running task, on that task's thread, and must not wait.
pub type TaskQuery = Box<dyn FnOnce(&mut Task) + Send>;

pub enum Report {
    Activity(Activity),
    /// The instance works in this layout from now on.
    PhysicalPlan(Arc<PhysicalPlan>),
    /// The task of this number is running here, and takes queries. Its counts start from zero.
    Started(usize, Restored, Sender<TaskQuery>),
    Counts(usize, Box<Counts>),
    /// The task of this number no longer runs here.
    Ended(usize),
    Committed(Committed),
    /// A task's views, which are now committed.
    Views(usize, Vec<(StageId, Arc<View>)>),
    Aborted,
    /// A commit may or may not be in, so the tasks are restored.
    CommitFailed,
    /// Tasks have come or gone.
    Rebalanced,
}

/// One transaction.
pub struct Committed {
    /// Sinks and their numbers of records. A sink may come several times.
    pub written: Vec<(usize, Occasion, usize)>,
    /// The last rows of each sink, in the order of writing.
    pub recent: Vec<SinkBatch>,
    pub state_bytes: usize,
    pub exchange_bytes: usize,
    pub snapshots: usize,
    pub first_read_at: Option<Nanos>,
    pub took: Duration,
}

impl Committed {
    pub fn of<'a>(commits: impl Iterator<Item = &'a Commit> + Clone, took: Duration) -> Self {
        let batches = commits.clone().flat_map(|commit| &commit.written);
        Self {
            recent: last_rows(batches.clone().collect()),
            written: batches.map(|batch| (batch.sink, batch.occasion, batch.rows.len())).collect(),
            state_bytes: commits.clone().flat_map(|commit| &commit.state).map(|record| record.0.len()).sum(),
            exchange_bytes: commits.clone().flat_map(|commit| &commit.messages).map(|(_, record)| record.0.len()).sum(),
            snapshots: commits.clone().filter(|commit| commit.ends_snapshot).count(),
            first_read_at: commits.filter_map(|commit| commit.first_read_at).min(),
            took,
        }
    }
}

/// Rows that are deferred are left out, since they would have to be computed once more.
fn last_rows(batches: Vec<&SinkBatch>) -> Vec<SinkBatch> {
    let mut room_by_sink = HashMap::new();
    let mut last = Vec::new();
    for batch in batches.into_iter().rev() {
        let room = room_by_sink.entry(batch.sink).or_insert(RECENT_ROWS);
        if let SinkRows::Ready(rows) = &batch.rows
            && *room > 0
        {
            let kept = rows[rows.len().saturating_sub(*room)..].to_vec();
            *room -= kept.len();
            last.push(SinkBatch { rows: kept.into(), ..*batch });
        }
    }
    last.reverse();
    last
}
