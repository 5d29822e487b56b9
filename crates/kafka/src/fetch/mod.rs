//! Reading from Kafka: a task's sources and exchange, stored state, and the topics that tools follow or sample.

mod follower;
mod log_reader;
mod queue;
mod readers;
mod resolver;
mod sample;
mod sources;

pub use follower::{Followed, Follower, Place};
pub use log_reader::LogReader;
pub use queue::owned;
pub use readers::{Readers, Round, open_consumer};
pub use sample::sample;
pub use sources::{MetadataUpdate, Sources};
