//! `state`, `why`, and who may ask.

use crate::support::plant::{self, Load};
use crate::support::process::{self, Folder, Running, await_shares};
use crate::support::scene::Scene;
use crate::support::{call, eventually};
use serde_json::{Value, json};
use std::io::Write;

const TOPOLOGY: &str = r#"
name = "asking"
phase = "1s"
[sources.s]
topic = "in"
key = ["id"]
time = "t"
grace = "0s"
idle_after = "never"
fields = { x = "number" }
[nodes]
mean = "avg(s.x) by ()"
high = "s.x > mean"
[sinks.out]
topic = "out"
alert = "high"
"#;

fn ask(scene: &Scene, command: &str, flags: &str) -> Value {
    scene.operate(command, &format!("--json {flags}")).expect(0, &[]).out.parse().unwrap()
}

#[test]
fn any_row_is_found_among_instances_and_told_as_from_files() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    scene.operate("state", "").expect(1, &["it has never run"]);
    let instances = [scene.start("--tasks 4"), scene.start("--tasks 4")];
    await_shares(&instances, &[2, 2]);
    scene.operate("state", "").expect(1, &["no phase has run yet"]);

    let records: Vec<_> =
        (0..12).map(|n| json!({"t": n / 4, "id": n % 8, "x": n})).chain([json!({"t": 5, "id": 0})]).collect();
    records.iter().for_each(|record| scene.send("in", 0, record));
    instances.iter().for_each(|instance| instance.reaches("inphase_frontier_timestamp_seconds", 5.0));
    let state = ask(&scene, "state", "--key id=3");
    let (field, nodes) = (&state["rows"][0]["fields"][0], &state["rows"][0]["nodes"]);
    assert_eq!(
        (&state["phase"], &field["value"], &field["record"]["offset"]),
        (&json!("1970-01-01T00:00:04Z"), &json!(11), &json!(11))
    );
    assert_eq!([&nodes[0]["value"], &nodes[1]["value"]], [&json!(7.5), &json!(true)]);
    assert_eq!(state["alerts"], json!([{"sink": "out", "key": {"id": "3"}, "since": "1970-01-01T00:00:02Z"}]));
    assert_eq!(
        (ask(&scene, "state", "")["firing_alerts"].as_f64(), 4.0),
        (Some(4.0), instances.iter().map(|one| one.metric("inphase_alerts_firing")).sum())
    );

    let dump = |(offset, record): (usize, &Value)| {
        json!({"topic": "in", "partition": 0, "offset": offset, "ts": 0, "key": null, "payload": record.to_string()})
            .to_string()
            + "\n"
    };
    std::fs::write(scene.folder.path().join("dump"), records.iter().enumerate().map(dump).collect::<String>()).unwrap();
    for id in 0..8 {
        let why = |flags: &str| scene.operate("why", &format!("--key id={id} {flags}")).expect(0, &[]).out;
        let of_files = why(&format!("--input {}=dump --at 4", scene.topic("in")));
        assert_eq!(why(""), of_files.replace("dump,", &format!("{},", scene.topic("in"))));
        assert!(of_files.contains(if id < 4 { "is firing" } else { "is not firing" }), "{of_files}");
    }
    scene.operate("why", "--key id=9").expect(1, &["no row matches"]);
    scene.operate("why", "--key ident=9").expect(2, &["no key name `ident`"]);

    let [first, _second] = instances;
    first.stop();
    assert_eq!(ask(&scene, "state", "--key id=3")["alerts"], state["alerts"]);
}

#[test]
fn answers_under_load_are_of_one_phase_and_change_no_output() {
    let scene = Scene::new(plant::TOPOLOGY, &plant::TOPICS);
    let (load, instances) = (Load::new(&scene), [scene.start("--tasks 3"), scene.start("--tasks 3")]);
    load.paced(|| {
        await_shares(&instances, &[1, 2]);
        load.await_progress(&instances, 3);
        let mut never_reads = std::net::TcpStream::connect(instances[0].address()).unwrap();
        never_reads.write_all("GET /api/state HTTP/1.1\r\nHost: localhost\r\n\r\n".repeat(20).as_bytes()).unwrap();
        let mut phases = std::collections::BTreeSet::new();
        for instance in instances.iter().cycle() {
            let ask = || instance.get("/api/state?key=machine=m7");
            let (_, body) = eventually(|| Some(ask()).filter(|(status, _)| *status == 200), || ask().1);
            let state: Value = body.parse().unwrap();
            let value = |name: &str| &state["rows"][0]["nodes"].as_array().unwrap().iter().find(|node| node["name"] == name).unwrap()["value"];
            let phase = state["phase"].as_str().unwrap().to_string();
            // What the API showed had been committed, and is what the sink got for that phase.
            let written = scene.output("plants").into_iter().find(|record| record["time"] == *phase && record["plant"] == "p7");
            assert_eq!(Some(value("mean").clone()), written.map(|record| record["mean"].clone()), "{phase}");
            phases.insert(phase);
            if phases.len() == 5 {
                break;
            }
        }
    });
    instances.into_iter().for_each(|instance| _ = instance.stop());
    load.conclude();
}

#[test]
fn with_a_token_only_metrics_and_health_are_open() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    (0..2).for_each(|t| scene.send("in", 0, &json!({"t": t, "id": 1, "x": 1})));
    let start = || Running::start(scene.command("--tasks 2 --log-format json").env("INPHASE_API_TOKEN", "hunter2"));
    let instances = [start(), start()];
    await_shares(&instances, &[1, 1]);
    instances[0].reaches("inphase_frontier_timestamp_seconds", 1.0);
    for (path, status) in [
        ("/metrics", 200),
        ("/healthz", 200),
        ("/", 401),
        ("/why", 401),
        ("/api/state", 401),
        ("/api/why", 401),
        ("/api/status", 401),
        ("/api/alerts", 401),
    ] {
        assert_eq!(instances[0].get(path).0, status, "{path}");
    }
    for route in ["task", "digest"] {
        assert_eq!(
            call(&format!("http://{}/internal/{route}", instances[0].address()), Some(&json!(0))).unwrap().0,
            401
        );
    }
    scene.operate("state", "").expect(1, &["api_token"]);
    let answer =
        process::finish(scene.operation("state", "--key id=1").env("INPHASE_API_TOKEN", "hunter2")).expect(0, &[]);
    assert!(answer.out.contains("mean = 1"), "{}", answer.out);
    for instance in instances {
        let log = instance.stop().log;
        assert!(
            log.lines().all(|line| line.parse::<Value>().is_ok_and(|line| line["message"].is_string()))
                && !log.contains("hunter2"),
            "{log}"
        );
    }
}

#[test]
fn the_status_names_the_partition_that_holds_time_back() {
    let scene = Scene::new(TOPOLOGY, &[("in", 2)]);
    [(0, 9), (1, 3)].into_iter().for_each(|(partition, t)| scene.send("in", partition, &json!({"t": t, "id": 1})));
    let (instance, topic) = (scene.start(""), scene.topic("in"));
    let named = format!("Time is waiting for partition 1 of `{topic}`, which is fully read");
    eventually(|| instance.get("/api/status").1.contains(&named).then_some(()), || instance.get("/api/status").1);
    let gauge =
        |name: &str, partition| instance.metric(&format!("inphase_partition_{name}{{partition=\"{partition}\""));
    assert_eq!([0, 1].map(|partition| gauge("holds_time", partition)), [0.0, 1.0]);
    assert_eq!([0, 1].map(|partition| gauge("watermark_timestamp_seconds", partition)), [9.0, 3.0]);
}

#[test]
fn files_are_asked_at_any_time() {
    let folder = Folder::new().with("t.toml", TOPOLOGY).with("in.csv", "t,id,x\n0,a,1\n0,b,3\n7,a,5\n");
    let why = |flags: &str| folder.run(&format!("why t.toml --key id=a --input in=in.csv {flags}"));
    assert!(why("--at 6").expect(0, &[]).out.contains("s.x = 1  since 00:00:00Z  ← in.csv:2"));
    assert!(why("").expect(0, &[]).out.contains("out for id=a is firing, since 00:00:07Z"));
    assert!(why("--at 1000").expect(0, &[]).out.starts_with("In the phase of 1970-01-01T00:16:40Z"));
    why("--at -5").expect(1, &["no row matches"]);
}

#[test]
fn a_running_group_tells_of_earlier_phases_as_files_do_even_after_a_correction() {
    let topology = TOPOLOGY
        .replace("grace = \"0s\"\nidle_after = \"never\"\n", "")
        .replace("alert = \"high\"", "alert = \"held(high, 2s)\"");
    for tasks in [1, 3] {
        let scene = Scene::new(&topology, &[("in", 1)]);
        let flags = format!("--tasks {tasks} --snapshot-after 1");
        let mut lines = String::new();
        let mut send = |t: u64, id: u64, x: u64| {
            let record = json!({"t": t, "id": id, "x": x});
            scene.send("in", 0, &record);
            lines += &format!("{record}\n");
        };
        // Each drain ends with a snapshot. The last one corrects the phases of the one before it.
        for round in 0..3 {
            (4 * round..4 * round + 4).for_each(|t| send(t, t % 3, t * 7 % 5));
            if round == 2 {
                send(5, 0, 99);
            }
            scene.drain(&flags);
        }
        std::fs::write(scene.folder.path().join("in.jsonl"), lines).unwrap();
        let instances = [scene.start(&flags), scene.start(&flags)];
        await_shares(&instances, if tasks == 1 { &[0, 1] } else { &[1, 2] });
        fn values(entry: &Value) -> Value {
            let inputs = entry["inputs"].as_array().into_iter().flatten().map(values).collect::<Value>();
            json!([entry["name"], entry["key"], entry["value"], entry["firing_since"], inputs])
        }
        let why = |flags: String| {
            let answer = ask(&scene, "why", &format!("--key id=0 {flags}"));
            (answer["phase"].clone(), values(&answer["rows"][0]))
        };
        let mut firing = 0;
        for at in 0..12 {
            let of_group = why(format!("--at {at}"));
            assert_eq!(of_group, why(format!("--at {at} --input {}=in.jsonl", scene.topic("in"))), "{tasks} tasks");
            firing += usize::from(!of_group.1[3].is_null());
        }
        assert_eq!(firing, 1);
        assert_eq!(ask(&scene, "state", "--key id=0 --at 5")["rows"][0]["fields"][0]["value"], 99);
        scene.operate("why", "--key id=0 --at 2200-01-01").expect(2, &["has not run yet"]);
    }
}

#[test]
fn a_phase_that_corrections_no_longer_reach_is_refused_with_the_oldest_that_is_kept() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    for t in [0, 5, 9] {
        scene.send("in", 0, &json!({"t": t, "id": 1, "x": t}));
        scene.drain("--correct-within 0s");
    }
    let instance = scene.start("--correct-within 0s");
    instance.becomes(200, "running");
    scene.operate("why", "--at 1").expect(2, &["no longer kept; the oldest is that of 1970-01-01T00:00:09Z"]);
}
