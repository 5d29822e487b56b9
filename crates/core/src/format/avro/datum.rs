//! Avro's binary encoding: reads a value, or passes over one.

use super::schema::{Leaf, Schema, Type, TypeId};
use crate::format::Flaw;
use crate::format::token::Token;

/// As deep as JSON may be.
const MAX_DEPTH: usize = 200;

const CUT_SHORT: Flaw = "it ends too early";

/// The bytes that are still to be read.
pub struct Datum<'a>(pub &'a [u8]);

impl<'a> Datum<'a> {
    #[inline(always)]
    pub fn long(&mut self) -> Result<i64, Flaw> {
        let mut zigzag = 0_u64;
        for (index, &byte) in self.0.iter().take(10).enumerate() {
            zigzag |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                self.0 = &self.0[index + 1..];
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(if self.0.len() < 10 { CUT_SHORT } else { "it has a number of over ten bytes" })
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Flaw> {
        self.0.split_off(..len).ok_or(CUT_SHORT)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Flaw> {
        self.take(N)?.try_into().map_err(|_| CUT_SHORT)
    }

    /// So many bytes, or else as many as the number before them says.
    #[inline(always)]
    pub fn bytes(&mut self, size: Option<usize>) -> Result<&'a [u8], Flaw> {
        let len = match size {
            Some(size) => size,
            None => self.long()?.try_into().map_err(|_| "it has a length below zero")?,
        };
        self.take(len)
    }

    /// A union's branch, or an enum's symbol.
    #[inline]
    pub fn choose<'t, T>(&mut self, among: &'t [T]) -> Result<&'t T, Flaw> {
        among.get(self.long()? as usize).ok_or("it names a branch or a symbol that the schema does not have")
    }

    /// How many items the next block of an array or a map has. After the last, 0.
    pub fn block(&mut self) -> Result<u64, Flaw> {
        let count = self.long()?;
        if count < 0 {
            self.long()?;
        }
        Ok(count.unsigned_abs())
    }

    pub fn skip_items(&mut self, schema: &Schema, ty: TypeId, count: u64, depth: usize) -> Result<(), Flaw> {
        // Items of no size take no time, however many there are said to be.
        match schema.types[ty].1 {
            Some(size) => self.take(usize::try_from(count).unwrap_or(usize::MAX).saturating_mul(size)).map(drop),
            None => (0..count).try_for_each(|_| self.skip(schema, ty, depth)),
        }
    }

    #[inline(always)]
    pub fn skip(&mut self, schema: &Schema, ty: TypeId, depth: usize) -> Result<(), Flaw> {
        match &schema.types[ty] {
            (_, Some(size)) => self.take(*size).map(drop),
            (Type::Leaf(Leaf::Long | Leaf::Count(_)) | Type::Enum(_), _) => self.long().map(drop),
            (Type::Leaf(Leaf::Rest), _) => self.take(self.0.len()).map(drop),
            (Type::Leaf(_), _) => self.bytes(None).map(drop),
            (nested, _) => self.skip_nested(schema, nested, depth + 1),
        }
    }

    #[inline(never)]
    fn skip_nested(&mut self, schema: &Schema, ty: &Type, depth: usize) -> Result<(), Flaw> {
        match ty {
            _ if depth > MAX_DEPTH => Err("it is nested deeper than the limit of 200"),
            Type::Record(fields) => fields.iter().try_for_each(|(_, field)| self.skip(schema, *field, depth)),
            Type::Union(branches) => self.choose(branches).and_then(|&branch| self.skip(schema, branch, depth)),
            Type::Array(items) => loop {
                match self.block()? {
                    0 => return Ok(()),
                    count => self.skip_items(schema, *items, count, depth)?,
                }
            },
            Type::Map(values) => loop {
                match self.block()? {
                    0 => return Ok(()),
                    count => {
                        (0..count).try_for_each(|_| self.bytes(None).and_then(|_| self.skip(schema, *values, depth)))?
                    }
                }
            },
            Type::Leaf(_) | Type::Enum(_) => Ok(()),
        }
    }

    #[inline(always)]
    pub fn leaf(&mut self, leaf: Leaf) -> Result<Token<'a>, Flaw> {
        Ok(match leaf {
            Leaf::Null => Token::Null,
            Leaf::Bool => match self.array()? {
                [byte @ (0 | 1)] => Token::Bool(byte == 1),
                _ => return Err("it has a bool that is neither 0 nor 1"),
            },
            Leaf::Long => Token::Long(self.long()?),
            Leaf::Float => Token::float(f32::from_le_bytes(self.array()?)),
            Leaf::Double => Token::Double(f64::from_le_bytes(self.array()?)),
            Leaf::String => Token::utf8(self.bytes(None)?),
            Leaf::Bytes(size) => Token::Bytes(self.bytes(size)?),
            Leaf::Rest => Token::Bytes(self.take(self.0.len())?),
            Leaf::Decimal { size, scale } => Token::decimal(self.bytes(size)?, scale.into())?,
            Leaf::BigDecimal => {
                let mut inner = Datum(self.bytes(None)?);
                Token::decimal(inner.bytes(None)?, inner.long()?)?
            }
            Leaf::Uuid => Token::Uuid(self.take(16)?.try_into().map_err(|_| CUT_SHORT)?),
            Leaf::Count(count) => count.token(self.long()?),
        })
    }
}
