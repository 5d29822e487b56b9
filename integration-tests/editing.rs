//! A group goes on under an edited topology.

use crate::support::counter;
use crate::support::plant::{Load, TOPICS, TOPOLOGY};
use crate::support::process::{Folder, await_shares};
use crate::support::registry::apicurio;
use crate::support::scene::Scene;
use serde_json::json;

const ALARM: &str = r#"
name = "alarm"
phase = "1s"

[sources.s]
topic = "in"
key = ["id"]
time = "t"
grace = "0s"
fields = { x = "number" }

[nodes]
total = "sum(s.x, 1d)"
peak = "moving_max(s.x, 1h)"

[sinks.alerts]
topic = "alerts"
alert = "s.x > 5"
fields = ["total", "peak"]
"#;

#[test]
fn a_rolling_update_waits_for_the_old_instances_and_keeps_all_state() {
    for tasks in [1, 4] {
        let mut scene = Scene::new(TOPOLOGY, &TOPICS);
        let edited = format!(
            "{TOPOLOGY}\n[sinks.new]\ntopic = \"new\"\nfields = {{ n = \"count(moving_max(temp, 5s)) by (machine)\" }}"
        );
        let (load, flags) = (Load::new(&scene), format!("--tasks {tasks} --threads 1"));
        load.paced(|| {
            let mut old = vec![scene.start(&flags), scene.start(&flags)];
            load.await_progress(&old, tasks);
            scene.write_topology(&edited);
            let new = [scene.start(&flags), scene.start(&flags)];
            for instance in &new {
                instance.says("waiting outside the group");
                assert!(instance.says("kept:").contains("hungry") && instance.says("new:").ends_with("sink new"));
            }
            old.pop().unwrap().stop();
            load.await_progress(&old, tasks);
            new.iter().for_each(|instance| instance.becomes(200, "waiting"));

            // The last one does not even stop cleanly, so messages are on their way.
            old.pop().unwrap().kill();
            await_shares(&new, &[tasks / 2, tasks.div_ceil(2)]);
            load.await_progress(&new, tasks);
            for log in new.map(|instance| instance.stop().log) {
                assert!(!log.contains("has kept this one from changing its layout"), "{log}");
            }
        });
        scene.drain("");
        assert_eq!(scene.output("new").len(), 1000);
        scene.set_topology(TOPOLOGY);
        assert!(scene.assert_output_equals_replay(&crate::support::plant::KEY_NAMES)["alerts"] > 100);
    }
}

#[test]
fn check_says_what_an_edit_keeps_drops_and_reads() {
    let mut scene = Scene::new(ALARM, &[("in", 1)]);
    scene.send("in", 0, &json!({"t": 0, "id": "a", "x": 9}));
    scene.drain("");
    let edited = ALARM.replace("1h", "2h");
    let checked =
        Folder::new().with("old.toml", ALARM).with("new.toml", &edited).run("check new.toml --against old.toml");
    assert_eq!(
        checked.expect(0, &[]).out,
        "new.toml: ok\n  kept: source s, total\n  changed: peak, sink alerts\n  \
         reads source s from its beginning\n  drops the state of peak: `moving_max` over 1h\n  \
         `run` needs --drop-state if the topics have lost the records which that state was built from\n"
    );

    scene.set_topology(&edited);
    scene.send("in", 0, &json!({"t": 1, "id": "a", "x": 7}));
    scene.drain("").expect(0, &["kept: source s, total"]);

    // To tune when phases close is no edit at all.
    scene.set_topology(&edited.replace("grace = \"0s\"", "grace = \"5s\" # tuned\nidle_after = \"1m\""));
    scene.send("in", 0, &json!({"t": 2, "id": "a", "x": 1}));
    assert!(!scene.drain("").log.contains("differs"));
    let alerts: Vec<_> =
        scene.output("alerts").iter().map(|alert| format!("{} {}", alert["status"], alert["total"])).collect();
    assert_eq!(alerts, ["\"firing\" 9", "\"resolved\" 17"]);
}

#[test]
fn a_copy_that_writes_to_another_topic_does_not_take_the_group_over() {
    let mut scene = Scene::new(counter::TOPOLOGY, &[("in", 1)]);
    counter::send(&scene, 0, 0..2);
    scene.drain("");
    let staging = counter::TOPOLOGY.replace("topic = \"out\"", "topic = \"staging\"");
    let folder = Folder::new().with("old.toml", counter::TOPOLOGY).with("new.toml", &staging);
    let checked = folder.run("check new.toml --against old.toml").expect(0, &[]).out;
    assert!(checked.ends_with("so `run` needs --leave-topic out\n"), "{checked}");

    scene.set_topology(&staging);
    let flag = format!("--leave-topic {}", scene.topic("out"));
    let before = scene.kafka.ranges(&scene.topic("state"));
    scene.start("--drop-state --leave-topic another").finish().expect(2, &[&flag, "--group"]);
    scene.operate("rescale", "--tasks 2").expect(2, &[&flag]);
    assert_eq!(scene.kafka.ranges(&scene.topic("state")), before);
    assert!(!scene.kafka.topics().contains(&scene.topic("staging")));

    counter::send(&scene, 0, 2..3);
    scene.drain(&flag);
    assert_eq!(counter::counts(&scene), [1, 2]);
    assert_eq!(scene.output("staging")[0]["records"], 3);
}

#[test]
fn an_instance_whose_group_an_edit_took_over_says_so_and_undoes_nothing() {
    let mut scene = Scene::new(counter::TOPOLOGY, &[("in", 1)]);
    let old = scene.start("-X session.timeout.ms=2000 -X transaction.timeout.ms=3000");
    counter::send(&scene, 0, 0..2);
    scene.await_output("out", 1, &old);
    old.signal("STOP");
    scene.set_topology(&format!("{}[sinks.new]\ntopic = \"new\"\nalert = \"count(s, 1d) > 1\"", counter::TOPOLOGY));
    scene.drain("").expect(0, &["moved the state"]);
    old.signal("CONT");
    old.finish().expect(1, &["was taken over by an instance with another topology", "sink new"]);
    assert!(!scene.drain("").log.contains("differs"));
    assert_eq!(counter::counts(&scene), [1, 2]);
}

#[test]
fn an_edit_whose_schema_or_topic_is_refused_drops_nothing() {
    let avro = format!("{}format = 'avro'\n", counter::TOPOLOGY);
    let mut scene = Scene::new(&avro, &[("in", 1)]);
    let flags = format!("--drop-state --schema-registry {}", apicurio());
    counter::send(&scene, 0, 0..2);
    scene.drain(&flags);
    let subject = format!("{}-value", scene.topic("out"));
    let config = ureq::put(format!("{}/config/{subject}", apicurio())).content_type("application/json");
    config.send(r#"{"compatibility": "BACKWARD"}"#).unwrap();
    scene.kafka.create(&scene.topic("table"), 1, &[("cleanup.policy", "compact")]);

    let before = scene.kafka.ranges(&scene.topic("state"));
    let shorter = avro.replace("1d", "1h");
    for (edit, refusal) in [
        (shorter.replace("1h)", "1h) > 0"), format!("refused the schema for `{subject}`: HTTP 409")),
        (format!("{shorter}[sinks.new]\ntopic = \"table\"\nalert = 'arrived(s)'"), "is compacted".into()),
    ] {
        scene.set_topology(&edit);
        scene.start(&flags).finish().expect(1, &[&refusal, "the edit was not made"]);
        scene.operate("rescale", &format!("--tasks 2 {flags}")).expect(1, &[&refusal]);
        assert_eq!(scene.kafka.ranges(&scene.topic("state")), before);
    }
    scene.set_topology(&avro);
    counter::send(&scene, 0, 2..3);
    assert!(!scene.drain(&flags).log.contains("differs"));
    assert_eq!(scene.kafka.committed(&scene.topic("out")).len(), 3);
}

#[test]
fn an_edit_that_reads_a_missing_topic_is_not_ready_until_it_exists() {
    let mut scene = Scene::new(counter::TOPOLOGY, &[("in", 1)]);
    let old = scene.start("");
    old.becomes(200, "running");
    scene.set_topology(&format!("{}[sources.more]\ntopic = \"typo\"\nkey = []\n", counter::TOPOLOGY));
    let edited = scene.start("");
    edited.says(&scene.topic("typo"));
    assert_eq!(edited.get("/readyz").0, 503);
    scene.kafka.create(&scene.topic("typo"), 1, &[]);
    edited.becomes(200, "waiting");
}

#[test]
fn an_edit_can_leave_a_topic_that_can_no_longer_be_written() {
    let mut scene = Scene::new(counter::TOPOLOGY, &[("in", 1)]);
    counter::send(&scene, 0, 0..2);
    scene.drain("");
    scene.kafka.set(&scene.topic("out"), "cleanup.policy", "compact");
    scene.start("--drain").finish().expect(1, &["is compacted"]);

    scene.set_topology(&counter::TOPOLOGY.replace("topic = \"out\"", "topic = \"plain\""));
    counter::send(&scene, 0, 2..3);
    scene.drain(&format!("--leave-topic {}", scene.topic("out")));
    assert_eq!(scene.output("plain")[0]["records"], 3);
}

#[test]
fn an_edit_that_removes_the_last_sink_counts_its_resolved_alerts_for_no_other() {
    let source = "name = 'e'\nphase = '1s'\n[sources.s]\ntopic = \"in\"\nkey = ['id']\ntime = 't'\n";
    let kept = format!("{source}[sinks.a]\ntopic = \"out\"\nalert = 'count(s, 1h) > 9'\n");
    let scene = Scene::new(&format!("{kept}[sinks.z]\ntopic = \"out\"\nalert = 'count(s, 1h) > 0'"), &[("in", 1)]);
    scene.send("in", 0, &json!({"t": 0, "id": 1}));
    scene.drain("");
    scene.write_topology(&kept);
    let instance = scene.start("");
    instance.becomes(200, "running");
    assert_eq!(scene.await_output("out", 2, &instance)[1]["status"], "resolved");
    assert_eq!(instance.metric("inphase_sink_records_total"), 0.0);
    instance.stop();
}
