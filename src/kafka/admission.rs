//! Sees to it that the stored layout is of this instance's topology, before the instance takes any task.
//!
//! Changing the layout takes a lock, which is the group itself. Those who want to change it join with a
//! subscription to the state topic, and whoever gets its first partition goes on to ask for all the tasks. It is
//! given them only if no instance is running, and its transactions are fenced like any owner's.

use super::client::{Halt, Refusal, retry};
use super::group::{Group, Tenure};
use super::stored::Store;
use super::{Instance, migration};
use crate::plan::{Edit, Plan};
use crate::state::Layout;
use crate::task::{Activity, Report};
use std::sync::Arc;
use std::time::{Duration, Instant};

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// Enough for two rebalances under either protocol. After it, a running instance must be in the way.
const LOCK_PATIENCE: Duration = Duration::from_secs(20);
const MOST_BACK_OFF: Duration = Duration::from_secs(2);

/// A stored layout, with its topology.
pub struct Old {
    pub layout: Layout,
    pub plan: Arc<Plan>,
}

pub struct Lock<'a> {
    pub group: &'a Group,
    pub tenures: Vec<Tenure>,
}

/// Reads the stored topology, and refuses an edit that drops state unless that is allowed.
pub fn examine(instance: &Instance<'_>, store: &Store<'_>, layout: Layout) -> Result<Option<Old>, Halt> {
    if layout.topology == instance.plan.fingerprint() {
        return Ok(Some(Old { layout, plan: instance.plan.clone() }));
    }
    let Some(plan) = store.plan(layout)? else { return Ok(None) };
    let (edit, group) = (Edit::between(&plan, instance.plan), &instance.settings.group);
    if !edit.dropped.is_empty() && !instance.settings.drops_state {
        let remedy = "Nothing was changed. Pass --drop-state to go on without that state";
        return Err(Refusal(format!("this topology would drop state of the group `{group}`:\n{edit}{remedy}")).into());
    }
    tracing::info!("the topology differs from the one that `{group}` last ran");
    edit.to_string().lines().for_each(|line| tracing::info!("  {line}"));
    Ok(Some(Old { layout, plan }))
}

pub fn member_count(Instance { cluster, settings, stop, .. }: &Instance<'_>) -> Result<usize, Halt> {
    retry(stop, format_args!("list the members of `{}`", settings.group), || cluster.member_count(&settings.group))
}

/// One try at a new layout. Gives the membership, unless an instance was in the way: it must then be left.
pub fn try_change(
    instance: &Instance<'_>,
    store: &Store<'_>,
    old: Option<&Old>,
    tasks: usize,
) -> Result<Option<Group>, Halt> {
    let (settings, stored) = (instance.settings, old.map(|old| old.layout));
    let old_tasks = stored.map_or(1, |layout| layout.tasks);
    let (state_topic, task_topic) = (settings.state_topic(), settings.task_topic(old_tasks));
    // Not under the instance's own id: a member that comes back under one is given what it had, whatever it asks for.
    let group = Group::new(settings, &instance.logger, None)?;
    group.subscribe(&[&state_topic])?;
    (instance.report)(Report::Activity(Activity::Joining));
    let (began, mut looked_at) = (Instant::now(), Instant::now());
    while began.elapsed() < LOCK_PATIENCE {
        instance.pause()?;
        group.poll()?;
        let (leading, all) = (group.tenures(&state_topic, 1), group.tenures(&task_topic, old_tasks));
        if !leading.is_empty() && all.len() == old_tasks {
            (instance.report)(Report::Activity(Activity::Migrating));
            let lock = Lock { group: &group, tenures: leading.into_values().chain(all.into_values()).collect() };
            return Ok(migration::migrate(instance, &lock, old, tasks)?.then_some(group));
        }
        if old_tasks > 1 {
            group.subscribe(&[state_topic.as_str(), &task_topic][..1 + leading.len()])?;
        }
        if looked_at.elapsed() >= LOOK_EVERY {
            if store.layout()? != stored {
                return Ok(Some(group));
            }
            // While a rival stays, the group would even the shares out by giving it the first partition.
            if old_tasks > 1 && leading.is_empty() && group.is_settled() && member_count(instance)? > 1 {
                drop(group);
                return wait(instance, MOST_BACK_OFF.mul_f32(fastrand::f32())).map(|()| None);
            }
            looked_at = Instant::now();
        }
    }
    tracing::warn!("another member of `{}` has kept this one from changing its layout", settings.group);
    Ok(None)
}

pub fn wait(instance: &Instance<'_>, time: Duration) -> Result<(), Halt> {
    (0..time.div_duration_f32(super::POLL_EVERY) as u32).try_for_each(|_| instance.pause())
}

/// Gives the layout, and a membership if it has one that the instance can keep.
pub fn admit(instance: &Instance<'_>) -> Result<(Layout, Option<Group>), Halt> {
    let (store, settings, wanted) =
        (Store::open(instance, instance.stop)?, instance.settings, instance.plan.fingerprint());
    let (mut old, mut membership, mut is_waiting): (Option<Old>, Option<Group>, bool) = (None, None, false);
    loop {
        let stored = store.layout()?;
        if let Some(layout) = stored.filter(|layout| layout.topology == wanted) {
            // A member that swaps its subscription for another in the middle of a rebalance may never join again.
            return Ok((layout, membership.filter(|_| settings.instance_id.is_none() && layout.tasks == 1)));
        }
        drop(membership.take());
        if stored != old.as_ref().map(|old| old.layout) {
            old = stored.map(|layout| examine(instance, &store, layout)).transpose()?.flatten();
        } else if stored.is_some() && member_count(instance)? > 0 {
            if !std::mem::replace(&mut is_waiting, true) {
                tracing::info!(
                    "waiting outside the group, to take over when the last instance with the old topology has left"
                );
            }
            (instance.report)(Report::Activity(Activity::Waiting));
            wait(instance, LOOK_EVERY)?;
        } else {
            let tasks = stored.map_or(settings.tasks.unwrap_or(1), |layout| layout.tasks);
            membership = try_change(instance, &store, old.as_ref(), tasks)?;
        }
    }
}
