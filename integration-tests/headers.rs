//! A header is found in whichever records of a batch have it.

use crate::support::scene::Scene;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use serde_json::json;

const TOPOLOGY: &str = r#"
name = "headers"
phase = "1s"
[sources.s]
topic = "in"
key = []
fields = { short = { path = "$header.n" }, long = { path = "$header.__value_schema_id" } }
[sinks.out]
topic = "out"
fields = { short = "sum(s.short, 1m)", long = "sum(s.long, 1m)" }
"#;

#[test]
fn headers_are_read_among_records_without_any_under_each_codec() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    let (topic, mut random, mut counts) = (scene.topic("in"), fastrand::Rng::with_seed(1), [0; 3]);
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let writer = scene.kafka.writer(&[("compression.codec", codec), ("linger.ms", "200")]);
        for _ in 0..300 {
            let (which, keys) = (random.usize(..3), [None, Some(&b""[..]), Some(b"k")]);
            let header = |key| OwnedHeaders::new().insert(Header { key, value: Some("1") });
            let headers = ["n", "__value_schema_id"].get(which).copied().map(header);
            let record = BaseRecord::to(&topic).payload(&b"{}"[..]).timestamp(1);
            writer.send(BaseRecord { key: keys[random.usize(..3)], headers, ..record });
            counts[which] += 1;
        }
        writer.flush();
    }
    scene.drain("").expect(0, &["having read 1500 records"]);
    assert_eq!(scene.output("out"), [json!({"time": "1970-01-01T00:00:00Z", "short": counts[0], "long": counts[1]})]);
}
