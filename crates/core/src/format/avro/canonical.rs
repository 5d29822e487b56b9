//! The fingerprint by which single-object encoding names a schema: CRC-64-AVRO of its Parsing Canonical Form.

use super::schema::{full_name, is_primitive};
use serde_json::{Map, Value, json};
use std::collections::HashSet;

/// Both the checksum of no bytes and the polynomial.
const EMPTY: u64 = 0xc15d_213a_a4d7_a795;

/// The schema must be one that `Schema::parse` takes.
pub fn fingerprint(schema: &Value) -> [u8; 8] {
    let text = canonical(schema, "", &mut HashSet::new()).to_string();
    let shift = |sum: u64, _| if sum & 1 == 1 { (sum >> 1) ^ EMPTY } else { sum >> 1 };
    text.bytes().fold(EMPTY, |sum, byte| (0..8).fold(sum ^ u64::from(byte), shift)).to_le_bytes()
}

/// Only what a reader needs, with full names, and with members in the order that the specification gives.
fn canonical(schema: &Value, namespace: &str, defined: &mut HashSet<String>) -> Value {
    match schema {
        Value::String(name) if is_primitive(name) => schema.clone(),
        Value::String(name) => defined.get(&full_name(name, namespace)).unwrap_or(name).as_str().into(),
        Value::Array(branches) => branches.iter().map(|branch| canonical(branch, namespace, defined)).collect(),
        Value::Object(object) => match schema["type"].as_str() {
            Some("array") => json!({"type": "array", "items": canonical(&schema["items"], namespace, defined)}),
            Some("map") => json!({"type": "map", "values": canonical(&schema["values"], namespace, defined)}),
            Some("enum") => {
                json!({"name": define(object, namespace, defined), "type": "enum", "symbols": schema["symbols"]})
            }
            Some("fixed") => {
                json!({"name": define(object, namespace, defined), "type": "fixed", "size": schema["size"]})
            }
            Some("record" | "error") => {
                let name = define(object, namespace, defined);
                let own_namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
                let field = |field: &Value| json!({"name": field["name"], "type": canonical(&field["type"], own_namespace, defined)});
                let fields: Vec<Value> = schema["fields"].as_array().into_iter().flatten().map(field).collect();
                json!({"name": name, "type": "record", "fields": fields})
            }
            _ => canonical(&schema["type"], namespace, defined),
        },
        _ => Value::Null,
    }
}

/// Returns the full name of a type that is being defined.
fn define(object: &Map<String, Value>, enclosing_namespace: &str, defined: &mut HashSet<String>) -> String {
    let text = |member: &str| object.get(member).and_then(Value::as_str);
    let name = full_name(text("name").unwrap_or_default(), text("namespace").unwrap_or(enclosing_namespace));
    defined.insert(name.clone());
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_the_one_that_apache_avro_gives() {
        let site =
            json!({"type": "record", "name": "Site", "doc": "é", "fields": [{"name": "name", "type": "string"}]});
        let fields = json!([
            {"name": "t", "type": {"type": "long", "logicalType": "timestamp-millis"}},
            {"default": null, "type": ["null", "double"], "name": "x"},
            {"name": "site", "type": site},
            {"name": "before", "type": {"type": "array", "items": "Site"}},
            {"name": "kind", "type": {"type": "enum", "name": "Kind", "namespace": "other", "symbols": ["A", "B"]}},
            {"name": "kinds", "type": {"type": "map", "values": "other.Kind"}},
            {"name": "id", "type": {"type": "fixed", "size": 16, "name": "a.b.Id", "aliases": ["Old"]}},
            {"name": "next", "type": ["null", "Reading"]},
        ]);
        let reading = json!({"namespace": "plant", "fields": fields, "type": "record", "name": "Reading"});
        for schema in [json!("int"), json!({"type": "string"}), json!(["null", "long"]), site, reading] {
            let theirs = apache_avro::Schema::parse(schema.clone()).unwrap().fingerprint::<apache_avro::rabin::Rabin>();
            assert_eq!(fingerprint(&schema)[..], theirs.bytes, "{schema}");
        }
    }
}
