//! A Protobuf value for `walk`.

use super::schema::{Field, Kind, MessageId, Schema};
use super::values::MISFIT;
use super::wire::{self, Wire};
use crate::format::Flaw;
use crate::format::token::Token;
use crate::format::walk::{self, Shape, Visited};
use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;

#[derive(Clone, Copy)]
enum Place<'s, 'a> {
    Value(Kind, Wire<'a>),
    /// A field of the message that has these bytes and these fields. It is looked for only when it is read.
    Field(&'s Field, &'a [u8], &'s [Field]),
}

#[derive(Clone, Copy)]
pub struct Node<'s, 'a> {
    schema: &'s Schema,
    place: Place<'s, 'a>,
    arena: &'a Bump,
}

impl<'s, 'a> Node<'s, 'a> {
    pub fn new(schema: &'s Schema, message: MessageId, bytes: &'a [u8], arena: &'a Bump) -> Result<Self, Flaw> {
        wire::each_field(bytes, |_, _| Ok(()))?;
        Ok(Self { schema, place: Place::Value(Kind::Message(message), Wire::Bytes(bytes)), arena })
    }

    fn kind(self) -> Kind {
        match self.place {
            Place::Value(kind, _) => kind,
            Place::Field(field, ..) => field.kind,
        }
    }

    fn is_repeated(self) -> bool {
        matches!(self.place, Place::Field(field, ..) if field.is_repeated)
    }

    /// The key and the value of its entries.
    fn as_map(self) -> Option<&'s [Field; 2]> {
        let Kind::Message(id) = self.kind() else { return None };
        let entry = &self.schema.messages[id];
        entry.fields.as_array().filter(|_| entry.is_map_entry && self.is_repeated())
    }

    /// Of what is not repeated. The last value holds, but a message's parts add up.
    fn value(self) -> Result<Option<Wire<'a>>, Flaw> {
        let (field, bytes, siblings) = match self.place {
            Place::Value(_, wire) => return Ok(Some(wire)),
            Place::Field(field, bytes, siblings) => (field, bytes, siblings),
        };
        let is_rival = |number| siblings.iter().any(|other| other.number == number && other.oneof == field.oneof);
        let mut last = None;
        let mut earlier_parts = ArenaVec::new_in(self.arena);
        wire::each_field(bytes, |number, wire| {
            if number == field.number {
                if let (Some(Wire::Bytes(part)), Kind::Message(_)) = (last.replace(wire), field.kind) {
                    earlier_parts.extend_from_slice(part);
                }
            } else if field.oneof.is_some() && is_rival(number) {
                last = None;
                earlier_parts.clear();
            }
            Ok(())
        })?;
        if let Some(Wire::Bytes(part)) = last.filter(|_| !earlier_parts.is_empty()) {
            earlier_parts.extend_from_slice(part);
            last = Some(Wire::Bytes(earlier_parts.into_bump_slice()));
        }
        Ok(last.or((!field.has_presence).then(|| field.kind.zero())))
    }

    /// Of what is repeated. Numbers may be packed.
    fn each_value(self, mut visit: impl FnMut(Wire<'a>) -> Visited) -> Visited {
        let Place::Field(field, bytes, _) = self.place else { return Ok(()) };
        wire::each_field(bytes, |number, wire| {
            let (kind, mut packed) = match (field.kind.zero(), wire) {
                _ if number != field.number => return Ok(()),
                (Wire::Varint(_), Wire::Bytes(packed)) => (0, packed),
                (Wire::Fixed64(_), Wire::Bytes(packed)) => (1, packed),
                (Wire::Fixed32(_), Wire::Bytes(packed)) => (5, packed),
                _ => return visit(wire),
            };
            while !packed.is_empty() {
                visit(wire::value(kind, &mut packed)?)?;
            }
            Ok(())
        })
    }
}

impl<'a> walk::Node<'a> for Node<'_, 'a> {
    fn shape(self) -> Shape {
        match self.kind() {
            _ if self.as_map().is_some() => Shape::Object,
            _ if self.is_repeated() => Shape::Array,
            Kind::Message(_) if !matches!(self.value(), Ok(None)) => Shape::Object,
            _ => Shape::Leaf,
        }
    }

    fn token(self) -> Result<Token<'a>, Flaw> {
        if self.is_repeated() {
            return Ok(if self.as_map().is_some() { Token::OBJECT } else { Token::ARRAY });
        }
        self.value()?.map_or(Ok(Token::Null), |wire| self.schema.token(self.kind(), wire, self.arena))
    }

    fn members(self, visit: &mut dyn FnMut(&str, Self) -> Visited) -> Visited {
        if let Some(entry @ [key, value]) = self.as_map() {
            return self.each_value(|wire| {
                let Wire::Bytes(bytes) = wire else { return Err(MISFIT) };
                let [key, value] = [key, value].map(|field| Self { place: Place::Field(field, bytes, entry), ..self });
                key.token()?.text().ok().flatten().map_or(Ok(()), |name| visit(&name, value))
            });
        }
        let (Kind::Message(id), Some(Wire::Bytes(bytes))) = (self.kind(), self.value()?) else { return Err(MISFIT) };
        let fields = &self.schema.messages[id].fields;
        fields
            .iter()
            .try_for_each(|field| visit(&field.name, Self { place: Place::Field(field, bytes, fields), ..self }))
    }

    fn elements(self, visit: &mut dyn FnMut(Self) -> Visited) -> Visited {
        self.each_value(|wire| visit(Self { place: Place::Value(self.kind(), wire), ..self }))
    }
}
