//! Bytes to typed fields, and sink rows to bytes.

pub mod avro;
mod decode;
mod document;
mod json;
mod raw;
pub mod survey;
mod token;

pub use decode::{Cause, DecodeStatus, Decoded, Decoder, MAX_RECORD_BYTES, NO_TIME};
pub use json::encode::{SinkEncoder, json_list, push_json_text};
pub use raw::{Encoding, Header, OwnedRecord, OwnedRecords, Raw, RawRecords};
