//! What the report and the live page share: the graph as a picture, and their look.
//!
//! All markup is built with maud, which escapes whatever is spliced in. So users' text stays text.

mod drawing;
mod graph;

pub use drawing::{Drawing, Figure, Kind};
pub use graph::{Traffic, draw};

use base64::prelude::{BASE64_STANDARD, Engine};
use inphase_core::query::Problem;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sha2::{Digest, Sha256};

/// A whole page. `css` comes after the style that all pages share, and `script` may be empty.
pub fn document(title: &str, css: &'static str, script: &'static str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                meta http-equiv="Content-Security-Policy" content=(policy(script));
                title { (title) }
                style { (PreEscaped(include_str!("base.css"))) (PreEscaped(css)) }
                @if !script.is_empty() { script type="module" { (PreEscaped(script)) } }
            }
            body { (body) }
        }
    };
    page.into_string() + "\n"
}

/// Lets a page run this very script and no other, and load nothing from elsewhere.
fn policy(script: &str) -> String {
    let hash = BASE64_STANDARD.encode(Sha256::digest(script));
    format!(
        "default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{hash}'; connect-src 'self'; form-action 'self'"
    )
}

/// One of our own sentences, with what it has between backticks as code.
pub fn prose(text: &str) -> Markup {
    html! {
        @for (index, part) in text.split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

pub fn problem_list(problems: &[Problem]) -> Markup {
    html! {
        ul class="problems" {
            @for problem in problems {
                li {
                    b { (prose(&problem.heading())) } ". The last one"
                    @if let Some(time) = &problem.last_at { ", on " (time) }
                    @if let Some(place) = &problem.last_place { ", at " (prose(place)) }
                    ": " (prose(&problem.last_cause))
                }
            }
        }
    }
}

pub fn shortened(text: &str, max_chars: usize) -> String {
    text.char_indices().nth(max_chars).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
}
