//! A dead letter as a Kafka record: the original, with headers that say where it came from and why.

use super::records::owned_headers;
use inphase_core::lang::topology::Topology;
use inphase_core::task::DeadLetter;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;

/// Every dead letter has this header.
pub const REASON_HEADER: &str = "inphase.reason";
/// Generous for the lengths that Kafka writes around a header.
const HEADER_OVERHEAD: usize = 10;

pub fn record<'a>(
    topic: &'a str,
    letter: &'a DeadLetter,
    topology: &Topology,
    max_bytes: usize,
) -> BaseRecord<'a, [u8], [u8]> {
    let original = &letter.record;
    let mut added = vec![
        ("inphase.topic", letter.topic.clone()),
        ("inphase.partition", letter.partition.to_string()),
        ("inphase.offset", original.offset.to_string()),
    ];
    added.extend(original.timestamp.map(|millis| ("inphase.timestamp", millis.to_string())));
    for rejection in &letter.rejections {
        added.push(("inphase.source", topology.sources[rejection.source].name.clone()));
        added.push((REASON_HEADER, rejection.reason.name().into()));
        added.push(("inphase.cause", rejection.cause.with_value.clone()));
    }
    let len = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or(0, Vec::len);
    let own_bytes = len(&original.key)
        + len(&original.payload)
        + original.headers.iter().map(|(name, value)| name.len() + len(value) + HEADER_OVERHEAD).sum::<usize>();
    let is_whole = own_bytes
        + added.iter().map(|(name, value)| name.len() + value.len() + HEADER_OVERHEAD).sum::<usize>()
        <= max_bytes;
    if !is_whole {
        added.push((
            "inphase.omitted",
            format!("the record's {own_bytes} bytes do not fit in a dead letter (see `message.max.bytes`)"),
        ));
    }
    let own =
        original.headers.iter().filter(|_| is_whole).map(|(name, value)| Header { key: name, value: value.as_deref() });
    let headers = own.chain(added.iter().map(|(name, value)| Header { key: name, value: Some(value.as_bytes()) }));
    BaseRecord {
        key: original.key.as_deref().filter(|_| is_whole),
        payload: original.payload.as_deref().filter(|_| is_whole),
        headers: Some(headers.fold(OwnedHeaders::new(), OwnedHeaders::insert)),
        ..BaseRecord::to(topic)
    }
}

/// Stands in for a sink's record that its topic would refuse, and would go on refusing after every restart.
pub fn too_large<'a>(topic: &'a str, sink: &str, record: Option<&'a [u8]>, cause: &str) -> BaseRecord<'a, [u8], [u8]> {
    const KEPT_BYTES: usize = 1024;
    let headers = [(super::SINK_HEADER, sink), (REASON_HEADER, "too-large"), ("inphase.cause", cause)];
    BaseRecord {
        payload: record.map(|bytes| &bytes[..bytes.len().min(KEPT_BYTES)]),
        headers: Some(owned_headers(&headers)),
        ..BaseRecord::to(topic)
    }
}

/// A sink's record that a correction has found no longer to hold.
pub fn withdrawn<'a>(
    topic: &'a str,
    sink: &str,
    key: Option<&'a [u8]>,
    payload: Option<&'a [u8]>,
    max_bytes: usize,
) -> BaseRecord<'a, [u8], [u8]> {
    const CAUSE: &str = "records came after its phase had run, and with them it would not have been written so";
    let mut headers = vec![(super::SINK_HEADER, sink), (REASON_HEADER, "withdrawn"), ("inphase.cause", CAUSE)];
    let header_bytes: usize = headers.iter().map(|(name, value)| name.len() + value.len() + HEADER_OVERHEAD).sum();
    let is_whole = key.map_or(0, <[u8]>::len) + payload.map_or(0, <[u8]>::len) + header_bytes <= max_bytes;
    headers.extend(
        (!is_whole)
            .then_some(("inphase.omitted", "the record does not fit in a dead letter (see `message.max.bytes`)")),
    );
    BaseRecord {
        key: key.filter(|_| is_whole),
        payload: payload.filter(|_| is_whole),
        headers: Some(owned_headers(&headers)),
        ..BaseRecord::to(topic)
    }
}
