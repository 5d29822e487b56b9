//! What Kafka does, as far as exactly-once rests on it. It knows nothing of inphase's protocol.

mod group;
mod log;
mod transactions;

pub use group::{Coordinator, MemberClient, Membership};
pub use log::Log;
pub use transactions::{Fenced, ProducerClient, TransactionNumber, Transactions};

use crate::instance::topics::TopicPartition;
use std::collections::BTreeMap;

/// By name: the partitions of each topic.
#[derive(Default)]
pub struct Topics(BTreeMap<String, Vec<Log>>);

impl Topics {
    /// Creates the topic, or adds partitions until it has this many.
    pub fn ensure(&mut self, topic: &str, partitions: usize) {
        let logs = self.0.entry(topic.into()).or_default();
        logs.resize_with(partitions.max(logs.len()), Log::default);
    }

    pub fn partition_count(&self, topic: &str) -> usize {
        self.0.get(topic).map_or(0, Vec::len)
    }

    pub fn log(&self, (topic, number): &TopicPartition) -> &Log {
        &self.0[topic][*number as usize]
    }

    pub fn log_mut(&mut self, (topic, number): &TopicPartition) -> &mut Log {
        &mut self.0.get_mut(topic).unwrap()[*number as usize]
    }
}

#[derive(Default)]
pub struct Kafka {
    pub topics: Topics,
    pub transactions: Transactions,
    pub group: Coordinator,
}
