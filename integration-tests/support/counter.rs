//! A topology that counts its records, so that a loss or a duplicate shows in the output.

use super::scene::Scene;
use serde_json::json;

pub const TOPOLOGY: &str = r#"
name = "counter"
phase = "1s"
[sources.s]
topic = "in"
key = []
time = "t"
grace = "0s"
idle_after = "never"
[sinks.out]
topic = "out"
fields = { records = "count(s, 1d)" }
"#;

/// Sends a record at each of these seconds.
pub fn send(scene: &Scene, partition: i32, times: std::ops::Range<i64>) {
    for t in times {
        scene.send("in", partition, &json!({"t": t}));
    }
}

pub fn counts(scene: &Scene) -> Vec<i64> {
    scene.output("out").iter().map(|record| record["records"].as_i64().unwrap()).collect()
}
