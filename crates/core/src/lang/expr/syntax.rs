//! Text to tree. Operators become calls of functions named like them.

use super::lexer::{self, Token};
use super::{Fault, Span};
use crate::data::{Nanos, Value, duration};

/// Brackets, calls and prefix operators inside one another.
pub const MAX_NESTING: usize = 100;
/// The height of the tree, to which each link of a chain such as `a + b + c` adds one.
pub const MAX_HEIGHT: usize = 1000;

pub const KEYWORDS: [&str; 9] = ["and", "or", "not", "in", "by", "at", "true", "false", "null"];

#[derive(Debug, Clone)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
    height: usize,
}

#[derive(Debug, Clone)]
pub enum ExprKind {
    Literal(Value),
    Duration(Nanos),
    Name(String),
    Call(Call),
    At(Box<Expr>, Vec<Binding>),
}

#[derive(Debug, Clone)]
pub struct Call {
    pub name: String,
    pub name_span: Span,
    pub args: Vec<Expr>,
    pub by: Option<Vec<Binding>>,
}

/// `name = side`, in a `by` or an `at`.
#[derive(Debug, Clone)]
pub struct Binding {
    pub name: String,
    pub name_span: Span,
    pub side: String,
    /// Whether `side` is text in quotes, and no name.
    pub is_text: bool,
    pub side_span: Span,
}

impl Expr {
    pub fn children(&self) -> &[Expr] {
        match &self.kind {
            ExprKind::Call(call) => &call.args,
            ExprKind::At(operand, _) => std::slice::from_ref(operand),
            _ => &[],
        }
    }

    /// This expression and all those inside it, parents first and from left to right.
    pub fn walk(&self) -> impl Iterator<Item = &Expr> {
        let mut stack = vec![self];
        std::iter::from_fn(move || {
            let expr = stack.pop()?;
            stack.extend(expr.children().iter().rev());
            Some(expr)
        })
    }

    pub fn name(&self) -> Option<&str> {
        if let ExprKind::Name(name) = &self.kind { Some(name) } else { None }
    }
}

/// `place` turns an offset in `text` into one in the file that holds it.
pub fn parse(text: &str, place: &dyn Fn(usize) -> usize) -> Result<Expr, Fault> {
    let placed = |span: Span| place(span.start)..place(span.end);
    let mut tokens = lexer::tokens(text).map_err(|fault| Fault { span: placed(fault.span), ..fault })?;
    for (_, span) in &mut tokens {
        *span = placed(span.clone());
    }
    let mut parser = Parser { tokens, next: 0, nesting: 0 };
    let expr = parser.expression(0)?;
    if parser.peek() == Token::End { Ok(expr) } else { Err(parser.unexpected("an operator")) }
}

const NOT: u8 = 3;
const COMPARISON: u8 = 4;
const NEGATION: u8 = 7;

fn infix(token: Token<'_>) -> Option<(&str, u8)> {
    let (Token::Word(name) | Token::Symbol(name)) = token else { return None };
    let tightness = match name {
        "or" => 1,
        "and" => 2,
        "==" | "!=" | "<" | "<=" | ">" | ">=" | "in" => COMPARISON,
        "+" | "-" => 5,
        "*" | "/" | "%" => 6,
        _ => return None,
    };
    Some((name, tightness))
}

struct Parser<'a> {
    tokens: Vec<(Token<'a>, Span)>,
    next: usize,
    nesting: usize,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> Token<'a> {
        self.tokens[self.next].0
    }

    fn span(&self) -> Span {
        self.tokens[self.next].1.clone()
    }

    fn eat(&mut self, token: Token<'_>) -> bool {
        let found = self.peek() == token;
        self.next += usize::from(found);
        found
    }

    fn unexpected(&self, wanted: &str) -> Fault {
        let fault = Fault::new(self.span(), format!("expected {wanted}"));
        let after_number = self.next > 0 && matches!(self.tokens[self.next - 1].0, Token::Number(_));
        match self.peek() {
            Token::End => Fault::new(self.span(), format!("the expression ends where {wanted} is expected")),
            Token::Symbol("=") => fault.help("write `==` to compare"),
            Token::Word("by") => fault.help("`by` follows an aggregate, as in `avg(x) by (plant)`"),
            Token::Word("not") => fault.help("`not` comes first, as in `not x in (1, 2)`"),
            Token::Word("is" | "IS") => fault.help("write `is_null(x)` or `not is_null(x)`"),
            Token::Word(word) if !KEYWORDS.contains(&word) && KEYWORDS.contains(&&*word.to_lowercase()) => {
                fault.help(format!("write `{}` in lower case", word.to_lowercase()))
            }
            Token::Word(_) if after_number => fault.help(format!("for a duration, {}", duration::HOW_TO_WRITE)),
            _ => fault,
        }
    }

    /// Ends an expression that began at `start` with the token just taken.
    fn finish(&self, start: usize, kind: ExprKind) -> Result<Expr, Fault> {
        let mut expr = Expr { kind, span: start..self.tokens[self.next - 1].1.end, height: 1 };
        expr.height += expr.children().iter().map(|child| child.height).max().unwrap_or(0);
        if expr.height > MAX_HEIGHT {
            let message = format!("this expression chains more than the limit of {MAX_HEIGHT} operators");
            return Err(Fault::new(self.tokens[self.next - 1].1.clone(), message).help("split it into several nodes"));
        }
        Ok(expr)
    }

    fn operator(&self, start: usize, name: &str, name_span: Span, args: Vec<Expr>) -> Result<Expr, Fault> {
        self.finish(start, ExprKind::Call(Call { name: name.into(), name_span, args, by: None }))
    }

    /// An expression whose operators bind at least as tightly as `loosest`.
    fn expression(&mut self, loosest: u8) -> Result<Expr, Fault> {
        self.nesting += 1;
        if self.nesting > MAX_NESTING {
            let message = format!("this expression nests deeper than the limit of {MAX_NESTING}");
            return Err(Fault::new(self.span(), message).help("split it into several nodes"));
        }
        let start = self.span().start;
        let mut left = self.operand()?;
        let mut compared = false;
        while let Some((name, tightness)) = infix(self.peek()).filter(|&(_, tightness)| tightness >= loosest) {
            let name_span = self.span();
            if compared && tightness == COMPARISON {
                return Err(Fault::new(name_span, "comparisons do not chain").help("write `a < b and b < c`"));
            }
            compared = tightness == COMPARISON;
            self.next += 1;
            let mut args = vec![left];
            if name == "in" {
                args.extend(self.list(|parser| parser.expression(0))?);
            } else {
                args.push(self.expression(tightness + 1)?);
            }
            left = self.operator(start, name, name_span, args)?;
        }
        self.nesting -= 1;
        Ok(left)
    }

    fn operand(&mut self) -> Result<Expr, Fault> {
        let start = self.span().start;
        let mut operand = self.atom()?;
        while self.eat(Token::Word("at")) {
            let bindings = self.list(Self::binding)?;
            operand = self.finish(start, ExprKind::At(Box::new(operand), bindings))?;
        }
        Ok(operand)
    }

    fn atom(&mut self) -> Result<Expr, Fault> {
        let (token, span) = self.tokens[self.next].clone();
        let is_prefix = matches!(token, Token::Symbol("(" | "-") | Token::Word("not" | "true" | "false" | "null"));
        let is_reserved = matches!(token, Token::Symbol(_) | Token::End)
            || matches!(token, Token::Word(word) if KEYWORDS.contains(&word));
        if is_reserved && !is_prefix {
            return Err(self.unexpected("a value"));
        }
        self.next += 1;
        let kind = match token {
            Token::Id(id) => ExprKind::Literal(Value::Id(id)),
            Token::Number(number) => ExprKind::Literal(Value::Number(number)),
            Token::Duration(nanos) => ExprKind::Duration(nanos),
            Token::Text(text) => ExprKind::Literal(Value::Text(text.into())),
            Token::Word(word @ ("true" | "false")) => ExprKind::Literal(Value::Bool(word == "true")),
            Token::Word("null") => ExprKind::Literal(Value::Null),
            Token::Word("not") | Token::Symbol("-") => {
                let (name, tightness) = if token == Token::Symbol("-") { ("unary -", NEGATION) } else { ("not", NOT) };
                let operand = self.expression(tightness)?;
                return self.operator(span.start, name, span, vec![operand]);
            }
            Token::Word(name) if self.peek() == Token::Symbol("(") => {
                let args = self.list(|parser| parser.expression(0))?;
                let by = if self.eat(Token::Word("by")) { Some(self.list(Self::binding)?) } else { None };
                ExprKind::Call(Call { name: name.into(), name_span: span.clone(), args, by })
            }
            Token::Word(name) if name.eq_ignore_ascii_case("not") && matches!(self.peek(), Token::Word(_)) => {
                return Err(Fault::new(span, "keywords are in lower case").help("write `not`"));
            }
            Token::Word(name) => ExprKind::Name(name.into()),
            Token::Symbol(_) | Token::End => {
                let inner = self.expression(0)?;
                self.close(span, "an operator or `)`")?;
                return Ok(inner);
            }
        };
        self.finish(span.start, kind)
    }

    fn close(&mut self, opening: Span, wanted: &str) -> Result<(), Fault> {
        if self.peek() == Token::End {
            return Err(Fault::new(opening, "this bracket is never closed").help("add `)`"));
        }
        if self.eat(Token::Symbol(")")) { Ok(()) } else { Err(self.unexpected(wanted)) }
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T, Fault>) -> Result<Vec<T>, Fault> {
        let opening = self.span();
        if !self.eat(Token::Symbol("(")) {
            return Err(self.unexpected("`(`"));
        }
        let mut items = Vec::new();
        while !matches!(self.peek(), Token::Symbol(")") | Token::End) {
            items.push(item(self)?);
            if !self.eat(Token::Symbol(",")) {
                break;
            }
        }
        self.close(opening, "`,` or `)`")?;
        Ok(items)
    }

    fn word(&mut self, wanted: &str) -> Result<(String, Span), Fault> {
        let (Token::Word(word), span) = self.tokens[self.next].clone() else { return Err(self.unexpected(wanted)) };
        self.next += 1;
        Ok((word.into(), span))
    }

    fn binding(&mut self) -> Result<Binding, Fault> {
        let (name, name_span) = self.word("a key's name")?;
        if !self.eat(Token::Symbol("=")) {
            return Ok(Binding { side: name.clone(), side_span: name_span.clone(), is_text: false, name, name_span });
        }
        if let (Token::Text(text), side_span) = self.tokens[self.next].clone() {
            self.next += 1;
            return Ok(Binding { name, name_span, side: text.into(), is_text: true, side_span });
        }
        let (side, side_span) = self.word("a key's name, `source.field` or text in quotes")?;
        Ok(Binding { name, name_span, side, is_text: false, side_span })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bracketed(expr: &Expr) -> String {
        let children = expr.children().iter().map(bracketed).collect::<Vec<_>>().join(" ");
        match &expr.kind {
            ExprKind::Literal(value) => value.to_string(),
            ExprKind::Duration(nanos) => duration::show(*nanos),
            ExprKind::Name(name) => name.clone(),
            ExprKind::Call(call) => format!("({} {children})", call.name),
            ExprKind::At(..) => format!("(at {children})"),
        }
    }

    fn read(text: &str) -> Result<String, Fault> {
        parse(text, &|offset| offset).map(|expr| bracketed(&expr))
    }

    #[test]
    fn operators_bind_as_documented() {
        assert_eq!(read("a or not b > 1 and c").unwrap(), "(or a (and (not (> b 1)) c))");
        assert_eq!(read("1 - 2 - -3e-1 * x at (k)").unwrap(), "(- (- 1 2) (* (unary - 0.3) (at x)))");
        assert_eq!(read("held(x in (1, 2), 90s)").unwrap(), "(held (in x 1 2) 1m30s)");
    }

    #[test]
    fn habits_from_other_languages_get_the_spelling() {
        for (text, help) in [
            ("a && b", "`and`"),
            ("a AND b", "`and`"),
            ("NOT a", "`not`"),
            ("!a", "`not`"),
            ("a = 1", "`==`"),
            ("held(a, 5 min)", "`30s`"),
            ("held(a, 5min)", "`30s`"),
        ] {
            assert!(read(text).unwrap_err().help.unwrap().contains(help), "{text}");
        }
    }

    #[test]
    fn depth_is_refused_before_the_stack_ends() {
        for text in ["(".repeat(100_000), "-".repeat(100_000) + "1", "1+".repeat(100_000) + "1"] {
            assert!(read(&text).unwrap_err().message.contains("limit"));
        }
    }
}
