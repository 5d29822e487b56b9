//! Reads the state partition, once no earlier owner can still add to it.
//!
//! An owner that has lost the task may have had its offsets accepted just before, and can then still commit
//! until its transaction times out. Reading before that is settled would miss its last checkpoint, and write
//! its output again.

use super::STATE_PARTITION;
use super::client::{Closing, Flag, Halt, Logger, REQUEST_TIMEOUT, Throttle, code_of, is_permanent, retry};
use super::cluster::Cluster;
use super::settings::Settings;
use crate::state::{Corrupt, LogReader, StoredState};
use anyhow::anyhow;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message, Offset, TopicPartitionList};
use std::fmt::Display;
use std::time::Duration;

pub fn unusable(settings: &Settings, why: impl Display) -> Halt {
    Halt::Failed(anyhow!("the state in `{}` cannot be used, and was left as it is: {why}", settings.state_topic()))
}

/// The state, unless this is the first start, and the offset at which the partition ends.
pub fn read_state(
    settings: &Settings,
    cluster: &Cluster,
    logger: &Logger,
    stop: &Flag,
) -> Result<(Option<StoredState>, i64), Halt> {
    let topic = settings.state_topic();
    let config = settings.reader(&[("max.partition.fetch.bytes", "8388608")]);
    let consumer: Closing<BaseConsumer<_>> = Closing::new(config.create_with_context(logger.clone())?);
    let mut partition = TopicPartitionList::new();
    partition.add_partition_offset(&topic, STATE_PARTITION, Offset::Beginning)?;
    let settling = "restore before the last owner's transaction has ended";

    // The broker withholds a group's offsets while a transaction that has sent some is open.
    retry(stop, settling, || {
        consumer
            .committed_offsets(partition.clone(), REQUEST_TIMEOUT)?
            .elements()
            .iter()
            .try_for_each(|element| element.error())
    })?;
    // A committed reader's end stops at the first open transaction, so it must catch up with the true end.
    let end = retry(stop, format_args!("find the end of `{topic}`"), || {
        cluster.edges(&[(topic.clone(), STATE_PARTITION)], Offset::End)
    })?[0];
    retry(stop, settling, || match consumer.fetch_watermarks(&topic, STATE_PARTITION, REQUEST_TIMEOUT)? {
        (_, stable) if stable >= end => Ok(()),
        _ => Err(KafkaError::OffsetFetch(RDKafkaErrorCode::UnstableOffsetCommit)),
    })?;

    let corrupt = |corrupt: Corrupt| unusable(settings, format_args!("it holds {corrupt}"));
    let (mut log, mut progress) = (LogReader::default(), Throttle::default());
    progress.is_open();
    if end == 0 {
        return Ok((None, end));
    }
    consumer.assign(&partition)?;
    loop {
        if stop.is_raised() {
            return Err(Halt::Stopped);
        }
        match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(message)) => {
                let place = |Corrupt(what)| Corrupt(format!("{what}, at offset {}", message.offset()));
                log.push(message.payload().unwrap_or_default()).map_err(place).map_err(corrupt)?;
                if progress.is_open() {
                    tracing::info!("restoring: at offset {} of {end}", message.offset());
                }
            }
            Some(Err(KafkaError::PartitionEOF(_))) => break,
            // The last owner has only now trimmed what its last snapshot replaced.
            Some(Err(KafkaError::MessageConsumption(RDKafkaErrorCode::AutoOffsetReset))) => {
                log = LogReader::default();
                consumer.assign(&partition)?;
            }
            Some(Err(error)) if code_of(&error).is_some_and(is_permanent) => {
                return Err(anyhow!("cannot read `{topic}`: {error}").into());
            }
            Some(Err(_)) | None => {}
        }
    }
    let stored = log.finish().map_err(corrupt)?;
    let begin = retry(stop, format_args!("find the start of `{topic}`"), || {
        cluster.edges(&[(topic.clone(), STATE_PARTITION)], Offset::Beginning)
    })?;
    if stored.is_none() && begin[0] > 0 {
        return Err(unusable(settings, "its records have all been deleted. To start afresh, delete the topic itself"));
    }
    Ok((stored, end))
}
