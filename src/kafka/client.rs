//! What every client shares: logging, and retrying until told to stop.

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use std::cell::Cell;
use std::fmt::Display;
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

/// The error in words, with the right that is missing if it is about one.
pub fn explained(error: &KafkaError) -> String {
    let right = match code_of(error) {
        Some(Code::TopicAuthorizationFailed) => "an ACL on the topic",
        Some(Code::GroupAuthorizationFailed) => "an ACL on the group",
        Some(Code::TransactionalIdAuthorizationFailed) => "the Write ACL on the transactional id",
        Some(Code::ClusterAuthorizationFailed) => "an ACL on the cluster",
        _ => return error.to_string(),
    };
    format!("this user lacks {right} (docs/security.md lists them): {error}")
}

/// Calls `attempt` until it succeeds, warning now and then of `what` is being waited for.
pub fn retry<T>(stop: &Flag, what: impl Display, mut attempt: impl FnMut() -> KafkaResult<T>) -> Result<T, Halt> {
    let (mut warnings, began) = (Throttle::default(), Instant::now());
    while !stop.is_raised() {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(error) if code_of(&error).is_some_and(is_permanent) => {
                return Err(anyhow::anyhow!("cannot {what}: {}", explained(&error)).into());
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

    /// A broker's refusal to let this instance in, since the last call. No request reports that as its own error.
    pub fn refusal(&self) -> Option<String> {
        self.0.lock().refusal.take()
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
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        HAS_LOGGED.set(true);
        tracing::debug!(target: "librdkafka", "{facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        match code_of(&error) {
            Some(code) if is_refusal(code, reason) => {
                self.0.lock().refusal = Some(reason.into());
                self.warn(format_args!("Kafka: {reason}"));
            }
            // Whatever needs the group fails by itself, and a dry run does not need it.
            Some(Code::PartitionEOF | Code::AutoOffsetReset | Code::GroupAuthorizationFailed) => {}
            _ => self.warn(format_args!("Kafka: {reason}")),
        }
    }
}

impl ConsumerContext for Logger {}
