//! How a record says which schema it was written with.

use super::datum::hex;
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
            SchemaId::Guid(bytes) => {
                f.write_str(&[0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex(&bytes[group])).join("-"))
            }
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
    pub fn from_header(value: &[u8]) -> Option<Self> {
        match value.split_first()? {
            (0, id) => Some(Self::Number(u32::from_be_bytes(*id.first_chunk()?))),
            (1, guid) => Some(Self::Guid(*guid.first_chunk()?)),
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
