//! Writing to Kafka: the transactional producer, and what goes into a transaction.

mod dead_letter;
mod producer;
mod records;
mod thread;
mod transactor;

pub use dead_letter::REASON_HEADER;
pub use records::{CORRECTION_HEADER, SINK_HEADER};
pub use thread::ProducerThread;
pub use transactor::Transactor;
