//! Unpacks a batch's records, up to a limit.

use super::BatchFault;
use bytes::Bytes;
use std::cell::RefCell;
use std::io::Read;
use zstd::zstd_safe::{DCtx, ResetDirective};

const UNREADABLE: BatchFault = BatchFault::Malformed("it cannot be unpacked");
/// Java's producer frames snappy's blocks. This magic is followed by two versions of four bytes.
const SNAPPY_FRAME: &[u8] = b"\x82SNAPPY\0";
/// About how well records compress. It only sizes the first buffer.
const USUAL_RATIO: usize = 6;

thread_local! {
    /// To make one costs more than to unpack a small batch.
    static ZSTD: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

pub(super) fn unpack(codec: u8, packed: Bytes, max_bytes: usize) -> Result<Bytes, BatchFault> {
    if codec == 0 {
        return Ok(packed);
    }
    let mut out = Vec::with_capacity(packed.len().saturating_mul(USUAL_RATIO).min(max_bytes));
    let packed = &packed[..];
    match codec {
        1 => read_all(flate2::bufread::MultiGzDecoder::new(packed), &mut out, max_bytes),
        2 => unpack_snappy(packed, &mut out, max_bytes),
        3 => read_all(lz4_flex::frame::FrameDecoder::new(packed), &mut out, max_bytes),
        4 => ZSTD.with_borrow_mut(|context| {
            context.reset(ResetDirective::SessionOnly).map_err(|_| UNREADABLE)?;
            read_all(zstd::Decoder::with_context(packed, context), &mut out, max_bytes)
        }),
        _ => Err(BatchFault::Malformed("its compression is unknown")),
    }?;
    Ok(out.into())
}

fn read_all(decoder: impl Read, out: &mut Vec<u8>, max_bytes: usize) -> Result<(), BatchFault> {
    decoder.take(max_bytes as u64 + 1).read_to_end(out).map_err(|_| UNREADABLE)?;
    if out.len() > max_bytes { Err(BatchFault::TooLarge(max_bytes)) } else { Ok(()) }
}

fn unpack_snappy(packed: &[u8], out: &mut Vec<u8>, max_bytes: usize) -> Result<(), BatchFault> {
    let Some(mut rest) = packed.strip_prefix(SNAPPY_FRAME).and_then(|rest| rest.get(8..)) else {
        return unpack_snappy_block(packed, out, max_bytes);
    };
    while !rest.is_empty() {
        let (len, after) = rest.split_first_chunk().ok_or(UNREADABLE)?;
        let (block, after) = after.split_at_checked(u32::from_be_bytes(*len) as usize).ok_or(UNREADABLE)?;
        unpack_snappy_block(block, out, max_bytes)?;
        rest = after;
    }
    Ok(())
}

fn unpack_snappy_block(block: &[u8], out: &mut Vec<u8>, max_bytes: usize) -> Result<(), BatchFault> {
    let start = out.len();
    let len = snap::raw::decompress_len(block).map_err(|_| UNREADABLE)?;
    if len > max_bytes - start {
        return Err(BatchFault::TooLarge(max_bytes));
    }
    out.resize(start + len, 0);
    snap::raw::Decoder::new().decompress(block, &mut out[start..]).map(drop).map_err(|_| UNREADABLE)
}
