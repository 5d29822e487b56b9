//! A sink's rows as Protobuf, and the schemas that they have.

use crate::checkpoint::put_unsigned;
use crate::data::{Cell, Type, Value, key};
use crate::lang::topology::{Sink, Topology, Trigger};
use std::collections::BTreeSet;
use std::fmt::Write;
use xxhash_rust::xxh3::xxh3_64;

const TIME: u64 = 1;
const STATUS: u64 = 2;
/// Each name has a number of its own in this range, which takes a tag of three bytes and leaves out those that are reserved.
const NUMBERS: std::ops::Range<u64> = 20_000..1 << 18;

fn push_tag(out: &mut Vec<u8>, number: u64, kind: u64) {
    put_unsigned(out, number << 3 | kind);
}

fn push_bytes(out: &mut Vec<u8>, number: u64, bytes: &[u8]) {
    push_tag(out, number, 2);
    put_unsigned(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

fn push_whole(out: &mut Vec<u8>, number: u64, whole: i64) {
    push_tag(out, number, 0);
    put_unsigned(out, whole as u64);
}

fn push_value(out: &mut Vec<u8>, number: u64, value: &Value) {
    match value {
        Value::Null => {}
        Value::Bool(flag) => push_whole(out, number, (*flag).into()),
        Value::Text(text) => push_bytes(out, number, text.as_bytes()),
        Value::Number(_) | Value::Id(_) => {
            push_tag(out, number, 1);
            out.extend(f64::from_value(value).to_le_bytes());
        }
    }
}

/// Every reader takes numbers that are not packed too.
fn push_list(out: &mut Vec<u8>, number: u64, json: &str) {
    for element in serde_json::from_str::<Vec<serde_json::Value>>(json).unwrap_or_default() {
        let value = match element {
            serde_json::Value::Bool(flag) => Value::Bool(flag),
            serde_json::Value::String(text) => Value::Text(text.into()),
            other => Value::Number(other.as_f64().unwrap_or_default()),
        };
        push_value(out, number, &value);
    }
}

fn type_name(ty: Type) -> &'static str {
    match ty {
        Type::Number | Type::Id => "double",
        Type::Bool => "bool",
        Type::Text => "string",
        Type::List(element) => type_name(*element),
    }
}

pub struct ProtobufEncoder {
    key_numbers: Vec<u64>,
    fields: Vec<(u64, Type)>,
    pub schema: String,
    pub key_schema: String,
}

impl ProtobufEncoder {
    /// A field's number follows from its name, so that to add, remove or move one is a compatible change.
    pub fn new(topology: &Topology, sink: &Sink) -> Self {
        let mut taken = BTreeSet::new();
        let mut number_of = |name: &str| {
            let first = NUMBERS.start + xxh3_64(name.as_bytes()) % (NUMBERS.end - NUMBERS.start);
            (first..).find(|&number| taken.insert(number)).expect("there are more numbers than names")
        };
        let mut keys = String::new();
        let mut key_numbers = Vec::new();
        for name in topology.names(sink.level) {
            let number = number_of(name);
            _ = writeln!(keys, "  string {name} = {number};");
            key_numbers.push(number);
        }
        let mut members = format!("  google.protobuf.Timestamp time = {TIME};\n{keys}");
        if sink.trigger == Trigger::Alert {
            _ = writeln!(members, "  string status = {STATUS};");
        }
        let mut fields = Vec::new();
        for (name, term) in &sink.fields {
            let number = number_of(name);
            let label = if let Type::List(_) = term.ty { "repeated" } else { "optional" };
            _ = writeln!(members, "  {label} {} {name} = {number};", type_name(term.ty));
            fields.push((number, term.ty));
        }
        let head = format!("syntax = \"proto3\";\npackage inphase.{};\n", sink.name);
        Self {
            key_numbers,
            fields,
            schema: format!("{head}\nimport \"google/protobuf/timestamp.proto\";\n\nmessage Value {{\n{members}}}"),
            key_schema: format!("{head}\nmessage Key {{\n{keys}}}"),
        }
    }

    pub fn push_key(&self, out: &mut Vec<u8>, key: &str) {
        self.key_numbers
            .iter()
            .zip(key::values(key))
            .for_each(|(&number, value)| push_bytes(out, number, value.as_bytes()));
    }

    pub fn push_record(&self, out: &mut Vec<u8>, millis: i64, key: &str, status: Option<&str>, fields: &[Value]) {
        let mut time = Vec::new();
        push_whole(&mut time, 1, millis.div_euclid(1000));
        push_whole(&mut time, 2, millis.rem_euclid(1000) * 1_000_000);
        push_bytes(out, TIME, &time);
        self.push_key(out, key);
        status.into_iter().for_each(|status| push_bytes(out, STATUS, status.as_bytes()));
        for (value, &(number, ty)) in fields.iter().zip(&self.fields) {
            match (value, ty) {
                (Value::Text(json), Type::List(_)) => push_list(out, number, json),
                _ => push_value(out, number, value),
            }
        }
    }
}
