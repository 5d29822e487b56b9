//! The reading part of a migration: restores all the old tasks in one place, and shares their state out anew.
//! It can take minutes, so it is a machine of its own, and the instance goes on polling the group meanwhile.

use super::history::Topics;
use super::machine::Port;
use super::reconfigure::{Change, StoredLayout};
use super::state_log::{Found, StateLog};
use super::{CancelToken, Config, Damage, Machine, ReadEffect, RunError};
use crate::checkpoint::{FORMAT, Layout, Upload};
use crate::data::Nanos;
use crate::dataflow::SinkBatch;
use crate::lang::expr::time::Start;
use crate::plan::stages::PhysicalPlan;
use crate::task::{Commit, Settled, Settling, Task, TaskOptions};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

pub struct SettleJob {
    /// Is cancelled if the instance stops, or loses the lock.
    pub stop: CancelToken,
    pub(super) config: Arc<Config>,
    pub(super) change: Box<Change>,
    pub(super) incarnation: u64,
}

/// All that must be written for a new layout to hold.
pub struct NewLayout {
    pub(super) layout: Layout,
    /// By task: its snapshot, and a commit with its offsets.
    pub(super) tasks: Vec<(Upload, Commit)>,
    /// What the old tasks wrote while the messages between them were used up.
    pub(super) written: Vec<SinkBatch>,
}

impl SettleJob {
    /// Ends with `None` if the stored layout is not the one that the job starts from.
    pub fn into_machine(
        mut self,
        now: Instant,
    ) -> Machine<ReadEffect, Infallible, Result<Option<NewLayout>, RunError>> {
        Machine::new(now, async move |port| self.prepare(&port).await)
    }

    async fn prepare(&mut self, port: &Port<ReadEffect>) -> Result<Option<NewLayout>, RunError> {
        let mut warmer = self.change.warmer.take();
        let config = &self.config;
        let Change { plan, edit, tasks, is_for_reset, .. } = &*self.change;
        let options = TaskOptions { until: None, ..config.task_options(self.incarnation) };
        let not_before = warmer.as_ref().and_then(|warmer| warmer.has_run_to().max(config.warm_from));
        let Some((mut settled, written)) = self.settle(port, &options, not_before).await? else { return Ok(None) };
        let topics = Topics { port, config };
        let position = settled.position();
        let damage = |what| Damage::corrupt(&config.state_topic(), 0, what);
        if let Some(warmer) = &mut warmer {
            warmer.check_overlap(&topics, &position, &mut settled).await?;
        }
        settled.edit(plan, edit).map_err(damage)?;
        if let Some(warmer) = warmer {
            warmer.finish(&topics, &position, &mut settled).await?;
        }

        for (id, source) in plan.topology.sources.iter().enumerate().filter(|_| !is_for_reset) {
            // For a source that has been read before, only partitions that are new since are without an offset.
            let start = if settled.knows(id) { Start::Earliest } else { source.start.unwrap_or(config.start) };
            for topic in topics.of(source).await? {
                for (partition, first) in (0..).zip(topics.offsets(&topic, start).await?) {
                    settled.start_reading(id, &topic, partition, first);
                }
            }
        }
        let exchange = config.exchange_topic(*tasks).into_iter().cycle().zip(0..*tasks as i32).collect();
        let exchange_ends = port.ask(|reply| ReadEffect::TrueEnds(exchange, reply)).await?;
        let new_tasks =
            settled.share_out(&PhysicalPlan::new(plan, *tasks), &options, &exchange_ends).map_err(damage)?;
        let layout = new_tasks[0].layout();
        Ok(Some(NewLayout { layout, tasks: new_tasks.into_iter().map(Task::into_first_commit).collect(), written }))
    }

    /// The new layout will not resume before the time `not_before`.
    async fn settle(
        &self,
        port: &Port<ReadEffect>,
        options: &TaskOptions,
        not_before: Option<Nanos>,
    ) -> Result<Option<(Settled, Vec<SinkBatch>)>, RunError> {
        let config = &self.config;
        let log = StateLog::new(port, &config.group, &self.stop);
        let Some(StoredLayout { layout, plan }) = &self.change.old else {
            let (found, _) = log.settled_state(0, None).await?;
            let is_first_start = matches!(found, Found::Nothing);
            return Ok(is_first_start.then(|| (Settled::nothing(&config.plan, options.emit_from), Vec::new())));
        };
        let physical = PhysicalPlan::new(plan, layout.tasks);
        let mut tasks = Vec::new();
        let mut format = FORMAT;
        // Only phases that give the same output when they are run again can be.
        let mut can_overlap = plan.topology.phase == self.change.plan.topology.phase && !self.change.is_for_reset;
        for number in 0..layout.tasks {
            let (Found::State(stored), _) = log.settled_state(number, Some(*layout)).await? else { return Ok(None) };
            format = format.min(stored.format);
            let (task, restored) = log.rebuild(&physical, number, options.clone(), *stored).await?;
            can_overlap &= format == FORMAT && !restored.has_diverged;
            tasks.push(task);
        }
        // Only now is it certain that no task's last owner can send any more.
        if let Some(exchange_topic) = config.exchange_topic(layout.tasks) {
            for task in &mut tasks {
                log.receive_all(&exchange_topic, task).await?;
            }
        }
        let damage = |what| Damage::corrupt(&config.state_topic(), 0, what);
        let mut settling = Settling::new(tasks);
        while let Some((number, recall)) = settling.run().map_err(damage)? {
            settling.recalled(log.recall(&physical, (number, *layout), options.clone(), recall).await?);
        }
        let overlap = can_overlap.then(|| settling.overlap(&self.change.edit, not_before)).flatten();
        let (mut settled, written) = settling.finish(&self.change.edit).map_err(damage)?;
        if let Some((phase, recalls)) = overlap {
            let mut tasks = Vec::new();
            for (number, recall) in recalls.into_iter().enumerate() {
                tasks.push(log.recall(&physical, (number, *layout), options.clone(), recall).await?);
            }
            settled.add_earlier(tasks, phase);
        }
        settled.upgrade(format).map_err(damage)?;
        Ok(Some((settled, written)))
    }
}
