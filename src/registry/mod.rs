//! A schema registry with Confluent's REST API: finds the schema that a record names, and registers those of sinks.
//!
//! When no schema comes back, either the record or the setup is at fault. A bad record must not stop the job, and a
//! bad setup must not turn a whole topic into dead letters. Registries do not agree on the answer for either, so a
//! second question, which no record has a say in, decides: does it still give a schema that it gave before, or else
//! what does it show of the topic's own subject?

mod client;

pub use client::RegistryServer;

use crate::http::escaped;
use anyhow::anyhow;
use client::{Answer, Client, INTERNAL_ERROR};
use inphase_core::format::schemas::{Lookup, Schema, SchemaId, SchemaRef, Side, Subject};
use inphase_core::format::{avro, protobuf};
use inphase_core::instance::{CancelToken, RunError};
use inphase_core::lang::topology::Format;
use inphase_kafka::SchemaRegistry;
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// An id that is unknown may be registered later, as when a registry is restored from a backup.
const UNKNOWN_FOR: Duration = Duration::from_secs(30);
const MAX_REFERENCES: usize = 1000;
/// The registry's codes for a missing subject, version and schema. Apicurio gives the first for a deleted schema, and
/// Karapace gives them for what the user may not read.
const NOT_FOUND: [u64; 3] = [40401, 40402, 40403];

pub struct Registry {
    client: Client,
    /// Each with the time of its answer.
    known: Mutex<HashMap<SchemaRef, (Lookup, Instant)>>,
    /// The ids of the sinks' schemas, so that a new producer does not need the registry.
    registered: Mutex<HashMap<(Subject, String), u32>>,
}

fn is_not_found(answer: &Answer) -> bool {
    answer.error_code().is_some_and(|code| NOT_FOUND.contains(&code))
}

fn has_schema(answer: &Answer) -> bool {
    answer.status == 200 && answer.body["schema"].is_string()
}

fn is_usable(lookup: &Lookup) -> bool {
    !matches!(lookup, Lookup::Unusable(_))
}

fn parse(format: Format, text: &str, references: &[String]) -> Result<Schema, String> {
    if format == Format::Avro {
        return Ok(Schema::Avro(avro::Schema::parse(text, references)?.unframed_if_bytes(text).into()));
    }
    let schema = protobuf::Schema::parse(text, references)?;
    let first = schema.first_message().ok_or("it has no message")?;
    Ok(Schema::Protobuf(schema.into(), first))
}

fn stranger(path: &str, answer: &Answer) -> RunError {
    anyhow!("{}{path} does not answer as a schema registry: {}", answer.url, answer.complaint()).into()
}

/// A reference without a context of its own is in that of the schema which has it, as in `:.context:subject`.
fn qualified(reference: &str, parent: &str) -> String {
    match parent.strip_prefix(":.").and_then(|rest| rest.split_once(':')) {
        Some((context, _)) if !reference.starts_with(":.") => format!(":.{context}:{reference}"),
        _ => reference.into(),
    }
}

impl Registry {
    /// `authorities` are certificates in PEM to trust instead of the system's.
    pub fn new(servers: Vec<RegistryServer>, authorities: Option<&str>) -> Result<Self, String> {
        Ok(Self { client: Client::new(servers, authorities)?, known: Mutex::default(), registered: Mutex::default() })
    }

    fn ask_for(&self, id: SchemaId, subject: &Subject, stop: &CancelToken) -> Result<Answer, RunError> {
        if matches!(id, SchemaId::Guid(_)) {
            return self.client.ask_for_record(&format!("/schemas/guids/{id}"), stop);
        }
        let path = format!("/schemas/ids/{id}");
        // The subject picks the context. A producer may also name its subjects by their records.
        let within = self.client.ask_for_record(&format!("{path}?subject={}", escaped(&subject.to_string())), stop)?;
        if has_schema(&within) { Ok(within) } else { self.client.ask_for_record(&path, stop) }
    }

    /// Whether the registry gives some other schema by its id: one that it gave before, or else the subject's newest.
    fn gives_another(&self, failed: SchemaId, subject: &Subject, stop: &CancelToken) -> Result<bool, RunError> {
        let mut other = self.id_read_from(&subject.topic);
        if other.is_none() {
            let path = format!("/subjects/{}/versions/latest", escaped(&subject.to_string()));
            let newest = self.client.ask(&path, None, stop)?.body["id"].as_u64();
            other = newest.and_then(|id| id.try_into().ok()).map(SchemaId::Number);
        }
        match other.filter(|&other| other != failed) {
            Some(other) => Ok(has_schema(&self.ask_for(other, subject, stop)?)),
            None => Ok(false),
        }
    }

    /// An id for which the registry has given a schema of this topic.
    fn id_read_from(&self, topic: &str) -> Option<SchemaId> {
        let known = self.known.lock();
        let mut usable = known.iter().filter(|(_, (lookup, _))| is_usable(lookup));
        usable.find(|(reference, _)| reference.subject.topic == topic).map(|(reference, _)| reference.id)
    }

    fn fetch(&self, id: SchemaId, subject: &Subject, stop: &CancelToken) -> Result<Lookup, RunError> {
        // Its ids are Java's ints.
        if matches!(id, SchemaId::Number(number) if i32::try_from(number).is_err()) {
            return Ok(Lookup::Unusable("which the registry does not have".into()));
        }
        let mut answer = self.ask_for(id, subject, stop)?;
        // An internal error is an outage, unless this id has one both before and after another id is served.
        while answer.status == INTERNAL_ERROR {
            let is_serving = self.gives_another(id, subject, stop)?;
            answer = self.ask_for(id, subject, stop)?;
            if is_serving && answer.status == INTERNAL_ERROR && self.gives_another(id, subject, stop)? {
                return Ok(Lookup::Unusable(format!("for which the registry answers {}", answer.complaint())));
            }
        }
        let Some(text) = answer.body["schema"].as_str().filter(|_| has_schema(&answer)) else {
            return self.blame(&answer, subject, stop).map(Lookup::Unusable);
        };
        let format = match answer.body["schemaType"].as_str().unwrap_or("AVRO") {
            "AVRO" => Format::Avro,
            "PROTOBUF" => Format::Protobuf,
            "JSON" => return Ok(Lookup::Json),
            other => return Ok(Lookup::Unusable(format!("which is of the unknown type {other:?}"))),
        };
        let mut references = Vec::new();
        self.fetch_references(&answer.body, &mut Vec::new(), &mut references, stop)?;
        let unusable = |why| Lookup::Unusable(format!("which is not {}: {why}", format.title()));
        Ok(parse(format, text, &references).map_or_else(unusable, Lookup::Schema))
    }

    /// Given an answer without a schema, fails if the setup is at fault. Otherwise returns the dead letter's cause.
    fn blame(&self, failed: &Answer, subject: &Subject, stop: &CancelToken) -> Result<String, RunError> {
        let cause = if is_not_found(failed) {
            "which the registry does not have".into()
        } else {
            format!("for which the registry answers {}", failed.complaint())
        };
        if let Some(known) = self.id_read_from(&subject.topic)
            && (is_not_found(failed) || has_schema(&self.ask_for(known, subject, stop)?))
        {
            return Ok(cause);
        }
        let (own_subject, control) = self.versions_of(&subject.topic, stop)?;
        // A registry that says "forbidden" when it means that does not hide a missing right behind "not found".
        if control.status == 200 || (control.status == 403 && is_not_found(failed)) {
            return Ok(cause);
        }
        if let Some(forbidden) = [failed, &control].into_iter().find(|answer| answer.status == 403) {
            return Err(forbidden.refused().context(format!("cannot read the subject `{own_subject}`")));
        }
        if !self.client.has_credentials {
            return Ok(cause);
        }
        if self.client.ask("/subjects", None, stop)?.body.as_array().is_some_and(Vec::is_empty) {
            let url = &failed.url;
            return Err(anyhow!(
                "the schema registry at {url} shows this user no subject at all; give it the right to read `{subject}`"
            )
            .into());
        }
        Ok(format!("{cause} or hides from this user, as it does the subject `{own_subject}` (see its ACLs)"))
    }

    /// Asks for the versions of the subject of a topic's values. Fails unless a registry answers.
    fn versions_of(&self, topic: &str, stop: &CancelToken) -> Result<(Subject, Answer), RunError> {
        let subject = Subject { topic: topic.into(), side: Side::Payload };
        let path = format!("/subjects/{}/versions", escaped(&subject.to_string()));
        let answer = self.client.ask(&path, None, stop)?;
        if answer.body.is_array() || is_not_found(&answer) || answer.status == 403 {
            Ok((subject, answer))
        } else {
            Err(stranger(&path, &answer))
        }
    }

    /// Adds each schema that one refers to, after those that it refers to itself.
    fn fetch_references(
        &self,
        schema: &Value,
        seen: &mut Vec<String>,
        texts: &mut Vec<String>,
        stop: &CancelToken,
    ) -> Result<(), RunError> {
        let parent = schema["subject"].as_str().unwrap_or_default();
        for reference in schema["references"].as_array().into_iter().flatten() {
            let subject = qualified(reference["subject"].as_str().unwrap_or_default(), parent);
            let version = reference["version"].as_i64().unwrap_or(-1);
            let path = format!("/subjects/{}/versions/{version}?deleted=true", escaped(&subject));
            if seen.len() >= MAX_REFERENCES || seen.contains(&path) {
                continue;
            }
            let answer = self.client.ask(&path, None, stop)?;
            if answer.status == 403 {
                return Err(answer.refused().context(format!("cannot read the subject {subject:?}")));
            }
            // Only the registry's own word that it is gone may turn records into dead letters.
            if !has_schema(&answer) && !is_not_found(&answer) {
                return Err(stranger(&path, &answer));
            }
            seen.push(path);
            self.fetch_references(&answer.body, seen, texts, stop)?;
            texts.extend(answer.body["schema"].as_str().map(String::from));
        }
        Ok(())
    }

    /// Looks first, so that a schema that was registered in advance needs no right to write.
    fn find_or_register(
        &self,
        subject: &Subject,
        (format, schema): (Format, &str),
        stop: &CancelToken,
    ) -> Result<u32, RunError> {
        let path = format!("/subjects/{}", escaped(&subject.to_string()));
        let mut body = json!({"schema": schema});
        if format == Format::Protobuf {
            body["schemaType"] = "PROTOBUF".into();
        }
        let id = |answer: &Answer| answer.body["id"].as_u64().and_then(|id| id.try_into().ok());
        if let Some(id) = id(&self.client.ask(&path, Some(&body), stop)?) {
            return Ok(id);
        }
        let answer = self.client.ask(&format!("{path}/versions"), Some(&body), stop)?;
        id(&answer).ok_or_else(|| {
            let Answer { url, .. } = &answer;
            anyhow!("the schema registry at {url} refused the schema for `{subject}`: {}", answer.complaint()).into()
        })
    }
}

impl SchemaRegistry for Registry {
    fn find(&self, reference: &SchemaRef, stop: &CancelToken) -> Result<Lookup, RunError> {
        let is_fresh = |(lookup, at): &(Lookup, Instant)| is_usable(lookup) || at.elapsed() < UNKNOWN_FOR;
        if let Some((lookup, _)) = self.known.lock().get(reference).filter(|entry| is_fresh(entry)) {
            return Ok(lookup.clone());
        }
        let lookup = self.fetch(reference.id, &reference.subject, stop)?;
        let mut known = self.known.lock();
        // Bytes that have no schema at all can seem to name any number of ids.
        if known.len().is_power_of_two() {
            known.retain(|_, entry| is_fresh(entry));
        }
        known.insert(reference.clone(), (lookup.clone(), Instant::now()));
        Ok(lookup)
    }

    fn register(
        &self,
        subject: &Subject,
        (format, schema): (Format, &str),
        stop: &CancelToken,
    ) -> Result<u32, RunError> {
        let key = (subject.clone(), schema.to_string());
        if let Some(&id) = self.registered.lock().get(&key) {
            return Ok(id);
        }
        let id = self.find_or_register(subject, (format, schema), stop)?;
        self.registered.lock().insert(key, id);
        Ok(id)
    }

    fn check_login(&self, topic: &str, stop: &CancelToken) -> Result<(), RunError> {
        self.versions_of(topic, stop).map(drop)
    }

    fn is_awaited(&self) -> bool {
        self.client.is_awaited()
    }
}
