//! What the report and the live page share: the graph as a picture, their look, and escaping.

mod drawing;
mod graph;

pub use drawing::{Drawing, Figure, Kind};
pub use graph::{Traffic, draw};

pub const BASE_CSS: &str = include_str!("base.css");

/// Users' text stays text, in an element or in a quoted attribute.
pub fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub fn shortened(text: &str, most: usize) -> String {
    escaped(&text.char_indices().nth(most).map_or(text.into(), |(end, _)| format!("{}…", &text[..end])))
}
