//! Sees to it that the stored layout is of this instance's plan, before the instance takes any task. State from another
//! release is taken over as by an edit that changes nothing.
//!
//! Changing the layout takes a lock, which is the group itself. Those who want to change it join with a subscription to
//! the state topic, and whoever gets its first partition goes on to ask for all the tasks. It is given them only if no
//! instance is running, and its transactions are fenced like any owner's.

use super::history::Topics;
use super::membership::Member;
use super::migration::{self, Lock, Written};
use super::state_log::StateLog;
use super::warming::Warmer;
use super::{AdminEffect, Config, Effect, Event, GroupEffect, Instance, POLL_EVERY, Refusal, RunError};
use crate::checkpoint::Layout;
use crate::lang::topology::Topology;
use crate::plan::{Edit, Plan};
use crate::task::{Activity, Position};
use anyhow::anyhow;
use std::sync::Arc;
use std::time::{Duration, Instant};

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// Enough for two rebalances under either protocol. After it, a running instance must be in the way.
const LOCK_TIMEOUT: Duration = Duration::from_secs(20);
/// Longer than a rolling update should take.
const WARN_OF_WAITING_EVERY: Duration = Duration::from_secs(300);
/// How often the state of an edit catches up with a group that is running. If that takes less, it has caught up.
const FOLLOW_EVERY: Duration = Duration::from_secs(2);
const MAX_BACK_OFF_MILLIS: u64 = 2000;

type InstanceStateLog<'a> = StateLog<'a, Effect, Event>;

/// A layout in Kafka, with its topology.
#[derive(Clone)]
pub(super) struct StoredLayout {
    pub layout: Layout,
    pub plan: Arc<Plan>,
}

/// A new layout that is to be written.
pub(super) struct Change {
    /// `None` for a first start.
    pub old: Option<StoredLayout>,
    pub plan: Arc<Plan>,
    pub edit: Arc<Edit>,
    pub tasks: usize,
    /// What has been built of the state that the edit lacks.
    pub warmer: Option<Warmer>,
    /// It is written only if it resolves any alert, and must not wait for source topics.
    pub is_for_reset: bool,
}

impl Change {
    fn new(old: Option<StoredLayout>, plan: &Arc<Plan>, tasks: usize) -> Self {
        let edit = Arc::new(Edit::between(old.as_ref().map_or(plan, |old| &old.plan), plan));
        Self { old, plan: plan.clone(), edit, tasks, warmer: None, is_for_reset: false }
    }

    pub fn layout(&self) -> Option<Layout> {
        self.old.as_ref().map(|old| old.layout)
    }

    /// The one that it has, or a new one. `None` if the edit lacks no state.
    pub fn take_warmer(&mut self) -> Option<Warmer> {
        self.warmer.take().or_else(|| Warmer::new(&self.old.as_ref()?.plan, &self.plan, &self.edit))
    }
}

impl Instance {
    fn topics(&self) -> Topics<'_, Effect, Event> {
        Topics { port: &self.port, config: &self.config }
    }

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
    let mut change = Change::new(None, &config.plan, config.tasks.unwrap_or(1));
    let mut member: Option<Member<'_>> = None;
    let mut warmed_at: Option<Instant> = None;
    let mut told_of_waiting: Option<Instant> = None;
    loop {
        let stored = log.layout().await?;
        if let Some(layout) = stored.filter(|layout| layout.plan == own_plan) {
            // A member that swaps its subscription for another in the middle of a rebalance may never join again.
            return Ok((layout, member.filter(|_| config.instance_id.is_none() && layout.tasks == 1)));
        }
        drop(member.take());
        if stored != change.layout() {
            change = match stored {
                Some(layout) => examine(instance, &log, layout, layout.tasks).await?.unwrap_or(change),
                None => Change::new(None, &config.plan, config.tasks.unwrap_or(1)),
            };
            warmed_at = None;
        } else if warmed_at.is_none() {
            warm(instance, &log, &mut change).await?;
            warmed_at = Some(instance.port.now());
        } else if stored.is_some() && instance.member_count().await? > 0 {
            tell_of_waiting(&mut told_of_waiting, instance.port.now(), &config.group);
            instance.report_activity(Activity::Waiting);
            instance.sleep(LOOK_EVERY).await?;
            if warmed_at.is_some_and(|at| instance.port.since(at) >= FOLLOW_EVERY) {
                follow(instance, &log, &mut change).await?;
                warmed_at = Some(instance.port.now());
            }
        } else {
            member = try_change(instance, &log, &mut change).await?;
        }
    }
}

/// Builds the state that an edit lacks, until it has caught up with the group or gains no more on it.
async fn warm(instance: &Instance, log: &InstanceStateLog<'_>, change: &mut Change) -> Result<(), RunError> {
    change.warmer = change.take_warmer();
    let mut last_took = Duration::MAX;
    while change.warmer.is_some() {
        instance.report_activity(Activity::Warming);
        let began = instance.port.now();
        follow(instance, log, change).await?;
        let took = instance.port.since(began);
        if took < FOLLOW_EVERY || took >= std::mem::replace(&mut last_took, took) {
            break;
        }
    }
    Ok(())
}

async fn follow(instance: &Instance, log: &InstanceStateLog<'_>, change: &mut Change) -> Result<(), RunError> {
    if let Some((warmer, old)) = change.warmer.as_mut().zip(change.old.as_ref())
        && let Some(position) = log.position(old.layout, &old.plan).await?
    {
        warmer.follow(&instance.topics(), &position).await?;
    }
    Ok(())
}

/// Reads the stored topology. If this instance's is an edit of it, refuses one that lacks its flags or could not run.
/// `None` if the layout has changed meanwhile.
pub(super) async fn examine(
    instance: &Instance,
    log: &InstanceStateLog<'_>,
    layout: Layout,
    tasks: usize,
) -> Result<Option<Change>, RunError> {
    let config = &instance.config;
    if layout.plan == config.plan.fingerprint() {
        return Ok(Some(Change::new(Some(StoredLayout { layout, plan: config.plan.clone() }), &config.plan, tasks)));
    }
    let Some(plan) = log.plan(layout).await? else { return Ok(None) };
    let old = StoredLayout { layout, plan };
    let change = Change::new(Some(old.clone()), &config.plan, tasks);
    let replanned = Plan::new(Topology::clone(&old.plan.topology));
    if replanned.fingerprint() == config.plan.fingerprint() {
        tracing::info!("another release wrote the state of `{}`, and all of it is kept", config.group);
    } else {
        let mut lost_topics = Vec::new();
        if !config.drops_state && !change.edit.dropped_lookback.is_empty() {
            let Some(position) = log.position(layout, &old.plan).await? else { return Ok(None) };
            lost_topics = topics_without_history(instance, &old.plan, &position, &change.edit).await?;
        }
        require_flags(&change.edit, &lost_topics, config)?;
        tracing::info!("the topology differs from the one that `{}` last ran", config.group);
        for line in change.edit.to_string().lines() {
            tracing::info!("  {line}");
        }
    }
    // An edit may drop state, so it cannot be undone. In a rolling update the old instances also stop as soon as the
    // new ones report ready. A refusal must come before either.
    let checked = instance.port.ask(AdminEffect::Preflight).await;
    checked.map_err(|error| error.context("the edit was not made, and the group's state is as it was"))?;
    Ok(Some(change))
}

/// Those that no longer have the records which the state that an edit drops was built from.
async fn topics_without_history(
    instance: &Instance,
    old: &Arc<Plan>,
    position: &Position,
    edit: &Edit,
) -> Result<Vec<String>, RunError> {
    let mut lost = Vec::new();
    for (id, lookback) in edit.dropped_lookback.sources.iter().enumerate() {
        let Some(lookback) = *lookback else { continue };
        let lacking = instance.topics().without_history((old, id), position, lookback).await?;
        lost.extend(lacking.iter().map(|topic| format!("`{topic}`")));
    }
    lost.sort_unstable();
    lost.dedup();
    Ok(lost)
}

fn require_flags(edit: &Edit, lost_topics: &[String], config: &Config) -> Result<(), Refusal> {
    let group = &config.group;
    let drop_state = (!lost_topics.is_empty()).then(|| "--drop-state".to_string());
    let missing =
        drop_state.into_iter().chain(edit.missing_leave_flags(&config.leaves_topics)).collect::<Vec<_>>().join(" ");
    if missing.is_empty() {
        return Ok(());
    }
    Err(Refusal(if edit.missing_leave_flags(&config.leaves_topics).is_empty() {
        format!(
            "this topology would drop state of the group `{group}`, and the records that it was built from are no \
             longer all in {}:\n{edit}Nothing was changed. Pass {missing} to go on without that state",
            lost_topics.join(" and ")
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
    change: &mut Change,
) -> Result<Option<Member<'a>>, RunError> {
    let Instance { config, port, .. } = instance;
    let stored = change.layout();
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
            let written = migration::migrate(instance, Lock { member: &mut member, epochs }, change).await?;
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
