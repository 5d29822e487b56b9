//! The `fan-in` workload: five topics into five fully connected layers of five nodes.

use crate::support::kafka::Kafka;
use rdkafka::producer::BaseRecord;

pub const TOPICS: [&str; 5] = ["s0", "s1", "s2", "s3", "s4"];
pub const PARTITIONS: i32 = 4;
const CHANGING: f64 = 0.1;

pub fn topology() -> String {
    let mut text = "name = \"fan-in\"\nphase = \"1s\"\n".to_string();
    for topic in TOPICS {
        text += &format!("[sources.{topic}]\ntopic = \"{topic}\"\ngrace = \"0s\"\nfields = {{ value = \"number\" }}\n");
    }
    text += "[nodes]\n";
    for (layer, node) in (0..5_usize).flat_map(|layer| (0..5).map(move |node| (layer, node))) {
        let input =
            |index: usize| layer.checked_sub(1).map_or(format!("s{index}.value"), |below| format!("n{below}_{index}"));
        let terms: Vec<_> =
            (0..5).map(|index| format!("{} * {}", (layer + node + index) % 5 + 1, input(index))).collect();
        text += &format!("n{layer}_{node} = \"abs(({}) / 16 - {node})\"\n", terms.join(" + "));
    }
    text += "score = \"n4_0 + n4_1 + n4_2 + n4_3 + n4_4\"\n";
    text + "[sinks.alerts]\ntopic = \"alerts\"\nalert = \"score > 200\"\nfields = [\"score\"]\n"
}

/// Every key reports on every topic in every phase. Gives the number of records.
pub fn produce(kafka: &Kafka, keys: usize, phases: usize) -> usize {
    TOPICS.iter().for_each(|topic| kafka.create(topic, PARTITIONS, &[]));
    let writer = kafka.writer(&[("partitioner", "murmur2_random"), ("batch.size", "262144"), ("linger.ms", "200")]);
    let (mut random, mut values) = (fastrand::Rng::with_seed(1), vec![[0.0; 5]; keys]);
    for (phase, number) in (0..phases).flat_map(|phase| (0..keys).map(move |number| (phase, number))) {
        let (key, ts) =
            (format!("d{}", 1_000_000 + number), 1_700_000_000_000 + (phase * 1000 + number * 1000 / keys) as i64);
        for (topic, value) in TOPICS.iter().zip(&mut values[number]) {
            if phase == 0 || random.f64() < CHANGING {
                *value = f64::from(random.u32(..400)) / 4.0;
            }
            let site = number % 50;
            let unused = format!(r#""site":"north-{site}","unit":"celsius","seq":{phase},"ok":true"#);
            let json = format!(r#"{{"device":"{key}","ts":{ts},{unused},"value":{value:?}}}"#);
            writer.send(BaseRecord::to(topic).key(key.as_bytes()).payload(json.as_bytes()).timestamp(ts));
        }
    }
    writer.flush();
    keys * phases * TOPICS.len()
}
