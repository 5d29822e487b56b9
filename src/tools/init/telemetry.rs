//! Topologies for OpenTelemetry's metrics and logs, and for Telegraf's metrics.

use super::Sample;
use super::draft::{Column, Draft, quoted};
use super::guess::{column, opened, phase};
use super::members::{Members, joined, words};
use inphase_core::format::sample::Tree;
use inphase_core::lang::topology::Format;

/// Of the attributes or tags that make a key. Each row needs them all.
const MAX_LABELS: usize = 8;

pub fn recognise(sample: &Sample) -> Option<Draft> {
    // Protobuf's names have underscores where JSON's have capitals.
    let spell = |path: &str| match sample.format {
        Format::Protobuf => path.split('.').map(|name| words(name).join("_")).collect::<Vec<_>>().join("."),
        _ => path.into(),
    };
    let otlp = Otlp { payloads: &sample.payloads, spell: &spell };
    otlp.metrics().or_else(|| otlp.logs()).or_else(|| telegraf(sample))
}

/// What is at a path, with every array on the way opened.
fn reach<'t>(trees: &'t [Tree], path: &str) -> Vec<&'t Tree> {
    let step = |found: Vec<&'t Tree>, name| found.into_iter().flat_map(|tree| opened(tree.get(name))).collect();
    let found: Vec<&Tree> = path.split('.').fold(trees.iter().collect(), step);
    found.into_iter().filter(|tree| **tree != Tree::Null).collect()
}

struct Otlp<'s> {
    payloads: &'s [Tree],
    spell: &'s dyn Fn(&str) -> String,
}

impl Otlp<'_> {
    fn count(&self, path: &str) -> usize {
        reach(self.payloads, &(self.spell)(path)).len()
    }

    fn column(&self, label: &str, start: &str, rests: &[&str], ty: &'static str) -> Column {
        Column { label: label.into(), paths: rests.iter().map(|rest| (self.spell)(&joined(start, rest))).collect(), ty }
    }

    /// Of the things at a path, each with whether all of them have it.
    fn attributes(&self, owner: &str) -> Vec<(Column, bool)> {
        let list = (self.spell)(&format!("{owner}.attributes"));
        let all = reach(self.payloads, &list);
        let mut found: Vec<(Column, bool)> = Vec::new();
        for attribute in &all {
            let (Some(key), Tree::Object(kinds)) = (attribute.get("key").text(), attribute.get("value")) else {
                continue;
            };
            let Some((kind, _)) = kinds.iter().find(|(_, value)| value.text().is_some()) else { continue };
            if found.iter().all(|(known, _)| known.label != key) {
                let ty = match &words(kind)[..] {
                    [first, ..] if first == "int" || first == "double" => "number",
                    [first, ..] if first == "bool" => "bool",
                    _ => "text",
                };
                let count = all.iter().filter(|other| other.get("key").text() == Some(key)).count();
                found.push((
                    Column::new(key, &format!("{list}[key={key}].value.{kind}"), ty),
                    count >= self.count(owner),
                ));
            }
        }
        found
    }

    /// The key takes the resource's attributes that tell services and their instances apart.
    fn key_by_resource(&self, resources: &str, draft: &mut Draft) {
        const TELLING: [&str; 4] = ["service.name", "service.instance.id", "host.name", "k8s.pod.name"];
        let attributes = self.attributes(&format!("{resources}.resource")).into_iter();
        let telling = attributes.filter(|(column, is_in_all)| *is_in_all && TELLING.contains(&column.label.as_str()));
        draft.key.extend(telling.map(|(column, _)| column));
    }

    fn metrics(&self) -> Option<Draft> {
        const METRICS: &str = "resourceMetrics.scopeMetrics.metrics";
        let points = |kind: &str| format!("{METRICS}.{kind}.dataPoints");
        let mut kinds: Vec<_> = ["summary", "exponentialHistogram", "histogram", "sum", "gauge"].into();
        kinds.retain(|kind| self.count(&points(kind)) > 0);
        let kind = kinds.iter().copied().max_by_key(|kind| self.count(&points(kind)))?;
        let mut draft = Draft::default();
        draft.notes.push(format!("These are OpenTelemetry's metrics. Each data point of a `{kind}` is a record."));
        for other in kinds.iter().filter(|other| **other != kind) {
            draft.notes.push(format!(
                "For those of a `{other}`, copy this source with `{}` in its paths.",
                (self.spell)(other)
            ));
        }
        let points = points(kind);
        draft.settings.push(("unnest", quoted(&(self.spell)(&points))));
        draft.time = Some(self.column("", &points, &["timeUnixNano"], "time"));
        self.key_by_resource("resourceMetrics", &mut draft);
        draft.key.push(self.column("metric", METRICS, &["name"], "text"));
        draft.fields = match kind {
            "gauge" | "sum" => vec![self.column("value", &points, &["asDouble", "asInt"], "number")],
            _ => ["count", "sum"].map(|name| self.column(name, &points, &[name], "number")).into(),
        };
        for (attribute, is_in_all) in self.attributes(&points) {
            if is_in_all && draft.key.len() < MAX_LABELS {
                draft.key.push(attribute);
            } else {
                draft.notes.push(format!(
                    "Not every point has `{}`. Pick a metric with `where`, and add it to the key.",
                    attribute.label
                ));
                draft.fields.push(attribute);
            }
        }
        Some(draft)
    }

    fn logs(&self) -> Option<Draft> {
        const LOGS: &str = "resourceLogs.scopeLogs.logRecords";
        let mut draft = (self.count(LOGS) > 0).then(Draft::default)?;
        draft.notes.push("These are OpenTelemetry's logs. Each log record is a record.".into());
        draft.settings.push(("unnest", quoted(&(self.spell)(LOGS))));
        // A log record's own time is zero, or left out, where it is not known.
        let times = reach(self.payloads, &(self.spell)(&joined(LOGS, "timeUnixNano")));
        let has_own_time = times.iter().filter(|time| time.text() != Some("0")).count() == self.count(LOGS);
        let time = if has_own_time { "timeUnixNano" } else { "observedTimeUnixNano" };
        draft.time = Some(self.column("", LOGS, &[time], "time"));
        self.key_by_resource("resourceLogs", &mut draft);
        for (label, path) in [("severity", "severityText"), ("body", "body.stringValue"), ("trace", "traceId")] {
            draft
                .fields
                .extend((self.count(&joined(LOGS, path)) > 0).then(|| self.column(label, LOGS, &[path], "text")));
        }
        draft.fields.extend(self.attributes(LOGS).into_iter().map(|(attribute, _)| attribute));
        Some(draft)
    }
}

/// Its JSON, one metric or a batch at a time, or line protocol.
fn telegraf(sample: &Sample) -> Option<Draft> {
    let is_batch = sample.payloads.iter().all(|payload| payload.has("metrics"));
    let start = if is_batch { "metrics" } else { "" };
    let metrics =
        if is_batch { reach(&sample.payloads, start) } else { sample.payloads.iter().flat_map(opened).collect() };
    let is_metric = |metric: &&Tree| ["name", "fields", "tags", "timestamp"].iter().all(|name| metric.has(name));
    if metrics.is_empty() || !(sample.format == Format::Influx || metrics.iter().all(is_metric)) {
        return None;
    }
    let members = Members::of(metrics.iter().copied()).under(start);
    let named = |name: &str| members.all.iter().find(|member| member.path == joined(start, name));
    let mut draft = Draft::default();
    draft.notes.push("These are Telegraf's metrics. `where` can pick one measurement by its name.".into());
    draft.settings.extend(is_batch.then(|| ("unnest", quoted(start))));
    draft.time = named("timestamp").map(|time| column(time, ""));
    draft.key.extend(named("name").map(|name| Column::new("measurement", &name.path, "text")));
    let [tags, fields] = ["tags", "fields"].map(|group| joined(start, group) + ".");
    for member in &members.all {
        if member.path.starts_with(&fields) {
            draft.fields.push(column(member, &fields));
        } else if member.path.starts_with(&tags) {
            let tag = Column { ty: "text", ..column(member, &tags) };
            if member.values.len() == metrics.len() && draft.key.len() < MAX_LABELS {
                draft.key.push(tag);
            } else {
                draft.notes.push(format!(
                    "Not every metric has `{}`. Pick one with `where`, and add it to the key.",
                    tag.label
                ));
                draft.fields.push(tag);
            }
        }
    }
    draft.phase = Some(phase(named("timestamp"), None));
    Some(draft)
}
