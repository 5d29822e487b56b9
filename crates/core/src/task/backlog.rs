//! Sink records that have left the graph, and that no commit has had room for yet.
//!
//! One phase can write more than a transaction could deliver before it times out. Its journal entry is then committed
//! with the first part, and each entry says how many records are still to come. A restore computes them again.

use super::checkpoint::MUCH_OUTPUT;
use crate::data::Phase;
use crate::dataflow::SinkBatch;
use std::collections::VecDeque;

/// Far above what calls for a marker, so that ordinary output goes into the commit of its phase.
pub const MAX_COMMIT_ROWS: usize = 4 * MUCH_OUTPUT;

#[derive(Default)]
pub struct Backlog {
    batches: VecDeque<SinkBatch>,
    rows: usize,
}

impl Backlog {
    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn earliest_phase(&self) -> Option<Phase> {
        self.batches.iter().map(|batch| batch.phase).min()
    }

    pub fn add(&mut self, batch: SinkBatch) {
        self.rows += batch.rows.len();
        if batch.rows.len() <= MAX_COMMIT_ROWS {
            return self.batches.push_back(batch);
        }
        let SinkBatch { sink, phase, rows } = batch;
        let mut rows = rows.into_iter();
        while rows.len() > 0 {
            self.batches.push_back(SinkBatch { sink, phase, rows: rows.by_ref().take(MUCH_OUTPUT).collect() });
        }
    }

    /// Takes the oldest batches until no more than so many rows are left.
    pub fn take_all_but(&mut self, left: usize) -> Vec<SinkBatch> {
        let mut taken = Vec::new();
        while let Some(batch) = self.batches.pop_front_if(|_| self.rows > left) {
            self.rows -= batch.rows.len();
            taken.push(batch);
        }
        taken
    }
}
