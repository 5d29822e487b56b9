//! Gathers what commits have made needless in the state and exchange topics, and has it deleted.

use super::topics::TopicPartition;
use super::{AdminEffect, Instance};
use crate::data::Offset;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// Every commit frees some of the exchange, and one request can tell of them all.
const TRIM_EVERY: Duration = Duration::from_secs(2);

/// What is left when it is dropped is trimmed at once.
pub(super) struct LogTruncator<'a> {
    instance: &'a Instance,
    /// By partition: the first offset that is still needed.
    due: BTreeMap<TopicPartition, Offset>,
    due_since: Option<Instant>,
    done: BTreeMap<TopicPartition, Offset>,
}

impl<'a> LogTruncator<'a> {
    pub fn new(instance: &'a Instance) -> Self {
        Self { instance, due: BTreeMap::new(), due_since: None, done: BTreeMap::new() }
    }

    /// The offset must be one that a commit has made safe, since deletion cuts through open transactions.
    pub fn release_before(&mut self, partition: TopicPartition, offset: Offset) {
        if self.done.get(&partition).is_none_or(|&done| done < offset) {
            self.due.insert(partition, offset);
            self.due_since.get_or_insert(self.instance.port.now());
        }
    }

    pub fn trim_if_due(&mut self) {
        if self.due_since.is_some_and(|since| self.instance.port.since(since) >= TRIM_EVERY) {
            self.trim();
        }
    }

    fn trim(&mut self) {
        if self.due_since.take().is_some() {
            self.instance.port.emit(AdminEffect::Trim(self.due.clone().into_iter().collect()));
            self.done.append(&mut self.due);
        }
    }
}

impl Drop for LogTruncator<'_> {
    fn drop(&mut self) {
        self.trim();
    }
}
