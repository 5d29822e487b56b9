//! The source topics as they were when a task began to read, and whether they have changed since.

use super::fetcher::{TopicList, Watched};
use crate::client::retry;
use crate::clock;
use crate::context::Context;
use anyhow::anyhow;
use inphase_core::checkpoint::TopicId;
use inphase_core::data::Offset;
use inphase_core::instance::topics::TopicPartition;
use inphase_core::instance::{CancelToken, RunError};
use inphase_core::task::Task;
use rdkafka::Offset as Position;
use std::collections::BTreeMap;
use std::time::Instant;

pub struct Sources {
    all: Vec<TopicPartition>,
    /// Those that the task reads.
    pub partitions: Vec<TopicPartition>,
    /// Where each of those begins and ends.
    pub edges: Vec<(Offset, Offset)>,
    pub ids: BTreeMap<String, TopicId>,
    /// When they were last known to be so. `None` for a task that drains, which needs no news of them.
    checked_at: Option<Instant>,
}

/// Records were lost. That is the end, unless --skip-lost is given.
pub fn accept_loss(context: &Context<'_>, what: &str, option: &str, action: &str) -> Result<(), RunError> {
    if !context.settings.skips_lost {
        return Err(anyhow!("{what}. Pass --skip-lost to {option}, keeping the state").into());
    }
    tracing::warn!("{what}. {action}, as --skip-lost asks");
    Ok(())
}

impl Sources {
    /// Waits for the topics, and makes sure that they are the ones that the task has been reading.
    pub fn find(context: &Context<'_>, task: &mut Task, stop: &CancelToken) -> Result<Self, RunError> {
        let own =
            |all: &[TopicPartition]| all.iter().filter(|(topic, number)| task.reads(topic, *number)).cloned().collect();
        let edges_of = |partitions: Vec<TopicPartition>| {
            let edges = |which| context.cluster.edges(&partitions, which);
            let edges: Vec<_> = edges(Position::Beginning)?.into_iter().zip(edges(Position::End)?).collect();
            Ok((partitions, edges))
        };
        // It is the group's tasks that must notice a topic which was made again.
        if let Some(topics) = task.topics_to_warm_from() {
            let all = context.cluster.wait_for_topics(&topics.iter().map(String::as_str).collect::<Vec<_>>(), stop)?;
            let (partitions, edges) = retry(stop, "find the partitions' offsets", || edges_of(own(&all)))?;
            return Ok(Self { all, partitions, edges, ids: BTreeMap::new(), checked_at: None });
        }
        let (all, (ids, (partitions, edges))) =
            context.with_source_partitions(stop, |all| Ok((context.ids_of(all)?, edges_of(own(all))?)))?;
        let mut topics: Vec<String> = all.iter().map(|(topic, _)| topic.clone()).collect();
        topics.dedup();
        task.set_existing_topics(&topics, clock::now());
        for (topic, id) in &ids {
            if task.identify_topic(topic, *id) {
                let what = format!(
                    "the topic `{topic}` was deleted and made again, so whatever was unread in the old one is lost"
                );
                // Topics that a pattern matches are meant to come and go.
                if context.plan.topology.named_topics().contains(&topic.as_str()) {
                    accept_loss(
                        context,
                        &what,
                        "read the new one from its start",
                        "Reading the new one from its start",
                    )?;
                } else {
                    tracing::warn!("{what}. Reading the new one from its start");
                }
            }
        }
        if context.settings.drains {
            return Ok(Self { all, partitions, edges, ids, checked_at: None });
        }
        let topology = &context.plan.topology;
        let named = || Watched::Named(topology.named_topics().into_iter().map(String::from).collect());
        context.fetcher.watch(if topology.has_topic_pattern() { Watched::All } else { named() })?;
        Ok(Self { all, partitions, edges, ids, checked_at: Some(Instant::now()) })
    }

    /// Whether the task is to hear where its partitions end. Only that can make one idle.
    pub fn are_followed(&self) -> bool {
        self.checked_at.is_some()
    }

    /// Whether a topic has other partitions or another id by now, or has come or gone.
    pub fn have_changed(&mut self, context: &Context<'_>) -> bool {
        let Some(checked_at) = &mut self.checked_at else { return false };
        let Some(list) = context.fetcher.topics().filter(|list| list.asked_at > *checked_at) else { return false };
        let TopicList { asked_at, topics, uncertain } = &*list;
        *checked_at = *asked_at;
        let counts = topics.iter().map(|(topic, (_, count))| (topic.clone(), *count)).collect();
        let before = self.all.iter().filter(|(topic, _)| !uncertain.contains(topic));
        let has_other_id = |(topic, id): (&String, &TopicId)| {
            topics.get(topic).is_some_and(|(now, _)| now != id && ![now, id].contains(&&TopicId::default()))
        };
        !context.source_partitions_among(&counts).iter().eq(before) || self.ids.iter().any(has_other_id)
    }
}
