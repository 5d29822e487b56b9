//! `init` and `run --dry-run`.

use crate::support::process::{self, Folder};
use crate::support::scene::Scene;
use rdkafka::producer::BaseRecord;
use serde_json::json;
use std::path::Path;

#[test]
fn init_writes_a_topology_that_replays_each_bundled_sample() {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("topologies/samples").read_dir().unwrap().flatten();
    let files: Vec<_> =
        samples.filter_map(|entry| entry.path().read_dir().ok()).flatten().map(|entry| entry.unwrap().path()).collect();
    assert!(files.len() > 15);
    for file in files {
        let (folder, file) = (Folder::new(), file.display());
        folder.run(&format!("init {file} --topic in -o t.toml")).expect(0, &["wrote t.toml"]);
        assert_eq!(folder.run("check t.toml").expect(0, &[]).log, "", "{}", folder.read("t.toml"));
        assert!(!folder.run(&format!("replay t.toml --input in={file}")).expect(0, &[" 0 turned away"]).out.is_empty());
    }
}

#[test]
fn init_guesses_keys_time_and_types_under_awkward_names() {
    let row = |n: usize| {
        format!("2024-03-25 08:{:02};p{};m{};{},5;{};say \"{n}\"\n", n / 4, n % 2, n % 4, n, n.is_multiple_of(3))
    };
    let text = format!("Measured At;Plant;machineId;°C;not;time\n{}", (0..40).map(row).collect::<String>());
    let folder = Folder::new().with("März readings.csv", text);
    let init =
        |more: &[&str]| process::finish(process::inphase(folder.path()).args(["init", "März readings.csv"]).args(more));
    insta::assert_snapshot!(init(&[]).expect(0, &[]).out);
    init(&["-o", "t.toml"]).expect(0, &[]);
    folder.run("check t.toml").expect(0, &[]);
    init(&["-o", "t.toml"]).expect(2, &["cannot create t.toml"]);
}

#[test]
fn init_samples_a_topic_and_a_dry_run_of_that_changes_nothing() {
    let scene = Scene::new("", &[("in", 2)]);
    let (topic, codecs) = (scene.topic("in"), ["gzip", "snappy", "lz4", "zstd"]);
    for (t, codec) in (1..).zip(codecs) {
        let writer = scene.kafka.writer(&[("compression.type", codec)]);
        // Long, since what packing would not shorten is sent as it is.
        let payload = json!({"reading": {"x": t}, "pad": [" ".repeat(1000)]}).to_string();
        writer.send(BaseRecord::to(&topic).partition(0).key(&b"a"[..]).timestamp(t * 1000).payload(payload.as_bytes()));
        writer.flush();
    }
    let mut init = process::inphase(scene.folder.path());
    let guessed =
        process::finish(init.args(["init", "--topic", &topic, "-b", &scene.kafka.address])).expect(0, &[]).out;
    assert!(guessed.contains("key = { key = \"$key\" }"), "{guessed}");
    std::fs::write(scene.folder.path().join("topology.toml"), guessed).unwrap();

    let line = |t| {
        format!(
            "{}\n",
            json!({"sink": "latest", "time": format!("1970-01-01T00:00:0{t}Z"), "key": "a", "reading_x": t})
        )
    };
    assert_eq!(scene.drain("--dry-run").out, (1..=4).map(line).collect::<String>());
    assert_eq!(scene.drain("--dry-run --start 1970-01-01T00:00:04Z").out, line(4));
    let own: Vec<_> = scene.kafka.topics().into_iter().filter(|name| name.starts_with(&scene.group)).collect();
    assert_eq!(own, [topic]);
    assert!(!scene.kafka.group_tool("--list").contains(&scene.group));
}
