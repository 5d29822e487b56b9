//! Stored bytes that are wrong behind a right checksum are refused or taken.
//!
//! The input is a list of changes to the fixture's state partition, each four bytes: a place, and the byte to put there.

#![no_main]

use inphase_core::checkpoint::{Corrupt, LogReader, StateRecord};
use inphase_core::dataflow::{Execution, Policy};
use inphase_core::plan::stages::PhysicalPlan;
use inphase_core::task::{JournalReplay, TaskOptions};
use std::sync::LazyLock;

/// The first task's records.
static LOG: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let fixture = include_bytes!("../fixtures/format-2/tasks-3.bin");
    postcard::take_from_bytes::<Vec<Vec<Vec<u8>>>>(fixture).unwrap().0.remove(0)
});

fn restore(log: Vec<Vec<u8>>) -> Result<(), Corrupt> {
    let records: Vec<_> = log.into_iter().map(StateRecord::resealed).collect();
    let Some(stored) = LogReader::read_all(records.iter().map(|record| &record.0[..]))? else { return Ok(()) };
    let physical = PhysicalPlan::new(&stored.plan()?, 3);
    let options = TaskOptions::without_checkpoints(Execution::new(Policy::default(), 1).unwrap(), None);
    let mut replay = JournalReplay::begin(&physical, 0, options, stored)?;
    while !replay.is_done() {
        replay.replay_next()?;
    }
    replay.finish().map(drop)
}

libfuzzer_sys::fuzz_target!(|changes: &[u8]| {
    let mut log = LOG.clone();
    let records = log.len();
    for &[record, high, low, byte] in changes.as_chunks().0 {
        let record = &mut log[usize::from(record) % records];
        let place = usize::from(u16::from_be_bytes([high, low])) % record.len();
        record[place] = byte;
    }
    _ = restore(log);
});
