//! What is written, and where.

use crate::support::counter;
use crate::support::process::Folder;
use crate::support::scene::Scene;
use rdkafka::Message;
use rdkafka::producer::BaseRecord;
use serde_json::json;

const TOPOLOGY: &str = r#"
name = "topics"
phase = "1s"
[sources.s]
topic = "in"
key = { id = "$key", site = "$header.site" }
fields = { x = { path = "$value" } }
[sinks.rows]
topic = "rows"
fields = ["s.x"]
tombstones = true
[sinks.ids]
topic = "ids"
fields = { n = "count(s.x) by (id)" }
[sinks.all]
topic = "all"
fields = { n = "count(s.x) by ()" }
tombstones = true
"#;

#[test]
fn sinks_get_keys_tombstones_and_the_partitions_of_java() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1), ("ids", 7)]);
    let send = |key: &str, payload: Option<&str>, millis| {
        let site =
            rdkafka::message::OwnedHeaders::new().insert(rdkafka::message::Header { key: "site", value: Some("n\"1") });
        let topic = scene.topic("in");
        scene.writer.send(BaseRecord {
            payload: payload.map(str::as_bytes),
            ..BaseRecord::to(&topic).key(key.as_bytes()).headers(site).timestamp(millis)
        });
    };
    ["21", "foobar", "abc"].iter().for_each(|key| send(key, Some("1.5"), 1000));
    send("abc", None, 2000);
    scene.writer.flush();
    let began = jiff::Timestamp::now().as_millisecond();
    scene.drain("");

    let rows = scene.kafka.committed(&scene.topic("rows"));
    assert_eq!(rows[0].key(), Some(&br#"{"id":"21","site":"n\"1"}"#[..]));
    assert_eq!(rows[0].payload(), Some(&br#"{"time":"1970-01-01T00:00:01Z","id":"21","site":"n\"1","x":1.5}"#[..]));
    assert_eq!((rows[3].key(), rows[3].payload()), (rows[1].key(), None));
    assert!(rows[0].timestamp().to_millis() >= Some(began));
    assert!(scene.kafka.committed(&scene.topic("all")).iter().all(|message| message.key().is_none()));

    // The hashes that Java's `Utils.murmur2` gives for these keys.
    for (key, hash) in [("21", -973_932_308_i32), ("foobar", -790_332_482), ("abc", 479_470_107)] {
        let message = scene
            .kafka
            .committed(&scene.topic("ids"))
            .into_iter()
            .find(|message| message.key() == Some(key.as_bytes()));
        assert_eq!(message.unwrap().partition(), (hash & i32::MAX) % 7, "{key}");
    }
    let policies =
        ["rows", "all", "state", "dead-letters"].map(|name| scene.kafka.setting(&scene.topic(name), "cleanup.policy"));
    assert_eq!(policies, ["compact", "delete", "delete", "delete"]);
}

#[test]
fn a_state_topic_that_kafka_would_trim_is_refused() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    scene.kafka.create(&scene.topic("state"), 1, &[("retention.ms", "86400000")]);
    scene.start("").finish().expect(1, &["retention.ms=86400000", "set retention.ms=-1"]);
}

#[test]
fn the_plant_example_runs_end_to_end() {
    let scene = Scene::new(
        include_str!("../topologies/plant-watch.toml"),
        &[("vibration", 2), ("temperature", 3), ("maintenance", 1)],
    );
    // After eleven calm minutes, m0 of each plant overheats. The south is under maintenance.
    scene.writer.send(
        BaseRecord::to(&scene.topic("maintenance"))
            .payload(&br#"{"plant": "south", "active": true}"#[..])
            .timestamp(1000),
    );
    for (second, plant, number) in
        (1..800).flat_map(|s| ["north", "south"].map(|p| (s, p))).flat_map(|(s, p)| (0..5).map(move |n| (s, p, n)))
    {
        let machine = format!("m{number}");
        let vibration = json!({"ts": second, "plant": plant, "machine": machine, "rms": 1.5}).to_string();
        let heat =
            json!({"site": {"id": plant}, "celsius": if number == 0 && second >= 660 { 100 } else { 60 }}).to_string();
        for (topic, payload) in [("vibration", vibration), ("temperature", heat)] {
            scene.writer.send(
                BaseRecord::to(&scene.topic(topic))
                    .key(machine.as_bytes())
                    .payload(payload.as_bytes())
                    .timestamp(second * 1000),
            );
        }
    }
    scene.writer.flush();
    scene.drain("");
    // A step of 40, k phases ago, has the slope 6·40·k·(300 − k) / (300·(300² − 1)): above 0.05 from k = 21.
    let alert = json!({"time": "1970-01-01T00:11:50Z", "machine": "m0", "plant": "north", "status": "firing", "temp": 100, "rms": 1.5});
    assert_eq!(scene.output("machine-alerts"), [alert]);
    scene.assert_output_equals_replay(&["plant", "machine"]);
}

#[test]
fn a_small_topic_gets_small_batches_and_a_record_too_large_stops_nothing() {
    let topology = "name = 't'\nphase = '1s'\n[sources.s]\ntopic = \"in\"\nkey = []\ntime = 't'\nfields = { x = 'text' }\n\
                    [sinks.out]\ntopic = \"out\"\nfields = ['s.x']";
    let scene = Scene::new(topology, &[("in", 1)]);
    scene.kafka.create(&scene.topic("out"), 4, &[("max.message.bytes", "20000")]);
    for t in 0..5000 {
        let x = if t == 7 { "x".repeat(30_000) } else { t.to_string() };
        scene.writer.send(BaseRecord::to(&scene.topic("in")).payload(json!({"t": t, "x": x}).to_string().as_bytes()));
    }
    scene.writer.flush();
    scene.drain("").expect(0, &["sink `out`: a record of 30038 bytes does not fit"]);

    // Having no key, they all go to one partition, and so stay in order.
    let written = scene.kafka.committed(&scene.topic("out"));
    assert!(written.len() == 4999 && written.iter().all(|message| message.partition() == 0));
    let letters = scene.kafka.committed(&scene.topic("dead-letters"));
    assert!(
        letters.len() == 1 && letters[0].payload().unwrap().starts_with(br#"{"time":"1970-01-01T00:00:07Z","x":"xxx"#)
    );
}

#[test]
fn a_job_that_feeds_itself_is_warned_of_by_check_and_run() {
    let topology = counter::TOPOLOGY.replace("\"out\"", "\"in\"");
    let scene = Scene::new(&topology, &[("in", 1)]);
    scene.drain("").expect(0, &["which source `s` reads, so the job feeds itself"]);
    let letters = counter::TOPOLOGY.replace("\"in\"", "\"counter-dead-letters\"");
    let folder = Folder::new().with("sink.toml", topology).with("letters.toml", letters);
    folder.run("check sink.toml").expect(0, &["sink `out` writes to `in`, which source `s` reads"]);
    folder.run("check letters.toml").expect(0, &["source `s` reads this job's dead letters"]);
}
