//! Creates the topics that inphase writes, checks the internal ones' settings, and trims and deletes them.

use super::SizeLimits;
use super::cluster::Cluster;
use super::describe::{self, TopicAnswer};
use crate::client::{Connection, Logger, REQUEST_TIMEOUT, code_of, explained, is_permanent, is_retriable, retry};
use crate::context::Context;
use crate::settings::Settings;
use anyhow::{Result, anyhow};
use inphase_core::checkpoint::MAX_PART_BYTES;
use inphase_core::data::Offset;
use inphase_core::instance::topics::TopicPartition;
use inphase_core::instance::{CancelToken, RunError};
use inphase_core::lang::topology::Sink;
use rdkafka::admin::{AdminClient, AdminOptions, ConfigResource, ResourceSpecifier};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset as Position, TopicPartitionList};
use std::collections::BTreeSet;

/// Only inphase may delete state, since only it knows what a restore needs.
const STATE_SETTINGS: [(&str, &str); 3] =
    [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];
/// A broker frees disk a segment at a time, and its default for records may be too small for state. Some services,
/// such as MSK Serverless, forbid the first.
const PREFERRED_STATE_SETTINGS: [(&str, &str); 2] = [("segment.bytes", "67108864"), ("max.message.bytes", "1048588")];
/// The largest state record, with room for its header and its batch's.
const MIN_STATE_MESSAGE_BYTES: usize = MAX_PART_BYTES + 1024;
const BROKER_DEFAULT: i32 = -1;

/// A topic to create if it is missing.
pub struct NewTopic<'a> {
    pub name: &'a str,
    pub partitions: i32,
    pub required: &'a [(&'a str, &'a str)],
    /// Settings that it goes without if the broker refuses them.
    pub preferred: &'a [(&'a str, &'a str)],
}

pub struct Admin {
    client: Connection<AdminClient<Logger>>,
    runtime: tokio::runtime::Runtime,
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(2 * REQUEST_TIMEOUT)).operation_timeout(Some(REQUEST_TIMEOUT))
}

fn setting<'a>(described: &'a ConfigResource, name: &str) -> Option<&'a str> {
    described.get(name)?.value.as_deref()
}

fn size_limit(described: &ConfigResource) -> Option<usize> {
    setting(described, "max.message.bytes")?.parse().ok()
}

/// Adds what the broker last said to the failure of a request.
fn with_brokers_words(error: RunError, words: &str) -> RunError {
    match error {
        RunError::Failed(error) if !words.is_empty() => anyhow!("{error:#}. The broker says: {words}").into(),
        other => other,
    }
}

impl Admin {
    pub fn new(settings: &Settings, logger: &Logger) -> Result<Self> {
        Ok(Self {
            client: Connection::open(settings, &settings.admin(), logger.clone())?,
            runtime: tokio::runtime::Builder::new_current_thread().build()?,
        })
    }

    /// For a request that goes to the controller. This client is idle for hours, so its idea of that may be stale.
    fn client_for(&self, topic: &str) -> &AdminClient<Logger> {
        describe::refresh_controller(self.client.inner(), topic);
        &self.client
    }

    /// Gives a topic a partition for each task, unless it has that many.
    pub fn grow(&self, context: &Context<'_>, topic: &str, tasks: usize) -> Result<(), RunError> {
        let mut words = String::new();
        let grown =
            retry(context.stop, format_args!("give `{topic}` {tasks} partitions (that needs the Alter ACL)"), || {
                if context.cluster.partition_count(topic)?.is_some_and(|count| count >= tasks) {
                    return Ok(());
                }
                let TopicAnswer { code, message } = describe::grow_topic(self.client_for(topic).inner(), topic, tasks)?;
                words = message;
                match code {
                    // The second means that it has grown already. Either way the brokers have yet to show it.
                    RDKafkaErrorCode::NoError | RDKafkaErrorCode::InvalidPartitions => {
                        Err(KafkaError::AdminOp(RDKafkaErrorCode::ReassignmentInProgress))
                    }
                    refusal => Err(KafkaError::AdminOp(refusal)),
                }
            });
        grown.map_err(|error| with_brokers_words(error, &words))
    }

    /// Creates a state or exchange topic, or checks the one that exists. Returns its number of partitions.
    pub fn prepare_internal(&self, context: &Context<'_>, topic: &str, tasks: usize) -> Result<usize, RunError> {
        let new = NewTopic {
            name: topic,
            partitions: tasks as i32,
            required: &STATE_SETTINGS,
            preferred: &PREFERRED_STATE_SETTINGS,
        };
        let partitions = self.create((context.settings, &context.cluster, context.stop), &new)?;
        let what = format_args!("read the settings of `{topic}` (that needs the DescribeConfigs ACL)");
        let mut blanks = 0;
        let described = retry(context.stop, what, || match self.describe(topic) {
            // A broker that has not yet heard of the topic answers as one does that forbids it, but not for long.
            Err(KafkaError::AdminOp(RDKafkaErrorCode::UnknownTopicOrPartition)) => {
                blanks += 1;
                let is_forbidden = blanks >= 100 && context.cluster.partition_count(topic)?.is_some();
                Err(KafkaError::AdminOp(if is_forbidden {
                    RDKafkaErrorCode::TopicAuthorizationFailed
                } else {
                    RDKafkaErrorCode::UnknownTopicOrPartition
                }))
            }
            other => other,
        })?;
        for (name, wanted) in STATE_SETTINGS {
            if let Some(found) = setting(&described, name).filter(|found| *found != wanted) {
                return Err(anyhow!(
                    "the topic `{topic}` has {name}={found}, so Kafka could delete state; set {name}={wanted}"
                )
                .into());
            }
        }
        if let Some(found) = size_limit(&described).filter(|&limit| limit < MIN_STATE_MESSAGE_BYTES) {
            return Err(anyhow!(
                "the topic `{topic}` has max.message.bytes={found}, which is too small for state; \
                 set it to {MIN_STATE_MESSAGE_BYTES} or more"
            )
            .into());
        }
        self.confirm_trimming(topic)?;
        Ok(partitions)
    }

    /// By deleting nothing. Without the right to, the topic would grow until the brokers' disks were full.
    fn confirm_trimming(&self, topic: &str) -> Result<(), RunError> {
        match self.delete_before([((topic.into(), 0), Offset::ZERO)]) {
            Err(error) if code_of(&error) == Some(RDKafkaErrorCode::TopicAuthorizationFailed) => {
                Err(anyhow!("cannot trim `{topic}` (that needs the Delete ACL): {}", explained(&error)).into())
            }
            Err(error) if code_of(&error).is_some_and(is_permanent) => {
                Err(anyhow!("cannot trim `{topic}`, since the broker refuses DeleteRecords: {error}").into())
            }
            _ => Ok(()),
        }
    }

    /// False if this user may not know.
    pub fn is_compacted(&self, topic: &str) -> bool {
        let is_so = |policy: &str| policy.contains("compact");
        self.describe(topic).is_ok_and(|described| setting(&described, "cleanup.policy").is_some_and(is_so))
    }

    /// Creates the sinks' topics and that of the dead letters, and checks that they take what will be written.
    pub fn create_outputs(&self, context: &Context<'_>, sinks: &[Sink]) -> Result<SizeLimits, RunError> {
        let dead_letters = context.settings.dead_letter_topic();
        let topics: BTreeSet<&String> = sinks.iter().map(|sink| &sink.topic).chain([&dead_letters]).collect();
        let mut limits = SizeLimits::new();
        for topic in topics {
            let sharing = || sinks.iter().filter(|sink| sink.topic == *topic);
            let has_keys = *topic != dead_letters && sharing().all(|sink| sink.level.len() > 0);
            // Compaction would thin out the records of a sink that is no table.
            let is_table = has_keys && sharing().all(|sink| sink.tombstones);
            let required: &[_] = if is_table { &[("cleanup.policy", "compact")] } else { &[] };
            let new = NewTopic { name: topic, partitions: BROKER_DEFAULT, required, preferred: &[] };
            self.create((context.settings, &context.cluster, context.stop), &new)?;

            // The right to describe these topics is optional.
            let Ok(described) = self.describe(topic) else { continue };
            if !has_keys && setting(&described, "cleanup.policy").is_some_and(|policy| policy.contains("compact")) {
                return Err(anyhow!(
                    "the topic `{topic}` is compacted, so it would refuse the records without a key that inphase \
                     writes there. Use a topic with cleanup.policy=delete"
                )
                .into());
            }
            limits.extend(size_limit(&described).map(|limit| (topic.clone(), limit)));
        }
        Ok(limits)
    }

    /// The largest batch that a state or exchange topic takes.
    pub fn internal_limit(&self, topic: &str, stop: &CancelToken) -> Result<Option<usize>, RunError> {
        retry(stop, format_args!("read the settings of `{topic}`"), || match self.describe(topic) {
            // It is gone, which those who use it will find out.
            Err(KafkaError::AdminOp(RDKafkaErrorCode::UnknownTopicOrPartition)) => Ok(None),
            described => Ok(size_limit(&described?)),
        })
    }

    /// Creates a topic unless it exists. Returns its number of partitions, once the brokers show it.
    pub fn create(
        &self,
        (settings, cluster, stop): (&Settings, &Cluster, &CancelToken),
        topic: &NewTopic<'_>,
    ) -> Result<usize, RunError> {
        let name = topic.name;
        let replicas = settings.replication_factor.unwrap_or(BROKER_DEFAULT);
        let mut preferred = topic.preferred;
        let mut words = String::new();
        let created = retry(stop, format_args!("create the topic `{name}`"), || {
            loop {
                if let Some(partitions) = cluster.partition_count(name)? {
                    return Ok(partitions);
                }
                let config = [topic.required, preferred].concat();
                let client = self.client_for(name).inner();
                let answer = describe::create_topic(client, name, topic.partitions, replicas, &config)?;
                match answer.code {
                    RDKafkaErrorCode::NoError if words.is_empty() => tracing::info!("created the topic `{name}`"),
                    RDKafkaErrorCode::NoError => {
                        tracing::info!("created the topic `{name}` at the second try; the broker had said: {words}");
                    }
                    RDKafkaErrorCode::TopicAlreadyExists => {}
                    code => {
                        words = answer.message;
                        // Services differ in the code with which they forbid a setting.
                        if !is_retriable(code) && !std::mem::take(&mut preferred).is_empty() {
                            continue;
                        }
                        return Err(KafkaError::AdminOp(code));
                    }
                }
                let unseen = KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownTopicOrPartition);
                return cluster.partition_count(name)?.ok_or(unseen);
            }
        });
        created.map_err(|error| with_brokers_words(error, &words))
    }

    fn describe(&self, topic: &str) -> KafkaResult<ConfigResource> {
        let resource = ResourceSpecifier::Topic(topic);
        let described = self.runtime.block_on(self.client_for(topic).describe_configs([&resource], &options()))?;
        // The crate drops the error of a topic that is missing or forbidden, and leaves it without entries.
        let described = described.into_iter().flatten().find(|resource| !resource.entries.is_empty());
        described.ok_or(KafkaError::AdminOp(RDKafkaErrorCode::UnknownTopicOrPartition))
    }

    /// Each offset must be one that a commit has made safe: deletion cuts through open transactions.
    pub fn delete_before(&self, ends: impl IntoIterator<Item = (TopicPartition, Offset)>) -> KafkaResult<()> {
        let mut list = TopicPartitionList::new();
        for ((topic, partition), offset) in ends {
            list.add_partition_offset(&topic, partition, Position::Offset(offset.0))?;
        }
        if list.count() == 0 {
            return Ok(());
        }
        let deleted = self.runtime.block_on(self.client.delete_records(&list, &options()))?;
        deleted.elements().iter().try_for_each(|element| element.error())
    }

    /// Waits until the brokers no longer show it.
    pub fn delete_topic(&self, Context { cluster, stop, .. }: &Context<'_>, topic: &str) -> Result<(), RunError> {
        retry(stop, format_args!("delete the topic `{topic}`"), || {
            match self.runtime.block_on(self.client_for(topic).delete_topics(&[topic], &options()))?.pop() {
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

    pub fn delete_group(&self, group: &str) -> KafkaResult<()> {
        match self.runtime.block_on(self.client.delete_groups(&[group], &options()))?.pop() {
            Some(Err((_, code))) if code != RDKafkaErrorCode::GroupIdNotFound => Err(KafkaError::AdminOp(code)),
            _ => Ok(()),
        }
    }
}
