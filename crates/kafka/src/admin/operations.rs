//! What is done to a group while it is stopped.

use super::cluster::Cluster;
use super::ownership;
use super::topics::{Admin, NewTopic};
use crate::client::{Logger, retry};
use crate::context::Context;
use crate::driver::run_machine;
use crate::settings::Settings;
use anyhow::{Result, anyhow};
use inphase_core::data::Offset;
use inphase_core::instance::{self, CancelToken, Damage, RunError};
use inphase_core::plan::Plan;
use std::sync::Arc;
use std::time::Instant;

fn stop_is_failure<T>(result: Result<T, RunError>) -> Result<T> {
    result.map_err(|error| match error {
        RunError::Failed(error) => error,
        RunError::Stopped => anyhow!("interrupted; nothing is lost, and the command can be run again"),
    })
}

/// Returns the number of tasks that the group had.
pub fn rescale(settings: &Settings, plan: &Arc<Plan>, tasks: usize, stop: &CancelToken) -> Result<usize> {
    stop_is_failure(change_tasks(&Context::new(settings, plan, stop)?, tasks))
}

fn change_tasks(context: &Context<'_>, tasks: usize) -> Result<usize, RunError> {
    let Context { settings, cluster, stop, logger, .. } = context;
    let state_topic = settings.state_topic();
    if !cluster.reach()?.contains(&state_topic) {
        return Err(instance::no_state(&settings.group).into());
    }
    cluster.check_versions(settings)?;
    ownership::claim_topic(context, &state_topic)?;
    let state_id = cluster.await_topic_id(&state_topic, stop)?;
    let machine = instance::rescale(context.config(), tasks, CancelToken::clone(stop), Instant::now());
    let tasks_before = run_machine(context, state_id, machine, &|_| {})?;

    let admin = Admin::new(settings, logger)?;
    for topic in own_exchange_topics(context)? {
        if topic != settings.task_topic(tasks) {
            admin.delete_topic(context, &topic)?;
        }
    }
    Ok(tasks_before)
}

/// `confirm` is shown the topics that would be deleted. False if it said no.
pub fn reset(settings: &Settings, plan: &Arc<Plan>, confirm: impl FnOnce(&[String]) -> Result<bool>) -> Result<bool> {
    stop_is_failure(delete_group(&Context::new(settings, plan, &CancelToken::default())?, confirm))
}

fn delete_group(context: &Context<'_>, confirm: impl FnOnce(&[String]) -> Result<bool>) -> Result<bool, RunError> {
    let Context { settings, cluster, stop, logger, .. } = context;
    let group = &settings.group;
    let require_stopped = || instance::require_stopped(group, cluster.member_count(group, stop)?);
    let state_topic = settings.state_topic();
    let has_state_topic = cluster.reach()?.contains(&state_topic);
    ownership::claim_group(context)?;
    if !ownership::may_delete(context, &state_topic)? {
        return Err(ownership::foreign_topic(settings, &state_topic));
    }
    require_stopped()?;
    let mut topics = Vec::from_iter(has_state_topic.then_some(state_topic));
    topics.extend(own_exchange_topics(context)?);
    if !confirm(&topics)? {
        return Ok(false);
    }
    require_stopped()?;
    if has_state_topic {
        resolve_alerts(context)?;
    }
    // The order makes it safe to interrupt. Without its offsets the group goes on as it was, since the state has them
    // too. Without its state, its next start is a first start, whatever else is left.
    let admin = Admin::new(settings, logger)?;
    retry(stop, format_args!("delete the offsets of `{group}`"), || admin.delete_group(group))?;
    for topic in &topics {
        admin.delete_topic(context, topic)?;
    }
    Ok(true)
}

/// State that cannot be read is the usual reason for a reset, and must not be in its way.
fn resolve_alerts(context: &Context<'_>) -> Result<(), RunError> {
    let Context { settings, cluster, stop, .. } = context;
    let state_id = cluster.await_topic_id(&settings.state_topic(), stop)?;
    let machine = instance::resolve_alerts(context.config(), CancelToken::clone(stop), Instant::now());
    match run_machine(context, state_id, machine, &|_| {}) {
        Err(RunError::Failed(error)) if error.is::<Damage>() => {
            tracing::warn!(
                "alerts that were firing get no `resolved` record, since the state cannot be read: {error:#}"
            );
            Ok(())
        }
        resolved => resolved
            .map_err(|error| error.context("the alerts that are firing were not resolved, so nothing was deleted")),
    }
}

/// The group's exchange topics, for any number of tasks, without those that only have such a name.
fn own_exchange_topics(context: &Context<'_>) -> Result<Vec<String>, RunError> {
    let Context { settings, cluster, stop, .. } = context;
    let mut own = Vec::new();
    for topic in retry(stop, "list topics", || cluster.topics())? {
        if !settings.is_internal_topic(&topic) || topic == settings.state_topic() {
            continue;
        }
        if ownership::may_delete(context, &topic)? {
            own.push(topic);
        } else {
            tracing::info!("the topic `{topic}` holds records that inphase did not write, and stays as it is");
        }
    }
    Ok(own)
}

/// Those that are missing. Gives whether all were empty, unless it was stopped first.
pub fn create_topics(
    settings: &Settings,
    topics: &[&str],
    partitions: i32,
    stop: &CancelToken,
) -> Result<Option<bool>> {
    let logger = Logger::new(settings);
    let cluster = Cluster::new(settings, &logger, stop)?;
    let admin = Admin::new(settings, &logger)?;
    let create = || {
        for &name in topics {
            admin.create((settings, &cluster, stop), &NewTopic { name, partitions, required: &[], preferred: &[] })?;
        }
        let all = cluster.wait_for_topics(topics, stop)?;
        retry(stop, "find where the topics end", || cluster.edges(&all, rdkafka::Offset::End))
    };
    match create() {
        Err(RunError::Stopped) => Ok(None),
        ends => Ok(Some(stop_is_failure(ends)?.iter().all(|&end| end == Offset::ZERO))),
    }
}
