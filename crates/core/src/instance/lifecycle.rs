//! An instance from its start to its end: find the layout, join the group, wait for tasks, run them, and start over
//! from the right one of those steps when something goes wrong.

use super::membership::Member;
use super::task_manager::{self, End};
use super::transaction::Producer;
use super::{AdminEffect, AssignmentEpoch, Instance, ProducerSpec, RunError, Throttle, reconfigure, standby};
use crate::checkpoint::Layout;
use crate::plan::stages::PhysicalPlan;
use crate::task::{Activity, Report};
use anyhow::anyhow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// Longer than the loss of one broker stalls a commit, yet a dead owner's transaction holds up a restore.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(15);

/// The layout that an instance works in, and what follows from it.
pub(super) struct Deployment {
    pub layout: Layout,
    pub physical: Arc<PhysicalPlan>,
    pub task_topic: String,
}

impl Deployment {
    pub fn tasks_of(&self, member: &Member<'_>) -> BTreeMap<usize, AssignmentEpoch> {
        member.tasks(&self.task_topic, self.layout.tasks)
    }
}

/// How one membership of the group ends.
enum Parting {
    Finished,
    /// The instance must join anew, and perhaps in another layout.
    Rejoin,
}

pub(super) async fn serve(instance: &Instance) -> Result<(), RunError> {
    let Instance { config, port, .. } = instance;
    let name = config.instance_id.clone().unwrap_or_else(|| format!("{:016x}", instance.random()));
    let transactional_id = format!("{}-{name}", config.group);
    let mut shut_out_warnings = Throttle::default();
    loop {
        let (layout, kept_member) = reconfigure::adopt_layout(instance).await?;
        let deployment = deploy(instance, layout).await?;
        let mut member = match kept_member {
            Some(member) => member,
            None => Member::join(instance, config.instance_id.clone()).await?,
        };
        member.subscribe(std::slice::from_ref(&deployment.task_topic)).await?;
        if let Parting::Finished = serve_as_member(instance, &deployment, &mut member, &transactional_id).await? {
            return Ok(());
        }
        if member.is_shut_out && shut_out_warnings.is_open(port.now()) {
            tracing::warn!(
                "a member of `{}` has the same --instance-id; waiting until it leaves or its session times out",
                config.group
            );
        }
        drop(member);
        reconfigure::fail_if_taken_over(instance).await?;
    }
}

async fn deploy(instance: &Instance, layout: Layout) -> Result<Deployment, RunError> {
    let Instance { config, port, .. } = instance;
    if let Some(asked) = config.tasks.filter(|&asked| asked != layout.tasks) {
        tracing::warn!(
            "--tasks {asked} has no effect: the group keeps its {}, until it is stopped and `inphase rescale` changes that",
            layout.tasks
        );
    }
    port.ask(|reply| AdminEffect::PrepareTasks(layout.tasks, reply)).await?;
    let physical = PhysicalPlan::new(&config.plan, layout.tasks);
    instance.report(Report::PhysicalPlan(physical.clone()));
    Ok(Deployment { layout, physical, task_topic: config.task_topic(layout.tasks) })
}

async fn serve_as_member(
    instance: &Instance,
    deployment: &Deployment,
    member: &mut Member<'_>,
    transactional_id: &str,
) -> Result<Parting, RunError> {
    let confirm_state_topic = async || instance.port.ask(AdminEffect::ConfirmStateTopic).await;
    let mut has_had_tasks = false;
    loop {
        let wait = standby::wait_for_tasks(instance, deployment, member, has_had_tasks).await?;
        confirm_state_topic().await?;
        let standby::Wait::HasTasks(copy) = wait else { return Ok(Parting::Rejoin) };
        has_had_tasks = true;
        instance.report_activity(Activity::Restoring);
        let spec = ProducerSpec {
            transactional_id: transactional_id.into(),
            transaction_timeout: TRANSACTION_TIMEOUT,
            plan: instance.config.plan.clone(),
            tasks: deployment.layout.tasks,
        };
        // Before any restore, which would otherwise wait for a transaction that this id left open.
        let producer = Producer::open(instance, spec).await?;
        match task_manager::run_tasks(instance, deployment, member, &producer, copy).await? {
            End::Finished => return Ok(Parting::Finished),
            End::Superseded => return Ok(Parting::Rejoin),
            End::TasksLost => confirm_state_topic().await?,
            End::CommitFailed(cause) if instance.stop.is_cancelled() => {
                let what = "stopped without a last checkpoint, so the next start goes on from the one before";
                return Err(anyhow!("{what}: {cause}").into());
            }
            End::CommitFailed(cause) => {
                instance.report(Report::CommitFailed);
                tracing::warn!("a commit failed, so this instance goes back to the last one that Kafka has: {cause}");
            }
        }
    }
}
