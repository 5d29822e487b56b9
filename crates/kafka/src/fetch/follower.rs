//! Reads a topic's committed records as they come, for `forward` and `tail`. It joins no group.

use super::fetcher::{Fault, Fetcher, Subscription};
use super::place::{Place, PlaceKeeper};
use super::readers::unreadable;
use crate::admin::Cluster;
use crate::client::{Logger, retry};
use crate::settings::Settings;
use anyhow::{Result, anyhow};
use inphase_core::checkpoint::TopicId;
use inphase_core::data::Offset;
use inphase_core::format::{OwnedRecord, RawRecords};
use inphase_core::instance::topics::TopicPartition;
use inphase_core::instance::{CancelToken, RunError};
use inphase_core::lang::expr::time::Start;
use rdkafka::Offset as Position;
use rdkafka::error::KafkaResult;
use std::collections::HashSet;
use std::time::{Duration, Instant};

const BATCH_RECORDS: usize = 200;
const LOOK_FOR_PARTITIONS_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Followed {
    pub partition: i32,
    pub record: OwnedRecord,
    /// It lies before the place that was kept, or before `--start`.
    pub is_history: bool,
}

/// Where a follower begins in each partition.
#[derive(Clone, Copy)]
pub enum Beginning<'a> {
    /// At a place that it keeps, or else at the settings' `start`. With `reads_history`, it first gives all earlier records.
    Kept { place: &'a Place, reads_history: bool },
    /// At the settings' `start`.
    Start,
    /// So many offsets before the end.
    NearEnd(i64),
}

pub struct Follower<'a> {
    settings: &'a Settings,
    stop: &'a CancelToken,
    topic: &'a str,
    beginning: Beginning<'a>,
    cluster: Cluster,
    keeper: Option<PlaceKeeper<'a>>,
    fetcher: Fetcher,
    /// By partition, as is the id that the topic had when each began.
    subscriptions: Vec<Subscription>,
    topic_ids: Vec<TopicId>,
    /// By partition: the first offset that has not been dealt with.
    places: Vec<Offset>,
    /// The partitions whose history is still being read.
    behind: HashSet<i32>,
    /// Whether it began after the first record of some partition.
    pub has_skipped: bool,
    looked_at: Instant,
}

impl<'a> Follower<'a> {
    /// If it keeps a place, `settings` name the group for that.
    pub fn open(
        settings: &'a Settings,
        topic: &'a str,
        beginning: Beginning<'a>,
        stop: &'a CancelToken,
    ) -> Result<Self, RunError> {
        let logger = Logger::new(settings);
        let mut this = Self {
            settings,
            stop,
            topic,
            beginning,
            cluster: Cluster::new(settings, &logger, stop)?,
            fetcher: Fetcher::open(settings, &logger)?,
            keeper: match beginning {
                Beginning::Kept { place, .. } => Some(PlaceKeeper::open(settings, place, logger, stop)?),
                Beginning::Start | Beginning::NearEnd(_) => None,
            },
            subscriptions: Vec::new(),
            topic_ids: Vec::new(),
            places: Vec::new(),
            behind: HashSet::new(),
            has_skipped: false,
            looked_at: Instant::now(),
        };
        // A drain that keeps no place is a look at what is there, and would otherwise never end.
        if settings.drains && this.keeper.is_none() && !this.cluster.reach()?.iter().any(|name| name == topic) {
            return Err(anyhow!("there is no topic `{topic}` that this user may read. Has the job run?").into());
        }
        this.add_partitions()?;
        if let Some(keeper) = &this.keeper {
            keeper.refuse_foreign_group(&this.cluster)?;
        }
        Ok(this)
    }

    fn add_partitions(&mut self) -> Result<(), RunError> {
        let all = self.cluster.wait_for_topics(&[self.topic], self.stop)?;
        let new: &[TopicPartition] = all.get(self.places.len()..).unwrap_or_default();
        if new.is_empty() {
            return Ok(());
        }
        let is_opening = self.places.is_empty();
        let start = if is_opening { self.settings.start } else { Start::Earliest };
        let firsts = retry(self.stop, "find where to start reading", || self.cluster.first_offsets(new, start))?;
        let ends = retry(self.stop, "find where the topic ends", || self.cluster.edges(new, Position::End))?;
        let oldest = retry(self.stop, "find where the topic begins", || self.cluster.edges(new, Position::Beginning))?;
        let kept = self.keeper.as_ref().map(|keeper| keeper.kept_places(new, is_opening)).transpose()?;
        self.topic_ids.resize(all.len(), self.cluster.await_topic_id(self.topic, self.stop)?);
        for (index, partition @ (topic, number)) in new.iter().enumerate() {
            let kept = kept.as_ref().and_then(|kept| kept[index].to_raw()).filter(|&offset| offset >= 0);
            let place = match kept.map(Offset) {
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
                None => match self.beginning {
                    Beginning::NearEnd(offsets) if is_opening => oldest[index].max(ends[index] - offsets),
                    _ => firsts[index],
                },
            };
            let reads_history = matches!(self.beginning, Beginning::Kept { reads_history: true, .. });
            self.subscriptions.push(self.fetcher.follow(partition, if reads_history { oldest[index] } else { place })?);
            self.has_skipped |= place > oldest[index];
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
        if let Some(keeper) = &self.keeper {
            keeper.attend();
        }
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
        self.keeper.as_mut().map_or(Ok(()), |keeper| keeper.keep(&self.cluster, self.topic, &self.places))
    }
}
