//! The last records that this instance has committed to each sink.

use crate::figure::shortened;
use inphase_core::data::{Nanos, Phase, key};
use inphase_core::dataflow::{Occasion, RECENT_ROWS, SinkRow, Status};
use inphase_core::lang::expr::time;
use inphase_core::lang::topology::{Sink, Topology};
use inphase_core::plan::Plan;
use inphase_core::query::{Entry, Key, explain_row};
use inphase_core::task::Committed;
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
    /// For an `each` sink: what it read to judge this very record.
    pub evidence: Option<Vec<Entry>>,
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
    pub fn records(&self, plan: &Plan) -> Vec<Vec<RecentRecord>> {
        let topology = &plan.topology;
        let record = |(id, sink): (usize, &Sink), kept: &Kept| RecentRecord {
            evidence: explain_row(plan, id, &kept.row),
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
        let of_sink = |(sink, kept): (_, &VecDeque<Kept>)| kept.iter().map(|kept| record(sink, kept)).collect();
        topology.sinks.iter().enumerate().zip(&self.kept).map(of_sink).collect()
    }
}
