//! Where a command gets Avro schemas: the files that the topology names, and the registry of its settings.

use super::common::{self, Failure};
use super::settings::Layers;
use crate::codec::avro::Schema;
use crate::kafka::{Catalogue, Registry};
use crate::topology::{Format, Framing, Topology};
use base64::prelude::{BASE64_STANDARD, Engine};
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

/// Splits off the credentials, which a message must never show.
fn split_url(url: &str) -> Result<(String, Option<String>), &'static str> {
    let (scheme, rest) = url
        .split_once("://")
        .filter(|(scheme, _)| matches!(*scheme, "http" | "https"))
        .ok_or("it must begin with http:// or https://")?;
    let (credentials, rest) =
        rest.rsplit_once('@').map_or((None, rest), |(credentials, rest)| (Some(credentials), rest));
    let url = format!("{scheme}://{}", rest.trim_end_matches('/'));
    url.parse::<ureq::http::Uri>()
        .ok()
        .filter(|uri| uri.query().is_none())
        .ok_or("it is not the URL of one registry")?;
    Ok((url, credentials.map(|text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into())))
}

pub fn registry(layers: &Layers) -> Result<Option<Registry>, Failure> {
    let Some((url, in_url)) = layers.get("schema_registry", split_url)? else { return Ok(None) };
    let password = layers.secret("schema_registry_password")?.unwrap_or_default();
    let basic = layers.text("schema_registry_user").map(|user| format!("{user}:{password}")).or(in_url);
    let authorization = match (basic, layers.secret("schema_registry_token")?) {
        (Some(_), Some(_)) => {
            return Err(Failure::Usage("the schema registry has both a user and a token; give one".into()));
        }
        (Some(basic), None) => Some(format!("Basic {}", BASE64_STANDARD.encode(basic))),
        (None, Some(token)) if !token.bytes().all(|byte| byte.is_ascii_graphic()) => {
            return Err(Failure::Usage(
                "the schema registry's token has a space, or a character that is not ASCII".into(),
            ));
        }
        (None, token) => token.map(|token| format!("Bearer {token}")),
    };
    let authorities =
        layers.text("schema_registry_ca_file").map(|path| common::read_text(Path::new(&path))).transpose()?;
    Registry::new(url, authorization, authorities.as_deref()).map(Some).map_err(Failure::Usage)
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
