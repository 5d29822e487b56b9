//! A source with several topics.

use crate::support::eventually;
use crate::support::live::clock;
use crate::support::scene::Scene;
use serde_json::json;

fn topology(topics: &str) -> String {
    let source = format!(
        "[sources.s]\n{topics}\nkey = ['id']\ntime = 't'\nfields = {{ from = {{ type = 'text', path = '$topic' }} }}"
    );
    format!(
        "name = 'p'\nphase = '1s'\n{source}\n[sinks.out]\ntopic = \"out\"\nfields = {{ from = 's.from', n = 'count(s, 1d)' }}\n"
    )
}

#[test]
fn topics_that_match_come_and_go_and_the_jobs_own_are_never_read() {
    for tasks in [1, 3] {
        let mut scene = Scene::new("", &[]);
        scene.set_topology(&topology(&format!("topic_pattern = '{}.*'", scene.topic(""))));
        let instance = scene.start(&format!("--tasks {tasks}"));
        instance.says("no topic that this user may see matches");
        instance.becomes(200, "running");
        let mut count = 0;
        let mut send_and_await = |topic: &str, is_new: bool| {
            if is_new {
                scene.kafka.create(&scene.topic(topic), 2, &[]);
            }
            scene.send(topic, 1, &json!({"t": clock(), "id": "a"}));
            count += 1;
            let is_counted = || scene.output("out").pop().filter(|last| last["n"] == count);
            assert_eq!(eventually(is_counted, || instance.log())["from"], scene.topic(topic));
        };
        send_and_await("monday", true);
        send_and_await("tuesday", true);
        scene.kafka.delete(&scene.topic("monday"));
        send_and_await("tuesday", false);
        send_and_await("wednesday", true);
        instance.stop();
        scene.drain("");
        assert_eq!(scene.output("out").last().unwrap()["n"], 4);
        scene.assert_dead_letters(&[]);
    }
}

#[test]
fn a_tie_goes_by_topic_through_a_restart_and_an_edit_that_adds_one() {
    let mut scene = Scene::new("", &[("a", 2), ("b", 1), ("c", 1)]);
    let listed = |scene: &Scene, names: &[&str]| {
        topology(&format!("topic = {}", json!(names.iter().map(|name| scene.topic(name)).collect::<Vec<_>>())))
    };
    scene.set_topology(&listed(&scene, &["b", "a"]));
    scene.send("b", 0, &json!({"t": 0, "id": "x"}));
    scene.drain("--tasks 2");
    scene.send("a", 1, &json!({"t": 0, "id": "x"}));
    scene.send("c", 0, &json!({"t": 0, "id": "x"}));
    scene.drain("");
    let last = |scene: &Scene| {
        scene
            .output("out")
            .into_iter()
            .rfind(|record| record["id"] == "x")
            .map(|last| (last["from"].clone(), last["n"].clone()))
    };
    assert_eq!(last(&scene), Some((json!(scene.topic("b")), json!(2))));

    scene.set_topology(&listed(&scene, &["a", "b", "c"]));
    scene.send("a", 0, &json!({"t": 1, "id": "y"}));
    scene.drain("");
    assert_eq!(last(&scene), Some((json!(scene.topic("c")), json!(3))));
}
