//! The schemas that decoding knows of.
//!
//! Decoding never waits for a registry. If a record names a schema that is not here, its batch is not taken, and the
//! driver is told which schemas to `add` before it offers the batch again.

mod framing;
mod scanner;

pub use framing::{SINGLE_OBJECT, SchemaId, Side, Subject, confluent_prefix};
pub(super) use scanner::{Plans, ScanError, Scanner, Value};

use super::{avro, protobuf};
use crate::lang::topology::{Format, SchemaFile};
use parking_lot::RwLock;
use std::collections::HashMap;
use std::sync::Arc;

/// Names a schema in a registry. An id means something only within its subject's context.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct SchemaRef {
    pub id: SchemaId,
    pub subject: Subject,
}

#[derive(Debug, Clone)]
pub enum Schema {
    Avro(Arc<avro::Schema>),
    /// With the message of those records that name none.
    Protobuf(Arc<protobuf::Schema>, protobuf::MessageId),
}

impl Schema {
    pub fn format(&self) -> Format {
        if let Schema::Avro(_) = self { Format::Avro } else { Format::Protobuf }
    }
}

pub type SchemaFiles = HashMap<SchemaFile, Schema>;

/// What a registry has answered for a `SchemaRef`.
#[derive(Debug, Clone)]
pub enum Lookup {
    Schema(Schema),
    /// It is a JSON Schema, so the bytes are JSON.
    Json,
    /// Why its records are dead letters.
    Unusable(String),
}

/// The default has none, and no registry. That suits files, which say themselves what they hold.
#[derive(Default)]
pub struct Schemas {
    files: SchemaFiles,
    has_registry: bool,
    registered: RwLock<HashMap<SchemaRef, Lookup>>,
}

impl Schemas {
    pub fn new(files: SchemaFiles, has_registry: bool) -> Self {
        Self { files, has_registry, registered: RwLock::default() }
    }

    /// With the same files, and nothing yet from the registry.
    pub fn copy(&self) -> Self {
        Self::new(self.files.clone(), self.has_registry)
    }

    pub fn has_registry(&self) -> bool {
        self.has_registry
    }

    pub fn file(&self, file: &SchemaFile) -> Option<Schema> {
        self.files.get(file).cloned()
    }

    pub fn registered(&self, reference: &SchemaRef) -> Option<Lookup> {
        self.registered.read().get(reference).cloned()
    }

    pub fn add(&self, reference: SchemaRef, lookup: Lookup) {
        self.registered.write().insert(reference, lookup);
    }

    /// So that they are asked for again. An id may be registered later, and other bytes can seem to name any.
    pub fn forget_unusable(&self) {
        self.registered.write().retain(|_, lookup| !matches!(lookup, Lookup::Unusable(_)));
    }
}
