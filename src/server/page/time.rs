//! How far event time has come in each partition, and which instance reads it.

use super::{table, time_cell};
use crate::figure::prose;
use crate::monitor::overview::{Digest, Overview, Peer};
use crate::monitor::status::{Partition, tasks_text};
use maud::{Markup, html};

/// Those that hold time back come first, so the rest can be left out.
const MAX_PARTITIONS: usize = 50;

pub fn section(overview: &Overview) -> Markup {
    html! {
        h2 { "Partitions" }
        div .sides {
            div {
                @if !overview.peers.is_empty() { h3 { "This instance " small { (tasks_text(&overview.own.status.tasks)) } } }
                (instance(&overview.own))
            }
            @for Peer { address, tasks, digest } in &overview.peers {
                div {
                    h3 { (address.as_deref().unwrap_or("Unknown instance")) " " small { (tasks_text(tasks)) } }
                    @match digest {
                        Ok(digest) => (instance(digest)),
                        Err(why) => p .bad { "No answer: " (why) "." },
                    }
                }
            }
        }
    }
}

fn instance(Digest { status, is_held, .. }: &Digest) -> Markup {
    let partitions = &status.partitions;
    let row = |own: &Partition| {
        html! {
            tr {
                td { (own.topic) " " (own.partition) }
                @match &own.watermark {
                    Some(watermark) => (time_cell("watermark", watermark)),
                    None => td {},
                }
                td .whole data-label="lag" { @if let Some(lag) = own.lag { (lag) } }
                td data-label="waited for" { (prose(&own.wait)) }
                td .whole { @if own.holds_time && *is_held { span .bad { "holds time" } } @else if own.idle { "idle" } }
            }
        }
    };
    html! {
        @if let Some(frontier) = &status.frontier { p { "All phases before " (frontier) " have run." } }
        @if *is_held || partitions.is_empty() { p { (prose(&status.summary)) } }
        @if !partitions.is_empty() {
            (table(&["partition", "watermark", "lag", "waited for", ""], partitions.iter().take(MAX_PARTITIONS).map(row)))
        }
        @if partitions.len() > MAX_PARTITIONS {
            p { "Showing " (MAX_PARTITIONS) " of " (partitions.len()) " partitions. " code { "/api/status" } " has them all." }
        }
    }
}
