//! The stored format: what tasks keep in the state topic and send each other. docs/stored-format.md describes it.
//!
//! Every type here that is serialised, and the state of every function in the engine, is part of that format.

mod batch;
mod bytes;
mod digest;
mod journal;
mod log;
mod progress;
mod record;
mod snapshot;
mod stored;

pub use bytes::{Corrupt, Reader, put_signed};
pub use digest::OutputDigest;
pub use journal::{Entry, EntryWriter};
pub use log::LogReader;
pub use progress::{
    Channel, Drain, ExchangeProgress, Idle, InputTime, Progress, ProgressReport, Reading, SourceOffset, TopicId,
};
pub use record::{FORMAT, Layout, MAX_PART_BYTES, Manifest, MessagePart, StateRecord};
pub use snapshot::{FIRST_VERSION, Section, SectionWriter, Sections, Snapshot, StateVersion, Upload, unknown_version};
pub use stored::{EntryEnd, StoredState, read_journal_entry, read_message};
