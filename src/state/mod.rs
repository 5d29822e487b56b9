//! The stored format: what a task keeps in its partition of the state topic. docs/stored-format.md describes it.
//!
//! Every type here that is serialised, and the state of every function in the engine, is part of that format.

mod batch;
mod bytes;
mod journal;
pub mod key;
mod log;
mod record;
pub mod short;
mod snapshot;

pub use batch::{Batch, FiledBatch, Parcel};
pub use bytes::Corrupt;
pub use journal::{JournalEntry, JournalWriter, LaneProgress, Progress, TopicId};
pub use log::{LogReader, StoredState};
pub use record::{Manifest, StateRecord};
pub use snapshot::{Section, SectionWriter, Sections, Snapshot};
