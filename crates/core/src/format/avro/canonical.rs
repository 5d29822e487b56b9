//! The fingerprint by which single-object encoding names a schema: CRC-64-AVRO of its Parsing Canonical Form.

use super::schema::{full_name, is_primitive};
use serde_json::{Map, Value, json};
use std::collections::HashSet;

/// Both the checksum of no bytes and the polynomial.
const EMPTY: u64 = 0xc15d_213a_a4d7_a795;

/// Writers disagree on the canonical form of a logical type.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    /// The plain type's name, as the specification and Java have it.
    Standard,
    /// An object with the plain type. That is the way of Rust's apache-avro, with which inphase 0.1.0 wrote.
    ApacheRust,
}

/// The standard one first. The schema must be one that `Schema::parse` takes.
pub fn fingerprints(schema: &Value) -> [[u8; 8]; 2] {
    [Dialect::Standard, Dialect::ApacheRust].map(|dialect| {
        let text = Form { dialect, defined: HashSet::new() }.of(schema, "").to_string();
        let shift = |sum: u64, _| if sum & 1 == 1 { (sum >> 1) ^ EMPTY } else { sum >> 1 };
        text.bytes().fold(EMPTY, |sum, byte| (0..8).fold(sum ^ u64::from(byte), shift)).to_le_bytes()
    })
}

struct Form {
    dialect: Dialect,
    /// The full names of the types so far.
    defined: HashSet<String>,
}

impl Form {
    /// Only what a reader needs, with full names, and with members in the order that the specification gives.
    fn of(&mut self, schema: &Value, namespace: &str) -> Value {
        match schema {
            Value::String(name) if is_primitive(name) => schema.clone(),
            Value::String(name) => self.defined.get(&full_name(name, namespace)).unwrap_or(name).as_str().into(),
            Value::Array(branches) => branches.iter().map(|branch| self.of(branch, namespace)).collect(),
            Value::Object(object) => self.of_object(schema, object, namespace),
            _ => Value::Null,
        }
    }

    fn of_object(&mut self, schema: &Value, object: &Map<String, Value>, namespace: &str) -> Value {
        let keeps_logical_type = self.dialect == Dialect::ApacheRust && object.contains_key("logicalType");
        let mut form = match schema["type"].as_str() {
            Some("array") => json!({"type": "array", "items": self.of(&schema["items"], namespace)}),
            Some("map") => json!({"type": "map", "values": self.of(&schema["values"], namespace)}),
            Some("enum") => {
                json!({"name": define(object, namespace, &mut self.defined), "type": "enum", "symbols": schema["symbols"]})
            }
            Some("fixed") => {
                json!({"name": define(object, namespace, &mut self.defined), "type": "fixed", "size": schema["size"]})
            }
            Some("record" | "error") => {
                let name = define(object, namespace, &mut self.defined);
                let own_namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
                let field =
                    |field: &Value| json!({"name": field["name"], "type": self.of(&field["type"], own_namespace)});
                let fields: Vec<Value> = schema["fields"].as_array().into_iter().flatten().map(field).collect();
                json!({"name": name, "type": "record", "fields": fields})
            }
            _ if keeps_logical_type => json!({"type": self.of(&schema["type"], namespace)}),
            _ => self.of(&schema["type"], namespace),
        };
        if keeps_logical_type && schema["logicalType"] == "decimal" {
            form["precision"] = schema["precision"].clone();
            form["scale"] = schema["scale"].as_u64().unwrap_or(0).into();
        }
        form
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
    fn the_second_is_the_one_that_apache_avro_gives() {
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
            {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "scale": 2, "precision": 9}},
            {"name": "next", "type": ["null", "Reading"]},
        ]);
        let reading = json!({"namespace": "plant", "fields": fields, "type": "record", "name": "Reading"});
        for schema in [json!("int"), json!({"type": "string"}), json!(["null", "long"]), site, reading] {
            let theirs = apache_avro::Schema::parse(schema.clone()).unwrap().fingerprint::<apache_avro::rabin::Rabin>();
            assert_eq!(fingerprints(&schema)[1][..], theirs.bytes, "{schema}");
        }
    }

    #[test]
    fn the_standard_one_knows_nothing_of_logical_types() {
        let record = |ty: Value| json!({"type": "record", "name": "R", "fields": [{"name": "t", "type": ty}]});
        let [standard, other] = fingerprints(&record(json!({"type": "long", "logicalType": "timestamp-millis"})));
        assert_eq!(fingerprints(&record(json!("long"))), [standard; 2]);
        assert_ne!(other, standard);
    }
}
