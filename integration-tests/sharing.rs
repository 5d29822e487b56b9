//! Several instances share a group's tasks.

use crate::support::eventually;
use crate::support::plant::{Load, TOPICS, TOPOLOGY};
use crate::support::process::{await_shares, logs};
use crate::support::scene::Scene;
use rdkafka::producer::BaseRecord;
use serde_json::json;

const COUNTER: &str = r#"
name = "counter"
phase = "1s"

[sources.s]
topic = "in"
key = ["id"]
time = "t"
grace = "0s"
idle_after = "never"

[sinks.out]
topic = "out"
fields = { records = "sum(count(s, 1d)) by ()" }
"#;

fn counts(scene: &Scene) -> Vec<i64> {
    scene.output("out").iter().map(|record| record["records"].as_i64().unwrap()).collect()
}

#[test]
fn a_task_that_stays_put_keeps_running_under_either_protocol() {
    for protocol in ["classic", "consumer"] {
        let scene = Scene::new(TOPOLOGY, &TOPICS);
        let (load, flags) = (Load::new(&scene), format!("--tasks 4 -X group.protocol={protocol}"));
        load.paced(|| {
            let mut instances = vec![scene.start(&flags)];
            load.await_progress(&instances, 4);
            instances.push(scene.start(&flags));
            await_shares(&instances, &[2, 2]);
            load.await_progress(&instances, 4);
            let log = instances[0].log();
            assert!(log.matches("gave up task").count() == 2 && !log.contains("restored from"), "{log}");

            instances.pop().unwrap().stop();
            load.await_progress(&instances, 4);
            let log = instances.pop().unwrap().stop().log;
            assert_eq!(log.matches("restored from").count(), 2, "{log}");
        });
        load.conclude();
    }
}

#[test]
fn under_the_consumer_protocol_an_instance_waits_for_its_id() {
    let (scene, flags) = (Scene::new(COUNTER, &[("in", 1)]), "--instance-id a -X group.protocol=consumer");
    let first = scene.start(flags);
    first.reaches("inphase_tasks", 1.0);
    let second = scene.start(flags);
    second.says("has the same --instance-id; waiting");
    first.stop();
    second.reaches("inphase_tasks", 1.0);
    second.stop();
}

#[test]
fn an_instance_without_a_task_stands_by_and_kafkas_tool_shows_lag() {
    let scene = Scene::new(COUNTER, &[("in", 2)]);
    scene.send("in", 1, &json!({"t": 1, "id": "a"}));
    let mut instances = vec![scene.start("--tasks 2"), scene.start("--tasks 2")];
    await_shares(&instances, &[1, 1]);
    instances.push(scene.start("--tasks 3"));
    instances[2].says("--tasks 3 has no effect");
    let standby = || instances.iter().find(|instance| instance.get("/readyz") == (200, "standby\n".into()));
    assert!(eventually(standby, || logs(&instances)).says("standing by").contains("inphase rescale --tasks"));

    let lag = || {
        let table = scene.kafka.group_tool(&format!("--describe --group {}", scene.group));
        let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let mut rows: Vec<_> =
            rows.filter(|row| row.get(1) == Some(&&*scene.topic("in"))).map(|row| row[2..6].join(" ")).collect();
        rows.sort();
        rows
    };
    // Partition, offset, end and lag.
    assert_eq!(lag(), ["0 0 0 0", "1 1 1 0"]);
    instances.into_iter().for_each(|instance| _ = instance.stop());
    (2..5).for_each(|t| scene.send("in", 1, &json!({"t": t, "id": "a"})));
    assert_eq!(lag(), ["0 0 0 0", "1 1 4 3"]);
}

#[test]
fn instances_drain_together_and_leave_the_exchange_empty() {
    let scene = Scene::new(TOPOLOGY, &TOPICS);
    let load = Load::new(&scene);
    load.send(300_000);
    load.flush();
    let instances = [(); 3].map(|()| scene.start("--tasks 6 --drain --threads 1 --correct-within 0s"));
    let logs = instances.map(|instance| instance.finish().expect(0, &["drained"]).log);
    assert!(logs.iter().filter(|log| !log.contains("having read 0 records")).count() > 1, "{logs:?}");
    assert!(scene.assert_output_equals_replay(&crate::support::plant::KEY_NAMES)["alerts"] > 1000);

    // But for the last few messages, which say only that their senders are done.
    let left = scene.kafka.committed(&scene.topic("exchange-6"));
    assert!(
        left.iter().all(|message| rdkafka::Message::payload(message).unwrap().len() < 2000),
        "{} are left",
        left.len()
    );
    assert!(scene.kafka.ranges(&scene.topic("state")).iter().all(|&(first, _)| first > 0));
}

#[test]
fn a_backfill_with_one_partition_100_times_denser_has_nothing_late() {
    let scene = Scene::new(&COUNTER.replace("idle_after = \"never\"", "late = \"dead-letter\""), &[("in", 4)]);
    let (writer, topic) = (scene.kafka.writer(&[]), scene.topic("in"));
    for n in 0..1_000_000 {
        let payload = json!({"t": 1_700_000_000_000_i64 + n, "id": n % 1000}).to_string();
        for partition in 0..if n % 100 == 0 { 4 } else { 1 } {
            writer.send(BaseRecord::to(&topic).partition(partition).payload(payload.as_bytes()));
        }
    }
    writer.flush();
    let instances = [scene.start("--tasks 4 --threads 1"), scene.start("--tasks 4 --threads 1")];
    scene.await_output("out", 1000, &instances[0]);
    assert_eq!(counts(&scene), (1..=1000).map(|phase| phase * 1030).collect::<Vec<_>>());
    assert!(instances.iter().all(|instance| instance.metric("inphase_late_records_total") == 0.0));
}

#[test]
fn time_runs_on_when_the_whole_group_is_idle() {
    let silent = "[sinks.silent]\ntopic = \"silent\"\nalert = \"silent(s, 2s)\"";
    let scene = Scene::new(&format!("{}{silent}", COUNTER.replace("never", "500ms")), &[("in", 2)]);
    scene.send("in", 0, &json!({"t": 10, "id": "a"}));
    let instance = scene.start("--tasks 3");
    assert_eq!(
        scene.await_output("silent", 1, &instance),
        [json!({"time": "1970-01-01T00:00:12Z", "id": "a", "status": "firing"})]
    );
}

#[test]
fn added_partitions_are_read_and_a_topic_made_again_is_named() {
    let scene = Scene::new(COUNTER, &[("in", 1)]);
    let send = |scene: &Scene, partitions: i32, times: std::ops::Range<i64>| {
        let writer = scene.kafka.writer(&[]);
        for (t, partition) in times.flat_map(|t| (0..partitions).map(move |partition| (t, partition))) {
            let payload = json!({"t": t, "id": partition}).to_string();
            writer.send(BaseRecord::to(&scene.topic("in")).partition(partition).payload(payload.as_bytes()));
        }
        writer.flush();
    };
    send(&scene, 1, 0..2);
    let instance = scene.start("--tasks 3");
    scene.await_output("out", 1, &instance);
    scene.kafka.grow(&scene.topic("in"), 4);
    eventually(|| (instance.log().matches("have changed").count() == 3).then_some(()), || instance.log());
    eventually(
        || {
            (scene.kafka.group_tool(&format!("--describe --group {}", scene.group)).matches(&scene.topic("in")).count()
                == 4)
                .then_some(())
        },
        || instance.log(),
    );
    send(&scene, 4, 2..4);
    scene.await_output("out", 3, &instance);
    assert_eq!(counts(&scene), [1, 2, 6]);

    scene.kafka.delete(&scene.topic("in"));
    scene.kafka.create(&scene.topic("in"), 4, &[]);
    send(&scene, 4, 4..12);
    instance.finish().expect(1, &[&format!("the topic `{}` was deleted and made again", scene.topic("in"))]);
    scene.drain("--skip-lost");
    assert_eq!(counts(&scene), [1, 2, 6, 10, 14, 18, 22, 26, 30, 34, 38, 42]);
}

#[test]
fn a_clean_stop_leaves_the_group_even_for_a_standby_or_under_an_instance_id() {
    for ids in [["", ""], ["--instance-id a", "--instance-id b"]] {
        let scene = Scene::new(COUNTER, &[("in", 1)]);
        let start = |id| scene.start(&format!("{id} -X session.timeout.ms=200000"));
        let owner = start(ids[0]);
        owner.reaches("inphase_tasks", 1.0);
        let standby = start(ids[1]);
        standby.says("standing by");
        standby.stop();
        owner.stop();
        scene.operate("rescale", "--tasks 2").expect(0, &["is now 2"]);
    }
}
