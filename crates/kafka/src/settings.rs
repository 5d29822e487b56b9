//! What a deployment chooses, and the librdkafka properties of each client.

use crate::client::{Tokens, wire_log};
use crate::schemas::Catalogue;
use crate::wire::{self, FetchOptions};
use inphase_core::data::Nanos;
use inphase_core::dataflow::Execution;
use inphase_core::instance::topics;
use inphase_core::lang::expr::time::Start;
use inphase_core::lang::topology::dead_letter_topic;
use rdkafka::ClientConfig;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone)]
pub struct Settings {
    pub brokers: String,
    pub group: String,
    pub properties: BTreeMap<String, String>,
    pub tokens: Option<Arc<Tokens>>,
    /// Stable across restarts, if the user gave one.
    pub instance_id: Option<String>,
    /// Where other instances and `inphase state` reach this one.
    pub advertised: Option<String>,
    /// Nanoseconds, like the times below.
    pub checkpoint_interval: Nanos,
    pub min_journal_bytes: usize,
    pub max_replay: Nanos,
    pub correct_within: Nanos,
    pub start: Start,
    pub emit_from: Option<Nanos>,
    /// For a first start, or a rescale.
    pub tasks: Option<usize>,
    pub warm_from: Option<Nanos>,
    pub drops_state: bool,
    /// The topics that an edit may stop writing a sink to.
    pub leaves_topics: Vec<String>,
    pub skips_lost: bool,
    pub drains: bool,
    pub until: Option<Nanos>,
    /// For the topics that are created. `None` is the broker's default.
    pub replication_factor: Option<i32>,
    pub execution: Execution,
    pub schemas: Catalogue,
}

/// Properties that `-X` cannot set, and why.
const RESERVED: [(&str, &str); 16] = [
    ("bootstrap.servers", "use --brokers"),
    ("metadata.broker.list", "use --brokers"),
    ("group.id", "use --group"),
    ("group.instance.id", "use --instance-id"),
    ("transactional.id", "it follows from --group and --instance-id"),
    ("auto.offset.reset", "use --start, or --skip-lost"),
    ("enable.auto.commit", EXACTLY_ONCE),
    ("auto.commit.enable", EXACTLY_ONCE),
    ("enable.auto.offset.store", EXACTLY_ONCE),
    ("enable.idempotence", EXACTLY_ONCE),
    ("enable.partition.eof", EXACTLY_ONCE),
    ("isolation.level", EXACTLY_ONCE),
    ("acks", EXACTLY_ONCE),
    ("request.required.acks", EXACTLY_ONCE),
    ("delivery.report.only.error", EXACTLY_ONCE),
    ("partitioner", "records go to the partition that Java's producer would pick"),
];
const EXACTLY_ONCE: &str = "exactly-once rests on it";
const DEFAULT_CLIENT_ID: &str = "inphase";

/// Why the property cannot be used, if so. It never shows the value of one that may be a secret.
pub fn property_fault(name: &str, value: &str) -> Option<String> {
    if let Some((start, _)) = name.split_once(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c)) {
        return Some(format!("the Kafka property `{start}` must be followed by `=` and its value"));
    }
    // librdkafka takes a topic's properties with this prefix too.
    let bare = name.strip_prefix("topic.").unwrap_or(name);
    let reserved = RESERVED.iter().find(|(reserved, _)| *reserved == bare).map(|(_, why)| *why);
    if let Some(why) = reserved.or_else(|| wire::refusal_of(name, value)) {
        return Some(format!("the Kafka property `{name}` cannot be set: {why}"));
    }
    match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => None,
        Err(rdkafka::error::KafkaError::ClientConfig(_, why, ..)) => {
            Some(format!("the Kafka property `{name}` is refused: {why}"))
        }
        Err(_) => Some(format!("the Kafka property `{name}` holds a NUL character")),
    }
}

impl Settings {
    pub fn state_topic(&self) -> String {
        topics::state_topic(&self.group)
    }

    pub fn exchange_topic(&self, tasks: usize) -> Option<String> {
        topics::exchange_topic(&self.group, tasks)
    }

    /// The topic whose partitions the group hands out as tasks.
    pub fn task_topic(&self, tasks: usize) -> String {
        topics::task_topic(&self.group, tasks)
    }

    pub fn dead_letter_topic(&self) -> String {
        dead_letter_topic(&self.group)
    }

    /// Whether the name is that of the group's state topic, or of an exchange topic for any number of tasks.
    pub fn is_internal_topic(&self, topic: &str) -> bool {
        topics::is_internal_topic(&self.group, topic)
    }

    pub(crate) fn client_id(&self) -> &str {
        self.properties.get("client.id").map_or(DEFAULT_CLIENT_ID, String::as_str)
    }

    pub(crate) fn has_classic_protocol(&self) -> bool {
        self.properties.get("group.protocol").is_none_or(|protocol| protocol.eq_ignore_ascii_case("classic"))
    }

    /// The user's properties override `defaults`, and `fixed` overrides both.
    fn client(&self, defaults: &[(&str, &str)], fixed: &[(&str, &str)]) -> ClientConfig {
        const COMMON: [(&str, &str); 4] = [
            ("client.id", DEFAULT_CLIENT_ID),
            ("allow.auto.create.topics", "false"),
            ("reconnect.backoff.max.ms", "1000"),
            // Starting again from the bootstrap servers after an outage leaves a producer's transactional calls hanging.
            ("metadata.recovery.strategy", "none"),
        ];
        // If librdkafka came first, OpenSSL would clean up at exit, under threads that are still fetching.
        openssl::init();
        let mut config = ClientConfig::new();
        // The OpenSSL that is built in honours these variables, but otherwise looks only in /usr/local/ssl.
        if ["SSL_CERT_FILE", "SSL_CERT_DIR"]
            .iter()
            .all(|name| std::env::var_os(name).is_none_or(|path| path.is_empty()))
        {
            config.set("ssl.ca.location", "probe");
        }
        let users = self.properties.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in COMMON.iter().chain(defaults).copied().chain(users).chain(fixed.iter().copied()) {
            config.set(name, value);
        }
        config.set("bootstrap.servers", &self.brokers);
        config
    }

    pub(crate) fn admin(&self) -> ClientConfig {
        self.client(&[], &[])
    }

    /// Sees where partitions really end, past open transactions.
    pub(crate) fn probe(&self) -> ClientConfig {
        let mut config = self.client(&[], &[("isolation.level", "read_uncommitted")]);
        config.remove("group.protocol");
        wire_log::enable(&mut config, wire_log::VERSIONS);
        config
    }

    /// For our own connections.
    pub(crate) fn fetcher(&self) -> ClientConfig {
        self.client(&FetchOptions::DEFAULTS, &[])
    }

    /// Asks for offsets as a committed reader sees them. It names the group, but never joins it.
    pub(crate) fn reader(&self) -> ClientConfig {
        let fixed =
            [("group.id", self.group.as_str()), ("isolation.level", "read_committed"), ("enable.auto.commit", "false")];
        self.client(&[], &fixed)
    }

    /// Sees a group's offsets without waiting for its open transactions.
    pub(crate) fn onlooker(&self) -> ClientConfig {
        let mut config = self.reader();
        config.set("isolation.level", "read_uncommitted");
        config
    }

    pub(crate) fn member(&self, instance_id: Option<&str>) -> ClientConfig {
        let classic = [
            ("partition.assignment.strategy", "cooperative-sticky"),
            ("session.timeout.ms", "10000"),
            ("heartbeat.interval.ms", "500"),
        ];
        let mut fixed =
            vec![("group.id", self.group.as_str()), ("enable.auto.commit", "false"), ("auto.offset.reset", "latest")];
        fixed.extend(instance_id.map(|id| ("group.instance.id", id)));
        // If the subscription changes while an answer about the old one is on its way, librdkafka takes the new
        // topic for missing until it next asks.
        let refresh = [("topic.metadata.refresh.interval.ms", "2000")];
        self.client(&[if self.has_classic_protocol() { &classic[..] } else { &[] }, &refresh].concat(), &fixed)
    }

    pub(crate) fn producer(&self, transactional_id: &str, max_batch_bytes: usize, timeout: Duration) -> ClientConfig {
        let batch = max_batch_bytes.to_string();
        let timeout = timeout.as_millis().to_string();
        let defaults = [
            ("batch.size", batch.as_str()),
            ("transaction.timeout.ms", timeout.as_str()),
            // A commit sends its records together, when it has them all.
            ("linger.ms", "100"),
            // Offsets sent right after a commit are refused once, and wait this long.
            ("retry.backoff.ms", "2"),
            // What brokers take by default, so that any record that was read fits in a dead letter.
            ("message.max.bytes", "1048576"),
        ];
        let fixed = [("transactional.id", transactional_id), ("partitioner", "murmur2_random")];
        let mut config = self.client(&defaults, &fixed);
        wire_log::enable(&mut config, wire_log::REQUESTS);
        config
    }
}
