//! The time from the sending of a phase's closing record until a committed reader has each of its alerts.
//! Fan-in runs at 100,000 records a second, with ten phases a second, in each of which 2,000 of the keys report.

use crate::contender::{Contender, Setup};
use crate::fan_in::Devices;
use crate::meter::{setting, spread};
use crate::output;
use crate::support::kafka::Kafka;
use crate::workload::{KEYS, Workload};
use rdkafka::Message;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const KEYS_IN_A_PHASE: usize = 2000;
/// So many that each partition has a record of a phase's first step.
const KEYS_IN_A_STEP: usize = 100;
const STEP: Duration = Duration::from_millis(5);
const MEASURED_PHASES: usize = 120;
/// For the output of those that are measured to come.
const LAST_PHASES: usize = 20;

/// The median and the 99th percentile, in milliseconds. Infinite if it fell behind.
fn measure(kafka: &Kafka, contender: Contender, commit_millis: u64, run: usize) -> [f64; 2] {
    let mut input = Workload::FanIn.create(kafka, &format!("live-{}-{commit_millis}-{run}", contender.name()));
    let writer = kafka.writer(&[("partitioner", "murmur2_random"), ("linger.ms", "1")]);
    let (topics, mut devices) = (input.topics(), Devices::new(Workload::FanIn));
    // A backlog warms the JVM up.
    for phase in 0..setting("WARM_UP_PHASES", 8) {
        input.records += devices.report(&writer, &topics, phase, 0..KEYS, 0..KEYS);
        input.phases += 1;
    }
    let mut running = contender.start(kafka, &input, Setup { is_pinned: true, commit_millis });
    running.await_records(input.records - KEYS);

    let (first, is_over) = (input.phases + 6 * LAST_PHASES, AtomicBool::new(false));
    let (reader, measured) = (kafka.follow(&running.sink, "read_committed"), first..first + MEASURED_PHASES);
    let (mut begun_at, mut arrivals) = (vec![Instant::now(); input.phases], Vec::new());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                if let Some(Ok(message)) = reader.poll(Duration::from_millis(100)) {
                    let at = Instant::now();
                    arrivals.push((output::phase_of(&serde_json::from_slice(message.payload().unwrap()).unwrap()), at));
                }
            }
        });
        let mut due = Instant::now();
        for phase in input.phases..measured.end + LAST_PHASES {
            let start = phase * KEYS_IN_A_PHASE % KEYS;
            for step in (start..start + KEYS_IN_A_PHASE).step_by(KEYS_IN_A_STEP) {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                begun_at.resize(phase + 1, Instant::now());
                devices.report(&writer, &topics, phase, step..step + KEYS_IN_A_STEP, start..start + KEYS_IN_A_PHASE);
                due += STEP;
            }
        }
        is_over.store(true, Ordering::Relaxed);
    });
    drop(running);
    topics.iter().for_each(|topic| kafka.delete(topic));
    if arrivals.iter().all(|(phase, _)| *phase < measured.end) {
        return [f64::INFINITY; 2];
    }
    arrivals.retain(|(phase, _)| measured.contains(phase));
    let mut waits: Vec<_> = arrivals.iter().map(|&(phase, at)| at - begun_at[phase + 1]).collect();
    waits.sort_unstable();
    [50, 99].map(|percent| waits[waits.len() * percent / 100].as_secs_f64() * 1e3)
}

pub fn table(kafka: &Kafka) {
    println!("| latency | commit interval, ms | p50, ms | p99, ms (range) |\n| --- | --- | --- | --- |");
    for contender in [Contender::Inphase, Contender::Flink, Contender::Processor] {
        // Only inphase's output does not wait for the interval, so only it can gain from a long one.
        let intervals: &[u64] = if contender == Contender::Inphase { &[10, 100, 500] } else { &[10, 100] };
        for &commit_millis in intervals.iter().filter(|_| contender.is_chosen()) {
            let runs: Vec<_> =
                (0..setting("RUNS", 3)).map(|run| measure(kafka, contender, commit_millis, run)).collect();
            let ([_, p50, _], [least, p99, most]) =
                (spread(runs.iter().map(|run| run[0])), spread(runs.iter().map(|run| run[1])));
            println!("| {} | {commit_millis} | {p50:.0} | {p99:.0} ({least:.0}–{most:.0}) |", contender.title());
        }
    }
    println!();
}
