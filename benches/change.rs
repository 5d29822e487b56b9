//! Whether work follows change: each pair of `replay`s differs only in how much stands still.

#[allow(dead_code)]
mod meter;

use meter::{measure, pinned, setting, spread};
use std::io::{BufWriter, Write};

const SOURCE: &str = "[sources.s]\ntopic = 'in'\nkey = ['site', 'id']\ntime = 't'\ngrace = '0s'\n\
                      fields = { x = 'number', peer = 'text' }";

/// A record's time, id, value and peer.
type Record = (usize, usize, usize, Option<usize>);

/// The median CPU seconds of a replay.
fn cpu(phase: &str, nodes: &str, records: impl Iterator<Item = Record>) -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let topology = format!(
        "name = 'change'\nphase = '{phase}'\n{SOURCE}\n[nodes]\n{nodes}\n[sinks.out]\ntopic = 'out'\nalert = 'n > 1e9'"
    );
    std::fs::write(folder.path().join("t.toml"), topology).unwrap();
    let mut input = BufWriter::new(std::fs::File::create(folder.path().join("in.jsonl")).unwrap());
    for (t, id, x, peer) in records {
        writeln!(input, r#"{{"t":{t},"site":{},"id":{id},"x":{x},"peer":{}}}"#, id / 100, serde_json::json!(peer))
            .unwrap();
    }
    drop(input);
    let mut command = pinned(env!("CARGO_BIN_EXE_inphase"));
    command.current_dir(folder.path()).args(["replay", "t.toml", "--input", "in=in.jsonl"]);
    spread((0..setting("RUNS", 3)).map(|_| measure(&mut command).0.cpu_seconds))[1]
}

/// Microseconds for each phase after the first, in which all rows are born.
fn per_phase(
    nodes: &str,
    rows: usize,
    phases: usize,
    peer: fn(usize) -> Option<usize>,
    changes: impl Fn(usize) -> Vec<usize>,
) -> f64 {
    let records = |phases: usize| {
        let later = (1..=phases).flat_map(|t| changes(t).into_iter().map(move |id| (t, id, t, peer(id))));
        (0..rows).map(|id| (0, id, 0, peer(id))).chain(later)
    };
    (cpu("1s", nodes, records(phases)) - cpu("1s", nodes, records(1))) * 1e6 / phases as f64
}

fn main() {
    println!("| | CPU | against the line above |\n| --- | --- | --- |");
    let pair = |unit: &str, [(first, a), (second, b)]: [(&str, f64); 2]| {
        println!("| {first} | {a:.1} {unit} | |\n| {second} | {b:.1} {unit} | {:.2} |", b / a);
    };

    let nodes =
        "top = 'max(s.x) by (site)'\nmean = 'avg(s.x) by ()'\nn = 'if(held(changed(s.x), 5s), s.x * 2 + prev(s.x), 0)'";
    let same_ten =
        |keys: usize| per_phase(nodes, keys, 200_000, |_| None, |_| (0..10).map(|n| n * keys / 10).collect());
    pair(
        "µs",
        [("a phase in which ten keys change, among 1,000", same_ten(1000)), ("among 1,000,000", same_ten(1_000_000))],
    );
    let other_ten = |keys: usize| {
        per_phase(nodes, keys, 100_000, |_| None, |t| (0..10).map(|n| (t * 10 + n) * 7919 % keys).collect())
    };
    pair("µs", [("ten others in each phase, among 1,000", other_ten(1000)), ("among 1,000,000", other_ten(1_000_000))]);

    // Chains of ten rows, in which each takes its value from the one before.
    let nodes = "n = { start = 's.x', expr = 'coalesce(n at (site, id = s.peer) + 1, s.x)' }";
    let chains = |rows: usize, changing: usize| {
        let heads = |t: usize| (0..changing).map(|n| (t * changing + n) * 10 % rows).collect();
        per_phase(nodes, rows, 100_000 / changing, |id| (id % 10 > 0).then(|| id - 1), heads)
    };
    let one_of_many = chains(100_000, 1);
    pair("µs", [("a loop in which 1 of 100 chains changes", chains(1000, 1)), ("1 of 10,000", one_of_many)]);
    pair("µs", [("1 of 10,000, again", one_of_many), ("100 of 10,000", chains(100_000, 100))]);

    let gap = |seconds: usize| {
        let records = [(0, 0, 1, None), (60, 0, 2, None), (seconds, 0, 3, None)];
        cpu("10ms", "n = 'moving_avg(s.x, 1h)'", records.into_iter()) * 1e3
    };
    pair(
        "ms",
        [("a gap of 2 hours at 10 ms, under a one-hour average", gap(7200)), ("a gap of a year", gap(365 * 86_400))],
    );
}
