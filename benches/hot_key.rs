//! Whether a record costs more when its key has many: `replay` of a million records, with one key and with a thousand.

#[allow(dead_code)]
mod meter;

use meter::{measure, pinned, setting, spread};
use std::io::{BufWriter, Write};
use std::path::Path;

const RECORDS: usize = 1_000_000;
const SOURCE: &str = "[sources.s]\ntopic = 'in'\nkey = ['id']\ntime = 't'\nfields = { x = 'number' }";
/// None of them is ever true, so that only judging is measured.
const CONDITIONS: [&str; 7] = [
    "before(s.x, 5) < 0",
    "count(s, 1h) + avg(s.x, 1h) < 0",
    "max(s.x, 1h) + first(s.x, 1h) < 0",
    "sum(s.x, records(1000)) < 0",
    "is_new(s.x, 1h) and distinct(s.x, 1h) < 0",
    "quantile(s.x, 1h, 0.9) < 0",
    "sequence(s.x > 900, s.x < 100, s.x < 0, 1h)",
];

fn write_input(path: &Path, keys: usize, phases: usize) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut input = BufWriter::new(std::fs::File::create(path).unwrap());
    for number in 0..RECORDS {
        let millis = 1_700_000_000_000 + number * phases * 1000 / RECORDS;
        writeln!(input, r#"{{"t":{millis},"id":{},"x":{}}}"#, 1000 + number % keys, random.u32(..1000)).unwrap();
    }
}

/// The median CPU nanoseconds for each record.
fn cpu(folder: &Path, input: &str) -> f64 {
    let mut command = pinned(env!("CARGO_BIN_EXE_inphase"));
    command.current_dir(folder).args(["replay", "t.toml", "--input", &format!("in={input}")]);
    spread((0..setting("RUNS", 3)).map(|_| measure(&mut command).0.cpu_seconds))[1] * 1e9 / RECORDS as f64
}

fn main() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let input_name = |keys: usize, phases: usize| format!("{keys}-{phases}.jsonl");
    for (keys, phases) in [(1, 1), (1000, 1), (1, 1000), (1000, 1000)] {
        write_input(&folder.join(input_name(keys, phases)), keys, phases);
    }
    println!("| CPU ns per record: one key / a thousand | in one phase | in a thousand |\n| --- | --- | --- |");
    for condition in CONDITIONS {
        let sink = format!("[sinks.out]\ntopic = 'out'\neach = 's'\nwhen = '{condition}'");
        std::fs::write(folder.join("t.toml"), format!("name = 'hot'\nphase = '1s'\n{SOURCE}\n{sink}")).unwrap();
        let [one_phase, many_phases] = [1, 1000].map(|phases| {
            let [hot, spread_out] = [1, 1000].map(|keys| cpu(folder, &input_name(keys, phases)));
            format!("{hot:.0} / {spread_out:.0}")
        });
        println!("| `{condition}` | {one_phase} | {many_phases} |");
    }
}
