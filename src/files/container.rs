//! Avro container files. Each datum's offset is its number in the file, from 1.

use super::Part;
use super::file::Stream;
use anyhow::{Context, Result, anyhow, bail, ensure};
use inphase_core::data::Offset;
use inphase_core::format::avro::{Datum, Schema};
use inphase_core::format::{Encoding, OwnedRecord};
use std::collections::HashMap;
use std::io::{BufRead, Read};
use std::sync::Arc;

/// Packed or not. Writers make blocks of some 64 kB.
const MAX_BLOCK_BYTES: u64 = 128 << 20;

struct Container {
    stream: Stream,
    codec: String,
    sync: Vec<u8>,
    schema: Arc<Schema>,
    block: Vec<u8>,
    /// Where the block's next datum begins, and how many it still has.
    at: usize,
    left: u64,
    number: i64,
}

fn long(stream: &mut Stream) -> Result<i64> {
    let mut bytes = Vec::new();
    while bytes.last().is_none_or(|byte| *byte >= 0x80) && bytes.len() < 10 {
        bytes.extend(exactly(stream, 1)?);
    }
    Datum(&bytes).long().map_err(anyhow::Error::msg)
}

fn limited(reader: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(MAX_BLOCK_BYTES + 1).read_to_end(&mut bytes)?;
    check_size(bytes.len() as u64).map(|()| bytes)
}

fn check_size(len: u64) -> Result<()> {
    ensure!(len <= MAX_BLOCK_BYTES, "it has a block over the limit of {} MiB", MAX_BLOCK_BYTES >> 20);
    Ok(())
}

fn exactly(stream: &mut Stream, len: u64) -> Result<Vec<u8>> {
    let bytes = check_size(len).and_then(|()| limited(stream.take(len)))?;
    ensure!(bytes.len() as u64 == len, "the file is cut short");
    Ok(bytes)
}

fn sized(stream: &mut Stream) -> Result<Vec<u8>> {
    let len = long(stream)?.try_into().context("it has a length below zero")?;
    exactly(stream, len)
}

fn unpack(codec: &str, packed: Vec<u8>) -> Result<Vec<u8>> {
    match codec {
        "null" => Ok(packed),
        "deflate" => limited(flate2::read::DeflateDecoder::new(&packed[..])),
        "bzip2" => limited(bzip2::read::BzDecoder::new(&packed[..])),
        "xz" => limited(lzma_rust2::XzReader::new_mem_limit(&packed[..], true, (MAX_BLOCK_BYTES >> 10) as u32)),
        "zstandard" => limited(zstd::Decoder::new(&packed[..])?),
        "snappy" => {
            let (packed, checksum) = packed.split_last_chunk().context("a block is cut short")?;
            check_size(snap::raw::decompress_len(packed)? as u64)?;
            let block = snap::raw::Decoder::new().decompress_vec(packed)?;
            ensure!(crc32fast::hash(&block) == u32::from_be_bytes(*checksum), "a block's checksum does not match");
            Ok(block)
        }
        other => bail!("its codec, {other:?}, is not one of Avro's"),
    }
}

pub fn open(mut stream: Stream) -> Result<Part> {
    exactly(&mut stream, 4)?;
    let mut metadata = HashMap::new();
    while let count @ (..=-1 | 1..) = long(&mut stream)? {
        if count < 0 {
            long(&mut stream)?;
        }
        for _ in 0..count.unsigned_abs() {
            let name = sized(&mut stream)?;
            let value = sized(&mut stream)?;
            if matches!(&name[..], b"avro.schema" | b"avro.codec") {
                metadata.insert(name, String::from_utf8_lossy(&value).into_owned());
            }
        }
    }
    let schema = Schema::parse(metadata.get(&b"avro.schema"[..]).context("it has no schema")?, &[]);
    let schema = Arc::new(schema.map_err(|why| anyhow!("its schema is not Avro: {why}"))?);
    let codec = metadata.remove(&b"avro.codec"[..]).unwrap_or("null".into());
    let sync = exactly(&mut stream, 16)?;
    let mut container =
        Container { stream, codec, sync, schema: schema.clone(), block: Vec::new(), at: 0, left: 0, number: 0 };
    let next = move || container.next().with_context(|| format!("after record {}", container.number)).transpose();
    Ok(Part { partition: None, records: Box::new(std::iter::from_fn(next)), encoding: Encoding::Avro(schema) })
}

impl Container {
    fn next(&mut self) -> Result<Option<OwnedRecord>> {
        while self.left == 0 {
            ensure!(self.at == self.block.len(), "a block goes on after its last record");
            if self.stream.fill_buf()?.is_empty() {
                return Ok(None);
            }
            let count = long(&mut self.stream)?;
            let packed = sized(&mut self.stream)?;
            ensure!(exactly(&mut self.stream, 16)? == self.sync, "a block does not end with the file's marker");
            self.block = unpack(&self.codec, packed)?;
            self.at = 0;
            // Records of no bytes would otherwise let a few bytes stand for years of reading.
            self.left = u64::try_from(count)
                .ok()
                .filter(|&count| count <= self.block.len().max(1 << 16) as u64)
                .context("a block has more records than it has room for")?;
        }
        let mut datum = Datum(&self.block[self.at..]);
        datum
            .skip(&self.schema, self.schema.root, 0)
            .map_err(|flaw| anyhow!("the next does not fit the file's schema: {flaw}"))?;
        let end = self.block.len() - datum.0.len();
        let payload = self.block[std::mem::replace(&mut self.at, end)..end].to_vec();
        self.left -= 1;
        self.number += 1;
        Ok(Some(OwnedRecord { offset: Offset(self.number), payload: Some(payload), ..OwnedRecord::default() }))
    }
}
