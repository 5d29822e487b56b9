//! The committed output equals `replay` of the same records, whatever happens to the instances.

use crate::support::plant::{KEY_NAMES, Load, TOPICS, TOPOLOGY};
use crate::support::process::Running;
use crate::support::scene::Scene;
use crate::support::{TIMEOUT, eventually};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

/// Waits until the instance has read on, and committed, since it started.
fn makes_progress(instance: &Running, commits: f64) {
    instance.reaches("inphase_records_total", 6000.0);
    instance.reaches("inphase_commit_duration_seconds_count", commits);
}

#[test]
fn a_million_records() {
    let scene = Scene::new(TOPOLOGY, &TOPICS);
    let load = Load::new(&scene);
    load.send(1_000_000);
    load.flush();
    scene.drain("--threads 2").expect(0, &["having read 1666666 records", "will write old alerts"]);
    let counts = scene.assert_output_equals_replay(&KEY_NAMES);
    assert!(counts["alerts"] > 10_000 && counts["plants"] > 2000, "{counts:?}");
    assert_eq!(TOPICS.map(|(name, _)| scene.kafka.lag(&scene.group, &scene.topic(name))), [0; 3]);
}

#[test]
fn five_kills_and_a_takeover() {
    let scene = Scene::new(TOPOLOGY, &TOPICS);
    let load = Load::new(&scene);
    let mut logs = String::new();
    let mut kill = |instance: Running| {
        // Frozen first, so that the input that follows is surely unread. It stops at any point all the same.
        instance.signal("STOP");
        load.send(3000);
        let lag = || TOPICS.iter().map(|(name, _)| scene.kafka.lag(&scene.group, &scene.topic(name))).sum::<i64>();
        eventually(|| (lag() >= 3000).then_some(()), || "unread input".into());
        logs += &instance.kill();
    };
    load.paced(|| {
        // The first two take no snapshot, and the others many.
        for (round, snapshot_after) in [1 << 30, 1 << 30, 1, 1].into_iter().enumerate() {
            let instance =
                scene.start(&format!("--instance-id a --snapshot-after {snapshot_after} --threads {}", 1 + round % 2));
            makes_progress(&instance, 10.0 + round as f64);
            if snapshot_after == 1 {
                instance.reaches("inphase_snapshots_total", 1.0);
            }
            kill(instance);
        }
        let timeouts = "-X session.timeout.ms=3000 -X transaction.timeout.ms=5000";
        let first = scene.start(&format!("--instance-id a {timeouts}"));
        makes_progress(&first, 5.0);
        let second = scene.start(timeouts);
        second.says("standing by");
        kill(first);
        makes_progress(&second, 10.0);
        second.stop();
    });
    scene.drain("--correct-within 0s");
    assert!(logs.contains("restored from the journal alone") && logs.contains("restored from a snapshot"), "{logs}");
    assert!(scene.assert_output_equals_replay(&KEY_NAMES)["alerts"] > 1000);
    assert!(scene.kafka.ranges(&scene.topic("state"))[0].0 > 0, "old state is deleted");
}

#[test]
fn an_instance_that_wakes_after_losing_its_task_writes_nothing() {
    let scene = Scene::new(TOPOLOGY, &TOPICS);
    let load = Load::new(&scene);
    load.paced(|| {
        let timeouts = "-X session.timeout.ms=3000 -X transaction.timeout.ms=5000";
        let zombie = scene.start(timeouts);
        makes_progress(&zombie, 5.0);
        let heir = scene.start(timeouts);
        heir.says("standing by");
        zombie.signal("STOP");
        makes_progress(&heir, 5.0);
        zombie.signal("CONT");
        zombie.says("standing by");
        // And it can have the task back.
        heir.stop();
        zombie.says("restored from this standby's copy");
        zombie.reaches("inphase_records_total", zombie.metric("inphase_records_total") + 6000.0);
        zombie.stop();
    });
    scene.drain("-X group.protocol=consumer");
    assert!(scene.assert_output_equals_replay(&KEY_NAMES)["plants"] > 35);
}

#[test]
fn a_restore_waits_for_a_transaction_that_the_last_owner_left_open() {
    let scene = Scene::new(TOPOLOGY, &TOPICS);
    scene.drain("");
    let (state, last_owner) =
        (scene.topic("state"), scene.kafka.writer(&[("transactional.id", &scene.topic("last-owner"))]));
    last_owner.0.init_transactions(TIMEOUT).unwrap();
    let send_offsets = || {
        let mut config = ClientConfig::new();
        let member: BaseConsumer =
            config.set("bootstrap.servers", &scene.kafka.address).set("group.id", &scene.group).create().unwrap();
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(&state, 0, Offset::Offset(0)).unwrap();
        last_owner.0.send_offsets_to_transaction(&offsets, &member.group_metadata().unwrap(), TIMEOUT).unwrap();
    };
    let send_state = || {
        last_owner.send(BaseRecord::to(&state).payload(&b"never committed"[..]));
        last_owner.flush();
    };
    // Each is stopped by a barrier of its own.
    for leave_open in [&send_offsets as &dyn Fn(), &send_state] {
        last_owner.0.begin_transaction().unwrap();
        leave_open();
        let instance = scene.start("");
        instance.says("before the last owner's transaction has ended");
        instance.becomes(503, "restoring");
        last_owner.0.abort_transaction(TIMEOUT).unwrap();
        instance.says("restored from");
        instance.stop();
    }
}

#[test]
fn a_standby_follows_the_journal_and_takes_over_from_its_copy() {
    use crate::support::counter;
    for signal in ["TERM", "KILL"] {
        let scene = Scene::new(counter::TOPOLOGY, &[("in", 1)]);
        let flags = "--snapshot-after 1000 -X session.timeout.ms=3000 -X transaction.timeout.ms=5000";
        let owner = scene.start(flags);
        counter::send(&scene, 0, 0..3);
        scene.await_output("out", 2, &owner);
        let standby = scene.start(flags);
        standby.says("follows the journal");
        // One by one, so that the journal has many entries, and snapshots between them.
        for t in 3..20 {
            counter::send(&scene, 0, t..t + 1);
            scene.await_output("out", t as usize, &owner);
        }
        owner.signal(signal);
        counter::send(&scene, 0, 20..23);
        scene.await_output("out", 22, &standby);
        standby.says("restored from this standby's copy");
        standby.stop();
        scene.drain("");
        assert_eq!(counter::counts(&scene), (1..=23).collect::<Vec<_>>());
    }
}
