//! Holds a call to its function's signature.

use super::check::{Checked, Checker, Named, Scope, misplaced_list};
use super::literal::{self, Misfit};
use super::{Term, TermKind};
use crate::data::Type;
use crate::lang::expr::functions::{ClockFn, FUNCTIONS, Family, Function, Param, PhasesFn, Returns};
use crate::lang::expr::syntax::{Call, Expr};
use crate::lang::expr::{Fault, Literals, Span, WindowKind, functions};

/// A call's arguments that are values, each with what the signature says of it.
type Values = Vec<(Param, Checked)>;

impl Checker<'_> {
    pub(super) fn call(&mut self, call: &Call, span: Span, scope: Scope<'_>) -> Checked {
        let function = match function(call) {
            Ok(function) => function,
            Err(fault) => return self.fail(*fault),
        };
        let is_plain = matches!(function.family, Family::Plain(_));
        if (!is_plain || function.names_source())
            && let Some(unknown) = self.refuse_in_filter(function.name, &call.name_span, scope)
        {
            return unknown;
        }
        let faults = self.faults.len();
        let mut literals = Box::<Literals>::default();
        let values = match function.family {
            Family::OverRecords(_) => self.record_arguments(call, function, &mut literals),
            _ => self.arguments(call, function, if is_plain { scope } else { Scope::Graph }, &mut literals),
        };
        let (mut args, ty) = self.unify(function, values);
        self.check_literals(call, function, &literals, args.len());

        match (function.family, &call.by) {
            (Family::OverRecords(_) | Family::EventTime, _) if self.faults.len() > faults => Checked::unknown(span),
            (Family::OverRecords(_), _) => {
                let source = literals.sources[0];
                name_source_of_null(&mut args[0], source);
                let level = self.sources[source].source.level;
                Checked { kind: TermKind::Call { function, args, literals }, ty, level, span }
            }
            (Family::EventTime, _) => {
                let kind = args[0].first_source().map(TermKind::Time).expect("its argument is a source");
                Checked { kind, ty, level: args[0].level, span }
            }
            (_, None) => {
                let level = self.join(args.iter().map(|arg| arg.level).collect(), &span);
                Checked { kind: TermKind::Call { function, args, literals }, ty, level, span }
            }
            (family, Some(bindings)) => {
                let levels = args.iter().map(|arg| arg.level).collect();
                let Some(grouping) = self.grouping(bindings, levels, &span) else { return Checked::unknown(span) };
                if let Family::Rank = family {
                    let level = grouping.from;
                    let k = literals.number.unwrap_or(1.0) as usize;
                    return Checked {
                        kind: TermKind::Top { operand: Box::new(args.remove(0)), k, grouping },
                        ty,
                        level,
                        span,
                    };
                }
                self.groupings.push(grouping.clone());
                let level = grouping.to;
                Checked { kind: TermKind::By { function, args, grouping }, ty, level, span }
            }
        }
    }

    fn arguments(&mut self, call: &Call, function: &Function, scope: Scope<'_>, literals: &mut Literals) -> Values {
        let mut values = Vec::new();
        for (index, arg) in call.args.iter().enumerate() {
            let param = function.param(index, call.args.len());
            values.extend(self.argument(arg, param, function, scope, literals).map(|value| (param, value)));
        }
        values
    }

    /// Each value is computed for the records of its own source, and all those sources have one key.
    fn record_arguments(&mut self, call: &Call, function: &Function, literals: &mut Literals) -> Values {
        let mut values = Vec::new();
        for (index, arg) in call.args.iter().enumerate() {
            let param = function.param(index, call.args.len());
            let candidates = self.candidate_sources(arg);
            let faults = self.faults.len();
            let Some(value) = self.argument(arg, param, function, Scope::Record(&candidates), literals) else {
                continue;
            };
            match candidates[..] {
                _ if self.faults.len() > faults => {}
                [source] => {
                    self.require_within_key(value.level, source, &arg.span);
                    self.require_same_key(*literals.sources.first().unwrap_or(&source), source, &arg.span);
                    literals.sources.push(source);
                }
                _ => self.faults.push(self.unclear_source(function, arg, &candidates)),
            }
            values.push((param, value));
        }
        if let (WindowKind::Since, &[source]) = (literals.window_kind, &literals.sources[..]) {
            values.push((Param::Of(Type::Bool), self.since_condition(&call.args[1].children()[0], source)));
            literals.sources.push(source);
        }
        values
    }

    fn since_condition(&mut self, condition: &Expr, source: usize) -> Checked {
        let candidates = self.candidate_sources(condition);
        if let Some(&other) = candidates.first().filter(|_| !candidates.contains(&source))
            && !self.sources[other].source.is_table
        {
            let [own, other] = [source, other].map(|id| &self.sources[id].source.name);
            let message = format!("`since` looks at the records of `{own}`, and this reads only those of `{other}`");
            let help = format!("to read `{other}` as of each record's phase, write `each({own}, …)`");
            return self.fail(Fault::new(condition.span.clone(), message).help(help));
        }
        let checked = self.check(condition, Scope::Record(&[source]));
        self.require_within_key(checked.level, source, &condition.span);
        checked
    }

    pub(super) fn require_same_key(&mut self, first: usize, second: usize, span: &Span) {
        let [first, second] = [first, second].map(|id| &self.sources[id].source);
        if first.level != second.level {
            let [one, other] = [first, second].map(|source| source.level.show(&self.names.keys));
            let message =
                format!("`{}` has the key {one} and `{}` has {other}, but they need the same", first.name, second.name);
            let help = "give both the same key names, as in `key = { user = \"customer_id\" }`";
            self.faults.push(Fault::new(span.clone(), message).help(help));
        }
    }

    /// What no literal shows by itself. `values` is the number of the other arguments.
    fn check_literals(&mut self, call: &Call, function: &Function, literals: &Literals, values: usize) {
        if let Some(pattern) = literals.texts.first().filter(|_| function.params[0] == Param::Pattern)
            && pattern.matches("{}").count() != values
        {
            let message = format!("the pattern has {} `{{}}`, for {values} values", pattern.matches("{}").count());
            self.faults.push(Fault::new(call.args[0].span.clone(), message).help("give one value for each `{}`"));
        }
        let window_at = match function.family {
            Family::Clock(ClockFn::Every) if literals.zone.is_some() => 0,
            _ if literals.window_kind == WindowKind::Tumbling => 1,
            _ => return,
        };
        if let Some(Err(message)) = literals.window.map(|length| literal::require_whole_phases(length, self.phase)) {
            self.faults.push(Fault::new(call.args[window_at].span.clone(), message));
        }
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
                match literal::read(arg, param, literals) {
                    Ok(()) => {}
                    Err(Misfit::Expected(what)) => self.faults.push(misused(&what)),
                    Err(Misfit::Invalid(message)) => self.faults.push(Fault::new(span, message)),
                }
                return None;
            }
        })
    }

    /// The arguments with their types settled, and the type of the result.
    fn unify(&mut self, function: &Function, values: Values) -> (Vec<Term>, Option<Type>) {
        let name = function.name.trim_start_matches("unary ");
        if let Some((_, list)) = values.iter().find(|(_, value)| matches!(value.ty, Some(Type::List(_)))) {
            self.faults.push(misplaced_list(list.span.clone()));
            return (values.into_iter().map(|(_, value)| value.into_own_term()).collect(), None);
        }
        let alike = values.iter().filter(|(param, _)| *param == Param::Alike).find_map(|(_, value)| value.ty);
        let settle = |(param, value): (Param, Checked)| match param {
            Param::Of(ty) => self.expect(value, ty, || format!("`{name}` takes")),
            Param::Alike => self.expect(value, alike.unwrap_or(Type::Number), || {
                format!("`{name}` takes values of one type: the first is")
            }),
            _ => value.into_own_term(),
        };
        let ty = match function.returns {
            Returns::Of(ty) => Some(ty),
            Returns::Alike => alike,
            Returns::ListOfAlike => Some(Type::list_of(alike.unwrap_or(Type::Number))),
        };
        (values.into_iter().map(settle).collect(), ty)
    }
}

/// An argument that is always null has lost its fields. It gets its source back, as part of its fingerprint.
fn name_source_of_null(arg: &mut Term, source: usize) {
    if arg.is_constant() {
        let function = functions::find("if", false).expect("it is in the table");
        let records = Term { kind: TermKind::Records(source), ty: Type::Bool, ..arg.clone() };
        arg.kind = TermKind::Call { function, args: vec![records, arg.clone(), arg.clone()], literals: Box::default() };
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
