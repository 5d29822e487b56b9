//! What the last release stored goes on under this binary, for every bundled topology. `scripts/upgrade` builds that
//! release, and names it in `INPHASE_RELEASED`.

#[allow(dead_code)]
mod support;

use crate::support::eventually;
use crate::support::process::Running;
use crate::support::scene::Scene;
use rdkafka::producer::BaseRecord;
use serde_json::{Map, Value};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

/// So that a kill costs the next start little time.
const QUICK: &str = "-X session.timeout.ms=2000 -X transaction.timeout.ms=3000";

struct Record {
    key: Option<String>,
    timestamp: Option<i64>,
    payload: String,
}

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("topologies")
}

/// A table's rows become JSON, and a dump's lines the records that they show.
fn sample(name: &str, topic: &str) -> Vec<Record> {
    let path = folder().join("samples").join(name).join(topic);
    let plain = |payload: String| Record { key: None, timestamp: None, payload };
    if let Ok(mut table) = csv::Reader::from_path(path.with_extension("csv")) {
        let header = table.headers().unwrap().clone();
        let cell = |text: &str| {
            serde_json::from_str(text).unwrap_or_else(|_| Value::from(Some(text).filter(|text| !text.is_empty())))
        };
        let object = |row: csv::StringRecord| Map::from_iter(header.iter().map(String::from).zip(row.iter().map(cell)));
        return table.records().map(|row| plain(Value::Object(object(row.unwrap())).to_string())).collect();
    }
    let record = |line: &str| {
        let json: Value = line.parse().unwrap();
        let Some(payload) = json["payload"].as_str() else { return plain(line.into()) };
        Record { key: json["key"].as_str().map(String::from), timestamp: json["ts"].as_i64(), payload: payload.into() }
    };
    std::fs::read_to_string(path.with_extension("jsonl")).unwrap().lines().map(record).collect()
}

fn send(scene: &Scene, topic: &str, records: &[Record]) {
    let topic = scene.topic(topic);
    for Record { key, timestamp, payload } in records {
        let record = BaseRecord::to(&topic).payload(payload.as_bytes());
        scene.writer.send(BaseRecord { key: key.as_deref().map(str::as_bytes), timestamp: *timestamp, ..record });
    }
    scene.writer.flush();
}

fn released() -> Command {
    Command::new(std::env::var("INPHASE_RELEASED").expect("scripts/upgrade sets INPHASE_RELEASED"))
}

fn start_released(scene: &Scene, flags: &str) -> Running {
    let ours = scene.command(flags);
    Running::start(released().args(ours.get_args()).current_dir(scene.folder.path()))
}

fn sink_records(scene: &Scene, topology: &toml::Table) -> Vec<Value> {
    let sinks = topology["sinks"].as_table().unwrap().values();
    sinks.flat_map(|sink| scene.output(sink["topic"].as_str().unwrap())).collect()
}

/// The release reads half of each topic, and this binary the rest. Returns how many records each wrote.
fn upgrade(name: &str, tasks: usize, is_killed: bool) -> [usize; 2] {
    let mut topology: toml::Table =
        std::fs::read_to_string(folder().join(format!("{name}.toml"))).unwrap().parse().unwrap();
    // A topic that is meant to be quiet is sent whole. The others hold time back where their first half ends.
    let mut topics = BTreeSet::new();
    for (_, source) in topology["sources"].as_table_mut().unwrap() {
        let source = source.as_table_mut().unwrap();
        topics.insert((source["topic"].as_str().unwrap().to_string(), source.contains_key("idle_after")));
        source.entry("idle_after").or_insert("never".into());
    }
    let scene = Scene::new(&topology.to_string(), &[]);
    let mut second_halves = Vec::new();
    let mut sent = 0;
    for (topic, is_quiet) in &topics {
        // The samples' timestamps are old.
        scene.kafka.create(&scene.topic(topic), 1, &[("retention.ms", "-1")]);
        let mut records = sample(name, topic);
        second_halves
            .push((topic, records.split_off(if *is_quiet { records.len() } else { records.len().div_ceil(2) })));
        sent += records.len();
        send(&scene, topic, &records);
    }

    let released = start_released(&scene, &format!("--tasks {tasks} {QUICK}"));
    let has_read_all = || topics.iter().all(|(topic, _)| scene.kafka.lag(&scene.group, &scene.topic(topic)) == 0);
    eventually(|| has_read_all().then_some(()), || released.log());
    // A single record closes no phase, and is kept as an open one.
    if sent > 1 {
        released.reaches("inphase_frontier_timestamp_seconds", 1.0);
    }
    if is_killed {
        released.kill();
    } else {
        released.stop();
    }
    let before = sink_records(&scene, &topology).len();

    for (topic, records) in &second_halves {
        send(&scene, topic, records);
    }
    let log = scene.drain(QUICK).log;
    assert!(log.matches(" restored from ").count() >= tasks && log.contains("all of it is kept"), "{log}");
    let records = sink_records(&scene, &topology);
    // Sorted by all their members, since several tasks write the rows of a phase in any order.
    let members = records.iter().flat_map(|record| record.as_object().unwrap().keys().map(String::as_str));
    scene.assert_output_equals_replay(&Vec::from_iter(members.collect::<BTreeSet<_>>()));
    scene.assert_dead_letters(&[]);
    [before, records.len() - before]
}

fn upgrade_each_topology(tasks: usize, is_killed: bool) {
    let paths = folder().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let is_topology = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "toml");
    let ran_in_the_release = |path: &PathBuf| released().arg("check").arg(path).output().unwrap().status.success();
    let files: Vec<_> = paths.filter(is_topology).filter(ran_in_the_release).collect();
    assert!(files.len() > 10);
    for file in files {
        let name = file.file_stem().unwrap().to_str().unwrap();
        println!("{name}, {tasks} tasks, killed: {is_killed}");
        let [before, after] = upgrade(name, tasks, is_killed);
        println!("{name}: {before} records before and {after} after");
    }
}

#[test]
fn keys_that_were_stored_with_their_quotes_or_envelope_leave_no_alert() {
    let source =
        "[sources.s]\ntopic = \"in\"\ntime = 't'\ngrace = '0s'\nidle_after = 'never'\nfields = { x = 'number' }";
    let sink = "[sinks.out]\ntopic = \"out\"\nalert = 's.x > 5'\nfields = { total = 'sum(s.x, 1h)' }";
    for tasks in [1, 3] {
        let scene = Scene::new(&format!("name = 'k'\nphase = '1s'\n{source}\n{sink}"), &[("in", 1)]);
        let keys = ["\"a\"", r#"{"schema":{"type":"string"},"payload":"b"}"#];
        let at = |t: u8, x: f64| {
            keys.map(|key| Record {
                key: Some(key.into()),
                timestamp: None,
                payload: format!(r#"{{"t":{t},"x":{x}}}"#),
            })
        };
        send(&scene, "in", &at(0, 10.1));
        start_released(&scene, &format!("--tasks {tasks} --drain")).finish().expect(0, &[]);
        send(&scene, "in", &at(2, 0.2));
        scene.drain("");
        let written = scene.output("out");
        for key in keys.into_iter().chain(["a", "b"]) {
            let of_key: Vec<_> = written.iter().filter(|record| record["key"] == key).collect();
            assert_eq!(
                of_key.iter().map(|record| &record["status"]).collect::<Vec<_>>(),
                ["firing", "resolved"],
                "{key}"
            );
            assert!(key.len() > 1 || of_key[1]["total"] == 10.3);
        }
    }
}

#[test]
fn one_task_after_a_stop() {
    upgrade_each_topology(1, false);
}

#[test]
fn one_task_after_a_kill() {
    upgrade_each_topology(1, true);
}

#[test]
fn three_tasks_after_a_stop() {
    upgrade_each_topology(3, false);
}

#[test]
fn three_tasks_after_a_kill() {
    upgrade_each_topology(3, true);
}
