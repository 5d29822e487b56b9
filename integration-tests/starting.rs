//! Where a run starts, and what it does when it cannot.

use crate::support::broker::Broker;
use crate::support::kafka::Kafka;
use crate::support::process::{self, Running};
use crate::support::scene::Scene;
use crate::support::{eventually, free_ports};
use rdkafka::producer::BaseRecord;
use serde_json::json;

const TOPOLOGY: &str = r#"
name = "starting"
phase = "1s"
[sources.s]
topic = "in"
key = ["id"]
time = "t"
grace = "0s"
fields = { x = "number" }
[sinks.totals]
topic = "totals"
fields = { total = "sum(s.x, 1d)" }
[sinks.alerts]
topic = "alerts"
alert = "s.x > 5"
"#;

fn send(scene: &Scene, records: &[(i64, &str, i64)]) {
    records.iter().for_each(|(t, id, x)| scene.send("in", 0, &json!({"t": t, "id": id, "x": x})));
}

/// Each record as its seconds, its key and one member.
fn brief(scene: &Scene, topic: &str, member: &str) -> Vec<String> {
    let brief = |record: &serde_json::Value| {
        format!("{} {} {}", &record["time"].as_str().unwrap()[17..19], record["id"], record[member])
    };
    scene.output(topic).iter().map(|record| brief(record).replace('"', "")).collect()
}

#[test]
fn it_names_a_missing_broker_and_then_a_missing_topic_and_keeps_trying() {
    let ([port], folder) = (free_ports(), tempfile::tempdir().unwrap());
    let address = format!("127.0.0.1:{port}");
    std::fs::write(folder.path().join("t.toml"), TOPOLOGY).unwrap();
    let instance = Running::start(process::inphase(folder.path()).args([
        "run",
        "t.toml",
        "-b",
        &address,
        "--listen",
        "127.0.0.1:0",
    ]));
    instance.says(&format!("cannot reach Kafka at {address}"));
    assert_eq!((instance.get("/healthz").0, instance.get("/readyz").0), (200, 503));

    let broker = Broker::start_on(port, &[]);
    instance.says("the topic `in` does not exist");
    Kafka::new(&broker.address).create("in", 1, &[]);
    instance.says("first start of the group `starting`");
    instance.becomes(200, "running");
    instance.stop();
}

#[test]
fn records_lost_to_retention_stop_it_unless_skipped() {
    let scene = Scene::new(TOPOLOGY, &[]);
    let topic = scene.topic("in");
    scene.kafka.create(&topic, 1, &[("retention.ms", "-1")]);
    let send_expiring = |t: i64, x: i64| {
        scene.writer.send(
            BaseRecord::to(&topic).payload(json!({"t": t, "id": "a", "x": x}).to_string().as_bytes()).timestamp(1000),
        );
        scene.writer.flush();
    };
    send_expiring(0, 1);
    scene.drain("");
    (1..=3).for_each(|t| send_expiring(t, 100));
    scene.kafka.set(&topic, "retention.ms", "3600000");
    eventually(|| (scene.kafka.ranges(&topic) == [(4, 4)]).then_some(()), || "retention".into());
    send(&scene, &[(9, "a", 2)]);

    let lost = format!("offsets 1 to 3 of partition 0 of `{topic}`");
    scene.start("--drain").finish().expect(1, &[&lost, "--skip-lost"]);
    scene.drain("--skip-lost").expect(0, &[&lost]);
    assert_eq!(brief(&scene, "totals", "total"), ["00 a 1", "09 a 3"]);
}

#[test]
fn emit_from_builds_state_and_then_writes_what_stands() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    send(&scene, &[(0, "over", 9), (0, "still", 9), (1, "over", 1), (2, "still", 8)]);
    let first = scene.drain("--emit-from 1970-01-01T00:00:05Z");
    assert!(!first.log.contains("old alerts") && scene.output("totals").is_empty());

    // It is kept without being given again.
    send(&scene, &[(4, "over", 1), (7, "still", 0)]);
    scene.drain("");
    assert_eq!(brief(&scene, "alerts", "status"), ["05 still firing", "07 still resolved"]);
    assert_eq!(brief(&scene, "totals", "total"), ["05 over 11", "05 still 17"]);
}

#[test]
fn start_holds_for_the_first_start_and_a_source_may_override_it() {
    let table = "[sources.table]\ntopic = \"in\"\nkey = [\"id\"]\ntime = \"t\"\nstart = \"earliest\"\n";
    let scene = Scene::new(
        &format!("{}{table}", TOPOLOGY.replace("sum(s.x, 1d)", "sum(s.x, 1d) + 100 * count(table, 1d)")),
        &[("in", 1)],
    );
    send(&scene, &[(0, "a", 1)]);
    scene.drain("--start latest");
    send(&scene, &[(1, "a", 2)]);
    scene.drain("--start latest");
    assert_eq!(brief(&scene, "totals", "total"), ["00 a 100", "01 a 202"]);
}

#[test]
fn start_at_a_time_and_run_until_another() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    for t in 1..=6 {
        let payload = json!({"t": t, "id": "a", "x": 1}).to_string();
        scene.writer.send(BaseRecord::to(&scene.topic("in")).payload(payload.as_bytes()).timestamp(t * 1000));
    }
    scene.writer.flush();
    scene.drain("--start 1970-01-01T00:00:03Z --until 1970-01-01T00:00:05Z");
    assert_eq!(brief(&scene, "totals", "total"), ["03 a 1", "04 a 2"]);
    assert!(!scene.drain("").log.contains("late"));
    assert_eq!(brief(&scene, "totals", "total"), ["03 a 1", "04 a 2", "05 a 3", "06 a 4"]);
}
