//! The transaction coordinator, without KIP-890: all of a producer's transactions have one epoch.

use super::Topics;
use crate::data::Offset;
use crate::instance::topics::TopicPartition;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub type TransactionNumber = usize;

/// The producer's epoch is no longer the newest of its id.
pub struct Fenced;

#[derive(Clone)]
pub struct ProducerClient {
    pub id: String,
    epoch: u32,
    timeout: Duration,
}

#[derive(Default)]
struct Transaction {
    /// `None` until the coordinator has decided. Its markers then reach the logs and the group one by one.
    is_committed: Option<bool>,
    expires_at: Duration,
    /// The logs that have yet to get its marker.
    unmarked: BTreeSet<TopicPartition>,
    /// Until the group has got its marker.
    offsets: Option<Vec<(TopicPartition, Offset)>>,
}

#[derive(Default)]
struct ProducerState {
    epoch: u32,
    /// The one that is undecided, or has markers to write.
    unfinished: Option<TransactionNumber>,
}

#[derive(Default)]
pub struct Transactions {
    all: Vec<Transaction>,
    producers: BTreeMap<String, ProducerState>,
    group_offsets: BTreeMap<TopicPartition, Offset>,
}

impl Transactions {
    /// Aborts the id's open transaction, and fences its earlier producers.
    pub fn init_producer(&mut self, id: &str, timeout: Duration) -> ProducerClient {
        self.producers.entry(id.into()).or_default();
        self.fence(id);
        ProducerClient { id: id.into(), epoch: self.producers[id].epoch, timeout }
    }

    pub fn renew(&mut self, producer: &mut ProducerClient) {
        *producer = self.init_producer(&producer.id, producer.timeout);
    }

    fn fence(&mut self, id: &str) {
        let state = self.producers.get_mut(id).unwrap();
        state.epoch += 1;
        if let Some(number) = state.unfinished {
            self.all[number].is_committed.get_or_insert(false);
        }
    }

    /// Whether the id's last transaction still has markers to write. Its producer can do nothing meanwhile.
    pub fn is_completing(&self, id: &str) -> bool {
        self.producers[id].unfinished.is_some_and(|number| self.all[number].is_committed.is_some())
    }

    fn state_of(&mut self, producer: &ProducerClient) -> Result<&mut ProducerState, Fenced> {
        self.producers.get_mut(&producer.id).filter(|state| state.epoch == producer.epoch).ok_or(Fenced)
    }

    /// The producer's open transaction. Its first write begins one.
    pub fn join(&mut self, producer: &ProducerClient, now: Duration) -> Result<TransactionNumber, Fenced> {
        let next = self.all.len();
        let number = *self.state_of(producer)?.unfinished.get_or_insert(next);
        if number == next {
            self.all.push(Transaction { expires_at: now + producer.timeout, ..Transaction::default() });
        }
        assert!(self.all[number].is_committed.is_none(), "a producer waits while its last transaction completes");
        Ok(number)
    }

    pub fn add_offsets(&mut self, number: TransactionNumber, offsets: Vec<(TopicPartition, Offset)>) {
        self.all[number].offsets = Some(offsets);
    }

    pub fn add_partition(&mut self, number: TransactionNumber, partition: &TopicPartition) {
        self.all[number].unmarked.insert(partition.clone());
    }

    /// Ends whichever transaction of the producer is open.
    pub fn end(&mut self, producer: &ProducerClient, commits: bool) -> Result<(), Fenced> {
        if let Some(number) = self.state_of(producer)?.unfinished {
            self.all[number].is_committed.get_or_insert(commits);
        }
        Ok(())
    }

    pub fn is_committed(&self, number: TransactionNumber) -> bool {
        self.all[number].is_committed == Some(true)
    }

    /// Aborts the open transactions whose timeout is before `time`, and fences their producers.
    pub fn expire(&mut self, time: Duration) {
        let has_expired =
            |number: usize| self.all[number].is_committed.is_none() && self.all[number].expires_at <= time;
        let expired = self.producers.iter().filter(|(_, state)| state.unfinished.is_some_and(has_expired));
        for id in expired.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.fence(&id);
        }
    }

    /// Writes each marker that is due, with this probability.
    pub fn write_markers(&mut self, topics: &mut Topics, probability: f32, random: &mut fastrand::Rng) {
        for state in self.producers.values_mut() {
            let Some(number) = state.unfinished else { continue };
            let transaction = &mut self.all[number];
            let Some(is_committed) = transaction.is_committed else { continue };
            for partition in transaction.unmarked.extract_if(.., |_| random.f32() < probability) {
                topics.log_mut(&partition).write_marker(number, is_committed);
            }
            if let Some(offsets) = transaction.offsets.take_if(|_| random.f32() < probability)
                && is_committed
            {
                self.group_offsets.extend(offsets);
            }
            if transaction.unmarked.is_empty() && transaction.offsets.is_none() {
                state.unfinished = None;
            }
        }
    }

    /// `None` while a transaction has sent an offset for one of these partitions, and the group has not got its marker.
    pub fn stable_offsets(&self, partitions: &[TopicPartition]) -> Option<Vec<Option<Offset>>> {
        let unfinished = self.producers.values().filter_map(|state| state.unfinished);
        let mut pending = unfinished.flat_map(|number| self.all[number].offsets.iter().flatten());
        let is_stable = !pending.any(|(partition, _)| partitions.contains(partition));
        is_stable.then(|| partitions.iter().map(|partition| self.group_offsets.get(partition).copied()).collect())
    }
}
