//! How a record says which schema it was written with, and who is asked for that schema.

use super::Schema;
use super::datum::hex;
use std::fmt;
use std::sync::Arc;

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

#[derive(Debug, Clone)]
pub enum Lookup {
    Avro(Arc<Schema>),
    /// It is a JSON Schema, so the bytes are JSON.
    Json,
    /// Why its records are dead letters.
    Unusable(String),
    /// Why no answer can be had. That says nothing of the record, so it must be read again later.
    Unavailable(String),
}

/// A driver's knowledge of schemas. It may wait as long as it likes.
pub trait Schemas: Send + Sync {
    /// `None` if there is no registry.
    fn registered(&self, id: SchemaId, subject: &Subject) -> Option<Lookup>;
    /// The one in a file that the topology names.
    fn local(&self, path: &str) -> Option<Arc<Schema>>;
}

/// For input that is only files, which say themselves what they hold.
pub struct NoSchemas;

impl Schemas for NoSchemas {
    fn registered(&self, _: SchemaId, _: &Subject) -> Option<Lookup> {
        None
    }

    fn local(&self, _: &str) -> Option<Arc<Schema>> {
        None
    }
}
