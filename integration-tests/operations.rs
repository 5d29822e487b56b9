//! `rescale` and `reset`, and state that cannot be used.

use crate::support::eventually;
use crate::support::plant::{Load, TOPICS, TOPOLOGY};
use crate::support::process::{self, Running};
use crate::support::scene::Scene;
use rdkafka::Message;
use rdkafka::producer::BaseRecord;
use serde_json::json;
use std::time::Duration;

const TALLY: &str = r#"
name = "tally"
phase = "1s"

[sources.s]
topic = "in"
key = ["id"]
time = "t"
grace = "0s"
fields = { note = "text" }

[sinks.out]
topic = "out"
fields = { keys = "count(s.note) by ()" }
"#;

fn send(scene: &Scene, t: i64, ids: std::ops::Range<i64>, note: &str) {
    for id in ids {
        let payload = json!({"t": t, "id": id, "note": note}).to_string();
        scene.writer.send(BaseRecord::to(&scene.topic("in")).payload(payload.as_bytes()));
    }
    scene.writer.flush();
}

fn keys(scene: &Scene) -> Vec<i64> {
    scene.output("out").iter().map(|record| record["keys"].as_i64().unwrap()).collect()
}

fn internal_topics(scene: &Scene) -> Vec<String> {
    let mut names: Vec<_> = scene
        .kafka
        .topics()
        .iter()
        .filter_map(|topic| Some(topic.strip_prefix(&scene.topic(""))?.to_string()))
        .collect();
    names.retain(|name| name == "state" || name.starts_with("exchange"));
    names.sort();
    names
}

#[test]
fn rescaling_up_and_down_keeps_all_state() {
    let scene = Scene::new(TOPOLOGY, &TOPICS);
    scene.operate("rescale", "--tasks 2").expect(2, &["has no state"]);
    let load = Load::new(&scene);
    load.paced(|| {
        for (tasks, next) in [(1, 5), (5, 2), (2, 1)] {
            let instances = [scene.start("--threads 1"), scene.start("--threads 1")];
            process::await_shares(&instances, &[tasks / 2, tasks.div_ceil(2)]);
            load.await_progress(&instances, tasks);
            scene.operate("rescale", &format!("--tasks {next}")).expect(1, &["is running, with 2 members"]);
            instances.into_iter().for_each(|instance| _ = instance.stop());
            scene
                .operate("rescale", &format!("--tasks {next}"))
                .expect(0, &[&format!("is now {next}, where it was {tasks}")]);
        }
    });
    assert_eq!(internal_topics(&scene), ["state"]);
    load.conclude();
}

#[test]
fn a_rescale_that_is_killed_leaves_the_group_as_it_was() {
    let scene = Scene::new(TALLY, &[("in", 1)]);
    send(&scene, 0, 0..4000, &"x".repeat(20_000));
    scene.drain("");
    let tail = scene.kafka.follow(&scene.topic("state"), "read_uncommitted");
    let impatient = "--tasks 3 -X session.timeout.ms=2000 -X transaction.timeout.ms=5000";
    let rescale = Running::start(&mut scene.operation("rescale", impatient));
    eventually(|| tail.poll(Duration::from_secs(1))?.ok().map(drop), || rescale.log());
    assert!(!rescale.kill().contains("moved the state"));

    send(&scene, 1, 4000..4001, "");
    assert!(!scene.drain("").log.contains("task 1"));
    scene.operate("rescale", "--tasks 3").expect(0, &["is now 3"]);
    scene.operate("rescale", "--tasks 3").expect(0, &["is 3, as it was"]);
    send(&scene, 2, 3990..4002, "");
    scene.drain("").expect(0, &["task 2 restored"]);
    assert_eq!(keys(&scene), [4000, 4001, 4002]);
}

#[test]
fn moved_offsets_are_noticed_and_reset_starts_afresh() {
    let scene = Scene::new(TALLY, &[("in", 1)]);
    send(&scene, 0, 0..3, "");
    scene.drain("--tasks 2");
    let topic = scene.topic("in");
    scene.kafka.group_tool(&format!("--reset-offsets --group {} --topic {topic} --to-earliest --execute", scene.group));
    let instance = scene.start("");
    let warning = instance.says("offsets were moved");
    assert!(warning.contains(&format!("partition 0 of `{topic}` from 3 to 0")) && warning.contains("inphase reset"));
    scene.operate("reset", "--yes").expect(1, &["is running"]);
    instance.stop();

    let answer = |text: &str| {
        let path = scene.folder.path().join("answer");
        std::fs::write(&path, text).unwrap();
        process::finish(scene.operation("reset", "").stdin(std::fs::File::open(path).unwrap()))
    };
    answer("").expect(2, &["--yes"]);
    answer("y\n").expect(2, &["nothing was deleted"]);
    assert_eq!(internal_topics(&scene), ["exchange-2", "state"]);
    answer(&format!("{}\n", scene.group)).expect(0, &["next start is a first start"]);
    assert!(internal_topics(&scene).is_empty());
    scene.drain("--tasks 2").expect(0, &["first start"]);

    // A reset that is interrupted after its first step leaves only the state topic deleted.
    scene.kafka.delete(&scene.topic("state"));
    eventually(|| (internal_topics(&scene) == ["exchange-2"]).then_some(()), || "the deletion".into());
    assert!(!scene.drain("--tasks 2").expect(0, &["first start"]).log.contains("moved"));
    assert_eq!(keys(&scene), [3, 3, 3]);
}

#[test]
fn state_that_is_damaged_or_newer_is_refused_and_left_as_it_is() {
    const VERSION_AT: usize = 5;
    const BODY_AT: usize = 12;
    for (task, place, complaint) in [
        (0, 0, "a record that inphase did not write"),
        (1, VERSION_AT, "a record of format 3, where this release reads up to format 2"),
        (1, BODY_AT, "a record whose checksum does not match"),
    ] {
        let scene = Scene::new(TALLY, &[("in", 1)]);
        scene.drain("--tasks 2");
        let state = scene.topic("state");
        let mut record = scene.kafka.committed(&state)[0].payload().unwrap().to_vec();
        record[place] += 1;
        scene.writer.send(BaseRecord::to(&state).partition(task).payload(&record[..]));
        scene.writer.flush();

        let before = scene.kafka.ranges(&state)[task as usize];
        let phrases = [
            &format!("partition {task} of `{state}`"),
            complaint,
            &format!("at offset {}", before.1 - 1),
            "left as it is",
        ];
        scene.start("--drain").finish().expect(1, &phrases);
        scene.operate("rescale", "--tasks 3").expect(1, &phrases);
        assert_eq!(scene.kafka.ranges(&state)[task as usize], before);
    }
}
