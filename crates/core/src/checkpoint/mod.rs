//! The stored format: what tasks keep in the state topic and send each other. docs/stored-format.md describes it.
//!
//! Every type here that is serialised, and the state of every function in the engine, is part of that format.

mod batch;
mod bytes;
mod journal;
mod log;
mod progress;
mod record;
mod snapshot;

pub use bytes::{Corrupt, put_signed};
pub use journal::{Entry, EntryWriter};
pub use log::{LogReader, StoredState};
pub use progress::{
    Channel, Drain, ExchangeProgress, Idle, InputTime, Progress, ProgressReport, Reading, SourceOffset, TopicId,
};
pub use record::{Layout, MAX_PART_BYTES, Manifest, MessagePart, StateRecord};
pub use snapshot::{Section, SectionWriter, Sections, Snapshot, Upload};
