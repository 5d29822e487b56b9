//! What every client shares: logging, and retrying until told to stop.

use super::settings::Settings;
use super::versions::BrokerVersions;
use super::wire_log;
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
/// How long a broker may give an error that Kafka does not call retriable, before it counts as a refusal.
const DOUBTFUL_ERROR_TIMEOUT: Duration = Duration::from_secs(30);

/// A signal between threads. One made with `or` is cancelled when either of its parts is.
#[derive(Clone)]
pub struct CancelToken(Vec<Arc<AtomicBool>>);

impl Default for CancelToken {
    fn default() -> Self {
        Self(vec![Arc::default()])
    }
}

impl CancelToken {
    pub fn cancel(&self) {
        self.0[0].store(true, Ordering::Release);
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.iter().any(|part| part.load(Ordering::Acquire))
    }

    pub fn or(&self, other: &CancelToken) -> CancelToken {
        Self([&self.0[..], &other.0[..]].concat())
    }
}

/// Why work ended early.
pub enum RunError {
    Stopped,
    Failed(anyhow::Error),
}

impl RunError {
    /// Puts a sentence before the cause of a failure.
    pub fn context(self, context: impl Display + Send + Sync + 'static) -> Self {
        match self {
            RunError::Stopped => RunError::Stopped,
            RunError::Failed(error) => RunError::Failed(error.context(context)),
        }
    }
}

impl<E: Into<anyhow::Error>> From<E> for RunError {
    fn from(error: E) -> Self {
        RunError::Failed(error.into())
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
            | InvalidConfig
            | InvalidPartitions
            | InvalidReplicaAssignment
            | InvalidRequest
            | InvalidRequiredAcks
            | InvalidTimestamp
            | InvalidGroupId
            | InvalidCommitOffsetSize
            | OffsetMetadataTooLarge
            | UnsupportedVersion
            | UnsupportedAssignor
            | UnsupportedCompressionType
            | UnsupportedForMessageFormat
            | NonEmptyGroup
    )
}

/// Whether the error is one of an outage or a change of leader, which is worth waiting out however long it takes.
pub fn is_retriable(code: Code) -> bool {
    use Code::*;
    // librdkafka's own codes, such as timeouts, lie below that of the broker's "unknown error".
    let is_local = (code as i32) < Unknown as i32;
    let is_retriable_for_kafka = matches!(
        code,
        UnknownTopicOrPartition
            | UnknownTopicId
            | InconsistentTopicId
            | LeaderNotAvailable
            | NotLeaderForPartition
            | RequestTimedOut
            | BrokerNotAvailable
            | ReplicaNotAvailable
            | NetworkException
            | CoordinatorLoadInProgress
            | CoordinatorNotAvailable
            | NotCoordinator
            | NotEnoughReplicas
            | NotEnoughReplicasAfterAppend
            | NotController
            | ConcurrentTransactions
            | KafkaStorageError
            | ListenerNotFound
            | FencedLeaderEpoch
            | UnknownLeaderEpoch
            | OffsetNotAvailable
            | UnstableOffsetCommit
            | ThrottlingQuotaExceeded
            | RebootstrapRequired
    );
    is_retriable_for_kafka || (is_local && !is_permanent(code) && !matches!(code, Fatal | Fenced | InvalidArgument))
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

/// Calls `attempt` until it succeeds or is refused, warning now and then of `what` is being waited for.
pub fn retry<T>(
    stop: &CancelToken,
    what: impl Display,
    mut attempt: impl FnMut() -> KafkaResult<T>,
) -> Result<T, RunError> {
    let mut warnings = Throttle::default();
    let began = Instant::now();
    let mut doubtful_since: Option<Instant> = None;
    while !stop.is_cancelled() {
        let error = match attempt() {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let is_refusal = match code_of(&error) {
            Some(code) if is_permanent(code) => true,
            Some(code) if is_retriable(code) => {
                doubtful_since = None;
                false
            }
            _ => doubtful_since.get_or_insert_with(Instant::now).elapsed() >= DOUBTFUL_ERROR_TIMEOUT,
        };
        if is_refusal {
            return Err(anyhow::anyhow!("cannot {what}: {}", explained(&error)).into());
        }
        if began.elapsed() >= Duration::from_secs(2) && warnings.is_open() {
            tracing::warn!("cannot {what}, and will keep trying: {error}");
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Err(RunError::Stopped)
}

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
        if self.shared.lock().warnings.is_open() { tracing::warn!("{message}") } else { tracing::debug!("{message}") }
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
