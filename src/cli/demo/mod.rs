//! `inphase demo`: the real Kafka path, against the broker that is built into librdkafka.
//!
//! That broker keeps only the last 5 MiB of a partition, and neither aborts nor fences. So snapshots are
//! frequent enough for the state to stay within it, and if a run fails all the same (say, after the machine
//! has slept) the demo starts over on a new broker.

mod plant;

use super::common::{Outcome, say};
use super::{deployment, service};
use crate::clock;
use crate::engine::{Execution, Policy};
use crate::expr::duration::{self, MILLISECOND};
use crate::expr::time::Start;
use crate::kafka::{self, Flag, Settings};
use crate::observe::Observer;
use crate::plan::Plan;
use crate::topology::Topology;
use anyhow::{Context, Result};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::{Map, Value};
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

const TOPOLOGY: &str = include_str!("demo.toml");
/// A little over the topology's longest window, so that it can alert at once.
const HISTORY_TICKS: i64 = 65_000 / plant::TICK_MILLIS;
const SUMMARY_EVERY: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// Stop after this long, as in `10s` [default: at Ctrl-C]
    #[arg(long, value_parser = duration::parse)]
    duration: Option<i64>,
    /// Where /metrics answers [default: 127.0.0.1:9464]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
}

struct Demo {
    plan: Arc<Plan>,
    observer: Arc<Observer>,
    stop: Flag,
    ends_at: Option<Instant>,
}

pub fn run(args: &Args) -> Outcome {
    service::start_logging("warn");
    let plan = Plan::new(Topology::load(TOPOLOGY).0.context("the bundled topology is not valid")?);
    let observer = Observer::new(&plan)?;
    let service = service::start(args.listen.as_deref(), &observer)?;
    say("Watching 24 simulated machines. One is failing when two of shaking, hot and warming hold for a second.");
    say(format_args!("Metrics: http://{}/metrics", service.address));
    let ends_at = args.duration.map(|nanos| Instant::now() + Duration::from_nanos(nanos as u64));
    let demo = Demo { plan, observer, stop: service.stop, ends_at };
    while !demo.is_over() {
        demo.round()?;
    }
    demo.summarise();
    Ok(())
}

impl Demo {
    fn is_over(&self) -> bool {
        self.stop.is_raised() || self.ends_at.is_some_and(|end| Instant::now() >= end)
    }

    /// Runs on one broker, until the demo is over or that run fails.
    fn round(&self) -> Result<()> {
        let cluster = MockCluster::new(1)?;
        let settings = settings(cluster.bootstrap_servers())?;
        let sinks: Vec<_> = self.plan.topology.sinks.iter().map(|sink| sink.topic.clone()).collect();
        plant::TOPICS.iter().try_for_each(|topic| cluster.create_topic(topic, 2, 1))?;
        sinks
            .iter()
            .chain(&[settings.state_topic(), settings.dead_letter_topic()])
            .try_for_each(|topic| cluster.create_topic(topic, 1, 1))?;
        say(format_args!("Broker:  {0}   (try `kcat -C -b {0} -t {1}`)\n", settings.brokers, sinks[0]));

        let finish = Flag::default();
        std::thread::scope(|scope| {
            let running =
                scope.spawn(|| kafka::run(&settings, &self.plan, &finish, &|report| self.observer.report(report)));
            let watched = self.simulate(&settings.brokers, &sinks, || running.is_finished());
            finish.raise();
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

        let now = || clock::now() / MILLISECOND / plant::TICK_MILLIS;
        let (start, mut tick, mut random, mut summarised) =
            (now(), -HISTORY_TICKS, fastrand::Rng::new(), Instant::now());
        while !self.is_over() && !has_failed() {
            // After a sleep of the machine, the plant does not make up for the lost time.
            tick = tick.max(now() - start - 2 * HISTORY_TICKS);
            while tick <= now() - start {
                for reading in plant::readings(start * plant::TICK_MILLIS, tick, &mut random) {
                    producer
                        .send(BaseRecord::to(reading.topic).key(&reading.key).payload(&reading.payload))
                        .map_err(|(error, _)| error)?;
                }
                tick += 1;
            }
            (0..16).for_each(|_| producer.poll(Duration::ZERO));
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
        let (possible, percent) = (sent + saved, saved * 100 / (sent + saved).max(1));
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
        properties: [("group.protocol".into(), "consumer".into())].into(),
        tokens: None,
        instance_id: None,
        checkpoint_interval: deployment::CHECKPOINT_INTERVAL,
        least_journal_bytes: 256 << 10,
        start: Start::Earliest,
        emit_from: Some(clock::now()),
        tasks: None,
        drops_state: false,
        skips_lost: true,
        drains: false,
        until: None,
        replication_factor: None,
        has_admin_api: false,
        schemas: kafka::Catalogue::default(),
        execution: Execution::new(Policy::default(), 1)?,
    })
}

fn alert_line(sink: &str, mut record: Map<String, Value>) -> String {
    let mut take =
        |name: &str| record.shift_remove(name).and_then(|value| value.as_str().map(String::from)).unwrap_or_default();
    let (time, status, machine) = (take("time"), take("status"), format!("{}/{}", take("plant"), take("machine")));
    let details: String = record.iter().map(|(name, value)| format!("  {name}={value}")).collect();
    format!("{}  {status:<8}  {sink:<7}  {machine:<9}{details}", time.get(11..19).unwrap_or(&time)).trim_end().into()
}
