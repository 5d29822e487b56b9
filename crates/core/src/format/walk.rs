//! Follows any paths through a value of any format. It opens arrays, selects elements, and reads JSON inside text.

use super::Flaw;
use super::json::Json;
use super::token::Token;
use super::wanted::{Selector, Wanted};
use bumpalo::Bump;

/// Of the records that one Kafka record gives. OpenTelemetry's collector sends 8,192 at a time by default.
pub const MAX_ELEMENTS: usize = 100_000;
pub const TOO_MANY_ELEMENTS: Flaw = "it gives more records than the limit of 100,000";
/// Each of those records has its own copy of what they share.
const MAX_BYTES_OF_ALL: usize = 256 << 20;
pub const TOO_MUCH_TEXT: Flaw = "the records that it gives take more than the limit of 256 MiB";
/// Avro's elements may take no bytes at all, so the size of a payload does not bound them.
const MAX_STEPS: usize = 20_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Leaf,
    Object,
    Array,
}

pub type Visited = Result<(), Flaw>;

/// A value that has not been read yet.
pub trait Node<'a>: Copy {
    fn shape(self) -> Shape;
    /// What a path that ends here finds.
    fn token(self) -> Result<Token<'a>, Flaw>;
    /// Only of an object.
    fn members(self, visit: &mut dyn FnMut(&str, Self) -> Visited) -> Visited;
    /// Only of an array.
    fn elements(self, visit: &mut dyn FnMut(Self) -> Visited) -> Visited;
}

/// The tokens of each record that a payload gives.
#[derive(Default)]
pub struct Rows<'a> {
    tokens: Vec<Token<'a>>,
    len: usize,
    bytes: usize,
}

impl<'a> Rows<'a> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn clear(&mut self) {
        self.tokens.clear();
        self.len = 0;
        self.bytes = 0;
    }

    pub fn push(&mut self, row: &[Token<'a>]) -> Visited {
        let bytes = |token: &Token<'_>| match token {
            Token::Text(text) | Token::Number(text) => text.len(),
            Token::Bytes(bytes) => 2 * bytes.len(),
            _ => 0,
        };
        self.len += 1;
        self.bytes += size_of_val(row) + row.iter().map(bytes).sum::<usize>();
        self.tokens.extend_from_slice(row);
        match (self.len > MAX_ELEMENTS, self.bytes > MAX_BYTES_OF_ALL) {
            (true, _) => Err(TOO_MANY_ELEMENTS),
            (_, true) => Err(TOO_MUCH_TEXT),
            _ => Ok(()),
        }
    }

    pub fn get(&self, index: usize) -> &[Token<'a>] {
        let width = self.tokens.len() / self.len;
        &self.tokens[index * width..][..width]
    }

    /// Gives each token with its slot.
    pub fn for_each_token(&mut self, mut change: impl FnMut(usize, &mut Token<'a>)) {
        let width = self.tokens.len() / self.len.max(1);
        self.tokens.iter_mut().enumerate().for_each(|(at, token)| change(at % width, token));
    }
}

/// How the walk came to a value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Whole,
    Member,
    /// Of an array that was opened.
    Element,
}

struct Walk<'w, 'a> {
    arena: &'a Bump,
    rows: &'w mut Rows<'a>,
    tokens: Vec<Token<'a>>,
    /// By slot: how many names led to its token. A member called `a.b` outranks a member `b` of `a`.
    depths: Vec<usize>,
    steps: usize,
}

/// Adds the rows of a value. Without any `unnest` in what is wanted, that is one row. `width` is the number of slots.
pub fn walk<'a>(
    node: impl Node<'a>,
    (wanted, width): (&Wanted, usize),
    arena: &'a Bump,
    rows: &mut Rows<'a>,
) -> Visited {
    let mut walk = Walk { arena, rows, tokens: vec![Token::Missing; width], depths: vec![usize::MAX; width], steps: 0 };
    walk.visit(node, wanted, 0, Role::Whole)?;
    if wanted.is_unnested { Ok(()) } else { walk.rows.push(&walk.tokens) }
}

impl<'a> Walk<'_, 'a> {
    fn visit(&mut self, node: impl Node<'a>, wanted: &Wanted, depth: usize, role: Role) -> Visited {
        if let Some(slot) = wanted.slot.filter(|&slot| depth <= self.depths[slot]) {
            self.tokens[slot] = node.token()?;
            self.depths[slot] = depth;
        }
        if wanted.goes_on() || wanted.is_unnested { self.enter(node, wanted, depth, role) } else { Ok(()) }
    }

    fn enter(&mut self, node: impl Node<'a>, wanted: &Wanted, depth: usize, role: Role) -> Visited {
        match node.shape() {
            Shape::Object if wanted.goes_on() => self.object(node, wanted, depth)?,
            Shape::Object => {}
            Shape::Array => {
                let inside = wanted.inside();
                inside.selectors.iter().try_for_each(|selector| self.select(node, selector, depth))?;
                if wanted.is_unnested && (role == Role::Member || !inside.has_indexes) {
                    return self.open(node, wanted, depth);
                }
                self.index(node, wanted, depth)?;
            }
            Shape::Leaf => match node.token()? {
                Token::Text(text)
                    if (wanted.goes_on() || role == Role::Member)
                        && let Some(json) = Json::inside(text, self.arena) =>
                {
                    return self.enter(json, wanted, depth, role);
                }
                Token::Null | Token::Missing if role == Role::Member => return Ok(()),
                _ => {}
            },
        }
        if wanted.gives_rows { self.rows.push(&self.tokens) } else { Ok(()) }
    }

    /// Members that are unnested come last, so that their rows have all the others.
    fn object(&mut self, node: impl Node<'a>, wanted: &Wanted, depth: usize) -> Visited {
        let inside = wanted.inside();
        let mut unnested = Vec::new();
        node.members(&mut |name, member| match inside.member(name) {
            Some(wanted) if wanted.is_unnested => {
                unnested.push((member, wanted));
                Ok(())
            }
            Some(wanted) => self.visit(member, wanted, depth + 1, Role::Member),
            None => Ok(()),
        })?;
        unnested.into_iter().try_for_each(|(member, wanted)| self.visit(member, wanted, depth + 1, Role::Member))
    }

    fn step(&mut self) -> Visited {
        self.steps += 1;
        if self.steps > MAX_STEPS { Err("its arrays have more elements than the limit of 20,000,000") } else { Ok(()) }
    }

    fn open(&mut self, array: impl Node<'a>, wanted: &Wanted, depth: usize) -> Visited {
        array.elements(&mut |element| {
            self.step()?;
            self.visit(element, wanted, depth, Role::Element)?;
            for slot in wanted.slots_of_element() {
                self.tokens[slot] = Token::Missing;
                self.depths[slot] = usize::MAX;
            }
            Ok(())
        })
    }

    fn index(&mut self, array: impl Node<'a>, wanted: &Wanted, depth: usize) -> Visited {
        let inside = wanted.inside();
        if !inside.has_indexes {
            return Ok(());
        }
        let mut indexes = 0_usize..;
        array.elements(&mut |element| {
            self.step()?;
            let wanted = indexes.next().and_then(|index| inside.member(itoa::Buffer::new().format(index)));
            wanted.map_or(Ok(()), |wanted| self.visit(element, wanted, depth + 1, Role::Member))
        })
    }

    fn select(&mut self, array: impl Node<'a>, selector: &Selector, depth: usize) -> Visited {
        let mut is_found = false;
        let mut member = Rows::default();
        array.elements(&mut |element| {
            self.step()?;
            if is_found {
                return Ok(());
            }
            member.clear();
            walk(element, (&selector.member, 1), self.arena, &mut member)?;
            is_found = member.get(0)[0].text().is_ok_and(|text| text.is_some_and(|text| text == selector.value));
            if is_found { self.visit(element, &selector.element, depth + 1, Role::Member) } else { Ok(()) }
        })
    }
}
