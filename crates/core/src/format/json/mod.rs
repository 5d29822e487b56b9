//! Finds a few paths in JSON, in one pass that validates the rest and builds nothing.

pub(super) mod encode;
mod layout;
mod template;

use super::token::Token;
use jiter::{Jiter, JiterError, Peek};
use layout::MemberOrders;
use std::borrow::Cow;

/// Reads documents one after another, for the same paths.
pub struct Scanner<'p> {
    /// Each path, with its token's place.
    paths: Vec<(usize, &'p str)>,
    layouts: MemberOrders,
    /// For each token: how deep it lay, and where it began.
    places: Vec<(usize, usize)>,
}

impl<'p> Scanner<'p> {
    /// `expected` is about how many documents will come.
    pub fn new(paths: &'p [String], expected: usize) -> Self {
        Self {
            paths: paths.iter().map(String::as_str).enumerate().collect(),
            layouts: MemberOrders::new(expected),
            places: Vec::new(),
        }
    }

    /// An absent document has no members; a broken one has only unreadable ones.
    pub fn scan<'a>(&mut self, document: Option<&'a [u8]>, tokens: &mut [Token<'a>]) {
        match document.map(simdutf8::basic::from_utf8) {
            None => tokens.fill(Token::Missing),
            Some(Ok(text)) if self.layouts.read(text, tokens) || self.read_anew(text, tokens).is_ok() => {}
            Some(_) => tokens.fill(Token::Unreadable),
        }
    }

    #[inline(never)]
    fn read_anew<'a>(&mut self, text: &'a str, tokens: &mut [Token<'a>]) -> Result<(), JiterError> {
        match self.connect_payload(text) {
            Some(payload) => self.parse(payload, tokens),
            None => self.parse(text, tokens).map(|()| self.layouts.learn(text, tokens, &self.places)),
        }
    }

    /// What is inside Kafka Connect's envelope, unless the paths go through that themselves.
    fn connect_payload<'a>(&self, text: &'a str) -> Option<&'a str> {
        let names_envelope = |(_, path): &(usize, &str)| matches!(path.split('.').next(), Some("payload" | "schema"));
        connect_payload(text).filter(|_| !self.paths.iter().any(names_envelope))
    }

    fn parse<'a>(&mut self, text: &'a str, tokens: &mut [Token<'a>]) -> Result<(), JiterError> {
        tokens.fill(Token::Missing);
        self.places.clear();
        self.places.resize(tokens.len(), (usize::MAX, usize::MAX));
        let mut walk = Walk { text, jiter: parser(text), tokens, places: &mut self.places };
        let first = walk.jiter.peek()?;
        walk.container(first, &self.paths, 0)?;
        walk.jiter.finish()
    }
}

/// The payload of an object that has `schema` and `payload` and nothing else, where the first is an object or null.
pub fn connect_payload(text: &str) -> Option<&str> {
    let mut jiter = parser(text);
    let mut payload = None;
    let mut has_schema = false;
    let kind = |name: &str| ["schema", "payload"].iter().position(|known| *known == name);
    let mut member = jiter.next_object().ok()?.map(kind);
    while let Some(found) = member {
        let is_payload = found? == 1;
        let peek = jiter.peek().ok()?;
        let start = jiter.current_index();
        jiter.known_skip(peek).ok()?;
        if is_payload {
            payload = Some(&text[start..jiter.current_index()]);
        } else {
            has_schema = matches!(peek, Peek::Object | Peek::Null);
        }
        member = jiter.next_key().ok()?.map(kind);
    }
    payload.filter(|_| has_schema && jiter.finish().is_ok())
}

fn parser(text: &str) -> Jiter<'_> {
    Jiter::new(text.as_bytes()).with_allow_inf_nan()
}

struct Walk<'w, 'a> {
    text: &'a str,
    jiter: Jiter<'a>,
    tokens: &'w mut [Token<'a>],
    places: &'w mut [(usize, usize)],
}

/// The path that ends at a member, and the rests of those that go on into it.
type Matches<'p> = (Option<usize>, Vec<(usize, &'p str)>);

fn matches<'p>(paths: &[(usize, &'p str)], name: &str) -> Matches<'p> {
    let inner = paths.iter().filter_map(|&(index, path)| Some((index, path.strip_prefix(name)?.strip_prefix('.')?)));
    (paths.iter().find(|(_, path)| *path == name).map(|&(index, _)| index), inner.collect())
}

impl Walk<'_, '_> {
    fn container(&mut self, peek: Peek, paths: &[(usize, &str)], depth: usize) -> Result<(), JiterError> {
        if peek == Peek::Object && !paths.is_empty() {
            let mut member = self.jiter.known_object()?.map(|name| matches(paths, name));
            while let Some(found) = member {
                self.member(&found, depth)?;
                member = self.jiter.next_key()?.map(|name| matches(paths, name));
            }
        } else if peek == Peek::Array && !paths.is_empty() {
            let mut element = self.jiter.known_array()?;
            let mut index = 0_usize;
            while element.is_some() {
                self.member(&matches(paths, itoa::Buffer::new().format(index)), depth)?;
                element = self.jiter.array_step()?;
                index += 1;
            }
        } else {
            self.jiter.known_skip(peek)?;
        }
        Ok(())
    }

    fn member(&mut self, (ending, inner): &Matches<'_>, depth: usize) -> Result<(), JiterError> {
        let peek = self.jiter.peek()?;
        // A member called `a.b` outranks a member `b` of `a`.
        let Some(index) = ending.filter(|&index| depth <= self.places[index].0) else {
            return self.container(peek, inner, depth + 1);
        };
        self.places[index] = (depth, self.jiter.current_index());
        self.tokens[index] = if matches!(peek, Peek::Object | Peek::Array) {
            self.container(peek, inner, depth + 1)?;
            Token::Nested
        } else {
            scalar(&mut self.jiter, peek, self.text)?
        };
        Ok(())
    }
}

fn scalar<'a>(jiter: &mut Jiter<'a>, peek: Peek, text: &'a str) -> Result<Token<'a>, JiterError> {
    let start = jiter.current_index();
    jiter.known_skip(peek)?;
    let written = &text[start..jiter.current_index()];
    Ok(match peek {
        Peek::Null => Token::Null,
        Peek::True | Peek::False => Token::Bool(peek == Peek::True),
        Peek::String if written.contains('\\') => Token::Text(Cow::Owned(parser(written).next_str()?.into())),
        Peek::String => Token::Text(Cow::Borrowed(&written[1..written.len() - 1])),
        Peek::Object | Peek::Array => Token::Nested,
        _ => Token::Number(written),
    })
}

fn whole(text: &str) -> Result<Token<'_>, JiterError> {
    let mut jiter = parser(text);
    let peek = jiter.peek()?;
    let token = scalar(&mut jiter, peek, text)?;
    jiter.finish().map(|()| token)
}

/// A payload that is one value, JSON or not.
pub fn bare(payload: &[u8]) -> Token<'_> {
    let Ok(text) = str::from_utf8(payload) else { return Token::Unreadable };
    whole(connect_payload(text).unwrap_or(text)).unwrap_or(Token::Text(text.trim_end_matches(['\r', '\n']).into()))
}

/// Why a document is not JSON.
pub fn fault(document: &[u8]) -> String {
    match str::from_utf8(document).map(whole) {
        Err(error) => format!("is not UTF-8 text (at byte {})", error.valid_up_to()),
        Ok(Err(error)) if error.to_string().contains("recursion") => "is nested deeper than the limit of 200".into(),
        Ok(Err(error)) => format!("is not JSON: {error}"),
        Ok(Ok(_)) => "is not JSON".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(paths: &[&str]) -> Vec<String> {
        paths.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn finds_nested_indexed_and_dotted_members() {
        let paths = paths(&["a.b.1", "p.q", "a", "none", "s"]);
        let mut scanner = Scanner::new(&paths, 1);
        let mut tokens = vec![Token::Missing; paths.len()];
        scanner.scan(Some(br#"{"p.q": 1.50, "a": {"b": [0, true]}, "p": {"q": 2}, "\u0073": "x\ny"}"#), &mut tokens);
        assert_eq!(
            tokens,
            [Token::Bool(true), Token::Number("1.50"), Token::Nested, Token::Missing, Token::Text("x\ny".into())]
        );
        scanner.scan(Some(br#"{"s": 1} trailing"#), &mut tokens);
        assert_eq!(tokens[4], Token::Unreadable);
    }

    #[test]
    fn a_learned_layout_reads_what_the_parser_reads() {
        let paths = paths(&["id", "at.0", "at.1.v", "ok", "absent"]);
        let values = [
            "0",
            "-1.5e+3",
            "01",
            "10",
            "-0",
            "-25",
            "0.5",
            "\"a\"",
            "1.",
            "-",
            "1e",
            "\"\"",
            "\"é:\"",
            r#""\"""#,
            "\"a long text, over eight bytes\"",
            "true",
            "null",
            "NaN",
            "[1]",
            "{}",
        ];
        let mut random = fastrand::Rng::with_seed(7);
        let documents: Vec<Vec<u8>> = (0..50_000)
            .map(|_| {
                let [a, b, c, d] =
                    [0; 4].map(|_| if random.u8(..3) == 0 { values[random.usize(..values.len())] } else { "7" });
                let mut bytes = format!(r#"{{"id":{a}, "at" : [{b},{{"v":{c}}}],"x":"y","ok":{d}}}"#).into_bytes();
                let place = random.usize(..bytes.len());
                match random.u8(..12) {
                    0 => bytes[place] = b"\"\\,:{}[] 0\n\x01/9e.-"[random.usize(..17)],
                    1 => bytes.truncate(place),
                    2 => _ = bytes.remove(place),
                    _ => {}
                }
                bytes
            })
            .collect();
        let mut hits = 0;
        for batch in documents.chunks(500) {
            let mut learning = Scanner::new(&paths, batch.len());
            let mut plain = Scanner::new(&paths, 1);
            let [mut learned, mut parsed] = [(); 2].map(|()| vec![Token::Missing; paths.len()]);
            for document in batch {
                hits +=
                    usize::from(str::from_utf8(document).is_ok_and(|text| learning.layouts.read(text, &mut learned)));
                learning.scan(Some(document), &mut learned);
                plain.scan(Some(document), &mut parsed);
                assert_eq!(learned, parsed, "{}", String::from_utf8_lossy(document));
            }
        }
        assert!(hits > 10_000, "only {hits} documents took the fast path");
    }
}
