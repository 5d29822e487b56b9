//! One partition's committed records, from an offset on.

use super::partition::{Fault, Partition};
use super::{Shared, SubscriptionId};
use inphase_core::data::{Nanos, Offset};
use inphase_core::format::RawRecords;
use inphase_core::instance::topics::TopicPartition;
use inphase_core::record_batch::{BatchReader, Records};
use std::sync::Arc;
use std::time::Instant;

/// One that is not read is soon fetched no further. Dropping it frees what has been fetched for it.
pub struct Subscription {
    shared: Arc<Shared>,
    id: SubscriptionId,
    partition: TopicPartition,
    reader: BatchReader,
    /// Whether all that was fetched had been read at the last look, and the partition had no more.
    is_at_end: bool,
    fault: Option<Fault>,
}

impl Subscription {
    pub(super) fn new(shared: &Arc<Shared>, id: SubscriptionId, partition: &TopicPartition, from: Offset) -> Self {
        let reader = BatchReader::new(from, shared.dialer.options.checks);
        Self { shared: shared.clone(), id, partition: partition.clone(), reader, is_at_end: false, fault: None }
    }

    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// Every committed record before it has been given.
    pub fn position(&self) -> Offset {
        self.reader.position()
    }

    /// As of the last `take`.
    pub fn is_at_end(&self) -> bool {
        self.is_at_end
    }

    /// Up to `most` records from before `end`, without waiting. It fails only once all good records have been given.
    pub fn take(&mut self, most: usize, end: Offset) -> Result<Records, Fault> {
        let mut records = Records::default();
        while self.fault.is_none() && self.position() < end && self.has_chunk() {
            let read = self.reader.read(&mut records, most, end);
            self.fault = read.err().map(|fault| Fault::Batch(self.position(), fault));
            if !self.reader.needs_chunk() {
                break;
            }
        }
        match &self.fault {
            Some(fault) if records.len() == 0 => Err(fault.clone()),
            _ => Ok(records),
        }
    }

    /// Gives the reader the next chunk, if it needs one.
    fn has_chunk(&mut self) -> bool {
        if !self.reader.needs_chunk() {
            return true;
        }
        let state = &mut *self.shared.state.lock();
        let Some(partition) = state.partitions.get_mut(&self.id) else { return false };
        let freed = std::mem::take(&mut partition.lent_bytes);
        state.held_bytes -= freed;
        let chunk = partition.chunks.pop_front();
        self.is_at_end = chunk.is_none() && !partition.is_behind();
        let was_awaited = std::mem::replace(&mut partition.is_awaited, chunk.is_none());
        if freed > 0 || chunk.is_some() || !was_awaited {
            self.shared.may_fetch.notify_all();
        }
        let Some(chunk) = chunk else {
            self.fault = match &partition.fault {
                // Nothing that was given is lost, so a new subscription can simply go on.
                Some(Fault::Truncated(at)) if self.reader.position() <= *at => Some(Fault::OutOfRange),
                other => other.clone(),
            };
            self.is_at_end &= self.fault.is_none();
            return false;
        };
        partition.lent_bytes = chunk.bytes.len();
        partition.queued_bytes -= chunk.bytes.len();
        partition.read_at = Instant::now();
        self.reader.feed(chunk);
        true
    }

    /// Where the partition truly ends, and a time at which it went no further, if a broker has said since the last call.
    pub fn news_of_end(&self) -> Option<(Offset, Nanos)> {
        self.shared.state.lock().partitions.get_mut(&self.id)?.news.take()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let state = &mut *self.shared.state.lock();
        if let Some(Partition { queued_bytes, lent_bytes, .. }) = state.partitions.remove(&self.id) {
            state.held_bytes -= queued_bytes + lent_bytes;
        }
        self.shared.may_fetch.notify_all();
    }
}
