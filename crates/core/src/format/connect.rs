//! Kafka Connect: the types that it and Debezium name in a schema, and the envelope that carries a schema with JSON.

use super::json::parser;
use super::token::Token;
use crate::data::duration::{MILLISECOND, SECOND};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bumpalo::Bump;
use jiter::Peek;
use serde_json::Value;
use std::rc::Rc;

pub const DAY: i64 = 86_400 * SECOND;
pub const VARIABLE_DECIMAL: &str = "io.debezium.data.VariableScaleDecimal";
pub const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
/// A batch seldom has more different schemas.
const MAX_KNOWN: usize = 8;

/// A whole number that counts units of so many nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Count {
    /// Since the epoch. One that is local names no instant until it is given a zone.
    Time {
        unit: i64,
        is_local: bool,
    },
    TimeOfDay {
        unit: i64,
    },
}

impl Count {
    pub fn named(name: &str) -> Option<Self> {
        let local = |unit| Count::Time { unit, is_local: true };
        let of_connect = name.strip_prefix("org.apache.kafka.connect.data.");
        Some(match of_connect.or(name.strip_prefix("io.debezium.time."))? {
            "Date" => local(DAY),
            "Timestamp" => Count::Time { unit: MILLISECOND, is_local: of_connect.is_none() },
            "MicroTimestamp" => local(1000),
            "NanoTimestamp" => local(1),
            "Time" => Count::TimeOfDay { unit: MILLISECOND },
            "MicroTime" => Count::TimeOfDay { unit: 1000 },
            "NanoTime" => Count::TimeOfDay { unit: 1 },
            _ => return None,
        })
    }

    #[inline]
    pub fn token(self, count: i64) -> Token<'static> {
        match self {
            Count::Time { unit, is_local } => Token::Time { count, unit, is_local },
            Count::TimeOfDay { unit } => Token::TimeOfDay { count, unit },
        }
    }
}

/// What an envelope's schema says that a JSON value is.
#[derive(Clone, Copy)]
pub enum Logical {
    Count(Count),
    Decimal { scale: i64 },
    VariableDecimal,
}

impl Logical {
    pub fn of(schema: &Value) -> Option<Self> {
        match schema["name"].as_str()? {
            DECIMAL => Some(Logical::Decimal { scale: whole_number(&schema["parameters"]["scale"])? }),
            VARIABLE_DECIMAL => Some(Logical::VariableDecimal),
            name => Count::named(name).map(Logical::Count),
        }
    }

    /// A token that is not as this type would write it stays as it is.
    pub fn apply<'a>(self, token: Token<'a>, arena: &'a Bump) -> Token<'a> {
        let typed = match (self, token) {
            (Logical::Count(count), Token::Number(digits)) => digits.parse().ok().map(|whole| count.token(whole)),
            (Logical::Decimal { scale }, _) => decimal(token, scale, arena),
            (Logical::VariableDecimal, Token::Nested(json)) => {
                serde_json::from_str(json).ok().and_then(|parts: Value| {
                    decimal(Token::Text(arena.alloc_str(parts["value"].as_str()?)), parts["scale"].as_i64()?, arena)
                })
            }
            _ => None,
        };
        typed.unwrap_or(token)
    }
}

/// Connect writes its parameters as text.
pub fn whole_number(json: &Value) -> Option<i64> {
    json.as_i64().or_else(|| json.as_str()?.parse().ok())
}

/// The decimal that is in base64 text, or in bytes.
pub fn decimal<'a>(token: Token<'a>, scale: i64, arena: &'a Bump) -> Option<Token<'a>> {
    let unscaled = match token {
        Token::Text(text) if !text.is_empty() => arena.alloc_slice_copy(&BASE64_STANDARD.decode(text).ok()?),
        Token::Bytes(bytes) => bytes,
        _ => return None,
    };
    Token::decimal(unscaled, scale).ok()
}

/// The schema of a struct's member, of an array's elements or of a map's values.
pub fn inner_schema<'s>(schema: &'s Value, name: &str) -> &'s Value {
    match schema["type"].as_str() {
        Some("array") => &schema["items"],
        Some("map") => &schema["values"],
        _ => schema["fields"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|field| field["field"] == name)
            .unwrap_or(&Value::Null),
    }
}

/// `path` is empty, or begins with `.` or `[`.
fn logical_at(schema: &Value, path: &str) -> Option<Logical> {
    if schema["type"] == "array" {
        let is_index = |name: &&str| name.parse::<usize>().is_ok();
        let index = path.get(1..).and_then(|path| path.split(['.', '[']).next()).filter(is_index);
        let selector = path.strip_prefix('[').and_then(|inside| inside.split_once(']')).map(|(_, after)| after);
        let rest = selector.or(index.map(|index| &path[1 + index.len()..])).unwrap_or(path);
        return logical_at(&schema["items"], rest);
    }
    let Some(path) = path.strip_prefix('.').filter(|_| schema.is_object()) else {
        return Logical::of(schema).filter(|_| path.is_empty());
    };
    let ends = path.match_indices(['.', '[']).map(|(at, _)| at).chain([path.len()]);
    ends.rev().find_map(|end| logical_at(inner_schema(schema, &path[..end]), &path[end..]))
}

/// The schema and the payload of an object that has these two and nothing else, where the first is an object or null.
pub fn split_envelope(text: &str) -> Option<(&str, &str)> {
    let mut jiter = parser(text);
    let mut parts = [None; 2];
    let kind = |name: &str| ["schema", "payload"].iter().position(|known| *known == name);
    let mut member = jiter.next_object().ok()?.map(kind);
    while let Some(found) = member {
        let found = found?;
        let peek = jiter.peek().ok().filter(|&peek| found == 1 || matches!(peek, Peek::Object | Peek::Null))?;
        let start = jiter.current_index();
        jiter.known_skip(peek).ok()?;
        parts[found] = Some(&text[start..jiter.current_index()]);
        member = jiter.next_key().ok()?.map(kind);
    }
    parts[0].zip(parts[1]).filter(|_| jiter.finish().is_ok())
}

pub fn names_envelope(path: &str) -> bool {
    matches!(path.split(['.', '[']).next(), Some("payload" | "schema"))
}

pub struct Envelope<'a> {
    pub payload: &'a str,
    /// By slot.
    types: Rc<[Option<Logical>]>,
}

impl<'a> Envelope<'a> {
    pub fn typed(&self, slot: usize, token: Token<'a>, arena: &'a Bump) -> Token<'a> {
        self.types[slot].map_or(token, |logical| logical.apply(token, arena))
    }
}

/// Opens the envelopes of one batch. A schema is most of a record, and is parsed only once.
pub struct Envelopes<'p, 'a> {
    paths: &'p [String],
    /// Whether the paths go through the envelope themselves.
    pub are_named_by_paths: bool,
    /// Each with all that came before its payload.
    known: Vec<(&'a str, Rc<[Option<Logical>]>)>,
}

impl<'p, 'a> Envelopes<'p, 'a> {
    pub fn new(paths: &'p [String]) -> Self {
        Self { paths, are_named_by_paths: paths.iter().any(|path| names_envelope(path)), known: Vec::new() }
    }

    /// Whether it has only the members of one, whatever their values.
    pub fn may_be_one(text: &str) -> bool {
        let mut jiter = parser(text);
        let is_named = |name: Option<&str>| matches!(name, Some("schema" | "payload"));
        jiter.next_object().is_ok_and(is_named) && jiter.next_skip().is_ok() && jiter.next_key().is_ok_and(is_named)
    }

    /// It is an envelope only if what is given as its payload turns out to be one value.
    pub fn open_as_before(&self, text: &'a str) -> Option<Envelope<'a>> {
        self.known.iter().filter(|_| !self.are_named_by_paths).find_map(|(start, types)| {
            Some(Envelope { payload: text.strip_prefix(start)?.strip_suffix('}')?, types: types.clone() })
        })
    }

    pub fn open(&mut self, text: &'a str) -> Option<Envelope<'a>> {
        let (schema, payload) = split_envelope(text)?;
        let start = &text[..payload.as_ptr().addr() - text.as_ptr().addr()];
        let is_schema_first = schema.as_ptr() < payload.as_ptr();
        if let Some((_, types)) = self.known.iter().find(|(known, _)| *known == start) {
            return Some(Envelope { payload, types: types.clone() });
        }
        let schema: Value = serde_json::from_str(schema).unwrap_or_default();
        let type_at = |path: &String| match path.strip_prefix("payload") {
            _ if path.is_empty() => logical_at(&schema, ""),
            within if self.are_named_by_paths => logical_at(&schema, within?),
            _ => logical_at(&schema, &format!(".{path}")),
        };
        let types: Rc<[_]> = self.paths.iter().map(type_at).collect();
        if is_schema_first && self.known.len() < MAX_KNOWN {
            self.known.push((start, types.clone()));
        }
        Some(Envelope { payload, types })
    }
}
