//! Where a command gets Avro schemas: the files that the topology names, and the registry of its settings.

use super::layers::Layers;
use crate::cli::common;
use crate::cli::common::Failure;
use crate::http;
use crate::registry::{Registry, RegistryServer};
use inphase_core::format::avro::Schema;
use inphase_core::lang::topology::{Format, Framing, Topology};
use inphase_kafka::{Catalogue, SchemaRegistry};
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

/// `path` is the topology's.
pub fn files(topology: &Topology, path: &Path) -> Result<HashMap<String, Arc<Schema>>, Failure> {
    let load = |name: &String| {
        let file = path.parent().unwrap_or(path).join(name);
        let schema = Schema::parse_with_fingerprint(&common::read_text(&file)?);
        let schema =
            schema.map_err(|why| Failure::Usage(format!("{} is not an Avro schema: {why}", file.display())))?;
        Ok((name.clone(), Arc::new(schema)))
    };
    topology.sources.iter().flat_map(|source| source.schema.iter().chain(&source.key_schema)).map(load).collect()
}

pub fn registry(layers: &Layers) -> Result<Option<Arc<dyn SchemaRegistry>>, Failure> {
    let Some(urls) = layers.get("schema_registry", http::split_base_urls)? else { return Ok(None) };
    let server = |(url, in_url)| Ok(RegistryServer { url, authorization: authorization(layers, in_url)? });
    let servers = urls.into_iter().map(server).collect::<Result<_, Failure>>()?;
    let authorities =
        layers.text("schema_registry_ca_file").map(|path| common::read_text(Path::new(&path))).transpose()?;
    Ok(Some(Arc::new(Registry::new(servers, authorities.as_deref()).map_err(Failure::Usage)?)))
}

/// The `Authorization` header for one of the registry's servers. `in_url` is the `user:password` that its URL had.
fn authorization(layers: &Layers, in_url: Option<String>) -> Result<Option<String>, Failure> {
    let password = layers.secret("schema_registry_password")?.unwrap_or_default();
    let user = layers.text("schema_registry_user").or(in_url.clone().filter(|user| !user.contains(':')));
    let basic = user.map(|user| format!("{user}:{password}")).or(in_url);
    match (basic, layers.secret("schema_registry_token")?) {
        (Some(_), Some(_)) => Err(Failure::Usage("the schema registry has both a user and a token; give one".into())),
        (Some(basic), None) => Ok(Some(http::basic(&basic))),
        (None, token) => (token.as_deref().map(http::bearer).transpose())
            .map_err(|why| Failure::Usage(format!("the schema registry's token {why}"))),
    }
}

pub fn require_registry(catalogue: &Catalogue, topology: &Topology, writes: bool) -> Result<(), Failure> {
    let sources = topology.sources.iter().filter(|source| source.format == Format::Avro && source.schema.is_none());
    let sinks =
        topology.sinks.iter().filter(|sink| writes && sink.format == Format::Avro && sink.framing == Framing::Registry);
    let sources = sources
        .map(|source| format!("source `{}` is Avro, so it needs --schema-registry, or a `schema` file", source.name));
    let sinks =
        sinks.map(|sink| format!("sink `{}` is Avro, so it needs --schema-registry, or another `framing`", sink.name));
    sources.chain(sinks).find(|_| catalogue.registry.is_none()).map_or(Ok(()), |fault| Err(Failure::Usage(fault)))
}
