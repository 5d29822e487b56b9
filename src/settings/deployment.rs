//! The settings of a command that talks to a group, from its flags, the environment and the file.

use super::layers::Layers;
use super::schemas;
use crate::cli::common::{ExecutionArgs, Failure};
use inphase_core::data::{Nanos, duration};
use inphase_core::lang::expr::time;
use inphase_core::lang::expr::time::Start;
use inphase_core::lang::topology::{Topology, topic_name_fault};
use inphase_core::plan::stages::MAX_TASKS;
use inphase_kafka::clock;
use inphase_kafka::{Catalogue, Settings};
use std::path::{Path, PathBuf};

pub const CHECKPOINT_INTERVAL: Nanos = Nanos::from_millis(100);
const CORRECT_WITHIN: Nanos = Nanos::from_secs(3600);
pub const MAX_REPLAY: Nanos = Nanos::from_secs(4);
const MIN_JOURNAL_BYTES: usize = 16 << 20;

/// Those of all commands, which may share one file.
#[rustfmt::skip]
const NAMES: &[&str] = &[
    "brokers", "group", "listen", "checkpoint_interval", "snapshot_after", "tasks", "start", "emit_from", "instance_id",
    "skip_lost", "drop_state", "drain", "until", "replication_factor", "scheduler", "threads", "schema_registry",
    "schema_registry_user", "schema_registry_password", "schema_registry_password_file", "schema_registry_token",
    "schema_registry_token_file", "schema_registry_ca_file", "dry_run", "max_keys", "advertise", "api_token",
    "api_token_file", "log_format", "alertmanager", "webhook", "forward_token", "forward_token_file", "forward_ca_file",
    "leave_topic", "correct_within", "max_open_bytes", "warm_from", "max_memory", "max_replay",
];

#[derive(clap::Args)]
pub struct GroupArgs {
    /// Bootstrap servers [default: localhost:9092]
    #[arg(long, short, value_name = "HOST:PORT,...")]
    brokers: Option<String>,
    /// The consumer group, and the prefix of its internal topics [default: the topology's name]
    #[arg(long)]
    group: Option<String>,
    /// For Avro in Confluent's wire format. Of several, whichever answers is used
    #[arg(long, value_name = "URL,...")]
    schema_registry: Option<String>,
    /// A librdkafka property, for TLS, SASL or compression
    #[arg(short = 'X', value_name = "NAME=VALUE")]
    properties: Vec<String>,
    /// These settings as TOML [default: inphase.toml, if present]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn raised(flag: bool) -> Option<String> {
    flag.then(|| "true".into())
}

/// The value of a setting that is a list, from a flag that may be given several times.
pub fn listed(values: &[String]) -> Option<String> {
    (!values.is_empty()).then(|| values.join(","))
}

pub fn task_count(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|count| (1..=MAX_TASKS).contains(count));
    count.ok_or(format!("`{text}` is not a whole number from 1 to {MAX_TASKS}"))
}

pub fn address(text: &str) -> Result<String, String> {
    let is_fit =
        text.parse::<ureq::http::uri::Authority>().is_ok_and(|parsed| parsed.port().is_some() && !text.contains('@'));
    is_fit.then(|| text.into()).ok_or(format!("`{text}` is not HOST:PORT"))
}

/// The token of the API, and the header that gives it.
pub fn api_token(layers: &Layers) -> Result<(Option<String>, Option<String>), Failure> {
    let token = layers.secret("api_token")?;
    let header = token.as_deref().map(crate::http::bearer).transpose();
    Ok((token, header.map_err(|why| Failure::Usage(format!("`api_token` {why}")))?))
}

impl GroupArgs {
    /// `flags` are the command's own.
    pub fn layers(&self, flags: &[(&str, Option<String>)]) -> Result<Layers, Failure> {
        let flags = [
            &[
                ("brokers", self.brokers.clone()),
                ("group", self.group.clone()),
                ("schema_registry", self.schema_registry.clone()),
            ],
            flags,
        ]
        .concat();
        let mut layers = Layers::load(self.config.as_deref(), NAMES, &flags)?;
        for property in &self.properties {
            // The text is not shown, since it may be a secret.
            let (name, value) = property.split_once('=').ok_or(Failure::Usage("-X takes NAME=VALUE".into()))?;
            layers.set_property(name, value.into());
        }
        Ok(layers)
    }
}

/// All that needs no topology. `group` is the default.
pub fn connection(layers: &Layers, group: &str) -> Result<Settings, Failure> {
    let name = |text: &str| topic_name_fault(text).map_or(Ok(text.to_string()), Err);
    let until = layers.get("until", time::argument)?;
    let execution = ExecutionArgs {
        scheduler: layers.get("scheduler", crate::cli::common::policy)?,
        threads: layers.count("threads")?,
        max_keys: layers.count("max_keys")?,
        max_open_bytes: layers.count("max_open_bytes")?,
    };
    let mut properties = layers.properties_with_secrets()?;
    let brokers = layers.text("brokers").unwrap_or("localhost:9092".into());
    let settings = Settings {
        group: layers.get("group", name)?.unwrap_or(group.into()),
        tokens: crate::tokens::take_from(&mut properties, &brokers).map_err(Failure::Usage)?,
        brokers,
        properties,
        instance_id: layers.get("instance_id", name)?,
        advertised: layers.get("advertise", address)?,
        checkpoint_interval: layers.get("checkpoint_interval", duration::parse)?.unwrap_or(CHECKPOINT_INTERVAL),
        min_journal_bytes: layers.count("snapshot_after")?.unwrap_or(MIN_JOURNAL_BYTES),
        max_replay: layers.get("max_replay", duration::parse)?.unwrap_or(MAX_REPLAY),
        correct_within: layers.get("correct_within", duration::parse)?.unwrap_or(CORRECT_WITHIN),
        start: layers.get("start", str::parse)?.unwrap_or(Start::Earliest),
        emit_from: layers
            .get("emit_from", |text| if text == "now" { Ok(clock::now()) } else { time::argument(text) })?,
        tasks: layers.get("tasks", task_count)?,
        warm_from: layers
            .get("warm_from", |text| if text == "now" { Ok(clock::now()) } else { time::argument(text) })?,
        drops_state: layers.flag("drop_state")?,
        leaves_topics: layers
            .text("leave_topic")
            .unwrap_or_default()
            .split(',')
            .map(|topic| topic.trim().into())
            .collect(),
        skips_lost: layers.flag("skip_lost")?,
        drains: layers.flag("drain")? || until.is_some(),
        until,
        replication_factor: layers.count("replication_factor")?.map(|factor| factor.min(i16::MAX as usize) as i32),
        schemas: Catalogue { registry: schemas::registry(layers)?, ..Catalogue::default() },
        execution: execution.execution()?,
    };
    let fault = settings.properties.iter().find_map(|(name, value)| inphase_kafka::property_fault(name, value));
    fault.map_or(Ok(settings), |fault| Err(Failure::Usage(fault)))
}

/// `path` is the topology's.
pub fn settings(layers: &Layers, topology: &Topology, path: &Path) -> Result<Settings, Failure> {
    let mut settings = connection(layers, &topology.name)?;
    settings.schemas.files = schemas::files(topology, path)?;
    let sources =
        topology.sources.iter().flat_map(|source| source.topics.named().iter().map(|topic| (&source.name, topic)));
    let mut ends = sources.chain(topology.sinks.iter().map(|sink| (&sink.name, &sink.topic)));
    let fault = topic_name_fault(&settings.task_topic(MAX_TASKS)).or_else(|| {
        let (name, topic) = ends.find(|(_, topic)| settings.is_internal_topic(topic))?;
        Some(format!("`{name}` uses `{topic}`, a name that the group keeps for its state"))
    });
    fault.map_or(Ok(settings), |fault| Err(Failure::Usage(fault)))
}
