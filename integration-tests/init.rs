//! `init` on the shapes that topics have. What it writes must read the same records, and give the right rows.

use crate::support::process::{self, Folder};
use crate::support::scene::Scene;
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

const T: i64 = 1_750_000_000;

/// The topology, and each record that it writes without its sink and its time.
fn guess(folder: &Folder, flags: &str) -> (String, Vec<Value>) {
    folder.run(&format!("init in.jsonl -o t.toml {flags}")).expect(0, &[]);
    let topology = folder.read("t.toml");
    assert_eq!(folder.run("check t.toml").expect(0, &[]).log, "", "{topology}");
    let replayed = folder.run("replay t.toml --input in=in.jsonl");
    assert!(replayed.log.contains(" 0 turned away") && !replayed.log.contains("warning"), "{topology}{}", replayed.log);
    let row = |line: &str| {
        let Ok(Value::Object(mut record)) = line.parse() else { panic!("{line}") };
        assert!(record["time"].as_str().unwrap().starts_with("2025-06-15"), "{topology}{line}");
        record.retain(|name, _| name != "sink" && name != "time");
        Value::Object(record)
    };
    let rows = replayed.out.lines().map(row).collect();
    (topology, rows)
}

fn of_lines<T: ToString>(lines: impl IntoIterator<Item = T>) -> (String, Vec<Value>) {
    guess(
        &Folder::new().with("in.jsonl", lines.into_iter().map(|line| line.to_string() + "\n").collect::<String>()),
        "",
    )
}

fn dumped(offset: usize, key: Option<String>, payload: Option<String>) -> Value {
    json!({"topic": "in", "partition": 0, "offset": offset, "ts": T * 1000, "key": key, "payload": payload})
}

fn row(id: i64, stock: i64) -> Value {
    json!({"shop_id": 4, "id": id, "stock": stock, "zip": "02100"})
}

fn changes() -> [Value; 3] {
    let written = |id: &str, stock: i64| json!({"id": id, "shop_id": 4, "stock": stock, "zip": "02100"});
    [written("1", 5), written("2", 6), json!({"id": "1", "$deleted": true})]
}

#[test]
fn debeziums_events_are_keyed_by_their_row_and_delete_it() {
    let event = |op: &str, second: i64, before: Value, after: Value| json!({"before": before, "after": after, "source": {"server_id": 223_344, "ts_ms": 0}, "op": op, "ts_ms": (T + second) * 1000});
    let events = [
        event("r", 0, json!(null), row(1, 5)),
        event("c", 1, json!(null), row(2, 6)),
        event("d", 2, row(1, 5), json!(null)),
    ];
    assert_eq!(of_lines(&events).1, changes());

    let enveloped =
        |payload: Value| Some(json!({"schema": {"type": "struct", "fields": []}, "payload": payload}).to_string());
    let keyed = events.iter().zip([1, 2, 1]).enumerate();
    let (topology, rows) = of_lines(
        keyed.map(|(offset, (event, id))| dumped(offset, enveloped(json!({"id": id})), enveloped(event.clone()))),
    );
    assert_eq!(rows, changes(), "{topology}");
}

#[test]
fn maxwells_and_canals_events_are_too() {
    let maxwell = |kind: &str, second: i64, data: Value| json!({"database": "d", "table": "t", "type": kind, "ts": T + second, "xid": second, "data": data});
    let events = [
        maxwell("bootstrap-start", 0, json!({})),
        maxwell("insert", 0, row(1, 5)),
        maxwell("update", 1, row(2, 6)),
        maxwell("delete", 2, row(1, 5)),
        json!({"database": "d", "table": "other", "type": "delete", "ts": T + 3, "data": {"id": 2}}),
    ];
    assert_eq!(of_lines(events).1, changes());
    let canal = |kind: &str, second: i64, data: Value| json!({"data": data, "database": "d", "table": "t", "es": (T + second) * 1000, "id": second, "isDdl": false, "pkNames": ["id"], "type": kind});
    assert_eq!(
        of_lines([canal("INSERT", 0, json!([row(1, 5), row(2, 6)])), canal("DELETE", 2, json!([row(1, 5)]))]).1,
        changes()
    );
}

fn attribute(key: &str, text: &str) -> Value {
    json!({"key": key, "value": {"stringValue": text}})
}

#[test]
fn opentelemetrys_points_and_log_records_are_the_records() {
    let resource = json!({"attributes": [attribute("sdk", "go"), attribute("service.name", "cart")]});
    let nanos = format!("{T}000000000");
    let point = |queue: &str, kind: &str, value: Value| json!({"attributes": [attribute("queue", queue)], "timeUnixNano": nanos, kind: value});
    let gauge = json!({"name": "depth", "gauge": {"dataPoints": [point("a", "asInt", json!("4")), point("b", "asDouble", json!(0.5))]}});
    let sum = json!({"name": "calls", "sum": {"dataPoints": [point("a", "asInt", json!("9"))]}});
    let (topology, rows) =
        of_lines([json!({"resourceMetrics": [{"resource": resource, "scopeMetrics": [{"metrics": [gauge, sum]}]}]})]);
    let written =
        |queue: &str, value: Value| json!({"metric": "depth", "queue": queue, "service_name": "cart", "value": value});
    assert_eq!(rows, [written("a", json!(4)), written("b", json!(0.5))]);
    assert!(topology.contains("For those of a `sum`"));

    let log = json!({"observedTimeUnixNano": nanos, "severityText": "ERROR", "body": {"stringValue": "boom"}, "attributes": [attribute("user.id", "7")]});
    let (_, rows) = of_lines([json!({"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": [log]}]}]})]);
    assert_eq!(rows, [json!({"service_name": "cart", "severity": "ERROR", "body": "boom", "user_id": "7"})]);
}

#[test]
fn telegrafs_batches_and_line_protocol_give_the_same_rows() {
    let metric = |host: &str, busy: f64| json!({"fields": {"busy": busy}, "name": "cpu", "tags": {"host": host}, "timestamp": T});
    let expected =
        [("a", 1.5), ("b", 2.5)].map(|(host, busy)| json!({"host": host, "measurement": "cpu", "busy": busy}));
    assert_eq!(of_lines([json!({"metrics": [metric("a", 1.5), metric("b", 2.5)]})]).1, expected);
    assert_eq!(of_lines([metric("a", 1.5), metric("b", 2.5)]).1, expected);
    let lines = format!("cpu,host=a busy=1.5 {T}000000000\ncpu,host=b busy=2.5 {T}000000000");
    assert_eq!(of_lines([&lines]).1, expected);
    assert_eq!(of_lines([dumped(0, None, Some(lines))]).1, expected);
}

#[test]
fn long_ids_are_text_and_no_array_is_left_out_without_a_word() {
    let (topology, rows) =
        of_lines([json!({"ts": T, "id": "a", "trace": 7_301_234_567_890_123_401_i64, "lines": [{"sku": 1}]})]);
    assert_eq!(rows, [json!({"id": "a", "trace": "7301234567890123401"})]);
    assert!(topology.contains("# `lines` is an array"));
    let (_, rows) =
        of_lines([json!({"site": "n", "batch": [{"ts": T, "id": "a", "x": 2}, {"ts": T, "id": "b", "x": 3}]})]);
    assert_eq!(rows.iter().map(|row| &row["x"]).collect::<Vec<_>>(), [2, 3]);
}

#[test]
fn an_outbox_row_an_empty_text_and_a_flattened_delete_are_read_as_what_they_are() {
    let outbox = json!({"schema": null, "payload": {"ts": T, "id": 1, "payload": "{\"amount\": 5}"}});
    assert_eq!(of_lines([outbox]).1, [json!({"payload_id": "1", "payload_payload_amount": 5})]);
    let flat = |second: i64, is_deleted: &str| json!({"ts": T + second, "id": 1, "note": "", "phone": "+4712345678", "__deleted": is_deleted});
    let written = json!({"id": "1", "note": "", "phone": "+4712345678"});
    assert_eq!(of_lines([flat(0, "false"), flat(1, "true")]).1, [written, json!({"id": "1", "$deleted": true})]);
}

/// With the part of OpenTelemetry's schema that the record uses.
#[test]
fn opentelemetrys_protobuf_is_read_by_its_own_names() {
    let schema = "syntax = 'proto3';
        message LogsData { repeated ResourceLogs resource_logs = 1; }
        message ResourceLogs { Resource resource = 1; repeated ScopeLogs scope_logs = 2; }
        message Resource { repeated KeyValue attributes = 1; }
        message ScopeLogs { repeated LogRecord log_records = 2; }
        message LogRecord { fixed64 time_unix_nano = 1; AnyValue body = 5; }
        message KeyValue { string key = 1; AnyValue value = 2; }
        message AnyValue { oneof value { string string_value = 1; int64 int_value = 3; } }";
    let field = |number: u8, inside: &[u8]| [&[number << 3 | 2, inside.len() as u8], inside].concat();
    let resource = field(1, &[field(1, b"service.name"), field(2, &field(1, b"cart"))].concat());
    let log = [&[9], &(T * 1_000_000_000).to_le_bytes()[..], &field(5, &field(1, b"boom"))].concat();
    let payload = field(1, &[field(1, &resource), field(2, &field(2, &log))].concat());
    // As kcat writes bytes.
    let escaped =
        payload.iter().flat_map(|&byte| if byte < 0x80 { format!("\\u{byte:04x}").into() } else { vec![byte] });
    let line =
        [&br#"{"topic":"in","partition":0,"offset":0,"payload":""#[..], &escaped.collect::<Vec<_>>(), b"\"}"].concat();
    let folder = Folder::new().with("in.jsonl", line).with("logs.proto", schema);
    assert_eq!(
        guess(&folder, "--schema logs.proto --message LogsData").1,
        [json!({"service_name": "cart", "body": "boom"})]
    );
}

#[test]
fn bare_protobuf_needs_its_schema() {
    let payload = "\n\u{1}a\u{10}\u{4}".to_string();
    let folder = Folder::new().with("in.jsonl", dumped(0, None, Some(payload)).to_string()).with(
        "r.proto",
        "syntax = 'proto3'; import 'parts/x.proto'; message R { string id = 1; parts.Level level = 2; }",
    );
    folder.run("init in.jsonl").expect(1, &["look like Protobuf", "--schema"]);
    folder.run("init in.jsonl --schema r.proto").expect(2, &["imports \"parts/x.proto\""]);
    std::fs::create_dir(folder.path().join("parts")).unwrap();
    let folder = folder.with("parts/x.proto", "syntax = 'proto3'; package parts; enum Level { LOW = 0; HIGH = 4; }");
    assert_eq!(guess(&folder, "--schema r.proto").1, [json!({"id": "a", "level": "HIGH"})]);
}

#[test]
fn a_compacted_topic_is_a_table() {
    let scene = Scene::new("", &[]);
    let topic = scene.topic("in");
    scene.kafka.create(&topic, 1, &[("cleanup.policy", "compact")]);
    scene.writer.send(BaseRecord::to(&topic).key(&b"a"[..]).payload(&br#"{"id": "a", "x": 2}"#[..]));
    scene.writer.flush();
    let guessed = process::finish(process::inphase(scene.folder.path()).args([
        "init",
        "--topic",
        &topic,
        "-b",
        &scene.kafka.address,
    ]))
    .out;
    assert!(guessed.contains("table = true\nkey = { id = \"$key\" }"), "{guessed}");
}
