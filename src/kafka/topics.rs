//! Creates the topics that inphase writes, checks the state topic's settings, and trims it.

use super::client::{Closing, Flag, Halt, Logger, REQUEST_TIMEOUT, retry};
use super::cluster::Cluster;
use super::settings::Settings;
use crate::topology::Topology;
use anyhow::{Result, anyhow};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};

/// Only inphase may delete state, since only it knows what a restore needs.
const STATE_SETTINGS: [(&str, &str); 3] =
    [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];
/// A broker frees disk a segment at a time.
const STATE_SEGMENT: (&str, &str) = ("segment.bytes", "67108864");
const BROKER_DEFAULT: i32 = -1;

pub struct Admin {
    client: Closing<AdminClient<Logger>>,
    runtime: tokio::runtime::Runtime,
    state_topic: String,
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(2 * REQUEST_TIMEOUT)).operation_timeout(Some(REQUEST_TIMEOUT))
}

impl Admin {
    pub fn new(settings: &Settings, logger: &Logger) -> Result<Self> {
        Ok(Self {
            client: Closing::new(settings.admin().create_with_context(logger.clone())?),
            runtime: tokio::runtime::Builder::new_current_thread().build()?,
            state_topic: settings.state_topic(),
        })
    }

    pub fn prepare(
        &self,
        settings: &Settings,
        topology: &Topology,
        cluster: &Cluster,
        stop: &Flag,
    ) -> Result<(), Halt> {
        let create = |topic: &str, partitions: i32, config: Vec<(&str, &str)>| {
            let replication = TopicReplication::Fixed(settings.replication_factor.unwrap_or(BROKER_DEFAULT));
            let wanted = NewTopic { name: topic, num_partitions: partitions, replication, config };
            retry(stop, format_args!("create the topic `{topic}`"), || self.create_if_missing(&wanted, cluster))
        };
        let partitions = create(&self.state_topic, 1, [&STATE_SETTINGS[..], &[STATE_SEGMENT]].concat())?;
        if partitions != 1 {
            return Err(anyhow!(
                "the state topic `{}` has {partitions} partitions, and must have one for each task: 1",
                self.state_topic
            )
            .into());
        }
        self.check_state_settings(stop)?;
        create(&settings.dead_letter_topic(), BROKER_DEFAULT, Vec::new())?;
        for sink in &topology.sinks {
            // A compacted topic refuses records without a key, and would thin out those of other sinks.
            let mut sharing = topology.sinks.iter().filter(|other| other.topic == sink.topic);
            let is_compacted = sharing.all(|sink| sink.tombstones && sink.level.len() > 0);
            create(&sink.topic, BROKER_DEFAULT, Vec::from_iter(is_compacted.then_some(("cleanup.policy", "compact"))))?;
        }
        Ok(())
    }

    /// Gives its number of partitions once the brokers show it.
    fn create_if_missing(&self, topic: &NewTopic<'_>, cluster: &Cluster) -> KafkaResult<usize> {
        if let Some(partitions) = cluster.partition_count(topic.name)? {
            return Ok(partitions);
        }
        match self.runtime.block_on(self.client.create_topics([topic], &options()))?.pop() {
            Some(Ok(_)) => tracing::info!("created the topic `{}`", topic.name),
            None | Some(Err((_, RDKafkaErrorCode::TopicAlreadyExists))) => {}
            Some(Err((_, code))) => return Err(KafkaError::AdminOp(code)),
        }
        cluster.partition_count(topic.name)?.ok_or(KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownTopicOrPartition))
    }

    fn check_state_settings(&self, stop: &Flag) -> Result<(), Halt> {
        let topic = &self.state_topic;
        let described =
            retry(stop, format_args!("read the settings of `{topic}` (that needs the DescribeConfigs ACL)"), || {
                let described = self
                    .runtime
                    .block_on(self.client.describe_configs([&ResourceSpecifier::Topic(topic)], &options()))?;
                // The crate drops the error of a topic that is missing or forbidden, and leaves it without entries.
                let described = described.into_iter().flatten().find(|resource| !resource.entries.is_empty());
                described.ok_or(KafkaError::AdminOp(RDKafkaErrorCode::UnknownTopicOrPartition))
            })?;
        for (name, wanted) in STATE_SETTINGS {
            if let Some(found) =
                described.get(name).and_then(|entry| entry.value.as_deref()).filter(|found| *found != wanted)
            {
                return Err(anyhow!(
                    "the state topic `{topic}` has {name}={found}, so Kafka could delete state; set {name}={wanted}"
                )
                .into());
            }
        }
        Ok(())
    }

    /// The offset must be one that a committed snapshot has made safe: deletion cuts through open transactions.
    pub fn delete_state_before(&self, offset: i64) -> KafkaResult<()> {
        let mut cut = TopicPartitionList::new();
        cut.add_partition_offset(&self.state_topic, super::STATE_PARTITION, Offset::Offset(offset))?;
        self.runtime
            .block_on(self.client.delete_records(&cut, &options()))?
            .elements()
            .iter()
            .try_for_each(|element| element.error())
    }
}
