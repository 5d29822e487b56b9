//! An Avro value for `walk`.

use super::datum::Datum;
use super::schema::{Schema, Type, TypeId};
use crate::format::Flaw;
use crate::format::token::Token;
use crate::format::walk::{self, Shape, Visited};
use bumpalo::Bump;

#[derive(Clone, Copy)]
pub struct Node<'s, 'a> {
    schema: &'s Schema,
    /// Never a union.
    ty: TypeId,
    bytes: &'a [u8],
    arena: &'a Bump,
}

impl<'s, 'a> Node<'s, 'a> {
    /// The datum must be whole, and nothing more.
    pub fn new(schema: &'s Schema, bytes: &'a [u8], arena: &'a Bump) -> Result<Self, Flaw> {
        let mut datum = Datum(bytes);
        let root = Self { schema, ty: schema.root, bytes, arena }.take(schema.root, &mut datum)?;
        if datum.0.is_empty() { Ok(root) } else { Err("it goes on after its end") }
    }

    /// The next value of the datum.
    fn take(self, mut ty: TypeId, datum: &mut Datum<'a>) -> Result<Self, Flaw> {
        while let Type::Union(branches) = &self.schema.types[ty].0 {
            ty = *datum.choose(branches)?;
        }
        let start = datum.0;
        datum.skip(self.schema, ty, 0)?;
        Ok(Self { ty, bytes: &start[..start.len() - datum.0.len()], ..self })
    }

    fn each_in_blocks(self, mut read: impl FnMut(&mut Datum<'a>) -> Visited) -> Visited {
        let mut datum = Datum(self.bytes);
        while let count @ 1.. = datum.block()? {
            (0..count).try_for_each(|_| read(&mut datum))?;
        }
        Ok(())
    }

    fn variable_decimal(self) -> Result<Token<'a>, Flaw> {
        let mut parts = [Token::Missing; 2];
        walk::Node::members(self, &mut |name, member| {
            parts[usize::from(name == "value")] = walk::Node::token(member)?;
            Ok(())
        })?;
        let [Token::Long(scale), Token::Bytes(unscaled)] = parts else { return Ok(Token::OBJECT) };
        Token::decimal(unscaled, scale)
    }
}

impl<'a> walk::Node<'a> for Node<'_, 'a> {
    fn shape(self) -> Shape {
        match self.schema.types[self.ty].0 {
            Type::Record(_) | Type::Map(_) => Shape::Object,
            Type::Array(_) => Shape::Array,
            _ => Shape::Leaf,
        }
    }

    fn token(self) -> Result<Token<'a>, Flaw> {
        match &self.schema.types[self.ty].0 {
            Type::Leaf(leaf) => Datum(self.bytes).leaf(*leaf),
            Type::Enum(symbols) => Ok(Token::Text(self.arena.alloc_str(Datum(self.bytes).choose(symbols)?))),
            Type::Array(_) => Ok(Token::ARRAY),
            _ if self.schema.variable_decimals.contains(&self.ty) => self.variable_decimal(),
            _ => Ok(Token::OBJECT),
        }
    }

    fn members(self, visit: &mut dyn FnMut(&str, Self) -> Visited) -> Visited {
        match &self.schema.types[self.ty].0 {
            Type::Record(fields) => {
                let mut datum = Datum(self.bytes);
                fields.iter().try_for_each(|(name, ty)| visit(name, self.take(*ty, &mut datum)?))
            }
            &Type::Map(values) => self.each_in_blocks(|datum| {
                let name = str::from_utf8(datum.bytes(None)?);
                let value = self.take(values, datum)?;
                name.map_or(Ok(()), |name| visit(name, value))
            }),
            _ => Ok(()),
        }
    }

    fn elements(self, visit: &mut dyn FnMut(Self) -> Visited) -> Visited {
        let Type::Array(items) = self.schema.types[self.ty].0 else { return Ok(()) };
        self.each_in_blocks(|datum| visit(self.take(items, datum)?))
    }
}
