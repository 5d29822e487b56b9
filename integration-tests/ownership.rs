//! Topics and groups that only have the names that inphase would use.

use crate::support::counter::{TOPOLOGY, counts, send};
use crate::support::scene::Scene;
use crate::support::{eventually, free_ports};
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::producer::BaseRecord;
use rdkafka::{Offset, TopicPartitionList};
use std::time::Duration;

/// Makes a topic of another application's, with one record in its last partition.
fn foreign_topic(scene: &Scene, name: &str, partitions: i32, settings: &[(&str, &str)]) {
    let topic = scene.topic(name);
    scene.kafka.create(&topic, partitions, settings);
    scene.writer.send(BaseRecord::to(&topic).partition(partitions - 1).key(&b"17"[..]).payload(&b"shipped"[..]));
    scene.writer.flush();
}

#[track_caller]
fn assert_untouched(scene: &Scene, name: &str, partitions: usize) {
    let mut expected = vec![(0, 0); partitions - 1];
    expected.push((0, 1));
    assert_eq!(scene.kafka.ranges(&scene.topic(name)), expected);
}

fn own_topics(scene: &Scene) -> Vec<String> {
    let topics = scene.kafka.topics();
    let mut names: Vec<_> = topics.iter().filter_map(|topic| topic.strip_prefix(&scene.topic(""))).collect();
    names.sort_unstable();
    names.into_iter().map(String::from).collect()
}

#[test]
fn a_state_topic_of_another_application_is_left_alone_and_gets_no_advice() {
    for (partitions, settings) in [(1, &[("cleanup.policy", "compact")][..]), (3, &[])] {
        let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
        foreign_topic(&scene, "state", partitions, settings);
        for (command, flags) in [("run", "--listen 127.0.0.1:0 --drain"), ("reset", "--yes"), ("rescale", "--tasks 4")]
        {
            let phrases = [&scene.topic("state"), "records that inphase did not write", "--group"];
            let log = scene.operate(command, flags).expect(2, &phrases).log;
            assert!(!log.contains("cleanup.policy") && !log.contains("inphase reset"), "{log}");
        }
        assert_untouched(&scene, "state", partitions as usize);
        assert_eq!(own_topics(&scene), ["in", "state"]);
    }
}

#[test]
fn an_exchange_topic_of_another_application_is_neither_used_nor_deleted() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    foreign_topic(&scene, "exchange-2", 2, &[]);
    let refusal = [&scene.topic("exchange-2"), "records that inphase did not write"];
    scene.start("--drain --tasks 2").finish().expect(2, &refusal);
    send(&scene, 0, 0..1);
    scene.drain("");
    scene.operate("rescale", "--tasks 2").expect(2, &refusal);
    scene.operate("rescale", "--tasks 3").expect(0, &["is now 3"]);
    scene.operate("reset", "--yes").expect(0, &["stays as it is"]);
    assert_untouched(&scene, "exchange-2", 2);
    assert_eq!(own_topics(&scene), ["dead-letters", "exchange-2", "in", "out"]);
}

#[test]
fn dead_letters_go_to_no_topic_of_another_application_but_to_their_own_after_a_reset() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    foreign_topic(&scene, "dead-letters", 1, &[]);
    scene.send("in", 0, &"no time".into());
    scene.start("--drain").finish().expect(2, &[&scene.topic("dead-letters"), "--group"]);
    assert_untouched(&scene, "dead-letters", 1);

    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    scene.send("in", 0, &"no time".into());
    scene.drain("");
    scene.operate("reset", "--yes").expect(0, &[]);
    scene.drain("");
    scene.assert_dead_letters(&["is missing"; 2]);
}

#[test]
fn the_offsets_of_another_application_stay_as_they_are() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    send(&scene, 0, 0..10);
    let mut offsets = TopicPartitionList::new();
    offsets.add_partition_offset(&scene.topic("in"), 0, Offset::Offset(1)).unwrap();
    let other = scene.kafka.consumer(&scene.group);
    eventually(|| other.commit(&offsets, CommitMode::Sync).ok(), || "a commit".into());

    let phrases = ["belongs to another application", &format!("offsets in `{}`", scene.topic("in")), "--group"];
    scene.start("--drain").finish().expect(2, &phrases);
    scene.operate("reset", "--yes").expect(2, &phrases);
    assert_eq!(scene.kafka.lag(&scene.group, &scene.topic("in")), 9);
    assert_eq!(own_topics(&scene), ["in"]);

    scene.kafka.create(&scene.topic("out"), 1, &[]);
    let hook = format!("--drain --webhook http://127.0.0.1:{} --forward-group {}", free_ports::<1>()[0], scene.group);
    scene.operate("forward", &hook).expect(2, &[phrases[1], "of another application", "--forward-group"]);
}

#[test]
fn a_group_with_members_of_another_application_is_not_joined() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1), ("out", 1)]);
    let other = scene.kafka.consumer(&scene.group);
    other.subscribe(&[&scene.topic("in")]).unwrap();
    let has_joined = || {
        other.poll(Duration::from_millis(50));
        (other.assignment().unwrap().count() == 1).then_some(())
    };
    eventually(has_joined, || "the other member".into());

    let phrases = ["belongs to another application", &format!("a member reads `{}`", scene.topic("in")), "--group"];
    scene.start("--drain").finish().expect(2, &phrases);
    scene.operate("reset", "--yes").expect(2, &phrases);
    let hook = format!("--webhook http://127.0.0.1:{} --forward-group {}", free_ports::<1>()[0], scene.group);
    scene.operate("forward", &hook).expect(2, &["members of another application", "--forward-group"]);
    assert_eq!(own_topics(&scene), ["in", "out"]);
}

#[test]
fn a_first_start_that_was_killed_as_a_member_goes_on() {
    let mut scene = Scene::new(&format!("{TOPOLOGY}format = 'avro'"), &[("in", 1)]);
    send(&scene, 0, 0..2);
    let nowhere = format!("--schema-registry http://127.0.0.1:{}", free_ports::<1>()[0]);
    let first = scene.start(&format!("{nowhere} -X client.id=one -X session.timeout.ms=6000"));
    first.says("waiting for the schema registry");
    first.kill();
    scene.operate("reset", "--yes").expect(1, &["is running, with 1 member"]);

    scene.set_topology(TOPOLOGY);
    scene.drain("-X client.id=another").expect(0, &["first start"]);
    assert_eq!(counts(&scene), [1, 2]);
}

#[test]
fn a_reset_that_got_only_as_far_as_the_offsets_leaves_the_group_as_it_was() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    send(&scene, 0, 0..2);
    scene.drain("");
    scene.kafka.delete_group(&scene.group);
    send(&scene, 0, 2..3);
    scene.drain("").expect(0, &["task 0 restored"]);
    assert_eq!(counts(&scene), [1, 2, 3]);
}
