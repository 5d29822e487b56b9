//! A task that builds the state of an edit: it runs the new topology over the sources' history, and writes nothing.
//!
//! It is drained again and again, each time up to where the group has got to. It waits for watermarks as `replay` does.

use super::{LateCause, Overlap, Task, TaskOptions};
use crate::checkpoint::{Drain, Reading, Section, SourceOffset, TopicId};
use crate::data::{BatchSlice, Nanos, Offset, Phase, PhasedBatch};
use crate::plan::Plan;
use crate::plan::stages::PhysicalPlan;
use crate::time::Timeline;
use std::collections::BTreeMap;
use std::sync::Arc;

/// How far a group has come, by the numbers of its own topology.
#[derive(Debug, Clone)]
pub struct Position {
    /// The start of the first phase that has not run, if any has.
    pub frontier: Option<Nanos>,
    /// The start of the first phase of all, once that is known.
    pub start: Option<Nanos>,
    pub offsets: Vec<SourceOffset>,
    pub overlap: Overlap,
}

impl Position {
    pub fn new(
        plan: &Plan,
        [frontier, drained_to]: [Phase; 2],
        timeline: &Timeline,
        offsets: Vec<SourceOffset>,
    ) -> Self {
        let length = plan.topology.phase;
        Self {
            frontier: (frontier > Phase::MIN).then(|| length.start(frontier)),
            start: (timeline.start < frontier).then(|| length.start(timeline.start)),
            offsets,
            overlap: Overlap::at(frontier, drained_to),
        }
    }
}

/// All that such a task has, as of the group's frontier.
pub struct Warmed {
    pub(super) sections: Vec<Section>,
    pub(super) open: Vec<PhasedBatch>,
    pub(super) reading: Reading,
    pub(super) timeline: Timeline,
}

impl Warmed {
    pub fn offsets_mut(&mut self) -> &mut [SourceOffset] {
        &mut self.reading.offsets
    }
}

impl Task {
    /// `start` is the first phase, unless some record has an earlier one.
    pub fn for_warming(plan: &Arc<Plan>, options: TaskOptions, offsets: Vec<SourceOffset>, start: Phase) -> Self {
        let options = TaskOptions { emit_from: Phase::MAX, checkpoints: None, is_warming: true, ..options };
        let mut task = Task::new(&PhysicalPlan::new(plan, 1), 0, 0, options);
        let inputs = &mut task.sources.inputs;
        inputs.restore(&Reading { offsets, ..inputs.reading() });
        inputs.timeline = Timeline::starting(start);
        task
    }

    pub fn is_warming(&self) -> bool {
        self.options.is_warming
    }

    /// Those of a warming task, which reads only the topics that its drain names.
    pub fn topics_to_warm_from(&self) -> Option<Vec<String>> {
        let drain = self.sources.drain.as_ref().filter(|_| self.is_warming())?;
        let mut topics: Vec<String> = drain.ends.keys().map(|(topic, ..)| topic.clone()).collect();
        topics.dedup();
        Some(topics)
    }

    /// Its next drain reads the records of the phases before `read_until`, as far as they are before these ends. It runs
    /// the phases before `run_until`.
    pub fn warm_to(&mut self, ends: &BTreeMap<(String, i32), Offset>, read_until: Phase, run_until: Phase) {
        let ends = ends.iter().map(|((topic, number), &end)| ((topic.clone(), TopicId::default(), *number), end));
        self.sources.drain = Some(Arc::new(Drain { ends: ends.collect(), until: Some(read_until) }));
        self.run_on_to(run_until);
    }

    /// Its next drain runs the phases before this one.
    pub fn run_on_to(&mut self, until: Phase) {
        self.options.until = Some(until);
        self.has_input_ended = false;
    }

    /// Whether records have come for phases that an earlier drain ran.
    pub fn has_run_too_far(&self) -> bool {
        let is_missed = |late: [u64; 3]| late[LateCause::Idleness as usize] + late[LateCause::Drain as usize] > 0;
        self.sources.counts().iter().any(|counts| is_missed(counts.late))
    }

    /// How many records before its drain's ends it has not run, about.
    pub fn records_left(&self) -> u64 {
        let unread = |id| self.drain_end(id).map_or(0, |end| end.since(self.position(id)).max(0) as u64);
        (0..self.sources.inputs.partitions.len()).map(unread).sum::<u64>() + self.stages[0].open.records() as u64
    }

    pub fn open_records(&self) -> Vec<PhasedBatch> {
        self.stages[0].open.batches()
    }

    /// The newest time that a source has seen in each of its partitions.
    pub fn newest_times(&self, source: usize) -> BTreeMap<i32, Option<Nanos>> {
        let offsets = self.sources.inputs.reading().offsets.into_iter().filter(|offset| offset.source == source);
        offsets.map(|offset| (offset.partition, offset.seen.newest)).collect()
    }

    /// Moves the open records from `time` on out of that time's phase, and into the next.
    pub fn put_off_records_from(&mut self, time: Nanos) {
        let phase = self.plan.topology.phase.containing(time);
        let open = &mut self.stages[0].open;
        for (own, BatchSlice { batch, rows }) in open.take_from(phase, |_| true).batches().into_iter().flatten() {
            if own > phase {
                open.add(vec![(own, BatchSlice { batch, rows })]);
                continue;
            }
            let (earlier, later): (Vec<_>, Vec<_>) = rows.partition(|&row| batch.times[row] < time);
            for (phase, rows) in [(phase, earlier), (phase + 1, later)].into_iter().filter(|(_, rows)| !rows.is_empty())
            {
                open.add(vec![(phase, BatchSlice { batch: Arc::new(batch.select(&rows)), rows: 0..rows.len() })]);
            }
        }
    }

    pub fn into_warmed(mut self) -> Warmed {
        let stage = &mut self.stages[0];
        let inputs = &self.sources.inputs;
        Warmed {
            sections: stage.save(),
            open: stage.open.batches(),
            reading: inputs.reading(),
            timeline: inputs.timeline.clone(),
        }
    }
}
