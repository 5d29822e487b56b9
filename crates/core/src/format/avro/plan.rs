//! A writer's schema, compiled for the paths that one source reads.

use super::datum::{Datum, Flaw};
use super::schema::{Leaf, Schema, Type, TypeId};
use crate::format::token::Token;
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
    Nested(usize, Box<Step>),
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
        let inside = match (&self.schema.types[ty].0, token) {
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
        Some(match token {
            Some(token) => Step::Nested(token, Box::new(inside)),
            None => inside,
        })
    }
}

impl ReadPlan {
    /// The paths must all differ.
    pub fn new(schema: Arc<Schema>, paths: &[String]) -> Result<Self, String> {
        let paths: Vec<_> = paths.iter().map(String::as_str).enumerate().collect();
        let root = Compiler { schema: &schema, steps: 0 }.step(schema.root, &paths);
        Ok(Self { root: root.ok_or("has a schema that takes over the limit of 100,000 steps to read")?, schema })
    }

    /// Sets the tokens of the paths that the datum has. It must be whole, and nothing more: that is all there is to
    /// show that the schema is its own.
    #[inline]
    pub fn read<'a>(&self, bytes: &'a [u8], tokens: &mut [Token<'a>]) -> Result<(), Flaw> {
        let mut datum = Datum(bytes);
        self.run(&self.root, &mut datum, tokens)?;
        if datum.0.is_empty() { Ok(()) } else { Err("it goes on after its end") }
    }

    fn run<'a>(&self, step: &Step, datum: &mut Datum<'a>, tokens: &mut [Token<'a>]) -> Result<(), Flaw> {
        let schema = &*self.schema;
        match step {
            Step::Skip(ty) => datum.skip(schema, *ty, 0)?,
            Step::Read(leaf, token) => tokens[*token] = datum.leaf(*leaf)?,
            Step::Symbol(symbols, token) => tokens[*token] = Token::Text(datum.choose(symbols)?.clone().into()),
            Step::Nested(token, inside) => {
                tokens[*token] = Token::Nested;
                self.run(inside, datum, tokens)?;
            }
            Step::Record(fields) => {
                for field in fields {
                    // The usual two, without a call.
                    match field {
                        Step::Skip(ty) => datum.skip(schema, *ty, 0)?,
                        Step::Read(leaf, token) => tokens[*token] = datum.leaf(*leaf)?,
                        other => self.run(other, datum, tokens)?,
                    }
                }
            }
            Step::Union(branches) => datum.choose(branches).and_then(|branch| self.run(branch, datum, tokens))?,
            Step::Array(items, wanted) => self.array(*items, wanted, datum, tokens)?,
            Step::Map(values, wanted) => {
                while let count @ 1.. = datum.block()? {
                    for _ in 0..count {
                        let key = datum.bytes(None)?;
                        match wanted.iter().find(|(name, _)| name.as_bytes() == key) {
                            Some((_, value)) => self.run(value, datum, tokens)?,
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
    ) -> Result<(), Flaw> {
        let mut next = 0_u64;
        while let count @ 1.. = datum.block()? {
            let end = next.saturating_add(count);
            while let Some(((index, item), later)) = wanted.split_first().filter(|((index, _), _)| *index < end) {
                datum.skip_items(&self.schema, items, index - next, 0)?;
                self.run(item, datum, tokens)?;
                next = index + 1;
                wanted = later;
            }
            datum.skip_items(&self.schema, items, end - next, 0)?;
            next = end;
        }
        Ok(())
    }
}
