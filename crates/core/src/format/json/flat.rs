//! For JSON objects whose members are all scalars, in any order. Some producers write each record's in another one, so
//! that no layout can be learnt. Anything else, even an escape in a string, is left to the parser.

use super::layout::{scalar_end, token_at};
use crate::data::short;
use crate::format::token::Token;

/// With this many more misses than hits, the documents are not flat, and it gives up.
const MAX_EXCESS_MISSES: usize = 16;

pub struct FlatObjects<'p> {
    /// Each is the name of a member, and has the token at its own place.
    paths: &'p [String],
    /// A bit for the length of each path, and of each name that an envelope has. Most other names fail that test.
    lengths: u64,
    credit: usize,
}

/// Kafka Connect's envelope has this member.
const ENVELOPE: &[u8] = b"payload";

fn length_bit(name: &[u8]) -> u64 {
    1 << (name.len() % 64)
}

#[inline(always)]
fn skip_space(bytes: &[u8], mut at: usize) -> usize {
    while let Some(b' ' | b'\n' | b'\r' | b'\t') = bytes.get(at) {
        at += 1;
    }
    at
}

/// Where the next thing begins, if this byte comes first.
#[inline(always)]
fn after(byte: u8, bytes: &[u8], at: usize) -> Option<usize> {
    match bytes.get(at..at + 2) {
        Some(&[found, next]) if found == byte && next > b' ' => Some(at + 1),
        _ => Some(skip_space(bytes, at)).filter(|&at| bytes.get(at) == Some(&byte)).map(|at| skip_space(bytes, at + 1)),
    }
}

impl<'p> FlatObjects<'p> {
    pub fn new(paths: &'p [String]) -> Self {
        let lengths = paths.iter().fold(length_bit(ENVELOPE), |bits, path| bits | length_bit(path.as_bytes()));
        let goes_deeper = paths.iter().any(|path| path.contains('.'));
        Self { paths, lengths, credit: if goes_deeper { 0 } else { MAX_EXCESS_MISSES } }
    }

    /// If it fails, the tokens are garbage.
    #[inline(never)]
    pub fn read<'a>(&mut self, text: &'a str, tokens: &mut [Token<'a>]) -> bool {
        if self.credit == 0 {
            return false;
        }
        let is_read = self.read_members(text, tokens).is_some();
        self.credit = if is_read { self.credit + 1 } else { self.credit - 1 };
        is_read
    }

    #[inline(always)]
    fn read_members<'a>(&self, text: &'a str, tokens: &mut [Token<'a>]) -> Option<()> {
        let bytes = text.as_bytes();
        tokens.fill(Token::Missing);
        let mut at = after(b'{', bytes, 0)?;
        loop {
            let name_end = scalar_end(bytes, at).filter(|_| bytes[at] == b'"')?;
            let name = &bytes[at + 1..name_end - 1];
            let start = after(b':', bytes, name_end)?;
            let end = scalar_end(bytes, start)?;
            if self.lengths & length_bit(name) != 0 {
                if name == ENVELOPE {
                    return None;
                }
                if let Some(index) = self.paths.iter().position(|path| short::equal(path.as_bytes(), name)) {
                    tokens[index] = token_at(text, start..end)?;
                }
            }
            match after(b',', bytes, end) {
                Some(next) => at = next,
                None => return (after(b'}', bytes, end)? == bytes.len()).then_some(()),
            }
        }
    }
}
