//! Puts the output of several tasks in the order that one task would give.

use inphase_core::data::Phase;
use inphase_core::dataflow::{SinkBatch, SinkRow};
use inphase_core::task::Commit;
use std::collections::BTreeMap;

pub struct OutputOrder {
    /// By task, as of its last commit.
    frontiers: Vec<Phase>,
    /// By phase and sink, until every task is past that phase.
    held: BTreeMap<(Phase, usize), Vec<SinkRow>>,
}

impl OutputOrder {
    pub fn new(tasks: usize) -> Self {
        Self { frontiers: vec![Phase::MIN; tasks], held: BTreeMap::new() }
    }

    /// Replaces the commit's sink records with those of all tasks that are now complete.
    pub fn arrange(&mut self, task: usize, commit: &mut Commit) {
        if self.frontiers.len() == 1 {
            return;
        }
        self.frontiers[task] = commit.frontier;
        for SinkBatch { sink, phase, rows, .. } in commit.written.drain(..) {
            self.held.entry((phase, sink)).or_default().extend(rows.into_vec());
        }
        let slowest = self.frontiers.iter().copied().min().unwrap_or(Phase::MIN);
        let later = self.held.split_off(&(slowest, 0));
        for ((phase, sink), mut rows) in std::mem::replace(&mut self.held, later) {
            rows.sort_by(|a, b| a.key.cmp(&b.key));
            commit.written.push(SinkBatch::new(sink, phase, rows));
        }
    }
}
