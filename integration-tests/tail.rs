//! `inphase tail`

use crate::support::eventually;
use crate::support::process::Running;
use crate::support::registry::{apicurio, confluent};
use crate::support::scene::Scene;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};
use std::time::Duration;

const TOPOLOGY: &str = r#"
name = "tail"
phase = "1s"
[sources.s]
topic = "in"
key = ["id"]
time = "t"
grace = "0s"
idle_after = "never"
forget_after = "20s"
fields = { x = "number" }
[sinks.high]
topic = "out"
alert = "s.x > 5"
[sinks.values]
topic = "out"
fields = ["s.x"]
tombstones = true
[sinks.packed]
topic = "packed"
format = "protobuf"
framing = "bare"
each = "s"
fields = ["s.x"]
"#;

fn objects(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn it_prints_committed_sink_records_as_replay_does_and_follows() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1), ("out", 1)]);
    let mut config = rdkafka::ClientConfig::new();
    config.set("bootstrap.servers", &scene.bootstrap).set("transactional.id", scene.topic("stranger"));
    let stranger: BaseProducer = config.create().unwrap();
    let timeout = Duration::from_secs(60);
    stranger.init_transactions(timeout).unwrap();
    stranger.begin_transaction().unwrap();
    let aborted = r#"{"time": "1970-01-01T00:00:00Z", "id": "aborted", "status": "firing"}"#;
    stranger.send(BaseRecord::<(), _>::to(&scene.topic("out")).payload(aborted)).unwrap();
    stranger.flush(timeout).unwrap();
    stranger.abort_transaction(timeout).unwrap();

    scene.operate("tail", "--drain").expect(1, &["there is no topic"]);
    (0..12).for_each(|t| scene.send("in", 0, &json!({"t": t, "id": "a", "x": t})));
    scene.drain("");
    let tail = |flags: &str| scene.operate("tail", &format!("--drain {flags}")).expect(0, &[]).out;
    let sorted = |lines: &str| {
        let mut lines: Vec<_> = lines.lines().map(String::from).collect();
        lines.sort();
        lines
    };
    assert_eq!(sorted(&tail("--start earliest")), sorted(&scene.replay(&[])));
    assert_eq!(tail("").lines().count(), 10);
    let last: Vec<_> = objects(&tail("--sink packed -n 2")).iter().map(|record| record["x"].clone()).collect();
    assert_eq!(last, [10, 11]);
    scene.operate("tail", "--sink hihg").expect(2, &["did you mean `high`"]);

    let following = Running::start(&mut scene.operation("tail", "--sink values -n 1"));
    eventually(|| following.out().contains("\"x\":11").then_some(()), || following.log());
    scene.send("in", 0, &json!({"t": 60, "id": "b", "x": 0}));
    scene.drain("");
    eventually(|| (following.out().lines().count() == 3).then_some(()), || following.out());
    assert_eq!(objects(&following.stop().out)[1], json!({"sink": "values", "$key": "a", "$deleted": true}));
}

#[test]
fn dead_letters_come_with_their_causes_and_decoded() {
    let mistyped = crate::avro::READINGS
        .replace("type = \"text\"", "type = \"number\"")
        .replace("format = \"avro\"\nkey_format = \"avro\"", "");
    let scene = Scene::new(&mistyped, &[("in", 1)]);
    let registry = format!("--schema-registry {}", apicurio());
    confluent(&scene, "produce", apicurio(), "in");
    scene.writer.send(BaseRecord::to(&scene.topic("in")).payload(&b"\xff\x1b"[..]));
    scene.writer.flush();
    scene.drain(&registry);
    let letters = objects(&scene.operate("tail", &format!("--dead-letters --drain {registry}")).expect(0, &[]).out);
    let first = &letters[0];
    assert_eq!([&first["source"], &first["reason"], &first["offset"]], [&json!("s"), &json!("malformed"), &json!(0)]);
    assert!(first["cause"].as_str().unwrap().contains("\"north\""), "{first}");
    assert_eq!([&first["key"]["id"], &first["record"]["site"]["name"]], [&json!(17), &json!("north")]);
    assert_eq!(letters.last().unwrap()["record_hex"], "ff1b");
}
