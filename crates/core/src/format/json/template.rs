//! The fastest path for JSON. Most documents of a topic have one of a few lengths, with their values in the same places.
//!
//! A document that has digits where a valid one has digits, plain characters where that has a string, and all its other
//! bytes, is valid too. That is a range for each byte, which the processor checks sixteen at a time.

use super::layout::token_at;
use crate::format::token::Token;
use std::ops::Range;
use wide::u8x16;

const LANES: usize = 16;
const LENGTHS: Range<usize> = LANES..1024;
/// With this many more misses than hits, lengths vary too much, and it gives up.
const MAX_EXCESS_MISSES: usize = 32;
/// Of those that are expected, one in so many may be made a byte template.
const DOCUMENTS_EACH: usize = 32;

/// Sixteen bytes' ranges.
struct Strip {
    least: u8x16,
    width: u8x16,
}

struct ByteTemplate {
    len: usize,
    strips: Vec<Strip>,
    /// The last sixteen bytes, which overlap those before.
    tail: Strip,
    /// By token. `None` if it is missing.
    places: Vec<Option<Range<usize>>>,
}

pub struct ByteTemplates {
    /// By the last bits of their length.
    known: [Vec<ByteTemplate>; 16],
    room: usize,
    credit: usize,
}

impl ByteTemplates {
    pub fn new(expected_documents: usize) -> Self {
        Self {
            known: Default::default(),
            room: MAX_EXCESS_MISSES.min(expected_documents / DOCUMENTS_EACH),
            credit: MAX_EXCESS_MISSES,
        }
    }

    /// If it fails, the tokens are garbage.
    #[inline]
    pub fn read<'a>(&mut self, text: &'a str, tokens: &mut [Token<'a>]) -> bool {
        if self.credit == 0 {
            return false;
        }
        let candidates = &self.known[text.len() % self.known.len()];
        let is_read = candidates.iter().any(|template| template.read(text, tokens).is_some());
        self.credit = if is_read { self.credit + 1 } else { self.credit - 1 };
        is_read
    }

    /// `text` must be valid JSON with no escapes in its `scalars`, each of which may be one of so many `tokens`.
    #[inline]
    pub fn learn(&mut self, text: &str, scalars: impl Iterator<Item = (Range<usize>, Option<usize>)>, tokens: usize) {
        if self.room > 0 && self.credit > 0 && LENGTHS.contains(&text.len()) {
            self.known[text.len() % self.known.len()].push(ByteTemplate::new(text.as_bytes(), scalars, tokens));
            self.room -= 1;
        }
    }
}

impl ByteTemplate {
    #[cold]
    fn new(bytes: &[u8], scalars: impl Iterator<Item = (Range<usize>, Option<usize>)>, tokens: usize) -> Self {
        let mut ranges: Vec<_> = bytes.iter().map(|&b| (b, b)).collect();
        let mut places = vec![None; tokens];
        for (place, token) in scalars {
            match &mut ranges[place.clone()] {
                [(b'"', _), inside @ .., _] => inside.fill((b' ', u8::MAX)),
                [(b'-', _), unsigned @ ..] | unsigned => {
                    unsigned
                        .iter_mut()
                        .filter(|range| range.0.is_ascii_digit())
                        .for_each(|range| *range = (b'0', b'9'));
                    // Only a lone digit may be a zero.
                    if let [(first @ b'0', _), (b'0', _), ..] = unsigned {
                        *first = b'1';
                    }
                }
            }
            token.into_iter().for_each(|token| places[token] = Some(place.clone()));
        }
        let strip = |start: usize| Strip {
            least: u8x16::from_array(std::array::from_fn(|lane| ranges[start + lane].0)),
            width: u8x16::from_array(std::array::from_fn(|lane| ranges[start + lane].1 - ranges[start + lane].0)),
        };
        let strips = (0..bytes.len() / LANES).map(|index| strip(index * LANES)).collect();
        Self { len: bytes.len(), strips, tail: strip(bytes.len() - LANES), places }
    }

    #[inline]
    fn read<'a>(&self, text: &'a str, tokens: &mut [Token<'a>]) -> Option<()> {
        let bytes = Some(text.as_bytes()).filter(|bytes| bytes.len() == self.len)?;
        let strips = self.strips.iter().zip(bytes.as_chunks().0);
        let misfits =
            strips.fold(self.tail.misfits(bytes.last_chunk()?), |all, (strip, bytes)| all | strip.misfits(bytes));
        if misfits != u8x16::splat(0) {
            return None;
        }
        for (token, place) in tokens.iter_mut().zip(&self.places) {
            *token = place.clone().map_or(Some(Token::Missing), |place| token_at(text, place))?;
        }
        Some(())
    }
}

impl Strip {
    /// Zero for each byte that fits. The compiler does not vectorise this as a plain loop.
    #[inline(always)]
    fn misfits(&self, bytes: &[u8; LANES]) -> u8x16 {
        let bytes = u8x16::from_array(*bytes);
        // A quote or a backslash fits only where nothing else does.
        let is_special = bytes.simd_eq(u8x16::splat(b'"')) | bytes.simd_eq(u8x16::splat(b'\\'));
        (bytes - self.least).saturating_sub(self.width & !is_special)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_fits_is_valid_json_with_its_values_in_place() {
        let text = r#"{"a\"":"xy","b":[-10.5e-3,0.25,7,true],"c":"é"}"#;
        let scalars = ["\"xy\"", "-10.5e-3", "0.25", "7", "true", "\"é\""];
        let places = scalars.map(|scalar| text.find(scalar).map(|start| start..start + scalar.len()).unwrap());
        let template = ByteTemplate::new(text.as_bytes(), places.iter().cloned().zip((0..).map(Some)), 7);
        let mut fits = 0;
        for (at, byte) in (0..text.len()).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
            let mut bytes = text.as_bytes().to_vec();
            bytes[at] = byte;
            let mut tokens = vec![Token::Null; 7];
            if str::from_utf8(&bytes).is_ok_and(|other| template.read(other, &mut tokens).is_some()) {
                let parsed: serde_json::Value = serde_json::from_slice(&bytes).unwrap();
                assert_eq!(tokens[0], Token::Text(parsed["a\""].as_str().unwrap()));
                assert_eq!(tokens[2].number(false).ok(), parsed["b"][1].as_f64());
                assert_eq!((&tokens[4], &tokens[6]), (&Token::Bool(true), &Token::Missing));
                fits += usize::from(byte != text.as_bytes()[at]);
            }
        }
        // Two plain characters, the two bytes of the é, a leading digit, and seven other digits.
        assert_eq!(fits, 2 * 93 + 29 + 63 + 8 + 7 * 9);
    }
}
