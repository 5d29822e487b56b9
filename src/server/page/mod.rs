//! The pages at `/` and `/why`. They have no script and load nothing; the first asks for itself again.

use crate::figure::{BASE_CSS, Drawing, escaped};
use crate::monitor::Observer;
use crate::monitor::status::Status;
use crate::{figure, http};
use anyhow::Result;
use inphase_core::data::duration;
use inphase_core::lang::topology::Topology;
use inphase_core::query::{Alert, Entry, Key, StateAnswer, WhyAnswer, key_text, since_text, value_text};
use std::time::Duration;

pub const PATIENCE: Duration = Duration::from_secs(2);
const MAX_LINES: usize = 50;

fn document(title: &str, head: &str, body: &str) -> String {
    format!(
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">{head}
<title>{}</title><style>{BASE_CSS}{}</style></head>
<body>{body}</body></html>
"#,
        escaped(title),
        include_str!("live.css")
    )
}

/// One of our own sentences, with what it has between backticks as code.
fn prose(text: &str) -> String {
    let part = |(index, part): (usize, &str)| if index % 2 == 1 { format!("<code>{part}</code>") } else { part.into() };
    escaped(text).split('`').enumerate().map(part).collect()
}

fn table(header: [&str; 4], rows: impl Iterator<Item = [String; 4]>, total: usize) -> String {
    let line = |cells: [String; 4]| format!("<tr>{}</tr>", cells.map(|cell| format!("<td>{cell}</td>")).concat());
    let rest = if total > MAX_LINES { format!("<p>And {} more.</p>", total - MAX_LINES) } else { String::new() };
    let (header, rows) = (header.map(|name| format!("<th>{name}</th>")).concat(), rows.take(MAX_LINES).map(line));
    format!("<table><tr>{header}</tr>{}</table>{rest}", rows.collect::<String>())
}

fn alerts(answer: Result<StateAnswer>) -> String {
    let row = |Alert { sink, key, since }: &Alert| {
        let pairs: String =
            key.iter().map(|(name, value)| format!("&amp;key={}", http::escaped(&format!("{name}={value}")))).collect();
        let link = format!(r#"<a href="why?sink={}{pairs}">why</a>"#, http::escaped(sink));
        [format!(r#"<span class="bad">{}</span>"#, escaped(sink)), escaped(&key_text(key)), escaped(since), link]
    };
    match answer {
        Ok(answer) if answer.alerts.is_empty() => "<p>None.</p>".into(),
        Ok(answer) => table(["sink", "row", "since", ""], answer.alerts.iter().map(row), answer.firing_alerts),
        Err(error) => format!("<p>Not known just now: {}.</p>", escaped(&format!("{error:#}"))),
    }
}

fn partitions(status: &Status) -> String {
    let rows = status.partitions.iter().map(|own| {
        let state = if own.holds_time {
            "<b>holds time</b>"
        } else if own.idle {
            "idle"
        } else {
            "ahead"
        };
        let (watermark, lag) = (own.watermark.clone().unwrap_or_default(), own.lag.map(|lag| lag.to_string()));
        [format!("{} {}", escaped(&own.topic), own.partition), watermark, lag.unwrap_or_default(), state.into()]
    });
    if status.partitions.is_empty() {
        String::new()
    } else {
        table(["partition", "watermark", "lag", ""], rows, status.partitions.len())
    }
}

pub fn home(observer: &Observer, firing: Result<StateAnswer>) -> String {
    let (topology, status) = (&observer.plan.topology, observer.status());
    let reached =
        status.frontier.as_ref().map_or("None has run here".into(), |time| format!("Those before {time} have run"));
    let body = format!(
        r#"<h1>{} <small>{}</small></h1><p>Phases of {}. {reached}. Tasks here: {:?}.</p>
<h2>Graph</h2><p>What each part sends along its arrows, and the share of its values that it saves by sending only
changes: on this instance, in the last ten seconds.</p><div class="graph">{}</div>
<div class="sides"><section><h2>Alerts firing</h2>{}<p><a href="why">Ask about a row that is not firing</a></p></section>
<section><h2>What holds time back</h2><p class="summary">{}</p>{}</section></div>"#,
        escaped(&status.group),
        status.activity,
        duration::show(topology.phase.0),
        status.tasks,
        figure::draw(&Drawing::new(topology), &observer.traffic()),
        alerts(firing),
        prose(&status.summary),
        partitions(&status),
    );
    document(&status.group, r#"<meta http-equiv="refresh" content="2">"#, &body)
}

fn tree(entries: &[Entry], above: &Key, phase: &str) -> String {
    let item = |entry: &Entry| {
        let mut html = format!("<li><b>{}</b>", escaped(&entry.name));
        html.extend(entry.is_outside(above).then(|| format!(" [{}]", escaped(&key_text(&entry.key)))));
        let class = if entry.value == true { "value true" } else { "value" };
        html.extend(
            entry
                .has_value()
                .then(|| format!(r#" <span class="{class}">{}</span>"#, escaped(&value_text(&entry.value)))),
        );
        let notes = since_text(entry, phase).into_iter().chain(entry.note.as_ref().map(|note| format!("({note})")));
        html.extend(notes.map(|note| format!(" <small>{}</small>", prose(&note))));
        let origins = entry.expr.clone().into_iter().chain(entry.record.as_ref().map(|record| record.text(phase)));
        html.extend(origins.map(|origin| format!("<code>{}</code>", escaped(&origin))));
        html + &tree(&entry.inputs, &entry.key, phase) + "</li>"
    };
    if entries.is_empty() {
        String::new()
    } else {
        format!("<ul>{}</ul>", entries.iter().map(item).collect::<String>())
    }
}

fn form(topology: &Topology, parameters: &[(String, String)]) -> String {
    let given = |wanted: &str| parameters.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str());
    let option = |name: &String| {
        format!("<option{}>{}</option>", if given("sink") == Some(name) { " selected" } else { "" }, escaped(name))
    };
    let input = |name: &String| {
        let mut pairs = parameters.iter().filter(|(parameter, _)| parameter == "key");
        let value =
            pairs.find_map(|(_, pair)| pair.strip_prefix(name)?.strip_prefix('=')).or(given(&format!("key.{name}")));
        format!(
            r#"<label>{0} <input name="key.{0}" value="{1}"></label>"#,
            escaped(name),
            escaped(value.unwrap_or_default())
        )
    };
    let options: String = topology.sinks.iter().map(|sink| option(&sink.name)).collect();
    let inputs: String = topology.key_names.iter().map(input).collect();
    format!(r#"<form><label>sink <select name="sink">{options}</select></label>{inputs}<button>Why?</button></form>"#)
}

pub fn why(topology: &Topology, parameters: &[(String, String)], answer: Result<Option<WhyAnswer>>) -> String {
    let mut body =
        format!(r#"<h1><a href="./">{}</a>: why</h1>{}"#, escaped(&topology.name), form(topology, parameters));
    match answer {
        Ok(None) => {}
        Ok(Some(WhyAnswer { phase, sink, matching_rows, rows })) => {
            body += &format!("<p>In the phase of {phase}. Rows that match: {matching_rows}.</p>");
            for row in &rows {
                let title = escaped(&format!("{sink} for {} {}", key_text(&row.key), row.status(&phase)));
                body += &format!("<h2>{title}</h2>{}", tree(&row.inputs, &row.key, &phase));
            }
        }
        Err(error) => body += &format!(r#"<p class="bad">{}</p>"#, escaped(&format!("{error:#}"))),
    }
    document(&format!("{}: why", topology.name), "", &body)
}
