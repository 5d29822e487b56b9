//! The expression language: syntax, types, the table of functions, and programs of plain functions.

pub mod functions;
mod lexer;
mod literals;
pub mod plain;
mod program;
pub mod relevance;
pub mod syntax;
mod text;
pub mod time;

pub use literals::{Literals, MAX_WINDOW_RECORDS, WindowKind};
pub use program::{Program, Register, Registers, Summand};

/// A range of bytes in some text.
pub type Span = std::ops::Range<usize>;

/// Something wrong at a place in some text, with a likely fix.
#[derive(Debug, Clone, PartialEq)]
pub struct Fault {
    pub span: Span,
    pub message: String,
    pub help: Option<String>,
}

impl Fault {
    pub fn new(span: Span, message: impl Into<String>) -> Self {
        Self { span, message: message.into(), help: None }
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Offers the candidate that `name` most likely misspells, or else lists the candidates.
    pub fn suggest<'a>(self, name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        const MAX_LISTED: usize = 16;
        let candidates: Vec<&str> = candidates.into_iter().collect();
        let lower = name.to_lowercase();
        let distance = |candidate: &str| strsim::osa_distance(&lower, &candidate.to_lowercase());
        let nearest = candidates.iter().map(|&c| (distance(c), c)).min();
        match nearest {
            Some((edits, candidate)) if edits <= name.len().div_ceil(3) => {
                self.help(format!("did you mean `{candidate}`?"))
            }
            Some(_) if candidates.len() <= MAX_LISTED => {
                self.help(format!("choose from `{}`", candidates.join("`, `")))
            }
            _ => self,
        }
    }
}
