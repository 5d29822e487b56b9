//! The stored format: what tasks keep in the state topic and send each other.
//! docs/internals/stored-format.md describes it.
//!
//! Every type that is serialised here or in `time/`, and the state of every function in the engine, is part of it.

mod batch;
mod bytes;
mod chunks;
mod digest;
mod format_1;
mod history;
mod journal;
mod journal_tail;
mod log;
mod progress;
mod record;
mod snapshot;
mod stored;
mod upload;

pub use bytes::{Corrupt, Reader, put, put_signed, put_unsigned};
pub use digest::OutputDigest;
pub use history::{Base, CorrectionProgress, EntryOutline, History, Rewind, SnapshotPlace, Withdrawn};
pub use journal::{Entry, EntryWriter, OVERDUE};
pub use journal_tail::{Appended, JournalTail};
pub use log::LogReader;
pub use progress::{
    Channel, CorrectionReport, CorrectionStep, Drain, ExchangeProgress, Idle, InputTime, Progress, ProgressReport,
    Reading, SourceOffset, TopicId,
};
pub use record::{FORMAT, Layout, MAX_PART_BYTES, Manifest, MessagePart, StateRecord, Tail};
pub use snapshot::{FIRST_VERSION, Section, SectionWriter, Sections, Snapshot, StateVersion, unknown_version};
pub use stored::{EntryEnd, StoredEntry, StoredState, read_journal_entry, read_message};
pub use upload::Upload;
