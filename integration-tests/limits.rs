//! Compressed input, and what happens at each limit.

use crate::support::process::{self, Folder};
use crate::support::scene::Scene;
use rdkafka::Message;
use rdkafka::message::Headers;
use rdkafka::producer::BaseRecord;
use serde_json::json;

const TOPOLOGY: &str = r#"
name = "limits"
phase = "1s"
[sources.s]
topic = "in"
key = ["id"]
time = "t"
grace = "0s"
[sinks.out]
topic = "out"
fields = { records = "sum(count(s, 1d)) by ()" }
"#;

fn send_padded(scene: &Scene, codec: &str, t: usize, padding: usize) {
    let writer = scene.kafka.writer(&[("compression.type", codec), ("message.max.bytes", "200000000")]);
    let payload = format!(r#"{{"t":{t},"id":1,"pad":"{}"}}"#, "x".repeat(padding));
    writer.send(BaseRecord::to(&scene.topic("in")).payload(payload.as_bytes()));
    writer.flush();
}

#[test]
fn each_compression_is_read_and_what_unpacks_too_far_is_named() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    // Each is over what the broker takes unless it is compressed.
    for (t, codec) in ["gzip", "snappy", "lz4", "zstd"].into_iter().enumerate() {
        send_padded(&scene, codec, t, 2 << 20);
    }
    send_padded(&scene, "gzip", 4, 17 << 20);
    scene.drain("").expect(0, &["over the limit of 16 MiB"]);
    assert_eq!(scene.output("out").last().unwrap()["records"], 4);
    let [letter] = &scene.kafka.committed(&scene.topic("dead-letters"))[..] else { panic!("there must be one") };
    assert!(
        letter.headers().unwrap().iter().any(|header| (header.key, header.value) == ("inphase.offset", Some(b"4")))
    );

    send_padded(&scene, "zstd", 5, 110 << 20);
    scene.start("--drain").finish().expect(1, &["receive.message.max.bytes"]);
    scene.drain("-X receive.message.max.bytes=1000000000").expect(0, &["over the limit of 16 MiB"]);
}

#[test]
fn too_many_keys_stop_it_and_nothing_is_lost() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    (0..6).for_each(|n| scene.send("in", 0, &json!({"t": n, "id": n})));
    scene.start("--max-keys 3").finish().expect(1, &["the level {id} has", "over the limit of 3 (--max-keys)"]);
    scene.drain("--max-keys 6");
    assert_eq!(scene.assert_output_equals_replay(&[])["out"], 6);
}

/// An endless stream of new keys, and a file that unpacks to one endless line.
#[test]
fn floods_meet_a_limit_before_they_fill_half_a_gigabyte() {
    let folder = Folder::new().with("t.toml", TOPOLOGY);
    let keys = r#"awk 'BEGIN { for (;;) printf "{\"t\":%d,\"id\":%d}\n", n / 1000, n++ }'"#;
    let line = "head -c 700000000 /dev/zero | tr '\\0' x | gzip -1";
    for (flood, phrase) in [(keys, "over the limit of 200000 "), (line, "over the limit of 16 MiB")] {
        let replay = r#"(ulimit -d 500000; exec "$0" replay t.toml --input in=- --max-keys 200000 --threads 1)"#;
        let mut shell = std::process::Command::new("bash");
        shell.current_dir(folder.path()).args(["-c", &format!("{flood} | {replay}"), env!("CARGO_BIN_EXE_inphase")]);
        process::finish(&mut shell).expect(1, &[phrase]);
    }
}

/// One record with millions of elements, one whose elements share a long text, and many that are each within the limits.
#[test]
fn arrays_meet_a_limit_before_they_fill_half_a_gigabyte() {
    let topology = TOPOLOGY.replace("grace = \"0s\"", "unnest = 'a'\nfields = { note = 'text' }");
    let record = |elements: usize, note: usize| {
        json!({"t": 0, "id": 1, "note": "x".repeat(note), "a": vec![0; elements]}).to_string() + "\n"
    };
    for (text, phrase) in [
        (record(7_000_000, 1), "limit of 100,000"),
        (record(90_000, 1 << 20), "limit of 256 MiB"),
        (record(10_000, 20_000).repeat(30), "--max-open-bytes"),
    ] {
        let folder = Folder::new().with("t.toml", &topology).with("in.jsonl", text);
        let mut replay = process::inphase(folder.path());
        replay.args("replay t.toml --input in=in.jsonl --max-open-bytes 250000000 --threads 1".split(' '));
        let capped = ["bash", "-c", r#"ulimit -d 500000; exec "$0" "$@""#];
        process::finish(&mut process::wrapped(&capped, &replay)).expect(1, &[phrase]);
    }
}

#[test]
fn near_its_memory_limit_it_commits_and_names_the_largest_state() {
    let topology = TOPOLOGY.replace("grace", "fields = { note = 'text' }\ngrace")
        + "[nodes]\nnotes = 'sum(distinct(s.note, 1d)) by ()'\n[sinks.notes]\ntopic = \"notes\"\nfields = ['notes']";
    let scene = Scene::new(&topology, &[("in", 1)]);
    let writer = scene.kafka.writer(&[("compression.type", "lz4")]);
    for n in 0..30_000 {
        let payload = json!({"t": n / 100, "id": n % 10, "note": format!("{n:08}").repeat(1250)}).to_string();
        writer.send(BaseRecord::to(&scene.topic("in")).payload(payload.as_bytes()));
    }
    writer.flush();
    let phrases = ["limit of 238 MiB (--max-memory", "that of `distinct` in the node `notes`", "{id} has 10 keys"];
    let flags = "--drain --instance-id a --correct-within 0s --snapshot-after 4000000000";
    scene.start(&format!("{flags} --max-memory 250000000")).finish().expect(1, &phrases);
    assert!(!scene.output("out").is_empty());
    scene.start(&format!("{flags} --max-memory 250000000")).finish().expect(1, &["limit of 238 MiB"]);
    scene.drain("--instance-id a");
    let counts: Vec<_> = scene.output("notes").iter().map(|record| record["notes"].as_i64().unwrap()).collect();
    assert_eq!(counts, (1..=300).map(|phases| 100 * phases).collect::<Vec<_>>());
}
