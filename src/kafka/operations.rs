//! What is done to a group while it is stopped.

use super::client::{CancelToken, Logger, Refusal, RunError, retry};
use super::cluster::Cluster;
use super::stored::Store;
use super::topics::{Admin, NewTopic};
use super::{Instance, Settings, admission, ownership};
use anyhow::{Result, anyhow};
use inphase_core::plan::Plan;
use std::sync::Arc;

fn refuse_if_running(instance: &Instance<'_>) -> Result<(), RunError> {
    match admission::member_count(instance)? {
        0 => Ok(()),
        members => Err(anyhow!(
            "the group `{}` is running, with {members} member{}; stop every instance first. One that was killed \
             counts until its session times out",
            instance.settings.group,
            if members == 1 { "" } else { "s" }
        )
        .into()),
    }
}

fn conclude<T>(result: Result<T, RunError>) -> Result<T> {
    result.map_err(|error| match error {
        RunError::Failed(error) => error,
        RunError::Stopped => anyhow!("interrupted; nothing is lost, and the command can be run again"),
    })
}

/// Gives the number of tasks that the group had.
pub fn rescale(settings: &Settings, plan: &Arc<Plan>, tasks: usize, stop: &CancelToken) -> Result<usize> {
    let instance = Instance::new(settings, plan, stop, &|_| {})?;
    let no_state = || Refusal(format!("the group `{}` has no state; its first start takes --tasks", settings.group));
    if !instance.cluster.reach()?.contains(&settings.state_topic()) {
        return Err(no_state().into());
    }
    conclude((|| {
        instance.cluster.check_versions(settings)?;
        ownership::claim_topic(&instance, &settings.state_topic())?;
        let (store, mut had) = (Store::open(&instance, stop)?, None);
        loop {
            let layout = store.layout()?.ok_or_else(no_state)?;
            let is_done = (layout.tasks, layout.topology) == (tasks, plan.fingerprint());
            if !is_done || had.is_none() {
                refuse_if_running(&instance)?;
            }
            let had = *had.get_or_insert(layout.tasks);
            if is_done {
                let mut spare = own_exchange_topics(&instance)?;
                spare.retain(|topic| *topic != settings.task_topic(tasks));
                delete_topics(&instance, &spare)?;
                return Ok(had);
            }
            if let Some(old) = admission::examine(&instance, &store, layout)? {
                admission::try_change(&instance, &store, Some(&old), tasks)?;
            }
        }
    })())
}

/// `confirm` is shown the topics that would be deleted. False if it said no.
pub fn reset(settings: &Settings, plan: &Arc<Plan>, confirm: impl FnOnce(&[String]) -> Result<bool>) -> Result<bool> {
    let stop = CancelToken::default();
    let instance = Instance::new(settings, plan, &stop, &|_| {})?;
    let state_topic = settings.state_topic();
    let has_state_topic = instance.cluster.reach()?.contains(&state_topic);
    conclude((|| {
        ownership::claim_group(&instance)?;
        if !ownership::may_delete(&instance, &state_topic)? {
            return Err(ownership::foreign_topic(settings, &state_topic));
        }
        refuse_if_running(&instance)?;
        let Some(admin) = instance.admin.as_ref() else { return Ok(false) };
        let mut topics = Vec::from_iter(has_state_topic.then_some(state_topic));
        topics.extend(own_exchange_topics(&instance)?);
        if !confirm(&topics)? {
            return Ok(false);
        }
        refuse_if_running(&instance)?;
        // The order makes it safe to interrupt. Without its offsets the group goes on as it was, since the state has
        // them too. Without its state, its next start is a first start, whatever else is left.
        retry(&stop, format_args!("delete the offsets of `{}`", settings.group), || {
            admin.delete_group(&settings.group)
        })?;
        delete_topics(&instance, &topics)?;
        Ok(true)
    })())
}

/// The group's exchange topics, for any number of tasks, without those that only have such a name.
fn own_exchange_topics(instance: &Instance<'_>) -> Result<Vec<String>, RunError> {
    let Instance { settings, cluster, stop, .. } = instance;
    let mut own = Vec::new();
    for topic in retry(stop, "list topics", || cluster.topics())? {
        if !settings.is_internal_topic(&topic) || topic == settings.state_topic() {
            continue;
        }
        if ownership::may_delete(instance, &topic)? {
            own.push(topic);
        } else {
            tracing::info!("the topic `{topic}` holds records that inphase did not write, and stays as it is");
        }
    }
    Ok(own)
}

fn delete_topics(instance: &Instance<'_>, topics: &[String]) -> Result<(), RunError> {
    let Some(admin) = &instance.admin else { return Ok(()) };
    topics.iter().try_for_each(|topic| admin.delete_topic(instance, topic))
}

/// Those that are missing. Gives whether all were empty, unless it was stopped first.
pub fn create_topics(
    settings: &Settings,
    topics: &[&str],
    partitions: i32,
    stop: &CancelToken,
) -> Result<Option<bool>> {
    let logger = Logger::new(settings);
    let (cluster, admin) = (Cluster::new(settings, &logger, stop)?, Admin::new(settings, &logger)?);
    let create = || {
        for &name in topics {
            admin.create((settings, &cluster, stop), &NewTopic { name, partitions, required: &[], preferred: &[] })?;
        }
        let all = cluster.wait_for_topics(topics, stop)?;
        retry(stop, "find where the topics end", || cluster.edges(&all, rdkafka::Offset::End))
    };
    match create() {
        Err(RunError::Stopped) => Ok(None),
        ends => Ok(Some(conclude(ends)?.iter().all(|&end| end == 0))),
    }
}
