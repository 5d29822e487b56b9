//! Holds a call to its function's signature.

use super::check::{Checked, Checker, Named, Scope};
use super::{Term, TermKind};
use crate::data::{Nanos, Type, Value};
use crate::lang::expr::functions::{FUNCTIONS, Family, Function, Literals, Param, PhasesFn};
use crate::lang::expr::relevance::Terms;
use crate::lang::expr::syntax::{Call, Expr, ExprKind};
use crate::lang::expr::{Fault, Span, functions, time};
use std::sync::Arc;

impl Checker<'_> {
    pub(super) fn call(&mut self, call: &Call, span: Span, scope: Scope<'_>) -> Checked {
        let function = match function(call) {
            Ok(function) => function,
            Err(fault) => return self.fail(*fault),
        };
        if !matches!(function.family, Family::Plain(_))
            && let Some(unknown) = self.refuse_unless_graph(function.name, &call.name_span, scope)
        {
            return unknown;
        }
        let is_over_records = matches!(function.family, Family::OverRecords(_));
        let scope = if is_over_records { Scope::Record(function.name) } else { scope };
        let faults = self.faults.len();
        let mut literals = Box::<Literals>::default();
        let mut values = Vec::new();
        for (index, arg) in call.args.iter().enumerate() {
            let param = function.param(index);
            values.extend(self.argument(arg, param, function, scope, &mut literals).map(|value| (param, value)));
        }
        let (mut args, ty) = self.unify(function, values);
        if is_over_records && self.faults.len() == faults {
            self.settle_source(function, &call.args[0], &mut args[0]);
        }
        if let Some(pattern) = literals.text.as_ref().filter(|_| function.params.first() == Some(&Param::Pattern))
            && pattern.matches("{}").count() != args.len()
        {
            let message =
                format!("the pattern has {} `{{}}`, for {} values", pattern.matches("{}").count(), args.len());
            self.faults.push(Fault::new(call.args[0].span.clone(), message).help("give one value for each `{}`"));
        }
        let levels = args.iter().map(|arg| arg.level).collect();
        let Some(bindings) = &call.by else {
            let level = self.join(levels, &span);
            return Checked { kind: TermKind::Call { function, args, literals }, ty, level, span };
        };
        let Some(grouping) = self.grouping(bindings, levels, &span) else { return Checked::unknown(span) };
        self.groupings.push(grouping.clone());
        let level = grouping.to;
        Checked { kind: TermKind::By { function, args, grouping }, ty, level, span }
    }

    /// `None` for an argument that goes into `literals`.
    fn argument(
        &mut self,
        arg: &Expr,
        param: Param,
        function: &Function,
        scope: Scope<'_>,
        literals: &mut Literals,
    ) -> Option<Checked> {
        let span = arg.span.clone();
        let misused = |wanted: &str| {
            Fault::new(span.clone(), format!("`{}` takes {wanted} here", function.name))
                .help(format!("as in `{}`", function.usage))
        };
        Some(match (param, arg.name().and_then(|name| self.names.get(name))) {
            (Param::Source | Param::SourceOrAny, Some(Named::Source(id))) => Checked {
                kind: TermKind::Records(id),
                ty: Some(Type::Bool),
                level: self.sources[id].source.level,
                span,
            },
            (Param::Source, _) => match arg.name().filter(|name| !name.contains('.')) {
                Some(name) => {
                    self.source(name, &span);
                    Checked::unknown(span)
                }
                None => self.fail(misused("a source's name")),
            },
            (Param::Node, Some(Named::Node(id))) => {
                let ty = self.node_types[id].unwrap_or(Type::Number);
                if function.is(PhasesFn::Trend) && ty != Type::Number {
                    self.faults.push(misused("a node that is a number"));
                }
                Checked { kind: TermKind::Node(id), ty: Some(ty), level: self.node_levels[id], span }
            }
            (Param::Node, _) => self.fail(misused("a node's name")),
            (Param::Of(_) | Param::Alike | Param::Any | Param::SourceOrAny, _) => self.check(arg, scope),
            _ => {
                match literal(&arg.kind, param, literals) {
                    Ok(()) => {}
                    Err(Misfit::Projection(wanted)) => self.faults.push(misused(wanted)),
                    Err(Misfit::Invalid(message)) => self.faults.push(Fault::new(span, message)),
                }
                return None;
            }
        })
    }

    /// The arguments with their types settled, and the type of the result.
    fn unify(&mut self, function: &Function, values: Vec<(Param, Checked)>) -> (Vec<Term>, Option<Type>) {
        let name = function.name.trim_start_matches("unary ");
        let alike = values.iter().filter(|(param, _)| *param == Param::Alike).find_map(|(_, value)| value.ty);
        let settle = |(param, value): (Param, Checked)| match param {
            Param::Of(ty) => self.expect(value, ty, || format!("`{name}` takes")),
            Param::Alike => self.expect(value, alike.unwrap_or(Type::Number), || {
                format!("`{name}` takes values of one type: the first is")
            }),
            _ => value.into_own_term(),
        };
        (values.into_iter().map(settle).collect(), function.returns.or(alike))
    }

    /// Goes by what was written, since a part that is always null has lost its fields by now.
    fn settle_source(&mut self, function: &Function, written: &Expr, arg: &mut Term) {
        let source =
            |name: &str| if let Named::Source(id) = self.names.get(name.split('.').next()?)? { Some(id) } else { None };
        let mut reads = written.walk().filter_map(|expr| Some((source(expr.name()?)?, &expr.span)));
        let name = |id: usize| &self.sources[id].source.name;
        let (span, found) = match reads.next().map(|(first, _)| (first, reads.find(|&(other, _)| other != first))) {
            None => (&written.span, "none".to_string()),
            Some((first, Some((other, span)))) => (span, format!("those of `{}` and `{}`", name(first), name(other))),
            Some((only, None)) => {
                if arg.first_source().is_none() {
                    let function = functions::find("if", false).expect("it is in the table");
                    let literals = Box::default();
                    let records = Term { kind: TermKind::Records(only), ty: Type::Bool, ..arg.clone() };
                    arg.kind = TermKind::Call { function, args: vec![records, arg.clone(), arg.clone()], literals };
                }
                return;
            }
        };
        let message =
            format!("`{}` over records needs the fields of one source, and this reads {found}", function.name);
        self.faults.push(Fault::new(span.clone(), message).help(format!("as in `{}`", function.usage)));
    }
}

fn function(call: &Call) -> Result<&'static Function, Box<Fault>> {
    let name = call.name.as_str();
    let fault = |message: String| Fault::new(call.name_span.clone(), message);
    let function = functions::find(name, call.by.is_some());
    let namesake = functions::find(name, call.by.is_none());
    if let Some(function) = function.filter(|f| (f.arity.0..=f.arity.1).contains(&call.args.len())) {
        return Ok(function);
    }
    let usages: Vec<_> = function.into_iter().chain(namesake).map(|function| function.usage).collect();
    let help = format!("as in `{}`", usages.join("` or `"));
    Err(Box::new(match (function, namesake) {
        (None, None) => fault(format!("there is no function `{name}`")).suggest(name, FUNCTIONS.iter().map(|f| f.name)),
        (None, Some(_)) if call.by.is_some() => {
            fault(format!("`{name}` is no aggregate across rows, and takes no `by`")).help(help)
        }
        (None, Some(_)) => fault(format!("`{name}` aggregates across rows, and needs a `by`")).help(help),
        (Some(_), Some(_)) => fault(format!("`{name}` takes a value and either a window or a `by`")).help(help),
        (Some(_), None) => {
            let plural = if call.args.len() == 1 { "" } else { "s" };
            fault(format!("`{name}` does not take {} argument{plural}", call.args.len())).help(help)
        }
    }))
}

enum Misfit {
    Projection(&'static str),
    Invalid(String),
}

fn literal(arg: &ExprKind, param: Param, literals: &mut Literals) -> Result<(), Misfit> {
    match (param, arg) {
        (Param::Window, &ExprKind::Duration(nanos)) if nanos > Nanos::ZERO => literals.window = Some(nanos),
        (Param::Window, _) => return Err(Misfit::Projection("a duration longer than 0s, without quotes,")),
        (Param::Fraction, &ExprKind::Literal(Value::Number(q))) if q <= 1.0 => literals.number = Some(q),
        (Param::Fraction, _) => return Err(Misfit::Projection("a number from 0 to 1, written out,")),
        (Param::Floor, &ExprKind::Literal(Value::Number(floor))) => literals.number = Some(floor),
        (Param::Floor, _) => return Err(Misfit::Projection("a number that is not negative, written out,")),
        (_, ExprKind::Literal(Value::Text(text))) => {
            literals.text = Some(text.to_string());
            match param {
                Param::Regex => {
                    literals.regex = Some(regex::Regex::new(text).map_err(|error| bad_regex(text, &error))?)
                }
                Param::Zone => {
                    let unknown = |cause| Misfit::Invalid(format!("{cause}: {}", time::HOW_TO_NAME_A_ZONE));
                    literals.zone = Some(time::zone(text).map_err(unknown)?);
                }
                Param::Terms => literals.terms = Some(Arc::new(Terms::new(text).map_err(Misfit::Invalid)?)),
                _ => {}
            }
        }
        _ => return Err(Misfit::Projection("text in quotes")),
    }
    Ok(())
}

fn bad_regex(pattern: &str, error: &regex::Error) -> Misfit {
    // The crate draws its own caret above the cause, which is the last line.
    let report = error.to_string();
    let cause = report.lines().last().unwrap_or_default().trim_start_matches("error: ");
    Misfit::Invalid(format!("`{pattern}` is not a regex: {cause}"))
}
