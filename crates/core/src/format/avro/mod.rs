//! Avro: writer schemas, plans that read a few paths of a datum and skip the rest, and sinks' records.

mod canonical;
mod datum;
mod node;
mod plan;
mod schema;
#[cfg(test)]
mod tests;
mod write;

pub use datum::Datum;
pub(super) use node::Node;
pub(super) use plan::ReadPlan;
pub use schema::Schema;
pub use write::AvroEncoder;
