//! Our own connections to brokers, which only fetching uses. They log in as librdkafka's do, by the same properties.

mod connection;
mod dialer;
mod options;
mod sasl;
mod scram;
mod tls;

pub use connection::{Connection, check};
pub use dialer::{Address, Dialer};
pub use options::{FetchOptions, refusal_of};
pub use sasl::LoginRefused;
