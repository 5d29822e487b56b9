//! The pages at `/` and `/why`. They have no script and load nothing; the first asks for itself again.

use crate::figure::{self, Drawing};
use crate::http;
use crate::monitor::Observer;
use crate::monitor::status::Status;
use anyhow::Result;
use inphase_core::data::duration;
use inphase_core::lang::topology::Topology;
use inphase_core::query::{Alert, Entry, Key, StateAnswer, WhyAnswer, key_text, since_text, value_text};
use maud::{Markup, html};
use std::time::Duration;

/// How long the first page waits for the group's alerts, before it is shown without them.
pub const ALERTS_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_LINES: usize = 50;
const CSS: &str = include_str!("live.css");

/// One of our own sentences, with what it has between backticks as code.
fn prose(text: &str) -> Markup {
    html! {
        @for (index, part) in text.split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

/// Each of `rows` is the cells of one. `total` also counts those that are not among them.
fn table<const COLUMNS: usize>(header: [&str; COLUMNS], rows: impl Iterator<Item = Markup>, total: usize) -> Markup {
    html! {
        table {
            tr { @for name in header { th { (name) } } }
            @for cells in rows.take(MAX_LINES) { tr { (cells) } }
        }
        @if total > MAX_LINES { p { "And " (total - MAX_LINES) " more." } }
    }
}

fn why_url(Alert { sink, key, .. }: &Alert) -> String {
    let mut url = format!("why?sink={}", http::escaped(sink));
    for (name, value) in key {
        url += &format!("&key={}", http::escaped(&format!("{name}={value}")));
    }
    url
}

fn alerts(answer: Result<StateAnswer>) -> Markup {
    let row = |alert: &Alert| {
        html! {
            td { span class="bad" { (alert.sink) } }
            td { (key_text(&alert.key)) }
            td { (alert.since) }
            td { a href=(why_url(alert)) { "why" } }
        }
    };
    match answer {
        Ok(answer) if answer.alerts.is_empty() => html! { p { "None." } },
        Ok(answer) => table(["sink", "row", "since", ""], answer.alerts.iter().map(row), answer.firing_alerts),
        Err(error) => html! { p { "Not known just now: " (format!("{error:#}")) "." } },
    }
}

fn partitions(status: &Status) -> Markup {
    let rows = status.partitions.iter().map(|own| {
        html! {
            td { (own.topic) " " (own.partition) }
            td { @if let Some(watermark) = &own.watermark { (watermark) } }
            td { @if let Some(lag) = own.lag { (lag) } }
            td { (own.wait) }
            td { @if own.holds_time { b { "holds time" } } @else if own.idle { "idle" } @else { "ahead" } }
        }
    });
    html! {
        @if !status.partitions.is_empty() { (table(["partition", "watermark", "lag", "waited for", ""], rows, status.partitions.len())) }
    }
}

pub fn home(observer: &Observer, firing: Result<StateAnswer>) -> String {
    let topology = &observer.plan.topology;
    let status = observer.status();
    let body = html! {
        h1 { (status.group) " " small { (status.activity) } }
        p {
            "Phases of " (duration::show(topology.phase.0)) ". "
            @match &status.frontier {
                Some(time) => { "Those before " (time) " have run" }
                None => { "None has run here" }
            }
            ". Tasks here: " (format!("{:?}", status.tasks)) "."
        }
        h2 { "Graph" }
        p {
            "What each part sends along its arrows, and the share of its values that it saves by sending only changes: "
            "on this instance, in the last ten seconds."
        }
        div class="graph" { (figure::draw(&Drawing::new(topology), &observer.traffic())) }
        div class="sides" {
            section {
                h2 { "Alerts firing" }
                (alerts(firing))
                p { a href="why" { "Ask about a row that is not firing" } }
            }
            section {
                h2 { "What holds time back" }
                p class="summary" { (prose(&status.summary)) }
                (partitions(&status))
            }
        }
    };
    figure::document(&status.group, CSS, html! { meta http-equiv="refresh" content="2"; }, body)
}

/// `above` is the key of the row whose inputs these are.
fn tree(entries: &[Entry], above: &Key, phase: &str) -> Markup {
    html! {
        @if !entries.is_empty() {
            ul { @for entry in entries { li { (branch(entry, above, phase)) } } }
        }
    }
}

fn branch(entry: &Entry, above: &Key, phase: &str) -> Markup {
    html! {
        b { (entry.name) }
        @if entry.is_outside(above) { " [" (key_text(&entry.key)) "]" }
        @if entry.has_value() {
            " " span class=(if entry.value == true { "value true" } else { "value" }) { (value_text(&entry.value)) }
        }
        @if let Some(since) = since_text(entry, phase) { " " small { (prose(&since)) } }
        @if let Some(note) = &entry.note { " " small { "(" (prose(note)) ")" } }
        @if let Some(expression) = &entry.expr { code { (expression) } }
        @if let Some(record) = &entry.record { code { (record.text(phase)) } }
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
                    @for sink in &topology.sinks { option selected[given("sink") == Some(&sink.name)] { (sink.name) } }
                }
            }
            @for name in &topology.key_names {
                label { (name) " " input name={ "key." (name) } value=(key_value(name).unwrap_or_default()); }
            }
            button { "Why?" }
        }
    }
}

pub fn why(topology: &Topology, parameters: &[(String, String)], answer: Result<Option<WhyAnswer>>) -> String {
    let body = html! {
        h1 { a href="./" { (topology.name) } ": why" }
        (form(topology, parameters))
        @match answer {
            Ok(None) => {}
            Ok(Some(WhyAnswer { phase, sink, matching_rows, rows })) => {
                p { "In the phase of " (phase) ". Rows that match: " (matching_rows) "." }
                @for row in &rows {
                    h2 { (sink) " for " (key_text(&row.key)) " " (row.status(&phase)) }
                    (tree(&row.inputs, &row.key, &phase))
                }
            }
            Err(error) => { p class="bad" { (format!("{error:#}")) } }
        }
    };
    figure::document(&format!("{}: why", topology.name), CSS, html! {}, body)
}
