//! Any lines are records or dead letters. The first can also be an Avro schema, of which the others are then datums.

#![no_main]

use inphase_core::data::{Nanos, Offset};
use inphase_core::dataflow::{Execution, Policy};
use inphase_core::format::avro::Schema;
use inphase_core::format::{Encoding, OwnedRecord, OwnedRecords};
use inphase_core::lang::topology::Topology;
use inphase_core::plan::Plan;
use inphase_core::plan::stages::PhysicalPlan;
use inphase_core::task::{MarkerKind, Task, TaskOptions};
use std::sync::{Arc, LazyLock};

const NOW: Nanos = Nanos::from_secs(4_000_000_000);

static PHYSICAL: LazyLock<Arc<PhysicalPlan>> = LazyLock::new(|| {
    let topology = Topology::load(include_str!("../fixtures/format-2/topology.toml")).0.unwrap();
    PhysicalPlan::new(&Plan::new(topology), 1)
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let lines: Vec<&[u8]> = bytes.split(|&byte| byte == b'\n').collect();
    let schema = str::from_utf8(lines[0]).ok().and_then(|text| Schema::parse(text, &[]).ok());
    let encoding = schema.map_or(Encoding::Json, |schema| Encoding::Avro(Arc::new(schema)));
    let record = |(offset, line): (i64, &&[u8])| OwnedRecord {
        offset: Offset(offset),
        payload: Some(line.to_vec()),
        ..OwnedRecord::default()
    };
    let records = OwnedRecords { records: (0..).zip(&lines).map(record).collect(), encoding };

    let options = TaskOptions::without_checkpoints(Execution::new(Policy::default(), 1).unwrap(), None);
    let mut task = Task::new(&PHYSICAL, 0, 0, options);
    let partition = task.partition("in", 0, |_| Offset::ZERO);
    task.ingest(&mut [(partition, records)], NOW).unwrap();
    task.end(partition);
    task.advance(NOW);
    task.mark(MarkerKind::Routine, NOW);
    while task.finish_oldest() {}
});
