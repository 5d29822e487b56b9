//! The first page: health, problems, alerts, recent records, time, and the graph.

use super::{AlertForm, CSS, alerts, health_line, recent, time};
use crate::figure::{self, Drawing, Traffic};
use crate::monitor::Observer;
use crate::monitor::overview::Overview;
use crate::monitor::status::tasks_text;
use anyhow::Result;
use inphase_core::data::duration;
use inphase_core::query::AlertsAnswer;
use maud::html;

pub fn home(observer: &Observer, overview: &Overview, form: &AlertForm, firing: &Result<AlertsAnswer>) -> String {
    let topology = &observer.plan.topology;
    let status = &overview.own.status;
    let body = html! {
        (health_line(overview))
        h1 { (status.group) }
        p {
            "Event time moves in phases of " (duration::show(topology.phase.0)) ". This instance is "
            (status.activity.replace('_', " ")) ", with " (tasks_text(&status.tasks)) "."
        }
        @if !overview.problems.is_empty() {
            section #problems data-key="problems" {
                h2 { "Problems " small { "since the instances started" } }
                (figure::problem_list(&overview.problems))
                p { code { "inphase tail --dead-letters" } " prints rejected and withdrawn records with their causes." }
            }
        }
        @if alerts::has_alert_sink(topology) {
            section #alerts data-key="alerts" { (alerts::section(topology, overview.health.grade, form, firing)) }
        }
        section #recent data-key="recent" { (recent::section(topology, overview)) }
        section #time data-key="time" { (time::section(overview)) }
        section #graph data-key="graph" {
            h2 { "Graph" }
            p {
                "The rates are this instance's, over the last ten seconds. A part sends a value only when it changes, "
                "and “saved” is the share that it did not send. A sink is red while it has an alert that is firing."
            }
            div .graph { (figure::draw(&Drawing::new(topology), &traffic(observer, firing))) }
        }
    };
    let title = format!("{}: {}", status.group, overview.health.grade.name());
    figure::document(&title, CSS, include_str!("refresh.js"), body)
}

fn traffic(observer: &Observer, firing: &Result<AlertsAnswer>) -> Vec<Traffic> {
    let mut traffic = observer.traffic();
    // The sinks are the last figures.
    for (sink, traffic) in observer.plan.topology.sinks.iter().rev().zip(traffic.iter_mut().rev()) {
        traffic.is_firing = firing.as_ref().is_ok_and(|answer| answer.by_sink.get(&sink.name) > Some(&0));
    }
    traffic
}
