//! A group goes on under an edited topology.

use crate::support::plant::{Load, TOPICS, TOPOLOGY};
use crate::support::process::{Folder, await_shares};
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
                assert!(
                    instance.says("kept:").contains("hungry") && instance.says("starting empty:").ends_with("sink new")
                );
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
fn an_edit_that_drops_state_needs_a_flag() {
    let mut scene = Scene::new(ALARM, &[("in", 1)]);
    scene.send("in", 0, &json!({"t": 0, "id": "a", "x": 9}));
    scene.drain("");
    let edited = ALARM.replace("1h", "2h");
    let checked =
        Folder::new().with("old.toml", ALARM).with("new.toml", &edited).run("check new.toml --against old.toml");
    assert_eq!(
        checked.expect(0, &[]).out,
        "new.toml: ok\n  kept: source s, total\n  changed: peak, sink alerts\n  \
         drops the state of peak: `moving_max` over 1h\n  so `run` needs --drop-state\n"
    );

    scene.set_topology(&edited);
    let before = scene.kafka.ranges(&scene.topic("state"));
    scene.start("--drain").finish().expect(2, &["peak: `moving_max` over 1h", "--drop-state"]);
    assert_eq!(scene.kafka.ranges(&scene.topic("state")), before);
    scene.send("in", 0, &json!({"t": 1, "id": "a", "x": 7}));
    scene.drain("--drop-state").expect(0, &["kept: source s, total"]);

    // To tune when phases close is no edit at all.
    scene.set_topology(&edited.replace("grace = \"0s\"", "grace = \"5s\" # tuned\nidle_after = \"1m\""));
    scene.send("in", 0, &json!({"t": 2, "id": "a", "x": 1}));
    assert!(!scene.drain("").log.contains("differs"));
    let alerts: Vec<_> =
        scene.output("alerts").iter().map(|alert| format!("{} {}", alert["status"], alert["total"])).collect();
    assert_eq!(alerts, ["\"firing\" 9", "\"resolved\" 17"]);
}
