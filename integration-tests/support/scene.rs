//! A topology with topics and a group of its own on some broker.

use super::broker::Broker;
use super::eventually;
use super::kafka::{Kafka, Writer};
use super::process::{self, Finished, Running};
use rdkafka::Message;
use rdkafka::message::{Headers, OwnedMessage};
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufWriter, Write};
use std::process::Command;

pub struct Scene {
    pub kafka: Kafka,
    /// Where the binary is told to find Kafka.
    pub bootstrap: String,
    pub group: String,
    pub writer: Writer,
    pub folder: tempfile::TempDir,
    pub topology: toml::Table,
}

impl Scene {
    /// Creates the topics that are listed, with so many partitions.
    pub fn on(address: &str, topology: &str, topics: &[(&str, i32)]) -> Scene {
        let kafka = Kafka::new(address);
        let (group, folder) = (format!("test{:08x}", fastrand::u32(..)), tempfile::tempdir().unwrap());
        let writer = kafka.writer(&[("linger.ms", "0")]);
        let mut scene = Scene { writer, kafka, bootstrap: address.into(), group, folder, topology: toml::Table::new() };
        scene.set_topology(topology);
        topics.iter().for_each(|(name, partitions)| scene.kafka.create(&scene.topic(name), *partitions, &[]));
        scene
    }

    pub fn new(topology: &str, topics: &[(&str, i32)]) -> Scene {
        Self::on(&Broker::shared(), topology, topics)
    }

    pub fn set_topology(&mut self, text: &str) {
        self.topology = self.write_topology(text).parse().unwrap();
    }

    /// For the instances that start from now on.
    pub fn write_topology(&self, text: &str) -> String {
        let text = text.replace("topic = \"", &format!("topic = \"{}", self.topic("")));
        std::fs::write(self.folder.path().join("topology.toml"), &text).unwrap();
        text
    }

    /// What a topic of the topology, or `state` or `dead-letters`, is called on the broker.
    pub fn topic(&self, name: &str) -> String {
        format!("{}-{name}", self.group)
    }

    pub fn send(&self, topic: &str, partition: i32, payload: &Value) {
        self.writer
            .send(BaseRecord::to(&self.topic(topic)).partition(partition).payload(payload.to_string().as_bytes()));
        self.writer.flush();
    }

    /// `flags` are separated by spaces.
    pub fn command(&self, flags: &str) -> Command {
        self.operation("run", &format!("--listen 127.0.0.1:0 {flags}"))
    }

    /// Any command that takes the topology and the group.
    pub fn operation(&self, name: &str, flags: &str) -> Command {
        let mut command = process::inphase(self.folder.path());
        command.args([name, "topology.toml", "-b", &self.bootstrap, "--group", &self.group]);
        command.args(flags.split_whitespace());
        command
    }

    pub fn operate(&self, name: &str, flags: &str) -> Finished {
        process::finish(&mut self.operation(name, flags))
    }

    pub fn start(&self, flags: &str) -> Running {
        Running::start(&mut self.command(flags))
    }

    #[track_caller]
    pub fn drain(&self, flags: &str) -> Finished {
        self.start(&format!("--drain {flags}")).finish().expect(0, &["drained"])
    }

    /// The committed records of a topic, without tombstones.
    pub fn output(&self, topic: &str) -> Vec<Value> {
        self.kafka
            .committed(&self.topic(topic))
            .iter()
            .filter_map(|message| Some(serde_json::from_slice(message.payload()?).unwrap()))
            .collect()
    }

    #[track_caller]
    pub fn await_output(&self, topic: &str, count: usize, instance: &Running) -> Vec<Value> {
        let enough = || Some(self.output(topic)).filter(|records| records.len() >= count);
        eventually(enough, || {
            format!("{count} records in {topic}, which has {:?}:\n{}", self.output(topic), instance.log())
        })
    }

    /// Checks that there is one dead letter for each phrase, with that phrase in its cause.
    #[track_caller]
    pub fn assert_dead_letters(&self, phrases: &[&str]) {
        let cause = |letter: &OwnedMessage| {
            let cause = letter.headers().unwrap().iter().find(|header| header.key == "inphase.cause").unwrap();
            String::from_utf8(cause.value.unwrap().into()).unwrap()
        };
        let causes: Vec<_> = self.kafka.committed(&self.topic("dead-letters")).iter().map(cause).collect();
        assert!(
            causes.len() == phrases.len() && causes.iter().zip(phrases).all(|(cause, phrase)| cause.contains(phrase)),
            "{causes:#?}"
        );
    }

    fn topics(&self, section: &str) -> impl Iterator<Item = (&String, &str)> {
        self.topology[section]
            .as_table()
            .unwrap()
            .iter()
            .map(|(name, settings)| (name, settings["topic"].as_str().unwrap()))
    }

    /// Dumps the sources as `kcat -J` would, and replays them.
    pub fn replay(&self, flags: &[&str]) -> String {
        let mut command = process::inphase(self.folder.path());
        command.args(["replay", "topology.toml"]).args(flags);
        for topic in self.topics("sources").map(|(_, topic)| topic).collect::<BTreeSet<_>>() {
            let mut dump = BufWriter::new(std::fs::File::create(self.folder.path().join(topic)).unwrap());
            self.kafka.each_committed(topic, |message| {
                let [key, payload] = [message.key(), message.payload()].map(|bytes| bytes.map(String::from_utf8_lossy));
                let (partition, offset, ts) = (message.partition(), message.offset(), message.timestamp().to_millis());
                writeln!(dump, "{}", json!({"topic": topic, "partition": partition, "offset": offset, "ts": ts, "key": key, "payload": payload})).unwrap();
            });
            command.args(["--input", &format!("{topic}={topic}")]);
        }
        process::finish(&mut command).expect(0, &[]).out
    }

    /// Checks that each key of each sink got exactly the bytes that `replay` gives, in its order. Returns each
    /// sink's number of records.
    #[track_caller]
    pub fn assert_output_equals_replay(&self, key_names: &[&str]) -> BTreeMap<String, usize> {
        let replayed = self.replay(&[]);
        let by_key = |records: Vec<String>| {
            let mut keyed: Vec<_> = records
                .into_iter()
                .map(|text| {
                    let record: Value = serde_json::from_str(&text).unwrap();
                    (key_names.iter().map(|name| record[name].to_string()).collect::<String>(), text)
                })
                .collect();
            keyed.sort_by(|a, b| a.0.cmp(&b.0));
            keyed
        };
        let compare = |(sink, topic): (&String, &str)| {
            let prefix = format!("{{\"sink\":\"{sink}\",");
            let expected = by_key(
                replayed.lines().filter_map(|line| Some(format!("{{{}", line.strip_prefix(&prefix)?))).collect(),
            );
            let got = by_key(
                self.kafka
                    .committed(topic)
                    .iter()
                    .map(|m| String::from_utf8(m.payload().unwrap().into()).unwrap())
                    .collect(),
            );
            let difference = expected.iter().zip(&got).find(|(expected, got)| expected != got);
            assert!(
                difference.is_none() && got.len() == expected.len(),
                "sink {sink}: {} records, not {}; {difference:?}",
                got.len(),
                expected.len()
            );
            (sink.clone(), got.len())
        };
        self.topics("sinks").map(compare).collect()
    }
}
