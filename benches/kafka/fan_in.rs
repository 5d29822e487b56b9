//! Five topics into five fully connected layers of five nodes.

use crate::graph;
use crate::support::kafka::Writer;
use crate::workload::{Datum, FIRST_MILLIS, KEYS, Workload, send};
use std::ops::Range;

pub const TOPICS: [&str; 5] = ["s0", "s1", "s2", "s3", "s4"];
pub const SCHEMA: &str = r#"{"type": "record", "name": "Reading", "fields": [
    {"name": "device", "type": "string"}, {"name": "ts", "type": "long"}, {"name": "site", "type": "string"},
    {"name": "unit", "type": "string"}, {"name": "seq", "type": "long"}, {"name": "ok", "type": "boolean"},
    {"name": "value", "type": "double"}]}"#;

pub fn topology(topics: &[String], sink: &str, is_avro: bool) -> String {
    let format = if is_avro { "format = 'avro'\nschema = 'schema.avsc'" } else { "" };
    graph::topology(5, |source| format!("topic = '{}'\n{format}", topics[source]), sink)
}

/// Its members come in any order, and their lengths vary.
fn varied_json(key: &str, ts: i64, value: f64, random: &mut fastrand::Rng) -> String {
    let site = ["north", "south-east", "harbour", "old-town-depot"][random.usize(..4)];
    let mut members = [
        format!(r#""device":"{key}""#),
        format!(r#""ts":{ts}"#),
        format!(r#""site":"{site}-{}""#, random.u32(..200)),
        format!(r#""unit":"{}""#, ["C", "celsius"][random.usize(..2)]),
        format!(r#""seq":{}"#, random.u32(..) >> random.u32(..32)),
        format!(r#""ok":{}"#, random.bool()),
        format!(r#""value":{value:?}"#),
    ];
    random.shuffle(&mut members);
    format!("{{{}}}", members.join(","))
}

pub struct Devices {
    workload: Workload,
    random: fastrand::Rng,
    /// In quarters.
    readings: Vec<[Option<u32>; 5]>,
}

impl Devices {
    pub fn new(workload: Workload) -> Self {
        Self { workload, random: fastrand::Rng::with_seed(1), readings: vec![[None; 5]; KEYS] }
    }

    /// `some` of the `all` that report in this phase do so, on every topic. Gives the number of records.
    pub fn report(
        &mut self,
        writer: &Writer,
        topics: &[String],
        phase: usize,
        some: Range<usize>,
        all: Range<usize>,
    ) -> usize {
        for number in some.clone() {
            let (key, site) = (format!("d{}", 1_000_000 + number), format!("north-{}", number % 50));
            let ts = FIRST_MILLIS + (phase * 1000 + (number - all.start) * 1000 / all.len()) as i64;
            for (topic, reading) in topics.iter().zip(&mut self.readings[number]) {
                if reading.is_none() || self.workload == Workload::Changing || self.random.u8(..10) == 0 {
                    *reading = Some((reading.unwrap_or(0) + self.random.u32(1..400)) % 400);
                }
                let value = f64::from(reading.unwrap_or(0)) / 4.0;
                let payload = if self.workload == Workload::Avro {
                    let unused = Datum::default().string(&key).long(ts).string(&site).string("celsius");
                    unused.long(phase as i64).bytes(&[1]).bytes(&value.to_le_bytes()).0
                } else if self.workload == Workload::Typical {
                    varied_json(&key, ts, value, &mut self.random).into()
                } else {
                    let unused = format!(r#""site":"{site}","unit":"celsius","seq":{phase},"ok":true"#);
                    format!(r#"{{"device":"{key}","ts":{ts},{unused},"value":{value:?}}}"#).into()
                };
                send(writer, topic, None, &key, ts, &payload);
            }
        }
        some.len() * topics.len()
    }
}
