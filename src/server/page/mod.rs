//! The pages at `/` and `/why`. They load nothing from elsewhere.

mod alerts;
mod home;
mod recent;
mod time;
mod why;

pub use alerts::{ALERTS_ON_A_PAGE, AlertForm};
pub use home::home;
pub use why::why;

use crate::figure::{prose, shortened};
use crate::http;
use crate::monitor::health::roughly;
use crate::monitor::overview::Overview;
use inphase_core::query::{Key, key_text};
use maud::{Markup, html};

const CSS: &str = include_str!("live.css");
const MAX_KEY_CHARS: usize = 160;

fn health_line(Overview { health, behind, .. }: &Overview) -> Markup {
    html! {
        div #health .health .(health.grade.name()) data-key="health" {
            b { (health.grade.name()) } " " (prose(&health.reason))
            @if let Some(behind) = behind { " Output is " (roughly(*behind)) " behind the clock." }
        }
    }
}

fn key_cell(key: &Key) -> Markup {
    html! { td { (shortened(&key_text(key), MAX_KEY_CHARS)) } }
}

/// `at` is the time of a phase, or else it asks about the newest.
fn why_url(sink: &str, key: &Key, at: Option<&str>) -> String {
    let mut url = format!("why?sink={}", http::escaped(sink));
    for (name, value) in key {
        url += &format!("&key={}", http::escaped(&format!("{name}={value}")));
    }
    url.extend(at.map(|at| format!("&at={}", http::escaped(at))));
    url
}

/// Each of `rows` is a whole `tr`.
fn table(header: &[&str], rows: impl Iterator<Item = Markup>) -> Markup {
    html! {
        table .flowing {
            thead { tr { @for name in header { th { (name) } } } }
            tbody { @for row in rows { (row) } }
        }
    }
}

/// The time of day, with the date unless that is today's.
fn time_cell(label: &str, time: &str) -> Markup {
    let now = inphase_core::lang::expr::time::show(inphase_kafka::clock::now());
    html! { td .whole data-label=[Some(label).filter(|label| !label.is_empty())] title=(time) { (inphase_core::query::short_time(time, &now)) } }
}
