//! A checked expression.

use super::{KeyId, Level};
use crate::data::{Type, Value};
use crate::lang::expr::functions::{Family, Function};
use crate::lang::expr::{Literals, Program, Register, Span, Summand, plain};
use smol_str::SmolStr;

#[derive(Debug, Clone)]
pub struct Term {
    pub kind: TermKind,
    pub ty: Type,
    pub level: Level,
    pub span: Span,
}

#[derive(Debug, Clone)]
pub enum TermKind {
    Literal(Value),
    Field {
        source: usize,
        field: usize,
    },
    Key(KeyId),
    Node(usize),
    /// A source's records themselves, as in `count(source, 1m)`: true of each.
    Records(usize),
    /// The event time of a source's record.
    Time(usize),
    /// The arguments leave out those that are in `literals`.
    Call {
        function: &'static Function,
        args: Vec<Term>,
        literals: Box<Literals>,
    },
    By {
        function: &'static Function,
        args: Vec<Term>,
        grouping: Grouping,
    },
    /// A row's place among the greatest `k` of its group.
    Top {
        operand: Box<Term>,
        k: usize,
        grouping: Grouping,
    },
    At {
        operand: Box<Term>,
        grouping: Grouping,
    },
}

/// How each row of one level names a row of another.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Grouping {
    pub from: Level,
    pub to: Level,
    /// One for each name of `to`, in order.
    pub sides: Vec<Side>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Side {
    Key(KeyId),
    Field { source: usize, field: usize },
    Text(SmolStr),
}

impl Grouping {
    /// From each row of `from` to the row of a coarser level that matches it.
    pub fn projection(from: Level, to: Level) -> Self {
        Self { from, to, sides: to.keys().map(Side::Key).collect() }
    }

    /// Whether it only drops names, as `by (plant)` does.
    pub fn is_projection(&self) -> bool {
        !self.from.union(self.to).is_apart() && self.to.keys().map(Side::Key).eq(self.sides.iter().cloned())
    }

    /// Whether a row and its target have the same values for these names.
    pub fn preserves(&self, names: Level) -> bool {
        self.to.includes(names) && names.keys().all(|key| self.sides[self.to.position(key)] == Side::Key(key))
    }

    pub fn side_sources(&self) -> impl Iterator<Item = usize> {
        self.sides.iter().filter_map(|side| if let Side::Field { source, .. } = side { Some(*source) } else { None })
    }
}

impl Term {
    /// The field that a `Side` names.
    pub fn text_field(topology: &super::Topology, source: usize, field: usize) -> Self {
        Self {
            kind: TermKind::Field { source, field },
            ty: Type::Text,
            level: topology.sources[source].level,
            span: 0..0,
        }
    }

    pub fn children(&self) -> &[Term] {
        match &self.kind {
            TermKind::Call { args, .. } | TermKind::By { args, .. } => args,
            TermKind::At { operand, .. } | TermKind::Top { operand, .. } => std::slice::from_ref(operand),
            _ => &[],
        }
    }

    pub(super) fn children_mut(&mut self) -> &mut [Term] {
        match &mut self.kind {
            TermKind::Call { args, .. } | TermKind::By { args, .. } => args,
            TermKind::At { operand, .. } | TermKind::Top { operand, .. } => std::slice::from_mut(operand),
            _ => &mut [],
        }
    }

    /// This term and all those inside it, parents first and from left to right.
    pub fn walk(&self) -> impl Iterator<Item = &Term> {
        let mut stack = vec![self];
        std::iter::from_fn(move || {
            let term = stack.pop()?;
            stack.extend(term.children().iter().rev());
            Some(term)
        })
    }

    /// Whether it is a literal, or a call of a plain function on anything.
    pub fn is_plain(&self) -> bool {
        match &self.kind {
            TermKind::Call { function, .. } => matches!(function.family, Family::Plain(_)),
            kind => matches!(kind, TermKind::Literal(_)),
        }
    }

    /// The first source whose fields or records it names.
    pub fn first_source(&self) -> Option<usize> {
        self.walk().find_map(|term| match term.kind {
            TermKind::Field { source, .. } | TermKind::Records(source) => Some(source),
            _ => None,
        })
    }

    /// Whether it is the same for every row and record, and so can be computed at any level.
    pub fn is_constant(&self) -> bool {
        self.walk().all(Term::is_plain)
    }

    /// For a function over records: the source for whose records it has a running value.
    pub fn running_source(&self) -> Option<usize> {
        if let TermKind::Call { literals, .. } = &self.kind { literals.sources.last().copied() } else { None }
    }

    /// Adds the steps that compute this term. `input` names those parts that the program is given instead.
    pub fn compile(&self, program: &mut Program, input: &mut impl FnMut(&Term) -> Option<usize>) -> Register {
        if let Some(index) = input(self) {
            return program.input(index);
        }
        match &self.kind {
            _ if matches!(self.operator(), Some(("+" | "-", ..))) || self.scaled().is_some() => {
                let summands = self.summands(program, input);
                program.sum(summands)
            }
            TermKind::Literal(value) => program.constant(value, self.ty),
            TermKind::Records(_) => program.constant(&Value::Bool(true), Type::Bool),
            TermKind::Call { function: Function { family: Family::Plain(kernel), .. }, args, literals } => {
                let has_id = args.iter().any(|arg| arg.ty == Type::Id);
                // A float may have been rounded, so an id that it is compared with is rounded too.
                let is_rounded = |arg: &Term| arg.ty == Type::Number && !arg.is_constant();
                let rounds = has_id && self.ty == Type::Bool && args.iter().any(is_rounded);
                let compile = |arg: &Term| match (arg.compile(program, input), arg.ty) {
                    (id, Type::Id) if rounds => program.call(plain::as_float, vec![id], literals),
                    (number, Type::Number) if has_id && !rounds => program.call(plain::as_id, vec![number], literals),
                    (other, _) => other,
                };
                let args = args.iter().map(compile).collect();
                program.call(*kernel, args, literals)
            }
            _ => unreachable!("whatever is not plain is an input"),
        }
    }

    fn operator(&self) -> Option<(&str, &Term, &Term)> {
        let TermKind::Call { function, args, .. } = &self.kind else { return None };
        args.as_array().map(|[left, right]| (function.name, left, right))
    }

    fn number(&self) -> Option<f64> {
        if let TermKind::Literal(Value::Number(x)) = self.kind { Some(x) } else { None }
    }

    /// If it is exactly a constant times another term.
    fn scaled(&self) -> Option<(f64, &Term)> {
        let is_power_of_two = |x: &f64| x.to_bits() << 12 == 0 && x.is_normal() && x.recip().is_normal();
        match self.operator()? {
            ("*", left, right) => left.number().map(|x| (x, right)).or(right.number().map(|x| (x, left))),
            ("/", left, right) => right.number().filter(is_power_of_two).map(|x| (x.recip(), left)),
            _ => None,
        }
    }

    /// Only the left of a `+` or `-` is taken apart, so that the order of rounding stays.
    fn summands(&self, program: &mut Program, input: &mut impl FnMut(&Term) -> Option<usize>) -> Vec<Summand> {
        if let Some(index) = input(self) {
            return vec![(1.0, Some(program.input(index)))];
        }
        let (mut summands, sign, last) = match self.operator() {
            Some(("+", left, right)) => (left.summands(program, input), 1.0, right),
            Some(("-", left, right)) => (left.summands(program, input), -1.0, right),
            _ => (Vec::new(), 1.0, self),
        };
        summands.push(match (input(last), last.number(), last.scaled()) {
            (Some(index), ..) => (sign, Some(program.input(index))),
            (_, Some(constant), _) => (sign * constant, None),
            (_, _, Some((weight, term))) => (sign * weight, Some(term.compile(program, input))),
            _ => (sign, Some(last.compile(program, input))),
        });
        summands
    }

    /// For a plain term on one source's fields: a program whose inputs are those fields.
    pub fn record_program(&self) -> Program {
        let mut program = Program::default();
        self.compile(&mut program, &mut |term| match term.kind {
            TermKind::Field { field, .. } => Some(field),
            _ => None,
        });
        program
    }
}
