//! Turns the commits of a transaction into Kafka records, and sends them.

use super::dead_letter;
use super::producer::Producer;
use crate::admin::SizeLimits;
use crate::client::Logger;
use inphase_core::dataflow::{Occasion, SinkBatch};
use inphase_core::instance::TaskCommit;
use inphase_core::lang::topology::Sink;
use inphase_core::plan::Plan;
use inphase_core::task::Encoders;
use rdkafka::error::KafkaResult;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

/// Names a record's sink, where several share a topic.
pub const SINK_HEADER: &str = "inphase.sink";
/// Marks a record that a correction has written.
pub const CORRECTION_HEADER: &str = "inphase.correction";
/// librdkafka's own default.
const BATCH_BYTES: usize = 1_000_000;
/// The least room that librdkafka needs around a record of the largest size.
const RECORD_OVERHEAD: usize = 200;
/// With this many of a partition's records unanswered and more waiting, librdkafka spins until the answer comes.
const RECORDS_IN_FLIGHT: usize = 5;

/// The largest batch that all of these topics take.
pub fn max_batch_bytes(limits: &SizeLimits) -> usize {
    limits.values().map(|limit| limit.saturating_sub(RECORD_OVERHEAD).max(1)).fold(BATCH_BYTES, usize::min)
}

pub struct RecordWriter {
    pub plan: Arc<Plan>,
    pub encoders: Encoders,
    pub state_topic: String,
    pub dead_letter_topic: String,
    pub exchange_topic: Option<String>,
    pub limits: SizeLimits,
    /// The producer's own limit on a record.
    pub max_record_bytes: usize,
    pub logger: Logger,
}

impl RecordWriter {
    /// Returns once every record has been delivered, or has failed.
    pub fn send(&mut self, producer: &Producer, commits: &[Arc<TaskCommit>], deadline: Instant) -> KafkaResult<()> {
        for TaskCommit { commit, .. } in commits.iter().map(Arc::as_ref) {
            for batch in &commit.written {
                match batch.occasion {
                    Occasion::First | Occasion::Correction => self.send_rows(producer, batch)?,
                    Occasion::Withdrawal => self.withdraw_rows(producer, batch)?,
                }
            }
            let topic = &self.dead_letter_topic;
            for letter in &commit.dead_letters {
                producer.send(dead_letter::record(topic, letter, &self.plan.topology, self.room_in(topic)))?;
            }
        }
        self.send_internal(producer, commits, deadline)
    }

    /// State and messages, in waves, after each of which everything has been delivered.
    fn send_internal(&self, producer: &Producer, commits: &[Arc<TaskCommit>], deadline: Instant) -> KafkaResult<()> {
        let mut by_partition: HashMap<(&str, usize), Vec<&[u8]>> = HashMap::new();
        for TaskCommit { task, commit, .. } in commits.iter().map(Arc::as_ref) {
            let own = by_partition.entry((&self.state_topic, *task)).or_default();
            own.extend(commit.state.iter().map(|record| &record.0[..]));
            for (topic, (receiver, record)) in self.exchange_topic.iter().cycle().zip(&commit.messages) {
                by_partition.entry((topic, *receiver)).or_default().push(&record.0);
            }
        }
        loop {
            for (&(topic, partition), records) in &mut by_partition {
                for record in records.drain(..wave_length(records)) {
                    producer.send(BaseRecord::to(topic).partition(partition as i32).payload(record))?;
                }
            }
            producer.flush(deadline)?;
            if by_partition.values().all(Vec::is_empty) {
                return Ok(());
            }
        }
    }

    /// For one record's key, value and headers.
    fn room_in(&self, topic: &str) -> usize {
        let limit = self.limits.get(topic).map_or(self.max_record_bytes, |&limit| limit.min(self.max_record_bytes));
        limit.saturating_sub(RECORD_OVERHEAD)
    }

    fn send_rows(&mut self, producer: &Producer, batch: &SinkBatch) -> KafkaResult<()> {
        let sinks = &self.plan.topology.sinks;
        let Sink { name, topic, .. } = &sinks[batch.sink];
        let room = self.room_in(topic);
        let is_shared = sinks.iter().filter(|sink| sink.topic == *topic).count() > 1;
        let mut headers = Vec::new();
        headers.extend(is_shared.then_some((SINK_HEADER, name.as_str())));
        headers.extend((batch.occasion == Occasion::Correction).then_some((CORRECTION_HEADER, "true")));
        let header_bytes: usize = headers.iter().map(|(key, value)| key.len() + value.len()).sum();
        self.encoders.records(batch, |key, payload| {
            let bytes = key.map_or(0, <[u8]>::len) + payload.map_or(0, <[u8]>::len) + header_bytes;
            if bytes <= room {
                // Without a key, any partition would do for Java, but a row's records must stay in order.
                let partition = key.is_none().then_some(0);
                let headers = (!headers.is_empty()).then(|| owned_headers(&headers));
                return producer.send(BaseRecord { key, payload, partition, headers, ..BaseRecord::to(topic) });
            }
            let cause = format!("a record of {bytes} bytes does not fit in `{topic}` (see `max.message.bytes`)");
            self.logger.warn(format_args!("sink `{name}`: {cause}; its start goes to the dead letters"));
            producer.send(dead_letter::too_large(&self.dead_letter_topic, name, payload.or(key), &cause))
        })
    }

    fn withdraw_rows(&mut self, producer: &Producer, batch: &SinkBatch) -> KafkaResult<()> {
        let topic = &self.dead_letter_topic;
        let room = self.room_in(topic);
        let sink = &self.plan.topology.sinks[batch.sink].name;
        self.encoders
            .records(batch, |key, payload| producer.send(dead_letter::withdrawn(topic, sink, key, payload, room)))
    }
}

pub fn owned_headers(headers: &[(&str, &str)]) -> OwnedHeaders {
    headers.iter().fold(OwnedHeaders::new(), |all, &(key, value)| all.insert(Header { key, value: Some(value) }))
}

/// How many of a partition's records to send before waiting: as many as surely make one batch, or else a few.
fn wave_length(records: &[&[u8]]) -> usize {
    let mut bytes = 0;
    let fits = |record: &&&[u8]| {
        bytes += record.len();
        bytes <= BATCH_BYTES / 2
    };
    records.iter().take_while(fits).count().max(RECORDS_IN_FLIGHT).min(records.len())
}
