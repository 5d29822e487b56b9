//! `replay --report`: one page with what was read, timelines for some rows, and the graph. It loads nothing.
//!
//! The timelines' values are in the page, and `timelines.js` draws them at the window's width.

mod gather;
mod series;
mod signals;

pub use gather::Gatherer;

use crate::figure::{self, Drawing, shortened};
use crate::monitor::recent::fields_text;
use gather::{Gathered, Row, Written};
use inphase_core::data::{duration, key};
use inphase_core::dataflow::Status;
use inphase_core::lang::expr::time;
use inphase_core::lang::topology::{Sink, Topology, Trigger};
use inphase_core::query::Problem;
use inphase_core::task::Counts;
use maud::{Markup, html};
use signals::{Section, Signal, Style};

/// Up to so many rows that `--key` has chosen are open at first. Otherwise one is.
const MAX_OPEN_ROWS: usize = 6;
const MAX_NAME_CHARS: usize = 160;
const MAX_INDENT: usize = 4;

pub fn page(topology: &Topology, counts: &Counts, problems: &[Problem], gathered: &Gathered) -> String {
    let Gathered { axis, rows, .. } = gathered;
    let open_rows = if gathered.are_chosen { MAX_OPEN_ROWS } else { 1 };
    let body = html! {
        h1 { (topology.name) }
        p {
            "Replayed in phases of " (duration::show(topology.phase.0))
            @if !axis.millis.is_empty() {
                ", from " (time::show_millis(axis.millis.start)) " to " (time::show_millis(axis.millis.end))
            }
            "."
        }
        h2 { "Input" }
        (input_table(topology, counts))
        @if !problems.is_empty() { (figure::problem_list(problems)) }
        h2 { "Timelines" }
        (legend(gathered))
        div #rows data-start=(axis.millis.start) data-end=(axis.millis.end) {
            @for (index, (row, count)) in rows.iter().enumerate() {
                details open[index < open_rows] {
                    summary { (row_name(topology, row)) @if *count > 0 { " " b { "(" (count) ")" } } }
                    (row_timelines(topology, gathered, row))
                }
            }
        }
        h2 { "Graph" }
        div .graph { (figure::draw(&Drawing::new(topology), &[])) }
    };
    figure::document(
        &format!("{}: replay", topology.name),
        include_str!("page.css"),
        include_str!("timelines.js"),
        body,
    )
}

fn input_table(topology: &Topology, counts: &Counts) -> Markup {
    let trouble = |count: u64| html! { td .whole .trouble[count > 0] { (count) } };
    html! {
        table #input {
            tr { th { "source" } th { "read" } th { "filtered out" } th { "late" } th { "turned away" } }
            @for (source, counts) in topology.sources.iter().zip(&counts.sources) {
                tr {
                    td { (source.name) }
                    td .whole { (counts.records) }
                    td .whole { (counts.filtered) }
                    (trouble(counts.late.iter().sum()))
                    (trouble(counts.turned_away.iter().map(|(count, _)| count).sum()))
                }
            }
        }
    }
}

fn legend(Gathered { rows, matching_rows, lacks_parts, .. }: &Gathered) -> Markup {
    html! {
        @if rows.is_empty() {
            p { "There is no row to show: no record was accepted, or none matches " code { "--key" } "." }
        } @else {
            p {
                "Beside each key is the number of its alerts, and of records that a condition let through. "
                @if rows.len() < *matching_rows {
                    "These are the " (rows.len()) " of " (matching_rows) " rows with the most. "
                    code { "--key NAME=VALUE" } " chooses others. "
                }
                @if *lacks_parts { "There are too many parts of expressions to show them all. " }
            }
            p {
                "Red marks the time that an alert was firing. Blue is true, grey is false, and a gap is null. "
                "Point at a timeline to read the values, and drag across it to zoom. Times are UTC."
            }
            noscript { p { "The timelines need JavaScript." } }
        }
    }
}

fn row_name(topology: &Topology, row: &Row) -> String {
    let pairs = topology.names(row.level).zip(key::values(&row.key));
    let pairs: Vec<_> = pairs.map(|(name, value)| format!("{name} = {value}")).collect();
    if pairs.is_empty() { "the global row".into() } else { shortened(&pairs.join(", "), MAX_NAME_CHARS) }
}

fn row_timelines(topology: &Topology, gathered: &Gathered, row: &Row) -> Markup {
    let timelines = |section: Section| -> Vec<Markup> {
        let own = gathered.signals.iter().filter(|signal| signal.section == section);
        own.filter_map(|signal| timeline(topology, gathered, signal, row)).collect()
    };
    let buttons = [
        ("in", "+", "Zoom in"),
        ("out", "−", "Zoom out"),
        ("earlier", "‹", "Earlier"),
        ("later", "›", "Later"),
        ("all", "all", "Show all"),
    ];
    html! {
        div .timeline .axis {
            div .label {
                span { @for (action, sign, name) in buttons { button data-action=(action) aria-label=(name) title=(name) { (sign) } } }
                output {}
            }
            svg {}
        }
        @for (id, sink) in topology.sinks.iter().enumerate() {
            @if let Some(key) = row.at(sink.level) {
                h3 { "Sink " (sink.name) " " small { (kind_of(sink)) } }
                @for timeline in timelines(Section::Sink(id)) { (timeline) }
                @if let Some(written) = gathered.written.get(&(id, key)) { (record_table(sink, written)) }
            }
        }
        @for (section, title) in [(Section::Nodes, "Nodes"), (Section::Fields, "Fields")] {
            @let timelines = timelines(section);
            @if !timelines.is_empty() { h3 { (title) } }
            @for timeline in timelines { (timeline) }
        }
    }
}

fn kind_of(sink: &Sink) -> &'static str {
    match sink.trigger {
        Trigger::Alert => "an alert",
        Trigger::When => "writes in each phase in which its condition is true",
        Trigger::Each => "judges each record",
        Trigger::Change => "writes when a field changes",
    }
}

/// `None` if the signal is of finer rows than this one.
fn timeline(topology: &Topology, gathered: &Gathered, signal: &Signal, row: &Row) -> Option<Markup> {
    let series = signal.by_key.get(&row.at(signal.level)?)?;
    let style = match signal.style {
        Style::Steps => "steps",
        Style::Marks => "marks",
        Style::Alert => "alert",
    };
    Some(html! {
        div .timeline data-style=(style) data-points=(series.to_json(&gathered.axis)) {
            div .label style={ "--depth: " (signal.depth.min(MAX_INDENT)) } {
                span {
                    @if !signal.name.is_empty() { b { (signal.name) } " " }
                    @if signal.level != row.level { small { (topology.show_level(signal.level)) } " " }
                    code { (signal.expression) }
                }
                output {}
            }
            svg {}
        }
        "\n"
    })
}

fn record_table(sink: &Sink, Written { count, first }: &Written) -> Markup {
    html! {
        details .records open[*count <= 10] {
            summary { (crate::monitor::notices::records(*count as u64)) }
            table .flowing {
                @for (millis, record) in first {
                    tr {
                        td .whole { (time::show_millis(*millis)) }
                        td .whole {
                            @match record.status {
                                Status::Firing => "firing",
                                Status::Resolved => "resolved",
                                Status::Deleted => "deleted",
                                Status::Current => {}
                            }
                        }
                        td { (fields_text(sink, record)) }
                    }
                }
            }
            @if *count > first.len() { p { "These are the first " (first.len()) ". " code { "replay" } " prints them all." } }
        }
    }
}
