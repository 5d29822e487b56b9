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

    pub fn batches(&self) -> impl Iterator<Item = &SinkBatch> {
        self.batches.iter()
    }

    pub fn earliest_phase(&self) -> Option<Phase> {
        self.batches.iter().map(|batch| batch.phase).min()
    }

    pub fn add(&mut self, batch: SinkBatch) {
        self.rows += batch.rows.len();
        if batch.rows.len() <= MAX_COMMIT_ROWS {
            return self.batches.push_back(batch);
        }
        let SinkBatch { sink, phase, rows, occasion } = batch;
        let mut rows = rows.into_vec().into_iter();
        while rows.len() > 0 {
            let some: Vec<_> = rows.by_ref().take(MUCH_OUTPUT).collect();
            self.batches.push_back(SinkBatch { sink, phase, rows: some.into(), occasion });
        }
    }

    /// Takes the oldest rows until just so many are left.
    ///
    /// It cuts a batch if need be. A restore must go on at the very row, also in a release that makes other batches.
    pub fn take_all_but(&mut self, left: usize) -> Vec<SinkBatch> {
        let mut taken = Vec::new();
        while let Some(mut batch) = self.batches.pop_front_if(|_| self.rows > left) {
            let wanted = self.rows - left;
            if batch.rows.len() > wanted {
                let mut rows = batch.rows.into_vec();
                self.batches.push_front(SinkBatch { rows: rows.split_off(wanted).into(), ..batch });
                batch.rows = rows.into();
            }
            self.rows -= batch.rows.len();
            taken.push(batch);
        }
        taken
    }
}
