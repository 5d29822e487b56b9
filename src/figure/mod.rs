//! What the report and the live page share: the graph as a picture, and their look.
//!
//! All markup is built with maud, which escapes whatever is spliced in. So users' text stays text.

mod drawing;
mod graph;

pub use drawing::{Drawing, Figure, Kind};
pub use graph::{Traffic, draw};

use maud::{DOCTYPE, Markup, PreEscaped, html};

/// A whole page. `css` comes after the style that all pages share.
pub fn document(title: &str, css: &'static str, head: Markup, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                (head)
                title { (title) }
                style { (PreEscaped(include_str!("base.css"))) (PreEscaped(css)) }
            }
            body { (body) }
        }
    };
    page.into_string() + "\n"
}

pub fn shortened(text: &str, max_chars: usize) -> String {
    text.char_indices().nth(max_chars).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
}
