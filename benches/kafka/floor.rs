//! The least that any program must do for `fan-in`: fetch, check each batch's CRC, read each record's value, and store
//! that in its key's row. It shares no code with inphase, and knows the topics' exact form.

use crate::workload::PARTITIONS;
use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse, RequestHeader, TopicName};
use kafka_protocol::protocol::{Decodable, Encodable, Request};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

const VERSION: i16 = 11;
const BATCH_HEADER_BYTES: usize = 61;

type Rows = foldhash::HashMap<[u8; 8], [f64; 5]>;

/// Like the peers, it prints how many it has read until it is killed. There must be one broker.
pub fn consume(broker: &str, topics: &[String]) -> ! {
    let partition = |number| FetchPartition::default().with_partition(number).with_partition_max_bytes(1 << 20);
    let topic = |name: &String| {
        let partitions = (0..PARTITIONS).map(partition).collect();
        FetchTopic::default().with_topic(TopicName(name.clone().into())).with_partitions(partitions)
    };
    let mut request = FetchRequest::default().with_topics(topics.iter().map(topic).collect());
    (request.max_wait_ms, request.min_bytes, request.max_bytes) = (10, 1, 32 << 20);
    let mut stream = TcpStream::connect(broker).unwrap();
    stream.set_nodelay(true).unwrap();
    let (mut rows, mut read, mut told_at) = (Rows::default(), 0, Instant::now());
    loop {
        for (column, topic) in fetch(&mut stream, &request).responses.into_iter().enumerate() {
            for (asked, answer) in request.topics[column].partitions.iter_mut().zip(topic.partitions) {
                read += store_batches(&answer.records.unwrap(), &mut asked.fetch_offset, column, &mut rows);
            }
        }
        if told_at.elapsed() > Duration::from_millis(20) {
            println!("{read}");
            told_at = Instant::now();
        }
        std::hint::black_box(&rows);
    }
}

fn fetch(stream: &mut TcpStream, request: &FetchRequest) -> FetchResponse {
    let mut body = Vec::new();
    let header = RequestHeader::default().with_request_api_key(FetchRequest::KEY).with_request_api_version(VERSION);
    header.encode(&mut body, 1).unwrap();
    request.encode(&mut body, VERSION).unwrap();
    stream.write_all(&[&(body.len() as u32).to_be_bytes()[..], &body].concat()).unwrap();
    // The length, and the request's id.
    let mut start = [0; 8];
    stream.read_exact(&mut start).unwrap();
    let len = word(&start, 0) as usize - 4;
    let mut answer = Vec::with_capacity(len);
    stream.take(len as u64).read_to_end(&mut answer).unwrap();
    FetchResponse::decode(&mut Bytes::from(answer), VERSION).unwrap()
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(*bytes[at..].first_chunk().unwrap())
}

fn varint(bytes: &mut &[u8]) -> usize {
    let (mut zigzag, mut shift) = (0, 0);
    loop {
        let byte = *bytes.split_off_first().unwrap();
        zigzag |= usize::from(byte & 0x7f) << shift;
        shift += 7;
        if byte < 0x80 {
            return zigzag >> 1;
        }
    }
}

/// Returns how many records there were.
fn store_batches(mut bytes: &[u8], next_offset: &mut i64, column: usize, rows: &mut Rows) -> usize {
    let mut count = 0;
    while let Some(batch) = (bytes.len() >= 12).then(|| bytes.split_off(..12 + word(bytes, 8) as usize)).flatten() {
        assert_eq!(crc_fast::crc32_iscsi(&batch[21..]), word(batch, 17));
        let mut records = &batch[BATCH_HEADER_BYTES..];
        while !records.is_empty() {
            let len = varint(&mut records);
            store_record(records.split_off(..len).unwrap(), column, rows);
            *next_offset += 1;
            count += 1;
        }
    }
    count
}

fn store_record(record: &[u8], column: usize, rows: &mut Rows) {
    // After the attributes come the time, the offset, and the length of the key.
    let mut rest = &record[1..];
    let [_, _, key_len] = [(); 3].map(|()| varint(&mut rest));
    // The value is the last member. A brace and the count of headers follow it.
    let text = record[..record.len() - 2].rsplit(|&byte| byte == b':').next().unwrap();
    let value = str::from_utf8(text).unwrap().parse().unwrap();
    rows.entry(rest[..key_len].try_into().unwrap()).or_default()[column] = value;
}
