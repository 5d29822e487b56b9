//! A transactional producer that knows what became of its requests.
//!
//! librdkafka hides two things that exactly-once depends on, and tells them only in its debug log: that it fell back to
//! a request which is too old to be fenced, and that it sent an EndTxn again because the first got no answer.

use crate::client::wire_log::{self, WireEvent};
use crate::client::{Connection, Logger, REQUEST_TIMEOUT};
use crate::settings::Settings;
use inphase_core::data::Offset;
use inphase_core::instance::StateOffsets;
use parking_lot::{Mutex, MutexGuard};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message};
use std::ops::Deref;
use std::time::{Duration, Instant};

/// What has been seen of one transaction.
#[derive(Default)]
pub struct Observed {
    pub state_offsets: StateOffsets,
    /// With the topic of the record that failed.
    pub first_failure: Option<(String, KafkaError)>,
    /// The oldest version of TxnOffsetCommit that was sent.
    pub offset_commit_version: Option<i16>,
    /// EndTxn requests that were sent, less those that were answered.
    pub unanswered_ends: i32,
}

pub struct DeliveryContext {
    logger: Logger,
    state_topic: String,
    observed: Mutex<Observed>,
}

impl ClientContext for DeliveryContext {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        match wire_log::parse(facility, message) {
            Some(WireEvent::Sent { request: "EndTxn", .. }) => self.observed.lock().unanswered_ends += 1,
            Some(WireEvent::Answered { request: "EndTxn" }) => self.observed.lock().unanswered_ends -= 1,
            Some(WireEvent::Sent { request: "TxnOffsetCommit", version }) => {
                let oldest = &mut self.observed.lock().offset_commit_version;
                *oldest = Some(oldest.map_or(version, |known| known.min(version)));
            }
            _ => {}
        }
        self.logger.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.logger.error(error, reason);
    }
}

impl ProducerContext for DeliveryContext {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        match result {
            Ok(message) if message.topic() == self.state_topic => {
                let offset = Offset(message.offset());
                let offsets = &mut self.observed.lock().state_offsets;
                offsets.entry(message.partition() as usize).or_insert(offset..offset).end = offset + 1;
            }
            Ok(_) => {}
            Err((error, message)) => {
                self.observed.lock().first_failure.get_or_insert_with(|| (message.topic().into(), error.clone()));
            }
        }
    }
}

pub struct Producer(Connection<BaseProducer<DeliveryContext>>);

impl Deref for Producer {
    type Target = BaseProducer<DeliveryContext>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Producer {
    pub fn open(settings: &Settings, config: &ClientConfig, logger: &Logger) -> anyhow::Result<Self> {
        let context =
            DeliveryContext { logger: logger.clone(), state_topic: settings.state_topic(), observed: Mutex::default() };
        Connection::open(settings, config, context).map(Self)
    }

    /// One try at taking a new epoch, which also ends any transaction that an earlier one left open.
    pub fn take_epoch(&self) -> KafkaResult<()> {
        self.serve_events();
        self.init_transactions(REQUEST_TIMEOUT)
    }

    /// What has been seen so far. It includes every request that a call which has returned has waited for.
    pub fn observed(&self) -> MutexGuard<'_, Observed> {
        self.serve_events();
        self.context().observed.lock()
    }

    /// Waits for room in the queue if need be.
    pub fn send(&self, mut record: BaseRecord<'_, [u8], [u8]>) -> KafkaResult<()> {
        loop {
            match self.0.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), unsent)) => record = unsent,
                Err((error, unsent)) => {
                    self.context().observed.lock().first_failure.get_or_insert((unsent.topic.into(), error.clone()));
                    return Err(error);
                }
            }
            self.0.hurry();
            self.serve_events();
        }
    }

    /// The crate's own flush sleeps in steps of 100 ms, which would be most of a commit's time.
    pub fn flush(&self, deadline: Instant) -> KafkaResult<()> {
        loop {
            self.serve_events();
            if self.in_flight_count() == 0 {
                return Ok(());
            }
            if Instant::now() >= deadline {
                return Err(KafkaError::Flush(RDKafkaErrorCode::OperationTimedOut));
            }
            self.0.hurry();
        }
    }

    /// Serves delivery reports and lines of the log, for as long as any are waiting.
    fn serve_events(&self) {
        while self.0.has_events() {
            self.poll(Duration::ZERO);
        }
    }
}
