//! When phases close: watermarks, idleness, and the records that wait in open phases.
//!
//! The promise: unless a partition is taken for idle, a record's phase follows from its own partition alone,
//! and no phase runs before every partition has closed it.

mod lane;
mod open;
mod quiet;

pub use lane::Lane;
pub use open::OpenPhases;
pub use quiet::Quiet;
