//! A record's payload or its key, in whichever format it has, as the tokens at a few paths.

use super::avro::{self, Plans, ScanError, Schemas, Side, Subject, confluent_prefix};
use super::json;
use super::raw::{Encoding, RawRecords};
use super::token::Token;
use crate::lang::topology::Format;
use std::sync::Arc;

/// What one source reads on one side of its records.
pub struct Projection {
    side: Side,
    format: Format,
    /// The empty path is the whole value.
    paths: Vec<String>,
    /// All but that, which is last.
    members: usize,
    plans: Plans,
}

impl Projection {
    /// `file` is the local schema, if there is one.
    pub fn new(
        subject: Subject,
        format: Format,
        mut paths: Vec<String>,
        wants_whole: bool,
        schemas: &Arc<Schemas>,
        file: Option<&str>,
    ) -> Self {
        let members = paths.len();
        paths.extend(wants_whole.then(String::new));
        Self { side: subject.side, format, plans: Plans::new(&paths, subject, schemas, file), paths, members }
    }

    /// Where the whole value's token is.
    pub fn whole(&self) -> usize {
        self.members
    }
}

pub struct Document<'w, 'a> {
    wanted: &'w Projection,
    json: json::Scanner<'w>,
    /// Unless all is surely JSON or text.
    avro: Option<avro::Scanner<'w>>,
    pub tokens: Vec<Token<'a>>,
    /// Why the last one that was not Avro was not, where that is a fault.
    error: Option<ScanError>,
    /// Schemas for lack of which some record could not be judged at all. One may come several times.
    pub missing_schemas: Vec<avro::SchemaRef>,
}

impl<'w, 'a> Document<'w, 'a> {
    pub fn new(wanted: &'w Projection, encoding: &Encoding, expected: usize) -> Self {
        let avro = match (encoding, wanted.side, wanted.format) {
            (Encoding::Avro(schema), Side::Payload, _) => Some(avro::Scanner::new(&wanted.plans, Some(schema))),
            (Encoding::Declared, _, Format::Avro) => Some(avro::Scanner::new(&wanted.plans, None)),
            (Encoding::Declared, Side::Key, _) if wanted.members > 0 => Some(avro::Scanner::new(&wanted.plans, None)),
            _ => None,
        };
        let json = json::Scanner::new(&wanted.paths[..wanted.members], expected);
        Self {
            wanted,
            json,
            avro,
            tokens: vec![Token::Missing; wanted.paths.len()],
            error: None,
            missing_schemas: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn open(&mut self, bytes: Option<&'a [u8]>, records: &'a impl RawRecords, index: usize) {
        if self.tokens.is_empty() {
            return;
        }
        let Some(bytes) = bytes else { return self.tokens.fill(Token::Missing) };
        if let Some(avro) = &mut self.avro {
            let side = self.wanted.side;
            match avro.scan(bytes, || records.header(index, side.header()), &mut self.tokens) {
                Ok(()) => return,
                // Keys are often text or JSON where payloads are Avro.
                Err(ScanError::Unframed) if side == Side::Key => {}
                Err(error) => return self.fall_back(bytes, error),
            }
        }
        self.open_plain(bytes);
    }

    #[inline(always)]
    fn open_plain(&mut self, bytes: &'a [u8]) {
        let (members, whole) = self.tokens.split_at_mut(self.wanted.members);
        let is_key = self.wanted.side == Side::Key;
        if !members.is_empty() {
            self.json.scan(Some(unprefixed(bytes)).filter(|bytes| !is_key || !bytes.is_empty()), members);
        }
        if let [whole] = whole {
            *whole = match is_key {
                true => str::from_utf8(bytes).map_or(Token::Unreadable, |text| Token::Text(text.into())),
                false => json::bare(unprefixed(bytes)),
            };
        }
    }

    #[inline(never)]
    fn fall_back(&mut self, bytes: &'a [u8], error: ScanError) {
        let is_key = self.wanted.side == Side::Key;
        let is_json_source = self.wanted.format == Format::Json;
        match error {
            ScanError::NoRegistry(_) if is_key && is_json_source => self.open_plain(bytes),
            ScanError::Json if is_key => self.open_plain(unprefixed(bytes)),
            ScanError::Unresolved(id) => {
                if self.missing_schemas.last().is_none_or(|last| last.id != id) {
                    self.missing_schemas.push(self.wanted.plans.reference(id));
                }
            }
            fault => {
                self.error = Some(fault);
                self.tokens.fill(Token::Unreadable);
            }
        }
    }

    /// Why the tokens of the only record that it opened, which had these bytes, are unreadable.
    pub fn fault(&self, bytes: &[u8]) -> String {
        let looks_like_json = matches!(unprefixed(bytes).trim_ascii_start(), [b'{' | b'[', ..]);
        match &self.error {
            Some(ScanError::Unreadable(why)) => why.clone(),
            Some(ScanError::Json) => "has a JSON Schema; set `format = \"json\"`".into(),
            Some(ScanError::NoRegistry(_)) if self.wanted.side == Side::Key => {
                "begins with a zero byte. If it is Avro with a schema's id, pass --schema-registry. If it is a binary \
                 number, as from Java's LongSerializer, take the source's `key` from the payload"
                    .into()
            }
            Some(ScanError::NoRegistry(_)) => "names its schema by an id; pass --schema-registry".into(),
            Some(_) if looks_like_json => "looks like JSON, and the source has `format = \"avro\"`".into(),
            Some(_) => "names no schema. For bare Avro or single objects, give the source a `schema` file".into(),
            None => binary_guess(bytes)
                .filter(|_| !looks_like_json)
                .map_or_else(|| json::fault(unprefixed(bytes)), String::from),
        }
    }
}

/// Without the prefix of Confluent's JSON Schema serializer, or a byte order mark.
#[inline]
pub fn unprefixed(bytes: &[u8]) -> &[u8] {
    match bytes {
        [0, _, _, _, _, rest @ ..] | [0xef, 0xbb, 0xbf, rest @ ..] => rest,
        _ => bytes,
    }
}

fn binary_guess(bytes: &[u8]) -> Option<&'static str> {
    let is_text =
        str::from_utf8(bytes).is_ok_and(|text| !text.contains(|c: char| c.is_control() && !c.is_whitespace()));
    Some(match (confluent_prefix(bytes), bytes) {
        _ if is_text => return None,
        (Some((_, [0, rest @ ..])), _) if is_protobuf(rest) => {
            "looks like Protobuf from a schema registry, which is not read"
        }
        (Some(_), _) => "looks like Avro from a schema registry; set `format = \"avro\"`, and pass --schema-registry",
        _ if bytes.starts_with(&avro::SINGLE_OBJECT) => {
            "looks like an Avro single object; set `format = \"avro\"` and `schema`"
        }
        (_, [b'O', b'b', b'j', 1, ..]) => "looks like a whole Avro container file, which only `replay` reads",
        _ if is_protobuf(bytes) => "looks like Protobuf, which is not read",
        _ => "is not text. If it is bare Avro, set `format = \"avro\"` and `schema`",
    })
}

/// Whether it is a row of Protobuf's fields that ends where the bytes do.
fn is_protobuf(mut bytes: &[u8]) -> bool {
    let varint = |bytes: &mut &[u8]| {
        let digits = bytes.split_off(..=bytes.iter().take(10).position(|byte| *byte < 0x80)?)?;
        Some(digits.iter().rev().fold(0_u64, |n, digit| n << 7 | u64::from(digit & 0x7f)))
    };
    let field = |bytes: &mut &[u8]| {
        let len = match varint(bytes).filter(|tag| tag >> 3 > 0)? & 7 {
            0 => varint(bytes).map(|_| 0)?,
            1 => 8,
            2 => varint(bytes)?.try_into().ok()?,
            5 => 4,
            _ => return None,
        };
        bytes.split_off(..len).map(drop)
    };
    std::iter::from_fn(|| (!bytes.is_empty()).then(|| field(&mut bytes)))
        .try_fold(false, |_, field| field.map(|()| true))
        == Some(true)
}
