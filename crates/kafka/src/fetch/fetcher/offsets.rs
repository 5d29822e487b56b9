//! Two questions that only a partition's leader answers.

use super::broker::{BrokerThread, obey_quota, still_asking};
use super::planning::Ask;
use crate::clock;
use crate::wire::{Connection, check};
use anyhow::Result;
use inphase_core::data::Offset;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::{ListOffsetsRequest, OffsetForLeaderEpochRequest, TopicName};
use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

/// The replica id of a client.
const CONSUMER: i32 = -1;

/// By topic and partition: the offset that a broker has named.
type Offsets = HashMap<(TopicName, i32), Result<Offset, ResponseError>>;

fn by_topic<T>(asks: &[Ask], partition: impl Fn(&Ask) -> T) -> BTreeMap<TopicName, Vec<T>> {
    let mut topics: BTreeMap<TopicName, Vec<T>> = BTreeMap::new();
    for ask in asks {
        topics.entry(TopicName(ask.topic.clone())).or_default().push(partition(ask));
    }
    topics
}

fn offset_for(offsets: &Offsets, ask: &Ask) -> Result<Offset, ResponseError> {
    *offsets.get(&(TopicName(ask.topic.clone()), ask.number)).unwrap_or(&Err(ResponseError::UnknownTopicOrPartition))
}

/// Asks a new leader where the epoch of the last fetched batch ends in its log. If that is before the next offset,
/// records that were read are gone, and others may have their offsets.
pub fn check_for_truncation(thread: &BrokerThread, connection: &mut Connection, asks: &[Ask]) -> Result<()> {
    // Before version 3 the request needs a broker's rights. A service that lacks it elects no unclean leaders.
    let ends = match connection.version_of::<OffsetForLeaderEpochRequest>(3..=4) {
        Ok(version) => ends_of_epochs(thread, connection, asks, version)?,
        Err(_) => asks.iter().map(|ask| ((TopicName(ask.topic.clone()), ask.number), Ok(ask.offset))).collect(),
    };
    let state = &mut *thread.shared.state.lock();
    for ask in asks {
        match (offset_for(&ends, ask), still_asking(state, ask)) {
            (Err(error), _) => thread.take_error(state, ask, error),
            // A negative one says that the leader does not know the epoch.
            (Ok(end), Some(partition)) if (Offset::ZERO..ask.offset).contains(&end) => {
                state.held_bytes -= partition.fail_as_truncated(end)
            }
            (Ok(_), Some(partition)) => partition.agreed_epoch = ask.leader_epoch,
            (Ok(_), None) => {}
        }
    }
    // The replica that it was read from may go on.
    thread.shared.may_fetch.notify_all();
    Ok(())
}

fn ends_of_epochs(thread: &BrokerThread, connection: &mut Connection, asks: &[Ask], version: i16) -> Result<Offsets> {
    let partition = |ask: &Ask| {
        OffsetForLeaderPartition::default()
            .with_partition(ask.number)
            .with_current_leader_epoch(ask.leader_epoch)
            .with_leader_epoch(ask.last_epoch.unwrap_or(-1))
    };
    let topics = by_topic(asks, partition).into_iter();
    let topics =
        topics.map(|(name, partitions)| OffsetForLeaderTopic::default().with_topic(name).with_partitions(partitions));
    let request = OffsetForLeaderEpochRequest::default().with_replica_id(CONSUMER.into()).with_topics(topics.collect());
    let response = connection.call(&request, version, thread.shared.dialer.options.request_timeout)?;
    obey_quota(response.throttle_time_ms);
    let mut ends = Offsets::new();
    for topic in response.topics {
        for one in topic.partitions {
            ends.insert((topic.topic.clone(), one.partition), check(one.error_code).map(|()| Offset(one.end_offset)));
        }
    }
    Ok(ends)
}

/// For partitions that are in no fetch, whose answers would tell.
pub fn find_ends(thread: &BrokerThread, connection: &mut Connection, asks: &[Ask]) -> Result<()> {
    /// In place of a time.
    const LATEST: i64 = -1;
    let partition = |ask: &Ask| ListOffsetsPartition::default().with_partition_index(ask.number).with_timestamp(LATEST);
    let topics = by_topic(asks, partition).into_iter();
    let topics =
        topics.map(|(name, partitions)| ListOffsetsTopic::default().with_name(name).with_partitions(partitions));
    let request = ListOffsetsRequest::default().with_replica_id(CONSUMER.into()).with_topics(topics.collect());
    let asked_at = clock::now();
    let version = connection.version_of::<ListOffsetsRequest>(1..=3)?;
    let response = connection.call(&request, version, thread.shared.dialer.options.request_timeout)?;
    let mut ends = Offsets::new();
    for topic in response.topics {
        for one in topic.partitions {
            ends.insert((topic.name.clone(), one.partition_index), check(one.error_code).map(|()| Offset(one.offset)));
        }
    }
    let now = Instant::now();
    let mut state = thread.shared.state.lock();
    for (id, partition) in &mut state.partitions {
        // Also for a second subscription to the same partition.
        match ends.get(&(TopicName(partition.topic.clone()), partition.number)) {
            Some(Ok(end)) => partition.hear_of_end(*end, asked_at, now),
            // The next fetch will meet the same error, and deal with it.
            Some(Err(_)) => partition.heard_at = now,
            None if asks.iter().any(|ask| ask.id == *id) => partition.heard_at = now,
            None => {}
        }
    }
    drop(state);
    obey_quota(response.throttle_time_ms);
    Ok(())
}
