//! What an instance's machine is given at its start.

use super::topics;
use crate::checkpoint::TopicId;
use crate::data::{Nanos, Offset, Phase};
use crate::dataflow::Execution;
use crate::format::schemas::Schemas;
use crate::lang::expr::time::Start;
use crate::plan::Plan;
use crate::task::{CheckpointPolicy, TaskOptions};
use std::collections::BTreeMap;
use std::sync::Arc;

pub struct Config {
    pub plan: Arc<Plan>,
    pub group: String,
    /// Stable across restarts, if the user gave one.
    pub instance_id: Option<String>,
    /// Where other instances and `inphase state` reach this one.
    pub advertised: Option<String>,
    /// The number of tasks for a first start.
    pub tasks: Option<usize>,
    /// Where a new source begins to read, unless it says so itself.
    pub start: Start,
    /// An edit reads no record from before this time.
    pub warm_from: Option<Nanos>,
    /// Whether an edit may drop state that the topics could not give again.
    pub drops_state: bool,
    /// The topics that an edit may stop writing a sink to.
    pub leaves_topics: Vec<String>,
    /// Event time in nanoseconds, like `until`.
    pub emit_from: Option<Nanos>,
    pub until: Option<Nanos>,
    /// For a drain: where each source partition ended at the start.
    pub drain_ends: Option<BTreeMap<(String, TopicId, i32), Offset>>,
    /// Nanoseconds.
    pub checkpoint_interval: Nanos,
    pub min_journal_bytes: usize,
    pub max_replay: Nanos,
    pub slice_bytes: usize,
    /// How far back corrections reach, in running time and in a task's journal.
    pub correct_within: Nanos,
    pub max_history_bytes: u64,
    pub execution: Execution,
    /// Each task starts with a copy.
    pub schemas: Schemas,
    /// Must differ between any two instances: it names their producers and snapshots.
    pub seed: u64,
}

impl Config {
    pub(super) fn state_topic(&self) -> String {
        topics::state_topic(&self.group)
    }

    pub(super) fn exchange_topic(&self, tasks: usize) -> Option<String> {
        topics::exchange_topic(&self.group, tasks)
    }

    pub(super) fn task_topic(&self, tasks: usize) -> String {
        topics::task_topic(&self.group, tasks)
    }

    /// `incarnation` must differ for every task that is ever started.
    pub fn task_options(&self, incarnation: u64) -> TaskOptions {
        let length = self.plan.topology.phase;
        let Self { min_journal_bytes, max_replay, slice_bytes, correct_within, max_history_bytes, .. } = *self;
        TaskOptions {
            execution: self.execution.clone(),
            emit_from: self.emit_from.map_or(Phase::MIN, |time| length.containing(time)),
            until: self.until.map(|time| length.first_from(time)),
            checkpoints: Some(CheckpointPolicy {
                min_journal_bytes,
                max_replay,
                slice_bytes,
                incarnation,
                correct_within,
                max_history_bytes,
            }),
            schemas: Arc::new(self.schemas.copy()),
            is_warming: false,
        }
    }
}
