//! When time moves on without records, and when it must not.

use crate::support::broker::Broker;
use crate::support::scene::Scene;
use crate::support::{TIMEOUT, eventually};
use rdkafka::producer::{BaseRecord, Producer};
use serde_json::json;
use std::thread::sleep;
use std::time::Duration;

const FRONTIER: &str = "inphase_frontier_timestamp_seconds";

fn topology(idle_after: &str, silent: &str) -> String {
    format!(
        r#"
        name = "idle"
        phase = "500ms"
        [sources.s]
        topic = "in"
        key = ["id"]
        time = "t"
        grace = "1s"
        idle_after = "{idle_after}"
        fields = {{ x = "number" }}
        [sinks.values]
        topic = "values"
        fields = ["s.x"]
        [sinks.quiet]
        topic = "quiet"
        alert = "silent(s, {silent})"
        "#
    )
}

#[test]
fn when_input_stops_the_last_phase_closes_and_silent_fires() {
    // Two of the partitions never have a record.
    let scene = Scene::new(&topology("1s", "2s"), &[("in", 3)]);
    scene.send("in", 1, &json!({"t": 100, "id": "a", "x": 1}));
    let instance = scene.start("");
    assert_eq!(
        scene.await_output("quiet", 1, &instance),
        [json!({"time": "1970-01-01T00:01:42Z", "id": "a", "status": "firing"})]
    );
    assert_eq!(scene.output("values"), [json!({"time": "1970-01-01T00:01:40Z", "id": "a", "x": 1})]);

    // The producer was only stalled, and now delivers.
    scene.send("in", 1, &json!({"t": 101, "id": "a", "x": 2}));
    assert_eq!(scene.await_output("values", 2, &instance)[1]["x"], 2);
    let fired_later = json!({"time": "1970-01-01T00:01:43Z", "id": "a", "status": "firing"});
    eventually(|| scene.output("quiet").contains(&fired_later).then_some(()), || instance.log());
    assert_eq!(instance.metric("inphase_late_records_total"), 0.0);
}

#[test]
fn without_corrections_records_for_a_drained_phase_are_late_and_say_so() {
    let scene = Scene::new(&topology("never", "1h"), &[("in", 1)]);
    scene.send("in", 0, &json!({"t": 100.0, "id": "a", "x": 1}));
    scene.drain("--correct-within 0s");
    scene.send("in", 0, &json!({"t": 100.2, "id": "a", "x": 2}));
    scene.send("in", 0, &json!({"t": 100.5, "id": "b"}));
    scene.drain("--correct-within 0s").expect(0, &["1 record came late", "--correct-within"]);
    let times: Vec<_> = scene.output("values").iter().map(|record| record["time"].clone()).collect();
    assert_eq!(times, ["1970-01-01T00:01:40Z", "1970-01-01T00:01:40.500Z"]);
}

#[test]
fn a_frozen_broker_is_not_idleness() {
    let broker = Broker::start();
    let scene = Scene::on(&broker.address, &topology("1s", "1h"), &[("in", 2)]);
    scene.send("in", 0, &json!({"t": 100, "id": "a", "x": 1}));
    let instance = scene.start("");
    instance.reaches(FRONTIER, 101.0);

    broker.signal("STOP");
    sleep(Duration::from_secs(2));
    let frozen_at = instance.metric(FRONTIER);
    sleep(Duration::from_secs(6));
    assert_eq!(instance.metric(FRONTIER), frozen_at);
    broker.signal("CONT");
    instance.reaches(FRONTIER, frozen_at + 1.0);
    instance.stop();
}

#[test]
fn an_open_transaction_is_a_backlog_and_an_aborted_one_is_nothing() {
    let scene = Scene::new(&topology("1s", "1h"), &[("in", 1)]);
    scene.send("in", 0, &json!({"t": 100, "id": "a", "x": 1}));
    let upstream = scene.kafka.writer(&[("transactional.id", &scene.topic("upstream"))]);
    upstream.0.init_transactions(TIMEOUT).unwrap();
    upstream.0.begin_transaction().unwrap();
    upstream.send(BaseRecord::to(&scene.topic("in")).payload(&br#"{"t": 100.2, "id": "a", "x": 666}"#[..]));
    upstream.flush();
    scene.send("in", 0, &json!({"t": 100.1, "id": "a", "x": 2}));

    let instance = scene.start("");
    instance.reaches("inphase_records_total", 1.0);
    sleep(Duration::from_secs(4));
    assert_eq!(instance.metric(FRONTIER), 99.0);
    upstream.0.abort_transaction(TIMEOUT).unwrap();
    assert_eq!(
        scene.await_output("values", 1, &instance),
        [json!({"time": "1970-01-01T00:01:40Z", "id": "a", "x": 2})]
    );
}

#[test]
fn a_partition_that_holds_time_back_is_named() {
    let scene = Scene::new(&topology("never", "1h"), &[("in", 2)]);
    scene.send("in", 0, &json!({"t": 100, "id": "a", "x": 1}));
    scene.start("").says(&format!("partition 1 of `{}` has held all phases back", scene.topic("in")));
}

#[test]
fn idle_tasks_stop_committing_and_wake_for_a_timer_and_for_a_record() {
    let topology = "name = 'rest'\nphase = '1s'\n[sources.s]\ntopic = \"in\"\nkey = ['id']\ntime = 't'\n\
                    [sinks.out]\ntopic = \"out\"\nalert = 'count(silent(s, 30s)) by () > 0'";
    let scene = Scene::new(topology, &[("in", 3)]);
    let instance = scene.start("--tasks 4");
    instance.reaches("inphase_tasks", 4.0);
    let send = || scene.send("in", 0, &serde_json::json!({"t": jiff::Timestamp::now().as_second(), "id": 1}));
    send();
    // Without rest, each task commits several times a second.
    let commits = || instance.metric("inphase_commit_duration_seconds_count");
    let is_quiet = || {
        let before = commits();
        std::thread::sleep(std::time::Duration::from_secs(3));
        (commits() == before).then_some(())
    };
    crate::support::eventually(is_quiet, || instance.log());
    assert!(scene.output("out").is_empty());
    assert_eq!(scene.await_output("out", 1, &instance)[0]["status"], "firing");
    crate::support::eventually(is_quiet, || instance.log());
    send();
    assert_eq!(scene.await_output("out", 2, &instance)[1]["status"], "resolved");
}
