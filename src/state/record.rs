//! The Kafka records of the state topic: a header with a version and a checksum, then one of three kinds.

use super::bytes::{self, Corrupt, Reader};
use crate::topology::Phase;
use serde::{Deserialize, Serialize};

const MAGIC: &[u8; 4] = b"inph";
const VERSION: u16 = 1;
const HEADER_LEN: usize = 10;

/// Well under the megabyte that brokers take by default.
const MOST_PART_BYTES: usize = 256 << 10;

/// Makes a snapshot count. It is committed after every chunk.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// Tells this snapshot's chunks from those of any that was never finished.
    pub attempt: u64,
    /// The last marker whose journal entry the snapshot includes.
    pub marker: u64,
    /// The length of the topology's text, with which the chunks begin.
    pub topology_bytes: usize,
    pub chunks: usize,
    /// Rises when the topology or the number of tasks changes.
    pub epoch: u32,
    pub tasks: u32,
    pub key_groups: usize,
    /// The first phase that writes to sinks.
    pub emit_from: Phase,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Header {
    Journal { marker: u64, index: usize, is_last: bool },
    Chunk { attempt: u64, index: usize },
    Manifest(Manifest),
}

/// The value of one Kafka record.
#[derive(Debug, Clone)]
pub struct StateRecord(pub Vec<u8>);

impl StateRecord {
    fn new(header: &Header, body: &[u8]) -> Self {
        let mut out = Vec::with_capacity(body.len() + 64);
        out.extend(MAGIC.iter().chain(&VERSION.to_be_bytes()).chain(&[0; 4]));
        bytes::put(&mut out, header);
        out.extend_from_slice(body);
        let checksum = crc32fast::hash(&out[HEADER_LEN..]);
        out[6..HEADER_LEN].copy_from_slice(&checksum.to_be_bytes());
        Self(out)
    }

    pub fn journal(marker: u64, entry: &[u8]) -> Vec<Self> {
        let last = entry.len().div_ceil(MOST_PART_BYTES) - 1;
        let parts = entry.chunks(MOST_PART_BYTES).enumerate();
        parts.map(|(index, part)| Self::new(&Header::Journal { marker, index, is_last: index == last }, part)).collect()
    }

    pub fn chunk_count(snapshot: &[u8]) -> usize {
        snapshot.len().div_ceil(MOST_PART_BYTES)
    }

    pub fn chunk(attempt: u64, index: usize, snapshot: &[u8]) -> Self {
        Self::new(&Header::Chunk { attempt, index }, snapshot.chunks(MOST_PART_BYTES).nth(index).unwrap_or_default())
    }

    pub fn manifest(manifest: Manifest) -> Self {
        Self::new(&Header::Manifest(manifest), &[])
    }

    pub(super) fn open(value: &[u8]) -> Result<(Header, &[u8]), Corrupt> {
        let Some(([m0, m1, m2, m3, v0, v1, checksum @ ..], rest)) = value.split_first_chunk::<HEADER_LEN>() else {
            return Err(Corrupt::new("a record that inphase did not write"));
        };
        let version = u16::from_be_bytes([*v0, *v1]);
        if [*m0, *m1, *m2, *m3] != *MAGIC {
            Err(Corrupt::new("a record that inphase did not write"))
        } else if version != VERSION {
            Err(Corrupt(format!(
                "a record of format {version}, where this release reads format {VERSION}; upgrade inphase"
            )))
        } else if crc32fast::hash(rest) != u32::from_be_bytes(*checksum) {
            Err(Corrupt::new("a record whose checksum does not match"))
        } else {
            let mut reader = Reader(rest);
            Ok((reader.take()?, reader.0))
        }
    }
}
