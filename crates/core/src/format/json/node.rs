//! A JSON value for `walk`.

use super::repair::repaired;
use super::{is_valid, parser, scalar};
use crate::format::Flaw;
use crate::format::token::Token;
use crate::format::walk::{Node, Shape, Visited};
use bumpalo::Bump;
use jiter::{Jiter, JiterError};
use smol_str::SmolStr;

#[derive(Clone, Copy)]
pub struct Json<'a> {
    /// It is valid, and has no space around it.
    text: &'a str,
    arena: &'a Bump,
}

fn invalid(_: JiterError) -> Flaw {
    "it is not JSON"
}

impl<'a> Json<'a> {
    pub fn new(text: &'a str, arena: &'a Bump) -> Option<Self> {
        is_valid(text).then(|| Self { text: text.trim_ascii(), arena })
    }

    /// The object or array that a text holds, if it holds one. It may be quoted once more.
    pub fn inside(text: &'a str, arena: &'a Bump) -> Option<Self> {
        if !text.trim_ascii_start().starts_with(['{', '[', '"']) {
            return None;
        }
        Self::new(text, arena).or_else(|| Self::new(repaired(text.as_bytes(), arena)?, arena))
    }

    pub fn text(self) -> &'a str {
        self.text
    }

    fn next_value(self, jiter: &mut Jiter<'a>) -> Result<Self, Flaw> {
        let peek = jiter.peek().map_err(invalid)?;
        let start = jiter.current_index();
        jiter.known_skip(peek).map_err(invalid)?;
        Ok(Self { text: &self.text[start..jiter.current_index()], ..self })
    }
}

impl<'a> Node<'a> for Json<'a> {
    fn shape(self) -> Shape {
        match self.text.as_bytes().first() {
            Some(b'{') => Shape::Object,
            Some(b'[') => Shape::Array,
            _ => Shape::Leaf,
        }
    }

    fn token(self) -> Result<Token<'a>, Flaw> {
        Ok(scalar(self.text, self.arena))
    }

    fn members(self, visit: &mut dyn FnMut(&str, Self) -> Visited) -> Visited {
        let mut jiter = parser(self.text);
        let mut next = jiter.next_object().map_err(invalid)?.map(SmolStr::new);
        while let Some(name) = next {
            visit(&name, self.next_value(&mut jiter)?)?;
            next = jiter.next_key().map_err(invalid)?.map(SmolStr::new);
        }
        Ok(())
    }

    fn elements(self, visit: &mut dyn FnMut(Self) -> Visited) -> Visited {
        let mut jiter = parser(self.text);
        let mut next = jiter.next_array().map_err(invalid)?;
        while next.is_some() {
            visit(self.next_value(&mut jiter)?)?;
            next = jiter.array_step().map_err(invalid)?;
        }
        Ok(())
    }
}
