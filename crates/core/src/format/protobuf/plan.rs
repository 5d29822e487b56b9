//! A message, compiled for the paths that one source reads. It takes those that go through no `repeated` field or map.

use super::schema::{Field, Kind, MessageId, Schema};
use super::values::{self, MISFIT};
use super::wire::{self, Wire};
use crate::format::token::Token;
use crate::format::wanted::Wanted;
use crate::format::{Flaw, document};
use bumpalo::Bump;
use prost_types::field_descriptor_proto::Type;
use std::sync::Arc;

/// Steps are found by their field's number in a table, which must stay small. Fields with greater numbers are walked.
const MAX_NUMBER: u32 = 1 << 12;

#[derive(Default)]
enum Step {
    #[default]
    Skip,
    Scalar(Type, usize),
    Value(Kind, usize),
    Enter(MessagePlan),
    /// A member of a `oneof` first undoes its siblings: each slot gets the token that it has without them.
    Replace(Vec<(usize, Token<'static>)>, Box<Step>),
}

#[derive(Default)]
struct MessagePlan {
    /// By field number.
    steps: Vec<Step>,
    /// Each slot with what it reads as where its field is left out, if that is not null.
    absent: Vec<(usize, Option<Kind>)>,
}

pub struct ReadPlan {
    schema: Arc<Schema>,
    root: MessagePlan,
}

/// `None` for what only a walk can read.
fn compile(schema: &Schema, id: MessageId, wanted: &Wanted) -> Option<MessagePlan> {
    let fields = &schema.messages[id].fields;
    let wanted_of = |field: &Field| wanted.inside().member(&field.name);
    let mut plan = MessagePlan::default();
    for field in fields {
        let mut step = wanted_of(field).map_or(Some(Step::Skip), |wanted| step_of(schema, field, wanted))?;
        if let Some(slot) = wanted_of(field).and_then(|wanted| wanted.slot) {
            plan.absent.push((slot, Some(field.kind).filter(|_| !field.has_presence)));
        }
        let siblings = fields.iter().filter(|other| other.oneof.is_some() && other.oneof == field.oneof);
        let mut undone = Vec::new();
        for sibling in siblings.filter(|other| other.number != field.number).filter_map(wanted_of) {
            let token = |slot| if sibling.slot == Some(slot) { Token::Null } else { Token::Missing };
            undone.extend(sibling.slots_of_element().map(|slot| (slot, token(slot))));
        }
        if !undone.is_empty() {
            step = Step::Replace(undone, Box::new(step));
        }
        if !matches!(step, Step::Skip) {
            let number = Some(field.number).filter(|&number| number <= MAX_NUMBER)? as usize;
            plan.steps.resize_with(plan.steps.len().max(number + 1), Step::default);
            plan.steps[number] = step;
        }
    }
    Some(plan)
}

fn step_of(schema: &Schema, field: &Field, wanted: &Wanted) -> Option<Step> {
    match (field.kind, wanted.slot, wanted.goes_on()) {
        _ if field.is_repeated => None,
        (Kind::Scalar(ty), Some(slot), false) => Some(Step::Scalar(ty, slot)),
        (kind, Some(slot), false) => Some(Step::Value(kind, slot)),
        (Kind::Message(inner), None, true) => compile(schema, inner, wanted).map(Step::Enter),
        _ => None,
    }
}

impl ReadPlan {
    /// `None` if the paths must be walked.
    pub fn new(schema: &Arc<Schema>, message: MessageId, paths: &document::Paths) -> Option<Self> {
        let is_plain = paths.is_flat && !paths.has_whole() && schema.messages[message].meaning.is_none();
        Some(Self { root: is_plain.then(|| compile(schema, message, paths.tree().0))??, schema: schema.clone() })
    }

    /// The tokens must be missing at first.
    #[inline]
    pub fn read<'a>(&self, bytes: &'a [u8], tokens: &mut [Token<'a>], arena: &'a Bump) -> Result<(), Flaw> {
        self.run(&self.root, bytes, tokens, arena)
    }

    /// A message may come in several parts, and the later add to the earlier.
    fn run<'a>(
        &self,
        plan: &MessagePlan,
        mut bytes: &'a [u8],
        tokens: &mut [Token<'a>],
        arena: &'a Bump,
    ) -> Result<(), Flaw> {
        while !bytes.is_empty() {
            let (number, kind) = wire::tag(&mut bytes)?;
            let Some(step) = plan.steps.get(number as usize).filter(|step| !matches!(step, Step::Skip)) else {
                wire::skip(kind, &mut bytes)?;
                continue;
            };
            // The usual ones, without a call.
            match (step, kind) {
                (&Step::Scalar(ty @ Type::String, slot), 2) => {
                    tokens[slot] = values::scalar(ty, wire::value(2, &mut bytes)?)?
                }
                (&Step::Scalar(ty @ Type::Double, slot), 1) => {
                    tokens[slot] = values::scalar(ty, wire::value(1, &mut bytes)?)?
                }
                (&Step::Scalar(ty, slot), 0) => tokens[slot] = values::scalar(ty, wire::value(0, &mut bytes)?)?,
                _ => self.take(step, wire::value(kind, &mut bytes)?, tokens, arena)?,
            }
        }
        for &(slot, kind) in &plan.absent {
            if matches!(tokens[slot], Token::Missing) {
                tokens[slot] = kind.map_or(Ok(Token::Null), |kind| self.schema.token(kind, kind.zero(), arena))?;
            }
        }
        Ok(())
    }

    fn take<'a>(&self, step: &Step, wire: Wire<'a>, tokens: &mut [Token<'a>], arena: &'a Bump) -> Result<(), Flaw> {
        match (step, wire) {
            (Step::Skip, _) => {}
            (Step::Scalar(ty, slot), _) => tokens[*slot] = values::scalar(*ty, wire)?,
            (Step::Value(kind, slot), _) => tokens[*slot] = self.schema.token(*kind, wire, arena)?,
            (Step::Enter(inner), Wire::Bytes(bytes)) => self.run(inner, bytes, tokens, arena)?,
            (Step::Enter(_), _) => return Err(MISFIT),
            (Step::Replace(undone, step), _) => {
                undone.iter().for_each(|&(slot, token)| tokens[slot] = token);
                self.take(step, wire, tokens, arena)?;
            }
        }
        Ok(())
    }
}
