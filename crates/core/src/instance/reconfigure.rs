//! Sees to it that the stored layout is of this instance's plan, before the instance takes any task. State from another
//! release is taken over as by an edit that changes nothing.
//!
//! Changing the layout takes a lock, which is the group itself. Those who want to change it join with a subscription to
//! the state topic, and whoever gets its first partition goes on to ask for all the tasks. It is given them only if no
//! instance is running, and its transactions are fenced like any owner's.

use super::membership::Member;
use super::migration::{self, Lock, Written};
use super::state_log::StateLog;
use super::{AdminEffect, Config, Effect, Event, GroupEffect, Instance, POLL_EVERY, Refusal, RunError};
use crate::checkpoint::Layout;
use crate::lang::topology::Topology;
use crate::plan::{Edit, Plan};
use crate::task::Activity;
use anyhow::anyhow;
use std::sync::Arc;
use std::time::{Duration, Instant};

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// Enough for two rebalances under either protocol. After it, a running instance must be in the way.
const LOCK_TIMEOUT: Duration = Duration::from_secs(20);
/// Longer than a rolling update should take.
const WARN_OF_WAITING_EVERY: Duration = Duration::from_secs(300);
const MAX_BACK_OFF_MILLIS: u64 = 2000;

type InstanceStateLog<'a> = StateLog<'a, Effect, Event>;

/// A layout in Kafka, with its topology.
#[derive(Clone)]
pub(super) struct StoredLayout {
    pub layout: Layout,
    pub plan: Arc<Plan>,
}

impl Instance {
    pub(super) fn state_log(&self) -> InstanceStateLog<'_> {
        StateLog::new(&self.port, &self.config.group, &self.stop)
    }

    pub(super) async fn member_count(&self) -> Result<usize, RunError> {
        self.port.ask(GroupEffect::CountMembers).await
    }
}

/// Returns the layout once it is of this instance's topology, and a member if there is one that the instance can keep.
pub(super) async fn adopt_layout(instance: &Instance) -> Result<(Layout, Option<Member<'_>>), RunError> {
    let config = &instance.config;
    let own_plan = config.plan.fingerprint();
    let log = instance.state_log();
    let mut examined: Option<StoredLayout> = None;
    let mut member: Option<Member<'_>> = None;
    let mut told_of_waiting: Option<Instant> = None;
    loop {
        let stored = log.layout().await?;
        if let Some(layout) = stored.filter(|layout| layout.plan == own_plan) {
            // A member that swaps its subscription for another in the middle of a rebalance may never join again.
            return Ok((layout, member.filter(|_| config.instance_id.is_none() && layout.tasks == 1)));
        }
        drop(member.take());
        if stored != examined.as_ref().map(|examined| examined.layout) {
            examined = match stored {
                Some(layout) => examine(instance, &log, layout).await?,
                None => None,
            };
        } else if stored.is_some() && instance.member_count().await? > 0 {
            tell_of_waiting(&mut told_of_waiting, instance.port.now(), &config.group);
            instance.report_activity(Activity::Waiting);
            instance.sleep(LOOK_EVERY).await?;
        } else {
            let tasks = stored.map_or(config.tasks.unwrap_or(1), |layout| layout.tasks);
            member = try_change(instance, &log, examined.as_ref(), tasks).await?;
        }
    }
}

/// Reads the stored topology. If this instance's is an edit of it, refuses one that lacks its flags or could not run.
/// `None` if the layout has changed meanwhile.
pub(super) async fn examine(
    instance: &Instance,
    log: &InstanceStateLog<'_>,
    layout: Layout,
) -> Result<Option<StoredLayout>, RunError> {
    let config = &instance.config;
    if layout.plan == config.plan.fingerprint() {
        return Ok(Some(StoredLayout { layout, plan: config.plan.clone() }));
    }
    let Some(plan) = log.plan(layout).await? else { return Ok(None) };
    let replanned = Plan::new(Topology::clone(&plan.topology));
    if replanned.fingerprint() == config.plan.fingerprint() {
        tracing::info!("another release wrote the state of `{}`, and all of it is kept", config.group);
    } else {
        let edit = Edit::between(&plan, &config.plan);
        require_flags(&edit, config)?;
        tracing::info!("the topology differs from the one that `{}` last ran", config.group);
        for line in edit.to_string().lines() {
            tracing::info!("  {line}");
        }
    }
    // An edit may drop state, so it cannot be undone. In a rolling update the old instances also stop as soon as the
    // new ones report ready. A refusal must come before either.
    let checked = instance.port.ask(AdminEffect::Preflight).await;
    checked.map_err(|error| error.context("the edit was not made, and the group's state is as it was"))?;
    Ok(Some(StoredLayout { layout, plan }))
}

fn require_flags(edit: &Edit, config: &Config) -> Result<(), Refusal> {
    let group = &config.group;
    let missing = edit.missing_flags(config.drops_state, &config.leaves_topics).join(" ");
    if missing.is_empty() {
        return Ok(());
    }
    Err(Refusal(if edit.left_topics.is_empty() {
        format!(
            "this topology would drop state of the group `{group}`:\n{edit}\
             Nothing was changed. Pass {missing} to go on without that state"
        )
    } else {
        format!(
            "this topology would take the group `{group}` away from a topic that it writes:\n{edit}\
             Nothing was changed. If this is a copy, as for staging, give it a group of its own with --group. \
             If it is an edit, pass {missing}"
        )
    }))
}

/// One try at a new layout. Returns the member, unless another was in the way.
pub(super) async fn try_change<'a>(
    instance: &'a Instance,
    log: &InstanceStateLog<'_>,
    old: Option<&StoredLayout>,
    tasks: usize,
) -> Result<Option<Member<'a>>, RunError> {
    let Instance { config, port, .. } = instance;
    let stored = old.map(|old| old.layout);
    let old_tasks = stored.map_or(1, |layout| layout.tasks);
    let state_topic = config.state_topic();
    let task_topic = config.task_topic(old_tasks);
    // Not under the instance's own id: a member that comes back under one is given what it had, whatever it asks for.
    let mut member = Member::join(instance, None).await?;
    member.subscribe(std::slice::from_ref(&state_topic)).await?;
    instance.report_activity(Activity::Joining);
    let began = port.now();
    let mut looked_at = began;
    while port.since(began) < LOCK_TIMEOUT {
        instance.sleep(POLL_EVERY).await?;
        member.poll().await?;
        let first_partition = member.tasks(&state_topic, 1);
        let owned_tasks = member.tasks(&task_topic, old_tasks);
        let is_leader = !first_partition.is_empty();
        if is_leader && owned_tasks.len() == old_tasks {
            instance.report_activity(Activity::Migrating);
            let epochs = first_partition.into_values().chain(owned_tasks.into_values()).collect();
            let written = migration::migrate(instance, Lock { member: &mut member, epochs }, old, tasks).await?;
            return Ok((written == Written::Committed).then_some(member));
        }
        if old_tasks > 1 {
            let mut topics = vec![state_topic.clone()];
            topics.extend(is_leader.then(|| task_topic.clone()));
            member.subscribe(&topics).await?;
        }
        if port.since(looked_at) >= LOOK_EVERY {
            if log.layout().await? != stored {
                return Ok(Some(member));
            }
            // While a rival stays, the group would even the shares out by giving it the first partition.
            if old_tasks > 1 && !is_leader && member.is_settled && instance.member_count().await? > 1 {
                drop(member);
                instance.sleep(Duration::from_millis(instance.random() % MAX_BACK_OFF_MILLIS)).await?;
                return Ok(None);
            }
            looked_at = port.now();
        }
    }
    tracing::warn!("another member of `{}` has kept this one from changing its layout", config.group);
    Ok(None)
}

/// For an instance that has been part of the group: fails if the group has since gone on to another topology.
///
/// To wait outside, as a new instance does, would look healthy and would undo the edit at the first chance.
pub(super) async fn fail_if_taken_over(instance: &Instance) -> Result<(), RunError> {
    let config = &instance.config;
    let log = instance.state_log();
    while let Some(layout) = log.layout().await?.filter(|layout| layout.plan != config.plan.fingerprint()) {
        let Some(plan) = log.plan(layout).await? else { continue };
        return Err(anyhow!(
            "the group `{}` was taken over by an instance with another topology, so this one's rules no longer run. \
             If no edit was meant, look for a copy with the same `name` or --group. The other topology:\n{}",
            config.group,
            Edit::between(&config.plan, &plan).to_string().trim_end()
        )
        .into());
    }
    Ok(())
}

/// A long wait is no rolling update. More likely this instance was restarted after an edit had taken its group over.
fn tell_of_waiting(told_at: &mut Option<Instant>, now: Instant, group: &str) {
    match *told_at {
        None => tracing::info!(
            "waiting outside the group, to take over when the last instance with the old topology or release has left"
        ),
        Some(at) if now.saturating_duration_since(at) >= WARN_OF_WAITING_EVERY => tracing::warn!(
            "still waiting outside the group: `{group}` runs another topology or release, and this one's rules do not run"
        ),
        Some(_) => return,
    }
    *told_at = Some(now);
}
