//! `replay --report`: one page with the graph and, for each of some rows, every node's timeline. It has no
//! script and loads nothing.

mod gather;
mod series;
mod svg;

pub use gather::Gatherer;

use crate::figure;
use crate::figure::{BASE_CSS, Drawing, escaped};
use gather::{Gathered, MAX_ALERTS, Row};
use inphase_core::data::{Phase, duration, key};
use inphase_core::dataflow::Status;
use inphase_core::lang::topology::Topology;

const MAX_LISTED: usize = 100;

pub fn page(topology: &Topology, gathered: &Gathered) -> String {
    let Gathered { axis, rows, matching_rows, .. } = gathered;
    let name = escaped(&topology.name);
    let choice = |(index, (row, alerts)): (usize, &(Row, usize))| {
        let pairs: Vec<_> = topology
            .names(row.level)
            .zip(key::values(&row.key))
            .map(|(name, value)| format!("{name} = {value}"))
            .collect();
        let label = escaped(&if pairs.is_empty() { "the global row".into() } else { pairs.join(", ") });
        let count = if *alerts > 0 { format!(" <b>({alerts})</b>") } else { String::new() };
        let checked = if index == 0 { " checked" } else { "" };
        let button = format!(r#"<input type="radio" name="row" id="row{index}"{checked}>"#);
        let section = section(topology, gathered, row);
        format!(r#"{button}<label for="row{index}">{label}{count}</label><section>{section}</section>"#)
    };
    let (span, which) = match (rows.len(), *matching_rows) {
        (0, _) => (String::new(), "No row came about, or none matches <code>--key</code>.".into()),
        (shown, all) => (
            format!(", from {} to {}", axis.show(axis.phases.start), axis.show(axis.phases.end)),
            if shown == all {
                "Choose a row. In brackets is how many alerts it had.".into()
            } else {
                format!(
                    "These are the {shown} of {all} rows with the most alerts (in brackets). \
                     <code>--key NAME=VALUE</code> chooses others."
                )
            },
        ),
    };
    format!(
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{name}: replay</title><style>{BASE_CSS}{}</style></head>
<body><h1>{name}</h1><p>Replayed in phases of {}{span}.</p>
<h2>Graph</h2><div class="graph">{}</div>
<h2>Timelines</h2><p>{which} Red marks the time that an alert was firing, a blue bar is true, and a gap is null.</p>
<div class="keys">{}</div></body></html>
"#,
        include_str!("page.css"),
        duration::show(topology.phase.0),
        figure::draw(&Drawing::new(topology), &[]),
        rows.iter().enumerate().map(choice).collect::<String>(),
    )
}

fn timeline(label: &str, drawing: &str) -> String {
    format!("<div class=\"timeline\"><div>{label}</div>{drawing}</div>\n")
}

fn section(topology: &Topology, Gathered { axis, signals, alerts, .. }: &Gathered, row: &Row) -> String {
    let mut html = format!("<div class=\"timeline axis\"><div></div>{}</div>", svg::axis(axis));
    let (mut all_firing, mut listed) = (Vec::new(), Vec::new());
    for (id, sink) in topology.sinks.iter().enumerate() {
        let Some(records) = row.at(sink.level).and_then(|key| alerts.get(&(id, key))) else { continue };
        // Firing and resolved records alternate.
        let firing: Vec<(Phase, Phase)> =
            records.chunks(2).map(|pair| (pair[0].0, pair.get(1).map_or(axis.phases.end, |end| end.0))).collect();
        let note = if firing.len() == MAX_ALERTS { format!("the first {MAX_ALERTS} alerts") } else { "alert".into() };
        html +=
            &timeline(&format!("<b>{}</b> <small>{note}</small>", escaped(&sink.name)), &svg::alerts(axis, &firing));
        all_firing.extend(firing);
        listed.extend(records.iter().map(|(phase, record)| (*phase, sink, record)));
    }
    // Merged where they touch on the page, since every timeline repeats them.
    all_firing.sort_unstable();
    all_firing.dedup_by(|next, run| {
        let touches = axis.x(next.0) <= axis.x(run.1) + 1;
        run.1 = if touches { run.1.max(next.1) } else { run.1 };
        touches
    });
    for signal in signals {
        if let Some(series) = row.at(signal.level).and_then(|key| signal.by_key.get(&key)) {
            let level =
                if signal.level == row.level { String::new() } else { escaped(&topology.show_level(signal.level)) };
            let label = format!(
                "<b>{}</b> <small>{level}</small><br><code>{}</code>",
                escaped(&signal.name),
                escaped(&signal.expression)
            );
            html += &timeline(&label, &svg::timeline(series, axis, &all_firing));
        }
    }
    if !listed.is_empty() {
        listed.sort_by_key(|(phase, ..)| *phase);
        html += "<h2>Alerts</h2><table><tr><th>time<th>sink<th>status<th>fields";
        for (phase, sink, record) in listed.iter().take(MAX_LISTED) {
            let status = if record.status == Status::Firing { "firing" } else { "resolved" };
            let fields: Vec<_> =
                sink.fields.iter().zip(&record.fields).map(|((name, _), value)| format!("{name} = {value}")).collect();
            html += &format!(
                "<tr><td>{}<td>{}<td>{status}<td>{}",
                axis.show(*phase),
                escaped(&sink.name),
                escaped(&fields.join(", "))
            );
        }
        html += "</table>";
        if listed.len() > MAX_LISTED {
            html += &format!("<p>These are the first {MAX_LISTED}; <code>replay</code> prints them all.</p>");
        }
    }
    html
}
