//! Any bytes are record batches or a fault. Checksums are off, or hardly an input would get past them.

#![no_main]

use inphase_core::data::Offset;
use inphase_core::format::RawRecords;
use inphase_core::record_batch::{Aborted, BatchReader, Checks, Chunk, Records, extent};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(Some(extent)) = extent(bytes) else { return };
    let mut reader = BatchReader::new(Offset::ZERO, Checks { checks_crcs: false, max_batch_bytes: 1 << 20 });
    let aborted = vec![Aborted { producer: 1, first_offset: Offset::ZERO }];
    reader.feed(Chunk { bytes: bytes[..extent.len].to_vec().into(), aborted });
    let mut last = Offset::MIN;
    while !reader.needs_chunk() {
        let mut records = Records::default();
        if reader.read(&mut records, 3, Offset::MAX).is_err() {
            return;
        }
        for record in (0..records.len()).map(|index| RawRecords::to_owned(&records, index)) {
            assert!(last < record.offset && record.offset < reader.position());
            last = record.offset;
        }
    }
});
