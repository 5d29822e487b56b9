//! Questions to the cluster: which topics exist, and where partitions begin and end.

use super::describe::{self, Member, Right};
use crate::client::{Connection, Logger, REQUEST_TIMEOUT, explained, is_permanent, poll_past_logs, retry};
use crate::settings::Settings;
use anyhow::{Context, anyhow};
use inphase_core::checkpoint::TopicId;
use inphase_core::data::Offset;
use inphase_core::instance::topics::TopicPartition;
use inphase_core::instance::{CancelToken, RunError, Throttle};
use inphase_core::lang::expr::time::Start;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset as Position, TopicPartitionList};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub struct Cluster {
    probe: Connection<BaseConsumer<Logger>>,
    brokers: String,
}

impl Cluster {
    pub fn new(settings: &Settings, logger: &Logger, stop: &CancelToken) -> anyhow::Result<Self> {
        if let Some(Err(RunError::Failed(error))) = settings.tokens.as_ref().map(|tokens| tokens.start(stop)) {
            return Err(error);
        }
        let probe = Connection::open(settings, &settings.probe(), logger.clone())?;
        Ok(Self { probe, brokers: settings.brokers.clone() })
    }

    /// Errors reach the logger only when the client is polled.
    fn serve_events(&self) {
        for _ in 0..32 {
            poll_past_logs(&self.probe);
        }
    }

    /// The topic's number of partitions, or `None` if it does not exist.
    pub fn partition_count(&self, topic: &str) -> KafkaResult<Option<usize>> {
        let metadata = self.probe.fetch_metadata(Some(topic), REQUEST_TIMEOUT);
        self.serve_events();
        let metadata = metadata?;
        let Some(found) = metadata.topics().first() else { return Ok(None) };
        match found.error().map(RDKafkaErrorCode::from) {
            None => Ok(Some(found.partitions().len()).filter(|&count| count > 0)),
            Some(RDKafkaErrorCode::UnknownTopicOrPartition) => Ok(None),
            Some(code) => Err(KafkaError::MetadataFetch(code)),
        }
    }

    pub fn topic_id(&self, topic: &str) -> KafkaResult<TopicId> {
        Ok(describe::topic(self.probe.client(), topic, false)?.id)
    }

    pub fn await_topic_id(&self, topic: &str, stop: &CancelToken) -> Result<TopicId, RunError> {
        retry(stop, format_args!("learn the id of `{topic}`"), || self.topic_id(topic))
    }

    /// Whether the broker says that this user lacks a right on a topic. False if the topic does not exist.
    pub fn is_denied(&self, topic: &str, right: Right, stop: &CancelToken) -> Result<bool, RunError> {
        retry(stop, format_args!("look at the topic `{topic}`"), || {
            let exists = self.partition_count(topic)?.is_some();
            Ok(exists && describe::topic(self.probe.client(), topic, true)?.denied.contains(&right))
        })
    }

    pub fn members(&self, group: &str) -> KafkaResult<Vec<Member>> {
        describe::members(self.probe.client(), group)
    }

    pub fn member_count(&self, group: &str, stop: &CancelToken) -> Result<usize, RunError> {
        retry(stop, format_args!("list the members of `{group}`"), || Ok(self.members(group)?.len()))
    }

    /// Refuses a cluster that cannot keep exactly-once. Some broker must have answered a request already.
    pub fn check_versions(&self, settings: &Settings) -> anyhow::Result<()> {
        let check = || {
            self.serve_events();
            self.probe.context().check_versions(settings)
        };
        // A broker's versions are logged line by line, so one that is just being connected to may seem to lack some.
        check().or_else(|_| {
            std::thread::sleep(Duration::from_millis(500));
            check()
        })
    }

    pub fn topics(&self) -> KafkaResult<Vec<String>> {
        Ok(self.probe.fetch_metadata(None, REQUEST_TIMEOUT)?.topics().iter().map(|topic| topic.name().into()).collect())
    }

    /// Of all the topics that this user may see.
    pub fn partition_counts(&self) -> KafkaResult<BTreeMap<String, usize>> {
        let metadata = self.probe.fetch_metadata(None, REQUEST_TIMEOUT);
        self.serve_events();
        let metadata = metadata?;
        let counts = metadata.topics().iter().map(|topic| (topic.name().to_string(), topic.partitions().len()));
        Ok(counts.filter(|(_, count)| *count > 0).collect())
    }

    /// For a command that should not wait for brokers that are away.
    pub fn reach(&self) -> anyhow::Result<Vec<String>> {
        let topics = self.topics().or_else(|_| self.topics());
        self.serve_events();
        match self.probe.context().refusal().filter(|_| topics.is_err()) {
            Some(refusal) => Err(anyhow!("Kafka at {} refused this instance: {refusal}", self.brokers)),
            None => topics.with_context(|| format!("cannot reach Kafka at {} (see --brokers)", self.brokers)),
        }
    }

    /// Waits for the brokers and then for the topics, and gives all their partitions.
    pub fn wait_for_topics(&self, topics: &[&str], stop: &CancelToken) -> Result<Vec<TopicPartition>, RunError> {
        let mut unreachable = Throttle::default();
        let mut absent = Throttle::default();
        while !stop.is_cancelled() {
            let counts: Result<Vec<_>, _> =
                topics.iter().map(|topic| self.partition_count(topic).map_err(|error| (topic, error))).collect();
            if let Some(refusal) = self.probe.context().refusal().filter(|_| counts.is_err()) {
                return Err(anyhow!("Kafka at {} refused this instance: {refusal}", self.brokers).into());
            }
            match counts {
                Ok(counts) if !counts.contains(&None) => {
                    let counts = topics.iter().zip(counts.into_iter().flatten());
                    return Ok(counts
                        .flat_map(|(topic, count)| (0..count as i32).map(|number| (topic.to_string(), number)))
                        .collect());
                }
                Ok(counts) if absent.is_open(Instant::now()) => {
                    for (topic, _) in topics.iter().zip(counts).filter(|(_, count)| count.is_none()) {
                        tracing::warn!("the topic `{topic}` does not exist; waiting for it to be created");
                    }
                }
                Err((topic, error)) if error.rdkafka_error_code().is_some_and(is_permanent) => {
                    return Err(anyhow!("cannot read the topic `{topic}`: {}", explained(&error)).into());
                }
                Err((_, error)) if unreachable.is_open(Instant::now()) => {
                    tracing::warn!(
                        "cannot reach Kafka at {} (see --brokers), and will keep trying: {error}",
                        self.brokers
                    );
                }
                _ => {}
            }
            std::thread::sleep(Duration::from_millis(250));
        }
        Err(RunError::Stopped)
    }

    /// For each partition: its first offset, its end, or the first offset at a time in milliseconds if it has
    /// one. The end counts the records of open transactions.
    pub fn offsets(&self, partitions: &[TopicPartition], which: Position) -> KafkaResult<Vec<Option<Offset>>> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let mut asked = TopicPartitionList::with_capacity(partitions.len());
        partitions.iter().try_for_each(|(topic, number)| asked.add_partition(topic, *number).set_offset(which))?;
        let answered = self.probe.offsets_for_times(asked, REQUEST_TIMEOUT);
        self.serve_events();
        let offset = |element: &rdkafka::topic_partition_list::TopicPartitionListElem<'_>| {
            element
                .error()
                .map(|()| if let Position::Offset(offset) = element.offset() { Some(Offset(offset)) } else { None })
        };
        answered?.elements().iter().map(offset).collect()
    }

    pub fn first_offsets(&self, partitions: &[TopicPartition], start: Start) -> KafkaResult<Vec<Offset>> {
        let edges =
            self.edges(partitions, if start == Start::Earliest { Position::Beginning } else { Position::End })?;
        let Start::At(time) = start else { return Ok(edges) };
        let found = self.offsets(partitions, Position::Offset(time.as_millis().max(0)))?;
        Ok(found.into_iter().zip(edges).map(|(found, end)| found.unwrap_or(end)).collect())
    }

    /// `which` is `Beginning` or `End`.
    pub fn edges(&self, partitions: &[TopicPartition], which: Position) -> KafkaResult<Vec<Offset>> {
        let unanswered = KafkaError::MetadataFetch(RDKafkaErrorCode::LeaderNotAvailable);
        self.offsets(partitions, which)?.into_iter().collect::<Option<_>>().ok_or(unanswered)
    }
}
