//! `replay --report`: one page with the graph and, for each of some rows, every node's timeline. It has no
//! script and loads nothing.

mod gather;
mod series;
mod svg;

pub use gather::Gatherer;

use crate::figure::{self, Drawing};
use gather::{Gathered, MAX_ALERTS, Row};
use inphase_core::data::{Phase, duration, key};
use inphase_core::dataflow::{SinkRow, Status};
use inphase_core::lang::topology::{Sink, Topology};
use maud::{Markup, html};
use series::Axis;

const MAX_LISTED: usize = 100;

/// One sink's records for a row, in which firing and resolved ones alternate.
type SinkAlerts<'a> = (&'a Sink, &'a [(Phase, SinkRow)]);

pub fn page(topology: &Topology, gathered: &Gathered) -> String {
    let Gathered { axis, rows, matching_rows, .. } = gathered;
    let head = html! {
        meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
    };
    let body = html! {
        h1 { (topology.name) }
        p {
            "Replayed in phases of " (duration::show(topology.phase.0))
            @if !rows.is_empty() { ", from " (axis.show(axis.phases.start)) " to " (axis.show(axis.phases.end)) }
            "."
        }
        h2 { "Graph" }
        div class="graph" { (figure::draw(&Drawing::new(topology), &[])) }
        h2 { "Timelines" }
        p {
            (which_rows(rows.len(), *matching_rows))
            " Red marks the time that an alert was firing, a blue bar is true, and a gap is null."
        }
        div class="keys" {
            @for (index, (row, alerts)) in rows.iter().enumerate() {
                input type="radio" name="row" id={ "row" (index) } checked[index == 0];
                label for={ "row" (index) } {
                    (row_name(topology, row))
                    @if *alerts > 0 { " " b { "(" (alerts) ")" } }
                }
                section { (section(topology, gathered, row)) }
            }
        }
    };
    figure::document(&format!("{}: replay", topology.name), include_str!("page.css"), head, body)
}

fn which_rows(shown: usize, all: usize) -> Markup {
    html! {
        @if shown == 0 {
            "No row came about, or none matches " code { "--key" } "."
        } @else if shown == all {
            "Choose a row. In brackets is how many alerts it had."
        } @else {
            "These are the " (shown) " of " (all) " rows with the most alerts (in brackets). "
            code { "--key NAME=VALUE" } " chooses others."
        }
    }
}

fn row_name(topology: &Topology, row: &Row) -> String {
    let pairs = topology.names(row.level).zip(key::values(&row.key));
    let pairs: Vec<_> = pairs.map(|(name, value)| format!("{name} = {value}")).collect();
    if pairs.is_empty() { "the global row".into() } else { pairs.join(", ") }
}

fn timeline(label: Markup, drawing: Markup) -> Markup {
    html! { div class="timeline" { div { (label) } (drawing) } "\n" }
}

/// From which phase to which an alert was firing.
fn firing_spans(records: &[(Phase, SinkRow)], axis: &Axis) -> Vec<(Phase, Phase)> {
    // An alert that changes its severity is written again while it fires.
    let turns: Vec<Phase> = records.chunk_by(|a, b| a.1.status == b.1.status).map(|alike| alike[0].0).collect();
    turns.chunks(2).map(|pair| (pair[0], pair.get(1).copied().unwrap_or(axis.phases.end))).collect()
}

/// Those of all sinks, merged where they touch on the page, since every timeline repeats them.
fn merged_spans(alerts: &[SinkAlerts<'_>], axis: &Axis) -> Vec<(Phase, Phase)> {
    let mut spans: Vec<_> = alerts.iter().flat_map(|(_, records)| firing_spans(records, axis)).collect();
    spans.sort_unstable();
    spans.dedup_by(|next, span| {
        let touches = axis.x(next.0) <= axis.x(span.1) + 1;
        if touches {
            span.1 = span.1.max(next.1);
        }
        touches
    });
    spans
}

fn section(topology: &Topology, Gathered { axis, signals, alerts, .. }: &Gathered, row: &Row) -> Markup {
    let mut own_alerts: Vec<SinkAlerts<'_>> = Vec::new();
    for (id, sink) in topology.sinks.iter().enumerate() {
        if let Some(records) = row.at(sink.level).and_then(|key| alerts.get(&(id, key))) {
            own_alerts.push((sink, records));
        }
    }
    let all_firing = merged_spans(&own_alerts, axis);
    html! {
        div class="timeline axis" { div {} (svg::axis(axis)) }
        @for (sink, records) in &own_alerts {
            @let firing = firing_spans(records, axis);
            @let note = if firing.len() == MAX_ALERTS { format!("the first {MAX_ALERTS} alerts") } else { "alert".into() };
            (timeline(html! { b { (sink.name) } " " small { (note) } }, svg::alerts(axis, &firing)))
        }
        @for signal in signals {
            @if let Some(series) = row.at(signal.level).and_then(|key| signal.by_key.get(&key)) {
                @let label = html! {
                    b { (signal.name) } " "
                    small { @if signal.level != row.level { (topology.show_level(signal.level)) } }
                    br;
                    code { (signal.expression) }
                };
                (timeline(label, svg::timeline(series, axis, &all_firing)))
            }
        }
        (alert_table(&own_alerts, axis))
    }
}

fn alert_table(alerts: &[SinkAlerts<'_>], axis: &Axis) -> Markup {
    let mut listed = Vec::new();
    for (sink, records) in alerts {
        listed.extend(records.iter().map(|(phase, record)| (*phase, sink, record)));
    }
    listed.sort_by_key(|(phase, ..)| *phase);
    html! {
        @if !listed.is_empty() {
            h2 { "Alerts" }
            table {
                tr { th { "time" } th { "sink" } th { "status" } th { "fields" } }
                @for (phase, sink, record) in listed.iter().take(MAX_LISTED) {
                    tr {
                        td { (axis.show(*phase)) }
                        td { (sink.name) }
                        td { @if record.status == Status::Firing { "firing" } @else { "resolved" } }
                        td { (fields_text(sink, record)) }
                    }
                }
            }
        }
        @if listed.len() > MAX_LISTED {
            p { "These are the first " (MAX_LISTED) "; " code { "replay" } " prints them all." }
        }
    }
}

fn fields_text(sink: &Sink, record: &SinkRow) -> String {
    let fields = sink.fields.iter().zip(&record.fields);
    fields.map(|((name, _), value)| format!("{name} = {value}")).collect::<Vec<_>>().join(", ")
}
