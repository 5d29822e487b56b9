//! `inphase demo`: the real Kafka path, against the broker that is built into librdkafka.
//!
//! That broker keeps only the last 5 MiB of a partition, and neither aborts nor fences. So snapshots are
//! frequent enough for the state to stay within it, and if a run fails all the same (say, after the machine
//! has slept) the demo starts over on a new broker.

mod generator;
mod plant;

use crate::cli::common::{Outcome, say};
use crate::cli::service;
use crate::logging;
use crate::monitor::{Observer, Peers};
use crate::settings::deployment;
use anyhow::{Context, Result};
use generator::Generator;
use inphase_core::data::{Nanos, duration};
use inphase_core::dataflow::{Execution, Policy};
use inphase_core::instance::CancelToken;
use inphase_core::lang::expr::time::Start;
use inphase_core::lang::topology::Topology;
use inphase_core::plan::Plan;
use inphase_kafka::Settings;
use inphase_kafka::clock;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::{Map, Value};
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

const TOPOLOGY: &str = include_str!("demo.toml");
const SUMMARY_EVERY: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// Stop after this long, as in `10s` [default: at Ctrl-C]
    #[arg(long, value_parser = duration::parse)]
    duration: Option<Nanos>,
    /// Only send the plant's readings, to topics that it creates on these brokers
    #[arg(long, value_name = "HOST:PORT,...", conflicts_with = "listen")]
    feed: Option<String>,
    /// Where the page and the metrics answer [default: 127.0.0.1:9464]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
}

struct Demo {
    plan: Arc<Plan>,
    observer: Arc<Observer>,
    stop: CancelToken,
    ends_at: Option<Instant>,
}

pub fn run(args: &Args) -> Outcome {
    logging::start("warn", logging::Format::Text);
    let length = args.duration.map(Nanos::to_duration);
    if let Some(brokers) = &args.feed {
        return Ok(feed(brokers, length, &service::watch_signals()?)?);
    }
    let plan = Plan::new(Topology::load(TOPOLOGY).0.context("the bundled topology is not valid")?);
    let observer = Observer::new(&plan, "demo", Peers::new(Box::new(|| Ok(Vec::new())), None), None)?;
    let service = service::start(args.listen.as_deref(), None, &observer)?;
    say("Watching 24 simulated machines. One is failing when two of shaking, hot and warming hold for a second.");
    say(format_args!("Page:    http://{0}/\nMetrics: http://{0}/metrics", service.address));
    let demo = Demo { plan, observer, stop: service.stop, ends_at: length.map(|length| Instant::now() + length) };
    while !demo.is_over() {
        demo.round()?;
    }
    demo.summarise();
    Ok(())
}

fn feed(brokers: &str, length: Option<Duration>, stop: &CancelToken) -> Result<()> {
    let settings = Settings { properties: Default::default(), ..settings(brokers.into())? };
    // A history that is sent again would come late.
    let Some(is_new) = inphase_kafka::create_topics(&settings, &plant::TOPICS, 2, stop)? else { return Ok(()) };
    let producer: BaseProducer = ClientConfig::new().set("bootstrap.servers", brokers).create()?;
    let mut generator = Generator::new(is_new);
    let began = Instant::now();
    say(format_args!("Sending the readings of 24 simulated machines to {brokers}."));
    while !stop.is_cancelled() && length.is_none_or(|length| began.elapsed() < length) {
        generator.send_due(&producer)?;
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(producer.flush(Duration::from_secs(5))?)
}

impl Demo {
    fn is_over(&self) -> bool {
        self.stop.is_cancelled() || self.ends_at.is_some_and(|end| Instant::now() >= end)
    }

    /// Runs on one broker, until the demo is over or that run fails.
    fn round(&self) -> Result<()> {
        let cluster = MockCluster::new(1)?;
        let settings = settings(cluster.bootstrap_servers())?;
        self.observer.queries.use_store(&settings);
        let sinks: Vec<_> = self.plan.topology.sinks.iter().map(|sink| sink.topic.clone()).collect();
        plant::TOPICS.iter().try_for_each(|topic| cluster.create_topic(topic, 2, 1))?;
        sinks
            .iter()
            .chain(&[settings.state_topic(), settings.dead_letter_topic()])
            .try_for_each(|topic| cluster.create_topic(topic, 1, 1))?;
        say(format_args!("Broker:  {0}   (try `kcat -C -b {0} -t {1}`)\n", settings.brokers, sinks[0]));

        let finish = CancelToken::default();
        std::thread::scope(|scope| {
            let running = scope.spawn(|| {
                inphase_kafka::run_on_premade_topics(&settings, &self.plan, &finish, &|report| {
                    self.observer.report(report)
                })
            });
            let watched = self.simulate(&settings.brokers, &sinks, || running.is_finished());
            finish.cancel();
            if let Err(error) = running.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
                say(format_args!("The embedded broker could not keep up its part, so the demo starts over: {error:#}"));
                std::thread::sleep(Duration::from_secs(1));
            }
            watched
        })
    }

    fn simulate(&self, brokers: &str, sinks: &[String], has_failed: impl Fn() -> bool) -> Result<()> {
        let mut config = ClientConfig::new();
        let producer: BaseProducer = config.set("bootstrap.servers", brokers).create()?;
        let consumer: BaseConsumer = config
            .set("group.id", "demo-reader")
            .set("fetch.wait.max.ms", "50")
            .set("auto.offset.reset", "earliest")
            .create()?;
        let mut assignment = TopicPartitionList::new();
        sinks.iter().try_for_each(|topic| assignment.add_partition_offset(topic, 0, Offset::Beginning))?;
        consumer.assign(&assignment)?;

        let mut generator = Generator::new(true);
        let mut summarised = Instant::now();
        while !self.is_over() && !has_failed() {
            generator.send_due(&producer)?;
            if let Some(Ok(message)) = consumer.poll(Duration::from_millis(50)) {
                let sink = self
                    .plan
                    .topology
                    .sinks
                    .iter()
                    .find(|sink| sink.topic == message.topic())
                    .context("a record of no sink")?;
                writeln!(
                    std::io::stdout(),
                    "{}",
                    alert_line(&sink.name, serde_json::from_slice(message.payload().unwrap_or_default())?)
                )?;
            }
            if summarised.elapsed() >= SUMMARY_EVERY {
                self.summarise();
                summarised = Instant::now();
            }
        }
        Ok(())
    }

    fn summarise(&self) {
        let [records, sent, saved] = self.observer.totals();
        let possible = sent + saved;
        let percent = saved * 100 / (sent + saved).max(1);
        say(format_args!(
            "  {records} records so far. Δ suppression saved {saved} of {possible} messages ({percent}%)."
        ));
    }
}

fn settings(brokers: String) -> Result<Settings> {
    Ok(Settings {
        brokers,
        group: "demo".into(),
        // The embedded broker takes three seconds to assign under the classic protocol.
        // It also writes its transactions' markers without a checksum.
        properties: [("group.protocol", "consumer"), ("check.crcs", "false")]
            .map(|(name, value)| (name.into(), value.into()))
            .into(),
        tokens: None,
        instance_id: None,
        advertised: None,
        checkpoint_interval: deployment::CHECKPOINT_INTERVAL,
        min_journal_bytes: 256 << 10,
        max_replay: deployment::MAX_REPLAY,
        // The embedded broker keeps too little of a topic to go back in it.
        correct_within: Nanos::ZERO,
        start: Start::Earliest,
        emit_from: Some(clock::now()),
        tasks: None,
        warm_from: None,
        drops_state: false,
        leaves_topics: Vec::new(),
        skips_lost: true,
        drains: false,
        until: None,
        replication_factor: None,
        schemas: inphase_kafka::Catalogue::default(),
        execution: Execution { stopwatch: Some(clock::stopwatch), ..Execution::new(Policy::default(), 1)? },
    })
}

fn alert_line(sink: &str, mut record: Map<String, Value>) -> String {
    let mut take =
        |name: &str| record.shift_remove(name).and_then(|value| value.as_str().map(String::from)).unwrap_or_default();
    let time = take("time");
    let status = take("status");
    let machine = format!("{}/{}", take("plant"), take("machine"));
    let details: String = record.iter().map(|(name, value)| format!("  {name}={value}")).collect();
    format!("{}  {status:<8}  {sink:<7}  {machine:<9}{details}", time.get(11..19).unwrap_or(&time)).trim_end().into()
}
