//! A task: records and the time go in, commits come out. It does no I/O and reads no clock, so `run`, `replay` and the
//! tests all drive this very code.
//!
//! A `TaskLoop` decides when it runs, marks and commits. Its driver only gives it input (`input.rs`). A `Task` joins
//! five parts:
//!
//! | part | owns |
//! | --- | --- |
//! | `Sources` | the partitions, their decoders and their watermarks |
//! | `Exchange` | the messages to and from other tasks; a task that is the only one has none, and one stage |
//! | `Stages` | the open phases and the graphs |
//! | `Checkpoints` | the journal, the markers and the commits |
//! | `Corrections` | the records that came after their phases had run, and how far the task is in going back for them |

mod backlog;
mod checkpoint;
mod correction;
mod counts;
mod divergence;
mod gauges;
mod input;
mod local_group;
mod markers;
mod memory;
mod migration;
mod moved;
mod output;
mod past;
mod report;
mod rest;
mod restore;
mod settling;
mod snapshot_schedule;
mod sources;
mod stage_run;
mod stages;
mod task_loop;
#[cfg(test)]
pub mod tests;
mod warming;
mod wrapped_keys;

pub use crate::time::partitions::PartitionId;
pub use checkpoint::{CheckpointPolicy, Commit, MarkerKind};
pub use correction::{CorrectionCounts, Recall};
pub use counts::{Counts, LateCause, Leap, NodeCounts, Reason, SourceCounts};
pub use gauges::{Gauges, PartitionGauges, WatermarkHolder};
pub use input::IngestError;
pub use local_group::LocalGroup;
pub use memory::OutOfMemory;
pub use migration::Settled;
pub use output::Encoders;
pub use past::{NoPast, Past};
pub use report::{Activity, Committed, Report, TaskQuery};
pub use rest::MAX_REST;
pub use restore::{JournalReplay, Restored};
pub use settling::{Overlap, Settling};
pub use sources::DeadLetter;
pub use task_loop::{TaskEffect, TaskLoop};
pub use warming::{Position, Warmed};

use crate::checkpoint::{InputTime, Layout};
use crate::data::{BatchSlice, Nanos, Offset, Phase};
use crate::dataflow::{Execution, View};
use crate::format::schemas::Schemas;
use crate::plan::Plan;
use crate::plan::stages::{PhysicalPlan, StageId};
use crate::shuffle::Exchange;
use crate::time::partitions::Outlook;
use checkpoint::Checkpoints;
use correction::Corrections;
use sources::Sources;
use stage_run::StageRun;
use stages::Stages;
use std::sync::Arc;

/// `advance` returns after this many rounds, so that its driver can attend to other things.
const MAX_ROUNDS: usize = 256;

#[derive(Clone)]
pub struct TaskOptions {
    pub execution: Execution,
    /// The first phase that writes to sinks. A restored task keeps the one it started with.
    pub emit_from: Phase,
    /// The first phase not to run. When all input has ended, every earlier one runs.
    pub until: Option<Phase>,
    /// `None` stores nothing: commits then hold only output.
    pub checkpoints: Option<CheckpointPolicy>,
    pub schemas: Arc<Schemas>,
    /// It builds the state of an edit from the sources' history (`warming.rs`).
    pub is_warming: bool,
}

impl TaskOptions {
    pub fn without_checkpoints(execution: Execution, until: Option<Phase>) -> Self {
        Self { execution, emit_from: Phase::MIN, until, checkpoints: None, schemas: Arc::default(), is_warming: false }
    }
}

pub struct Task {
    plan: Arc<Plan>,
    physical: Arc<PhysicalPlan>,
    number: usize,
    layout: Layout,
    options: TaskOptions,
    sources: Sources,
    exchange: Option<Exchange>,
    stages: Stages,
    checkpoints: Checkpoints,
    corrections: Corrections,
    /// Of all partitions of all tasks, as of the last `advance`. So is `has_input_ended`.
    group_time: InputTime,
    has_input_ended: bool,
    /// In a migration: the phase that it runs up to, whatever its partitions say.
    settles_at: Option<Phase>,
    /// By the clock: since when no task of the group has had any work in sight.
    calm_since: Option<Nanos>,
}

impl Task {
    pub fn new(physical: &Arc<PhysicalPlan>, number: usize, epoch: u32, options: TaskOptions) -> Self {
        let plan = &physical.plan;
        let layout = Layout { epoch, tasks: physical.tasks, plan: plan.fingerprint() };
        Self {
            plan: plan.clone(),
            physical: physical.clone(),
            number,
            layout,
            sources: Sources::new(plan, &options.schemas),
            exchange: (physical.tasks > 1).then(|| Exchange::new(physical, number, epoch, [Phase::MIN; 2])),
            stages: Stages::new(physical, &options),
            checkpoints: Checkpoints::new(physical, layout, &options),
            corrections: Corrections::new(Phase::MIN),
            group_time: InputTime::default(),
            has_input_ended: false,
            settles_at: None,
            calm_since: None,
            options,
        }
    }

    pub fn number(&self) -> usize {
        self.number
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    pub fn emit_from(&self) -> Phase {
        self.options.emit_from
    }

    /// The first phase with records that this task has run.
    pub fn first_phase(&self) -> Option<Phase> {
        self.stages.iter().filter_map(|stage| stage.first_phase).min()
    }

    /// The first phase that some stage has never been given. A correction does not set it back.
    pub fn frontier(&self) -> Phase {
        self.stages.least_frontier()
    }

    /// The greatest of the stages' frontiers.
    pub fn farthest(&self) -> Phase {
        self.stages.greatest_frontier()
    }

    /// The first phase that can take a record of this task's partitions without a correction.
    fn first_open(&self) -> Phase {
        self.exchange.as_ref().map_or(self.stages[0].published_frontier(), |exchange| exchange.promised)
    }

    /// Whether all input has ended, and every phase has been given to the graph. With several tasks, whether all
    /// have also committed theirs.
    pub fn is_drained(&self) -> bool {
        let has_run_all = match &self.exchange {
            Some(exchange) => self.sources.drain.as_ref().is_some_and(|drain| exchange.is_drained(drain)),
            None => self.has_input_ended && self.stages[0].frontier >= self.stages[0].closed_to,
        };
        has_run_all && self.corrections.is_at_rest()
    }

    /// Closes the phases that can close, and runs what it can without waiting.
    pub fn advance(&mut self, now: Nanos) {
        let closed_to = self.settles_at.unwrap_or_else(|| self.close_phases(now));
        self.correct(now);
        self.note_calm(now);
        if let Some(exchange) = &mut self.exchange {
            exchange.settle_credits();
        }
        for (id, stage) in self.stages.iter_mut().enumerate() {
            // Among several tasks, a stage goes by what all have told it.
            let told = self.exchange.as_ref().map(|exchange| exchange.closed_to(id));
            let closed_to = match stage.rerun_end() {
                Some(end) => told.unwrap_or(end).min(end),
                None => {
                    let until = self.options.until.unwrap_or(Phase::MAX).max(stage.written_to);
                    told.unwrap_or(closed_to.max(stage.written_to)).min(until)
                }
            };
            stage.closed_to = closed_to.max(stage.frontier);
        }
        for id in 0..self.stages.len() {
            self.run_stage(id);
        }
    }

    /// Applies the rule of `time/closing.rs` to the partitions as they now are. Returns the first phase that is open.
    fn close_phases(&mut self, now: Nanos) -> Phase {
        self.adopt_wider_drain();
        let outlook = Outlook {
            has_closed_phases: self.first_open() > Phase::MIN,
            drain: self.sources.drain.as_deref(),
            group: self.group_time,
            can_correct: self.checkpoints.reach.allows_corrections(),
        };
        let mut time = self.sources.inputs.time(now, outlook);
        if let Some(exchange) = &mut self.exchange {
            time = exchange.promise(time, self.sources.inputs.first_open(), self.sources.drain.as_ref());
        }
        self.group_time = time;
        self.has_input_ended = time.has_ended();
        time.closed_to(self.plan.topology.phase, self.options.until)
    }

    /// An instance that started later has seen more partitions. They hold time back until the driver reads them.
    fn adopt_wider_drain(&mut self) {
        let (Some(exchange), Some(drain)) = (&self.exchange, &mut self.sources.drain) else { return };
        for (topic, id, number) in exchange.widen(drain) {
            if self.sources.inputs.topic_id(&topic) == id && self.reads(&topic, number) {
                self.partition(&topic, number, |_| Offset::ZERO);
            }
        }
    }

    fn run_stage(&mut self, id: StageId) {
        for _ in 0..MAX_ROUNDS {
            let may_feed = self.may_feed(id);
            let stage = &mut self.stages[id];
            let has_fed = may_feed && stage.feed(stage.closed_to, &self.sources.inputs.timeline);
            stage.engine.start_work();
            self.collect();
            if !has_fed {
                return;
            }
        }
    }

    fn may_feed(&self, id: StageId) -> bool {
        let stage = &self.stages[id];
        stage.frontier < stage.closed_to
            && !self.stages.has_much_output()
            && !self.checkpoints.has_backlog()
            && (self.corrections.may_run_phases() || stage.frontier < stage.written_to)
            // In a correction no stage runs on before all have caught up, so none may wait for room.
            && (stage.rerun_end().is_some() || self.exchange.as_ref().is_none_or(|exchange| exchange.may_run(id)))
    }

    /// Works until the oldest phase or marker has left each graph. False if there was none.
    pub fn finish_oldest(&mut self) -> bool {
        let was_busy = self.stages.finish_oldest();
        self.collect();
        was_busy
    }

    /// For when there is nothing to read. False if there is also nothing to do until more is read or committed.
    pub fn wait(&mut self) -> bool {
        self.finish_oldest() || (0..self.stages.len()).any(|id| self.may_feed(id)) || self.has_correction_step_due()
    }

    /// Takes the records of the phases that have closed away from a task that is the only one, before it runs them.
    pub fn take_closed_phases(&mut self, now: Nanos) -> Vec<(Phase, Vec<BatchSlice>)> {
        let closed_to = self.close_phases(now);
        self.stages[0].open.defer_to_start(self.sources.inputs.timeline.start, closed_to);
        std::iter::from_fn(|| self.stages[0].open.take_before(closed_to)).collect()
    }

    /// Has each stage put a view in a commit, once it has run just the phases before `frontier`. False if one is past
    /// that.
    pub fn look_at(&mut self, frontier: Phase) -> bool {
        if frontier < self.farthest() || frontier == Phase::MIN {
            return false;
        }
        for stage in self.stages.iter_mut() {
            stage.look_at(frontier);
        }
        true
    }

    /// By stage, for a task that has drained or has been restored.
    pub fn last_views(&mut self) -> Vec<Arc<View>> {
        self.stages.iter_mut().map(StageRun::view_now).collect()
    }
}

#[cfg(test)]
impl Task {
    pub fn is_in_correction(&self) -> bool {
        self.corrections.is_urgent()
    }

    /// Panics if the task's parts contradict themselves or each other.
    pub fn check_invariants(&self) {
        for stage in self.stages.iter() {
            stage.open.check_invariants();
            stage.engine.check_invariants();
            assert!(
                stage.open.first().is_none_or(|phase| phase >= stage.frontier),
                "records wait for a phase that has run"
            );
        }
        self.checkpoints.check_invariants(self.stages.iter().map(|stage| stage.marked.len()).max().unwrap_or(0));
        self.corrections.overdue.check_invariants();
        if let Some(exchange) = &self.exchange {
            exchange.check_invariants(&self.frontiers_to_report());
        }
    }
}
