//! Kafka to Kafka, beside Flink, Kafka Streams and a bare loop. Arguments choose among the parts: `fan-in`,
//! `typical`, `plant`, `avro`, `changing`, `fraud`, `enriched`, `long`, `latency` and `unpinned`.
//! RECORDS, RUNS and CONTENDERS size them.
//! For a profiler, `--fill BROKERS FOLDER WORKLOAD` only makes the topics, and writes their topology.

mod contender;
mod fan_in;
mod floor;
mod fraud;
#[path = "../graph.rs"]
mod graph;
mod latency;
#[allow(dead_code)]
#[path = "../meter.rs"]
mod meter;
mod output;
mod plant;
#[allow(dead_code)]
#[path = "../../integration-tests/support/mod.rs"]
mod support;
mod throughput;
mod workload;

use contender::Contender::{Dsl, Exchange, Flink, Floor, Inphase, Processor};
use support::broker::Broker;
use support::kafka::Kafka;
use workload::Workload;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let is_asked = |part: &str| arguments.is_empty() || arguments.iter().any(|argument| argument == part);
    let records = meter::setting("RECORDS", 10_000_000);
    match &arguments[..] {
        [role, broker, topics @ ..] if role == "--floor" => floor::consume(broker, topics),
        [role, brokers, folder, name] if role == "--fill" => {
            let workload = Workload::ALL.into_iter().find(|workload| workload.name() == name).expect("a workload");
            let input = workload.produce(&Kafka::new(brokers), records);
            return println!("{}", input.topology("alerts", folder.as_ref()).display());
        }
        _ => {}
    }

    let broker = Broker::start_on(support::free_ports::<1>()[0], &["taskset", "-c", "0"]);
    let kafka = Kafka::new(&broker.address);
    for workload in Workload::ALL.into_iter().filter(|workload| is_asked(workload.name())) {
        let contenders: &[_] = match workload {
            Workload::FanIn => &[Floor, Inphase, Flink, Processor, Dsl, Exchange],
            _ => &[Inphase, Flink, Processor],
        };
        let records = if workload == Workload::Plant { records.max(plant::RECORDS_FOR_FULL_WINDOWS) } else { records };
        throughput::table(&kafka, workload, records, contenders, true);
    }
    if is_asked("long") {
        throughput::table(&kafka, Workload::FanIn, 10 * records, &[Inphase], true);
    }
    if is_asked("latency") {
        latency::table(&kafka);
    }
    drop(broker);
    if is_asked("unpinned") {
        let broker = Broker::start();
        let contenders = [Inphase, Flink, Processor];
        throughput::table(&Kafka::new(&broker.address), Workload::FanIn, records, &contenders, false);
    }
}
