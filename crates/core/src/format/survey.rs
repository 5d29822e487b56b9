//! Every path that some records have, with their values, whatever they are in.

use super::avro::{Lookup, SchemaId, SchemaRef, Schemas, Side, Subject, confluent_prefix};
use super::document::{Document, Projection, unprefixed};
use super::json::connect_payload;
use super::raw::{Encoding, RawRecords};
use super::token::Token;
use crate::lang::topology::Format;
use std::sync::Arc;

/// Deeper members, and more of them, are left out.
const MAX_DEPTH: usize = 4;
const MAX_PATHS: usize = 200;

pub struct Survey {
    pub format: Format,
    pub members: Vec<Member>,
}

pub struct Member {
    /// Empty for the whole value.
    pub path: String,
    /// As text, from each record that has one.
    pub values: Vec<String>,
}

fn json_paths(value: &serde_json::Value, path: &str, depth: usize, paths: &mut Vec<String>) {
    match value {
        serde_json::Value::Object(members) if depth < MAX_DEPTH => {
            for (name, member) in members.iter().filter(|(name, _)| !name.is_empty()) {
                json_paths(member, &if depth == 0 { name.clone() } else { format!("{path}.{name}") }, depth + 1, paths);
            }
        }
        _ if depth > 0 => paths.push(path.into()),
        _ => {}
    }
}

fn bytes_of(records: &impl RawRecords, index: usize, side: Side) -> Option<&[u8]> {
    if side == Side::Key { records.get(index).key } else { records.get(index).payload }
}

fn schema_of(records: &impl RawRecords, index: usize, subject: &Subject) -> Option<SchemaRef> {
    let bytes = bytes_of(records, index, subject.side)?;
    let in_header = records.header(index, subject.side.header()).and_then(SchemaId::from_header);
    let id = in_header.or(confluent_prefix(bytes).map(|(id, _)| id))?;
    Some(SchemaRef { id, subject: subject.clone() })
}

/// The schemas that a survey needs from the registry. One may come several times.
pub fn schemas_named(records: &impl RawRecords, subject: &Subject) -> Vec<SchemaRef> {
    (0..records.len()).filter_map(|index| schema_of(records, index, subject)).collect()
}

/// Fails if the records need a registry, and there is none.
pub fn survey(records: &impl RawRecords, subject: Subject, schemas: &Arc<Schemas>) -> Result<Survey, String> {
    let side = subject.side;
    let bytes = |index: usize| bytes_of(records, index, side);
    let mut format = Format::Json;
    let mut paths = Vec::new();
    for (index, bytes) in (0..records.len()).filter_map(|index| Some((index, bytes(index)?))) {
        let json = str::from_utf8(unprefixed(bytes))
            .ok()
            .and_then(|text| serde_json::from_str(connect_payload(text).unwrap_or(text)).ok());
        let lookup = match (records.encoding(), schema_of(records, index, &subject)) {
            (Encoding::Avro(schema), _) => Some(Lookup::Avro(schema.clone())),
            (Encoding::Declared, Some(reference)) => match schemas.registered(&reference) {
                None if json.is_none() && side == Side::Payload => {
                    return Err("its records look like Avro; pass --schema-registry".into());
                }
                lookup => lookup,
            },
            _ => None,
        };
        let mut found = Vec::new();
        match lookup {
            Some(Lookup::Avro(schema)) => (format, found) = (Format::Avro, schema.paths(MAX_DEPTH, MAX_PATHS)),
            _ => json.iter().for_each(|json| json_paths(json, "", 0, &mut found)),
        }
        for path in found.into_iter().filter(|path| path.len() <= 1024 && !path.starts_with('$')) {
            if paths.len() < MAX_PATHS && !paths.contains(&path) {
                paths.push(path);
            }
        }
    }

    let wanted = Projection::new(subject, format, paths.clone(), true, schemas, None);
    let mut document = Document::new(&wanted, records.encoding(), records.len());
    let mut members: Vec<_> =
        paths.into_iter().chain([String::new()]).map(|path| Member { path, values: Vec::new() }).collect();
    for index in 0..records.len() {
        document.open(bytes(index), records, index);
        for (member, token) in members.iter_mut().zip(&document.tokens).filter(|(_, token)| **token != Token::Nested) {
            member.values.extend(token.text().ok().flatten().map(String::from));
        }
    }
    members.retain(|member| !member.values.is_empty());
    Ok(Survey { format, members })
}
