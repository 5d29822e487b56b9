//! Which of Kafka's errors are worth waiting out, and the loop that waits them out.

use inphase_core::instance::{CancelToken, RunError, Throttle};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use std::fmt::Display;
use std::time::{Duration, Instant};

/// How long a broker may give an error that Kafka does not call retriable, before it counts as a refusal.
const DOUBTFUL_ERROR_TIMEOUT: Duration = Duration::from_secs(30);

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
    format!("this user lacks {right} (docs/operating/security.md lists them): {error}")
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
        if began.elapsed() >= Duration::from_secs(2) && warnings.is_open(Instant::now()) {
            tracing::warn!("cannot {what}, and will keep trying: {error}");
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Err(RunError::Stopped)
}
