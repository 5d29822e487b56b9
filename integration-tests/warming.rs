//! An edit gets the state that it would have had, from the source topics, and leaves no alert firing for good.

use crate::support::live::{CORRECTIONS, Live, clock, firing, topology};
use crate::support::scene::Scene;
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

fn send_all(scene: &Scene, topic: &str, records: impl Iterator<Item = Value>) {
    let topic = scene.topic(topic);
    for record in records {
        scene.writer.send(BaseRecord::to(&topic).partition(0).payload(record.to_string().as_bytes()));
    }
    scene.writer.flush();
}

fn alerts(scene: &Scene) -> Vec<String> {
    let brief = |record: &Value| format!("{} {}", record["id"], record["status"]).replace('"', "");
    scene.output("out").iter().map(brief).collect()
}

#[test]
fn a_new_column_of_a_table_has_its_value_in_every_row() {
    let with = |sink: &str, fields: &str| {
        format!(
            "{}[sources.limits]\ntopic = \"limits\"\nkey = ['id']\ntime = 't'\ntable = true\nfields = {{ {fields} }}",
            topology(sink)
        )
    };
    let mut scene = Scene::new(&with("alert = 's.x > limits.high'", "high = 'number'"), &[("in", 1), ("limits", 1)]);
    scene.send("limits", 0, &json!({"t": 0, "id": "a", "high": 100, "low": 5}));
    scene.send("in", 0, &json!({"t": 10, "id": "a", "x": 50}));
    scene.drain("");
    scene.set_topology(&with("alert = 's.x > limits.high or s.x < limits.low'", "high = 'number', low = 'number'"));
    scene.send("in", 0, &json!({"t": 11, "id": "a", "x": 1}));
    let log = scene.drain("").log;
    assert!(log.contains("reads source limits from its beginning") && !log.contains("of source s"), "{log}");
    assert_eq!(alerts(&scene), ["a firing"]);
}

#[test]
fn a_new_sources_day_of_history_is_no_burst() {
    let mut scene = Scene::new(&topology("alert = 's.x > 5'"), &[("in", 1), ("logins", 1)]);
    send_all(&scene, "logins", (0..1440).map(|minute| json!({"t": 60 * minute, "id": "a"})));
    scene.send("in", 0, &json!({"t": 86_400, "id": "a", "x": 0}));
    scene.drain("");
    let more = "[sources.logins]\ntopic = \"logins\"\nkey = ['id']\ntime = 't'\n\
                [sinks.n]\ntopic = \"n\"\nfields = { n = 'count(logins, 1h)' }";
    scene.set_topology(&format!("{}{more}", topology("alert = 's.x > 5 or count(logins, 1m) > 10'")));
    scene.send("in", 0, &json!({"t": 86_401, "id": "a", "x": 0}));
    assert!(!scene.drain("--tasks 2").log.contains("came late"));
    assert_eq!((alerts(&scene).len(), &scene.output("n")[0]["n"]), (0, &json!(59)));
}

#[test]
fn to_add_forget_after_keeps_the_alerts_that_fire_and_those_that_will() {
    let text = topology("alert = 'silent(s, 100s)'");
    let mut scene = Scene::new(&text, &[("in", 1)]);
    send_all(&scene, "in", (0..17).map(|id| json!({"t": 10 * id, "id": id})));
    scene.send("in", 0, &json!({"t": 175, "id": "clock"}));
    scene.drain("--tasks 2");
    assert_eq!(firing(&scene.output("out")), 8);
    scene.set_topology(&text.replace("[sinks.out]", "forget_after = '1d'\n[sinks.out]"));
    scene.send("in", 0, &json!({"t": 270, "id": "clock"}));
    scene.drain("");
    assert_eq!(scene.assert_output_equals_replay(&["id"])["out"], 17);
}

#[test]
fn a_rolling_edit_of_a_threshold_writes_only_what_it_changes() {
    let held = |threshold: i64| topology(&format!("alert = 'held(s.x > {threshold}, 3s)'"));
    let mut live = Live::start(&held(5), &[("in", 2)], "--tasks 2");
    for (x, partition) in [(1, 0), (6, 1), (9, 0)] {
        let ids: Vec<_> = (0..100).map(|number| format!("{x}-{number}")).collect();
        live.stream(("in", partition), &ids, 0..600, |time| (time, x));
    }
    let play_until = |live: &mut Live, is_done: &dyn Fn(&Live) -> bool| {
        while !is_done(live) {
            assert!(clock() < live.start + 200.0, "{}", live.instance.log());
            live.play_to(clock() - live.start + 0.5);
        }
    };
    play_until(&mut live, &|live| live.scene.output("out").len() >= 200);

    live.scene.set_topology(&held(7));
    let edited = live.scene.start("--threads 1");
    play_until(&mut live, &|_| edited.get("/readyz") == (200, "waiting\n".into()));
    let corrections = live.instance.metric(CORRECTIONS);
    std::mem::replace(&mut live.instance, edited).stop();
    let handed_over_at = clock() - live.start;
    play_until(&mut live, &|live| live.frontier() > handed_over_at + 5.0);

    let written = alerts(&live.scene);
    assert_eq!((written.len(), corrections), (300, 0.0), "{}", live.instance.log());
    assert!(written[200..].iter().all(|alert| alert.starts_with("6-") && alert.ends_with("resolved")));
}

#[test]
fn state_may_be_dropped_without_a_flag_while_its_history_is_there() {
    let over = |window: &str| topology(&format!("fields = {{ n = 'count(s, {window})' }}"));
    let mut scene = Scene::new(&over("100s"), &[("in", 1)]);
    send_all(&scene, "in", (0..1000).map(|time| json!({"t": time, "id": "a"})));
    scene.drain("");
    let mut sent = 1000;
    let mut count_after = |scene: &mut Scene, window: &str, flags: &str| {
        scene.set_topology(&over(window));
        scene.send("in", 0, &json!({"t": sent, "id": "a"}));
        sent += 1;
        // Otherwise the group's journal would have what the topic lacks.
        scene.drain(&format!("{flags} --correct-within 0s"));
        scene.output("out").last().unwrap()["n"].as_i64().unwrap()
    };
    scene.kafka.delete_before(&scene.topic("in"), 0, 500);
    assert_eq!(count_after(&mut scene, "300s", ""), 300);

    scene.kafka.delete_before(&scene.topic("in"), 0, 900);
    scene.set_topology(&over("400s"));
    let before = scene.kafka.ranges(&scene.topic("state"));
    scene.start("--drain").finish().expect(2, &["`count` over 5m", &scene.topic("in"), "--drop-state"]);
    assert_eq!(scene.kafka.ranges(&scene.topic("state")), before);
    assert_eq!(count_after(&mut scene, "400s", "--drop-state"), 102);
}

#[test]
fn warm_from_bounds_what_is_read() {
    let mut scene = Scene::new(&topology("fields = ['s.x']"), &[("in", 1)]);
    let topic = scene.topic("in");
    let send = |scene: &Scene, minute: i64| {
        let payload = json!({"t": 60 * minute, "id": "a", "x": 1}).to_string();
        scene.writer.send(BaseRecord::to(&topic).payload(payload.as_bytes()).timestamp(60_000 * minute));
        scene.writer.flush();
    };
    (1..100).for_each(|minute| send(&scene, minute));
    scene.drain("");
    scene.set_topology(&topology("fields = { n = 'count(s, 1d)' }"));
    send(&scene, 100);
    assert!(scene.drain("--warm-from 1970-01-01T01:30:00Z").log.contains("--warm-from leaves out"));
    assert_eq!(scene.output("out").last().unwrap()["n"], 11);
}

#[test]
fn the_alerts_of_a_sink_that_is_renamed_or_of_a_group_that_is_reset_are_resolved() {
    let text = topology("alert = 's.x > 5'");
    let mut scene = Scene::new(&text, &[("in", 1)]);
    send_all(&scene, "in", [("a", 9), ("b", 0)].into_iter().map(|(id, x)| json!({"t": 0, "id": id, "x": x})));
    scene.drain("--tasks 2");
    scene.set_topology(&text.replace("sinks.out", "sinks.hot"));
    scene.send("in", 0, &json!({"t": 1, "id": "b", "x": 0}));
    scene.drain("");
    assert_eq!(alerts(&scene), ["a firing", "a resolved", "a firing"]);
    scene.operate("reset", "--yes").expect(0, &["has no state"]);
    assert_eq!(alerts(&scene), ["a firing", "a resolved", "a firing", "a resolved"]);
}

#[test]
fn the_rest_of_a_drains_last_phase_counts_at_its_own_time_after_an_edit_and_a_rescale() {
    let text = topology("alert = 's.x > 5'").replace("'1s'", "'1h'");
    let mut scene = Scene::new(&text, &[("in", 1)]);
    scene.send("in", 0, &json!({"t": 0, "id": "a", "x": 0, "y": 0}));
    scene.drain("");
    let wider = text.replace("x = 'number'", "x = 'number', y = 'number'");
    scene.set_topology(&format!("{wider}[sinks.n]\ntopic = \"n\"\nfields = {{ n = 'sum(s.y, 1d)' }}"));
    scene.operate("rescale", "--tasks 3").expect(0, &[]);
    send_all(&scene, "in", [(60, 9), (3700, 0)].into_iter().map(|(t, x)| json!({"t": t, "id": "a", "x": x, "y": 1})));
    assert!(!scene.drain("").log.contains("came late"));
    assert_eq!(alerts(&scene), ["a firing", "a resolved"]);
    assert_eq!(scene.output("n").last().unwrap()["n"], 2);
}

#[test]
fn state_is_kept_whole_if_a_source_that_is_read_again_has_lost_its_last_records() {
    let text = topology("fields = { n = 'count(s, 1d)' }");
    let mut scene = Scene::new(&text, &[("in", 1)]);
    send_all(&scene, "in", (0..10).map(|time| json!({"t": time, "id": "a"})));
    scene.drain("");
    scene.kafka.delete_before(&scene.topic("in"), 0, 8);
    scene.set_topology(&text.replace("x = 'number'", "x = 'number', y = 'number'"));
    scene.send("in", 0, &json!({"t": 10, "id": "a"}));
    assert!(scene.drain("").log.contains("no longer has all the records"));
    assert_eq!(scene.output("out").last().unwrap()["n"], 11);
}
