//! JSON, with or without Kafka Connect's envelope.

pub(super) mod encode;
mod flat;
mod layout;
mod node;
mod repair;
mod scanner;
mod template;

pub use node::Json;
pub use repair::repaired;

use super::Flaw;
use super::connect::{Envelope, Envelopes};
use super::document::{Found, Paths};
use super::token::Token;
use super::walk::{Rows, walk};
use bumpalo::Bump;
use jiter::{Jiter, JiterError};
use scanner::Scanner;

pub const NOT_JSON: Flaw = "it is not JSON";

/// Reads the documents of one batch.
pub struct Reader<'p, 'a> {
    paths: &'p Paths,
    scanner: Scanner<'p, 'a>,
    envelopes: Envelopes<'p, 'a>,
    /// Whether a scanner can find all the paths.
    is_flat: bool,
    arena: &'a Bump,
}

impl<'p, 'a> Reader<'p, 'a> {
    /// `expected` is about how many documents will come.
    pub fn new(paths: &'p Paths, expected: usize, arena: &'a Bump) -> Self {
        let scanner = Scanner::new(&paths.all, expected, arena);
        Self {
            paths,
            scanner,
            envelopes: Envelopes::new(&paths.all),
            is_flat: paths.is_flat && !paths.has_whole(),
            arena,
        }
    }

    /// How many tokens it finds.
    pub fn width(&self) -> usize {
        self.paths.all.len()
    }

    #[inline(always)]
    pub fn read(&mut self, bytes: &'a [u8], tokens: &mut [Token<'a>], rows: &mut Rows<'a>) -> Result<Found, Flaw> {
        let text = crate::data::short::utf8(bytes);
        if self.is_flat && text.is_some_and(|text| self.scanner.read_as_before(text, tokens)) {
            return Ok(Found::One);
        }
        self.read_anew(bytes, text, tokens, rows)
    }

    #[inline(never)]
    fn read_anew(
        &mut self,
        bytes: &'a [u8],
        text: Option<&'a str>,
        tokens: &mut [Token<'a>],
        rows: &mut Rows<'a>,
    ) -> Result<Found, Flaw> {
        let found = match text.map_or(Err(NOT_JSON), |text| self.read_valid(text, tokens, rows)) {
            Err(NOT_JSON) if let Some(text) = repaired(bytes, self.arena) => self.read_valid(text, tokens, rows),
            found => found,
        };
        match (found, text) {
            // `$value` takes any text as it is.
            (Err(NOT_JSON), Some(text)) if self.paths.has_whole() => {
                tokens.fill(Token::Unreadable);
                tokens[tokens.len() - 1] = Token::Text(text.trim_end_matches(['\r', '\n']));
                Ok(Found::One)
            }
            (found, _) => found,
        }
    }

    fn read_valid(&mut self, text: &'a str, tokens: &mut [Token<'a>], rows: &mut Rows<'a>) -> Result<Found, Flaw> {
        if let Some(envelope) = self.envelopes.open_as_before(text)
            && let Ok(found) = self.read_enveloped(text, &envelope, tokens, rows)
        {
            return Ok(found);
        }
        match self.envelopes.open(text) {
            Some(envelope) => self.read_enveloped(text, &envelope, tokens, rows),
            None => self.read_plain(text, self.is_flat && !Envelopes::may_be_one(text), tokens, rows),
        }
    }

    fn read_enveloped(
        &mut self,
        whole: &'a str,
        envelope: &Envelope<'a>,
        tokens: &mut [Token<'a>],
        rows: &mut Rows<'a>,
    ) -> Result<Found, Flaw> {
        let payload = envelope.payload;
        let found = match self.envelopes.are_named_by_paths {
            _ if payload.trim_ascii() == "null" => return Ok(Found::Tombstone),
            true => self.read_plain(whole, false, tokens, rows)?,
            false if self.is_flat && self.scanner.read_as_before(payload, tokens) => Found::One,
            false => self.read_plain(payload, self.is_flat && !Envelopes::may_be_one(payload), tokens, rows)?,
        };
        let convert = |slot: usize, token: &mut Token<'a>| *token = envelope.typed(slot, *token, self.arena);
        match found {
            Found::Rows => rows.for_each_token(convert),
            _ => tokens.iter_mut().enumerate().for_each(|(slot, token)| convert(slot, token)),
        }
        Ok(found)
    }

    /// The scanner learns from what it reads, so it must never be given anything like an envelope.
    fn read_plain(
        &mut self,
        text: &'a str,
        may_scan: bool,
        tokens: &mut [Token<'a>],
        rows: &mut Rows<'a>,
    ) -> Result<Found, Flaw> {
        if may_scan && self.scanner.scan(text, tokens) {
            return Ok(Found::One);
        }
        rows.clear();
        walk(Json::new(text, self.arena).ok_or(NOT_JSON)?, self.paths.tree(), self.arena, rows).map(|()| Found::Rows)
    }
}

pub(super) fn parser(text: &str) -> Jiter<'_> {
    Jiter::new(text.as_bytes()).with_allow_inf_nan()
}

fn validate(text: &str) -> Result<(), JiterError> {
    let mut jiter = parser(text);
    jiter.next_skip()?;
    jiter.finish()
}

fn is_valid(text: &str) -> bool {
    validate(text).is_ok()
}

/// Of one valid value, with no space around it.
#[inline]
fn scalar<'a>(written: &'a str, arena: &'a Bump) -> Token<'a> {
    match written.as_bytes() {
        [b'"', ..] if written == repair::BROKEN => Token::Unreadable,
        [b'"', ..] if written.contains('\\') => {
            parser(written).next_str().map_or(Token::Unreadable, |text| Token::Text(arena.alloc_str(text)))
        }
        [b'"', ..] => Token::Text(&written[1..written.len() - 1]),
        [b'{' | b'[', ..] => Token::Nested(written),
        b"null" => Token::Null,
        b"true" => Token::Bool(true),
        b"false" => Token::Bool(false),
        _ => Token::Number(written),
    }
}

/// Why a document is not JSON.
pub fn fault(document: &[u8]) -> String {
    match str::from_utf8(document).map(validate) {
        Err(error) => format!("is not UTF-8 text (at byte {})", error.valid_up_to()),
        Ok(Err(error)) if error.to_string().contains("recursion") => "is nested deeper than the limit of 200".into(),
        Ok(Err(error)) => format!("is not JSON: {error}"),
        Ok(Ok(())) => "is not JSON".into(),
    }
}
