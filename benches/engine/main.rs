//! The engine without Kafka or decoding, beside timely and csp. Arguments choose among the parts `peers` and `deep`.

mod dataflow;
#[path = "../graph.rs"]
mod graph;
mod ours;
mod readings;

use inphase_core::dataflow::Policy;
use readings::{Measured, Readings};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::process::{Command, Stdio};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RUNS: usize = 5;

type Contender = (String, Box<dyn Fn(&Readings) -> Measured>);

fn csp(readings: &Readings) -> Measured {
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/csp"));
    script.args([readings.percent, readings.phases.len()].map(|number| number.to_string()));
    let printed = String::from_utf8(script.stderr(Stdio::inherit()).output().unwrap().stdout).unwrap();
    let (seconds, alerts) = printed.trim().split_once(' ').expect("csp ran");
    Measured { seconds: seconds.parse().unwrap(), alerts: alerts.parse().unwrap() }
}

fn schedulers(layers: usize) -> Vec<Contender> {
    let contender = |threads: usize, policy: Policy| -> Contender {
        let run = move |readings: &Readings| ours::by_phases(readings, layers, policy, threads);
        (format!("{} | {threads}", policy.name()), Box::new(run))
    };
    [1, 2].into_iter().flat_map(|threads| Policy::ALL.map(|policy| contender(threads, policy))).collect()
}

/// In a new order each time, since a contender is slowed by the heap that the one before it leaves.
fn round(contenders: &[Contender], readings: &Readings) -> Vec<Measured> {
    let (mut order, shuffle) = (Vec::from_iter(0..contenders.len()), RandomState::new());
    order.sort_by_key(|index| shuffle.hash_one(index));
    let by_index: BTreeMap<_, _> = order.into_iter().map(|index| (index, contenders[index].1(readings))).collect();
    by_index.into_values().collect()
}

/// Milliseconds a phase, as medians. All must raise the same number of alerts.
fn table(title: &str, contenders: &[Contender], inputs: &[Readings]) {
    let column = |readings: &Readings| -> Vec<Vec<Measured>> {
        let runs: Vec<_> = (0..RUNS).map(|_| round(contenders, readings)).collect();
        let alerts: Vec<_> = runs.iter().flatten().map(|run| run.alerts).collect();
        assert!(alerts.iter().all(|&count| count == alerts[0]), "the contenders disagree: {alerts:?}");
        runs
    };
    let columns: Vec<_> = inputs.iter().map(column).collect();
    let header: String = inputs.iter().map(|readings| format!(" {}% |", readings.percent)).collect();
    println!("\n| {title}: ms a phase | threads |{header}\n|{}", " --- |".repeat(2 + inputs.len()));
    for (index, (name, _)) in contenders.iter().enumerate() {
        let cell = |(runs, readings): (&Vec<Vec<Measured>>, &Readings)| {
            let mut seconds: Vec<_> = runs.iter().map(|run| run[index].seconds).collect();
            seconds.sort_by(f64::total_cmp);
            format!(" {:.2} |", seconds[RUNS / 2] * 1e3 / (readings.phases.len() - 1) as f64)
        };
        println!("| {name} |{}", columns.iter().zip(inputs).map(cell).collect::<String>());
    }
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let is_asked = |part: &str| arguments.is_empty() || arguments.iter().any(|argument| argument == part);
    let inputs = [(1, 100), (10, 30), (100, 10)].map(|(percent, phases)| Readings::new(percent, phases));
    if is_asked("peers") {
        let mut contenders = schedulers(5);
        for threads in [1, 2] {
            contenders.push((format!("timely | {threads}"), Box::new(move |input| dataflow::run(input, threads))));
        }
        contenders.push(("csp | 1".into(), Box::new(csp)));
        table("5 layers", &contenders, &inputs);
        println!("\non-arrival: {:.1} ms for each key that changes", ours::on_arrival_seconds() * 1e3);
    }
    if is_asked("deep") {
        table("50 layers", &schedulers(50), &inputs[2..]);
    }
}
