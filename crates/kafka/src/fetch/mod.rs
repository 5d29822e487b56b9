//! Reading from Kafka: a task's sources and exchange, stored state, and the topics that tools follow or sample.

mod fetcher;
mod follower;
mod log_reader;
mod place;
mod readers;
mod resolver;
mod sample;
mod sources;

pub use fetcher::{Fault, Fetcher, Purpose};
pub use follower::{Beginning, Followed, Follower};
pub use log_reader::LogReader;
pub use place::Place;
pub use readers::{Readers, Round, unreadable};
pub use sample::sample;
pub use sources::Sources;
