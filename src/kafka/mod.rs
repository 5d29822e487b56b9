//! Drives a task from Kafka: membership, readers, transactions and topics.
//!
//! This thread polls the group and commits, and nothing else does either. So no rebalance can slip in
//! between checking that the task is ours and sending the offsets that prove it to the broker.

mod client;
mod cluster;
mod dead_letter;
mod group;
mod queue;
mod readers;
mod restore;
mod settings;
mod topics;
mod transaction;
mod worker;

pub use client::Flag;
pub use settings::{Settings, dead_letter_topic, property_fault, state_topic};

use crate::plan::Plan;
use crate::task::{Commit, Report, Stage};
use anyhow::{Result, anyhow};
use client::{Halt, Logger, retry};
use cluster::{Cluster, TopicPartition};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use group::{Group, Role, Tenure};
use rdkafka::Offset;
use std::sync::Arc;
use std::thread::Thread;
use std::time::{Duration, Instant};
use topics::Admin;
use transaction::{Outcome, Transactor};

/// That of the only task.
const STATE_PARTITION: i32 = 0;
const POLL_EVERY: Duration = Duration::from_millis(20);

/// What the threads of a running instance share.
struct Instance<'a> {
    settings: &'a Settings,
    plan: &'a Arc<Plan>,
    stop: &'a Flag,
    report: &'a (dyn Fn(Report) + Sync),
    logger: Logger,
    cluster: Cluster,
    partitions: Vec<TopicPartition>,
    /// For a drain: where each of those ended at the start.
    drain_ends: Option<Vec<i64>>,
}

/// Runs until `stop` is raised or a drain is complete, then checkpoints and leaves the group.
pub fn run(settings: &Settings, plan: &Arc<Plan>, stop: &Flag, report: &(dyn Fn(Report) + Sync)) -> Result<()> {
    match serve(settings, plan, stop, report) {
        Ok(()) | Err(Halt::Stopped) => Ok(()),
        Err(Halt::Failed(error)) => Err(error),
    }
}

fn serve(settings: &Settings, plan: &Arc<Plan>, stop: &Flag, report: &(dyn Fn(Report) + Sync)) -> Result<(), Halt> {
    let logger = Logger::default();
    let cluster = Cluster::new(settings, &logger)?;
    let partitions = cluster.wait_for_topics(&plan.topology.source_topics(), stop)?;
    let find_ends = || retry(stop, "find where the sources end", || cluster.edges(&partitions, Offset::End));
    let drain_ends = settings.drains.then(find_ends).transpose()?;
    let admin = settings.has_admin_api.then(|| Admin::new(settings, &logger)).transpose()?;
    admin.iter().try_for_each(|admin| admin.prepare(settings, &plan.topology, &cluster, stop))?;
    let instance = Instance { settings, plan, stop, report, logger, cluster, partitions, drain_ends };

    let name = settings.instance_id.clone().unwrap_or_else(|| format!("{:016x}", fastrand::u64(..)));
    let new_transactor =
        || Transactor::new(settings, plan, &format!("{}-{name}", settings.group), &instance.logger, stop);
    let mut transactor = new_transactor()?;
    let group = Group::join(settings, &instance.logger)?;
    loop {
        let tenure = wait_for_task(&instance, &group)?;
        report(Report::Stage(Stage::Restoring));
        let owner = Owner {
            instance: &instance,
            group: &group,
            admin: admin.as_ref(),
            transactor: &mut transactor,
            tenure,
            state_end: 0,
            snapshot_start: 0,
        };
        match owner.serve()? {
            End::Finished => return Ok(()),
            End::TaskLost => {
                tracing::warn!("the group took the task away; its next owner goes on from the last commit")
            }
            End::ProducerLost(error) if stop.is_raised() => {
                return Err(anyhow!("stopped without a last checkpoint: {error}").into());
            }
            End::ProducerLost(error) => {
                report(Report::Stage(Stage::Connecting));
                group.poll()?;
                tracing::warn!("a commit failed, so the task goes back to the last one that Kafka has: {error}");
                transactor = new_transactor()?;
            }
        }
    }
}

fn wait_for_task(instance: &Instance<'_>, group: &Group) -> Result<Tenure, Halt> {
    let mut known = None;
    while !instance.stop.is_raised() {
        match group.poll()? {
            Role::Owner(tenure) => return Ok(tenure),
            role if known.replace(role) == Some(role) => {}
            Role::Joining => (instance.report)(Report::Stage(Stage::Joining)),
            Role::Standby => {
                tracing::info!(
                    "standing by: another instance of `{}` has its one task, and this one takes over when that stops",
                    instance.settings.group
                );
                (instance.report)(Report::Stage(Stage::Standby));
            }
        }
        std::thread::sleep(POLL_EVERY);
    }
    Err(Halt::Stopped)
}

enum End {
    Finished,
    TaskLost,
    ProducerLost(rdkafka::error::KafkaError),
}

/// Commits for the task during one tenure.
struct Owner<'a> {
    instance: &'a Instance<'a>,
    group: &'a Group,
    admin: Option<&'a Admin>,
    transactor: &'a mut Transactor,
    tenure: Tenure,
    state_end: i64,
    /// The offset of the first state record that the snapshot now being written needs.
    snapshot_start: i64,
}

impl Owner<'_> {
    fn serve(mut self) -> Result<End, Halt> {
        let ((commits, to_write), (written, committed)) =
            (crossbeam_channel::bounded(1), crossbeam_channel::bounded(1));
        let (instance, abandon) = (self.instance, Flag::default());
        let link = worker::Link { commits, committed, abandon: abandon.clone() };
        std::thread::scope(|scope| {
            let worker = std::thread::Builder::new().name("task".into()).stack_size(crate::STACK_BYTES);
            let worker = worker.spawn_scoped(scope, move || worker::work(instance, &link))?;
            let end = self.commit_all(&to_write, &written, worker.thread());
            abandon.raise();
            worker.thread().unpark();
            match (end?, worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))) {
                (End::Finished, Err(halt)) => Err(halt),
                (end, _) => Ok(end),
            }
        })
    }

    fn commit_all(&mut self, commits: &Receiver<(Commit, i64)>, written: &Sender<()>, worker: &Thread) -> Result<End> {
        while self.group.poll()? == Role::Owner(self.tenure) {
            match commits.recv_timeout(POLL_EVERY) {
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(End::Finished),
                Ok((commit, restored_end)) => {
                    self.state_end = self.state_end.max(restored_end);
                    if let Some(end) = self.commit(&commit)? {
                        return Ok(end);
                    }
                    _ = written.send(());
                    worker.unpark();
                }
            }
        }
        Ok(End::TaskLost)
    }

    /// Tries until it is committed, or the tenure or the producer is over.
    fn commit(&mut self, commit: &Commit) -> Result<Option<End>> {
        let (began, mut attempts) = (Instant::now(), 0);
        let offsets = loop {
            if let Some(proof) = self.group.proof_of(self.tenure) {
                match self.transactor.write(commit, &proof, self.state_end)? {
                    Outcome::Committed(offsets) => break offsets,
                    Outcome::Unknown(error) => return Ok(Some(End::ProducerLost(error))),
                    // Any rebalance can cause one, even if the task stays here.
                    Outcome::Aborted(error) => {
                        (self.instance.report)(Report::Aborted);
                        attempts += 1;
                        if attempts > 10 && self.instance.stop.is_raised() {
                            return Ok(Some(End::ProducerLost(error)));
                        } else if attempts > 10 {
                            self.instance.logger.warn(format_args!("commits keep being refused: {error}"));
                        }
                    }
                }
            }
            std::thread::sleep(POLL_EVERY * attempts.clamp(1, 25));
            if self.group.poll()? != Role::Owner(self.tenure) {
                return Ok(Some(End::TaskLost));
            }
        };
        (self.instance.report)(Report::committed(commit, began.elapsed()));
        self.state_end = self.state_end.max(offsets.end);
        if commit.begins_snapshot {
            self.snapshot_start = offsets.start;
        }
        if let Some(Err(error)) =
            self.admin.filter(|_| commit.ends_snapshot).map(|admin| admin.delete_state_before(self.snapshot_start))
        {
            self.instance
                .logger
                .warn(format_args!("old state was not deleted, and stays until the next snapshot: {error}"));
        }
        Ok(None)
    }
}
