//! Sees to it that the stored layout is of this instance's topology, before the instance takes any task.
//!
//! Changing the layout takes a lock, which is the group itself. Those who want to change it join with a
//! subscription to the state topic, and whoever gets its first partition goes on to ask for all the tasks. It is
//! given them only if no instance is running, and its transactions are fenced like any owner's.

use super::client::{Refusal, RunError, retry};
use super::group::{Group, Tenure};
use super::settings::Settings;
use super::stored::Store;
use super::{Instance, migration, preflight};
use inphase_core::checkpoint::Layout;
use inphase_core::plan::{Edit, Plan};
use inphase_core::task::{Activity, Report};
use std::sync::Arc;
use std::time::{Duration, Instant};

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// Enough for two rebalances under either protocol. After it, a running instance must be in the way.
const LOCK_PATIENCE: Duration = Duration::from_secs(20);
/// Longer than a rolling update should take.
const WARN_OF_WAITING_EVERY: Duration = Duration::from_secs(300);
const MAX_BACK_OFF: Duration = Duration::from_secs(2);

/// A stored layout, with its topology.
pub struct Old {
    pub layout: Layout,
    pub plan: Arc<Plan>,
}

pub struct Lock<'a> {
    pub group: &'a Group,
    pub tenures: Vec<Tenure>,
}

/// Reads the stored topology. If this instance's is an edit of it, refuses one that lacks its flags or could not run.
pub fn examine(instance: &Instance<'_>, store: &Store<'_>, layout: Layout) -> Result<Option<Old>, RunError> {
    if layout.topology == instance.plan.fingerprint() {
        return Ok(Some(Old { layout, plan: instance.plan.clone() }));
    }
    let Some(plan) = store.plan(layout)? else { return Ok(None) };
    let edit = Edit::between(&plan, instance.plan);
    require_flags(&edit, instance.settings)?;
    tracing::info!("the topology differs from the one that `{}` last ran", instance.settings.group);
    for line in edit.to_string().lines() {
        tracing::info!("  {line}");
    }
    preflight::check(instance)?;
    Ok(Some(Old { layout, plan }))
}

fn require_flags(edit: &Edit, settings: &Settings) -> Result<(), Refusal> {
    let group = &settings.group;
    let missing = edit.missing_flags(settings.drops_state, &settings.leaves_topics).join(" ");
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

/// For an instance that has been part of the group: fails if the group has since gone on to another topology.
///
/// To wait outside, as a new instance does, would look healthy and would undo the edit at the first chance.
pub fn stop_if_taken_over(instance: &Instance<'_>) -> Result<(), RunError> {
    let store = Store::open(instance, instance.stop)?;
    while let Some(layout) = store.layout()?.filter(|layout| layout.topology != instance.plan.fingerprint()) {
        let Some(plan) = store.plan(layout)? else { continue };
        let edit = Edit::between(instance.plan, &plan).to_string();
        return Err(anyhow::anyhow!(
            "the group `{}` was taken over by an instance with another topology, so this one's rules no longer run. \
             If no edit was meant, look for a copy with the same `name` or --group. The other topology:\n{}",
            instance.settings.group,
            edit.trim_end()
        )
        .into());
    }
    Ok(())
}

pub fn member_count(Instance { cluster, settings, stop, .. }: &Instance<'_>) -> Result<usize, RunError> {
    retry(stop, format_args!("list the members of `{}`", settings.group), || {
        Ok(cluster.members(&settings.group)?.len())
    })
}

/// One try at a new layout. Gives the membership, unless an instance was in the way: it must then be left.
pub fn try_change(
    instance: &Instance<'_>,
    store: &Store<'_>,
    old: Option<&Old>,
    tasks: usize,
) -> Result<Option<Group>, RunError> {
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
                return instance.wait(MAX_BACK_OFF.mul_f32(fastrand::f32())).map(|()| None);
            }
            looked_at = Instant::now();
        }
    }
    tracing::warn!("another member of `{}` has kept this one from changing its layout", settings.group);
    Ok(None)
}

/// Gives the layout, and a membership if it has one that the instance can keep.
pub fn admit(instance: &Instance<'_>) -> Result<(Layout, Option<Group>), RunError> {
    let (store, settings, wanted) =
        (Store::open(instance, instance.stop)?, instance.settings, instance.plan.fingerprint());
    let mut old: Option<Old> = None;
    let mut membership: Option<Group> = None;
    let mut told_of_waiting: Option<Instant> = None;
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
            tell_of_waiting(&mut told_of_waiting, &settings.group);
            (instance.report)(Report::Activity(Activity::Waiting));
            instance.wait(LOOK_EVERY)?;
        } else {
            let tasks = stored.map_or(settings.tasks.unwrap_or(1), |layout| layout.tasks);
            membership = try_change(instance, &store, old.as_ref(), tasks)?;
        }
    }
}

/// A long wait is no rolling update. More likely this instance was restarted after an edit had taken its group over.
fn tell_of_waiting(told_at: &mut Option<Instant>, group: &str) {
    match told_at {
        None => tracing::info!(
            "waiting outside the group, to take over when the last instance with the old topology has left"
        ),
        Some(at) if at.elapsed() >= WARN_OF_WAITING_EVERY => tracing::warn!(
            "still waiting outside the group: `{group}` runs another topology, and this one's rules do not run"
        ),
        Some(_) => return,
    }
    *told_at = Some(Instant::now());
}
