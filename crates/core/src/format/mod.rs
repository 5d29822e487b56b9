//! Bytes to typed fields, and sink rows to bytes.

pub mod avro;
mod decode;
mod document;
mod json;
mod raw;
pub mod survey;
mod token;

pub use decode::{Cause, Decoded, Decoder, MOST_RECORD_BYTES, NO_TIME, Verdict};
pub use json::encode::{SinkEncoder, push_json_text};
pub use raw::{Encoding, Header, OwnedRecord, OwnedRecords, Raw, RawRecords};
