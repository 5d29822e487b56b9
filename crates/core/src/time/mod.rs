//! When phases close: watermarks, idleness, and the records that wait in open phases.
//!
//! The promise: unless a partition is taken for idle, a record's phase follows from its own partition alone,
//! and no phase runs before every partition has closed it.

pub mod closing;
mod idleness;
mod open;
pub mod partitions;
mod watermark;

pub use idleness::IdlenessDetector;
pub use open::{OPEN_RECORDS_BUDGET, OpenPhases};
pub use watermark::PartitionWatermark;
