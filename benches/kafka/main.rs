//! CPU per record of `run --drain`, beside bare consumers of the same records, each pinned to one core.
//! KEYS, PHASES and RUNS size it, and TOPOLOGY may name another file for the same topics.

mod fan_in;
mod floor;
#[path = "../meter.rs"]
mod meter;
#[allow(dead_code)]
#[path = "../../integration-tests/support/mod.rs"]
mod support;

use meter::{Usage, measure, pinned, setting, spread};
use support::broker::Broker;
use support::kafka::Kafka;

fn main() {
    if let [_, role, how, brokers, records] = &std::env::args().collect::<Vec<_>>()[..]
        && role == "floor"
    {
        return floor::consume(how, brokers, records.parse().unwrap());
    }
    let broker = Broker::start_on(support::free_ports::<1>()[0], &["taskset", "-c", "0"]);
    let kafka = Kafka::new(&broker.address);
    let records = fan_in::produce(&kafka, setting("KEYS", 100_000), setting("PHASES", 20));
    let topology = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &topology,
        std::env::var("TOPOLOGY").map_or(fan_in::topology(), |path| std::fs::read_to_string(path).unwrap()),
    )
    .unwrap();

    let floor = |how| {
        measure(pinned(std::env::current_exe().unwrap()).args(["floor", how, &broker.address, &records.to_string()])).0
    };
    let inphase = |run: usize| {
        let mut command = pinned(env!("CARGO_BIN_EXE_inphase"));
        command.arg("run").arg(topology.path()).args(["--drain", "-b", &broker.address, "--listen", "127.0.0.1:0"]);
        let (usage, log) = measure(command.args(["--group", &format!("run{run}")]));
        assert!(log.contains(&format!("having read {records} records")), "{log}");
        usage
    };
    // In turn, so that the machine's moods reach all alike.
    let runs: Vec<[Usage; 3]> =
        (0..setting("RUNS", 5)).map(|run| [floor("poll"), floor("batch"), inphase(run)]).collect();

    println!(
        "{records} records, {} alerts a run; medians of {} runs\n",
        kafka.committed("alerts").len() / runs.len(),
        runs.len()
    );
    println!(
        "| | CPU ns per record (range) | against `poll` | records a second | peak MiB |\n| --- | --- | --- | --- | --- |"
    );
    for (index, name) in
        ["bare consumer, `poll`", "bare consumer, batches", "`inphase run --drain`"].into_iter().enumerate()
    {
        let [least, cpu, most] = spread(runs.iter().map(|run| run[index].cpu_seconds * 1e9 / records as f64));
        let ratio = spread(runs.iter().map(|run| run[index].cpu_seconds / run[0].cpu_seconds))[1];
        let rate = spread(runs.iter().map(|run| records as f64 / run[index].wall_seconds / 1e6))[1];
        let peak = spread(runs.iter().map(|run| run[index].peak_mib))[1];
        println!("| {name} | {cpu:.0} ({least:.0}–{most:.0}) | {ratio:.2} | {rate:.2} M | {peak:.0} |");
    }
}
