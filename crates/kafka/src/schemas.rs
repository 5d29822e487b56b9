//! Where schemas come from: a registry, and the files that a topology names.

use anyhow::Context;
use inphase_core::format::avro::Schema;
use inphase_core::format::schemas::{Lookup, SINGLE_OBJECT, SchemaFiles, SchemaRef, Schemas, Side, Subject};
use inphase_core::instance::{CancelToken, RunError};
use inphase_core::lang::topology::{Format, Framing, Sink, Topology};
use inphase_core::task::Encoders;
use std::sync::Arc;

/// Each call waits for as long as the registry is down, or until `stop` is cancelled.
pub trait SchemaRegistry: Send + Sync {
    /// Fails only if the setup is at fault. For a bad id it gives `Lookup::Unusable`.
    fn find(&self, reference: &SchemaRef, stop: &CancelToken) -> Result<Lookup, RunError>;
    /// Returns the schema's id. It asks the registry only the first time.
    fn register(&self, subject: &Subject, schema: (Format, &str), stop: &CancelToken) -> Result<u32, RunError>;
    /// Fails if the URL is no registry's, or if the certificate or the login is refused.
    fn check_login(&self, topic: &str, stop: &CancelToken) -> Result<(), RunError>;
    /// Whether some call is waiting because the registry is down.
    fn is_awaited(&self) -> bool;
}

#[derive(Clone, Default)]
pub struct Catalogue {
    pub registry: Option<Arc<dyn SchemaRegistry>>,
    pub files: SchemaFiles,
}

impl Catalogue {
    /// What decoding starts with: the files, and nothing yet from the registry.
    pub fn unresolved(&self) -> Schemas {
        Schemas::new(self.files.clone(), self.registry.is_some())
    }

    /// Asks the registry for each of these that `schemas` lacks, and adds its answer.
    pub fn resolve(&self, references: Vec<SchemaRef>, schemas: &Schemas, stop: &CancelToken) -> Result<(), RunError> {
        let Some(registry) = &self.registry else { return Ok(()) };
        for reference in references {
            if schemas.registered(&reference).is_none() {
                let lookup = registry.find(&reference, stop)?;
                schemas.add(reference, lookup);
            }
        }
        Ok(())
    }

    /// Registers the sinks' schemas, and returns encoders that name them.
    pub(crate) fn encoders(&self, topology: &Topology, stop: &CancelToken) -> Result<Encoders, RunError> {
        Encoders::for_kafka(topology, |sink, side, schema| self.prefix(sink, side, schema, stop))
    }

    /// The bytes that come before each datum of a sink.
    fn prefix(&self, sink: &Sink, side: Side, schema: &str, stop: &CancelToken) -> Result<Vec<u8>, RunError> {
        Ok(match sink.framing {
            Framing::Bare => Vec::new(),
            Framing::SingleObject => {
                let print =
                    Schema::parse_with_fingerprint(schema).ok().and_then(|schema| schema.fingerprints.first().copied());
                let print = print.with_context(|| format!("sink `{}` has no valid Avro schema", sink.name))?;
                [&SINGLE_OBJECT, &print[..]].concat()
            }
            Framing::Registry => {
                let registry =
                    self.registry.as_ref().with_context(|| format!("sink `{}` needs --schema-registry", sink.name))?;
                let subject = Subject { topic: sink.topic.clone(), side };
                let id = registry.register(&subject, (sink.format, schema), stop)?;
                // It stands for the first message of the schema.
                let indexes: &[u8] = if sink.format == Format::Protobuf { &[0] } else { &[] };
                [&[0], &id.to_be_bytes()[..], indexes].concat()
            }
        })
    }
}
