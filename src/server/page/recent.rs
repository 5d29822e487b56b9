//! The last records of each sink.

use super::why::tree;
use super::{key_cell, table, time_cell, why_url};
use crate::monitor::overview::Overview;
use crate::monitor::recent::RecentRecord;
use inphase_core::dataflow::{Occasion, Status};
use inphase_core::lang::topology::{Sink, Topology};
use maud::{Markup, html};

/// With many sinks, each gets fewer lines.
const MAX_LINES: usize = 30;
const MIN_LINES_OF_A_SINK: usize = 5;

pub fn section(topology: &Topology, overview: &Overview) -> Markup {
    let lines = (MAX_LINES / topology.sinks.len().max(1)).max(MIN_LINES_OF_A_SINK);
    html! {
        h2 { "Recent records" }
        p {
            "Each “why” explains a record as of the time that it was written. " code { "inphase tail" } " prints older ones. "
            a href="why" { "Ask about any key" } "."
        }
        div .sides {
            @for (id, sink) in topology.sinks.iter().enumerate() {
                @let records = overview.recent(id);
                div {
                    h3 { (sink.name) " " small { "topic " (sink.topic) } }
                    @if records.is_empty() {
                        p { "None since the instances started." }
                    } @else {
                        (table(&["time", "key", "record", ""], records.iter().take(lines).map(|record| row(sink, record))))
                    }
                }
            }
        }
    }
}

fn row(sink: &Sink, record: &RecentRecord) -> Markup {
    let url = why_url(&sink.name, &record.key, Some(&record.phase));
    html! {
        tr data-key={ (record.committed_at.0) "." (record.number) } {
            (time_cell("", &record.time))
            (key_cell(&record.key))
            td {
                @match record.occasion {
                    Occasion::First => {}
                    Occasion::Correction => { b { "correction: " } }
                    Occasion::Withdrawal => { b { "withdrawn: " } }
                }
                @match record.status {
                    Status::Firing => { b { "firing " } }
                    Status::Resolved => { b { "resolved " } }
                    Status::Deleted => { b { "deleted " } }
                    Status::Current => {}
                }
                (record.fields)
                @if let Some(evidence) = &record.evidence {
                    details {
                        summary { "why" }
                        (tree(evidence, &record.key, &record.phase))
                        a href=(url) { "The key's values at the end of that phase" }
                    }
                }
            }
            td .whole {
                @if record.evidence.is_none() {
                    // A correction has changed that phase, so it now shows why the record was wrong.
                    a href=(url) { @if record.occasion == Occasion::Withdrawal { "why not" } @else { "why" } }
                }
            }
        }
    }
}
