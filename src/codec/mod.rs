//! Bytes to typed fields, and sink rows to bytes.

pub mod avro;
mod decode;
mod document;
mod encode;
mod json;
mod layout;
mod raw;
mod stencil;
pub mod survey;
mod token;

pub use decode::{Cause, Decoded, Decoder, MOST_RECORD_BYTES, NO_TIME, Verdict};
pub use encode::{SinkEncoder, push_json_text};
pub use raw::{Encoding, Header, OwnedRecord, OwnedRecords, Raw, RawRecords};
