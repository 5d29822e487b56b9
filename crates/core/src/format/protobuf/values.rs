//! What one value of a field reads as.

use super::schema::{Field, Kind, MessageId, Schema};
use super::wire::{self, Wire, unzigzag};
use crate::format::Flaw;
use crate::format::connect::DAY;
use crate::format::token::{Token, in_seconds, nanoseconds};
use bumpalo::Bump;
use prost_types::field_descriptor_proto::Type;

pub const MISFIT: Flaw = "a field is of another type than the schema says";
pub const UNKNOWN: Flaw = "a path leads to a type that neither the schema nor its imports define";

/// Of a message that stands for one value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    Timestamp,
    Duration,
    Wrapper(Type),
    /// These three are what Kafka Connect's converter writes.
    Date,
    TimeOfDay,
    Decimal,
}

impl Meaning {
    pub fn of(name: &str, fields: &[Field]) -> Option<Self> {
        Some(match (name, fields) {
            ("google.protobuf.Timestamp", _) => Meaning::Timestamp,
            ("google.protobuf.Duration", _) => Meaning::Duration,
            ("google.type.Date", _) => Meaning::Date,
            ("google.type.TimeOfDay", _) => Meaning::TimeOfDay,
            ("confluent.type.Decimal", _) => Meaning::Decimal,
            (_, &[Field { kind: Kind::Scalar(ty), .. }])
                if name.starts_with("google.protobuf.") && name.ends_with("Value") =>
            {
                Meaning::Wrapper(ty)
            }
            _ => return None,
        })
    }

    fn token(self, bytes: &[u8]) -> Result<Token<'_>, Flaw> {
        let mut parts = [None; 4];
        wire::each_field(bytes, |number, wire| {
            parts.get_mut(number as usize - 1).into_iter().for_each(|part| *part = Some(wire));
            Ok(())
        })?;
        let whole = |index: usize| match parts[index] {
            None => Ok(0),
            Some(Wire::Varint(value)) => Ok(value as i64),
            Some(_) => Err(MISFIT),
        };
        Ok(match self {
            Meaning::Timestamp => Token::Instant { seconds: whole(0)?, nanos: whole(1)? as i32 },
            Meaning::Duration => Token::Double(in_seconds(nanoseconds(whole(0)?, whole(1)? as i32))),
            Meaning::Wrapper(ty) => scalar(ty, parts[0].unwrap_or(zero(ty)))?,
            Meaning::Date => days(whole(0)?, whole(1)?, whole(2)?).map_or(Token::Null, |count| Token::Time {
                count,
                unit: DAY,
                is_local: true,
            }),
            Meaning::TimeOfDay => {
                let [hours, minutes, seconds, nanos] =
                    [whole(0)?, whole(1)?, whole(2)?, whole(3)?].map(|part| i64::from(part as i32));
                Token::TimeOfDay {
                    count: ((hours * 60 + minutes) * 60 + seconds) * 1000 + nanos / 1_000_000,
                    unit: 1_000_000,
                }
            }
            Meaning::Decimal => match parts[0].unwrap_or(Wire::Bytes(&[])) {
                Wire::Bytes(unscaled) => Token::decimal(unscaled, (whole(2)? as i32).into())?,
                _ => return Err(MISFIT),
            },
        })
    }
}

/// Since 1970. `None` for a date that lacks a part.
fn days(year: i64, month: i64, day: i64) -> Option<i64> {
    let date = jiff::civil::Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok()?;
    Some(date.duration_since(jiff::civil::date(1970, 1, 1)).as_hours() / 24)
}

/// What a field that is left out stands for.
pub fn zero(ty: Type) -> Wire<'static> {
    match ty {
        Type::Double | Type::Fixed64 | Type::Sfixed64 => Wire::Fixed64(0),
        Type::Float | Type::Fixed32 | Type::Sfixed32 => Wire::Fixed32(0),
        Type::String | Type::Bytes | Type::Message | Type::Group => Wire::Bytes(&[]),
        _ => Wire::Varint(0),
    }
}

impl Kind {
    pub fn zero(self) -> Wire<'static> {
        match self {
            Kind::Scalar(ty) => zero(ty),
            Kind::Enum(_) => Wire::Varint(0),
            Kind::Message(_) | Kind::Unknown => Wire::Bytes(&[]),
        }
    }
}

#[inline(always)]
pub fn scalar(ty: Type, wire: Wire<'_>) -> Result<Token<'_>, Flaw> {
    Ok(match (ty, wire) {
        (Type::String, Wire::Bytes(bytes)) => Token::utf8(bytes),
        (Type::Double, Wire::Fixed64(bits)) => Token::Double(f64::from_bits(bits)),
        (Type::Int64, Wire::Varint(bits)) | (Type::Sfixed64, Wire::Fixed64(bits)) => Token::Long(bits as i64),
        (Type::Uint64, Wire::Varint(bits)) | (Type::Fixed64, Wire::Fixed64(bits)) => {
            i64::try_from(bits).map_or(Token::Unsigned(bits), Token::Long)
        }
        (Type::Int32, Wire::Varint(bits)) => Token::Long((bits as i32).into()),
        (Type::Uint32, Wire::Varint(bits)) => Token::Long((bits as u32).into()),
        (Type::Sint32 | Type::Sint64, Wire::Varint(bits)) => Token::Long(unzigzag(bits)),
        (Type::Bool, Wire::Varint(bits)) => Token::Bool(bits != 0),
        (Type::Float, Wire::Fixed32(bits)) => Token::float(f32::from_bits(bits)),
        (Type::Fixed32, Wire::Fixed32(bits)) => Token::Long(bits.into()),
        (Type::Sfixed32, Wire::Fixed32(bits)) => Token::Long((bits as i32).into()),
        (Type::Bytes, Wire::Bytes(bytes)) => Token::Bytes(bytes),
        _ => return Err(MISFIT),
    })
}

impl Schema {
    /// A number that an enum has no name for is that number.
    #[inline]
    pub(super) fn token<'a>(&self, kind: Kind, wire: Wire<'a>, arena: &'a Bump) -> Result<Token<'a>, Flaw> {
        match (kind, wire) {
            (Kind::Scalar(ty), _) => scalar(ty, wire),
            (Kind::Enum(id), Wire::Varint(bits)) => {
                let named = self.enums[id].iter().find(|(number, _)| *number == bits as i32);
                Ok(named.map_or(Token::Long((bits as i32).into()), |(_, name)| Token::Text(arena.alloc_str(name))))
            }
            (Kind::Message(id), Wire::Bytes(bytes)) => self.token_of_message(id, bytes),
            (Kind::Unknown, _) => Err(UNKNOWN),
            _ => Err(MISFIT),
        }
    }

    fn token_of_message<'a>(&self, id: MessageId, bytes: &'a [u8]) -> Result<Token<'a>, Flaw> {
        self.messages[id].meaning.map_or(Ok(Token::OBJECT), |meaning| meaning.token(bytes))
    }
}
