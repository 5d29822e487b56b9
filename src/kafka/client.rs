//! What every client shares: logging, retrying until told to stop, and closing without hanging.

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use std::fmt::Display;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// How long one request may take before it is tried again, and a stop is noticed.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
const WARN_EVERY: Duration = Duration::from_secs(10);

/// A signal between threads. One made with `or` is raised when either of its parts is.
#[derive(Clone)]
pub struct Flag(Vec<Arc<AtomicBool>>);

impl Default for Flag {
    fn default() -> Self {
        Self(vec![Arc::default()])
    }
}

impl Flag {
    pub fn raise(&self) {
        self.0[0].store(true, Ordering::Release);
    }

    pub fn is_raised(&self) -> bool {
        self.0.iter().any(|part| part.load(Ordering::Acquire))
    }

    pub fn or(&self, other: &Flag) -> Flag {
        Self([&self.0[..], &other.0[..]].concat())
    }
}

/// Why work ended early.
pub enum Halt {
    Stopped,
    Failed(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Halt::Failed(error.into())
    }
}

/// A failure that comes of what was asked for, and not of Kafka.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

/// Lets something through the first time, and then now and again.
#[derive(Default)]
pub struct Throttle(Option<Instant>);

impl Throttle {
    pub fn is_open(&mut self) -> bool {
        let is_open = self.0.is_none_or(|last| last.elapsed() >= WARN_EVERY);
        self.0 = if is_open { Some(Instant::now()) } else { self.0 };
        is_open
    }
}

/// Whether trying again cannot help.
pub fn is_permanent(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        Authentication
            | SaslAuthenticationFailed
            | UnsupportedSASLMechanism
            | TopicAuthorizationFailed
            | GroupAuthorizationFailed
            | ClusterAuthorizationFailed
            | TransactionalIdAuthorizationFailed
            | MessageSizeTooLarge
            | MessageBatchTooLarge
            | InvalidRecord
            | InvalidTopic
            | InvalidReplicationFactor
            | InvalidTransactionTimeout
            | InvalidSessionTimeout
            | InconsistentGroupProtocol
            | PolicyViolation
            | TopicDeletionDisabled
            | UnsupportedFeature
            | FencedInstanceId
            | UnreleasedInstanceId
            | BadCompression
            | NotImplemented
    )
}

pub fn code_of(error: &KafkaError) -> Option<Code> {
    match error {
        KafkaError::AdminOp(code) => Some(*code),
        other => other.rdkafka_error_code(),
    }
}

/// Calls `attempt` until it succeeds, warning now and then of `what` is being waited for.
pub fn retry<T>(stop: &Flag, what: impl Display, mut attempt: impl FnMut() -> KafkaResult<T>) -> Result<T, Halt> {
    let (mut warnings, began) = (Throttle::default(), Instant::now());
    while !stop.is_raised() {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(error) if code_of(&error).is_some_and(is_permanent) => {
                return Err(anyhow::anyhow!("cannot {what}: {error}").into());
            }
            Err(error) if began.elapsed() >= Duration::from_secs(2) && warnings.is_open() => {
                tracing::warn!("cannot {what}, and will keep trying: {error}");
            }
            Err(_) => {}
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Err(Halt::Stopped)
}

/// Shared by all of an instance's clients, so that one outage makes one warning.
#[derive(Clone, Default)]
pub struct Logger(Arc<Mutex<Trouble>>);

#[derive(Default)]
struct Trouble {
    warnings: Throttle,
    refusal: Option<String>,
}

impl Logger {
    pub fn warn(&self, message: impl Display) {
        if self.0.lock().warnings.is_open() { tracing::warn!("{message}") } else { tracing::debug!("{message}") }
    }

    /// A broker's refusal to let this instance in, which no request reports as its own error.
    pub fn refusal(&self) -> Option<String> {
        self.0.lock().refusal.clone()
    }
}

impl ClientContext for Logger {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(target: "librdkafka", "{facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        match code_of(&error) {
            Some(Code::Authentication) => self.0.lock().refusal = Some(reason.into()),
            Some(Code::PartitionEOF | Code::AutoOffsetReset) => {}
            _ => self.warn(format_args!("Kafka: {reason}")),
        }
    }
}

impl ConsumerContext for Logger {}

/// A client whose closing is waited for only so long: with a stalled broker it has no deadline of its own.
pub struct Closing<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> Closing<T> {
    pub fn new(client: T) -> Self {
        Self(Some(client))
    }
}

impl<T: Send + 'static> Deref for Closing<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("present until dropped")
    }
}

impl<T: Send + 'static> Drop for Closing<T> {
    fn drop(&mut self) {
        let (client, (closed, wait)) = (self.0.take(), crossbeam_channel::bounded::<()>(0));
        std::thread::spawn(move || drop((client, closed)));
        _ = wait.recv_timeout(REQUEST_TIMEOUT);
    }
}
