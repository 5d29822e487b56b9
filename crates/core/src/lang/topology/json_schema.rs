//! A JSON Schema of topologies, with which editors complete and check them.

use super::settings::{Setting, Shape, TOPOLOGY};
use serde_json::{Value, json};

/// It is of draft 7, which both Taplo and Tombi read.
pub fn json_schema() -> Value {
    let mut schema = json!({"$schema": "http://json-schema.org/draft-07/schema#", "title": "An inphase topology"});
    merge(&mut schema, of_shape(Shape::Table(TOPOLOGY, &["name", "phase", "sources", "sinks"])));
    schema
}

fn merge(object: &mut Value, more: Value) {
    if let (Value::Object(object), Value::Object(more)) = (object, more) {
        object.extend(more);
    }
}

fn of_setting(setting: &Setting) -> (String, Value) {
    let mut schema = json!({"description": setting.help});
    merge(&mut schema, of_shape(setting.shape));
    (setting.name.into(), schema)
}

fn of_shape(shape: Shape) -> Value {
    match shape {
        Shape::Text => json!({"type": "string"}),
        Shape::Flag => json!({"type": "boolean"}),
        Shape::Number => json!({"type": "number"}),
        Shape::WholeNumber => json!({"type": "integer"}),
        Shape::Duration => json!({"type": "string", "pattern": r"^([0-9]+(\.[0-9]*)?(ms|s|m|h|d))+$"}),
        Shape::Choice(names) => json!({"enum": names()}),
        Shape::Suggested(examples) => json!({"type": "string", "examples": examples}),
        Shape::List(element) => json!({"type": "array", "items": of_shape(*element)}),
        Shape::ByName(entry) => json!({"type": "object", "additionalProperties": of_shape(*entry)}),
        Shape::Table(settings, required) => json!({
            "type": "object",
            "properties": settings.iter().map(of_setting).collect::<Value>(),
            "required": required,
            "additionalProperties": false,
        }),
        Shape::Either(shapes) => json!({"anyOf": shapes.iter().copied().map(of_shape).collect::<Value>()}),
    }
}
