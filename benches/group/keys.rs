//! The memory of a million keys, each of which has three records in a window of an hour.

use crate::meter;
use crate::support::scene::Scene;
use rdkafka::producer::BaseRecord;

const KEYS: usize = 1_000_000;
const RECORDS_A_SECOND: usize = 10_000;

fn topology(condition: &str) -> String {
    let source = "topic = \"in\"\nkey = ['id']\ntime = 't'\ngrace = '0s'\nfields = { x = 'number' }";
    format!("name = 'keys'\nphase = '1s'\n[sources.s]\n{source}\n[sinks.out]\ntopic = \"out\"\nalert = '{condition}'")
}

pub fn run() {
    let mut ids: Vec<usize> = (0..3 * KEYS).map(|n| n % KEYS).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut ids);
    let line = |(n, id): (usize, &usize)| {
        format!(r#"{{"t":{},"id":"k{id}","x":{}.5}}"#, 1_700_000_000 + n / RECORDS_A_SECOND, n % 997)
    };
    let lines: Vec<String> = ids.iter().enumerate().map(line).collect();

    println!(
        "| a million keys | `replay`: peak MiB | CPU ns per record | `run`: peak MiB |\n| --- | --- | --- | --- |"
    );
    for condition in ["count(s, 1h) + sum(s.x, 1h) < 0", "distinct(s.x, 1h) < 0", "quantile(s.x, 1h, 0.9) < 0"] {
        let scene = Scene::new(&topology(condition), &[("in", 1)]);
        let (writer, topic) = (scene.kafka.writer(&[("linger.ms", "100")]), scene.topic("in"));
        lines.iter().for_each(|line| writer.send(BaseRecord::to(&topic).payload(line.as_bytes())));
        writer.flush();
        std::fs::write(scene.folder.path().join("in.jsonl"), lines.join("\n")).unwrap();
        let mut replay = crate::support::process::inphase(scene.folder.path());
        let (replayed, _) =
            meter::measure(replay.args(["replay", "topology.toml", "--input", &format!("{topic}=in.jsonl")]));
        let (run, _) = meter::measure(&mut scene.command("--drain"));
        let nanos = replayed.cpu_seconds * 1e9 / lines.len() as f64;
        println!(
            "| `{}` | {:.0} | {nanos:.0} | {:.0} |",
            condition.trim_end_matches(" < 0"),
            replayed.peak_mib,
            run.peak_mib
        );
    }
}
