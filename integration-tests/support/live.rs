//! A running instance under default settings, and producers that send by the clock.

use super::process::Running;
use super::scene::Scene;
use rdkafka::Message;
use rdkafka::message::{Headers, OwnedMessage};
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};
use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub const FRONTIER: &str = "inphase_frontier_timestamp_seconds";
pub const CORRECTIONS: &str = "inphase_corrections_total";

pub fn clock() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

pub fn header(message: &OwnedMessage, name: &str) -> Option<String> {
    let found = message.headers()?.iter().find(|header| header.key == name)?;
    Some(String::from_utf8(found.value?.into()).unwrap())
}

/// One source, `s`, on the topic `in`, with no setting of time. The sink `out` has these settings.
pub fn topology(sink: &str) -> String {
    let source = "topic = \"in\"\nkey = ['id']\ntime = 't'\nfields = { x = 'number' }";
    format!("name = 'live'\nphase = '1s'\n[sources.s]\n{source}\n[sinks.out]\ntopic = \"out\"\n{sink}\n")
}

/// All times are seconds from `start`.
pub struct Live {
    pub scene: Scene,
    pub instance: Running,
    pub start: f64,
    /// Each with its time of sending, its topic and its partition.
    unsent: Vec<(f64, &'static str, i32, Value)>,
}

/// What the sink `out` holds at the end.
pub struct Outcome {
    pub replayed: Vec<Value>,
    pub written: Vec<Value>,
    pub corrections: Vec<Value>,
    pub withdrawn: Vec<Value>,
}

pub fn firing(records: &[Value]) -> usize {
    records.iter().filter(|record| record["status"] == "firing").count()
}

impl Live {
    pub fn start(topology: &str, topics: &[(&str, i32)], flags: &str) -> Live {
        let scene = Scene::new(topology, topics);
        let instance = scene.start(&format!("--threads 1 {flags}"));
        instance.becomes(200, "running");
        Live { scene, instance, start: clock().ceil(), unsent: Vec::new() }
    }

    pub fn record(&self, time: f64, id: &str, x: i64) -> Value {
        json!({"t": self.start + time, "id": id, "x": x})
    }

    pub fn send_at(&mut self, at: f64, (topic, partition): (&'static str, i32), payload: Value) {
        self.unsent.push((at, topic, partition, payload));
    }

    /// A record each second for each key. `producer` is given its time, and gives its time of sending and its value.
    pub fn stream(
        &mut self,
        to: (&'static str, i32),
        ids: &[String],
        seconds: Range<i64>,
        producer: impl Fn(f64) -> (f64, i64),
    ) {
        for time in seconds.map(|second| second as f64 + 0.5) {
            let (at, x) = producer(time);
            for id in ids {
                self.send_at(at, to, self.record(time, id, x));
            }
        }
    }

    /// Sends all that is due up to then, each at its time.
    pub fn play_to(&mut self, until: f64) {
        self.unsent.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (at, topic, partition, payload) in self.unsent.extract_if(.., |(at, ..)| *at <= until) {
            std::thread::sleep(Duration::from_secs_f64((self.start + at - clock()).max(0.0)));
            let (topic, payload) = (self.scene.topic(topic), payload.to_string());
            self.scene.writer.send(BaseRecord::to(&topic).partition(partition).payload(payload.as_bytes()));
        }
        std::thread::sleep(Duration::from_secs_f64((self.start + until - clock()).max(0.0)));
        self.scene.writer.flush();
    }

    /// NaN until a phase has closed.
    pub fn frontier(&self) -> f64 {
        self.instance.metric(FRONTIER) - self.start
    }

    /// Waits for the frontier to reach a time, and gives the clock's time then.
    pub fn await_frontier(&self, time: f64) -> f64 {
        self.instance.reaches(FRONTIER, self.start + time);
        clock() - self.start
    }

    /// Stops, runs what is left, and checks what corrections promise against `replay`.
    pub fn finish(mut self) -> Outcome {
        self.play_to(self.unsent.iter().map(|(at, ..)| *at).fold(0.0, f64::max));
        self.instance.stop();
        self.scene.assert_promise_is_kept(clock().ceil())
    }
}

impl Scene {
    /// Drains up to a time that no run has passed. Every record of `replay` must then be in the sink `out`, every other
    /// must be withdrawn or marked, and each key's last must have the same status.
    pub fn assert_promise_is_kept(&self, until: f64) -> Outcome {
        let log = self.drain(&format!("--until {until}")).log;
        let parse = |message: &OwnedMessage| serde_json::from_slice::<Value>(message.payload().unwrap()).unwrap();
        let replayed = self.replay(&["--until", &until.to_string()]);
        let replayed = replayed.lines().filter_map(|line| line.strip_prefix("{\"sink\":\"out\","));
        let sink = self.kafka.committed(&self.topic("out"));
        let letters = self.kafka.committed(&self.topic("dead-letters"));
        let is_withdrawn = |letter: &&OwnedMessage| {
            header(letter, "inphase.reason").unwrap() == "withdrawn" && header(letter, "inphase.sink").unwrap() == "out"
        };
        let outcome = Outcome {
            replayed: replayed.map(|rest| format!("{{{rest}").parse().unwrap()).collect(),
            written: sink.iter().map(parse).collect(),
            corrections: sink
                .iter()
                .filter(|message| header(message, "inphase.correction").is_some())
                .map(parse)
                .collect(),
            withdrawn: letters.iter().filter(is_withdrawn).map(parse).collect(),
        };
        let Outcome { replayed, written, corrections, withdrawn } = &outcome;
        let is_firing = |records: &[Value], id: &Value| {
            records.iter().rfind(|record| record["id"] == *id).is_some_and(|record| record["status"] == "firing")
        };
        for record in replayed {
            assert!(written.contains(record), "{record} is missing:\n{log}");
        }
        for record in written {
            assert!(
                [replayed, corrections, withdrawn].iter().any(|records| records.contains(record)),
                "{record} stands"
            );
            assert_eq!(is_firing(written, &record["id"]), is_firing(replayed, &record["id"]), "{record}");
        }
        outcome
    }
}
