//! Finds a few plain paths in a JSON object, in one pass that validates the rest and builds nothing.

use super::flat::FlatObjects;
use super::layout::MemberOrders;
use super::{parser, scalar};
use crate::format::token::Token;
use bumpalo::Bump;
use jiter::{Jiter, JiterError, Peek};

/// Reads documents one after another, for the same paths.
pub struct Scanner<'p, 'a> {
    /// Each path, with its token's place.
    paths: Vec<(usize, &'p str)>,
    layouts: MemberOrders,
    flat: FlatObjects<'p>,
    found: Found,
    arena: &'a Bump,
}

/// Where things lay in the last document.
#[derive(Default)]
pub struct Found {
    /// For each token: how deep it lay, and where it began.
    pub places: Vec<(usize, usize)>,
    /// Where the scalars began that some path goes on past.
    pub passed: Vec<usize>,
}

impl<'p, 'a> Scanner<'p, 'a> {
    /// `expected` is about how many documents will come.
    pub fn new(paths: &'p [String], expected: usize, arena: &'a Bump) -> Self {
        Self {
            paths: paths.iter().map(String::as_str).enumerate().collect(),
            layouts: MemberOrders::new(expected),
            flat: FlatObjects::new(paths),
            found: Found::default(),
            arena,
        }
    }

    /// Only a document that is laid out like an earlier one, or else is flat. If it fails, the tokens are garbage.
    #[inline(always)]
    pub fn read_as_before(&mut self, text: &'a str, tokens: &mut [Token<'a>]) -> bool {
        self.layouts.read(text, tokens) || (!self.layouts.can_learn() && self.flat.read(text, tokens))
    }

    /// It fails for what is not a valid object, and where a path goes on past text. The tokens are then garbage.
    #[inline(never)]
    pub fn scan(&mut self, text: &'a str, tokens: &mut [Token<'a>]) -> bool {
        tokens.fill(Token::Missing);
        self.found.places.clear();
        self.found.places.resize(tokens.len(), (usize::MAX, usize::MAX));
        self.found.passed.clear();
        let mut pass = Pass { text, jiter: parser(text), tokens, found: &mut self.found, arena: self.arena };
        let is_read = pass.jiter.peek().is_ok_and(|first| first == Peek::Object)
            && pass.container(Peek::Object, &self.paths, 0).and_then(|()| pass.jiter.finish()).is_ok()
            && self.found.passed.iter().all(|&start| text.as_bytes()[start] != b'"');
        if is_read {
            self.layouts.learn(text, tokens, &self.found);
        }
        is_read
    }
}

struct Pass<'w, 'a> {
    text: &'a str,
    jiter: Jiter<'a>,
    tokens: &'w mut [Token<'a>],
    found: &'w mut Found,
    arena: &'a Bump,
}

/// The path that ends at a member, and the rests of those that go on into it.
type Matches<'p> = (Option<usize>, Vec<(usize, &'p str)>);

fn matches<'p>(paths: &[(usize, &'p str)], name: &str) -> Matches<'p> {
    let inner = paths.iter().filter_map(|&(index, path)| Some((index, path.strip_prefix(name)?.strip_prefix('.')?)));
    (paths.iter().find(|(_, path)| *path == name).map(|&(index, _)| index), inner.collect())
}

impl Pass<'_, '_> {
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
            self.found.passed.extend((!paths.is_empty()).then(|| self.jiter.current_index()));
            self.jiter.known_skip(peek)?;
        }
        Ok(())
    }

    fn member(&mut self, (ending, inner): &Matches<'_>, depth: usize) -> Result<(), JiterError> {
        let peek = self.jiter.peek()?;
        let start = self.jiter.current_index();
        self.container(peek, inner, depth + 1)?;
        // A member called `a.b` outranks a member `b` of `a`.
        if let Some(index) = ending.filter(|&index| depth <= self.found.places[index].0) {
            self.found.places[index] = (depth, start);
            self.tokens[index] = scalar(&self.text[start..self.jiter.current_index()], self.arena);
        }
        Ok(())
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
        let arena = Bump::new();
        let mut scanner = Scanner::new(&paths, 1, &arena);
        let mut tokens = vec![Token::Missing; paths.len()];
        scanner.scan(r#"{"p.q": 1.50, "a": {"b": [0, true]}, "p": {"q": 2}, "\u0073": "x\ny"}"#, &mut tokens);
        assert_eq!(
            tokens,
            [
                Token::Bool(true),
                Token::Number("1.50"),
                Token::Nested(r#"{"b": [0, true]}"#),
                Token::Missing,
                Token::Text("x\ny")
            ]
        );
        assert!(!scanner.scan(r#"{"s": 1} trailing"#, &mut tokens));
    }

    #[test]
    fn flat_objects_in_any_order_are_read_as_the_parser_reads_them() {
        let paths = paths(&["id", "0", "é"]);
        let names = ["id", "id", "0", "é", "other", "ix", "payload", r"\u0069d"];
        let values = ["7", "-1.5e3", "\"a\"", "\"\"", "true", "null", "false", "\"é,\"", "0", "01", "[1]", r#""\n""#];
        let mut hits = 0;
        crate::fuzz::run(|random| {
            let (count, space) = (random.usize(..5), ["", "", " ", "\n\t"][random.usize(..4)]);
            let mut member =
                |_| format!("\"{}\":{space}{}", random.choice(names).unwrap(), random.choice(values).unwrap());
            let text = format!(
                "{{{}{space}}}{space}",
                (0..count).map(&mut member).collect::<Vec<_>>().join(&format!(",{space}"))
            );
            for bytes in [crate::fuzz::mutated(text.as_bytes(), random), text.into()] {
                let Ok(text) = str::from_utf8(&bytes) else { continue };
                let arena = Bump::new();
                let [mut quick, mut parsed] = [(); 2].map(|()| vec![Token::Null; paths.len()]);
                if FlatObjects::new(&paths).read(text, &mut quick) {
                    hits += 1;
                    assert!(Scanner::new(&paths, 1, &arena).scan(text, &mut parsed) && quick == parsed, "{text}");
                }
            }
        });
        assert!(hits > 500, "only {hits} documents took the fast path");
    }

    #[test]
    fn a_learned_layout_reads_what_the_parser_reads() {
        let paths = paths(&["id", "at.0", "at.1.v", "at.1.v.inner", "ok", "absent"]);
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
            let arena = Bump::new();
            let mut learning = Scanner::new(&paths, batch.len(), &arena);
            let mut plain = Scanner::new(&paths, 1, &arena);
            let [mut learned, mut parsed] = [(); 2].map(|()| vec![Token::Missing; paths.len()]);
            for text in batch.iter().filter_map(|document| str::from_utf8(document).ok()) {
                let is_hit = learning.read_as_before(text, &mut learned);
                let is_flat = is_hit || learning.scan(text, &mut learned);
                hits += usize::from(is_hit);
                assert_eq!(is_flat, plain.scan(text, &mut parsed), "{text}");
                assert!(!is_flat || learned == parsed, "{text}");
            }
        }
        assert!(hits > 8000, "only {hits} documents took the fast path");
    }
}
