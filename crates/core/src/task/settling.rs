//! The first step of a migration: all the old tasks run in one process, reading nothing new, until no message is on its
//! way and every stage is at one phase.

use super::{Commit, LocalGroup, Recall, Settled, Task};
use crate::checkpoint::{Corrupt, FIRST_VERSION, SectionWriter, StateRecord};
use crate::data::{Nanos, Phase};
use crate::dataflow::{SinkBatch, save_told};
use crate::plan::Edit;

/// How much of the past a new layout runs again, so that corrections still reach into it.
#[derive(Debug, Clone, Copy)]
pub struct Overlap {
    /// Of event time.
    pub span: Nanos,
    /// Of each task's snapshot and journal.
    pub max_bytes: u64,
}

impl Overlap {
    /// Output pauses for it.
    const RUNNING: Self = Self { span: Nanos::from_secs(120), max_bytes: 32 << 20 };
    /// A drain closes phases without waiting, so far more may still come for them.
    const DRAINED: Self = Self { span: Nanos::from_secs(900), max_bytes: 1 << 30 };

    pub fn at(frontier: Phase, drained_to: Phase) -> Self {
        if drained_to >= frontier { Self::DRAINED } else { Self::RUNNING }
    }
}

/// The tasks of the old layout, while they use up their messages and make the corrections that are due.
pub struct Settling {
    group: LocalGroup,
    frontier: Phase,
    /// By task: the journal entries that it has made here.
    uncommitted: Vec<Vec<StateRecord>>,
    written: Vec<SinkBatch>,
}

impl Settling {
    /// The tasks must be all of one layout, without `until`, and must have received all that was committed.
    pub fn new(mut tasks: Vec<Task>) -> Self {
        let frontier = tasks.iter().map(Task::first_open).min().unwrap_or(Phase::MIN);
        for task in &mut tasks {
            task.settles_at = Some(frontier);
        }
        Self {
            uncommitted: vec![Vec::new(); tasks.len()],
            group: LocalGroup::new(tasks),
            frontier,
            written: Vec::new(),
        }
    }

    /// Runs until no task has anything to do, or the one with this number must be restored for `recalled`.
    pub fn run(&mut self) -> Result<Option<(usize, Recall)>, Corrupt> {
        let mut is_busy = true;
        while std::mem::take(&mut is_busy) {
            for (number, uncommitted) in self.uncommitted.iter_mut().enumerate() {
                let keep = |mut commit: Commit| {
                    self.written.append(&mut commit.written);
                    uncommitted.append(&mut commit.state);
                    Ok::<(), Corrupt>(())
                };
                is_busy |= self.group.turn(number, Nanos::ZERO, |_| Ok(false), keep)?;
                if let Some((number, recall)) = self.group.take_recall() {
                    return Ok(Some((number, Recall { uncommitted: uncommitted.clone(), ..recall })));
                }
            }
        }
        Ok(None)
    }

    pub fn recalled(&mut self, restored: Task) {
        self.group.recalled(restored, Nanos::ZERO);
    }

    /// Once it has run: the earlier phase at which the new layout may resume, and by task what to restore for that.
    pub fn overlap(&self, edit: &Edit, not_before: Option<Nanos>) -> Option<(Phase, Vec<Recall>)> {
        // An edited sink is silent in the overlap, and would never judge a record that is corrected into it.
        if edit.renews_event_sink {
            return None;
        }
        let tasks = || self.group.tasks();
        let length = tasks().next()?.plan.topology.phase;
        let drained_to = tasks().map(|task| task.sources.inputs.drained_to).max()?;
        let Overlap { span, max_bytes } = Overlap::at(self.frontier, drained_to);
        let wanted = self.frontier.saturating_add(-length.count(span));
        let mut allowed = not_before.map_or(wanted, |time| wanted.max(length.first_from(time)));
        // A new source's history can move the first phase, and the overlap would then give other output than it did.
        if edit.adds_source {
            let start = tasks().map(|task| task.sources.inputs.timeline.start).min()?;
            allowed = allowed.max(start.saturating_add(1));
        }
        let phase = tasks().map(|task| task.reach_within(max_bytes)).fold(allowed, Phase::max);
        let recall = |(task, uncommitted): (&Task, &Vec<StateRecord>)| Recall {
            uncommitted: uncommitted.clone(),
            ..task.recall_of(phase)
        };
        (phase < self.frontier).then(|| (phase, tasks().zip(&self.uncommitted).map(recall).collect()))
    }

    /// Also gives what the tasks wrote on the way, which must be committed with the new layout.
    pub fn finish(mut self, edit: &Edit) -> Result<(Settled, Vec<SinkBatch>), Corrupt> {
        let tasks = self.group.into_tasks();
        let is_behind = |task: &Task| task.stages.iter().any(|stage| stage.frontier < self.frontier);
        if tasks.iter().any(|task| is_behind(task) || !task.corrections.is_at_rest()) {
            return Err(Corrupt::new("tasks that wait for messages which are not in the exchange topic"));
        }
        // Before the first phase that writes, readers have been told nothing.
        let has_written = self.frontier > tasks[0].options.emit_from;
        let engines =
            || tasks.iter().filter(|_| has_written).flat_map(|task| task.stages.iter()).map(|stage| &stage.engine);
        for &(sink, _) in &edit.ended_alerts {
            let mut rows: Vec<_> = engines().flat_map(|engine| engine.told(sink)).collect();
            rows.sort_by(|a, b| a.key.cmp(&b.key));
            self.written.extend((!rows.is_empty()).then(|| SinkBatch::new(sink, self.frontier, rows)));
        }
        let mut told = Vec::new();
        for &(sink, fingerprint) in &edit.comparable_sinks {
            let mut writer = SectionWriter::new(fingerprint, FIRST_VERSION);
            engines().for_each(|engine| save_told(engine.told(sink), &mut writer));
            told.extend(writer.finish());
        }
        Ok((Settled::from_tasks(tasks, self.frontier, told), self.written))
    }
}
