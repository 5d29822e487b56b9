//! How a record says which schema it was written with.

use crate::format::token::uuid;
use std::fmt;

/// What single-object encoding begins with.
pub const SINGLE_OBJECT: [u8; 2] = [0xc3, 0x01];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum SchemaId {
    Number(u32),
    Guid([u8; 16]),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            SchemaId::Number(number) => write!(f, "{number}"),
            SchemaId::Guid(bytes) => f.write_str(&uuid(bytes)),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Side {
    Key,
    Payload,
}

impl Side {
    /// The header that holds the id, if the bytes have no prefix.
    pub fn header(self) -> &'static str {
        match self {
            Side::Key => "__key_schema_id",
            Side::Payload => "__value_schema_id",
        }
    }
}

/// Where a registry keeps the schemas of a topic's keys or values, under Confluent's default naming.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Subject {
    pub topic: String,
    pub side: Side,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, if self.side == Side::Key { "key" } else { "value" })
    }
}

impl SchemaId {
    /// With what follows it, which for Protobuf says which message it is.
    pub fn from_header(value: &[u8]) -> Option<(Self, &[u8])> {
        match value.split_first()? {
            (0, id) => id.split_first_chunk().map(|(id, rest)| (Self::Number(u32::from_be_bytes(*id)), rest)),
            (1, guid) => guid.split_first_chunk().map(|(guid, rest)| (Self::Guid(*guid), rest)),
            _ => None,
        }
    }
}

/// The id, and what follows it.
#[inline]
pub fn confluent_prefix(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    let ([0, id @ ..], rest) = bytes.split_first_chunk::<5>()? else { return None };
    Some((SchemaId::Number(u32::from_be_bytes(*id)), rest))
}
