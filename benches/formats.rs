//! What it costs to decode the same readings in each format, with no Kafka and no graph.

#[allow(dead_code)]
mod meter;

use inphase_core::checkpoint::{put_signed, put_unsigned};
use inphase_core::data::{Nanos, Offset};
use inphase_core::format::schemas::{Lookup, Schema, SchemaId, SchemaRef, Schemas, Side, Subject};
use inphase_core::format::{Circumstances, DecodeStatus, Decoder, Encoding, OwnedRecord, OwnedRecords, avro, protobuf};
use inphase_core::lang::topology::Topology;
use std::sync::Arc;
use std::time::Instant;

const BATCH: usize = 2048;
const AVRO: &str = r#"{"type": "record", "name": "Reading", "fields": [
    {"name": "device", "type": "string"}, {"name": "ts", "type": "long"}, {"name": "site", "type": "string"},
    {"name": "unit", "type": "string"}, {"name": "seq", "type": "long"}, {"name": "ok", "type": "boolean"},
    {"name": "value", "type": "double"}]}"#;
const PROTO: &str = "syntax = 'proto3'; message Reading {
    string device = 1; int64 ts = 2; string site = 3; string unit = 4; int64 seq = 5; bool ok = 6; double value = 7; }";
const CONNECT: &str = r#"{"type":"struct","fields":[{"type":"string","optional":false,"field":"device"},{"type":"int64","optional":false,"name":"org.apache.kafka.connect.data.Timestamp","version":1,"field":"ts"},{"type":"double","optional":true,"field":"value"}]}"#;
const PLAIN: &str = "key = ['device']\ntime = 'ts'\nfields = { value = 'number' }";

struct Reading {
    device: String,
    ts: u64,
    site: String,
    seq: u64,
    value: f64,
}

impl Reading {
    fn new(number: usize) -> Self {
        let (device, site) = (format!("d{}", 1_000_000 + number), format!("north-{}", number % 50));
        Self {
            device,
            ts: 1_700_000_000_000 + number as u64,
            site,
            seq: number as u64,
            value: (number % 400) as f64 / 4.0,
        }
    }

    fn json(&self) -> String {
        let Self { device, ts, site, seq, value } = self;
        format!(
            r#"{{"device":"{device}","ts":{ts},"site":"{site}","unit":"celsius","seq":{seq},"ok":true,"value":{value}}}"#
        )
    }

    fn avro(&self) -> Vec<u8> {
        let mut out = vec![0, 0, 0, 0, 1];
        let text = |out: &mut Vec<u8>, text: &str| {
            put_signed(out, text.len() as i64);
            out.extend(text.bytes());
        };
        text(&mut out, &self.device);
        put_signed(&mut out, self.ts as i64);
        text(&mut out, &self.site);
        text(&mut out, "celsius");
        put_signed(&mut out, self.seq as i64);
        [&out[..], &[1], &self.value.to_le_bytes()].concat()
    }

    fn protobuf(&self) -> Vec<u8> {
        let mut out = vec![0, 0, 0, 0, 2, 0];
        let text = |out: &mut Vec<u8>, number: u8, text: &str| {
            out.extend([number << 3 | 2, text.len() as u8].into_iter().chain(text.bytes()))
        };
        let whole = |out: &mut Vec<u8>, number: u8, whole: u64| {
            out.push(number << 3);
            put_unsigned(out, whole);
        };
        text(&mut out, 1, &self.device);
        whole(&mut out, 2, self.ts);
        text(&mut out, 3, &self.site);
        text(&mut out, 4, "celsius");
        whole(&mut out, 5, self.seq);
        whole(&mut out, 6, 1);
        [&out[..], &[7 << 3 | 1], &self.value.to_le_bytes()].concat()
    }
}

fn schemas() -> Arc<Schemas> {
    let schemas = Schemas::new(Default::default(), true);
    let proto = protobuf::Schema::parse(PROTO, &[]).unwrap();
    let message = proto.first_message().unwrap();
    let both = [Schema::Avro(avro::Schema::parse(AVRO, &[]).unwrap().into()), Schema::Protobuf(proto.into(), message)];
    for (id, schema) in (1..).zip(both) {
        let subject = Subject { topic: "in".into(), side: Side::Payload };
        schemas.add(SchemaRef { id: SchemaId::Number(id), subject }, Lookup::Schema(schema));
    }
    Arc::new(schemas)
}

fn prepare(settings: &str, payloads: impl Iterator<Item = Vec<u8>>) -> (Decoder, OwnedRecords) {
    let sink = "[sinks.out]\ntopic = 'out'\nalert = 's.value > 0'";
    let topology =
        Topology::load(&format!("name = 'b'\nphase = '1s'\n{sink}\n[sources.s]\ntopic = 'in'\n{settings}")).0.unwrap();
    let record = |payload| OwnedRecord { offset: Offset(0), payload: Some(payload), ..OwnedRecord::default() };
    let records = OwnedRecords { records: payloads.map(record).collect(), encoding: Encoding::Declared };
    (Decoder::new(0, &topology.sources[0], "in", &schemas()), records)
}

fn nanoseconds_each((decoder, records): &(Decoder, OwnedRecords)) -> f64 {
    const ROUNDS: usize = 50;
    let began = Instant::now();
    for _ in 0..ROUNDS {
        let statuses = decoder.decode(records, Circumstances::new(0, Nanos::MAX)).statuses;
        assert!(statuses.len() == BATCH && statuses[BATCH - 1] == DecodeStatus::Taken);
    }
    began.elapsed().as_nanos() as f64 / (ROUNDS * BATCH) as f64
}

fn main() {
    let readings: Vec<_> = (0..BATCH).map(Reading::new).collect();
    let each = |write: fn(&Reading) -> Vec<u8>| readings.iter().map(write);
    let in_arrays = readings
        .chunks(64)
        .map(|some| format!("[{}]", some.iter().map(Reading::json).collect::<Vec<_>>().join(",")).into());
    let influx = "format = 'influx'\nkey = { device = 'tags.device' }\ntime = 'timestamp'\nfields = { value = { path = 'fields.value' } }";
    let csv = format!("format = 'csv'\ncolumns = ['device', 'ts', 'site', 'unit', 'seq', 'ok', 'value']\n{PLAIN}");
    let cases = [
        ("Avro", prepare(&format!("format = 'avro'\n{PLAIN}"), each(Reading::avro))),
        ("Protobuf", prepare(&format!("format = 'protobuf'\n{PLAIN}"), each(Reading::protobuf))),
        ("JSON", prepare(PLAIN, each(|r| r.json().into()))),
        (
            "JSON in Connect's envelope",
            prepare(PLAIN, each(|r| format!(r#"{{"schema":{CONNECT},"payload":{}}}"#, r.json()).into())),
        ),
        ("JSON in arrays of 64", prepare(PLAIN, in_arrays)),
        (
            "CSV",
            prepare(
                &csv,
                each(|r| format!("{},{},{},celsius,{},true,{}", r.device, r.ts, r.site, r.seq, r.value).into()),
            ),
        ),
        (
            "line protocol",
            prepare(
                influx,
                each(|r| {
                    format!("m,device={},site={} seq={}i,ok=t,value={} {}", r.device, r.site, r.seq, r.value, r.ts)
                        .into()
                }),
            ),
        ),
    ];
    let runs: Vec<Vec<f64>> = (0..meter::setting("RUNS", 15))
        .map(|_| cases.iter().map(|(_, case)| nanoseconds_each(case)).collect())
        .collect();
    println!("| decoding | ns per record | against Avro |\n| --- | --- | --- |");
    for (index, (name, _)) in cases.iter().enumerate() {
        let [_, cost, _] = meter::spread(runs.iter().map(|run| run[index]));
        let [_, ratio, _] = meter::spread(runs.iter().map(|run| run[index] / run[0]));
        println!("| {name} | {cost:.0} | {ratio:.2} |");
    }
}
