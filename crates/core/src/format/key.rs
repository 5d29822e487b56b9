//! A Kafka key that has no schema, as `$key` reads it.

use super::connect::{Logical, split_envelope};
use super::json::Json;
use super::token::Token;
use super::walk::Node;
use crate::data::short;
use crate::lang::topology::KeyFormat;
use bumpalo::Bump;

/// `None` if the bytes are not of that format, or the format is not one of Java's serializers.
pub fn serialized<'a>(bytes: &'a [u8], format: KeyFormat, arena: &'a Bump) -> Option<Token<'a>> {
    match format {
        KeyFormat::Long => Some(Token::Long(i64::from_be_bytes(bytes.try_into().ok()?))),
        KeyFormat::Int => Some(Token::Long(i32::from_be_bytes(bytes.try_into().ok()?).into())),
        KeyFormat::Uuid => {
            let fits = |(at, byte): (usize, &u8)| {
                if [8, 13, 18, 23].contains(&at) { *byte == b'-' } else { byte.is_ascii_hexdigit() }
            };
            let text =
                str::from_utf8(bytes).ok().filter(|_| bytes.len() == 36 && bytes.iter().enumerate().all(fits))?;
            Some(Token::Text(arena.alloc_str(&text.to_ascii_lowercase())))
        }
        KeyFormat::Text | KeyFormat::Avro | KeyFormat::Protobuf => None,
    }
}

/// The value inside a JSON string, Connect's envelope or the prefix of a JSON Schema. Any other text is as it is.
#[inline(always)]
pub fn text<'a>(bytes: &'a [u8], arena: &'a Bump) -> Token<'a> {
    if short::is_plain(bytes) && !matches!(bytes[0], b'"' | b'{') { Token::utf8(bytes) } else { any_text(bytes, arena) }
}

#[inline(never)]
fn any_text<'a>(bytes: &'a [u8], arena: &'a Bump) -> Token<'a> {
    let wrapped = if matches!(bytes.first(), Some(0 | b'"' | b'{')) { unwrapped(bytes, arena) } else { None };
    wrapped.unwrap_or_else(|| if bytes.contains(&0) { Token::Unreadable } else { Token::utf8(bytes) })
}

fn unwrapped<'a>(bytes: &'a [u8], arena: &'a Bump) -> Option<Token<'a>> {
    let json = |bytes| Json::new(str::from_utf8(bytes).ok()?, arena);
    let mut logical = None;
    let value = match bytes {
        // No schema has the id 0, and a small binary number begins so.
        [0, 0, 0, 0, 0, ..] => return None,
        [0, _, _, _, _, rest @ ..] => json(rest)?,
        [b'"', ..] => json(bytes)?,
        _ => {
            let (schema, payload) = split_envelope(str::from_utf8(bytes).ok()?)?;
            if schema.contains("\"name\"") {
                logical = Logical::of(&serde_json::from_str(schema).unwrap_or_default());
            }
            json(payload.as_bytes())?
        }
    };
    let token = value.token().ok()?;
    Some(match logical.map_or(token, |logical| logical.apply(token, arena)) {
        Token::Nested(_) => Token::Text(value.text()),
        scalar => scalar,
    })
}

/// What `$key` gives for a key that is text.
pub fn plain_key(bytes: &[u8]) -> Option<String> {
    text(bytes, &Bump::new()).text().ok().flatten().map(String::from)
}
