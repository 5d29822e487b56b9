//! Where a command gets schemas: the files that the topology names, and the registry of its settings.

use super::layers::Layers;
use crate::cli::common;
use crate::cli::common::Failure;
use crate::http;
use crate::registry::{Registry, RegistryServer};
use inphase_core::format::schemas::{Schema, SchemaFiles};
use inphase_core::format::{avro, protobuf};
use inphase_core::lang::topology::{Format, Framing, SchemaFile, Topology};
use inphase_kafka::{Catalogue, SchemaRegistry};
use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

/// `path` is the topology's.
pub fn files(topology: &Topology, path: &Path) -> Result<SchemaFiles, Failure> {
    let named = topology.sources.iter().flat_map(|source| source.schema.iter().chain(&source.key_schema));
    named.map(|file| Ok((file.clone(), load(file, path.parent().unwrap_or(path))?))).collect()
}

/// `folder` is the one that the file's path starts from.
pub fn load(named: &SchemaFile, folder: &Path) -> Result<Schema, Failure> {
    let file = folder.join(&named.path);
    let text = common::read_text(&file)?;
    if named.format == Format::Avro {
        let fault = |why| Failure::Usage(format!("{} is not an Avro schema: {why}", file.display()));
        return Ok(Schema::Avro(avro::Schema::parse_with_fingerprint(&text).map_err(fault)?.into()));
    }
    let mut imports = Vec::new();
    read_imports(&file, &text, &mut HashSet::new(), &mut imports)?;
    let fault = |why| Failure::Usage(format!("{}: {why}", file.display()));
    let schema = protobuf::Schema::parse(&text, &imports).map_err(fault)?;
    let message = schema.find_message(named.message.as_deref()).map_err(fault)?;
    Ok(Schema::Protobuf(schema.into(), message))
}

/// An import's name starts from the folder of the file that has it, or from one above that.
fn read_imports(file: &Path, text: &str, seen: &mut HashSet<String>, texts: &mut Vec<String>) -> Result<(), Failure> {
    let fault = |why| Failure::Usage(format!("{} is not a Protobuf schema: {why}", file.display()));
    for name in protobuf::Schema::imports(text).map_err(fault)? {
        if !seen.insert(name.clone()) {
            continue;
        }
        match std::path::absolute(file)?
            .ancestors()
            .skip(1)
            .map(|folder| folder.join(&name))
            .find(|path| path.is_file())
        {
            Some(found) => {
                let text = common::read_text(&found)?;
                read_imports(&found, &text, seen, texts)?;
                texts.push(text);
            }
            // Their usual types are built in.
            None if name.starts_with("google/") || name.starts_with("confluent/") => {}
            None => {
                let why =
                    format!("{} imports {name:?}, which is neither in its folder nor in one above", file.display());
                return Err(Failure::Usage(why));
            }
        }
    }
    Ok(())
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
    let mut needs = Vec::new();
    for source in &topology.sources {
        if source.format.has_schema() && source.schema.is_none() {
            needs.push((format!("source `{}` is {}", source.name, source.format.title()), "a `schema` file"));
        }
        if let Some(format) = source.key_format.format().filter(|_| source.key_schema.is_none()) {
            needs.push((format!("source `{}` has keys of {}", source.name, format.title()), "a `key_schema` file"));
        }
    }
    for sink in
        topology.sinks.iter().filter(|sink| writes && sink.format.has_schema() && sink.framing == Framing::Registry)
    {
        needs.push((format!("sink `{}` is {}", sink.name, sink.format.title()), "another `framing`"));
    }
    match needs.first().filter(|_| catalogue.registry.is_none()) {
        Some((what, other)) => Err(Failure::Usage(format!("{what}, so it needs --schema-registry, or {other}"))),
        None => Ok(()),
    }
}
