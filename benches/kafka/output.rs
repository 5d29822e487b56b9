//! A sink's committed records, in a form in which every contender's can be compared.

use crate::support::kafka::Kafka;
use crate::workload::FIRST_MILLIS;
use rdkafka::Message;
use serde_json::Value;
use std::time::{Duration, Instant};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub fn phase_of(record: &Value) -> usize {
    let time: jiff::Timestamp = record["time"].as_str().unwrap().parse().unwrap();
    ((time.as_millisecond() - FIRST_MILLIS) / 1000) as usize
}

/// Ten million records are too many to keep, so each phase has only their number and the sum of their hashes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PhaseDigest {
    records: usize,
    hash: u64,
}

pub fn count(digests: &[PhaseDigest]) -> usize {
    digests.iter().map(|digest| digest.records).sum()
}

/// The same for any order of members, and for any way to write a number.
fn hash(record: &Value) -> u64 {
    let member_hash = |(name, value): (&String, &Value)| {
        let seed = xxh3_64(name.as_bytes());
        match value.as_f64() {
            // To the metre, since Java's sines differ from ours in the last bit.
            Some(km) if name == "km" => xxh3_64_with_seed(&(km * 1000.0).round().to_le_bytes(), seed),
            Some(number) => xxh3_64_with_seed(&(number + 0.0).to_le_bytes(), seed),
            None => xxh3_64_with_seed(value.to_string().as_bytes(), seed),
        }
    };
    xxh3_64(&record.as_object().unwrap().iter().map(member_hash).fold(0, u64::wrapping_add).to_le_bytes())
}

/// For each phase before `end`.
pub fn committed(kafka: &Kafka, sink: &str, end: usize) -> Vec<PhaseDigest> {
    let mut digests = vec![PhaseDigest::default(); end];
    kafka.each_committed(sink, |message| {
        let record: Value = serde_json::from_slice(message.payload().unwrap()).unwrap();
        if let Some(digest) = digests.get_mut(phase_of(&record)) {
            digest.records += 1;
            digest.hash = digest.hash.wrapping_add(hash(&record));
        }
    });
    digests
}

/// Waits for the last commits, and panics unless the output is then just that.
pub fn expect(kafka: &Kafka, sink: &str, expected: &[PhaseDigest]) {
    let began = Instant::now();
    let found = loop {
        std::thread::sleep(Duration::from_secs(2));
        let found = committed(kafka, sink, expected.len());
        if count(&found) >= count(expected) || began.elapsed() > Duration::from_secs(120) {
            break found;
        }
    };
    for (phase, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert_eq!(found, expected, "the output of {sink} differs in phase {phase}");
    }
}
