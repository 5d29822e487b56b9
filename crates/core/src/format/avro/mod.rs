//! Avro: writer schemas, plans that read a few paths of a datum and skip the rest, the framings that say which
//! schema a datum has, and sinks' records.

mod canonical;
mod datum;
mod framing;
mod plan;
mod scanner;
mod schema;
mod schemas;
#[cfg(test)]
mod tests;
mod write;

pub use datum::Datum;
pub use framing::{SINGLE_OBJECT, SchemaId, Side, Subject, confluent_prefix};
pub use scanner::{Plans, ScanError, Scanner};
pub use schema::Schema;
pub use schemas::{Lookup, SchemaRef, Schemas};
pub use write::AvroEncoder;
