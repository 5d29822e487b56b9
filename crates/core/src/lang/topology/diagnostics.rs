//! Errors and warnings, drawn with the line they point at.

use crate::lang::expr::Fault;
use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

/// More than this would bury the first, which is the one to fix.
const MAX_SHOWN: usize = 50;

#[derive(Debug, Default)]
pub struct Diagnostics {
    pub errors: Vec<Fault>,
    pub warnings: Vec<Fault>,
}

impl Diagnostics {
    pub fn render(&self, path: &str, text: &str, colour: bool) -> String {
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        let errors = self.errors.iter().map(|fault| (Level::ERROR, fault));
        let mut all: Vec<_> = errors.chain(self.warnings.iter().map(|fault| (Level::WARNING, fault))).collect();
        all.sort_by_key(|(_, fault)| fault.span.start);
        all.dedup_by_key(|(_, fault)| *fault);
        let mut report = String::new();
        for (level, fault) in all.iter().take(MAX_SHOWN) {
            let span = text.floor_char_boundary(fault.span.start)..text.ceil_char_boundary(fault.span.end);
            // Only the lines concerned, so that a large file is not laid out once for each fault.
            let from = text[..span.start].rfind('\n').map_or(0, |newline| newline + 1);
            let to = text[span.end..].find('\n').map_or(text.len(), |len| span.end + len + 1);
            let snippet = Snippet::source(&text[from..to])
                .line_start(text[..from].matches('\n').count() + 1)
                .path(path)
                .annotation(AnnotationKind::Primary.span(span.start - from..span.end - from));
            let mut group = level.clone().primary_title(&fault.message).element(snippet);
            if let Some(help) = &fault.help {
                group = group.element(Level::HELP.message(help.replace(char::is_control, " ")));
            }
            report += &renderer.render(&[group]);
            report += "\n\n";
        }
        if all.len() > MAX_SHOWN {
            report += &format!("and {} more\n", all.len() - MAX_SHOWN);
        }
        report
    }
}
