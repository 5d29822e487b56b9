//! Where a batch begins and ends, and the fields before its records.

use super::BatchFault;
use crate::data::Offset;

/// Of all that comes before the records, in version 2.
pub(super) const LEN: usize = 61;
/// Every version begins with an offset, and the length of the rest.
const FRAME_BYTES: usize = 12;
const VERSION_AT: usize = 16;
/// The least that a message of version 0 can have.
const MIN_LEGACY_BYTES: usize = 26;
/// Leaves room to add a batch's own offsets.
const MAX_OFFSET: i64 = i64::MAX / 2;

/// One whole batch, or one message of the versions before 2.
#[derive(Clone, Copy)]
pub(super) struct Stored<'a> {
    pub bytes: &'a [u8],
    pub version: u8,
    /// It counts records that compaction has removed.
    pub next_offset: Offset,
}

pub(super) struct Header {
    pub base_offset: Offset,
    pub next_offset: Offset,
    pub attributes: u8,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer: i64,
    pub count: i32,
}

/// The whole batches with which some bytes begin. A broker cuts its answer wherever the limit falls.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Extent {
    pub len: usize,
    pub next_offset: Offset,
    /// The length of the last, and the epoch of the leader that wrote it.
    pub last_len: usize,
    pub leader_epoch: Option<i32>,
}

/// `None` if not even one is whole. A fault is given only for the first, so that all before it can be read.
pub fn extent(bytes: &[u8]) -> Result<Option<Extent>, BatchFault> {
    let mut found = None;
    let mut len = 0;
    let mut next = Stored::first_of(bytes)?;
    while let Some(stored) = next {
        let last_len = stored.bytes.len();
        len += last_len;
        found = Some(Extent { len, next_offset: stored.next_offset, last_len, leader_epoch: stored.leader_epoch() });
        next = Stored::first_of(&bytes[len..]).unwrap_or(None);
    }
    Ok(found)
}

/// The bytes must reach that far.
fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[at + index])
}

impl<'a> Stored<'a> {
    /// `None` if it is not whole.
    pub fn first_of(bytes: &'a [u8]) -> Result<Option<Self>, BatchFault> {
        let Some(&version) = bytes.get(VERSION_AT) else { return Ok(None) };
        let least = match version {
            0 | 1 => MIN_LEGACY_BYTES,
            2 => LEN,
            _ => return Err(BatchFault::Version(version)),
        };
        let len = usize::try_from(i32::from_be_bytes(field(bytes, 8))).map(|rest| FRAME_BYTES + rest);
        let len = len.ok().filter(|&len| len >= least).ok_or(BatchFault::Malformed("its length is too small"))?;
        let Some(bytes) = bytes.get(..len) else { return Ok(None) };
        let offset = i64::from_be_bytes(field(bytes, 0));
        let last_delta = if version == 2 { i32::from_be_bytes(field(bytes, 23)) } else { 0 };
        if !(0..MAX_OFFSET).contains(&offset) || last_delta < 0 {
            return Err(BatchFault::Malformed("its offsets are out of range"));
        }
        Ok(Some(Self { bytes, version, next_offset: Offset(offset + i64::from(last_delta) + 1) }))
    }

    fn leader_epoch(&self) -> Option<i32> {
        Some(i32::from_be_bytes(field(self.bytes, 12))).filter(|&epoch| self.version == 2 && epoch >= 0)
    }

    pub fn has_right_checksum(&self) -> bool {
        match self.version {
            2 => crc_fast::crc32_iscsi(&self.bytes[21..]) == u32::from_be_bytes(field(self.bytes, 17)),
            _ => crc32fast::hash(&self.bytes[16..]) == u32::from_be_bytes(field(self.bytes, 12)),
        }
    }

    /// `None` before version 2.
    pub fn header(&self) -> Option<Header> {
        let bytes = self.bytes;
        (self.version == 2).then(|| Header {
            base_offset: Offset(i64::from_be_bytes(field(bytes, 0))),
            next_offset: self.next_offset,
            attributes: bytes[22],
            base_timestamp: i64::from_be_bytes(field(bytes, 27)),
            max_timestamp: i64::from_be_bytes(field(bytes, 35)),
            producer: i64::from_be_bytes(field(bytes, 43)),
            count: i32::from_be_bytes(field(bytes, 57)),
        })
    }
}

/// These bits of the attributes mean the same in every version.
pub(super) const CODEC: u8 = 0b111;
pub(super) const HAS_APPEND_TIME: u8 = 1 << 3;
const IS_TRANSACTIONAL: u8 = 1 << 4;
const IS_CONTROL: u8 = 1 << 5;

impl Header {
    pub fn codec(&self) -> u8 {
        self.attributes & CODEC
    }

    /// The broker's time, if that replaces the time of every record.
    pub fn append_time(&self) -> Option<i64> {
        (self.attributes & HAS_APPEND_TIME != 0).then_some(self.max_timestamp)
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & IS_TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes & IS_CONTROL != 0
    }
}
