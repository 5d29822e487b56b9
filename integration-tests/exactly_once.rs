//! The committed output equals `replay` of the same records, whatever happens to the instances.

use crate::support::PATIENCE;
use crate::support::kafka::Writer;
use crate::support::process::Running;
use crate::support::scene::Scene;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

const TOPOLOGY: &str = r#"
name = "plant"
phase = "1s"

[sources.vib]
topic = "vibration"
key = ["plant", "machine"]
time = "ts"
stale_after = "20s"
idle_after = "never"
fields = { x = "number" }

[sources.heat]
topic = "temperature"
key = ["plant", "machine"]
time = "ts"
stale_after = "20s"
idle_after = "never"
fields = { x = "number" }

[sources.power]
topic = "power"
key = ["plant", "machine"]
forget_after = "30s"
idle_after = "never"
fields = { x = "number" }

[nodes]
temp = { expr = "heat.x", tolerance = 0.25 }
mean = "avg(temp) by (plant)"
shaking = "zscore(vib.x, 8s) > 1.5"
hot = "temp > mean + 8"
hungry = "within(avg(power.x, 5s) > 60, 2s) or slope(power.x, 4s) > 5"

[sinks.alerts]
topic = "alerts"
alert = "held(at_least(2, shaking, hot, hungry), 1s)"
fields = { temp = "temp", before = "prev(temp)", smooth = "moving_avg(vib.x, 10s)" }

[sinks.plants]
topic = "plants"
fields = { mean = "mean", readings = "sum(count(vib, 1m) + count(heat, 1m) + count(power, 1m)) by (plant)" }
"#;

const TOPICS: [(&str, i32); 3] = [("vibration", 3), ("temperature", 5), ("power", 8)];
const KEYS: usize = 1000;
const KEY_NAMES: [&str; 2] = ["plant", "machine"];

/// Each topic has its own partitioner: Java's, librdkafka's, and one that ignores keys.
struct Load<'a> {
    scene: &'a Scene,
    writers: [Writer; 3],
    sent: AtomicUsize,
}

impl<'a> Load<'a> {
    fn new(scene: &'a Scene) -> Self {
        let writer =
            |partitioner| scene.kafka.writer(&[("partitioner", partitioner), ("sticky.partitioning.linger.ms", "0")]);
        Self {
            scene,
            writers: ["murmur2_random", "consistent_random", "random"].map(writer),
            sent: AtomicUsize::new(0),
        }
    }

    /// Every key reports on every topic once a second of event time. A few records are out of order, some late.
    fn send(&self, records: usize) {
        let first = self.sent.fetch_add(records, Ordering::Relaxed);
        let (topics, mut random) =
            (TOPICS.map(|(name, _)| self.scene.topic(name)), fastrand::Rng::with_seed(first as u64));
        for number in first..first + records {
            let (topic, key) = (number % 3, number / 3 % KEYS);
            let ts =
                1_700_000_000_000 + (number / 3) as i64 - if random.u8(..50) == 0 { random.i64(0..3000) } else { 0 };
            let x = 50.0
                + (ts as f64 / 4000.0 + (key * (topic + 1)) as f64).sin() * 12.0
                + f64::from(random.u8(..40)) / 10.0;
            let payload = format!(r#"{{"ts":{ts},"plant":"p{}","machine":"m{key}","x":{x:.1}}}"#, key % 7);
            self.writers[topic].send(
                BaseRecord::to(&topics[topic])
                    .key(format!("m{key}").as_bytes())
                    .payload(payload.as_bytes())
                    .timestamp(ts),
            );
        }
    }

    fn flush(&self) {
        self.writers.iter().for_each(Writer::flush);
    }

    /// Sends some 4,000 records a second for as long as `story` takes.
    fn paced(&self, story: impl FnOnce()) {
        struct Finish<'a>(&'a AtomicBool);
        impl Drop for Finish<'_> {
            fn drop(&mut self) {
                self.0.store(true, Ordering::Relaxed);
            }
        }
        let is_over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    self.send(40);
                    std::thread::sleep(Duration::from_millis(10));
                }
            });
            let _finish = Finish(&is_over);
            story();
        });
        self.flush();
    }
}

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
    scene.drain("--threads 2").expect(0, &["having read 1000000 records", "will write old alerts"]);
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
        load.flush();
        instance.signal("KILL");
        logs += &instance.finish().log;
        assert!(TOPICS.iter().map(|(name, _)| scene.kafka.lag(&scene.group, &scene.topic(name))).sum::<i64>() >= 3000);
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
    scene.drain("");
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
        zombie.says("restored from a snapshot");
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
    last_owner.0.init_transactions(PATIENCE).unwrap();
    let send_offsets = || {
        let mut config = ClientConfig::new();
        let member: BaseConsumer =
            config.set("bootstrap.servers", &scene.kafka.address).set("group.id", &scene.group).create().unwrap();
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(&state, 0, Offset::Offset(0)).unwrap();
        last_owner.0.send_offsets_to_transaction(&offsets, &member.group_metadata().unwrap(), PATIENCE).unwrap();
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
        assert_eq!(instance.get("/readyz"), (503, "restoring\n".into()));
        last_owner.0.abort_transaction(PATIENCE).unwrap();
        instance.says("restored from");
        instance.stop();
    }
}
