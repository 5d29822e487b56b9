//! A writer's schema, compiled for the paths that one source reads.

use super::datum::Datum;
use super::schema::{Leaf, Schema, Type, TypeId};
use crate::format::token::Token;
use crate::format::{Flaw, document};
use bumpalo::Bump;
use std::sync::Arc;

/// Unions of records, within each other, multiply.
const MAX_STEPS: usize = 100_000;

/// Each with its token's place. The empty path is the value itself.
type Paths<'p> = [(usize, &'p str)];

enum Step {
    Skip(TypeId),
    Read(Leaf, usize),
    Symbol(Vec<String>, usize),
    /// A path ends at a record, an array or a map.
    Nested(usize, Token<'static>, Box<Step>),
    Record(Vec<Step>),
    Union(Vec<Step>),
    /// With the items that are wanted, in order.
    Array(TypeId, Vec<(u64, Step)>),
    Map(TypeId, Vec<(String, Step)>),
}

pub struct ReadPlan {
    schema: Arc<Schema>,
    root: Step,
}

/// What is left of the paths that go through a member. A map's keys may have dots in them.
fn within<'p>(paths: &Paths<'p>, name: &str) -> Vec<(usize, &'p str)> {
    let rest = |path: &'p str| {
        path.strip_prefix(name).and_then(|rest| if rest.is_empty() { Some(rest) } else { rest.strip_prefix('.') })
    };
    paths.iter().filter(|(_, path)| !path.is_empty()).filter_map(|&(token, path)| Some((token, rest(path)?))).collect()
}

struct Compiler<'s> {
    schema: &'s Schema,
    steps: usize,
}

impl Compiler<'_> {
    /// `None` for what only a walk can read.
    fn step(&mut self, ty: TypeId, paths: &Paths<'_>) -> Option<Step> {
        self.steps += 1;
        if paths.is_empty() || self.steps > MAX_STEPS {
            return (self.steps <= MAX_STEPS).then_some(Step::Skip(ty));
        }
        let token = paths.iter().find(|(_, path)| path.is_empty()).map(|&(token, _)| token);
        let names = || {
            let starts = paths
                .iter()
                .flat_map(|&(_, path)| path.match_indices('.').map(move |(at, _)| &path[..at]).chain([path]));
            starts.filter(|name| !name.is_empty()).collect::<std::collections::BTreeSet<_>>()
        };
        let goes_on = paths.iter().any(|(_, path)| !path.is_empty());
        let inside = match (&self.schema.types[ty].0, token) {
            (Type::Leaf(Leaf::String), _) if goes_on => return None,
            (_, Some(_)) if self.schema.variable_decimals.contains(&ty) => return None,
            (Type::Leaf(_) | Type::Enum(_), None) => return Some(Step::Skip(ty)),
            (Type::Leaf(leaf), Some(token)) => return Some(Step::Read(*leaf, token)),
            (Type::Enum(symbols), Some(token)) => return Some(Step::Symbol(symbols.clone(), token)),
            (Type::Union(branches), _) => {
                return branches.iter().map(|&branch| self.step(branch, paths)).collect::<Option<_>>().map(Step::Union);
            }
            (Type::Record(fields), _) => Step::Record(
                fields.iter().map(|(name, field)| self.step(*field, &within(paths, name))).collect::<Option<_>>()?,
            ),
            (&Type::Array(items), _) => {
                let indices = names()
                    .into_iter()
                    .filter_map(|name| name.parse::<u64>().ok().filter(|index| index.to_string() == name));
                let mut indices: Vec<_> = indices.collect();
                indices.sort_unstable();
                let item = |index: u64| Some((index, self.step(items, &within(paths, &index.to_string()))?));
                Step::Array(items, indices.into_iter().map(item).collect::<Option<_>>()?)
            }
            (&Type::Map(values), _) => {
                let entry = |name: &str| Some((name.to_string(), self.step(values, &within(paths, name))?));
                Step::Map(values, names().into_iter().map(entry).collect::<Option<_>>()?)
            }
        };
        let empty = if let Step::Array(..) = inside { Token::ARRAY } else { Token::OBJECT };
        Some(match token {
            Some(token) => Step::Nested(token, empty, Box::new(inside)),
            None => inside,
        })
    }
}

impl ReadPlan {
    /// `None` if the paths must be walked.
    pub fn new(schema: &Arc<Schema>, paths: &document::Paths) -> Option<Self> {
        let is_array = |ty: &TypeId| matches!(schema.types[*ty].0, Type::Array(_));
        let may_be_array = match &schema.types[schema.root].0 {
            Type::Union(branches) => branches.iter().any(is_array),
            _ => is_array(&schema.root),
        };
        let all: Vec<_> = paths.all.iter().map(String::as_str).enumerate().collect();
        let root =
            (paths.is_flat && !may_be_array).then(|| Compiler { schema, steps: 0 }.step(schema.root, &all))??;
        Some(Self { root, schema: schema.clone() })
    }

    /// Sets the tokens of the paths that the datum has. It must be whole, and nothing more: that is all there is to
    /// show that the schema is its own.
    #[inline]
    pub fn read<'a>(&self, bytes: &'a [u8], tokens: &mut [Token<'a>], arena: &'a Bump) -> Result<(), Flaw> {
        let mut datum = Datum(bytes);
        self.run(&self.root, &mut datum, tokens, arena)?;
        if datum.0.is_empty() { Ok(()) } else { Err("it goes on after its end") }
    }

    fn run<'a>(
        &self,
        step: &Step,
        datum: &mut Datum<'a>,
        tokens: &mut [Token<'a>],
        arena: &'a Bump,
    ) -> Result<(), Flaw> {
        let schema = &*self.schema;
        match step {
            Step::Skip(ty) => datum.skip(schema, *ty, 0)?,
            Step::Read(leaf, token) => tokens[*token] = datum.leaf(*leaf)?,
            Step::Symbol(symbols, token) => tokens[*token] = Token::Text(arena.alloc_str(datum.choose(symbols)?)),
            Step::Nested(token, empty, inside) => {
                tokens[*token] = *empty;
                self.run(inside, datum, tokens, arena)?;
            }
            Step::Record(fields) => {
                for field in fields {
                    // The usual two, without a call.
                    match field {
                        Step::Skip(ty) => datum.skip(schema, *ty, 0)?,
                        Step::Read(leaf, token) => tokens[*token] = datum.leaf(*leaf)?,
                        other => self.run(other, datum, tokens, arena)?,
                    }
                }
            }
            Step::Union(branches) => {
                datum.choose(branches).and_then(|branch| self.run(branch, datum, tokens, arena))?
            }
            Step::Array(items, wanted) => self.array(*items, wanted, datum, tokens, arena)?,
            Step::Map(values, wanted) => {
                while let count @ 1.. = datum.block()? {
                    for _ in 0..count {
                        let key = datum.bytes(None)?;
                        match wanted.iter().find(|(name, _)| name.as_bytes() == key) {
                            Some((_, value)) => self.run(value, datum, tokens, arena)?,
                            None => datum.skip(schema, *values, 0)?,
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn array<'a>(
        &self,
        items: TypeId,
        mut wanted: &[(u64, Step)],
        datum: &mut Datum<'a>,
        tokens: &mut [Token<'a>],
        arena: &'a Bump,
    ) -> Result<(), Flaw> {
        let mut next = 0_u64;
        while let count @ 1.. = datum.block()? {
            let end = next.saturating_add(count);
            while let Some(((index, item), later)) = wanted.split_first().filter(|((index, _), _)| *index < end) {
                datum.skip_items(&self.schema, items, index - next, 0)?;
                self.run(item, datum, tokens, arena)?;
                next = index + 1;
                wanted = later;
            }
            datum.skip_items(&self.schema, items, end - next, 0)?;
            next = end;
        }
        Ok(())
    }
}
