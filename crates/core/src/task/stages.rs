//! All of a task's stages together.

use super::checkpoint::MUCH_OUTPUT;
use super::stage_run::{StageOutput, StageRun};
use super::{IngestError, TaskOptions};
use crate::checkpoint::{Corrupt, EntryWriter};
use crate::data::{Nanos, Phase, PhasedBatch};
use crate::dataflow::Saving;
use crate::plan::stages::{PhysicalPlan, Stage, StageId};
use std::ops::{Deref, DerefMut};

/// It is also a slice of them, by `StageId`.
pub struct Stages(Vec<StageRun>);

impl Deref for Stages {
    type Target = [StageRun];

    fn deref(&self) -> &[StageRun] {
        &self.0
    }
}

impl DerefMut for Stages {
    fn deref_mut(&mut self) -> &mut [StageRun] {
        &mut self.0
    }
}

impl Stages {
    pub fn new(physical: &PhysicalPlan, options: &TaskOptions) -> Self {
        let run = |stage: &Stage| StageRun::new(&stage.plan, options.execution.clone(), options.emit_from);
        Self(physical.stages.iter().map(run).collect())
    }

    pub fn frontiers(&self) -> Vec<Phase> {
        self.iter().map(|stage| stage.frontier).collect()
    }

    /// The first phase that some stage has never been given.
    pub fn least_frontier(&self) -> Phase {
        self.iter().map(StageRun::published_frontier).min().unwrap_or(Phase::MIN)
    }

    pub fn greatest_frontier(&self) -> Phase {
        self.iter().map(StageRun::published_frontier).max().unwrap_or(Phase::MIN)
    }

    /// Fails if records that were stored or sent are for a phase that the stage has run.
    pub fn check_in_time(&self, stage: StageId, batch: &PhasedBatch) -> Result<(), Corrupt> {
        if batch.iter().any(|(phase, _)| self.get(stage).is_none_or(|stage| *phase < stage.frontier)) {
            return Err(Corrupt::new("records of a phase that has already run"));
        }
        Ok(())
    }

    /// Turning new keys away instead would make the output depend on the number of tasks.
    pub fn check_keys(&self, physical: &PhysicalPlan, limit: usize) -> Result<(), IngestError> {
        let mut levels = self.iter().flat_map(|stage| stage.engine.rows());
        let Some((level, keys)) = levels.find(|&(_, keys)| keys > limit) else { return Ok(()) };
        Err(IngestError::TooManyKeys { level: physical.plan.topology.show_level(level.named()), keys, limit })
    }

    /// Of the records in open phases.
    pub fn open_bytes(&self) -> usize {
        self.iter().map(|stage| stage.open.bytes()).sum()
    }

    pub fn is_busy(&self) -> bool {
        self.iter().any(StageRun::is_busy)
    }

    /// Whether each has been given all the phases whose output has been written.
    pub fn have_rerun(&self) -> bool {
        self.iter().all(|stage| stage.frontier >= stage.published_frontier())
    }

    pub fn replace_with(&mut self, restored: Stages) {
        let earlier = std::mem::replace(self, restored);
        for (stage, earlier) in self.iter_mut().zip(earlier.0) {
            stage.succeed(earlier);
        }
    }

    /// Rows that wait for a marker.
    pub fn output_rows(&self) -> usize {
        self.iter().map(StageRun::output_rows).sum()
    }

    pub fn has_much_output(&self) -> bool {
        self.output_rows() >= MUCH_OUTPUT
    }

    /// How long their graphs have ever been at work. Zero if that is not measured.
    pub fn time_computed(&self) -> Nanos {
        Nanos(self.iter().flat_map(|stage| stage.engine.gauges().busy).sum::<u64>() as i64)
    }

    /// The records of every phase that has not run, as a journal entry.
    pub fn open_phases(&self) -> EntryWriter {
        let mut writer = EntryWriter::default();
        for (id, stage) in self.iter().enumerate() {
            for batch in stage.open.batches() {
                writer.add(id, &batch);
            }
        }
        writer
    }

    /// Sends a marker into every graph.
    pub fn mark(&mut self, saving: Option<Saving>) {
        for stage in self.iter_mut() {
            stage.engine.mark(saving);
        }
    }

    /// Works until the oldest phase or marker has left each graph. False if there was none.
    pub fn finish_oldest(&mut self) -> bool {
        let was_busy = self.iter().any(|stage| stage.engine.load().is_busy);
        for stage in self.iter_mut() {
            stage.engine.finish_oldest();
        }
        was_busy
    }

    /// By stage: its output before the oldest marker, if that has left every graph.
    pub fn take_marked(&mut self) -> Option<Vec<StageOutput>> {
        for stage in self.iter_mut() {
            stage.collect();
        }
        let has_left_all = self.iter().all(|stage| !stage.marked.is_empty());
        has_left_all.then(|| self.iter_mut().filter_map(|stage| stage.marked.pop_front()).collect())
    }
}
