//! The last records that this instance has committed to each sink.

use crate::figure::shortened;
use inphase_core::data::{Nanos, Phase, key};
use inphase_core::dataflow::{Occasion, SinkRow, Status};
use inphase_core::lang::expr::time;
use inphase_core::lang::topology::{Sink, Topology};
use inphase_core::query::Key;
use inphase_core::task::{Committed, RECENT_ROWS};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

const MAX_VALUE_CHARS: usize = 200;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RecentRecord {
    /// By the clock.
    pub committed_at: Nanos,
    /// Counts the records of its instance, and so orders those of one commit.
    pub number: u64,
    pub time: String,
    /// The start of the phase that wrote it.
    pub phase: String,
    pub key: Key,
    pub status: Status,
    pub occasion: Occasion,
    pub fields: String,
}

struct Kept {
    committed_at: Nanos,
    number: u64,
    phase: Phase,
    occasion: Occasion,
    row: SinkRow,
}

pub struct Recent {
    /// By sink, the oldest first. They are put into words only when someone looks.
    kept: Vec<VecDeque<Kept>>,
    count: u64,
}

/// As `name = value`, with commas between.
pub fn fields_text(sink: &Sink, row: &SinkRow) -> String {
    let fields = sink.fields.iter().zip(&row.fields);
    let texts = fields.map(|((name, _), value)| format!("{name} = {}", shortened(&value.to_string(), MAX_VALUE_CHARS)));
    texts.collect::<Vec<_>>().join(", ")
}

impl Recent {
    pub fn new(topology: &Topology) -> Self {
        Self { kept: topology.sinks.iter().map(|_| VecDeque::new()).collect(), count: 0 }
    }

    pub fn add(&mut self, committed: Committed, committed_at: Nanos) {
        for batch in committed.recent {
            let kept = &mut self.kept[batch.sink];
            for row in batch.rows.into_vec() {
                self.count += 1;
                kept.push_back(Kept {
                    committed_at,
                    number: self.count,
                    phase: batch.phase,
                    occasion: batch.occasion,
                    row,
                });
            }
            kept.drain(..kept.len().saturating_sub(RECENT_ROWS));
        }
    }

    /// By sink.
    pub fn records(&self, topology: &Topology) -> Vec<Vec<RecentRecord>> {
        let record = |sink: &Sink, kept: &Kept| RecentRecord {
            committed_at: kept.committed_at,
            number: kept.number,
            time: time::show_millis(kept.row.millis(kept.phase, topology.phase)),
            phase: time::show_millis(topology.phase.start_millis(kept.phase)),
            key: topology
                .names(sink.level)
                .map(String::from)
                .zip(key::values(&kept.row.key).map(String::from))
                .collect(),
            status: kept.row.status,
            occasion: kept.occasion,
            fields: fields_text(sink, &kept.row),
        };
        let of_sink = |(sink, kept): (&Sink, &VecDeque<Kept>)| kept.iter().map(|kept| record(sink, kept)).collect();
        topology.sinks.iter().zip(&self.kept).map(of_sink).collect()
    }
}
