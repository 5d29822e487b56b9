//! A schema registry with Confluent's REST API, and the schemas that a topology names by file.

use super::client::{Flag, Halt, Throttle};
use crate::codec::avro::{Lookup, SINGLE_OBJECT, Schema, SchemaId, Schemas, Side};
use crate::http::{self, escaped};
use crate::topology::{Framing, Sink};
use anyhow::{Context, anyhow};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(5);
/// An id that is unknown may be registered later, as when a registry is restored from a backup.
const UNKNOWN_FOR: Duration = Duration::from_secs(30);
const MOST_REFERENCES: usize = 1000;
/// The registry's own code for an id that it does not have. A bare 404 may be from anything.
const SCHEMA_NOT_FOUND: u64 = 40403;
/// Its subject, or its version.
const REFERENCE_NOT_FOUND: [u64; 2] = [40401, 40402];

pub struct Registry {
    /// Without any credentials, so that it can be shown.
    url: String,
    client: http::Client,
    known: Mutex<HashMap<SchemaId, (Lookup, Instant)>>,
}

fn complaint(status: u16, answer: &Value) -> String {
    http::complaint(status, answer["message"].as_str().unwrap_or_default())
}

impl Registry {
    /// `authorization` is that header's value, and `authorities` are certificates in PEM to trust instead of the system's.
    pub fn new(url: String, authorization: Option<String>, authorities: Option<&str>) -> Result<Self, String> {
        let client = http::Client::new(TIMEOUT, authorization, authorities)
            .map_err(|why| format!("the schema registry's CA file {why}"))?;
        Ok(Self { url, client, known: Mutex::default() })
    }

    fn call(&self, path: &str, body: Option<&Value>) -> Result<(u16, Value), ureq::Error> {
        let body = body.map(Value::to_string);
        let body = body.as_ref().map(|text| ("application/vnd.schemaregistry.v1+json", text.as_bytes()));
        let (status, answer) = self.client.call(&format!("{}{path}", self.url), body)?;
        Ok((status, serde_json::from_slice(&answer).unwrap_or_default()))
    }

    /// Waits for as long as the registry is down.
    fn ask(&self, path: &str, body: Option<&Value>, stop: &Flag) -> Result<(u16, Value), Halt> {
        let (mut warnings, url) = (Throttle::default(), &self.url);
        while !stop.is_raised() {
            let trouble = match self.call(path, body) {
                Ok((status @ (401 | 403), _)) => {
                    return Err(anyhow!(
                        "the schema registry at {url} refused this instance's credentials (HTTP {status})"
                    )
                    .into());
                }
                Ok((status, answer)) if http::is_passing(status) => complaint(status, &answer),
                Ok(answer) => return Ok(answer),
                Err(error) if http::is_distrust(&error) => {
                    return Err(anyhow!(
                        "the schema registry at {url} is not trusted (see `schema_registry_ca_file`): {error}"
                    )
                    .into());
                }
                Err(error) => error.to_string(),
            };
            if warnings.is_open() {
                tracing::warn!("waiting for the schema registry at {url}, and reading nothing meanwhile: {trouble}");
            }
            std::thread::sleep(Duration::from_millis(250));
        }
        Err(Halt::Stopped)
    }

    fn find(&self, id: SchemaId, stop: &Flag) -> Result<Lookup, Halt> {
        let is_fresh =
            |(lookup, at): &&(Lookup, Instant)| !matches!(lookup, Lookup::Unusable(_)) || at.elapsed() < UNKNOWN_FOR;
        if let Some((lookup, _)) = self.known.lock().get(&id).filter(is_fresh) {
            return Ok(lookup.clone());
        }
        let lookup = self.fetch(id, stop)?;
        let mut known = self.known.lock();
        // Bytes that are not Avro at all can name any number of ids.
        if known.len().is_power_of_two() {
            known.retain(|_, entry| is_fresh(&&*entry));
        }
        known.insert(id, (lookup.clone(), Instant::now()));
        Ok(lookup)
    }

    fn fetch(&self, id: SchemaId, stop: &Flag) -> Result<Lookup, Halt> {
        let unknown = || Lookup::Unusable("which the registry does not have".into());
        let path = match id {
            // Its ids are Java's ints.
            SchemaId::Number(number) if i32::try_from(number).is_err() => return Ok(unknown()),
            SchemaId::Number(_) => format!("/schemas/ids/{id}"),
            SchemaId::Guid(_) => format!("/schemas/guids/{id}"),
        };
        let (status, answer) = self.ask(&path, None, stop)?;
        if answer["error_code"] == SCHEMA_NOT_FOUND {
            return Ok(unknown());
        }
        let text = answer["schema"].as_str().filter(|_| status == 200);
        let text = text.ok_or_else(|| self.stranger(&path, status, &answer))?;
        Ok(match answer["schemaType"].as_str().unwrap_or("AVRO") {
            "AVRO" => {
                let mut references = Vec::new();
                self.fetch_references(&answer, &mut Vec::new(), &mut references, stop)?;
                Schema::parse(text, &references).map_or_else(
                    |why| Lookup::Unusable(format!("which is not Avro: {why}")),
                    |schema| Lookup::Avro(schema.into()),
                )
            }
            "JSON" => Lookup::Json,
            "PROTOBUF" => Lookup::Unusable("which is Protobuf, and that is not read".into()),
            other => Lookup::Unusable(format!("which is of the unknown type {other:?}")),
        })
    }

    fn stranger(&self, path: &str, status: u16, answer: &Value) -> anyhow::Error {
        anyhow::anyhow!("{}{path} does not answer as a schema registry: {}", self.url, complaint(status, answer))
    }

    /// Adds each schema that one refers to, after those that it refers to itself.
    fn fetch_references(
        &self,
        schema: &Value,
        seen: &mut Vec<String>,
        texts: &mut Vec<String>,
        stop: &Flag,
    ) -> Result<(), Halt> {
        for reference in schema["references"].as_array().into_iter().flatten() {
            let (subject, version) = (reference["subject"].as_str().unwrap_or_default(), reference["version"].as_i64());
            let path = format!("/subjects/{}/versions/{}?deleted=true", escaped(subject), version.unwrap_or(-1));
            if seen.len() < MOST_REFERENCES && !seen.contains(&path) {
                let (status, answer) = self.ask(&path, None, stop)?;
                // Only the registry's own word that it is gone may turn records into dead letters.
                if !answer["schema"].is_string()
                    && !REFERENCE_NOT_FOUND.iter().any(|code| answer["error_code"] == *code)
                {
                    return Err(self.stranger(&path, status, &answer).into());
                }
                seen.push(path);
                self.fetch_references(&answer, seen, texts, stop)?;
                texts.extend(answer["schema"].as_str().map(String::from));
            }
        }
        Ok(())
    }

    /// Looks first, so that a schema that was registered in advance needs no right to write.
    fn register(&self, subject: &str, schema: &str, stop: &Flag) -> Result<u32, Halt> {
        let (path, body) = (format!("/subjects/{}", escaped(subject)), json!({"schema": schema}));
        let id = |answer: &Value| answer["id"].as_u64().and_then(|id| id.try_into().ok());
        if let Some(id) = id(&self.ask(&path, Some(&body), stop)?.1) {
            return Ok(id);
        }
        let (status, answer) = self.ask(&format!("{path}/versions"), Some(&body), stop)?;
        let refusal = || {
            format!(
                "the schema registry at {} refused the schema for `{subject}`: {}",
                self.url,
                complaint(status, &answer)
            )
        };
        Ok(id(&answer).with_context(refusal)?)
    }
}

#[derive(Clone, Default)]
pub struct Catalogue {
    pub registry: Option<Arc<Registry>>,
    /// By the path that the topology gives.
    pub files: HashMap<String, Arc<Schema>>,
}

impl Catalogue {
    /// For a task, whose waits end when `stop` is raised.
    pub fn until(&self, stop: &Flag) -> Arc<dyn Schemas> {
        Arc::new((self.clone(), stop.clone()))
    }

    /// The bytes that come before each datum of a sink.
    pub fn prefix(&self, sink: &Sink, side: Side, schema: &str, stop: &Flag) -> Result<Vec<u8>, Halt> {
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
                let subject = format!("{}-{}", sink.topic, if side == Side::Key { "key" } else { "value" });
                [&[0], &registry.register(&subject, schema, stop)?.to_be_bytes()[..]].concat()
            }
        })
    }
}

impl Schemas for (Catalogue, Flag) {
    fn registered(&self, id: SchemaId) -> Option<Lookup> {
        Some(self.0.registry.as_ref()?.find(id, &self.1).unwrap_or_else(|halt| match halt {
            Halt::Stopped => Lookup::Unavailable("stopped while waiting for the schema registry".into()),
            Halt::Failed(error) => Lookup::Unavailable(format!("{error:#}")),
        }))
    }

    fn local(&self, path: &str) -> Option<Arc<Schema>> {
        self.0.files.get(path).cloned()
    }
}
