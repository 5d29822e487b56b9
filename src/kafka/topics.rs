//! Creates the topics that inphase writes, checks the internal ones' settings, and trims and deletes them.

use super::Instance;
use super::client::{Flag, Halt, Logger, REQUEST_TIMEOUT, code_of, explained, retry};
use super::cluster::{Cluster, TopicPartition};
use super::connection::Connection;
use super::settings::{Settings, is_exchange_topic};
use crate::state::TopicId;
use crate::topology::Sink;
use anyhow::{Result, anyhow};
use rdkafka::admin::{
    AdminClient, AdminOptions, ConfigResource, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};
use std::collections::HashMap;

/// Only inphase may delete state, since only it knows what a restore needs.
const STATE_SETTINGS: [(&str, &str); 3] =
    [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];
/// A broker frees disk a segment at a time.
const STATE_SEGMENT: (&str, &str) = ("segment.bytes", "67108864");
const BROKER_DEFAULT: i32 = -1;

/// The largest batch that each topic takes, where that could be learned.
pub type SizeLimits = HashMap<String, usize>;

pub struct Admin {
    client: Connection<AdminClient<Logger>>,
    runtime: tokio::runtime::Runtime,
    state_topic: String,
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(2 * REQUEST_TIMEOUT)).operation_timeout(Some(REQUEST_TIMEOUT))
}

impl Admin {
    pub fn new(settings: &Settings, logger: &Logger) -> Result<Self> {
        Ok(Self {
            client: Connection::open(settings, &settings.admin(), logger.clone())?,
            runtime: tokio::runtime::Builder::new_current_thread().build()?,
            state_topic: settings.state_topic(),
        })
    }

    pub fn prepare_state(&self, instance: &Instance<'_>) -> Result<TopicId, Halt> {
        let topic = &self.state_topic;
        self.prepare_internal(instance, topic, instance.settings.tasks.unwrap_or(1))?;
        retry(instance.stop, format_args!("learn the id of `{topic}`"), || instance.cluster.topic_id(topic))
    }

    /// Gives each task a partition of the state topic, and one of the exchange topic if it needs that.
    pub fn prepare_tasks(&self, instance: &Instance<'_>, tasks: usize) -> Result<(), Halt> {
        let topic = &self.state_topic;
        retry(instance.stop, format_args!("give `{topic}` {tasks} partitions (that needs the Alter ACL)"), || {
            if instance.cluster.partition_count(topic)?.is_some_and(|count| count >= tasks) {
                return Ok(());
            }
            let grown = self
                .runtime
                .block_on(self.client.create_partitions([&NewPartitions::new(topic, tasks)], &options()))?;
            let refusal = grown.into_iter().find_map(Result::err).map(|(_, code)| code);
            Err(KafkaError::AdminOp(refusal.unwrap_or(RDKafkaErrorCode::UnknownPartition)))
        })?;
        let Some(topic) = instance.settings.exchange_topic(tasks) else { return Ok(()) };
        match self.prepare_internal(instance, &topic, tasks)? {
            count if count == tasks => Ok(()),
            count => Err(anyhow!("`{topic}` has {count} partitions, and must have one for each task: {tasks}").into()),
        }
    }

    /// Gives its number of partitions.
    fn prepare_internal(&self, instance: &Instance<'_>, topic: &str, tasks: usize) -> Result<usize, Halt> {
        let partitions = self.create(
            (instance.settings, &instance.cluster, instance.stop),
            topic,
            tasks as i32,
            &[&STATE_SETTINGS[..], &[STATE_SEGMENT]].concat(),
        )?;
        let what = format_args!("read the settings of `{topic}` (that needs the DescribeConfigs ACL)");
        let mut blanks = 0;
        let described = retry(instance.stop, what, || match self.describe(topic) {
            // A broker that has not yet heard of the topic answers as one does that forbids it, but not for long.
            Err(KafkaError::AdminOp(RDKafkaErrorCode::UnknownTopicOrPartition)) => {
                blanks += 1;
                let is_forbidden = blanks >= 100 && instance.cluster.partition_count(topic)?.is_some();
                Err(KafkaError::AdminOp(if is_forbidden {
                    RDKafkaErrorCode::TopicAuthorizationFailed
                } else {
                    RDKafkaErrorCode::UnknownTopicOrPartition
                }))
            }
            other => other,
        })?;
        for (name, wanted) in STATE_SETTINGS {
            if let Some(found) =
                described.get(name).and_then(|entry| entry.value.as_deref()).filter(|found| *found != wanted)
            {
                return Err(anyhow!(
                    "the topic `{topic}` has {name}={found}, so Kafka could delete state; set {name}={wanted}"
                )
                .into());
            }
        }
        self.confirm_trimming(topic)?;
        Ok(partitions)
    }

    /// By deleting nothing. Without the right to, the topic would grow until the brokers' disks were full.
    fn confirm_trimming(&self, topic: &str) -> Result<(), Halt> {
        match self.delete_before([((topic.into(), 0), 0)]) {
            Err(error) if code_of(&error) == Some(RDKafkaErrorCode::TopicAuthorizationFailed) => {
                Err(anyhow!("cannot trim `{topic}` (that needs the Delete ACL): {}", explained(&error)).into())
            }
            _ => Ok(()),
        }
    }

    /// Going on with a new state topic would write all output again.
    pub fn confirm_state(&self, Instance { cluster, stop, .. }: &Instance<'_>, id: TopicId) -> Result<(), Halt> {
        let topic = &self.state_topic;
        let is_same = || Ok(cluster.partition_count(topic)?.is_some() && cluster.topic_id(topic)? == id);
        if retry(stop, format_args!("find the state topic `{topic}`"), is_same)? {
            return Ok(());
        }
        Err(anyhow!("the state topic `{topic}` was deleted while the group ran. The next start is a first start")
            .into())
    }

    /// Creates the sinks' topics and that of the dead letters.
    pub fn prepare_outputs(&self, instance: &Instance<'_>, sinks: &[Sink]) -> Result<SizeLimits, Halt> {
        let (dead_letters, mut limits) = (instance.settings.dead_letter_topic(), SizeLimits::new());
        for topic in
            sinks.iter().map(|sink| &sink.topic).chain([&dead_letters]).collect::<std::collections::BTreeSet<_>>()
        {
            // A compacted topic refuses records without a key, and would thin out those of other sinks.
            let mut sharing = sinks.iter().filter(|sink| sink.topic == *topic);
            let is_compacted = *topic != dead_letters && sharing.all(|sink| sink.tombstones && sink.level.len() > 0);
            self.create(
                (instance.settings, &instance.cluster, instance.stop),
                topic,
                BROKER_DEFAULT,
                is_compacted.then_some(("cleanup.policy", "compact")).as_slice(),
            )?;
            let limit = self
                .describe(topic)
                .ok()
                .and_then(|described| described.get("max.message.bytes")?.value.as_ref()?.parse().ok());
            limits.extend(limit.map(|limit| (topic.clone(), limit)));
        }
        Ok(limits)
    }

    /// Unless it exists. Gives its number of partitions, once the brokers show it.
    pub fn create(
        &self,
        (settings, cluster, stop): (&Settings, &Cluster, &Flag),
        name: &str,
        partitions: i32,
        config: &[(&str, &str)],
    ) -> Result<usize, Halt> {
        let replication = TopicReplication::Fixed(settings.replication_factor.unwrap_or(BROKER_DEFAULT));
        let topic = NewTopic { name, num_partitions: partitions, replication, config: config.to_vec() };
        retry(stop, format_args!("create the topic `{name}`"), || {
            if let Some(partitions) = cluster.partition_count(name)? {
                return Ok(partitions);
            }
            match self.runtime.block_on(self.client.create_topics([&topic], &options()))?.pop() {
                Some(Ok(_)) => tracing::info!("created the topic `{name}`"),
                None | Some(Err((_, RDKafkaErrorCode::TopicAlreadyExists))) => {}
                Some(Err((_, code))) => return Err(KafkaError::AdminOp(code)),
            }
            cluster.partition_count(name)?.ok_or(KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownTopicOrPartition))
        })
    }

    fn describe(&self, topic: &str) -> KafkaResult<ConfigResource> {
        let described =
            self.runtime.block_on(self.client.describe_configs([&ResourceSpecifier::Topic(topic)], &options()))?;
        // The crate drops the error of a topic that is missing or forbidden, and leaves it without entries.
        let described = described.into_iter().flatten().find(|resource| !resource.entries.is_empty());
        described.ok_or(KafkaError::AdminOp(RDKafkaErrorCode::UnknownTopicOrPartition))
    }

    /// Each offset must be one that a commit has made safe: deletion cuts through open transactions.
    pub fn delete_before(&self, cuts: impl IntoIterator<Item = (TopicPartition, i64)>) -> KafkaResult<()> {
        let mut list = TopicPartitionList::new();
        for ((topic, partition), offset) in cuts {
            list.add_partition_offset(&topic, partition, Offset::Offset(offset))?;
        }
        if list.count() == 0 {
            return Ok(());
        }
        let deleted = self.runtime.block_on(self.client.delete_records(&list, &options()))?;
        deleted.elements().iter().try_for_each(|element| element.error())
    }

    /// Waits until the brokers no longer show it.
    pub fn delete_topic(&self, Instance { cluster, stop, .. }: &Instance<'_>, topic: &str) -> Result<(), Halt> {
        retry(stop, format_args!("delete the topic `{topic}`"), || {
            match self.runtime.block_on(self.client.delete_topics(&[topic], &options()))?.pop() {
                Some(Err((_, code))) if code != RDKafkaErrorCode::UnknownTopicOrPartition => {
                    Err(KafkaError::AdminOp(code))
                }
                _ => Ok(()),
            }
        })?;
        retry(stop, format_args!("see `{topic}` deleted"), || match cluster.partition_count(topic)? {
            Some(_) => Err(KafkaError::AdminOp(RDKafkaErrorCode::TopicAlreadyExists)),
            None => Ok(()),
        })
    }

    /// Deletes the group's exchange topics, but for the one of this many tasks.
    pub fn delete_spare_exchanges(&self, instance: &Instance<'_>, tasks: usize) -> Result<(), Halt> {
        let (settings, topics) =
            (instance.settings, retry(instance.stop, "list topics", || instance.cluster.topics())?);
        let is_spare =
            |topic: &&String| is_exchange_topic(&settings.group, topic) && **topic != settings.task_topic(tasks);
        topics.iter().filter(is_spare).try_for_each(|topic| self.delete_topic(instance, topic))
    }

    pub fn delete_group(&self, group: &str) -> KafkaResult<()> {
        match self.runtime.block_on(self.client.delete_groups(&[group], &options()))?.pop() {
            Some(Err((_, code))) if code != RDKafkaErrorCode::GroupIdNotFound => Err(KafkaError::AdminOp(code)),
            _ => Ok(()),
        }
    }
}
