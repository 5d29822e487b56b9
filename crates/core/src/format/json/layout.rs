//! The fast path for JSON. A producer writes record after record with the same text between the values, so a
//! layout learned from one that the parser accepted reads the next by comparing that text.
//!
//! A document that has a valid one's text around valid scalars is valid, and has the same structure. Anything
//! else, even an escape in a string, is left to the parser.

use super::scanner::Found;
use super::template::ByteTemplates;
use crate::data::short;
use crate::format::token::Token;
use std::ops::Range;

const MAX_LAYOUTS: usize = 3;
/// Learning costs as much as parsing a few documents.
const MIN_DOCUMENTS: usize = 8;
/// With this many more misses than four for each hit, the order of the members varies too much, and it gives up.
const MAX_EXCESS_MISSES: usize = 32;

struct Piece {
    before: Box<[u8]>,
    /// Which token the scalar after it is.
    token: Option<usize>,
    /// Whether a path goes on past that scalar, so that as text it would have to be read as JSON.
    is_passed: bool,
}

struct MemberOrder {
    pieces: Vec<Piece>,
    tail: Box<[u8]>,
    missing: Vec<usize>,
}

pub struct MemberOrders {
    known: Vec<MemberOrder>,
    room: usize,
    templates: ByteTemplates,
    credit: usize,
}

impl MemberOrders {
    pub fn new(expected_documents: usize) -> Self {
        let room = MAX_LAYOUTS.min(expected_documents / MIN_DOCUMENTS);
        Self { known: Vec::new(), room, templates: ByteTemplates::new(expected_documents), credit: MAX_EXCESS_MISSES }
    }

    /// If it fails, the tokens are garbage.
    #[inline(always)]
    pub fn read<'a>(&mut self, text: &'a str, tokens: &mut [Token<'a>]) -> bool {
        self.templates.read(text, tokens) || (self.credit > 0 && self.read_by_layout(text, tokens))
    }

    /// Whether the parser should be given a document that no layout reads, so that its layout is learnt.
    pub fn can_learn(&self) -> bool {
        self.room > 0
    }

    #[inline(never)]
    fn read_by_layout<'a>(&mut self, text: &'a str, tokens: &mut [Token<'a>]) -> bool {
        let found = self.known.iter().find(|layout| layout.read(text, tokens).is_some());
        self.credit = if found.is_some() { self.credit + 4 } else { self.credit - usize::from(self.room == 0) };
        found.inspect(|layout| self.templates.learn(text, layout.scalars(text.as_bytes()), tokens.len())).is_some()
    }

    /// `text` must be valid JSON in which the tokens were found.
    pub fn learn(&mut self, text: &str, tokens: &[Token<'_>], Found { places, passed }: &Found) {
        if self.room == 0 || tokens.iter().any(|token| matches!(token, Token::Nested(_))) {
            return;
        }
        let bytes = text.as_bytes();
        let mut pieces = Vec::new();
        let mut piece_start = 0;
        let mut at = 0;
        while at < bytes.len() {
            if bytes[at].is_ascii_whitespace() || b"{}[],:".contains(&bytes[at]) {
                at += 1;
                continue;
            }
            let Some(end) = scalar_end(bytes, at) else { return };
            if !bytes[end..].trim_ascii_start().starts_with(b":") {
                pieces.push(Piece {
                    before: bytes[piece_start..at].into(),
                    token: places.iter().position(|place| place.1 == at),
                    is_passed: passed.contains(&at),
                });
                piece_start = end;
            }
            at = end;
        }
        let missing = (0..tokens.len()).filter(|&index| tokens[index] == Token::Missing).collect();
        self.known.push(MemberOrder { pieces, tail: bytes[piece_start..].into(), missing });
        self.room -= 1;
    }
}

impl MemberOrder {
    #[inline]
    fn read<'a>(&self, text: &'a str, tokens: &mut [Token<'a>]) -> Option<()> {
        let bytes = text.as_bytes();
        let mut at = 0;
        for Piece { before, token, is_passed } in &self.pieces {
            let start = at + before.len();
            if !short::equal(bytes.get(at..start)?, before) || (*is_passed && bytes.get(start) == Some(&b'"')) {
                return None;
            }
            at = scalar_end(bytes, start)?;
            if let Some(index) = *token {
                tokens[index] = token_at(text, start..at)?;
            }
        }
        self.missing.iter().for_each(|&index| tokens[index] = Token::Missing);
        short::equal(&bytes[at..], &self.tail).then_some(())
    }

    /// Of a document that it has read: where each is, and which token.
    fn scalars(&self, bytes: &[u8]) -> impl Iterator<Item = (Range<usize>, Option<usize>)> {
        self.pieces.iter().scan(0, move |at, Piece { before, token, .. }| {
            let start = *at + before.len();
            *at = scalar_end(bytes, start)?;
            Some((start..*at, *token))
        })
    }
}

/// The scalar there must be valid, and have no escape.
#[inline(always)]
pub fn token_at(text: &str, Range { start, end }: Range<usize>) -> Option<Token<'_>> {
    Some(match *text.as_bytes().get(start)? {
        b'"' => Token::Text(text.get(start + 1..end - 1)?),
        b'n' => Token::Null,
        first @ (b't' | b'f') => Token::Bool(first == b't'),
        _ => Token::Number(text.get(start..end)?),
    })
}

/// Where the scalar that starts at `at` ends, if it is valid and has no escape.
#[inline(always)]
pub fn scalar_end(bytes: &[u8], at: usize) -> Option<usize> {
    let word = |word: &[u8]| bytes[at..].starts_with(word).then_some(at + word.len());
    match *bytes.get(at)? {
        b'"' => {
            let end =
                first_of(bytes, at + 1, |word| any_below(word, 0x20) | any_equal(word, b'"') | any_equal(word, b'\\'));
            (bytes.get(end) == Some(&b'"')).then_some(end + 1)
        }
        b't' => word(b"true"),
        b'f' => word(b"false"),
        b'n' => word(b"null"),
        first => number_end(bytes, at + usize::from(first == b'-')),
    }
}

const ONES: u64 = u64::MAX / 255;
const HIGH_BITS: u64 = ONES << 7;

/// Marks, in its high bit, the first byte of the word that is below `limit`, and perhaps others after it.
#[inline(always)]
fn any_below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(ONES * u64::from(limit)) & !word & HIGH_BITS
}

#[inline(always)]
fn any_equal(word: u64, byte: u8) -> u64 {
    any_below(word ^ (ONES * u64::from(byte)), 1)
}

/// The place of the first byte from `at` on that `marks` marks, eight at a time. It must mark a zero, which is
/// what lies beyond the end.
#[inline(always)]
fn first_of(bytes: &[u8], mut at: usize, marks: impl Fn(u64) -> u64) -> usize {
    loop {
        let rest = bytes.get(at..).unwrap_or_default();
        let word = match (rest.first_chunk(), bytes.last_chunk()) {
            (Some(&word), _) => u64::from_le_bytes(word),
            (None, Some(&last)) => u64::from_le_bytes(last).unbounded_shr(64 - 8 * rest.len() as u32),
            (None, None) => rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        match marks(word) {
            0 => at += 8,
            marked => return at + marked.trailing_zeros() as usize / 8,
        }
    }
}

#[inline(always)]
fn number_end(bytes: &[u8], start: usize) -> Option<usize> {
    let digits = |from: usize| {
        // Digits become 0 to 9, and adding 0x76 carries any other byte into its high bit.
        let others = |word: u64| ((word ^ (ONES * 0x30)).wrapping_add(ONES * 0x76) | word) & HIGH_BITS;
        Some(first_of(bytes, from, others)).filter(|&end| end > from)
    };
    let mut end = digits(start).filter(|&end| bytes[start] != b'0' || end == start + 1)?;
    if bytes.get(end) == Some(&b'.') {
        end = digits(end + 1)?;
    }
    if matches!(bytes.get(end), Some(b'e' | b'E')) {
        end = digits(end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-'))))?;
    }
    Some(end)
}
