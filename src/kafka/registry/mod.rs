//! A schema registry with Confluent's REST API, and the schemas that a topology names by file.

mod client;
mod lookup;

pub use client::RegistryServer;
pub use lookup::Registry;

use super::client::{CancelToken, RunError};
use anyhow::Context;
use inphase_core::format::avro::{Lookup, SINGLE_OBJECT, Schema, SchemaId, Schemas, Side, Subject};
use inphase_core::lang::topology::{Framing, Sink, Topology};
use inphase_core::task::Encoders;
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Clone, Default)]
pub struct Catalogue {
    pub registry: Option<Arc<Registry>>,
    /// By the path that the topology gives.
    pub files: HashMap<String, Arc<Schema>>,
}

impl Catalogue {
    /// For a task, whose waits end when `stop` is cancelled.
    pub fn until(&self, stop: &CancelToken) -> Arc<dyn Schemas> {
        Arc::new(Waiting(self.clone(), stop.clone()))
    }

    /// Registers the sinks' schemas, and returns encoders that name them.
    pub fn encoders(&self, topology: &Topology, stop: &CancelToken) -> Result<Encoders, RunError> {
        Encoders::for_kafka(topology, |sink, side, schema| self.prefix(sink, side, schema, stop))
    }

    /// The bytes that come before each datum of a sink.
    fn prefix(&self, sink: &Sink, side: Side, schema: &str, stop: &CancelToken) -> Result<Vec<u8>, RunError> {
        Ok(match sink.framing {
            Framing::Bare => Vec::new(),
            Framing::SingleObject => {
                let print = Schema::parse_with_fingerprint(schema).ok().and_then(|schema| schema.fingerprint);
                [&SINGLE_OBJECT, &print.with_context(|| format!("sink `{}` has no valid Avro schema", sink.name))?[..]]
                    .concat()
            }
            Framing::Registry => {
                let registry =
                    self.registry.as_ref().with_context(|| format!("sink `{}` needs --schema-registry", sink.name))?;
                let subject = Subject { topic: sink.topic.clone(), side };
                [&[0], &registry.register(&subject, schema, stop)?.to_be_bytes()[..]].concat()
            }
        })
    }
}

struct Waiting(Catalogue, CancelToken);

impl Schemas for Waiting {
    fn registered(&self, id: SchemaId, subject: &Subject) -> Option<Lookup> {
        Some(self.0.registry.as_ref()?.find(id, subject, &self.1).unwrap_or_else(|error| match error {
            RunError::Stopped => Lookup::Unavailable("stopped while waiting for the schema registry".into()),
            RunError::Failed(error) => Lookup::Unavailable(format!("{error:#}")),
        }))
    }

    fn local(&self, path: &str) -> Option<Arc<Schema>> {
        self.0.files.get(path).cloned()
    }
}
