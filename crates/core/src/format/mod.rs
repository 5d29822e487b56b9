//! Bytes to typed fields, and sink rows to bytes.
//!
//! Each format finds the `Token` at each of a source's paths. Most records take a format's flat scanner, which makes one
//! pass. Those with arrays to open, elements to select or JSON inside text take `walk`, which is the same for all.

pub mod avro;
mod binary;
mod connect;
mod cursor;
mod decode;
mod document;
mod explain;
mod json;
mod key;
mod lines;
pub mod protobuf;
mod raw;
mod resemblance;
pub mod sample;
pub mod schemas;
#[cfg(test)]
mod tests;
mod token;
mod walk;
mod wanted;

pub use binary::BinaryEncoder;
pub use decode::{Circumstances, DecodeStatus, Decoded, Decoder, MAX_RECORD_BYTES, NO_TIME};
pub use explain::{Cause, Presence};
pub use json::encode::{SinkEncoder, json_list, push_json_text};
pub use key::plain_key;
pub use raw::{Encoding, Header, OwnedRecord, OwnedRecords, Raw, RawRecords};
pub use resemblance::resembled_format;
pub use walk::MAX_ELEMENTS;

/// What is wrong with a record's bytes. It follows a colon.
pub type Flaw = &'static str;
