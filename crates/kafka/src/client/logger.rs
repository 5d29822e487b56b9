//! Takes librdkafka's errors and log lines.

use super::versions::BrokerVersions;
use super::{code_of, wire_log};
use crate::settings::Settings;
use inphase_core::instance::Throttle;
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use std::cell::Cell;
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Shared by all of an instance's clients, so that one outage makes one warning.
#[derive(Clone)]
pub struct Logger {
    shared: Arc<Mutex<Heard>>,
    /// Whether the user asked for librdkafka's debug lines. Some come regardless, for `wire_log`.
    shows_debug: bool,
}

#[derive(Default)]
struct Heard {
    warnings: Throttle,
    refusal: Option<String>,
    versions: BrokerVersions,
}

impl Logger {
    pub fn new(settings: &Settings) -> Self {
        Self { shared: Arc::default(), shows_debug: settings.properties.contains_key("debug") }
    }

    /// Refuses the cluster if any broker that has told its versions is too old.
    pub fn check_versions(&self, settings: &Settings) -> anyhow::Result<()> {
        self.shared.lock().versions.check(settings)
    }

    pub fn warn(&self, message: impl Display) {
        if self.shared.lock().warnings.is_open(Instant::now()) {
            tracing::warn!("{message}")
        } else {
            tracing::debug!("{message}")
        }
    }

    /// A broker's refusal to let this instance in, since the last call. No request reports that as its own error.
    pub fn refusal(&self) -> Option<String> {
        self.shared.lock().refusal.take()
    }
}

thread_local! {
    static HAS_LOGGED: Cell<bool> = const { Cell::new(false) };
}

/// Serves one event that is not a line of the log. With `-X debug`, those come faster than anything polls.
pub fn poll_past_logs<C: ConsumerContext>(consumer: &BaseConsumer<C>) -> Option<KafkaError> {
    loop {
        HAS_LOGGED.set(false);
        let error = consumer.poll(Duration::ZERO).and_then(Result::err);
        if error.is_some() || !HAS_LOGGED.get() {
            return error;
        }
    }
}

/// A connection that merely broke during its handshake has the same codes.
fn is_refusal(code: Code, reason: &str) -> bool {
    match code {
        Code::Authentication => !reason.contains("transport failure") && !reason.contains("Timed out"),
        _ => reason.contains("SSL") && reason.contains("certificate"),
    }
}

impl ClientContext for Logger {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        HAS_LOGGED.set(true);
        if let Some(event) = wire_log::parse(facility, message) {
            self.shared.lock().versions.note(&event);
        }
        if self.shows_debug || !matches!(level, RDKafkaLogLevel::Debug) {
            tracing::debug!(target: "librdkafka", "{facility}: {message}");
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        match code_of(&error) {
            Some(code) if is_refusal(code, reason) => {
                self.shared.lock().refusal = Some(reason.into());
                self.warn(format_args!("Kafka: {reason}"));
            }
            // Whatever needs the group fails by itself, and a dry run does not need it.
            Some(Code::PartitionEOF | Code::AutoOffsetReset | Code::GroupAuthorizationFailed) => {}
            _ => self.warn(format_args!("Kafka: {reason}")),
        }
    }
}

impl ConsumerContext for Logger {}
