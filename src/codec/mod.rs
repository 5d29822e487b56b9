//! Bytes to typed fields, and sink rows to bytes.

mod decode;
mod encode;
mod json;
mod layout;
mod raw;
mod token;

pub use decode::{Decoded, Decoder, NO_TIME, Verdict};
pub use encode::{SinkEncoder, push_json_text};
pub use raw::{Header, OwnedRecord, OwnedRecords, Raw, RawRecords};
