//! A writer's schema, as far as reading needs it.
//!
//! It is not apache-avro's, which refuses a whole schema for a default or a name that no reader looks at, as some
//! that Kafka Connect writes have.

use super::canonical;
use crate::format::connect::{self, Count, DAY};
use serde_json::{Map, Value};
use std::collections::HashMap;

pub type TypeId = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Leaf {
    Null,
    Bool,
    Long,
    Float,
    Double,
    String,
    /// Perhaps of a fixed size.
    Bytes(Option<usize>),
    /// All the bytes that are left, with no length before them.
    Rest,
    Decimal {
        size: Option<usize>,
        scale: u32,
    },
    /// Bytes that hold their own scale.
    BigDecimal,
    Uuid,
    Count(Count),
}

#[derive(Debug)]
pub enum Type {
    Leaf(Leaf),
    Enum(Vec<String>),
    Record(Vec<(String, TypeId)>),
    Union(Vec<TypeId>),
    Array(TypeId),
    Map(TypeId),
}

#[derive(Debug)]
pub struct Schema {
    /// Each with its number of bytes, if all its values have the same.
    pub types: Vec<(Type, Option<usize>)>,
    pub root: TypeId,
    /// The records that are Debezium's decimals with a scale of their own.
    pub variable_decimals: Vec<TypeId>,
    /// For single-object encoding. The first is the one to write. Only `parse_with_fingerprint` gives any.
    pub fingerprints: Vec<[u8; 8]>,
}

#[derive(Default)]
struct Parser {
    types: Vec<(Type, Option<usize>)>,
    names: HashMap<String, TypeId>,
    variable_decimals: Vec<TypeId>,
}

impl Schema {
    /// `references` define names that it uses, each after those that it uses itself.
    pub fn parse(text: &str, references: &[String]) -> Result<Schema, String> {
        let mut parser = Parser::default();
        let mut root = 0;
        for text in references.iter().map(String::as_str).chain([text]) {
            root = parser.parse(&parse_json(text)?, "")?;
        }
        Ok(Schema { types: parser.types, root, variable_decimals: parser.variable_decimals, fingerprints: Vec::new() })
    }

    /// Confluent's serializers write the datum of a schema that is just `"bytes"` without its length.
    pub fn unframed_if_bytes(mut self, text: &str) -> Schema {
        let json: Value = serde_json::from_str(text).unwrap_or_default();
        if json == "bytes" || (json["type"] == "bytes" && json["logicalType"].is_null()) {
            self.types[self.root] = (Type::Leaf(Leaf::Rest), None);
        }
        self
    }

    pub fn parse_with_fingerprint(text: &str) -> Result<Schema, String> {
        let schema = Self::parse(text, &[])?;
        Ok(Schema { fingerprints: canonical::fingerprints(&parse_json(text)?).into(), ..schema })
    }
}

fn parse_json(text: &str) -> Result<Value, String> {
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| format!("it is not JSON: {error}"))
}

fn text<'j>(object: &'j Map<String, Value>, name: &str) -> Option<&'j str> {
    object.get(name)?.as_str()
}

/// A logical type that is unknown, or does not fit, leaves the plain one.
fn logical(plain: Leaf, object: &Map<String, Value>) -> Leaf {
    let time = |unit, is_local| Leaf::Count(Count::Time { unit, is_local });
    let time_of_day = |unit| Leaf::Count(Count::TimeOfDay { unit });
    let of_connect = object.get("connect.parameters").and_then(|parameters| parameters.get("scale"));
    let scale = object.get("scale").or(of_connect).map_or(Some(0), connect::whole_number);
    match (plain, text(object, "logicalType").or(text(object, "connect.name")).unwrap_or_default()) {
        (Leaf::Bytes(size), "decimal" | connect::DECIMAL) => {
            let scale = scale.filter(|scale| (0..=1000).contains(scale));
            scale.map_or(plain, |scale| Leaf::Decimal { size, scale: scale as u32 })
        }
        (Leaf::Bytes(None), "big-decimal") => Leaf::BigDecimal,
        (Leaf::Bytes(Some(16)), "uuid") => Leaf::Uuid,
        (Leaf::Long, "date") => time(DAY, true),
        (Leaf::Long, "time-millis") => time_of_day(1_000_000),
        (Leaf::Long, "time-micros") => time_of_day(1000),
        (Leaf::Long, name) => match name.strip_prefix("local-").map_or((name, false), |name| (name, true)) {
            ("timestamp-millis", is_local) => time(1_000_000, is_local),
            ("timestamp-micros", is_local) => time(1000, is_local),
            ("timestamp-nanos", is_local) => time(1, is_local),
            _ => Count::named(name).map_or(plain, Leaf::Count),
        },
        _ => plain,
    }
}

fn primitive(name: &str) -> Option<Leaf> {
    Some(match name {
        "null" => Leaf::Null,
        "boolean" => Leaf::Bool,
        "int" | "long" => Leaf::Long,
        "float" => Leaf::Float,
        "double" => Leaf::Double,
        "string" => Leaf::String,
        "bytes" => Leaf::Bytes(None),
        _ => return None,
    })
}

pub(super) fn is_primitive(name: &str) -> bool {
    primitive(name).is_some()
}

pub(super) fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.into() } else { format!("{namespace}.{name}") }
}

impl Parser {
    fn add(&mut self, ty: Type) -> TypeId {
        let size = match ty {
            Type::Leaf(Leaf::Null) => Some(0),
            Type::Leaf(Leaf::Bool) => Some(1),
            Type::Leaf(Leaf::Float) => Some(4),
            Type::Leaf(Leaf::Double) => Some(8),
            Type::Leaf(Leaf::Uuid) => Some(16),
            Type::Leaf(Leaf::Bytes(size) | Leaf::Decimal { size, .. }) => size,
            _ => None,
        };
        self.types.push((ty, size));
        self.types.len() - 1
    }

    /// serde_json limits how deep this recurses.
    fn parse(&mut self, json: &Value, namespace: &str) -> Result<TypeId, String> {
        match json {
            Value::String(name) => match primitive(name) {
                Some(leaf) => Ok(self.add(Type::Leaf(leaf))),
                None => (self.names.get(&full_name(name, namespace)).or(self.names.get(name)).copied())
                    .ok_or_else(|| format!("it uses the type `{name}`, and does not define it")),
            },
            Value::Array(branches) => {
                let branches = branches.iter().map(|branch| self.parse(branch, namespace)).collect::<Result<_, _>>()?;
                Ok(self.add(Type::Union(branches)))
            }
            Value::Object(object) => self.complex(object, namespace),
            other => Err(format!("it has {other} where a type belongs")),
        }
    }

    fn complex(&mut self, object: &Map<String, Value>, namespace: &str) -> Result<TypeId, String> {
        let member = |name: &str| object.get(name).ok_or_else(|| format!("it has a type without `{name}`"));
        let list = |name: &str| member(name)?.as_array().ok_or_else(|| format!("its `{name}` are not a list"));
        let ty = match member("type")?.as_str().unwrap_or_default() {
            "array" => Type::Array(self.parse(member("items")?, namespace)?),
            "map" => Type::Map(self.parse(member("values")?, namespace)?),
            "enum" => {
                Type::Enum(list("symbols")?.iter().map(|symbol| symbol.as_str().unwrap_or_default().into()).collect())
            }
            "fixed" => {
                let size = member("size")?.as_u64().and_then(|size| size.try_into().ok());
                Type::Leaf(logical(Leaf::Bytes(Some(size.ok_or("it has a `size` that is no whole number")?)), object))
            }
            "record" | "error" => Type::Record(Vec::new()),
            other => match primitive(other) {
                Some(leaf) => Type::Leaf(logical(leaf, object)),
                None => return self.parse(member("type")?, namespace),
            },
        };
        let is_record = matches!(ty, Type::Record(_));
        let id = self.add(ty);
        let name = text(object, "name").map(|name| full_name(name, text(object, "namespace").unwrap_or(namespace)));
        self.names.extend(name.clone().map(|name| (name, id)));
        if is_record {
            let namespace =
                name.as_deref().and_then(|name| name.rsplit_once('.')).map_or("", |(namespace, _)| namespace);
            let mut fields = Vec::new();
            for field in list("fields")? {
                let name = field["name"].as_str().ok_or("it has a field without a `name`")?;
                fields.push((name.to_string(), self.parse(&field["type"], namespace)?));
            }
            let size = fields.iter().try_fold(0_usize, |size, (_, field)| size.checked_add(self.types[*field].1?));
            self.types[id] = (Type::Record(fields), size);
            if [name.as_deref(), text(object, "connect.name")].contains(&Some(connect::VARIABLE_DECIMAL)) {
                self.variable_decimals.push(id);
            }
        }
        Ok(id)
    }
}
