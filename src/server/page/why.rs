//! The page that explains a sink's condition for a key.

use super::{CSS, MAX_KEY_CHARS, health_line};
use crate::figure::{self, prose, shortened};
use crate::monitor::overview::Overview;
use anyhow::Result;
use inphase_core::lang::topology::Topology;
use inphase_core::query::{Entry, Key, NO_ROW, WhyAnswer, key_text, since_text, value_text};
use maud::{Markup, html};

pub fn why(
    topology: &Topology,
    overview: &Overview,
    parameters: &[(String, String)],
    answer: Result<Option<WhyAnswer>>,
) -> String {
    let body = html! {
        (health_line(overview))
        h1 { a href="./" { (overview.own.status.group) } ": why" }
        (form(topology, parameters))
        @match answer {
            Ok(None) => p { "Leave a key empty to match any value. Without a time, it explains the newest phase." },
            Ok(Some(answer)) => (rows(&answer)),
            Err(error) => p .bad { (prose(&format!("{error:#}"))) },
        }
        @if !overview.problems.is_empty() {
            h2 { "Problems " small { "among the records of all keys" } }
            (figure::problem_list(&overview.problems))
        }
    };
    figure::document(&format!("{}: why", topology.name), CSS, "", body)
}

fn rows(WhyAnswer { phase, sink, matching_rows, rows, note, .. }: &WhyAnswer) -> Markup {
    html! {
        p { "In the phase of " (phase) "." }
        @if rows.is_empty() { p .bad { "No row matches: " (NO_ROW) "." } }
        @if *matching_rows > rows.len() {
            p { b { "The list is cut: it shows " (rows.len()) " of " (matching_rows) " rows." } " Fill in the key to choose others." }
        }
        @if let Some(note) = note { p { (prose(note)) } }
        @for row in rows {
            h2 { (sink) " for " (shortened(&key_text(&row.key), MAX_KEY_CHARS)) " " (row.status(phase)) }
            (tree(&row.inputs, &row.key, phase))
        }
    }
}

/// `above` is the key of the row whose inputs these are.
pub fn tree(entries: &[Entry], above: &Key, phase: &str) -> Markup {
    html! {
        @if !entries.is_empty() {
            ul .tree { @for entry in entries { li { (branch(entry, above, phase)) } } }
        }
    }
}

fn branch(entry: &Entry, above: &Key, phase: &str) -> Markup {
    html! {
        b { (entry.name) }
        @if entry.is_outside(above) { " [" (shortened(&key_text(&entry.key), MAX_KEY_CHARS)) "]" }
        @if entry.has_value() { " " span .value ."true"[entry.value == true] { (value_text(&entry.value)) } }
        @if let Some(since) = since_text(entry, phase) { " " small { (since) } }
        @if let Some(note) = &entry.note { " " small { "(" (prose(note)) ")" } }
        @if let Some(expression) = &entry.expr { " " code { (expression) } }
        @if let Some(record) = &entry.record { " " code { (record.text(phase)) } }
        (tree(&entry.inputs, &entry.key, phase))
    }
}

fn form(topology: &Topology, parameters: &[(String, String)]) -> Markup {
    let given = |wanted: &str| parameters.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str());
    // A link gives `key=NAME=VALUE`, and this form gives `key.NAME=VALUE`.
    let key_value = |name: &str| {
        let mut pairs = parameters.iter().filter(|(parameter, _)| parameter == "key");
        pairs.find_map(|(_, pair)| pair.strip_prefix(name)?.strip_prefix('=')).or(given(&format!("key.{name}")))
    };
    html! {
        form {
            label {
                "sink "
                select name="sink" {
                    @for sink in &topology.sinks {
                        option value=(sink.name) selected[given("sink") == Some(&sink.name)] { (sink.name) }
                    }
                }
            }
            @for name in &topology.key_names {
                label { (name) " " input name={ "key." (name) } value=(key_value(name).unwrap_or_default()); }
            }
            label { "at " input name="at" value=(given("at").unwrap_or_default()) placeholder="now, or a time"; }
            button { "Why?" }
        }
    }
}
