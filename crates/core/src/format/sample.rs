//! Whole records as trees, whatever they are in, to guess a topology from.

use super::connect::{Logical, inner_schema, split_envelope};
use super::document::{Paths, unprefixed};
use super::json::Json;
use super::lines::{self, Cells};
use super::raw::{Encoding, RawRecords};
use super::schemas::{
    Plans, ScanError, Scanner, Schema, SchemaId, SchemaRef, Schemas, Side, Subject, Value, confluent_prefix,
};
use super::token::Token;
use super::walk::{Node, Shape};
use super::{Flaw, avro, key, protobuf, resembled_format};
use crate::lang::topology::{Format, SchemaFile};
use bumpalo::Bump;
use std::sync::Arc;

/// What is deeper, or beyond so many values of one record, is left out.
const MAX_DEPTH: usize = 16;
const MAX_VALUES: usize = 20_000;
const ENOUGH: Flaw = "there are enough values";

#[derive(Debug, Clone, PartialEq)]
pub enum Tree {
    Null,
    /// With its text.
    Leaf(Kind, String),
    Object(Vec<(String, Tree)>),
    Array(Vec<Tree>),
}

/// What a record's format says that a value is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Text,
    Number,
    Bool,
    Time,
}

impl Tree {
    /// `Null` if there is no such member. A path's names are divided by dots.
    pub fn get(&self, path: &str) -> &Tree {
        path.split('.').fold(self, |tree, name| match tree {
            Tree::Object(members) => {
                members.iter().find(|(own, _)| own == name).map_or(&Tree::Null, |(_, member)| member)
            }
            _ => &Tree::Null,
        })
    }

    pub fn has(&self, name: &str) -> bool {
        matches!(self, Tree::Object(members) if members.iter().any(|(own, _)| own == name))
    }

    pub fn text(&self) -> Option<&str> {
        if let Tree::Leaf(_, text) = self { Some(text) } else { None }
    }

    pub fn elements(&self) -> &[Tree] {
        if let Tree::Array(elements) = self { elements } else { &[] }
    }

    fn leaf(token: Token<'_>) -> Tree {
        let kind = match token {
            Token::Bool(_) => Kind::Bool,
            Token::Time { .. } | Token::Instant { .. } => Kind::Time,
            Token::Text(_) | Token::Bytes(_) | Token::Uuid(_) | Token::TimeOfDay { .. } => Kind::Text,
            _ => Kind::Number,
        };
        token.text().ok().flatten().map_or(Tree::Null, |text| Tree::Leaf(kind, text.into()))
    }
}

struct Builder<'a> {
    arena: &'a Bump,
    values: usize,
}

impl<'a> Builder<'a> {
    /// `schema` is Connect's, or null.
    fn tree(&mut self, node: impl Node<'a>, schema: &serde_json::Value, depth: usize) -> Tree {
        self.values += 1;
        let token = node.token().unwrap_or(Token::Null);
        let token = Logical::of(schema).map_or(token, |logical| logical.apply(token, self.arena));
        match (token, node.shape()) {
            _ if depth > MAX_DEPTH => Tree::Null,
            (Token::Nested(_), Shape::Object) => {
                let mut members = Vec::new();
                _ = node.members(&mut |name, member| {
                    members.push((name.into(), self.tree(member, inner_schema(schema, name), depth + 1)));
                    if self.values < MAX_VALUES { Ok(()) } else { Err(ENOUGH) }
                });
                Tree::Object(members)
            }
            (Token::Nested(_), _) => {
                let mut elements = Vec::new();
                _ = node.elements(&mut |element| {
                    elements.push(self.tree(element, inner_schema(schema, ""), depth + 1));
                    if self.values < MAX_VALUES { Ok(()) } else { Err(ENOUGH) }
                });
                Tree::Array(elements)
            }
            (Token::Text(text), _)
                if let Some(json) = Json::inside(text, self.arena).filter(|json| json.shape() == Shape::Object) =>
            {
                self.tree(json, &serde_json::Value::Null, depth)
            }
            _ => Tree::leaf(token),
        }
    }

    fn of_json(&mut self, bytes: &'a [u8]) -> Option<Tree> {
        let text = str::from_utf8(unprefixed(bytes)).ok()?;
        let (schema, payload) = split_envelope(text).unwrap_or(("null", text));
        let json = Json::new(payload, self.arena).or_else(|| Json::inside(payload, self.arena))?;
        let tree = self.tree(json, &serde_json::from_str(schema).unwrap_or_default(), 0);
        // A path that begins with either word begins at the envelope.
        let needs_envelope = payload.len() < text.len() && (tree.has("payload") || tree.has("schema"));
        Some(if needs_envelope { Tree::Object(vec![("payload".into(), tree)]) } else { tree })
    }

    fn of_value(&mut self, value: &Value<'_, 'a>) -> Option<Tree> {
        let plain = &serde_json::Value::Null;
        Some(match value.schema() {
            Schema::Avro(schema) => self.tree(avro::Node::new(schema, value.bytes, self.arena).ok()?, plain, 0),
            Schema::Protobuf(schema, _) => {
                self.tree(protobuf::Node::new(schema, value.message, value.bytes, self.arena).ok()?, plain, 0)
            }
        })
    }

    /// An array with an object for each line.
    fn of_lines(&mut self, bytes: &'a [u8]) -> Tree {
        let mut all = Vec::new();
        _ = lines::influx(bytes, self.arena, &mut |line| {
            all.extend(line.ok().map(|cells| self.tree(Cells::All(cells), &serde_json::Value::Null, 0)));
            Ok(())
        });
        Tree::Array(all)
    }
}

fn bytes_of(records: &impl RawRecords, index: usize, side: Side) -> Option<&[u8]> {
    if side == Side::Key { records.get(index).key } else { records.get(index).payload }
}

/// The schemas that a sample needs from the registry. One may come several times.
pub fn schemas_named(records: &impl RawRecords, subject: &Subject) -> Vec<SchemaRef> {
    let named = |index: usize| {
        let in_header = records.header(index, subject.side.header()).and_then(SchemaId::from_header);
        let (id, _) = in_header.or(confluent_prefix(bytes_of(records, index, subject.side)?))?;
        Some(SchemaRef { id, subject: subject.clone() })
    };
    (0..records.len()).filter_map(named).collect()
}

/// For each record: its format and its tree, or `None` if it has nothing that can be read.
pub fn trees(
    records: &impl RawRecords,
    subject: Subject,
    schemas: &Arc<Schemas>,
    file: Option<&SchemaFile>,
) -> Vec<Option<(Format, Tree)>> {
    let side = subject.side;
    let arena = Bump::new();
    let plans = Plans::new(subject, schemas, file, None);
    let nothing = Paths::new(Vec::new(), None);
    let mut scanner = match records.encoding() {
        Encoding::Avro(schema) if side == Side::Payload => Scanner::of_container(&plans, &nothing, schema, &arena),
        _ => Scanner::new(&plans, &nothing, &arena),
    };
    let tree_of = |index: usize| {
        let bytes = bytes_of(records, index, side)?;
        let mut builder = Builder { arena: &arena, values: 0 };
        match scanner.unframe(bytes, || records.header(index, side.header())) {
            Ok(value) => return Some((value.schema().format(), builder.of_value(&value)?)),
            Err(ScanError::Misfit(..)) => return None,
            Err(_) => {}
        }
        let json = builder.of_json(bytes).filter(|tree| side == Side::Payload || matches!(tree, Tree::Object(_)));
        match (json, side) {
            (Some(tree), _) => Some((Format::Json, tree)),
            (None, Side::Key) => Some((Format::Json, Tree::leaf(key::text(bytes, &arena)))),
            (None, Side::Payload) => match resembled_format(bytes) {
                Some(Format::Influx) => Some((Format::Influx, builder.of_lines(bytes))),
                Some(Format::Avro | Format::Protobuf | Format::Json) => None,
                _ => Some((Format::Json, Tree::leaf(Token::utf8(bytes)))),
            },
        }
    };
    (0..records.len()).map(tree_of).collect()
}
