//! When phases close, and which records are late.
//!
//! Two rules must not be confused. A partition's *watermark* follows from its records alone, and says which are late.
//! `replay` waits for it. How long a live run *waits* also follows from the clock and from the partition's habits, and
//! is a guess. Where it was too short, `task/correction/` puts that right.

pub mod closing;
mod front;
mod habits;
mod idleness;
mod open;
pub mod partitions;
mod reader;
mod timeline;
mod vote;
mod watermark;

pub use habits::Learnt;
pub use idleness::IdlenessDetector;
pub use open::{OPEN_RECORDS_BUDGET, OpenPhases};
pub use reader::{Reader, Wait, WaitCause};
pub use timeline::Timeline;
pub use watermark::{PartitionWatermark, TimesSeen};
