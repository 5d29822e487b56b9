//! A schema registry with Confluent's REST API, and the schemas that a topology names by file.

mod client;
mod lookup;

pub use client::RegistryServer;
pub use lookup::Registry;

use super::client::{Flag, Halt};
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
    /// For a task, whose waits end when `stop` is raised.
    pub fn until(&self, stop: &Flag) -> Arc<dyn Schemas> {
        Arc::new(Waiting(self.clone(), stop.clone()))
    }

    /// Registers the sinks' schemas, and returns encoders that name them.
    pub fn encoders(&self, topology: &Topology, stop: &Flag) -> Result<Encoders, Halt> {
        Encoders::for_kafka(topology, |sink, side, schema| self.prefix(sink, side, schema, stop))
    }

    /// The bytes that come before each datum of a sink.
    fn prefix(&self, sink: &Sink, side: Side, schema: &str, stop: &Flag) -> Result<Vec<u8>, Halt> {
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

struct Waiting(Catalogue, Flag);

impl Schemas for Waiting {
    fn registered(&self, id: SchemaId, subject: &Subject) -> Option<Lookup> {
        Some(self.0.registry.as_ref()?.find(id, subject, &self.1).unwrap_or_else(|halt| match halt {
            Halt::Stopped => Lookup::Unavailable("stopped while waiting for the schema registry".into()),
            Halt::Failed(error) => Lookup::Unavailable(format!("{error:#}")),
        }))
    }

    fn local(&self, path: &str) -> Option<Arc<Schema>> {
        self.0.files.get(path).cloned()
    }
}
