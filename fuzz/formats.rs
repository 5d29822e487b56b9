//! Any bytes are records or dead letters, in each format and under paths of every kind. `FORMAT` chooses the format.

#![no_main]

use inphase_core::data::Nanos;
use inphase_core::format::schemas::{Schema, Schemas};
use inphase_core::format::{Circumstances, DecodeStatus, Decoder, Encoding, OwnedRecord, OwnedRecords, protobuf};
use inphase_core::lang::topology::Topology;
use std::sync::{Arc, LazyLock};

const PROTO: &str = r#"
    syntax = "proto3";
    message R {
        enum E { A = 0; B = 1; }
        string k = 1; repeated R a = 2; R b = 3; map<string, R> m = 4; repeated sint64 x = 5;
        oneof o { E name = 6; google.protobuf.Timestamp t = 7; confluent.type.Decimal d = 8; google.type.Date text = 9; }
    }"#;
const PLAIN: &str = "k = 'text', name = 'text', t = 'time', d = { scale = 2 }, b = { path = 'b.k' }, text = 'time'";
const RICH: &str = "a = { path = ['a.b.k', 'a[k=v].x.0', 'm.k.d'] }, t = { type = 'time', path = 'text.t', time_format = '%b %e %H %Z' }, \
                    k = { type = 'text', path = ['$key.k', '$key', 'tags.k', 'fields.x'] }";

static FORMAT: LazyLock<String> = LazyLock::new(|| std::env::var("FORMAT").unwrap());
static DECODERS: LazyLock<[Decoder; 2]> = LazyLock::new(|| {
    [("", PLAIN), ("unnest = 'a'", RICH)].map(|(unnest, fields)| {
        let more = match FORMAT.as_str() {
            "protobuf" => "schema = 'r'",
            "csv" => "columns = ['a', 'k', 'text']",
            _ => "",
        };
        let source = format!("topic = 'in'\nformat = '{}'\n{more}\n{unnest}\ntimezone = 'Europe/Oslo'\nkey = []", *FORMAT);
        let text = format!("name = 'f'\nphase = '1s'\n[sources.s]\n{source}\nfields = {{ {fields} }}\n[sinks.o]\ntopic = 'o'\nalert = 'true'");
        let source = Topology::load(&text).0.unwrap().sources.remove(0);
        let schema = protobuf::Schema::parse(PROTO, &[]).unwrap();
        let message = schema.find_message(None).unwrap();
        let files = source.schema.clone().map(|file| (file, Schema::Protobuf(schema.into(), message)));
        Decoder::new(0, &source, "in", &Arc::new(Schemas::new(files.into_iter().collect(), false)))
    })
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if *FORMAT == "proto" {
        _ = str::from_utf8(bytes)
            .map(|text| protobuf::Schema::parse(text, &[]).and_then(|schema| schema.find_message(None)));
        return;
    }
    let record = OwnedRecord {
        timestamp: Some(0),
        key: Some(bytes.into()),
        payload: Some(bytes.into()),
        ..OwnedRecord::default()
    };
    let records = OwnedRecords { records: vec![record], encoding: Encoding::Declared };
    for decoder in &*DECODERS {
        let statuses = decoder.decode(&records, Circumstances::new(0, Nanos::MAX)).statuses;
        if let Some(row) = statuses.iter().position(|status| matches!(status, DecodeStatus::Malformed(_))) {
            decoder.explain(&records, (0, row), statuses[row]);
        }
    }
});
