//! A sink's rows as Avro, and the schemas that they have.

use crate::checkpoint::put_signed;
use crate::data::{Id, Type, Value, key};
use crate::lang::topology::{Sink, Topology, Trigger};
use serde_json::json;

fn push_text(out: &mut Vec<u8>, text: &str) {
    put_signed(out, text.len() as i64);
    out.extend_from_slice(text.as_bytes());
}

fn schema_of(ty: Type) -> serde_json::Value {
    match ty {
        Type::Number | Type::Id => json!("double"),
        Type::Bool => json!("boolean"),
        Type::Text => json!("string"),
        Type::List(element) => json!({"type": "array", "items": schema_of(*element)}),
    }
}

fn push_list(out: &mut Vec<u8>, json: &str) {
    let elements: Vec<serde_json::Value> = serde_json::from_str(json).unwrap_or_default();
    if !elements.is_empty() {
        put_signed(out, elements.len() as i64);
    }
    for element in &elements {
        match element {
            serde_json::Value::Bool(flag) => out.push(u8::from(*flag)),
            serde_json::Value::String(text) => push_text(out, text),
            number => out.extend(number.as_f64().unwrap_or_default().to_le_bytes()),
        }
    }
    // The block of no elements, which ends an array.
    put_signed(out, 0);
}

pub struct AvroEncoder {
    field_types: Vec<Type>,
    key_names: usize,
    pub schema: String,
    /// A string if the key has one name, and otherwise a record of strings.
    pub key_schema: String,
}

impl AvroEncoder {
    /// Every field may be null, and has that as its default, so that an edit of the fields is a compatible change.
    pub fn new(topology: &Topology, sink: &Sink) -> Self {
        let keys: Vec<_> = topology.names(sink.level).map(|name| json!({"name": name, "type": "string"})).collect();
        let time = json!({"name": "time", "type": {"type": "long", "logicalType": "timestamp-millis"}});
        let status = (sink.trigger == Trigger::Alert).then(|| json!({"name": "status", "type": "string"}));
        let fields = sink
            .fields
            .iter()
            .map(|(name, term)| json!({"name": name, "type": ["null", schema_of(term.ty)], "default": null}));
        let fields: Vec<_> = [time].into_iter().chain(keys.clone()).chain(status).chain(fields).collect();
        let record = |name: &str, fields| json!({"type": "record", "name": name, "namespace": format!("inphase.{}", sink.name), "fields": fields});
        let key_schema = if keys.len() == 1 { json!("string") } else { record("Key", keys.clone()) };
        Self {
            field_types: sink.fields.iter().map(|(_, term)| term.ty).collect(),
            key_names: keys.len(),
            schema: record("Value", fields).to_string(),
            key_schema: key_schema.to_string(),
        }
    }

    pub fn push_key(&self, out: &mut Vec<u8>, key: &str) {
        key::values(key).take(self.key_names).for_each(|value| push_text(out, &value));
    }

    pub fn push_record(&self, out: &mut Vec<u8>, millis: i64, key: &str, status: Option<&str>, fields: &[Value]) {
        put_signed(out, millis);
        self.push_key(out, key);
        status.into_iter().for_each(|status| push_text(out, status));
        for (value, ty) in fields.iter().zip(&self.field_types) {
            put_signed(out, i64::from(*value != Value::Null));
            match value {
                Value::Null => {}
                Value::Number(x) | Value::Id(Id { near: x, .. }) => out.extend(x.to_le_bytes()),
                Value::Bool(flag) => out.push(u8::from(*flag)),
                Value::Text(json) if matches!(ty, Type::List(_)) => push_list(out, json),
                Value::Text(text) => push_text(out, text),
            }
        }
    }
}
