//! Brokers and topics that change under a running group.

use crate::support::broker::Broker;
use crate::support::counter::{TOPOLOGY, counts, send};
use crate::support::eventually;
use crate::support::scene::Scene;

#[test]
fn it_goes_on_after_the_broker_is_killed_and_comes_back() {
    let mut broker = Broker::start_restartable();
    let scene = Scene::on(&broker.address, TOPOLOGY, &[("in", 1)]);
    let instance = scene.start("-X session.timeout.ms=3000");
    send(&scene, 0, 0..3);
    scene.await_output("out", 2, &instance);
    broker.kill();
    instance.says("gave up task 0");
    eventually(|| (instance.get("/readyz").0 == 503).then_some(()), || instance.log());
    broker.revive();
    send(&scene, 0, 3..6);
    scene.await_output("out", 5, &instance);
    assert_eq!(counts(&scene), [1, 2, 3, 4, 5]);

    // A stop does not wait for ever for a broker that is gone.
    broker.signal("STOP");
    instance.signal("TERM");
    assert!(instance.finish().code.is_some());
}

#[test]
fn added_partitions_are_read_also_by_a_standby_that_is_older() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    let first = scene.start("");
    first.reaches("inphase_commit_duration_seconds_count", 2.0);
    let standby = scene.start("");
    standby.says("standing by");
    scene.kafka.grow(&scene.topic("in"), 2);
    first.says("have changed");
    let scene = Scene { writer: scene.kafka.writer(&[]), ..scene };
    (0..2).for_each(|partition| send(&scene, partition, 0..2));
    scene.await_output("out", 1, &first);
    first.stop();
    (0..2).for_each(|partition| send(&scene, partition, 2..4));
    scene.await_output("out", 3, &standby);
    assert_eq!(counts(&scene), [2, 4, 6]);
}

#[test]
fn a_source_topic_that_was_made_again_is_named() {
    let scene = Scene::new(TOPOLOGY, &[("in", 2)]);
    send(&scene, 0, 0..2);
    scene.drain("");
    scene.kafka.delete(&scene.topic("in"));
    scene.kafka.create(&scene.topic("in"), 1, &[]);
    let scene = Scene { writer: scene.kafka.writer(&[]), ..scene };
    send(&scene, 0, 2..5);

    let named = format!("the topic `{}` was deleted and made again", scene.topic("in"));
    scene.start("--drain").finish().expect(1, &[&named, "--skip-lost"]);
    scene.drain("--skip-lost").expect(0, &[&named]);
    send(&scene, 0, 5..6);
    scene.drain("");
    assert_eq!(counts(&scene), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn a_deleted_sink_is_made_again_but_a_deleted_state_topic_is_the_end() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    let instance = scene.start("-X transaction.timeout.ms=4000");
    send(&scene, 0, 0..2);
    scene.await_output("out", 1, &instance);
    scene.kafka.delete(&scene.topic("out"));
    eventually(|| scene.kafka.ranges(&scene.topic("out")).is_empty().then_some(()), || "the deletion".into());
    send(&scene, 0, 2..3);
    instance.says("a commit failed");
    scene.await_output("out", 1, &instance);
    assert_eq!(counts(&scene), [2]);

    scene.kafka.delete(&scene.topic("state"));
    send(&scene, 0, 3..4);
    instance.finish().expect(1, &["was deleted while the group ran"]);
}
