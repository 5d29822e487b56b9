//! What is done to a group while it is stopped.

use super::client::{Flag, Halt, Logger, Refusal, retry};
use super::cluster::Cluster;
use super::stored::Store;
use super::topics::Admin;
use super::{Instance, Settings, admission};
use crate::plan::Plan;
use anyhow::{Result, anyhow};
use std::sync::Arc;

fn refuse_if_running(instance: &Instance<'_>) -> Result<(), Halt> {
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

fn conclude<T>(result: Result<T, Halt>) -> Result<T> {
    result.map_err(|halt| match halt {
        Halt::Failed(error) => error,
        Halt::Stopped => anyhow!("interrupted; nothing is lost, and the command can be run again"),
    })
}

/// Gives the number of tasks that the group had.
pub fn rescale(settings: &Settings, plan: &Arc<Plan>, tasks: usize, stop: &Flag) -> Result<usize> {
    let instance = Instance::new(settings, plan, stop, &|_| {})?;
    let no_state = || Refusal(format!("the group `{}` has no state; its first start takes --tasks", settings.group));
    if !instance.cluster.reach()?.contains(&settings.state_topic()) {
        return Err(no_state().into());
    }
    conclude((|| {
        let (store, mut had) = (Store::open(&instance, stop)?, None);
        loop {
            let layout = store.layout()?.ok_or_else(no_state)?;
            let is_done = (layout.tasks, layout.topology) == (tasks, plan.fingerprint());
            if !is_done || had.is_none() {
                refuse_if_running(&instance)?;
            }
            let had = *had.get_or_insert(layout.tasks);
            if is_done {
                instance.admin.iter().try_for_each(|admin| admin.delete_spare_exchanges(&instance, tasks))?;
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
    let stop = Flag::default();
    let instance = Instance::new(settings, plan, &stop, &|_| {})?;
    let mut topics = instance.cluster.reach()?;
    topics.retain(|topic| *topic == settings.state_topic() || super::is_exchange_topic(&settings.group, topic));
    // The state goes first. From then on a start is a first start, whatever else is left.
    topics.sort_by_key(|topic| *topic != settings.state_topic());
    conclude((|| {
        refuse_if_running(&instance)?;
        let Some(admin) = instance.admin.as_ref() else { return Ok(false) };
        if !confirm(&topics)? {
            return Ok(false);
        }
        refuse_if_running(&instance)?;
        topics.iter().try_for_each(|topic| admin.delete_topic(&instance, topic))?;
        retry(&stop, format_args!("delete the offsets of `{}`", settings.group), || {
            admin.delete_group(&settings.group)
        })?;
        Ok(true)
    })())
}

/// Those that are missing. Gives whether all were empty, unless it was stopped first.
pub fn create_topics(settings: &Settings, topics: &[&str], partitions: i32, stop: &Flag) -> Result<Option<bool>> {
    let logger = Logger::default();
    let (cluster, admin) = (Cluster::new(settings, &logger, stop)?, Admin::new(settings, &logger)?);
    let create = || {
        topics
            .iter()
            .try_for_each(|topic| admin.create((settings, &cluster, stop), topic, partitions, &[]).map(drop))?;
        let all = cluster.wait_for_topics(topics, stop)?;
        retry(stop, "find where the topics end", || cluster.edges(&all, rdkafka::Offset::End))
    };
    match create() {
        Err(Halt::Stopped) => Ok(None),
        ends => Ok(Some(conclude(ends)?.iter().all(|&end| end == 0))),
    }
}
