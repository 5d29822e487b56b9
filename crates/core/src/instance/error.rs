//! The ways in which an instance's work ends early.

use crate::checkpoint::Corrupt;
use crate::data::Offset;
use std::fmt::Display;

#[derive(Debug)]
pub enum RunError {
    /// A `CancelToken` was cancelled.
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

/// A partition of the state or exchange topic does not hold what it should.
///
/// That is also how it looks to an owner that has been replaced and does not know yet. So a running task's `Damage` is
/// fatal only once the group has confirmed its owner.
#[derive(Debug, thiserror::Error)]
#[error("the state in partition {task} of `{topic}` cannot be used, and was left as it is: {why}")]
pub struct Damage {
    topic: String,
    task: usize,
    why: String,
}

impl Damage {
    pub fn new(topic: &str, task: usize, why: impl Display) -> Self {
        Self { topic: topic.into(), task, why: why.to_string() }
    }

    pub fn corrupt(topic: &str, task: usize, what: Corrupt) -> Self {
        Self::new(topic, task, format_args!("it holds {what}"))
    }

    pub fn corrupt_at(topic: &str, task: usize, offset: Offset, what: Corrupt) -> Self {
        Self::new(topic, task, format_args!("it holds {what}, at offset {offset}"))
    }

    /// Messages to a task were deleted before it had read them.
    pub fn lost_messages(topic: &str, task: usize, offset: Offset) -> Self {
        let why = format!("it no longer has offset {offset}, which was not read. To start afresh, use `inphase reset`");
        Self::new(topic, task, why)
    }
}
