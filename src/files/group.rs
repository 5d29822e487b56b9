//! All of a group's tasks in one process, with their output in the order that one task would give.

use anyhow::Result;
use inphase_core::data::Phase;
use inphase_core::dataflow::SinkBatch;
use inphase_core::plan::stages::PhysicalPlan;
use inphase_core::task::{Commit, Counts, MarkerKind, Task, TaskOptions, deliver};
use std::collections::BTreeMap;
use std::sync::Arc;

pub struct Group {
    pub tasks: Vec<Task>,
    /// By task.
    frontiers: Vec<Phase>,
    is_last_marked: Vec<bool>,
    /// By phase and sink, until every task is past that phase.
    held: BTreeMap<(Phase, usize), SinkBatch>,
}

impl Group {
    pub fn new(physical: &Arc<PhysicalPlan>, options: &TaskOptions) -> Self {
        let mut tasks: Vec<_> =
            (0..physical.tasks).map(|number| Task::new(physical, number, 0, options.clone())).collect();
        tasks.iter_mut().for_each(|task| task.drain_to(BTreeMap::new()));
        Self {
            frontiers: vec![Phase::MIN; tasks.len()],
            is_last_marked: vec![false; tasks.len()],
            tasks,
            held: BTreeMap::new(),
        }
    }

    pub fn is_done(&self) -> bool {
        self.is_last_marked.iter().all(|&is| is) && !self.tasks.iter().any(Task::is_checkpointing)
    }

    /// Lets one task work on what it has been given.
    pub fn step(
        &mut self,
        number: usize,
        now: i64,
        has_nothing_to_read: bool,
        mut output: impl FnMut(Commit) -> Result<()>,
    ) -> Result<()> {
        let task = &mut self.tasks[number];
        task.advance(now);
        if !self.is_last_marked[number] && (task.is_drained() || task.is_marker_due(now, 0)) {
            self.is_last_marked[number] = task.is_drained();
            task.mark(MarkerKind::Routine, now);
        }
        if has_nothing_to_read {
            task.wait();
        }
        while let Some(mut commit) = self.tasks[number].take_commit() {
            deliver(&mut commit, &mut self.tasks)?;
            if self.tasks.len() > 1 {
                self.frontiers[number] = commit.frontier;
                commit.written = self.put_in_order(commit.written);
            }
            output(commit)?;
        }
        Ok(())
    }

    fn put_in_order(&mut self, written: Vec<SinkBatch>) -> Vec<SinkBatch> {
        for SinkBatch { sink, phase, rows } in written {
            self.held.entry((phase, sink)).or_insert(SinkBatch { sink, phase, rows: Vec::new() }).rows.extend(rows);
        }
        let later = self.held.split_off(&(self.frontiers.iter().copied().min().unwrap_or(Phase::MIN), 0));
        let mut ready: Vec<_> = std::mem::replace(&mut self.held, later).into_values().collect();
        ready.iter_mut().for_each(|batch| batch.rows.sort_by(|a, b| a.key.cmp(&b.key)));
        ready
    }

    pub fn counts(&self) -> Counts {
        let mut counts = self.tasks[0].counts();
        self.tasks[1..].iter().for_each(|task| counts.add_records_of(&task.counts()));
        counts
    }
}
