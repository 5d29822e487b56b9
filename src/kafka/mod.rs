//! Drives a task from Kafka: membership, readers, transactions and topics.

mod client;
mod cluster;
mod committer;
mod dead_letter;
mod group;
mod owner;
mod queue;
mod readers;
mod restore;
mod settings;
mod sources;
mod topic_id;
mod topics;
mod transaction;
mod worker;

pub use client::Flag;
pub use settings::{Settings, dead_letter_topic, property_fault, state_topic};

use crate::plan::Plan;
use crate::task::{Report, Stage};
use anyhow::{Result, anyhow};
use client::{Halt, Logger, retry};
use cluster::{Cluster, TopicPartition};
use committer::Committer;
use group::{Group, Role, Tenure};
use owner::{End, Owner};
use rdkafka::Offset;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use topics::Admin;
use transaction::Transactor;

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
    /// For a drain: where each source partition ended at the start.
    drain_ends: Option<HashMap<TopicPartition, i64>>,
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
    let drain_ends =
        settings.drains.then(find_ends).transpose()?.map(|ends| partitions.into_iter().zip(ends).collect());
    let instance = Instance { settings, plan, stop, report, logger, cluster, drain_ends };
    let admin = settings.has_admin_api.then(|| Admin::new(settings, &instance.logger)).transpose()?;
    let state_id = admin.as_ref().map(|admin| admin.prepare_state(&instance)).transpose()?;

    let name = settings.instance_id.clone().unwrap_or_else(|| format!("{:016x}", fastrand::u64(..)));
    let group = Group::join(settings, &instance.logger)?;
    loop {
        let tenure = wait_for_task(&instance, &group)?;
        report(Report::Stage(Stage::Restoring));
        let limits = admin.as_ref().map(|admin| admin.prepare_outputs(&instance)).transpose()?.unwrap_or_default();
        admin.iter().zip(state_id).try_for_each(|(admin, id)| admin.confirm_state(&instance, id))?;
        // Before the restore, which would otherwise wait for a transaction that this id left open.
        let transactor = Transactor::new(&instance, &format!("{}-{name}", settings.group), limits)?;
        let end = Owner::new(&instance, &group, admin.as_ref(), Committer::start(transactor)?, tenure).serve()?;
        report(Report::Stage(Stage::Connecting));
        match end {
            End::Finished => return Ok(()),
            End::CommitFailed(why) if stop.is_raised() => {
                return Err(anyhow!(
                    "stopped without a last checkpoint, so the next start goes on from the one before: {why}"
                )
                .into());
            }
            End::CommitFailed(why) => {
                tracing::warn!("a commit failed, so the task goes back to the last one that Kafka has: {why}")
            }
            End::TaskLost => {
                tracing::warn!(
                    "lost the task, in a rebalance or by being out of touch with Kafka; \
                     its next owner goes on from the last commit"
                );
                admin.iter().zip(state_id).try_for_each(|(admin, id)| admin.confirm_state(&instance, id))?;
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
