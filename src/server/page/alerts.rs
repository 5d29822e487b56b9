//! The alerts that are firing, a page at a time.

use super::{key_cell, table, time_cell, why_url};
use crate::http;
use crate::monitor::health::Grade;
use anyhow::Result;
use inphase_core::lang::topology::{Topology, Trigger};
use inphase_core::query::{Alert, AlertsAnswer};
use maud::{Markup, html};
use serde::Deserialize;

pub const ALERTS_ON_A_PAGE: usize = 25;

/// The parameters of `/` and of `/api/alerts`. An empty one counts as not given.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct AlertForm {
    pub sink: String,
    pub filter: String,
    pub after: String,
}

impl AlertForm {
    fn url(&self, after: &str) -> String {
        let [sink, filter, after] = [&self.sink, &self.filter, after].map(http::escaped);
        format!("?sink={sink}&filter={filter}&after={after}")
    }
}

pub fn has_alert_sink(topology: &Topology) -> bool {
    topology.sinks.iter().any(|sink| sink.trigger == Trigger::Alert)
}

pub fn section(topology: &Topology, grade: Grade, form: &AlertForm, answer: &Result<AlertsAnswer>) -> Markup {
    let sinks = topology.sinks.iter().filter(|sink| sink.trigger == Trigger::Alert);
    html! {
        h2 { "Alerts firing: " @match answer { Ok(answer) => (answer.firing_alerts), Err(_) => "not known" } }
        form {
            input type="search" name="filter" value=(form.filter) placeholder="part of a key" aria-label="Filter";
            select name="sink" aria-label="Sink" {
                option value="" { "all sinks" }
                @for sink in sinks { option value=(sink.name) selected[form.sink == sink.name] { (sink.name) } }
            }
            button { "Filter" }
        }
        div {
            @if grade != Grade::Ok {
                p { "The job is " (grade.name()) ", so alerts may be missing or out of date." }
            }
            @match answer {
                Ok(answer) => (list(form, answer)),
                Err(error) => p { "They cannot be listed just now: " (format!("{error:#}")) "." },
            }
        }
    }
}

fn list(form: &AlertForm, answer: &AlertsAnswer) -> Markup {
    let row = |alert: &Alert| {
        let url = why_url(&alert.sink, &alert.key, None);
        html! {
            tr data-key=(url) {
                td .bad { (alert.sink) }
                (key_cell(&alert.key))
                (time_cell("since", &alert.since))
                td .whole { a href=(url) { "why" } }
            }
        }
    };
    let is_all = answer.alerts.len() == answer.firing_alerts;
    html! {
        @if !answer.alerts.is_empty() { (table(&["sink", "key", "since", ""], answer.alerts.iter().map(row))) }
        @if !is_all {
            p data-key="pages" {
                "Showing " (answer.alerts.len()) " of " (answer.matching_alerts)
                @if answer.matching_alerts < answer.firing_alerts { " that match" }
                ", the newest first. "
                @if !form.after.is_empty() { a #newest data-key="newest" href=(form.url("")) { "Newest" } " " }
                @if let Some(next) = &answer.next { a #older data-key="older" href=(form.url(next)) { "Older" } }
            }
        }
    }
}
