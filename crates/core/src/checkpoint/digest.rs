//! What a commit wrote, in brief. A restore compares it with what the journal gives when it is replayed.

use super::bytes;
use crate::data::Phase;
use crate::dataflow::{Exported, SinkBatch, Status};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use std::collections::BTreeMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Each hash is the sum of its rows' hashes, since their order within a phase can differ after a restore.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct OutputDigest {
    /// By sink, for those that wrote anything.
    pub sinks: BTreeMap<usize, u64>,
    /// By shuffle edge, for those that carried anything.
    pub shuffle_edges: BTreeMap<usize, u64>,
    /// By sink, in order: each alert's key, and whether it fired or was resolved.
    /// A hash could not tell which alerts the sink's readers take to be firing.
    pub alerts: BTreeMap<usize, Vec<(SmolStr, bool)>>,
}

impl OutputDigest {
    pub fn of(written: &[SinkBatch], exported: &[Exported]) -> Self {
        let mut digest = Self::default();
        for batch in written {
            digest.add_written(batch);
        }
        for rows in exported {
            digest.add_exported(rows);
        }
        digest
    }

    pub fn add_written(&mut self, batch: &SinkBatch) {
        let sum = self.sinks.entry(batch.sink).or_default();
        let mut row_bytes = Vec::new();
        for row in batch.rows.read().iter() {
            bytes::put(&mut row_bytes, &(&row.key, row.status as u8, row.time, &row.fields));
            add_row(sum, batch.phase, &mut row_bytes);
            if matches!(row.status, Status::Firing | Status::Resolved) {
                self.alerts.entry(batch.sink).or_default().push((row.key.clone(), row.status == Status::Firing));
            }
        }
    }

    pub fn add_exported(&mut self, rows: &Exported) {
        let sum = self.shuffle_edges.entry(rows.edge).or_default();
        let mut row_bytes = Vec::new();
        for (index, key) in rows.keys.iter().enumerate() {
            bytes::put(&mut row_bytes, key);
            for field in &rows.fields {
                bytes::put(&mut row_bytes, &field.value(index));
            }
            add_row(sum, rows.phase, &mut row_bytes);
        }
    }
}

/// Leaves `row_bytes` empty for the next row.
fn add_row(sum: &mut u64, phase: Phase, row_bytes: &mut Vec<u8>) {
    *sum = sum.wrapping_add(xxh3_64_with_seed(row_bytes, phase.0.cast_unsigned()));
    row_bytes.clear();
}
