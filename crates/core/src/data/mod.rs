//! What every other module speaks of: values, keys, batches of records, and time.

pub mod amount;
mod batch;
pub mod duration;
mod id;
pub mod key;
mod nanos;
mod offset;
mod phase;
pub mod short;
mod value;

pub use batch::{Batch, BatchSlice, PhasedBatch};
pub use id::Id;
pub use nanos::Nanos;
pub use offset::Offset;
pub use phase::{Phase, PhaseLength};
pub(crate) use value::each_type;
pub use value::{Array, Cell, Text, Truth, Type, Value, finite};
