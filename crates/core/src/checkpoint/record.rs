//! The Kafka records of the state and exchange topics: a version and a checksum, a header, and a body.

use super::bytes::{self, Corrupt, Reader};
use super::{EntryOutline, SnapshotPlace};
use crate::data::Phase;
use crate::plan::Fingerprint;
use serde::{Deserialize, Serialize};

const MAGIC: &[u8; 4] = b"inph";
/// The format that is written. Every earlier one is read.
pub const FORMAT: u16 = 2;
const HEADER_LEN: usize = 10;

/// Well under the megabyte that brokers take by default.
pub const MAX_PART_BYTES: usize = 256 << 10;

/// What all of a group's tasks agree on. It changes for all of them in one transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// Rises with each change.
    pub epoch: u32,
    pub tasks: usize,
    /// `Plan::fingerprint`, as the release that wrote the layout computed it.
    pub plan: Fingerprint,
}

/// Names one part of a message between two tasks.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct MessagePart {
    pub epoch: u32,
    pub sender: usize,
    /// From 1, for each sender and receiver.
    pub sequence: u64,
    pub index: usize,
    pub is_last: bool,
}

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
    pub layout: Layout,
    /// The first phase that writes to sinks.
    pub emit_from: Phase,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Header {
    /// Only format 1 has it, in place of `Entry`.
    Journal {
        layout: Layout,
        marker: u64,
        index: usize,
        is_last: bool,
    },
    Chunk {
        attempt: u64,
        index: usize,
    },
    Manifest(Manifest),
    Message(MessagePart),
    Entry {
        layout: Layout,
        marker: u64,
        index: usize,
        is_last: bool,
        outline: EntryOutline,
    },
}

/// What the last records of a state partition say of where a restore starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tail {
    /// None of them tells.
    Unknown,
    /// At the last snapshot, which is near the partition's start.
    LastSnapshot,
    /// At this snapshot of the layout with this epoch.
    Base(u32, SnapshotPlace),
}

impl Tail {
    /// Takes the next record.
    pub fn follow(&mut self, value: &[u8]) -> Result<(), Corrupt> {
        match StateRecord::open(value)?.0 {
            Header::Entry { layout, outline, .. } => *self = Tail::Base(layout.epoch, outline.base),
            // A layout begins with a snapshot that has no entry. Any other comes with an entry that tells of it.
            Header::Journal { .. } | Header::Manifest(Manifest { marker: 0 | 1, .. }) => *self = Tail::LastSnapshot,
            Header::Manifest(_) | Header::Chunk { .. } | Header::Message(_) => {}
        }
        Ok(())
    }
}

/// The value of one Kafka record.
#[derive(Debug, Clone)]
pub struct StateRecord(pub Vec<u8>);

impl StateRecord {
    fn new(header: &Header, body: &[u8]) -> Self {
        let mut out = Vec::with_capacity(body.len() + 64);
        out.extend(MAGIC.iter().chain(&FORMAT.to_be_bytes()).chain(&[0; 4]));
        bytes::put(&mut out, header);
        out.extend_from_slice(body);
        Self::resealed(out)
    }

    /// Whether some release of inphase wrote these bytes, in whatever format and however damaged they are.
    pub fn has_magic(value: &[u8]) -> bool {
        value.starts_with(MAGIC)
    }

    /// With the checksum of what it now holds.
    pub fn resealed(mut bytes: Vec<u8>) -> Self {
        if let Some((header, rest)) = bytes.split_at_mut_checked(HEADER_LEN) {
            header[6..].copy_from_slice(&crc32fast::hash(rest).to_be_bytes());
        }
        Self(bytes)
    }

    /// `header` is told each part's index, and whether it is the last.
    fn parts(whole: &[u8], header: impl Fn(usize, bool) -> Header) -> Vec<Self> {
        let count = whole.len().div_ceil(MAX_PART_BYTES);
        let parts = whole.chunks(MAX_PART_BYTES);
        parts.enumerate().map(|(index, part)| Self::new(&header(index, index + 1 == count), part)).collect()
    }

    pub fn journal(layout: Layout, marker: u64, outline: EntryOutline, entry: &[u8]) -> Vec<Self> {
        Self::parts(entry, |index, is_last| Header::Entry { layout, marker, index, is_last, outline })
    }

    pub fn message(epoch: u32, sender: usize, sequence: u64, message: &[u8]) -> Vec<Self> {
        Self::parts(message, |index, is_last| Header::Message(MessagePart { epoch, sender, sequence, index, is_last }))
    }

    pub(super) fn chunk(attempt: u64, index: usize, part: &[u8]) -> Self {
        Self::new(&Header::Chunk { attempt, index }, part)
    }

    pub(super) fn manifest(manifest: Manifest) -> Self {
        Self::new(&Header::Manifest(manifest), &[])
    }

    /// Ends the partition of a task that a new layout no longer has.
    pub fn retirement(layout: Layout) -> Self {
        Self::manifest(Manifest { attempt: 0, marker: 0, topology_bytes: 0, chunks: 0, layout, emit_from: Phase::MIN })
    }

    /// The layout that held when the record was committed, if it tells.
    pub fn layout(value: &[u8]) -> Result<Option<Layout>, Corrupt> {
        Ok(match Self::open(value)?.0 {
            Header::Journal { layout, .. } | Header::Entry { layout, .. } => Some(layout),
            Header::Manifest(manifest) => Some(manifest.layout),
            Header::Chunk { .. } | Header::Message(_) => None,
        })
    }

    #[cfg(test)]
    pub fn body(&self) -> &[u8] {
        Self::open(&self.0).unwrap().1
    }

    pub fn open_message(value: &[u8]) -> Result<(MessagePart, &[u8]), Corrupt> {
        match Self::open(value)? {
            (Header::Message(part), body) => Ok((part, body)),
            _ => Err(Corrupt::new("a record that is no message")),
        }
    }

    /// The format of a record that `open` takes.
    pub fn format(value: &[u8]) -> u16 {
        u16::from_be_bytes([value[4], value[5]])
    }

    pub(super) fn open(value: &[u8]) -> Result<(Header, &[u8]), Corrupt> {
        let Some(([m0, m1, m2, m3, _, _, checksum @ ..], rest)) = value.split_first_chunk::<HEADER_LEN>() else {
            return Err(Corrupt::new("a record that inphase did not write"));
        };
        let format = Self::format(value);
        if [*m0, *m1, *m2, *m3] != *MAGIC {
            Err(Corrupt::new("a record that inphase did not write"))
        } else if !(1..=FORMAT).contains(&format) {
            Err(Corrupt(format!(
                "a record of format {format}, where this release reads up to format {FORMAT}; upgrade inphase"
            )))
        } else if crc32fast::hash(rest) != u32::from_be_bytes(*checksum) {
            Err(Corrupt::new("a record whose checksum does not match"))
        } else {
            let mut reader = Reader(rest);
            Ok((reader.take()?, reader.0))
        }
    }
}
