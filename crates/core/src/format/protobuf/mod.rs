//! Protobuf: schemas from `.proto` text, plans that read a few paths of a message and skip the rest, and sinks' records.

mod node;
mod plan;
mod schema;
#[cfg(test)]
mod tests;
mod values;
mod wire;
mod write;

pub(super) use node::Node;
pub(super) use plan::ReadPlan;
pub use schema::{MessageId, Schema};
pub(super) use wire::is_message;
pub use write::ProtobufEncoder;
