//! Messages of the versions 0 and 1, which a topic has if it was written before Kafka 0.11 or is set to that format.
//! They are rare, so they are simply rewritten as a batch of version 2.

use super::header::{CODEC, HAS_APPEND_TIME, Header, Stored};
use super::records::{self, NO_TIMESTAMP, OpenBatch};
use super::{BatchFault, codec};
use crate::data::Offset;
use crate::format::Raw;
use bytes::Bytes;

const BAD_MESSAGE: BatchFault = BatchFault::Malformed("a message does not match its lengths");
const ATTRIBUTES_AT: usize = 17;

/// Its attributes, and the rest.
fn parse(stored: Stored<'_>) -> Option<(u8, Raw<'_>)> {
    let (&attributes, mut rest) = stored.bytes[ATTRIBUTES_AT..].split_first()?;
    let timestamp = match stored.version {
        0 => None,
        1 => Some(i64::from_be_bytes(*rest.split_off(..8)?.first_chunk()?)),
        _ => return None,
    };
    let mut sized = || match usize::try_from(i32::from_be_bytes(*rest.split_off(..4)?.first_chunk()?)) {
        Ok(len) => rest.split_off(..len).map(Some),
        Err(_) => Some(None),
    };
    Some((attributes, Raw { offset: stored.next_offset - 1, timestamp, key: sized()?, payload: sized()? }))
}

pub(super) fn open(stored: Stored<'_>, max_bytes: usize) -> Result<OpenBatch, BatchFault> {
    let (attributes, outer) = parse(stored).ok_or(BAD_MESSAGE)?;
    let unpacked;
    let messages = if attributes & CODEC == 0 {
        vec![outer]
    } else {
        let packed = Bytes::copy_from_slice(outer.payload.ok_or(BAD_MESSAGE)?);
        unpacked = codec::unpack(attributes & CODEC, packed, max_bytes)?;
        inner_messages(&unpacked, outer.offset)?
    };
    let header = Header {
        base_offset: Offset::ZERO,
        next_offset: stored.next_offset,
        attributes: attributes & HAS_APPEND_TIME,
        base_timestamp: 0,
        max_timestamp: outer.timestamp.unwrap_or(NO_TIMESTAMP),
        producer: -1,
        count: messages.len() as i32,
    };
    let mut bytes = Vec::new();
    for message in messages {
        records::write(&mut bytes, message);
    }
    Ok(OpenBatch::new(&header, bytes.into()))
}

/// The outer message has the offset of the last. In version 1, their own offsets count from some other start.
fn inner_messages(mut bytes: &[u8], last_offset: Offset) -> Result<Vec<Raw<'_>>, BatchFault> {
    let mut messages = Vec::new();
    while !bytes.is_empty() {
        let stored = Stored::first_of(bytes)?.ok_or(BAD_MESSAGE)?;
        messages.push(parse(stored).ok_or(BAD_MESSAGE)?.1);
        bytes = &bytes[stored.bytes.len()..];
    }
    let shift = messages.last().map_or(0, |last| last_offset.0 - last.offset.0);
    for message in &mut messages {
        message.offset = message.offset + shift;
    }
    Ok(messages)
}
