//! A topology, and the records for it. Topics begin with a prefix, so that one broker can hold several.

use crate::support::kafka::{Kafka, Writer};
use crate::{fan_in, fraud, plant};
use rdkafka::producer::BaseRecord;
use std::path::{Path, PathBuf};

pub const PARTITIONS: i32 = 4;
pub const KEYS: usize = 100_000;
pub const FIRST_MILLIS: i64 = 1_700_000_000_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Workload {
    FanIn,
    /// Fan-in as most producers send it, and with our default settings.
    Typical,
    Plant,
    Avro,
    Changing,
    Fraud,
    /// Fraud, with every payment written.
    Enriched,
}

/// A workload whose topics exist.
pub struct Input {
    pub workload: Workload,
    pub prefix: String,
    pub phases: usize,
    pub records: usize,
}

impl Workload {
    pub const ALL: [Workload; 7] = [
        Workload::FanIn,
        Workload::Typical,
        Workload::Plant,
        Workload::Avro,
        Workload::Changing,
        Workload::Fraud,
        Workload::Enriched,
    ];

    pub fn name(self) -> &'static str {
        ["fan-in", "typical", "plant", "avro", "changing", "fraud", "enriched"][self as usize]
    }

    pub fn create(self, kafka: &Kafka, prefix: &str) -> Input {
        let input = Input { workload: self, prefix: format!("{prefix}-"), phases: 0, records: 0 };
        input.topics().iter().for_each(|topic| kafka.create(topic, PARTITIONS, &[]));
        input
    }

    /// Whole phases, until there are this many records.
    pub fn produce(self, kafka: &Kafka, records: usize) -> Input {
        let mut input = self.create(kafka, &format!("{}-{records}", self.name()));
        let (codec, batch_bytes) = if self == Workload::Typical { ("lz4", "16384") } else { ("none", "262144") };
        let batching = [("compression.type", codec), ("batch.size", batch_bytes), ("linger.ms", "200")];
        let writer = kafka.writer(&[&batching[..], &[("partitioner", "murmur2_random")]].concat());
        let (topics, mut devices, mut plants) = (input.topics(), fan_in::Devices::new(self), plant::Plants::new());
        let mut cards = fraud::Cards::new();
        while input.records < records {
            input.records += match self {
                Workload::Plant => plants.report(&writer, &topics, input.phases),
                Workload::Fraud | Workload::Enriched => cards.report(&writer, &topics, input.phases),
                _ => devices.report(&writer, &topics, input.phases, 0..KEYS, 0..KEYS),
            };
            input.phases += 1;
        }
        writer.flush();
        input
    }
}

impl Input {
    pub fn topics(&self) -> Vec<String> {
        let names: &[&str] = match self.workload {
            Workload::Plant => &plant::TOPICS,
            Workload::Fraud | Workload::Enriched => &fraud::TOPICS,
            Workload::FanIn | Workload::Typical | Workload::Avro | Workload::Changing => &fan_in::TOPICS,
        };
        names.iter().map(|name| format!("{}{name}", self.prefix)).collect()
    }

    /// Writes it there, with any schema beside it.
    pub fn topology(&self, sink: &str, folder: &Path) -> PathBuf {
        let topics = self.topics();
        let (text, schema) = match self.workload {
            Workload::Plant => (plant::topology(&topics, sink), Some(plant::SCHEMA)),
            Workload::Fraud => (fraud::topology(&topics, sink, false), None),
            Workload::Enriched => (fraud::topology(&topics, sink, true), None),
            Workload::Avro => (fan_in::topology(&topics, sink, true), Some(fan_in::SCHEMA)),
            Workload::Typical => (fan_in::topology(&topics, sink, false).replace("grace = '0s'\n", ""), None),
            Workload::FanIn | Workload::Changing => (fan_in::topology(&topics, sink, false), None),
        };
        if let Some(schema) = schema {
            std::fs::write(folder.join("schema.avsc"), schema).unwrap();
        }
        std::fs::write(folder.join("topology.toml"), text).unwrap();
        folder.join("topology.toml")
    }
}

pub fn send(writer: &Writer, topic: &str, partition: Option<i32>, key: &str, millis: i64, payload: &[u8]) {
    let record = BaseRecord::to(topic).key(key.as_bytes()).payload(payload).timestamp(millis);
    writer.send(BaseRecord { partition, ..record });
}

/// An Avro datum, field by field.
#[derive(Default)]
pub struct Datum(pub Vec<u8>);

impl Datum {
    /// It must not be negative.
    pub fn long(mut self, number: i64) -> Self {
        let mut rest = number << 1;
        while rest > 0x7f {
            self.0.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.bytes(&[rest as u8])
    }

    pub fn string(self, text: &str) -> Self {
        self.long(text.len() as i64).bytes(text.as_bytes())
    }

    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }
}
