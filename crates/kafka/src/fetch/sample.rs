//! The last records of a topic, to guess a topology from.

use super::queue::owned;
use crate::admin::{Admin, Cluster};
use crate::client::{Connection, Logger, code_of, is_permanent};
use crate::settings::Settings;
use anyhow::{Context, Result, ensure};
use inphase_core::format::OwnedRecord;
use inphase_core::instance::CancelToken;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Offset as Position, TopicPartitionList};
use std::time::{Duration, Instant};

const RECORDS: usize = 1000;
const TIMEOUT: Duration = Duration::from_secs(15);

pub struct Sample {
    pub records: Vec<OwnedRecord>,
    /// False if this user may not know.
    pub is_compacted: bool,
}

pub fn sample(settings: &Settings, topic: &str) -> Result<Sample> {
    let logger = Logger::new(settings);
    let cluster = Cluster::new(settings, &logger, &CancelToken::default())?;
    ensure!(cluster.reach()?.iter().any(|name| name == topic), "there is no topic `{topic}` that this user may read");
    let count = cluster.partition_count(topic)?.context("the topic is gone")?;
    let partitions: Vec<_> = (0..count as i32).map(|number| (topic.to_string(), number)).collect();
    let edges =
        cluster.edges(&partitions, Position::Beginning)?.into_iter().zip(cluster.edges(&partitions, Position::End)?);
    let mut assignment = TopicPartitionList::new();
    for (number, (begin, end)) in (0..).zip(edges) {
        assignment.add_partition_offset(
            topic,
            number,
            Position::Offset((begin.max(end - RECORDS.div_ceil(count) as i64)).0),
        )?;
    }
    let is_compacted = Admin::new(settings, &logger)?.is_compacted(topic);
    let consumer: Connection<BaseConsumer<_>> = Connection::open(settings, &settings.reader(&[]), logger)?;
    consumer.assign(&assignment)?;

    let began = Instant::now();
    let mut records = Vec::new();
    let mut ended = std::collections::HashSet::new();
    while ended.len() < count && records.len() < 2 * RECORDS && began.elapsed() < TIMEOUT {
        match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(message)) => records.push(owned(&message)),
            Some(Err(KafkaError::PartitionEOF(number))) => _ = ended.insert(number),
            Some(Err(error)) if code_of(&error).is_some_and(is_permanent) => {
                return Err(error).with_context(|| format!("cannot read `{topic}`"));
            }
            Some(Err(_)) | None => {}
        }
    }
    Ok(Sample { records, is_compacted })
}
