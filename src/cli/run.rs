//! `inphase run`

use super::common::{self, ExecutionArgs, Failure, Outcome, Warnings};
use super::service;
use super::settings::Layers;
use crate::clock;
use crate::engine::Policy;
use crate::expr::duration::{self, MILLISECOND};
use crate::expr::time::{self, Start};
use crate::kafka::{self, Settings};
use crate::observe::Observer;
use crate::observe::notices::records;
use crate::topology::{Format, Topology, topic_name_fault};
use clap::ValueEnum;
use std::path::PathBuf;

pub const CHECKPOINT_INTERVAL: i64 = 100 * MILLISECOND;
const LEAST_JOURNAL_BYTES: usize = 16 << 20;

#[derive(clap::Args)]
#[command(
    after_help = "Each setting can also come from the --config file (`checkpoint_interval = \"1s\"`; Kafka properties \
                        under `[kafka]`) or a variable (INPHASE_CHECKPOINT_INTERVAL, INPHASE_KAFKA_SASL_PASSWORD)."
)]
pub struct Args {
    topology: PathBuf,
    /// Bootstrap servers [default: localhost:9092]
    #[arg(long, short, value_name = "HOST:PORT,...")]
    brokers: Option<String>,
    /// The consumer group, and the prefix of its internal topics [default: the topology's name]
    #[arg(long)]
    group: Option<String>,
    /// A librdkafka property, for TLS, SASL or compression
    #[arg(short = 'X', value_name = "NAME=VALUE")]
    properties: Vec<String>,
    /// These settings as TOML [default: inphase.toml, if present]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where /metrics, /healthz and /readyz answer [default: 127.0.0.1:9464]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// How often output becomes visible [default: 100ms]
    #[arg(long, value_name = "DURATION")]
    checkpoint_interval: Option<String>,
    /// Take no snapshot for the journal's size until it has this many bytes [default: 16777216]
    #[arg(long, value_name = "BYTES")]
    snapshot_after: Option<String>,
    /// How many shares the keys are split into; this release has one [default: 1]
    #[arg(long, value_name = "N")]
    tasks: Option<String>,
    /// Where a first start reads from: earliest, latest or a time [default: earliest]
    #[arg(long)]
    start: Option<String>,
    /// `now` or a time: earlier phases build state and write nothing. Kept from the first start
    #[arg(long, value_name = "TIME")]
    emit_from: Option<String>,
    /// A stable identity, so that a restart waits for no timeout
    #[arg(long, value_name = "ID")]
    instance_id: Option<String>,
    /// Go on, keeping the state, when retention has deleted unread records
    #[arg(long)]
    skip_lost: bool,
    /// Read to the present end of every partition, close the last phases, commit and exit
    #[arg(long)]
    drain: bool,
    /// Drain through the last phase that starts before this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// For topics that are created [default: the broker's]
    #[arg(long, value_name = "N")]
    replication_factor: Option<String>,
    #[command(flatten)]
    execution: ExecutionArgs,
}

pub fn run(args: &Args) -> Outcome {
    let plan = common::load(&args.topology, Warnings::Shown)?;
    let layers = args.layers()?;
    let settings = settings(&layers, &plan.topology)?;
    service::start_logging("info");
    let observer = Observer::new(&plan)?;
    let service = service::start(layers.text("listen").as_deref(), &observer)?;
    tracing::info!("metrics are at http://{}/metrics", service.address);

    let result = kafka::run(&settings, &plan, &service.stop, &|report| observer.report(report));
    observer.finish();
    result?;
    let read = records(observer.totals()[0]);
    tracing::info!("{}, having read {read}", if service.stop.is_raised() { "stopped" } else { "drained" });
    Ok(())
}

impl Args {
    fn layers(&self) -> Result<Layers, Failure> {
        let raised = |flag: bool| flag.then(|| "true".to_string());
        let flags = [
            ("brokers", self.brokers.clone()),
            ("group", self.group.clone()),
            ("listen", self.listen.clone()),
            ("checkpoint_interval", self.checkpoint_interval.clone()),
            ("snapshot_after", self.snapshot_after.clone()),
            ("tasks", self.tasks.clone()),
            ("start", self.start.clone()),
            ("emit_from", self.emit_from.clone()),
            ("instance_id", self.instance_id.clone()),
            ("skip_lost", raised(self.skip_lost)),
            ("drain", raised(self.drain)),
            ("until", self.until.clone()),
            ("replication_factor", self.replication_factor.clone()),
            ("scheduler", self.execution.scheduler.map(|policy| policy.name().into())),
            ("threads", self.execution.threads.map(|threads| threads.to_string())),
        ];
        let mut layers = Layers::load(self.config.as_deref(), &flags)?;
        for property in &self.properties {
            // The text is not shown, since it may be a secret.
            let (name, value) = property.split_once('=').ok_or(Failure::Usage("-X takes NAME=VALUE".into()))?;
            layers.properties.insert(name.into(), value.into());
        }
        Ok(layers)
    }
}

fn settings(layers: &Layers, topology: &Topology) -> Result<Settings, Failure> {
    let name = |text: &str| topic_name_fault(text).map_or(Ok(text.to_string()), Err);
    let until = layers.get("until", time::argument)?;
    let policy = |text: &str| {
        Policy::from_str(text, false).map_err(|_| format!("`{text}` is none of {:?}", Policy::ALL.map(Policy::name)))
    };
    let execution = ExecutionArgs { scheduler: layers.get("scheduler", policy)?, threads: layers.count("threads")? };
    let settings = Settings {
        brokers: layers.text("brokers").unwrap_or("localhost:9092".into()),
        group: layers.get("group", name)?.unwrap_or(topology.name.clone()),
        properties: layers.properties.clone(),
        instance_id: layers.get("instance_id", name)?,
        checkpoint_interval: layers.get("checkpoint_interval", duration::parse)?.unwrap_or(CHECKPOINT_INTERVAL),
        least_journal_bytes: layers.count("snapshot_after")?.unwrap_or(LEAST_JOURNAL_BYTES),
        start: layers.get("start", str::parse)?.unwrap_or(Start::Earliest),
        emit_from: layers
            .get("emit_from", |text| if text == "now" { Ok(clock::now()) } else { time::argument(text) })?,
        skips_lost: layers.flag("skip_lost")?,
        drains: layers.flag("drain")? || until.is_some(),
        until,
        replication_factor: layers.count("replication_factor")?.map(|factor| factor.min(i16::MAX as usize) as i32),
        has_admin_api: true,
        execution: execution.execution()?,
    };
    let sources = topology.sources.iter().map(|source| (&source.name, &source.topic, source.format));
    let mut ends = sources.chain(topology.sinks.iter().map(|sink| (&sink.name, &sink.topic, sink.format)));
    let fault = (settings.properties.iter().find_map(|(name, value)| kafka::property_fault(name, value)))
        .or_else(|| topic_name_fault(&settings.dead_letter_topic()))
        .or_else(|| {
            ends.find_map(|(name, topic, format)| match format {
                Format::Avro => {
                    Some(format!("`{name}` has format = \"avro\", and this release reads and writes only JSON"))
                }
                Format::Json => (*topic == settings.state_topic())
                    .then(|| format!("`{name}` uses `{topic}`, which is the group's state topic")),
            })
        });
    if layers.count("tasks")?.is_some_and(|tasks| tasks > 1) {
        return Err(Failure::Usage("this release runs one task; further instances stand by".into()));
    }
    fault.map_or(Ok(settings), |fault| Err(Failure::Usage(fault)))
}
