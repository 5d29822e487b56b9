//! Reads a sink's committed records, and keeps its place under a group of its own. It joins no group.

use super::fetcher::{Fault, Fetcher, Subscription};
use super::readers::unreadable;
use crate::admin::Cluster;
use crate::admin::describe::{self, GroupOffset};
use crate::client::{Connection, Logger, REQUEST_TIMEOUT, code_of, explained, is_permanent, poll_past_logs, retry};
use crate::settings::Settings;
use anyhow::{Result, anyhow};
use inphase_core::checkpoint::TopicId;
use inphase_core::data::Offset;
use inphase_core::format::{OwnedRecord, RawRecords};
use inphase_core::instance::topics::TopicPartition;
use inphase_core::instance::{CancelToken, Refusal, RunError};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset as Position, TopicPartitionList};
use std::collections::HashSet;
use std::time::{Duration, Instant};

const BATCH_RECORDS: usize = 200;
const LOOK_FOR_PARTITIONS_EVERY: Duration = Duration::from_secs(10);
/// Kafka forgets the offsets of a group that has no members and commits none.
const KEEP_PLACE_EVERY: Duration = Duration::from_secs(3600);

pub struct Followed {
    pub partition: i32,
    pub record: OwnedRecord,
    /// It lies before the place that was kept, or before `--start`.
    pub is_history: bool,
}

/// Whose place a follower keeps.
pub struct Place {
    /// Names the target, in the metadata of the offsets.
    pub target_id: String,
    /// A group whose offsets a first start takes as its own, if it has any.
    pub inherits_from: Option<String>,
    /// The topics of all the topology's sinks, whose forwards may have been given one group.
    pub sink_topics: Vec<String>,
}

impl Place {
    /// Whether the offset's metadata has the form of a target's id.
    fn is_kept_by_a_forward(&self, GroupOffset { metadata, .. }: &GroupOffset) -> bool {
        metadata.len() == self.target_id.len() && metadata.bytes().all(|byte| byte.is_ascii_hexdigit())
    }
}

pub struct Follower<'a> {
    settings: &'a Settings,
    stop: &'a CancelToken,
    topic: &'a str,
    place: &'a Place,
    reads_history: bool,
    cluster: Cluster,
    /// It keeps the place.
    consumer: Connection<BaseConsumer<Logger>>,
    fetcher: Fetcher,
    /// By partition, as is the id that the topic had when each began.
    subscriptions: Vec<Subscription>,
    topic_ids: Vec<TopicId>,
    /// By partition: the first offset that has not been dealt with.
    places: Vec<Offset>,
    /// The partitions whose history is still being read.
    behind: HashSet<i32>,
    looked_at: Instant,
    kept: Option<(Vec<Offset>, Instant)>,
}

impl<'a> Follower<'a> {
    /// `settings` name its own group.
    pub fn open(
        settings: &'a Settings,
        topic: &'a str,
        place: &'a Place,
        reads_history: bool,
        stop: &'a CancelToken,
    ) -> Result<Self, RunError> {
        let logger = Logger::new(settings);
        let cluster = Cluster::new(settings, &logger, stop)?;
        let fetcher = Fetcher::open(settings, &logger)?;
        let consumer = Connection::open(settings, &settings.reader(), logger)?;
        let (subscriptions, topic_ids, places, behind, kept) = Default::default();
        let mut this = Self {
            settings,
            stop,
            topic,
            place,
            reads_history,
            cluster,
            consumer,
            fetcher,
            subscriptions,
            topic_ids,
            places,
            behind,
            looked_at: Instant::now(),
            kept,
        };
        this.add_partitions()?;
        this.refuse_foreign_group()?;
        Ok(this)
    }

    /// A follower joins no group and reads only sinks, so a member or any other offset is another application's.
    fn refuse_foreign_group(&self) -> Result<(), RunError> {
        let group = &self.settings.group;
        let refusal = |what: &str| {
            Refusal(format!("the group `{group}` has {what} of another application; name another with --forward-group"))
        };
        if self.cluster.member_count(group, self.stop)? > 0 {
            return Err(refusal("members").into());
        }
        let offsets = retry(self.stop, format_args!("read the offsets of `{group}`"), || {
            describe::group_offsets(self.consumer.client(), group)
        })?;
        let is_foreign = |offset: &&GroupOffset| {
            !self.place.sink_topics.contains(&offset.topic) && !self.place.is_kept_by_a_forward(offset)
        };
        match offsets.iter().find(is_foreign) {
            Some(offset) => Err(refusal(&format!("offsets in `{}`", offset.topic)).into()),
            None => Ok(()),
        }
    }

    /// A group's offsets in these partitions, each with its metadata.
    fn committed(&self, group: &str, partitions: &[TopicPartition]) -> Result<Vec<(Position, String)>, RunError> {
        let mut config = self.settings.reader();
        let consumer: Connection<BaseConsumer<Logger>> =
            Connection::open(self.settings, config.set("group.id", group), Logger::clone(self.consumer.context()))?;
        let mut asked = TopicPartitionList::new();
        for (topic, number) in partitions {
            asked.add_partition(topic, *number);
        }
        retry(self.stop, format_args!("read the offsets of `{group}`"), || {
            let answer = consumer.committed_offsets(asked.clone(), REQUEST_TIMEOUT)?;
            let elements = answer.elements();
            elements.iter().map(|one| one.error().map(|()| (one.offset(), one.metadata().to_string()))).collect()
        })
    }

    fn may_read(&self, group: &str) -> bool {
        let error = describe::group_offsets(self.consumer.client(), group).err();
        error.as_ref().and_then(code_of) != Some(RDKafkaErrorCode::GroupAuthorizationFailed)
    }

    /// The place that was kept in each of these partitions, if any.
    fn kept_places(&self, partitions: &[TopicPartition]) -> Result<Vec<Position>, RunError> {
        let group = &self.settings.group;
        let has_any =
            |kept: &[(Position, String)]| kept.iter().any(|(offset, _)| matches!(offset, Position::Offset(_)));
        let mut kept = self.committed(group, partitions)?;
        if kept.iter().any(|(_, target)| !target.is_empty() && *target != self.place.target_id) {
            tracing::warn!(
                "the group `{group}` last kept the place of another target. That is right if the URL has changed, but \
                 two forwards with one --forward-group each miss records"
            );
        }
        let is_first_start = self.places.is_empty() && !has_any(&kept);
        if let Some(earlier) = self.place.inherits_from.as_ref().filter(|group| is_first_start && self.may_read(group))
        {
            kept = self.committed(earlier, partitions)?;
            if has_any(&kept) {
                tracing::info!("going on from the place that the group `{earlier}` kept");
            }
        }
        Ok(kept.into_iter().map(|(offset, _)| offset).collect())
    }

    fn add_partitions(&mut self) -> Result<(), RunError> {
        let all = self.cluster.wait_for_topics(&[self.topic], self.stop)?;
        let new: &[TopicPartition] = all.get(self.places.len()..).unwrap_or_default();
        if new.is_empty() {
            return Ok(());
        }
        let start =
            if self.places.is_empty() { self.settings.start } else { inphase_core::lang::expr::time::Start::Earliest };
        let firsts = retry(self.stop, "find where to start reading", || self.cluster.first_offsets(new, start))?;
        let ends = retry(self.stop, "find where the topic ends", || self.cluster.edges(new, Position::End))?;
        let oldest = retry(self.stop, "find where the topic begins", || self.cluster.edges(new, Position::Beginning))?;
        let kept = self.kept_places(new)?;
        self.topic_ids.resize(all.len(), self.cluster.await_topic_id(self.topic, self.stop)?);
        for (index, partition @ (topic, number)) in new.iter().enumerate() {
            let place = match kept[index].to_raw().filter(|&offset| offset >= 0).map(Offset) {
                Some(offset) if offset > ends[index] => {
                    tracing::warn!("partition {number} of `{topic}` ends before its kept place, so it is taken as new");
                    firsts[index]
                }
                Some(offset) if offset < oldest[index] => {
                    let last = oldest[index] - 1;
                    tracing::warn!("offsets {offset} to {last} of partition {number} of `{topic}` were deleted unread");
                    oldest[index]
                }
                Some(offset) => offset,
                None => firsts[index],
            };
            self.subscriptions
                .push(self.fetcher.follow(partition, if self.reads_history { oldest[index] } else { place })?);
            self.places.push(place);
            self.behind.insert(*number);
        }
        Ok(())
    }

    /// Whether it has come to the end of every partition, at some time.
    pub fn has_caught_up(&self) -> bool {
        self.behind.is_empty()
    }

    /// Waits a moment at most.
    pub fn next_batch(&mut self) -> Result<Vec<Followed>, RunError> {
        if self.looked_at.elapsed() >= LOOK_FOR_PARTITIONS_EVERY {
            if self.cluster.partition_count(self.topic).is_ok_and(|count| count > Some(self.places.len())) {
                self.add_partitions()?;
            }
            self.looked_at = Instant::now();
        }
        // It fetches nothing, but its events would pile up.
        poll_past_logs(&self.consumer);
        let batch = self.take_fetched()?;
        if !batch.is_empty() {
            return Ok(batch);
        }
        std::thread::park_timeout(Duration::from_millis(200));
        self.take_fetched()
    }

    fn take_fetched(&mut self) -> Result<Vec<Followed>, RunError> {
        let mut batch = Vec::new();
        let count = self.subscriptions.len();
        // From any partition on, so that a busy one starves no other.
        let first = fastrand::usize(..count.max(1));
        for index in (first..count).chain(0..first) {
            let partition = index as i32;
            let records = match self.subscriptions[index].take(BATCH_RECORDS - batch.len(), Offset::MAX) {
                Ok(records) => records,
                Err(fault) => {
                    self.recover(index, &fault)?;
                    continue;
                }
            };
            let place = &mut self.places[index];
            for record in (0..records.len()).map(|index| RawRecords::to_owned(&records, index)) {
                let is_history = record.offset < *place;
                *place = (*place).max(record.offset + 1);
                batch.push(Followed { partition, record, is_history });
            }
            if self.subscriptions[index].is_at_end() {
                self.behind.remove(&partition);
            }
        }
        Ok(batch)
    }

    /// Goes on from where the partition's records now are.
    fn recover(&mut self, index: usize, fault: &Fault) -> Result<(), RunError> {
        let partition = self.subscriptions[index].partition().clone();
        let position = self.subscriptions[index].position();
        let from = match *fault {
            Fault::Truncated(at) => at,
            Fault::OutOfRange => {
                let edge = |which| KafkaResult::Ok(self.cluster.edges(std::slice::from_ref(&partition), which)?[0]);
                let look =
                    || Ok((self.cluster.topic_id(self.topic)?, edge(Position::Beginning)?, edge(Position::End)?));
                let (id, begin, end) = retry(self.stop, "find where the topic begins", look)?;
                let is_made_again = std::mem::replace(&mut self.topic_ids[index], id) != id;
                if is_made_again { begin } else { position.min(end).max(begin) }
            }
            _ => return Err(unreadable(&partition, fault).into()),
        };
        if from != position {
            tracing::warn!("{}; going on from offset {from}", unreadable(&partition, fault));
        }
        // What has these offsets now has not been seen.
        if from < position {
            self.places[index] = from;
        }
        self.subscriptions[index] = self.fetcher.follow(&partition, from)?;
        Ok(())
    }

    /// Takes back a record that it gave, and those after it. It must then give no more.
    pub fn hold_back(&mut self, partition: i32, offset: Offset) {
        let place = &mut self.places[partition as usize];
        *place = offset.min(*place);
    }

    /// Notes that all it has given is dealt with. If Kafka is away, a later call does.
    pub fn keep_place(&mut self) -> Result<()> {
        if self.kept.as_ref().is_some_and(|(places, at)| *places == self.places && at.elapsed() < KEEP_PLACE_EVERY) {
            return Ok(());
        }
        let mut offsets = TopicPartitionList::new();
        for (number, &place) in (0..).zip(&self.places) {
            let mut element = offsets.add_partition(self.topic, number);
            element.set_offset(Position::Offset(place.0))?;
            element.set_metadata(&self.place.target_id);
        }
        // A commit would wait for a broker that is away, and alerts would lapse meanwhile.
        let is_there = self.cluster.partition_count(self.topic).is_ok();
        match is_there.then(|| self.consumer.commit(&offsets, CommitMode::Sync)) {
            Some(Ok(())) => self.kept = Some((self.places.clone(), Instant::now())),
            Some(Err(error)) if code_of(&error).is_some_and(is_permanent) => {
                return Err(anyhow!("cannot commit the offsets of `{}`: {}", self.settings.group, explained(&error)));
            }
            _ => {}
        }
        Ok(())
    }
}
