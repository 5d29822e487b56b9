//! What every client of Kafka shares: connecting, logging in, logging, and telling errors apart.

mod connection;
mod errors;
mod logger;
mod tokens;
mod versions;
pub mod wire_log;

pub use connection::Connection;
pub use errors::{code_of, explained, is_permanent, is_retriable, retry};
pub use logger::{Logger, poll_past_logs};
pub use tokens::{Token, TokenError, TokenSource, Tokens};
pub use versions::{FENCED_OFFSET_COMMIT, NEEDS_KIP_447};

/// How long one request may take before it is tried again, and a stop is noticed.
pub const REQUEST_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(3);
