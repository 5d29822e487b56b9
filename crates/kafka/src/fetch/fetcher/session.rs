//! A fetch session (KIP-227). The broker remembers what is asked for, so that a request names only what has changed,
//! and its answer only the partitions that have news. A broker may also refuse to keep one.

use super::partition::{Answer, Ends, Purpose};
use super::planning::Ask;
use crate::wire::{FetchOptions, check};
use bytes::Bytes;
use inphase_core::checkpoint::TopicId;
use inphase_core::data::Offset;
use inphase_core::record_batch::Aborted;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};
use kafka_protocol::protocol::StrBytes;
use std::collections::HashMap;
use std::time::Duration;
use uuid::Uuid;

/// The first version with each of these.
const WITH_SESSIONS: i16 = 7;
const WITH_LEADER_EPOCH: i16 = 9;
const WITH_RACK: i16 = 11;
pub const WITH_TOPIC_IDS: i16 = 13;
const READ_UNCOMMITTED: i8 = 0;
const READ_COMMITTED: i8 = 1;
/// The epoch of a request that ends a session.
const LAST_EPOCH: i32 = -1;
/// A partition's bytes are copied out of an answer that is over this many times as large. Left in place, they would
/// keep all of it in memory for as long as the partition is held back.
const MAX_KEPT_RATIO: usize = 10;

/// A topic as the version in use names it, and a partition's number.
type Key = (StrBytes, Uuid, i32);

/// What the broker remembers of one partition.
struct Entry {
    asked: (Offset, i32, usize),
    /// What it last said. It says so again only if that changes.
    ends: Option<Ends>,
}

#[derive(Default)]
pub struct Session {
    id: i32,
    /// Zero asks for a new session, and ends the one with this id.
    epoch: i32,
    version: i16,
    entries: HashMap<Key, Entry>,
}

fn uuid_of([high, low]: TopicId) -> Uuid {
    Uuid::from_u64_pair(high as u64, low as u64)
}

impl Session {
    /// For when the broker may not have what is remembered here.
    pub fn start_over(&mut self) {
        self.epoch = 0;
        self.entries.clear();
    }

    fn key(&self, ask: &Ask) -> Key {
        match self.version {
            WITH_TOPIC_IDS.. => (StrBytes::default(), uuid_of(ask.topic_id), ask.number),
            _ => (ask.topic.clone(), Uuid::nil(), ask.number),
        }
    }

    pub fn request(&mut self, asks: &[Ask], max_wait: Duration, version: i16, options: &FetchOptions) -> FetchRequest {
        if std::mem::replace(&mut self.version, version) != version {
            self.start_over();
        }
        let mut before = std::mem::replace(&mut self.entries, HashMap::with_capacity(asks.len()));
        let mut topics: Vec<FetchTopic> = Vec::new();
        for ask in asks {
            let key = self.key(ask);
            let asked = (ask.offset, ask.leader_epoch, ask.max_bytes);
            let known = before.remove(&key);
            if known.as_ref().is_none_or(|known| known.asked != asked) {
                add_partition(&mut topics, &key, ask, version);
            }
            self.entries.insert(key, Entry { asked, ends: known.and_then(|known| known.ends) });
        }
        let forgotten = before.into_keys().map(|(name, id, number)| {
            ForgottenTopic::default().with_topic(TopicName(name)).with_topic_id(id).with_partitions(vec![number])
        });
        let purpose = asks.first().map(|ask| ask.purpose);
        let mut request = FetchRequest::default()
            .with_max_wait_ms(max_wait.as_millis() as i32)
            .with_min_bytes(options.min_bytes as i32)
            .with_max_bytes(options.max_bytes as i32)
            .with_isolation_level(if purpose == Some(Purpose::Peeking) { READ_UNCOMMITTED } else { READ_COMMITTED })
            .with_topics(topics);
        if version >= WITH_SESSIONS {
            request.session_id = self.id;
            request.session_epoch = self.epoch;
            request.forgotten_topics_data = forgotten.collect();
        }
        if version >= WITH_RACK && purpose == Some(Purpose::Following) {
            request.rack_id = StrBytes::from_string(options.rack.clone());
        }
        request
    }

    /// The request that frees its place in the broker's cache, and its version.
    pub fn last_request(&self) -> Option<(FetchRequest, i16)> {
        let request = FetchRequest::default().with_session_id(self.id).with_session_epoch(LAST_EPOCH);
        (self.id != 0).then_some((request, self.version))
    }

    /// For each of the last request's `asks`, what the broker says of it, if anything.
    pub fn answers(
        &mut self,
        asks: &[Ask],
        response: FetchResponse,
    ) -> Result<Vec<Option<Result<Answer, ResponseError>>>, ResponseError> {
        check(response.error_code).inspect_err(|_| self.start_over())?;
        // Over its quota, a broker answers with nothing at all, whatever has changed.
        let silence_means_no_news = self.epoch > 0 && response.throttle_time_ms <= 0;
        let mut given = HashMap::new();
        for topic in response.responses {
            let key = |data: &PartitionData| (topic.topic.0.clone(), topic.topic_id, data.partition_index);
            given.extend(topic.partitions.into_iter().map(|data| (key(&data), data)));
        }
        let all_bytes = given.values().filter_map(|data| data.records.as_ref()).map(Bytes::len).sum();
        let mut answers = Vec::with_capacity(asks.len());
        for ask in asks {
            let key = self.key(ask);
            let answer = given.remove(&key).map(|data| answer_of(data, all_bytes));
            let Some(entry) = self.entries.get_mut(&key) else { return Err(ResponseError::FetchSessionIdNotFound) };
            if let Some(answer) = &answer {
                entry.ends = answer.as_ref().ok().map(|answer| answer.ends);
            }
            let unchanged =
                |ends| Ok(Answer { ends, records: Bytes::new(), aborted: Vec::new(), preferred_replica: None });
            answers.push(answer.or(entry.ends.filter(|_| silence_means_no_news).map(unchanged)));
        }
        self.id = response.session_id;
        match self.id {
            0 => self.start_over(),
            _ => self.epoch = self.epoch.checked_add(1).unwrap_or(1),
        }
        Ok(answers)
    }
}

/// It keeps the order of the partitions, so a topic may be listed several times.
fn add_partition(topics: &mut Vec<FetchTopic>, (name, id, _): &Key, ask: &Ask, version: i16) {
    let partition = FetchPartition::default()
        .with_partition(ask.number)
        .with_fetch_offset(ask.offset.0)
        .with_current_leader_epoch(if version >= WITH_LEADER_EPOCH { ask.leader_epoch } else { -1 })
        .with_partition_max_bytes(ask.max_bytes as i32);
    match topics.last_mut() {
        Some(last) if (&last.topic.0, &last.topic_id) == (name, id) => last.partitions.push(partition),
        _ => topics.push(
            FetchTopic::default()
                .with_topic(TopicName(name.clone()))
                .with_topic_id(*id)
                .with_partitions(vec![partition]),
        ),
    }
}

fn answer_of(data: PartitionData, all_bytes: usize) -> Result<Answer, ResponseError> {
    check(data.error_code)?;
    let high = Offset(data.high_watermark);
    let stable = if data.last_stable_offset < 0 { high } else { Offset(data.last_stable_offset) };
    let records = data.records.unwrap_or_default();
    let aborted = data.aborted_transactions.into_iter().flatten();
    Ok(Answer {
        ends: Ends { stable, high },
        records: if records.len() * MAX_KEPT_RATIO < all_bytes { Bytes::copy_from_slice(&records) } else { records },
        aborted: aborted
            .map(|one| Aborted { producer: one.producer_id.0, first_offset: Offset(one.first_offset) })
            .collect(),
        preferred_replica: Some(data.preferred_read_replica.0).filter(|&replica| replica >= 0),
    })
}
