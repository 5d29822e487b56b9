//! Keeps a follower's place, as the offsets of a group of its own.

use crate::admin::Cluster;
use crate::admin::describe::{self, GroupOffset};
use crate::client::{Connection, Logger, REQUEST_TIMEOUT, code_of, explained, is_permanent, poll_past_logs, retry};
use crate::settings::Settings;
use anyhow::{Result, anyhow};
use inphase_core::data::Offset;
use inphase_core::instance::topics::TopicPartition;
use inphase_core::instance::{CancelToken, Refusal, RunError};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset as Position, TopicPartitionList};
use std::time::{Duration, Instant};

/// Kafka forgets the offsets of a group that has no members and commits none.
const KEEP_PLACE_EVERY: Duration = Duration::from_secs(3600);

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

pub(super) struct PlaceKeeper<'a> {
    settings: &'a Settings,
    stop: &'a CancelToken,
    place: &'a Place,
    consumer: Connection<BaseConsumer<Logger>>,
    /// What it last committed, by partition, and when.
    kept: Option<(Vec<Offset>, Instant)>,
}

impl<'a> PlaceKeeper<'a> {
    pub fn open(settings: &'a Settings, place: &'a Place, logger: Logger, stop: &'a CancelToken) -> Result<Self> {
        let consumer = Connection::open(settings, &settings.reader(), logger)?;
        Ok(Self { settings, stop, place, consumer, kept: None })
    }

    /// Its consumer fetches nothing, but that one's events would pile up.
    pub fn attend(&self) {
        poll_past_logs(&self.consumer);
    }

    /// A follower joins no group and reads only sinks, so a member or any other offset is another application's.
    pub fn refuse_foreign_group(&self, cluster: &Cluster) -> Result<(), RunError> {
        let group = &self.settings.group;
        let refusal = |what: &str| {
            Refusal(format!("the group `{group}` has {what} of another application; name another with --forward-group"))
        };
        if cluster.member_count(group, self.stop)? > 0 {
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
    pub fn kept_places(&self, partitions: &[TopicPartition], is_opening: bool) -> Result<Vec<Position>, RunError> {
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
        let is_first_start = is_opening && !has_any(&kept);
        if let Some(earlier) = self.place.inherits_from.as_ref().filter(|group| is_first_start && self.may_read(group))
        {
            kept = self.committed(earlier, partitions)?;
            if has_any(&kept) {
                tracing::info!("going on from the place that the group `{earlier}` kept");
            }
        }
        Ok(kept.into_iter().map(|(offset, _)| offset).collect())
    }

    /// Commits these offsets, which are by partition. If Kafka is away, a later call does.
    pub fn keep(&mut self, cluster: &Cluster, topic: &str, places: &[Offset]) -> Result<()> {
        if self.kept.as_ref().is_some_and(|(kept, at)| kept == places && at.elapsed() < KEEP_PLACE_EVERY) {
            return Ok(());
        }
        let mut offsets = TopicPartitionList::new();
        for (number, &place) in (0..).zip(places) {
            let mut element = offsets.add_partition(topic, number);
            element.set_offset(Position::Offset(place.0))?;
            element.set_metadata(&self.place.target_id);
        }
        // A commit would wait for a broker that is away, and alerts would lapse meanwhile.
        let is_there = cluster.partition_count(topic).is_ok();
        match is_there.then(|| self.consumer.commit(&offsets, CommitMode::Sync)) {
            Some(Ok(())) => self.kept = Some((places.to_vec(), Instant::now())),
            Some(Err(error)) if code_of(&error).is_some_and(is_permanent) => {
                return Err(anyhow!("cannot commit the offsets of `{}`: {}", self.settings.group, explained(&error)));
            }
            _ => {}
        }
        Ok(())
    }
}
