//! How far one subscription has been fetched, and what a broker's answer means for it.

use super::BrokerId;
use bytes::Bytes;
use inphase_core::checkpoint::TopicId;
use inphase_core::data::{Nanos, Offset};
use inphase_core::instance::topics::TopicPartition;
use inphase_core::record_batch::{self, Aborted, BatchFault, Chunk};
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use std::collections::VecDeque;
use std::thread::Thread;
use std::time::{Duration, Instant};

/// After this long the leader is asked again which replica to read, as Java's consumer does.
const KEEP_REPLICA_FOR: Duration = Duration::from_secs(300);

/// All of one fetcher's subscriptions must have the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Records are waited for, and may come from a replica in the client's rack.
    Following,
    /// It stops where the partition now ends. Only the leader surely knows that place.
    ReadingToEnd,
    /// The same, with the records of open and aborted transactions too.
    Peeking,
}

/// Why a subscription gives no more. It comes after all the records before it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fault {
    /// The partition does not have the next offset to fetch, or its topic is another by now.
    OutOfRange,
    /// A new leader's log parts here from the one that was read.
    Truncated(Offset),
    Denied,
    LoginRefused(String),
    Batch(Offset, BatchFault),
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Fault::OutOfRange => f.write_str("it no longer has the records that were to come next"),
            Fault::Truncated(at) => write!(f, "a new leader lacks the records from offset {at} on, which were read"),
            Fault::Denied => f.write_str("this user lacks an ACL on the topic (docs/operating/security.md lists them)"),
            Fault::LoginRefused(why) => f.write_str(why),
            Fault::Batch(at, fault) => write!(f, "the batch at offset {at} {fault}"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Leader {
    pub broker: BrokerId,
    /// -1 if the cluster does not tell.
    pub epoch: i32,
}

/// Where a partition ends.
#[derive(Debug, Clone, Copy)]
pub struct Ends {
    /// For a committed reader.
    pub stable: Offset,
    /// With the records of open transactions.
    pub high: Offset,
}

/// What an answer to a fetch says of one partition.
pub struct Answer {
    pub ends: Ends,
    pub records: Bytes,
    pub aborted: Vec<Aborted>,
    pub preferred_replica: Option<BrokerId>,
}

pub struct Partition {
    pub topic: StrBytes,
    pub number: i32,
    /// Zero until it is known, and before Kafka 2.8.
    pub topic_id: TopicId,
    pub purpose: Purpose,
    reader: Thread,
    pub leader: Option<Leader>,
    /// Since when it has waited for the metadata to be asked for.
    pub needs_leader_since: Option<Instant>,
    /// The follower that the leader has named, and until when it is read.
    pub replica: Option<(BrokerId, Instant)>,
    pub next_offset: Offset,
    /// Of the last batch that was fetched: the epoch of the leader that wrote it, and its length.
    pub last_epoch: Option<i32>,
    pub last_batch_bytes: usize,
    /// The epoch of the last leader whose log is known to go on from what has been fetched.
    pub agreed_epoch: i32,
    /// As of the last answer to a fetch.
    pub stable_end: Option<Offset>,
    /// The true end, and a time at which it was no further. It is `None` once the reader has been told.
    pub news: Option<(Offset, Nanos)>,
    pub heard_at: Instant,
    /// When it was last given records, or its turn among the subscriptions to the same partition.
    pub served_at: Instant,
    pub retry_at: Instant,
    pub chunks: VecDeque<Chunk>,
    /// Of the chunks that wait, and of the one that the reader has.
    pub queued_bytes: usize,
    pub lent_bytes: usize,
    /// When the reader last took a chunk.
    pub read_at: Instant,
    /// Whether the reader has asked, and there was nothing.
    pub is_awaited: bool,
    pub fault: Option<Fault>,
}

impl Partition {
    pub fn new((topic, number): &TopicPartition, topic_id: Option<TopicId>, from: Offset, purpose: Purpose) -> Self {
        let now = Instant::now();
        Self {
            topic: StrBytes::from_string(topic.clone()),
            number: *number,
            topic_id: topic_id.unwrap_or_default(),
            purpose,
            reader: std::thread::current(),
            leader: None,
            needs_leader_since: Some(now),
            replica: None,
            next_offset: from,
            last_epoch: None,
            last_batch_bytes: 0,
            agreed_epoch: -1,
            stable_end: None,
            news: None,
            heard_at: now,
            served_at: now,
            retry_at: now,
            chunks: VecDeque::new(),
            queued_bytes: 0,
            lent_bytes: 0,
            read_at: now,
            is_awaited: false,
            fault: None,
        }
    }

    pub fn is_behind(&self) -> bool {
        self.stable_end.is_none_or(|end| self.next_offset < end)
    }

    /// Whether nothing more will be fetched for it.
    pub fn is_finished(&self) -> bool {
        self.fault.is_some() || (self.purpose != Purpose::Following && !self.is_behind())
    }

    /// Whether its leader must first be asked if it has all that was fetched (KIP-320).
    pub fn may_be_truncated(&self) -> bool {
        let leader_epoch = self.leader.map_or(-1, |leader| leader.epoch);
        self.last_epoch.is_some_and(|written_in| leader_epoch > written_in.max(self.agreed_epoch))
    }

    /// The broker to ask next.
    pub fn source(&self, now: Instant) -> Option<BrokerId> {
        let leader = self.leader.filter(|_| !self.is_finished())?.broker;
        let replica = self.replica.filter(|&(_, until)| now < until && !self.may_be_truncated());
        Some(replica.map_or(leader, |(replica, _)| replica))
    }

    pub fn fail(&mut self, fault: Fault) {
        self.fault.get_or_insert(fault);
        self.reader.unpark();
    }

    /// What waits to be read may be gone from the log too, so it is dropped. Returns how many bytes that frees.
    pub fn fail_as_truncated(&mut self, at: Offset) -> usize {
        self.fail(Fault::Truncated(at));
        self.chunks.clear();
        std::mem::take(&mut self.queued_bytes)
    }

    /// Its leader is kept until another is known, since the metadata may be slower than the broker's recovery.
    pub fn doubt_leader(&mut self, retry_at: Instant) {
        self.needs_leader_since.get_or_insert_with(Instant::now);
        self.replica = None;
        self.retry_at = retry_at;
    }

    /// Returns whether the error is none that a change of leader explains.
    pub fn take_error(&mut self, error: ResponseError, is_from_leader: bool, retry_at: Instant) -> bool {
        match error {
            // A follower may only be behind.
            ResponseError::OffsetOutOfRange if is_from_leader => self.fail(Fault::OutOfRange),
            ResponseError::TopicAuthorizationFailed => self.fail(Fault::Denied),
            _ => self.doubt_leader(retry_at),
        }
        !matches!(
            error,
            ResponseError::OffsetOutOfRange
                | ResponseError::TopicAuthorizationFailed
                | ResponseError::NotLeaderOrFollower
                | ResponseError::LeaderNotAvailable
                | ResponseError::ReplicaNotAvailable
                | ResponseError::FencedLeaderEpoch
                | ResponseError::UnknownLeaderEpoch
                | ResponseError::OffsetNotAvailable
                | ResponseError::UnknownTopicOrPartition
                | ResponseError::UnknownTopicId
                | ResponseError::InconsistentTopicId
        )
    }

    pub fn read_from_replica(&mut self, replica: BrokerId) {
        self.replica = Some((replica, Instant::now() + KEEP_REPLICA_FOR));
    }

    pub fn hear_of_end(&mut self, high: Offset, as_of: Nanos, now: Instant) {
        self.news = Some((high, as_of));
        self.heard_at = now;
    }

    /// For an answer to a fetch from `next_offset`, which held at `as_of`. Returns how many bytes it has queued.
    pub fn take_answer(&mut self, Answer { ends, records, aborted, .. }: Answer, as_of: Nanos, now: Instant) -> usize {
        let end = if self.purpose == Purpose::Peeking { ends.high } else { ends.stable };
        let is_first = self.stable_end.replace(end).is_none();
        self.hear_of_end(ends.high, as_of, now);
        if is_first {
            self.reader.unpark();
        }
        let extent = match record_batch::extent(&records) {
            Ok(Some(extent)) if extent.next_offset > self.next_offset => extent,
            Ok(_) => return 0,
            Err(fault) => {
                self.fail(Fault::Batch(self.next_offset, fault));
                return 0;
            }
        };
        self.next_offset = extent.next_offset;
        self.last_epoch = extent.leader_epoch;
        self.last_batch_bytes = extent.last_len;
        self.served_at = now;
        self.is_awaited = false;
        self.queued_bytes += extent.len;
        self.chunks.push_back(Chunk { bytes: records.slice(..extent.len), aborted });
        self.reader.unpark();
        extent.len
    }
}
