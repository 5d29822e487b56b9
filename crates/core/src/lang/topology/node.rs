//! A node's settings: its expression, its model, and whether it is a loop.

use super::check::{Checked, Checker, Scope};
use super::document::{Document, Item, Table};
use super::settings::{MODELS, NODE};
use super::{Level, Term};
use crate::data::{Type, Value};
use crate::lang::expr::functions::Family;
use crate::lang::expr::syntax::{Expr, ExprKind};
use crate::lang::expr::{Fault, Span, functions};

const MAX_ROUNDS: f64 = 10_000.0;

#[derive(Debug, Clone)]
pub struct Node {
    pub name: String,
    /// The text of `expr`.
    pub written: String,
    pub ty: Type,
    pub level: Level,
    pub expr: Term,
    /// `None` is the default model: the same as before, exactly.
    pub model: Option<Model>,
    pub iteration: Option<Iteration<Term>>,
    pub span: Span,
}

impl Node {
    /// Whether it only names its expression. Then it can also be computed for a record.
    pub fn is_transparent(&self) -> bool {
        self.model.is_none() && self.iteration.is_none()
    }

    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        self.iteration.iter().map(|iteration| &iteration.start).chain([&self.expr])
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Model {
    pub tolerance: Tolerance,
    pub is_linear: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Tolerance {
    Absolute(f64),
    /// A share of the model's magnitude.
    Relative(f64),
}

#[derive(Debug, Clone)]
pub struct Iteration<E> {
    pub start: E,
    pub max_rounds: usize,
    pub precision: f64,
}

pub(super) struct DeclaredNode {
    pub name: String,
    written: String,
    pub span: Span,
    /// `None` if it could not be read, which has been reported.
    pub expr: Option<Expr>,
    pub iteration: Option<Iteration<Option<Expr>>>,
    model: Option<Model>,
    /// The settings that only a number can have.
    numeric_settings: Vec<(String, Span)>,
}

impl DeclaredNode {
    pub fn is_transparent(&self) -> bool {
        self.model.is_none() && self.iteration.is_none()
    }

    pub fn start(&self) -> Option<&Expr> {
        self.iteration.as_ref()?.start.as_ref()
    }
}

pub(super) fn declare(document: &mut Document<'_>, item: Item<'_>) -> DeclaredNode {
    let name = document.identifier(item);
    let span = item.name_span();
    let expr = item.entries().map_or(Some(item), |entries| entries.into_iter().find(|entry| entry.name == "expr"));
    let written = expr.and_then(|expr| expr.as_str()).unwrap_or_default().trim().into();
    let mut node =
        DeclaredNode { name, written, span, expr: None, iteration: None, model: None, numeric_settings: Vec::new() };
    if item.entries().is_none() {
        node.expr = document.expression(item);
    } else if let Some(table) = document.table(item, &format!("node `{}`", item.name), NODE) {
        node.expr = document.required(&table, "expr", "expr = \"heat.celsius\"").and_then(|e| document.expression(e));
        node.model = model(document, &table);
        node.iteration = iteration(document, &table);
        let numeric = ["tolerance", "precision"].into_iter().filter_map(|name| table.get(name));
        node.numeric_settings = numeric.map(|item| (item.name.into(), item.name_span())).collect();
    }
    node
}

fn model(document: &mut Document<'_>, table: &Table<'_>) -> Option<Model> {
    let linear = table.get("model").filter(|&item| document.choice(item, &MODELS).is_some());
    let Some(item) = table.get("tolerance") else {
        let fault = Fault::new(linear?.span(), "a linear model needs a `tolerance`");
        return document.fail(fault.help("say how far the result may stray from the line, as in `tolerance = 0.5`"));
    };
    let percent = item.as_str().and_then(|text| text.strip_suffix('%')?.trim().parse::<f64>().ok());
    let tolerance = match (percent, item.scalar()) {
        (Some(percent), _) if percent.is_finite() && percent >= 0.0 => Tolerance::Relative(percent / 100.0),
        (_, Some(Value::Number(amount))) if amount >= 0.0 => Tolerance::Absolute(amount),
        _ => return document.expected(item, "a number such as 0.5 or a percentage such as \"2%\", and not negative"),
    };
    Some(Model { tolerance, is_linear: linear.is_some() })
}

fn iteration(document: &mut Document<'_>, table: &Table<'_>) -> Option<Iteration<Option<Expr>>> {
    let max_rounds = table.get("max_rounds");
    let precision = table.get("precision");
    let Some(start) = table.get("start") else {
        let stray = max_rounds.or(precision)?;
        let fault = Fault::new(stray.name_span(), format!("`{}` is a setting of loops", stray.name));
        return document.fail(fault.help("a node is a loop if it has `start`"));
    };
    let is_count = |n: f64| n.fract() == 0.0 && (1.0..=MAX_ROUNDS).contains(&n);
    let count = format!("a whole number from 1 to the limit of {MAX_ROUNDS}");
    Some(Iteration {
        start: document.expression(start),
        max_rounds: max_rounds.and_then(|item| document.number(item, &count, is_count)).map_or(100, |n| n as usize),
        precision: precision
            .and_then(|item| document.number(item, "a number, not negative", |p| p >= 0.0))
            .unwrap_or(0.0),
    })
}

/// The node's expression and, for a loop, its start, with the type and level that they give it.
pub(super) fn parts(node: &DeclaredNode, checker: &mut Checker<'_>) -> (Checked, Option<Checked>, Option<Type>, Level) {
    let mut check = |expr: Option<&Expr>| match expr {
        Some(expr) => checker.check(expr, Scope::Graph),
        None => Checked::unknown(node.span.clone()),
    };
    let expr = check(node.expr.as_ref());
    let start = node.iteration.as_ref().map(|_| check(node.start()));
    let ty = start.as_ref().and_then(|start| start.ty).or(expr.ty);
    let level = start.as_ref().unwrap_or(&expr).level;
    (expr, start, ty, level)
}

pub(super) fn check(node: &DeclaredNode, checker: &mut Checker<'_>) -> Node {
    let name = &node.name;
    let (expr, start, ty, level) = parts(node, checker);
    let ty = ty.unwrap_or(Type::Number);
    for (setting, span) in node.numeric_settings.iter().filter(|_| ty != Type::Number) {
        checker.faults.push(Fault::new(span.clone(), format!("a `{setting}` needs a number, and `{name}` is {ty}")));
    }
    if node.start().is_some() && matches!(ty, Type::List(_)) {
        checker.faults.push(super::check::misplaced_list(node.span.clone()));
    }
    if node.start().is_some() {
        check_loop(node, &expr, level, checker);
    }
    let iteration = node.iteration.as_ref().zip(start).map(|(declared, start)| Iteration {
        start: start.into_term(ty),
        max_rounds: declared.max_rounds,
        precision: declared.precision,
    });
    let expr = checker.expect(expr, ty, || format!("like its `start`, the `expr` of `{name}` must be"));
    Node {
        name: name.clone(),
        written: node.written.clone(),
        ty,
        level,
        expr,
        model: node.model,
        iteration,
        span: node.span.clone(),
    }
}

fn check_loop(node: &DeclaredNode, expr: &Checked, level: Level, checker: &mut Checker<'_>) {
    let name = node.name.as_str();
    if !level.includes(expr.level) {
        let start = level.show(&checker.names.keys);
        let step = expr.level.show(&checker.names.keys);
        let message =
            format!("loop `{name}` starts at level {start}, which does not include its `expr`'s level {step}");
        checker.faults.push(Fault::new(expr.span.clone(), message).help("give `start` a value of the finer level"));
    }
    for inner in node.expr.iter().flat_map(Expr::walk) {
        let ExprKind::Call(call) = &inner.kind else { continue };
        let over = match functions::find(&call.name, call.by.is_some()).map(|function| function.family) {
            Some(Family::OverPhases(_)) => "phases",
            Some(Family::OverRecords(_)) => "records",
            _ => continue,
        };
        if inner.walk().any(|expr| expr.name() == Some(name)) {
            let message =
                format!("`{}` is a function over {over}, and cannot take `{name}` inside its own loop", call.name);
            checker.faults.push(Fault::new(call.name_span.clone(), message).help("apply it in another node"));
        }
    }
}
