//! Clients that set tests up and see what came out.

use super::{TIMEOUT, eventually};
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use std::process::Command;
use std::time::Duration;

pub struct Kafka {
    pub address: String,
    /// Sees past open transactions.
    probe: BaseConsumer,
}

pub struct Writer(pub ThreadedProducer<DefaultProducerContext>);

impl Writer {
    pub fn send(&self, mut record: BaseRecord<'_, [u8], [u8]>) {
        while let Err((error, unsent)) = self.0.send(record) {
            assert_eq!(error.rdkafka_error_code(), Some(rdkafka::error::RDKafkaErrorCode::QueueFull));
            record = unsent;
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn flush(&self) {
        eventually(|| self.0.flush(Duration::ZERO).ok(), || "records to be delivered".into());
    }
}

/// Kafka's jars, for `java` and `javac`.
pub fn classpath() -> String {
    let jars = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka/jars")).output().unwrap().stdout;
    format!("{}/*", String::from_utf8(jars).unwrap().trim())
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

fn config(address: &str, properties: &[(&str, &str)]) -> ClientConfig {
    [("bootstrap.servers", address)]
        .iter()
        .chain(properties)
        .map(|(name, value)| (name.to_string(), value.to_string()))
        .collect()
}

impl Kafka {
    pub fn new(address: &str) -> Kafka {
        Kafka {
            address: address.into(),
            probe: config(address, &[("isolation.level", "read_uncommitted")]).create().unwrap(),
        }
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        config(&self.address, &[]).create().unwrap()
    }

    pub fn writer(&self, properties: &[(&str, &str)]) -> Writer {
        Writer(config(&self.address, &[&[("enable.idempotence", "true")], properties].concat()).create().unwrap())
    }

    pub fn create(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        self.create_as(NewTopic::new(topic, partitions, TopicReplication::Fixed(-1)), settings);
    }

    /// With one partition on these brokers, of which the first leads it.
    pub fn create_on(&self, topic: &str, brokers: &[i32], settings: &[(&str, &str)]) {
        self.create_as(NewTopic::new(topic, 1, TopicReplication::Variable(&[brokers])), settings);
    }

    fn create_as<'a>(&self, new: NewTopic<'a>, settings: &[(&'a str, &'a str)]) {
        let (topic, partitions) = (new.name, new.num_partitions);
        let new = NewTopic { config: settings.to_vec(), ..new };
        block_on(self.admin().create_topics([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
        eventually(
            || self.try_ranges(topic).filter(|ranges| ranges.len() == partitions as usize),
            || format!("topic {topic}"),
        );
    }

    pub fn delete(&self, topic: &str) {
        block_on(self.admin().delete_topics(&[topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
    }

    pub fn delete_before(&self, topic: &str, partition: i32, offset: i64) {
        let mut ends = TopicPartitionList::new();
        ends.add_partition_offset(topic, partition, Offset::Offset(offset)).unwrap();
        block_on(self.admin().delete_records(&ends, &AdminOptions::new())).unwrap().elements()[0].error().unwrap();
    }

    pub fn grow(&self, topic: &str, partitions: usize) {
        block_on(self.admin().create_partitions([&NewPartitions::new(topic, partitions)], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        eventually(
            || self.try_ranges(topic).filter(|ranges| ranges.len() == partitions),
            || format!("{topic} to grow"),
        );
    }

    pub fn set(&self, topic: &str, name: &str, value: &str) {
        let change = AlterConfig::new(ResourceSpecifier::Topic(topic)).set(name, value);
        block_on(self.admin().alter_configs([&change], &AdminOptions::new())).unwrap().remove(0).unwrap();
    }

    pub fn setting(&self, topic: &str, name: &str) -> String {
        let described =
            block_on(self.admin().describe_configs([&ResourceSpecifier::Topic(topic)], &AdminOptions::new()));
        described.unwrap().remove(0).unwrap().get(name).unwrap().value.clone().unwrap()
    }

    fn try_ranges(&self, topic: &str) -> Option<Vec<(i64, i64)>> {
        let metadata = self.probe.fetch_metadata(Some(topic), TIMEOUT).ok()?;
        let count = metadata.topics()[0].partitions().len() as i32;
        (0..count).map(|partition| self.probe.fetch_watermarks(topic, partition, TIMEOUT).ok()).collect()
    }

    /// Each partition's first offset and its end. None for a topic that does not exist.
    pub fn ranges(&self, topic: &str) -> Vec<(i64, i64)> {
        eventually(|| self.try_ranges(topic), || format!("the offsets of {topic}"))
    }

    fn partitions(&self, topic: &str) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        (0..self.ranges(topic).len())
            .for_each(|number| list.add_partition_offset(topic, number as i32, Offset::Beginning).unwrap());
        list
    }

    /// How many of the topic's offsets the group has not committed.
    pub fn lag(&self, group: &str, topic: &str) -> i64 {
        let properties = [("group.id", group), ("isolation.level", "read_uncommitted")];
        let consumer: BaseConsumer = config(&self.address, &properties).create().unwrap();
        let committed = eventually(
            || consumer.committed_offsets(self.partitions(topic), TIMEOUT).ok(),
            || format!("the offsets of {group}"),
        );
        let committed: i64 = committed.elements().iter().map(|element| element.offset().to_raw().unwrap().max(0)).sum();
        self.ranges(topic).iter().map(|(_, end)| end).sum::<i64>() - committed
    }

    /// A consumer of the group, which has not subscribed yet.
    pub fn consumer(&self, group: &str) -> BaseConsumer {
        config(&self.address, &[("group.id", group), ("enable.auto.commit", "false")]).create().unwrap()
    }

    pub fn delete_group(&self, group: &str) {
        block_on(self.admin().delete_groups(&[group], &AdminOptions::new())).unwrap().remove(0).unwrap();
    }

    /// Until every replica of every partition is in step again.
    pub fn await_replicas(&self) {
        let are_in_step = || {
            let metadata = self.probe.fetch_metadata(None, Duration::from_secs(2)).ok()?;
            let mut partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
            partitions.all(|partition| partition.isr().len() == partition.replicas().len()).then_some(())
        };
        eventually(are_in_step, || "replicas".into());
    }

    pub fn topics(&self) -> Vec<String> {
        self.probe.fetch_metadata(None, TIMEOUT).unwrap().topics().iter().map(|topic| topic.name().into()).collect()
    }

    /// Runs Kafka's own `kafka-consumer-groups`, and gives what it prints. `arguments` are separated by spaces.
    pub fn group_tool(&self, arguments: &str) -> String {
        let mut tool = Command::new("java");
        tool.args(["-classpath", &classpath()]);
        tool.args(["org.apache.kafka.tools.consumer.group.ConsumerGroupCommand", "--bootstrap-server", &self.address]);
        super::process::finish(tool.args(arguments.split(' '))).expect(0, &[]).out
    }

    /// Lets the clients with this id fetch so many bytes a second.
    pub fn set_quota(&self, client_id: &str, bytes: usize) {
        let mut tool = Command::new("java");
        tool.args([
            "-classpath",
            &classpath(),
            "org.apache.kafka.tools.ConfigCommand",
            "--bootstrap-server",
            &self.address,
        ]);
        tool.args(["--alter", "--entity-type", "clients", "--entity-name", client_id, "--add-config"]);
        super::process::finish(tool.arg(format!("consumer_byte_rate={bytes}"))).expect(0, &[]);
    }

    /// Reads on from the topic's present end.
    pub fn follow(&self, topic: &str, isolation: &str) -> BaseConsumer {
        let properties = [
            ("group.id", "reader"),
            ("enable.auto.commit", "false"),
            ("isolation.level", isolation),
            ("fetch.wait.max.ms", "100"),
        ];
        let (consumer, mut ends): (BaseConsumer, _) =
            (config(&self.address, &properties).create().unwrap(), TopicPartitionList::new());
        for (number, (_, end)) in (0..).zip(self.ranges(topic)) {
            ends.add_partition_offset(topic, number, Offset::Offset(end)).unwrap();
        }
        consumer.assign(&ends).unwrap();
        consumer
    }

    /// Every committed record that is there now, in order within each partition.
    pub fn each_committed(&self, topic: &str, mut visit: impl FnMut(OwnedMessage)) {
        let properties = [
            ("group.id", "reader"),
            ("enable.auto.commit", "false"),
            ("isolation.level", "read_committed"),
            ("enable.partition.eof", "true"),
            ("fetch.wait.max.ms", "10"),
            ("fetch.queue.backoff.ms", "10"),
        ];
        let (consumer, partitions): (BaseConsumer, _) =
            (config(&self.address, &properties).create().unwrap(), self.partitions(topic));
        consumer.assign(&partitions).unwrap();
        let mut ended = std::collections::HashSet::new();
        while ended.len() < partitions.count() {
            match consumer.poll(TIMEOUT) {
                Some(Ok(message)) => visit(message.detach()),
                Some(Err(KafkaError::PartitionEOF(partition))) => _ = ended.insert(partition),
                other => panic!("reading {topic}: {other:?}"),
            }
        }
    }

    pub fn committed(&self, topic: &str) -> Vec<OwnedMessage> {
        let mut messages = Vec::new();
        self.each_committed(topic, |message| messages.push(message));
        messages
    }
}
