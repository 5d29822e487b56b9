//! The fast path for JSON. A producer writes record after record with the same text between the values, so a
//! layout learned from one that the parser accepted reads the next by comparing that text.
//!
//! A document that has a valid one's text around valid scalars is valid, and has the same structure. Anything
//! else, even an escape in a string, is left to the parser.

use super::token::Token;
use std::borrow::Cow;

const MOST_LAYOUTS: usize = 3;
/// Learning costs as much as parsing a few documents.
const LEAST_DOCUMENTS: usize = 8;

struct Piece {
    before: Box<[u8]>,
    /// Which token the scalar after it is.
    token: Option<usize>,
}

struct Layout {
    pieces: Vec<Piece>,
    tail: Box<[u8]>,
    missing: Vec<usize>,
}

pub struct Layouts {
    known: Vec<Layout>,
    room: usize,
}

impl Layouts {
    pub fn new(expected_documents: usize) -> Self {
        Self { known: Vec::new(), room: MOST_LAYOUTS.min(expected_documents / LEAST_DOCUMENTS) }
    }

    /// If it fails, the tokens are garbage.
    #[inline]
    pub fn read<'a>(&self, text: &'a str, tokens: &mut [Token<'a>]) -> bool {
        self.known.iter().any(|layout| layout.read(text, tokens).is_some())
    }

    /// `text` must be valid JSON in which the tokens began at the second number of their `places`.
    pub fn learn(&mut self, text: &str, tokens: &[Token<'_>], places: &[(usize, usize)]) {
        if self.room == 0 || tokens.contains(&Token::Nested) {
            return;
        }
        let bytes = text.as_bytes();
        let (mut pieces, mut piece_start, mut at) = (Vec::new(), 0, 0);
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
                });
                piece_start = end;
            }
            at = end;
        }
        let missing = (0..tokens.len()).filter(|&index| tokens[index] == Token::Missing).collect();
        self.known.push(Layout { pieces, tail: bytes[piece_start..].into(), missing });
        self.room -= 1;
    }
}

impl Layout {
    #[inline]
    fn read<'a>(&self, text: &'a str, tokens: &mut [Token<'a>]) -> Option<()> {
        let (bytes, mut at) = (text.as_bytes(), 0);
        for Piece { before, token } in &self.pieces {
            let start = at + before.len();
            if bytes.get(at..start)? != &before[..] {
                return None;
            }
            at = scalar_end(bytes, start)?;
            if let Some(index) = *token {
                tokens[index] = match bytes[start] {
                    b'"' => Token::Text(Cow::Borrowed(text.get(start + 1..at - 1)?)),
                    b'n' => Token::Null,
                    first @ (b't' | b'f') => Token::Bool(first == b't'),
                    _ => Token::Number(text.get(start..at)?),
                };
            }
        }
        self.missing.iter().for_each(|&index| tokens[index] = Token::Missing);
        (bytes[at..] == self.tail[..]).then_some(())
    }
}

/// Where the scalar that starts at `at` ends, if it is valid and has no escape.
#[inline]
fn scalar_end(bytes: &[u8], at: usize) -> Option<usize> {
    let word = |word: &[u8]| bytes[at..].starts_with(word).then_some(at + word.len());
    match *bytes.get(at)? {
        b'"' => {
            let len = bytes[at + 1..].iter().position(|&byte| byte == b'"' || byte == b'\\' || byte < 0x20)?;
            (bytes[at + 1 + len] == b'"').then_some(at + len + 2)
        }
        b't' => word(b"true"),
        b'f' => word(b"false"),
        b'n' => word(b"null"),
        first => number_end(bytes, at + usize::from(first == b'-')),
    }
}

#[inline]
fn number_end(bytes: &[u8], start: usize) -> Option<usize> {
    let digits = |from: usize| {
        let count = bytes.get(from..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(from + count)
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
