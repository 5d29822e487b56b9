//! CPU, speed and memory on a backlog. Time counts from 40% to 95% of it, which leaves the JVM's warm-up out.

use crate::contender::{Contender, Setup};
use crate::meter::{self, setting, spread};
use crate::output::{self, PhaseDigest};
use crate::support::kafka::Kafka;
use crate::workload::{Input, Workload};
use std::process::Command;
use std::time::Instant;

struct Figures {
    cpu_nanos: f64,
    millions_a_second: f64,
    peak_mib: f64,
}

/// The phases that every contender closes: `grace` holds back one more than the last.
fn closed(input: &Input) -> usize {
    input.phases - 2
}

/// The output of a drain, which is not timed, and warms the broker up.
fn reference(kafka: &Kafka, input: &Input) -> Vec<PhaseDigest> {
    let (folder, sink) = (tempfile::tempdir().unwrap(), format!("{}reference", input.prefix));
    let mut drain = Command::new(env!("CARGO_BIN_EXE_inphase"));
    drain.arg("run").arg(input.topology(&sink, folder.path()));
    meter::measure(drain.args(["--drain", "-b", &kafka.address, "--group", &sink, "--listen", "127.0.0.1:0"]));
    let digests = output::committed(kafka, &sink, closed(input));
    kafka.delete(&sink);
    digests
}

fn measure(kafka: &Kafka, input: &Input, contender: Contender, is_pinned: bool, expected: &[PhaseDigest]) -> Figures {
    let mut running = contender.start(kafka, input, Setup { is_pinned, commit_millis: 1000 });
    let [first, last] = [40, 95].map(|percent| {
        (running.await_records(input.records / 100 * percent), meter::cpu_seconds(running.id()), Instant::now())
    });
    if !matches!(contender, Contender::Floor | Contender::Dsl) {
        running.await_records(input.records);
        output::expect(kafka, &running.sink, expected);
    }
    let peak_mib = meter::peak_mib(running.id()).unwrap();
    let sink = running.sink.clone();
    drop(running);
    kafka.delete(&sink);
    let records = (last.0 - first.0) as f64;
    Figures {
        cpu_nanos: (last.1 - first.1) * 1e9 / records,
        millions_a_second: records / (last.2 - first.2).as_secs_f64() / 1e6,
        peak_mib,
    }
}

pub fn table(kafka: &Kafka, workload: Workload, records: usize, contenders: &[Contender], is_pinned: bool) {
    let contenders: Vec<_> = contenders.iter().copied().filter(|contender| contender.is_chosen()).collect();
    let input = workload.produce(kafka, records);
    let expected = reference(kafka, &input);
    assert!(output::count(&expected) > 0, "too few records for an alert");
    // In turn, so that the machine's moods reach all alike.
    let round = |_| contenders.iter().map(|&one| measure(kafka, &input, one, is_pinned, &expected)).collect();
    let runs: Vec<Vec<Figures>> = (0..setting("RUNS", 3)).map(round).collect();
    input.topics().iter().for_each(|topic| kafka.delete(topic));

    let title = format!("{}{}", workload.name(), if is_pinned { "" } else { ", unpinned" });
    println!("{} records, {} written, {} runs\n", input.records, output::count(&expected), runs.len());
    println!("| {title} | CPU ns per record (range) | against inphase | M records a second | peak MiB |");
    println!("| --- | --- | --- | --- | --- |");
    let ours = contenders.iter().position(|&contender| contender == Contender::Inphase).unwrap_or(0);
    for (index, contender) in contenders.iter().enumerate() {
        let [least, cpu, most] = spread(runs.iter().map(|run| run[index].cpu_nanos));
        let ratio = spread(runs.iter().map(|run| run[index].cpu_nanos / run[ours].cpu_nanos))[1];
        let rate = spread(runs.iter().map(|run| run[index].millions_a_second))[1];
        let peak = spread(runs.iter().map(|run| run[index].peak_mib))[1];
        println!("| {} | {cpu:.0} ({least:.0}–{most:.0}) | {ratio:.2} | {rate:.2} | {peak:.0} |", contender.title());
    }
    println!();
}
