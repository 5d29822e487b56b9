//! A sink's committed records, in a form in which every contender's can be compared.

use crate::support::kafka::Kafka;
use crate::workload::FIRST_MILLIS;
use rdkafka::Message;
use serde_json::Value;
use std::time::{Duration, Instant};

pub fn phase_of(record: &Value) -> usize {
    let time: jiff::Timestamp = record["time"].as_str().unwrap().parse().unwrap();
    ((time.as_millisecond() - FIRST_MILLIS) / 1000) as usize
}

/// Those of the phases before `end`, sorted.
pub fn committed(kafka: &Kafka, sink: &str, end: usize) -> Vec<String> {
    let mut lines = Vec::new();
    kafka.each_committed(sink, |message| {
        let mut record: Value = serde_json::from_slice(message.payload().unwrap()).unwrap();
        record.sort_all_objects();
        for value in record.as_object_mut().unwrap().values_mut().filter(|value| value.is_number()) {
            *value = value.as_f64().into();
        }
        lines.extend((phase_of(&record) < end).then(|| record.to_string()));
    });
    lines.sort_unstable();
    lines
}

/// Waits for the last commits, and panics unless the output is then just that.
pub fn expect(kafka: &Kafka, sink: &str, end: usize, expected: &[String]) {
    let began = Instant::now();
    let found = loop {
        let found = committed(kafka, sink, end);
        if found.len() >= expected.len() || began.elapsed() > Duration::from_secs(60) {
            break found;
        }
        std::thread::sleep(Duration::from_millis(500));
    };
    let difference = found.iter().zip(expected).find(|(found, expected)| found != expected);
    assert_eq!((found.len(), difference), (expected.len(), None), "the output of {sink} differs");
}
