//! Makes valid JSON of a document whose only faults are inside its strings, so that one which no path reads costs nothing.

use super::is_valid;
use bumpalo::Bump;
use regex::bytes::{Captures, Regex};
use std::sync::LazyLock;

/// Stands for a string that cannot be read.
pub const BROKEN: &str = r#""\u0000\uffff\u0000""#;

static STRING: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"(?s-u)"(?:[^"\\]|\\.)*""#).expect("a constant"));
/// Any escape, where half a surrogate pair is the first group.
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    let pair = r"\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})";
    Regex::new(&format!(r"(?s-u){pair}|(\\u(?i:d[89a-f][0-9a-f]{{2}}))|\\.")).expect("a constant")
});

/// `None` if there was nothing of that kind to repair. Half a surrogate pair becomes U+FFFD.
#[cold]
pub fn repaired<'a>(document: &[u8], arena: &'a Bump) -> Option<&'a str> {
    let is_sound = |string: &[u8]| str::from_utf8(string).is_ok_and(is_valid);
    let escape = |found: &Captures<'_>| if found.get(1).is_some() { br"\ufffd".to_vec() } else { found[0].to_vec() };
    let string = |found: &Captures<'_>| match ESCAPE.replace_all(&found[0], escape) {
        mended if is_sound(&mended) => mended.into_owned(),
        _ => BROKEN.into(),
    };
    let mended = STRING.replace_all(document, string);
    Some(arena.alloc_str(str::from_utf8(&mended).ok().filter(|_| *mended != *document)?))
}
