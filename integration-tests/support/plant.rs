//! A plant's sensors and a bank's transfers, with a load to drive them.

use super::eventually;
use super::kafka::Writer;
use super::process::{Running, logs};
use super::scene::Scene;
use rdkafka::producer::BaseRecord;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

pub const TOPOLOGY: &str = r#"
name = "plant"
phase = "1s"

[sources.vib]
topic = "vibration"
key = ["plant", "machine"]
time = "ts"
stale_after = "20s"
grace = "1s"
idle_after = "never"
fields = { x = "number" }

[sources.heat]
topic = "temperature"
key = ["plant", "machine"]
time = "ts"
stale_after = "20s"
grace = "1s"
idle_after = "never"
fields = { x = "number" }

[sources.power]
topic = "power"
key = ["plant", "machine"]
forget_after = "30s"
grace = "1s"
idle_after = "never"
fields = { x = "number" }

[sources.paid]
topic = "power"
key = { account = "from" }
grace = "1s"
idle_after = "never"
fields = { amount = "number" }

[sources.received]
topic = "power"
key = { account = "to" }
grace = "1s"
idle_after = "never"
fields = { amount = "number" }

[nodes]
balance = "sum(received.amount, 1d) - sum(paid.amount, 1d)"
temp = { expr = "heat.x", tolerance = 0.25 }
mean = "avg(temp) by (plant)"
shaking = "zscore(vib.x, 8s) > 1.5"
hot = "temp > mean + 8 and temp > avg(temp) by ()"
hungry = "within(avg(power.x, 5s) > 60, 2s) or slope(power.x, 4s) > 5"

[sinks.alerts]
topic = "alerts"
alert = "held(at_least(2, shaking, hot, hungry), 1s)"
fields = { temp = "temp", before = "prev(temp)", smooth = "moving_avg(vib.x, 10s)" }

[sinks.bank]
topic = "bank"
fields = { total = "sum(balance) by ()", owed = "sum(abs(balance)) by ()" }

[sinks.plants]
topic = "plants"
fields = { mean = "mean", readings = "sum(count(vib, 1m) + count(heat, 1m) + count(power, 1m)) by (plant)" }
"#;

pub const TOPICS: [(&str, i32); 3] = [("vibration", 3), ("temperature", 5), ("power", 8)];
const FIRST_MILLIS: i64 = 1_700_000_000_000;
const KEYS: usize = 1000;
pub const KEY_NAMES: [&str; 2] = ["plant", "machine"];

/// Each topic has its own partitioner: Java's, librdkafka's, and one that ignores keys.
pub struct Load<'a> {
    scene: &'a Scene,
    writers: [Writer; 3],
    sent: AtomicUsize,
}

impl<'a> Load<'a> {
    pub fn new(scene: &'a Scene) -> Self {
        let writer = |partitioner| {
            scene.kafka.writer(&[
                ("partitioner", partitioner),
                ("sticky.partitioning.linger.ms", "0"),
                ("linger.ms", "100"),
            ])
        };
        Self {
            scene,
            writers: ["murmur2_random", "consistent_random", "random"].map(writer),
            sent: AtomicUsize::new(0),
        }
    }

    /// Every key reports on every topic once a second of event time. A few records are out of order, some late.
    pub fn send(&self, records: usize) {
        let first = self.sent.fetch_add(records, Ordering::Relaxed);
        let (topics, mut random) =
            (TOPICS.map(|(name, _)| self.scene.topic(name)), fastrand::Rng::with_seed(first as u64));
        for number in first..first + records {
            let (topic, key) = (number % 3, number / 3 % KEYS);
            let ts = FIRST_MILLIS + (number / 3) as i64 - if random.u8(..50) == 0 { random.i64(0..3000) } else { 0 };
            let x = 50.0
                + (ts as f64 / 4000.0 + (key * (topic + 1)) as f64).sin() * 12.0
                + f64::from(random.u8(..40)) / 10.0;
            let transfer = format!(r#""from":{},"to":{},"amount":{}"#, random.u8(..), random.u8(..), random.u16(..));
            let payload = format!(r#"{{"ts":{ts},"plant":"p{}","machine":"m{key}","x":{x:.1},{transfer}}}"#, key % 23);
            self.writers[topic].send(
                BaseRecord::to(&topics[topic])
                    .key(format!("m{key}").as_bytes())
                    .payload(payload.as_bytes())
                    .timestamp(ts),
            );
        }
    }

    pub fn flush(&self) {
        self.writers.iter().for_each(Writer::flush);
    }

    /// Waits until the instances have all the tasks, and have run all that was sent before the call.
    #[track_caller]
    pub fn await_progress(&self, instances: &[Running], tasks: usize) {
        let sent = (FIRST_MILLIS as usize + self.sent.load(Ordering::Relaxed) / 3) as f64 / 1000.0;
        let has_progressed = || {
            std::thread::sleep(Duration::from_millis(100));
            let counts: Vec<_> = instances.iter().map(|instance| instance.metric("inphase_tasks") as usize).collect();
            let mut working = instances.iter().zip(&counts).filter(|(_, count)| **count > 0);
            counts.iter().sum::<usize>() == tasks
                && working.all(|(instance, _)| instance.metric("inphase_frontier_timestamp_seconds") > sent)
        };
        eventually(|| has_progressed().then_some(()), || format!("progress:\n{}", logs(instances)));
    }

    /// Drains the group, and checks all its output. Gives the number of phases.
    #[track_caller]
    pub fn conclude(&self) -> usize {
        self.scene.drain("");
        let counts = self.scene.assert_output_equals_replay(&KEY_NAMES);
        let (bank, phases) = (self.scene.output("bank"), self.sent.load(Ordering::Relaxed) / 3000);
        assert!(counts["alerts"] > phases && bank.len() >= phases, "{counts:?} in {phases} phases");
        // A phase that had only one side of a transfer would show here.
        assert!(bank.iter().all(|record| record["total"] == 0 && record["owed"] != 0));
        phases
    }

    /// Sends some 4,000 records a second for as long as `story` takes.
    pub fn paced(&self, story: impl FnOnce()) {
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
