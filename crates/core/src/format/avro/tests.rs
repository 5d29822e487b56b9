//! Datums are written by apache-avro, and read by our plans.

use super::plan::ReadPlan;
use super::{Node, Schema};
use crate::format::connect::{DECIMAL, VARIABLE_DECIMAL};
use crate::format::document::Paths;
use crate::format::token::Token;
use crate::format::walk::{Rows, walk};
use crate::lang::expr::time::Context;
use crate::lang::topology::TimeFormat;
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use bumpalo::Bump;
use jiff::tz::TimeZone;
use serde_json::json;
use std::sync::Arc;

/// By a walk, and by the flat plan if there is one. They must agree.
fn read_both<'a>(
    schema: Schema,
    paths: &[&str],
    bytes: &'a [u8],
    arena: &'a Bump,
) -> Result<Vec<Token<'a>>, &'static str> {
    let (schema, paths) = (Arc::new(schema), Paths::new(paths.iter().map(ToString::to_string).collect(), None));
    let mut rows = Rows::default();
    let walked = Node::new(&schema, bytes, arena).and_then(|node| walk(node, paths.tree(), arena, &mut rows));
    let walked = walked.map(|()| rows.get(0).to_vec());
    let mut tokens = vec![Token::Missing; paths.all.len()];
    if let Some(Ok(())) = ReadPlan::new(&schema, &paths).map(|plan| plan.read(bytes, &mut tokens, arena)) {
        assert!(walked.as_ref().map_or(true, |walked| texts(walked) == texts(&tokens)), "{walked:?} and {tokens:?}");
    }
    walked
}

fn read<'a>(schema: &serde_json::Value, paths: &[&str], bytes: &'a [u8]) -> Result<Vec<Token<'a>>, &'static str> {
    read_both(Schema::parse(&schema.to_string(), &[]).unwrap(), paths, bytes, Box::leak(Box::default()))
}

fn written(schema: &serde_json::Value, value: Value) -> Vec<u8> {
    let schema = apache_avro::Schema::parse_str(&schema.to_string()).unwrap();
    let value = value.resolve(&schema).unwrap();
    GenericDatumWriter::builder(&schema).build().unwrap().write_value_to_vec(value).unwrap()
}

fn texts(tokens: &[Token<'_>]) -> Vec<String> {
    tokens.iter().map(|token| token.text().ok().flatten().map_or(token.describe(), Into::into)).collect()
}

fn nested() -> (serde_json::Value, Vec<u8>) {
    let link = json!({"type": "record", "name": "Link", "fields": [
        {"name": "n", "type": "int"},
        {"name": "next", "type": ["null", "Link"]},
    ]});
    let schema = json!({"type": "record", "name": "Top", "namespace": "a.b", "fields": [
        {"name": "chain", "type": link},
        {"name": "list", "type": {"type": "array", "items": "a.b.Link"}},
        {"name": "tags", "type": {"type": "map", "values": ["string", "double"]}},
        {"name": "colour", "type": {"type": "enum", "name": "Colour", "symbols": ["red", "green"]}},
        {"name": "ok", "type": "boolean"},
        {"name": "ratio", "type": "float"},
    ]});
    let value = json!({
        "chain": {"n": 1, "next": {"n": -2, "next": null}},
        "list": [{"n": 3, "next": null}, {"n": 4, "next": null}, {"n": 5, "next": null}],
        "tags": {"host.name": "é", "load": 0.5},
        "colour": "green",
        "ok": true,
        "ratio": 0.1,
    });
    let bytes = written(&schema, value.try_into().unwrap());
    (schema, bytes)
}

const NESTED_PATHS: [&str; 13] = [
    "chain.next.n",
    "chain.next.next",
    "chain.next.next.n",
    "list.2.n",
    "list.0.n",
    "list.3.n",
    "list",
    "tags.host.name",
    "tags.load",
    "tags.other",
    "colour",
    "ok",
    "ratio",
];

#[test]
fn paths_go_through_records_unions_arrays_and_maps() {
    let (schema, bytes) = nested();
    let expected =
        ["-2", "null", "missing", "5", "3", "missing", "an array", "é", "0.5", "missing", "green", "true", "0.1"];
    assert_eq!(texts(&read(&schema, &NESTED_PATHS, &bytes).unwrap()), expected);
    for (path, expected) in NESTED_PATHS.into_iter().zip(expected) {
        assert_eq!(texts(&read(&schema, &[path], &bytes).unwrap()), [expected], "{path} alone");
    }
    assert_eq!(read(&schema, &[], &bytes[..bytes.len() - 1]), Err("it ends too early"));
    assert_eq!(read(&schema, &[], &[&bytes[..], &[0]].concat()), Err("it goes on after its end"));
}

#[test]
fn logical_types_read_as_text_as_numbers_and_as_times() {
    let oslo = TimeZone::get("Europe/Oslo").unwrap();
    let long = |n: i64| written(&json!("long"), Value::Long(n));
    for (name, count, text, seconds) in [
        ("timestamp-millis", 1500, "1970-01-01T00:00:01.5Z", 1.5),
        ("timestamp-micros", 1_500_000, "1970-01-01T00:00:01.5Z", 1.5),
        ("timestamp-nanos", -1_500_000_000, "1969-12-31T23:59:58.5Z", -1.5),
        ("local-timestamp-millis", 1500, "1970-01-01T00:00:01.5", -3598.5),
        ("local-timestamp-micros", 0, "1970-01-01T00:00:00", -3600.0),
        ("local-timestamp-nanos", 0, "1970-01-01T00:00:00", -3600.0),
        ("date", 1, "1970-01-02", 82_800.0),
        ("time-millis", 3_600_500, "01:00:00.5", 3600.5),
        ("io.debezium.time.MicroTime", 1_000_000, "00:00:01", 1.0),
        ("io.debezium.time.MicroTimestamp", 0, "1970-01-01T00:00:00", -3600.0),
        ("io.debezium.time.Timestamp", 1500, "1970-01-01T00:00:01.5", -3598.5),
        ("org.apache.kafka.connect.data.Timestamp", 1500, "1970-01-01T00:00:01.5Z", 1.5),
        ("org.apache.kafka.connect.data.Date", 1, "1970-01-02", 82_800.0),
        ("some-day-to-be-invented", 7, "7", 7.0),
    ] {
        let bytes = long(count);
        let attribute = if name.contains('.') { "connect.name" } else { "logicalType" };
        let tokens = read(&json!({"type": "long", attribute: name}), &[""], &bytes).unwrap();
        assert_eq!(
            (&*texts(&tokens)[0], tokens[0].seconds(false, &[&TimeFormat::Auto], &Context::in_zone(&oslo))),
            (text, Ok(seconds)),
            "{name}"
        );
        assert_eq!(tokens[0].number(false), Ok(count as f64));
    }

    let fixed = |size: usize, logical: &str| json!({"type": "fixed", "name": "F", "size": size, "logicalType": logical, "scale": 3});
    let parts = json!([{"name": "scale", "type": "int"}, {"name": "value", "type": "bytes"}]);
    let variable = json!({"type": "record", "name": VARIABLE_DECIMAL, "fields": parts});
    for (schema, bytes, text) in [
        (json!({"type": "bytes", "logicalType": "decimal", "scale": 2}), &[4, 0x30, 0x39][..], "123.45"),
        (json!({"type": "bytes", "logicalType": "decimal"}), &[2, 0x80], "-128"),
        (fixed(2, "decimal"), &[0xff, 0xfb], "-0.005"),
        (json!({"type": "bytes", "logicalType": "big-decimal"}), &[6, 2, 7, 3], "700"),
        (fixed(16, "uuid"), &[0xab; 16], "abababab-abab-abab-abab-abababababab"),
        (json!("bytes"), &[2, 0xff], "ff"),
        (json!("bytes"), &[4, b'f', b'f'], "6666"),
        (json!("string"), &[2, 0xff], "unreadable"),
        (json!({"type": "bytes", "connect.name": DECIMAL, "connect.parameters": {"scale": "1"}}), &[2, 15], "1.5"),
        (variable, &[4, 4, 0x30, 0x39], "123.45"),
    ] {
        assert_eq!(texts(&read(&schema, &[""], bytes).unwrap()), [text]);
    }
}

#[test]
fn an_unused_field_blocks_nothing() {
    let schema = json!({"type": "record", "name": "9 odd-name", "fields": [
        {"name": "bad default", "type": "int", "default": "none"},
        {"name": "text", "type": "string"},
        {"name": "huge", "type": {"type": "bytes", "logicalType": "decimal", "scale": -1}},
        {"name": "nothings", "type": {"type": "array", "items": "null"}},
        {"name": "x", "type": "int"},
    ]});
    let many = written(&json!("long"), Value::Long(i64::MAX));
    assert_eq!(read(&schema, &["x"], &[&[2, 2, 0xff, 0][..], &many, &[0, 14]].concat()), Ok(vec![Token::Long(7)]));
}

#[test]
fn limits_are_named() {
    let chain = json!({"type": "record", "name": "R", "fields": [{"name": "a", "type": ["null", "R", "R"]}]});
    assert_eq!(read(&chain, &[], &[2; 1000]), Err("it is nested deeper than the limit of 200"));
    let long_way = [[2; 39].as_slice(), &[0]].concat();
    assert_eq!(read(&chain, &[&["a"; 40].join(".")], &long_way), Ok(vec![Token::Null]));
    let nothings = json!({"type": "array", "items": "null"});
    let many = [written(&json!("long"), Value::Long(i64::MAX)), vec![0]].concat();
    assert!(read(&nothings, &["5"], &many).is_err_and(|why| why.contains("limit of 20,000,000")));
}

#[test]
fn no_schema_and_no_datum_causes_a_panic() {
    let (schema, bytes) = nested();
    let mut read_whole = 0;
    crate::fuzz::run(|random| {
        let text = String::from_utf8_lossy(&crate::fuzz::mutated(schema.to_string().as_bytes(), random)).into_owned();
        for datum in (0..5).map(|_| crate::fuzz::mutated(&bytes, random)) {
            let schema = Schema::parse(&text, &[]).or_else(|_| Schema::parse(&schema.to_string(), &[])).unwrap();
            let arena = Bump::new();
            let Ok(tokens) = read_both(schema, &NESTED_PATHS, &datum, &arena) else { continue };
            read_whole += 1;
            tokens.iter().for_each(|token| _ = token.seconds(false, &[&TimeFormat::Auto], &Context::utc()));
        }
    });
    assert!(read_whole > 100);
}
