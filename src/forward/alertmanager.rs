//! Alertmanager lets an alert lapse unless it hears of it again, and forgets all in a restart. So those that are
//! firing are sent again and again. Which they are is learned from the sink's whole topic.

use super::Endpoint;
use super::reader::Delivery;
use inphase_core::data::{Nanos, Value, key};
use inphase_core::dataflow::{SinkBatch, Status};
use inphase_core::instance::{CancelToken, RunError};
use inphase_core::lang::expr::time;
use inphase_core::lang::topology::Topology;
use inphase_kafka::clock;
use serde_json::{Map, Value as Json, json};
use smol_str::SmolStr;
use std::collections::BTreeMap;
use std::sync::Arc;

/// An alert outlives this many repeats, so that a restart resolves none.
const LIFE_IN_REPEATS: i64 = 10;
const ALERTS_IN_A_POST: usize = 500;

pub struct Alertmanager {
    pub(super) endpoint: Endpoint,
    topology: Arc<Topology>,
    /// Those that every alert has.
    labels: BTreeMap<String, String>,
    repeat_every: Nanos,
    /// Each with its start.
    firing: BTreeMap<SmolStr, (Nanos, Json)>,
    repeated_at: Option<Nanos>,
}

/// The nearest that Alertmanager takes.
pub fn label_name(name: &str) -> String {
    let allowed = |(at, c): (usize, char)| match c.is_ascii_alphabetic() || c == '_' || (at > 0 && c.is_ascii_digit()) {
        true => c.to_string(),
        false => format!("_{:x}", u32::from(c)),
    };
    name.char_indices().map(allowed).collect()
}

/// A correction can resolve an alert at a time before it fired, which Alertmanager would refuse.
fn ended(mut alert: Json, start: Nanos, end: Nanos) -> Json {
    alert["startsAt"] = time::show(start).into();
    alert["endsAt"] = time::show(end.max(start)).into();
    alert
}

impl Alertmanager {
    pub fn new(
        endpoint: Endpoint,
        topology: Arc<Topology>,
        labels: BTreeMap<String, String>,
        repeat_every: Nanos,
    ) -> Self {
        Self { endpoint, topology, labels, repeat_every, firing: BTreeMap::new(), repeated_at: None }
    }

    pub fn take(&mut self, records: &[Delivery], has_caught_up: bool, stop: &CancelToken) -> Result<(), RunError> {
        let mut news = Vec::new();
        let now = clock::now();
        for Delivery { batch, is_history, .. } in records {
            // With a time ahead of its clock, Alertmanager would not resolve it until then.
            let time = self.topology.phase.start(batch.phase).min(now);
            let mut alert = self.alert(batch, time);
            let row = &batch.rows.read()[0];
            if row.status == Status::Firing {
                let earlier = self.firing.insert(row.key.clone(), (time, alert.clone()));
                // With another severity it has other labels, and so is another alert to Alertmanager.
                let replaced = earlier.filter(|(_, earlier)| earlier["labels"] != alert["labels"] && !is_history);
                news.extend(replaced.map(|(start, earlier)| ended(earlier, start, time)));
            } else {
                let start = self.firing.remove(&row.key).map_or(time, |(start, _)| start);
                alert = ended(alert, start, time);
            }
            news.extend((!is_history).then_some(alert));
        }
        self.post(&news, stop)?;
        // Until then, one that seems to be firing may yet turn out to be resolved.
        if has_caught_up && self.repeated_at.is_none_or(|at| (now - at).abs() >= self.repeat_every) {
            self.repeated_at = Some(now);
            self.post(&self.firing.values().map(|(_, alert)| alert.clone()).collect::<Vec<_>>(), stop)?;
        }
        Ok(())
    }

    fn alert(&self, SinkBatch { sink, rows, .. }: &SinkBatch, start: Nanos) -> Json {
        let sink = &self.topology.sinks[*sink];
        let row = &rows.read()[0];
        let mut labels = self.labels.clone();
        for (name, value) in self.topology.names(sink.level).zip(key::values(&row.key)) {
            let name = label_name(name);
            labels.insert(if self.labels.contains_key(&name) { format!("key_{name}") } else { name }, value.into());
        }
        let (fields, severity) = row.fields.split_at(sink.fields.len() - usize::from(sink.has_severity));
        if let [Value::Text(severity)] = severity {
            labels.insert("severity".into(), severity.to_string());
        }
        let fields = sink.fields.iter().zip(fields).filter(|(_, value)| **value != Value::Null);
        let annotations: Map<_, _> =
            fields.map(|((name, _), value)| (label_name(name), value.to_string().into())).collect();
        json!({"labels": labels, "annotations": annotations, "startsAt": time::show(start)})
    }

    fn post(&self, alerts: &[Json], stop: &CancelToken) -> Result<(), RunError> {
        alerts.chunks(ALERTS_IN_A_POST).try_for_each(|some| self.endpoint.post(&[], || self.body(some.to_vec()), stop))
    }

    /// Their life counts from now, since an outage may have outlasted it.
    fn body(&self, mut alerts: Vec<Json>) -> Vec<u8> {
        let lapses_at =
            time::show(clock::now().saturating_add(Nanos(self.repeat_every.0.saturating_mul(LIFE_IN_REPEATS))));
        for alert in alerts.iter_mut().filter(|alert| alert["endsAt"].is_null()) {
            alert["endsAt"] = json!(lapses_at);
        }
        Json::from(alerts).to_string().into()
    }
}
