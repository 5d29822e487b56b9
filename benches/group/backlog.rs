//! Memory in a backfill in which one partition of four is 100 times denser than the others.

use crate::meter::{measure, setting};
use crate::support::scene::Scene;
use rdkafka::producer::BaseRecord;

const TOPOLOGY: &str = r#"
name = "backlog"
phase = "1s"

[sources.s]
topic = "in"
key = ["id"]
time = "t"
fields = { x = "number" }

[sinks.out]
topic = "out"
fields = { mean = "avg(s.x) by ()" }
"#;

pub fn run() {
    println!(
        "| backlog | tasks | peak MiB | late | CPU ns per record | records a second |\n| --- | --- | --- | --- | --- | --- |"
    );
    for dense in [1, 10, 30].map(|times| times * setting("RECORDS", 3_000_000)) {
        let mut scene = Scene::new(TOPOLOGY, &[("in", 4)]);
        let (writer, topic) = (scene.kafka.writer(&[("linger.ms", "100")]), scene.topic("in"));
        for n in 0..dense {
            let payload =
                format!(r#"{{"t":{},"id":{},"x":{}}}"#, 1_700_000_000_000 + n / 10, n % 10_000, n / 10_000 % 7);
            for partition in 0..if n % 100 == 0 { 4 } else { 1 } {
                writer.send(BaseRecord::to(&topic).partition(partition).payload(payload.as_bytes()));
            }
        }
        writer.flush();
        let records = dense + dense.div_ceil(100) * 3;
        for tasks in [1, 4] {
            scene.group += "x";
            let (usage, log) = measure(&mut scene.command(&format!("--drain --tasks {tasks}")));
            assert!(log.contains(&format!("having read {records} records")), "{log}");
            let late = if log.contains("came late") { "some" } else { "none" };
            let (cpu, rate) = (usage.cpu_seconds * 1e9 / records as f64, records as f64 / usage.wall_seconds / 1e6);
            println!(
                "| {:.1} M | {tasks} | {:.0} | {late} | {cpu:.0} | {rate:.2} M |",
                records as f64 / 1e6,
                usage.peak_mib
            );
        }
    }
}
