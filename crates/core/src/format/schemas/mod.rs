//! The schemas that decoding knows of.
//!
//! Decoding never waits for a registry. If a record names a schema that is not here, its batch is not taken, and the
//! driver is told which schemas to `add` before it offers the batch again.

use super::{Schema, SchemaId, Subject};
use parking_lot::RwLock;
use std::collections::HashMap;
use std::sync::Arc;

/// Names a schema in a registry. An id means something only within its subject's context.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct SchemaRef {
    pub id: SchemaId,
    pub subject: Subject,
}

/// What a registry has answered for a `SchemaRef`.
#[derive(Debug, Clone)]
pub enum Lookup {
    Avro(Arc<Schema>),
    /// It is a JSON Schema, so the bytes are JSON.
    Json,
    /// Why its records are dead letters.
    Unusable(String),
}

/// The default has none, and no registry. That suits files, which say themselves what they hold.
#[derive(Default)]
pub struct Schemas {
    /// By the path that the topology gives.
    files: HashMap<String, Arc<Schema>>,
    has_registry: bool,
    registered: RwLock<HashMap<SchemaRef, Lookup>>,
}

impl Schemas {
    pub fn new(files: HashMap<String, Arc<Schema>>, has_registry: bool) -> Self {
        Self { files, has_registry, registered: RwLock::default() }
    }

    /// With the same files, and nothing yet from the registry.
    pub fn copy(&self) -> Self {
        Self::new(self.files.clone(), self.has_registry)
    }

    pub fn has_registry(&self) -> bool {
        self.has_registry
    }

    pub fn file(&self, path: &str) -> Option<Arc<Schema>> {
        self.files.get(path).cloned()
    }

    pub fn registered(&self, reference: &SchemaRef) -> Option<Lookup> {
        self.registered.read().get(reference).cloned()
    }

    pub fn add(&self, reference: SchemaRef, lookup: Lookup) {
        self.registered.write().insert(reference, lookup);
    }

    /// So that they are asked for again. An id may be registered later, and bytes that are not Avro can name any number.
    pub fn forget_unusable(&self) {
        self.registered.write().retain(|_, lookup| !matches!(lookup, Lookup::Unusable(_)));
    }
}
