//! What a running instance needs done to topics, and the two ways in which it is done.

use super::cluster::Cluster;
use super::ownership::{self, Owner};
use super::topics::Admin;
use crate::client::retry;
use crate::context::Context;
use anyhow::anyhow;
use inphase_core::checkpoint::TopicId;
use inphase_core::data::Offset;
use inphase_core::instance::RunError;
use inphase_core::instance::topics::TopicPartition;
use inphase_core::plan::Plan;
use rdkafka::error::KafkaResult;
use std::collections::HashMap;

/// The largest batch that each topic takes, where that could be learned.
pub type SizeLimits = HashMap<String, usize>;

pub trait Topics: Sync {
    /// Makes sure that the cluster is fit and that the group's names are free, and creates the state topic.
    /// Returns that topic's id.
    fn claim(&self, context: &Context<'_>) -> Result<TopicId, RunError>;
    /// `None` if the broker has no ids.
    fn id_of(&self, cluster: &Cluster, topic: &str) -> KafkaResult<Option<TopicId>>;
    /// Fails unless the state topic exists, and has this id.
    fn confirm_state(&self, context: &Context<'_>, id: TopicId) -> Result<(), RunError>;
    /// Gives each task a partition of the state topic, and one of the exchange topic if it needs that.
    fn prepare_tasks(&self, context: &Context<'_>, tasks: usize) -> Result<(), RunError>;
    /// Creates the topics of a plan's sinks and of the dead letters, and checks that they take what will be written.
    fn prepare_outputs(&self, context: &Context<'_>, plan: &Plan) -> Result<SizeLimits, RunError>;
    /// Those of the state and exchange topics.
    fn internal_limits(&self, context: &Context<'_>, tasks: usize) -> Result<SizeLimits, RunError>;
    /// Deletes each partition's records before an offset, unless the state topic no longer has this id.
    fn trim(&self, context: &Context<'_>, state_id: TopicId, ends: Vec<(TopicPartition, Offset)>) -> KafkaResult<()>;
}

impl Topics for Admin {
    fn claim(&self, context: &Context<'_>) -> Result<TopicId, RunError> {
        context.cluster.check_versions(context.settings)?;
        if ownership::claim_group(context)? == Owner::Nobody {
            ownership::claim_dead_letters(context)?;
        }
        let topic = context.settings.state_topic();
        self.prepare_internal(context, &topic, context.settings.tasks.unwrap_or(1))?;
        context.cluster.await_topic_id(&topic, context.stop)
    }

    fn id_of(&self, cluster: &Cluster, topic: &str) -> KafkaResult<Option<TopicId>> {
        cluster.topic_id(topic).map(Some)
    }

    fn confirm_state(
        &self,
        Context { settings, cluster, stop, .. }: &Context<'_>,
        id: TopicId,
    ) -> Result<(), RunError> {
        let topic = &settings.state_topic();
        let is_same = || Ok(cluster.partition_count(topic)?.is_some() && cluster.topic_id(topic)? == id);
        if retry(stop, format_args!("find the state topic `{topic}`"), is_same)? {
            return Ok(());
        }
        Err(anyhow!("the state topic `{topic}` was deleted while the group ran. The next start is a first start")
            .into())
    }

    fn prepare_tasks(&self, context: &Context<'_>, tasks: usize) -> Result<(), RunError> {
        // The exchange comes first, because it can be refused and a topic that has grown cannot shrink again.
        if let Some(topic) = context.settings.exchange_topic(tasks) {
            ownership::claim_topic(context, &topic)?;
            let count = self.prepare_internal(context, &topic, tasks)?;
            if count != tasks {
                return Err(
                    anyhow!("`{topic}` has {count} partitions, and must have one for each task: {tasks}").into()
                );
            }
        }
        self.grow(context, &context.settings.state_topic(), tasks)
    }

    fn prepare_outputs(&self, context: &Context<'_>, plan: &Plan) -> Result<SizeLimits, RunError> {
        self.create_outputs(context, &plan.topology.sinks)
    }

    fn internal_limits(
        &self,
        Context { settings, stop, .. }: &Context<'_>,
        tasks: usize,
    ) -> Result<SizeLimits, RunError> {
        let mut limits = SizeLimits::new();
        for topic in [settings.state_topic()].into_iter().chain(settings.exchange_topic(tasks)) {
            if let Some(limit) = self.internal_limit(&topic, stop)? {
                limits.insert(topic, limit);
            }
        }
        Ok(limits)
    }

    fn trim(&self, context: &Context<'_>, state_id: TopicId, ends: Vec<(TopicPartition, Offset)>) -> KafkaResult<()> {
        // An instance that was frozen through a `reset` must not cut the new topics at the old ones' offsets.
        let is_same_topic = context.cluster.topic_id(&context.settings.state_topic())? == state_id;
        if is_same_topic { self.delete_before(ends) } else { Ok(()) }
    }
}

/// For the demo's broker, which cannot create, describe or trim topics. Whoever starts it makes every topic first.
pub struct PremadeTopics;

impl Topics for PremadeTopics {
    fn claim(&self, _: &Context<'_>) -> Result<TopicId, RunError> {
        Ok(TopicId::default())
    }

    fn id_of(&self, _: &Cluster, _: &str) -> KafkaResult<Option<TopicId>> {
        Ok(None)
    }

    fn confirm_state(&self, _: &Context<'_>, _: TopicId) -> Result<(), RunError> {
        Ok(())
    }

    fn prepare_tasks(&self, _: &Context<'_>, _: usize) -> Result<(), RunError> {
        Ok(())
    }

    fn prepare_outputs(&self, _: &Context<'_>, _: &Plan) -> Result<SizeLimits, RunError> {
        Ok(SizeLimits::new())
    }

    fn internal_limits(&self, _: &Context<'_>, _: usize) -> Result<SizeLimits, RunError> {
        Ok(SizeLimits::new())
    }

    fn trim(&self, _: &Context<'_>, _: TopicId, _: Vec<(TopicPartition, Offset)>) -> KafkaResult<()> {
        Ok(())
    }
}
