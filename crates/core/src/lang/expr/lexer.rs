//! Cuts an expression into tokens.

use super::{Fault, Span};
use crate::data::{Id, Nanos, duration};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Token<'a> {
    Number(f64),
    /// A whole number that a float might not hold.
    Id(Id),
    Duration(Nanos),
    Text(&'a str),
    /// A name, a keyword or `source.field`.
    Word(&'a str),
    Symbol(&'static str),
    End,
}

const SYMBOLS: [&str; 15] = ["==", "!=", "<=", ">=", "<", ">", "=", "+", "-", "*", "/", "%", "(", ")", ","];

/// What people bring from other languages, and what to write instead.
const FOREIGN: [(&str, &str); 16] = [
    ("&&", "and"),
    ("&", "and"),
    ("||", "or"),
    ("|", "or"),
    ("<>", "!="),
    ("===", "=="),
    ("=>", ">="),
    ("=<", "<="),
    ("**", "pow(x, y)"),
    ("^", "pow(x, y)"),
    ("≥", ">="),
    ("≤", "<="),
    ("≠", "!="),
    ("−", "-"),
    ("“", "\""),
    ("‘", "'"),
];

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '.'
}

pub fn tokens(text: &str) -> Result<Vec<(Token<'_>, Span)>, Fault> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let start = text.len() - rest.len();
        let (token, len) = token(rest, first)
            .map_err(|fault| Fault { span: start + fault.span.start..start + fault.span.end, ..fault })?;
        tokens.push((token, start..start + len));
        rest = rest[len..].trim_start();
    }
    let end = text.trim_end().len();
    tokens.push((Token::End, end..end));
    Ok(tokens)
}

/// The token at the start of `text`, and its length.
fn token(text: &str, first: char) -> Result<(Token<'_>, usize), Fault> {
    let word_end = |from: usize| text[from..].find(|c| !is_in_word(c)).map_or(text.len(), |len| from + len);
    if first == '\'' || first == '"' {
        let unclosed = || Fault::new(0..1, "this text is never closed").help(format!("end it with {first}"));
        let len = text[1..].find(first).ok_or_else(unclosed)?;
        return Ok((Token::Text(&text[1..=len]), len + 2));
    }
    if first.is_ascii_digit() {
        let mut end = word_end(0);
        if text[..end].ends_with(['e', 'E']) && text[end..].starts_with(['+', '-']) {
            end = word_end(end + 1);
        }
        return Ok((quantity(&text[..end])?, end));
    }
    if first.is_alphabetic() || first == '_' {
        let end = word_end(0);
        return Ok((Token::Word(&text[..end]), end));
    }
    if let Some((foreign, ours)) = FOREIGN.iter().find(|(foreign, _)| text.starts_with(foreign)) {
        let fault = Fault::new(0..foreign.len(), format!("`{foreign}` is not part of this language"));
        return Err(fault.help(format!("write `{ours}`")));
    }
    if let Some(symbol) = SYMBOLS.iter().find(|symbol| text.starts_with(**symbol)) {
        return Ok((Token::Symbol(symbol), symbol.len()));
    }
    let fault = Fault::new(0..first.len_utf8(), format!("unexpected `{}`", first.escape_debug()));
    Err(match first {
        '!' => fault.help("write `not`"),
        '.' => fault.help("a number starts with a digit, as in `0.5`"),
        _ => fault,
    })
}

fn quantity(word: &str) -> Result<Token<'static>, Fault> {
    if let Some(id) = word.parse().ok().map(Id::from_whole).filter(|id| id.is_long()) {
        return Ok(Token::Id(id));
    }
    match word.parse::<f64>() {
        Ok(number) if number.is_finite() => Ok(Token::Number(number)),
        Ok(_) => Err(Fault::new(0..word.len(), format!("`{word}` is too large for a number"))),
        Err(_) => duration::parse(word)
            .map(Token::Duration)
            .map_err(|message| Fault::new(0..word.len(), message).help(duration::HOW_TO_WRITE)),
    }
}
