//! Random logs against a model of what a committed reader sees. `integration-tests/fetching.rs` has real ones.

use super::records::write_number;
use super::*;
use crate::format::{OwnedRecord, Raw};
use crate::fuzz;
use fastrand::Rng;
use std::collections::HashMap;
use std::io::Write;

const CHECKS: Checks = Checks { checks_crcs: true, max_batch_bytes: 1 << 20 };

fn packed(codec: u8, bytes: &[u8], random: &mut Rng) -> Vec<u8> {
    let block = |bytes: &[u8]| snap::raw::Encoder::new().compress_vec(bytes).unwrap();
    match codec {
        0 => bytes.into(),
        1 => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(bytes).unwrap();
            encoder.finish().unwrap()
        }
        2 if random.bool() => block(bytes),
        2 => {
            let blocks =
                bytes.chunks(100).map(block).flat_map(|block| [(block.len() as u32).to_be_bytes().into(), block]);
            [b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec()].into_iter().chain(blocks).flatten().collect()
        }
        3 => {
            let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
            encoder.write_all(bytes).unwrap();
            encoder.finish().unwrap()
        }
        _ => zstd::bulk::compress(bytes, 1).unwrap(),
    }
}

/// It takes the offsets up to `end`, of which compaction has left only `records`.
fn batch(
    offsets: std::ops::Range<i64>,
    flags: u8,
    producer: i64,
    records: &[OwnedRecord],
    random: &mut Rng,
) -> Vec<u8> {
    const BASE_TIME: i64 = 1000;
    let sized = |out: &mut Vec<u8>, bytes: Option<&[u8]>| {
        write_number(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
        out.extend(bytes.unwrap_or_default());
    };
    let mut body = Vec::new();
    for record in records {
        let mut own = vec![0];
        write_number(&mut own, record.timestamp.unwrap_or(-1) - BASE_TIME);
        write_number(&mut own, record.offset.0 - offsets.start);
        sized(&mut own, record.key.as_deref());
        sized(&mut own, record.payload.as_deref());
        write_number(&mut own, record.headers.len() as i64);
        for (name, value) in &record.headers {
            sized(&mut own, Some(name.as_bytes()));
            sized(&mut own, value.as_deref());
        }
        sized(&mut body, Some(&own));
    }
    let last_delta = (offsets.end - offsets.start - 1) as i32;
    let checked = [
        &[0, flags][..],
        &last_delta.to_be_bytes(),
        &BASE_TIME.to_be_bytes(),
        &77_i64.to_be_bytes(),
        &producer.to_be_bytes(),
        &[0; 6],
        &(records.len() as i32).to_be_bytes(),
        &packed(flags & 7, &body, random),
    ]
    .concat();
    let length = (checked.len() as i32 + 9).to_be_bytes();
    let checksum = crc_fast::crc32_iscsi(&checked).to_be_bytes();
    [&offsets.start.to_be_bytes()[..], &length, &[0, 0, 0, 5, 2], &checksum, &checked].concat()
}

fn random_record(offset: i64, random: &mut Rng) -> OwnedRecord {
    let mut bytes = || (random.u8(..5) > 0).then(|| vec![random.u8(..); [0, 3, 70, 9000][random.usize(..13) / 4]]);
    let (key, payload, value) = (bytes(), bytes(), bytes());
    let timestamp = [None, Some(0), Some(1003), Some(1_700_000_000_000)][random.usize(..4)];
    let headers = vec![("é".to_string(), value); random.usize(..3)];
    OwnedRecord { offset: Offset(offset), timestamp, key, payload, headers, flaw: None }
}

#[derive(Default)]
struct Log {
    batches: Vec<(std::ops::Range<i64>, Vec<u8>)>,
    /// Each with the offset of its marker.
    aborted: Vec<(Aborted, i64)>,
    committed: Vec<OwnedRecord>,
    end: i64,
}

impl Log {
    fn random(random: &mut Rng) -> Log {
        let mut log = Log::default();
        let mut open: HashMap<i64, (i64, Vec<OwnedRecord>)> = HashMap::new();
        for _ in 0..random.usize(1..16) {
            let producer = random.i64(0..3);
            if let Some(transaction) = random.bool().then(|| open.remove(&producer)).flatten() {
                log.end_transaction(producer, transaction, random);
                continue;
            }
            let offsets = log.end..log.end + random.i64(1..6);
            let kept: Vec<i64> = offsets.clone().filter(|_| random.u8(..4) > 0).collect();
            let mut records: Vec<_> = kept.into_iter().map(|offset| random_record(offset, random)).collect();
            let has_append_time = random.u8(..5) == 0;
            let is_transactional = producer > 0;
            let codec = if records.is_empty() { 0 } else { random.u8(..5) };
            let flags = codec | u8::from(has_append_time) << 3 | u8::from(is_transactional) << 4;
            log.batches.push((offsets.clone(), batch(offsets.clone(), flags, producer, &records, random)));
            records.iter_mut().filter(|_| has_append_time).for_each(|record| record.timestamp = Some(77));
            match is_transactional {
                true => open.entry(producer).or_insert((offsets.start, Vec::new())).1.extend(records),
                false => log.committed.extend(records),
            }
            log.end = offsets.end;
        }
        for producer in 1..3 {
            open.remove(&producer)
                .into_iter()
                .for_each(|transaction| log.end_transaction(producer, transaction, random));
        }
        log.committed.sort_by_key(|record| record.offset);
        log
    }

    fn end_transaction(&mut self, producer: i64, (first, records): (i64, Vec<OwnedRecord>), random: &mut Rng) {
        let commits = random.bool();
        let key = Some(vec![0, 0, 0, u8::from(commits)]);
        let marker = OwnedRecord { offset: Offset(self.end), key, ..OwnedRecord::default() };
        let offsets = self.end..self.end + 1;
        self.batches.push((offsets.clone(), batch(offsets, 0b11_0000, producer, &[marker], random)));
        match commits {
            true => self.committed.extend(records),
            false => self.aborted.push((Aborted { producer, first_offset: Offset(first) }, self.end)),
        }
        self.end += 1;
    }

    /// As a broker answers: from the batch that has the offset, and cut anywhere after that one.
    fn fetch(&self, from: Offset, random: &mut Rng) -> Chunk {
        let batches: Vec<_> = self.batches.iter().filter(|(offsets, _)| offsets.end > from.0).collect();
        let mut bytes: Vec<u8> = batches.iter().flat_map(|(_, bytes)| bytes.clone()).collect();
        bytes.truncate(random.usize(batches[0].1.len()..=bytes.len()));
        let extent = extent(&bytes).unwrap().unwrap();
        assert_eq!(extent.leader_epoch, Some(5));
        let aborted = self.aborted.iter().filter(|(_, marker)| *marker >= from.0).map(|(aborted, _)| *aborted);
        Chunk { bytes: Bytes::from(bytes).slice(..extent.len), aborted: aborted.collect() }
    }
}

fn read_all(bytes: &[u8], checks: Checks) -> Result<Vec<OwnedRecord>, BatchFault> {
    let len = extent(bytes)?.map_or(0, |extent| extent.len);
    let mut reader = BatchReader::new(Offset::ZERO, checks);
    let aborted = vec![Aborted { producer: 1, first_offset: Offset::ZERO }];
    reader.feed(Chunk { bytes: Bytes::copy_from_slice(&bytes[..len]), aborted });
    let mut all = Vec::new();
    while !reader.needs_chunk() {
        let mut records = Records::default();
        reader.read(&mut records, 100, Offset::MAX)?;
        all.extend((0..records.len()).map(|index| RawRecords::to_owned(&records, index)));
    }
    Ok(all)
}

#[test]
fn it_gives_the_committed_records_however_the_log_is_cut() {
    for seed in 0..500 {
        let random = &mut Rng::with_seed(seed);
        let log = Log::random(random);
        let from = Offset(random.i64(0..log.end));
        let mut reader = BatchReader::new(from, CHECKS);
        let mut found = Vec::new();
        while reader.position().0 < log.end {
            if reader.needs_chunk() {
                reader.feed(log.fetch(reader.position(), random));
            }
            let (most, end) = (random.usize(1..6), reader.position() + random.i64(1..9));
            let mut records = Records::default();
            reader.read(&mut records, most, end).unwrap();
            assert!(records.len() <= most && (0..records.len()).all(|index| records.get(index).offset < end));
            for index in 0..records.len() {
                let record = RawRecords::to_owned(&records, index);
                assert_eq!(records.header(index, "é"), record.headers.last().and_then(|(_, value)| value.as_deref()));
                found.push(record);
            }
        }
        let expected: Vec<_> = log.committed.into_iter().filter(|record| record.offset >= from).collect();
        assert!(found == expected, "seed {seed}");
    }
}

#[test]
fn any_changed_bit_that_the_checksum_covers_is_noticed() {
    let random = &mut Rng::with_seed(1);
    let record = OwnedRecord { payload: Some(b"value".into()), ..OwnedRecord::default() };
    let bytes = batch(0..1, 0, 0, &[record], random);
    for at in 17..bytes.len() {
        let mut changed = bytes.clone();
        changed[at] ^= 1 << random.u8(..7);
        assert_eq!(read_all(&changed, CHECKS), Err(BatchFault::Checksum), "byte {at}");
    }
}

#[test]
fn every_codec_stops_at_the_limit() {
    let random = &mut Rng::with_seed(1);
    let record = OwnedRecord { payload: Some(vec![0; 5000]), ..OwnedRecord::default() };
    for codec in [1, 2, 2, 2, 2, 3, 4] {
        let bytes = batch(0..1, codec, 0, std::slice::from_ref(&record), random);
        assert_eq!(read_all(&bytes, Checks { max_batch_bytes: 5000, ..CHECKS }), Err(BatchFault::TooLarge(5000)));
        assert_eq!(read_all(&bytes, Checks { max_batch_bytes: 5020, ..CHECKS }).unwrap()[0], record);
    }
}

fn legacy_message(version: u8, codec: u8, Raw { offset, timestamp, payload, .. }: Raw<'_>) -> Vec<u8> {
    let time = timestamp.map_or(Vec::new(), |millis| millis.to_be_bytes().into());
    let value = payload.unwrap();
    let checked = [&[version, codec][..], &time, &[0xff; 4], &(value.len() as i32).to_be_bytes(), value].concat();
    let length = (checked.len() as i32 + 4).to_be_bytes();
    [&offset.0.to_be_bytes()[..], &length, &crc32fast::hash(&checked).to_be_bytes(), &checked].concat()
}

/// One plain message, and then two in a compressed one.
fn legacy_log(version: u8, random: &mut Rng) -> Vec<u8> {
    let message = |codec: u8, offset: i64, payload: &[u8]| {
        let timestamp = (version == 1).then_some(9);
        legacy_message(version, codec, Raw { offset: Offset(offset), timestamp, key: None, payload: Some(payload) })
    };
    let first = if version == 1 { 0 } else { 5 };
    let inner = [message(0, first, b"b"), message(0, first + 2, b"c")].concat();
    [message(0, 4, b"a"), message(1, 7, &packed(1, &inner, random))].concat()
}

#[test]
fn messages_of_the_old_versions_have_their_offsets() {
    for (version, timestamp) in [(0, None), (1, Some(9))] {
        let found = read_all(&legacy_log(version, &mut Rng::with_seed(1)), CHECKS).unwrap();
        let found: Vec<_> =
            found.into_iter().map(|one| (one.offset.0, one.timestamp, one.payload.unwrap()[0])).collect();
        assert_eq!(found, [(4, timestamp, b'a'), (5, timestamp, b'b'), (7, timestamp, b'c')]);
    }
}

#[test]
fn mutated_batches_give_records_in_order_or_a_fault() {
    let mut faults = 0;
    fuzz::run(|random| {
        let bytes = match random.u8(..4) {
            version @ 0..2 => legacy_log(version, random),
            _ => Log::random(random).batches.into_iter().take(3).flat_map(|(_, bytes)| bytes).collect(),
        };
        match read_all(&fuzz::mutated(&bytes, random), Checks { checks_crcs: false, ..CHECKS }) {
            Ok(records) => assert!(records.is_sorted_by(|a, b| a.offset < b.offset)),
            Err(_) => faults += 1,
        }
    });
    assert!(faults > 500, "only {faults} were refused");
}
