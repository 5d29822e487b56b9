//! From one layout to the next: a first start, an edit, or another number of tasks.
//!
//! All the old tasks run in one process, reading nothing new, until no message is on its way and every stage is
//! at one phase. Their state is then a plain table for each fingerprint, which can be shared out in any other
//! way. What later stages hold of earlier ones is not carried over, but sent anew. What an edit lacks comes from a task
//! that has read the history (`warming.rs`).

use super::correction::Corrections;
use super::wrapped_keys::unwrap_keys;
use super::{Commit, LocalGroup, Position, Recall, Task, TaskOptions, Warmed};
use crate::checkpoint::{Corrupt, FIRST_VERSION, Reading, Section, SectionWriter, Sections, SourceOffset, StateRecord};
use crate::data::{Batch, BatchSlice, Nanos, Offset, Phase, PhasedBatch};
use crate::dataflow::{Origin, SinkBatch, save_told};
use crate::plan::stages::{PhysicalPlan, Route, Stage};
use crate::plan::{Column, Edit, Fingerprint, Op, Plan};
use crate::shuffle::{Exchange, as_records, share_out};
use crate::time::Timeline;
use std::collections::HashSet;
use std::sync::Arc;

/// A group's whole state between two phases, in no task's hands.
pub struct Settled {
    plan: Arc<Plan>,
    /// Of the layout that it comes from. `None` before the first.
    epoch: Option<u32>,
    frontier: Phase,
    emit_from: Phase,
    timeline: Timeline,
    sections: Vec<Section>,
    open: Vec<PhasedBatch>,
    reading: Reading,
    renewed_sinks: Vec<usize>,
}

/// The tasks of the old layout, while they use up their messages and make the corrections that are due.
pub struct Settling {
    group: LocalGroup,
    frontier: Phase,
    /// By task: the journal entries that it has made here, which only a correction needs.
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

    /// Also gives what the tasks wrote on the way, which must be committed with the new layout.
    pub fn finish(mut self, edit: &Edit) -> Result<(Settled, Vec<SinkBatch>), Corrupt> {
        let tasks = self.group.into_tasks();
        if tasks.iter().any(|task| task.frontier() < self.frontier || !task.corrections.is_at_rest()) {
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
        let mut settled = Settled::from_tasks(tasks, self.frontier);
        settled.sections.append(&mut told);
        Ok((settled, self.written))
    }
}

impl Settled {
    pub fn nothing(plan: &Arc<Plan>, emit_from: Phase) -> Self {
        let (topic_ids, offsets, sections, open, renewed_sinks) = Default::default();
        let reading =
            Reading { drained_to: Phase::MIN, newest: None, front: None, moved_at: Nanos::ZERO, topic_ids, offsets };
        Self {
            plan: plan.clone(),
            epoch: None,
            frontier: Phase::MIN,
            emit_from,
            timeline: Timeline::default(),
            sections,
            open,
            reading,
            renewed_sinks,
        }
    }

    fn from_tasks(tasks: Vec<Task>, frontier: Phase) -> Self {
        let first = &tasks[0];
        let mut settled =
            Self { epoch: Some(first.layout.epoch), frontier, ..Self::nothing(&first.plan, first.options.emit_from) };
        for mut task in tasks {
            for (id, stage) in task.stages.iter_mut().enumerate() {
                settled.sections.extend(stage.save());
                let enters_here = |batch: &PhasedBatch| {
                    task.physical
                        .source_routes
                        .get(batch[0].1.batch.source)
                        .is_some_and(|source_routes| source_routes[0].0 == id)
                };
                settled.open.extend(stage.open.batches().into_iter().filter(enters_here));
            }
            settled.timeline.merge(&task.sources.inputs.timeline, task.plan.topology.phase);
            let all = &mut settled.reading;
            let own = task.sources.inputs.reading();
            all.drained_to = all.drained_to.max(own.drained_to);
            all.newest = all.newest.max(own.newest);
            all.front = all.front.max(own.front);
            all.moved_at = all.moved_at.max(own.moved_at);
            all.topic_ids.extend(own.topic_ids);
            all.offsets.extend(own.offsets);
        }
        settled
    }

    pub fn position(&self) -> Position {
        Position::new(&self.plan, self.frontier, &self.timeline, self.reading.offsets.clone())
    }

    /// Before `edit`. `format` is the one that the state was stored in.
    pub fn upgrade(&mut self, format: u16) -> Result<(), Corrupt> {
        if format == 1 && unwrap_keys(&self.plan, &mut self.sections, &mut self.open)? {
            self.renewed_sinks = (0..self.plan.topology.sinks.len()).collect();
        }
        Ok(())
    }

    /// Carries over to another topology what it can use.
    pub fn edit(&mut self, plan: &Arc<Plan>, edit: &Edit) {
        let old = std::mem::replace(&mut self.plan, plan.clone());
        let before = &old.topology;
        let after = &plan.topology;
        let has_renamed_rows = !self.renewed_sinks.is_empty();
        self.renewed_sinks =
            if has_renamed_rows { (0..after.sinks.len()).collect() } else { edit.renewed_sinks.clone() };
        let is_ended = |column: &&Column| matches!(column.op, Op::Sink(sink) if edit.ended_alerts.iter().any(|&(ended, _)| ended == sink));
        let ended: Vec<_> = old.columns.iter().filter(is_ended).map(|column| column.fingerprint).collect();
        self.sections.retain(|section| !ended.contains(&section.fingerprint()));

        let heir = |source: usize| {
            let is_heir = |new: &usize| plan.input_ports[*new].fingerprint == old.input_ports[source].fingerprint;
            (0..after.sources.len()).find(is_heir).filter(|&new| !edit.rereads[new])
        };
        let refitted = |batch: &PhasedBatch| Some(refit(batch, &old, plan, heir(batch[0].1.batch.source)?));
        self.open = self.open.iter().filter_map(refitted).collect();
        let carried = |offset: &SourceOffset| Some(SourceOffset { source: heir(offset.source)?, ..offset.clone() });
        self.reading.offsets = self.reading.offsets.iter().filter_map(carried).collect();
        self.reading.topic_ids.retain(|topic, _| after.reads(topic));
        if after.phase != before.phase {
            self.timeline = Timeline::default();
        }
        for phase in [&mut self.frontier, &mut self.emit_from, &mut self.reading.drained_to] {
            if *phase > Phase::MIN {
                *phase = after.phase.first_from(before.phase.start(*phase));
            }
        }
    }

    /// After `edit`: takes this state from the history, with the open phases of the sources that are read again.
    pub fn join(&mut self, warmed: Warmed, state: &HashSet<Fingerprint>, edit: &Edit) {
        let Warmed { sections, open, reading, timeline } = warmed;
        self.sections.retain(|section| !state.contains(&section.fingerprint()));
        self.sections.extend(sections.into_iter().filter(|section| state.contains(&section.fingerprint())));
        self.open.extend(open.into_iter().filter(|batch| edit.rereads[batch[0].1.batch.source]));
        self.reading.offsets.extend(reading.offsets.into_iter().filter(|offset| edit.rereads[offset.source]));
        self.reading.newest = self.reading.newest.max(reading.newest);
        self.reading.front = self.reading.front.max(reading.front);
        self.timeline.merge(&timeline, self.plan.topology.phase);
        // A new source's history may begin in phases that the group has run without any record of its own.
        if self.timeline.start < self.frontier {
            for (phase, _) in self.open.iter_mut().flatten().filter(|(phase, _)| *phase == Phase::MAX) {
                *phase = self.frontier;
            }
        }
    }

    /// Whether the source has been read before.
    pub fn knows(&self, source: usize) -> bool {
        self.reading.offsets.iter().any(|offset| offset.source == source)
    }

    /// Unless the source already has an offset in that partition.
    pub fn start_reading(&mut self, source: usize, topic: &str, partition: i32, next_offset: Offset) {
        if !self.reading.offsets.iter().any(|offset| offset.source == source && offset.is_in(topic, partition)) {
            self.reading.offsets.push(SourceOffset::at(source, topic, partition, next_offset));
        }
    }

    /// The physical plan must be of its plan. `exchange_ends` are where the tasks' partitions of the exchange topic end.
    pub fn share_out(
        self,
        physical: &Arc<PhysicalPlan>,
        options: &TaskOptions,
        exchange_ends: &[Offset],
    ) -> Result<Vec<Task>, Corrupt> {
        let epoch = self.epoch.map_or(0, |epoch| epoch.wrapping_add(1));
        let task = |number: usize| {
            let mut task =
                Task::new(physical, number, epoch, TaskOptions { emit_from: self.emit_from, ..options.clone() });
            let is_own = |offset: &&SourceOffset| physical.reader_of(&offset.topic, offset.partition) == number;
            let offsets = self.reading.offsets.iter().filter(is_own).cloned().collect();
            task.sources.inputs.restore(&Reading {
                offsets,
                topic_ids: self.reading.topic_ids.clone(),
                ..self.reading
            });
            task.sources.inputs.timeline = self.timeline.clone();
            task.corrections = Corrections::new(self.frontier);
            for stage in task.stages.iter_mut() {
                stage.frontier = self.frontier;
            }
            if let Some(exchange) = &mut task.exchange {
                *exchange = Exchange::new(physical, number, epoch, self.frontier);
                exchange.start_at(exchange_ends[number]);
            }
            task
        };
        let mut tasks: Vec<Task> = (0..physical.tasks).map(task).collect();
        for batch in &self.open {
            for (stage, route) in &physical.source_routes[batch[0].1.batch.source] {
                let shares = share_out(batch, route, physical.tasks);
                for (task, share) in tasks.iter_mut().zip(shares) {
                    task.stages[*stage].open.add(share);
                }
            }
        }
        if self.frontier > Phase::MIN {
            self.load(physical, &mut tasks)?;
        }
        Ok(tasks)
    }

    fn load(&self, physical: &PhysicalPlan, tasks: &mut [Task]) -> Result<(), Corrupt> {
        let all = Sections::of(&self.sections);
        let origin = Origin::OtherLayout { renewed_sinks: &self.renewed_sinks };
        let mut fed: Vec<Vec<Vec<BatchSlice>>> = vec![vec![Vec::new(); tasks.len()]; physical.stages.len()];
        for (id, Stage { place, plan, .. }) in physical.stages.iter().enumerate() {
            let input_ports =
                plan.input_ports.iter().filter(|input_port| input_port.number < physical.source_routes.len());
            let columns = input_ports
                .clone()
                .flat_map(|input_port| &input_port.fields)
                .chain(plan.vertices[1..].iter().flatten())
                .map(|&id| &plan.columns[id]);
            let mut stored: Vec<_> = columns
                .filter(|column| !matches!(column.op, Op::Plain(_) | Op::Export(_)))
                .map(|column| (column.fingerprint, column.level))
                .collect();
            stored.extend(input_ports.map(|input_port| (input_port.fingerprint, input_port.level)));
            stored.sort_unstable();
            stored.dedup();
            let mut shares = vec![Vec::new(); tasks.len()];
            for (fingerprint, level) in stored {
                all.share_out(fingerprint, &Route::to(place.split_by, level), &mut shares)?;
            }
            for (task, share) in tasks.iter_mut().zip(shares) {
                let slices = std::mem::take(&mut fed[id][task.number]);
                for rows in task.stages[id].load(&Sections::of(&share), slices, &self.timeline, origin)? {
                    let edge = &physical.shuffle_edges[rows.edge];
                    let shares = share_out(&as_records(physical, task.number, rows), &edge.route, physical.tasks);
                    for (slices, share) in fed[edge.to].iter_mut().zip(shares) {
                        slices.extend(share.into_iter().map(|(_, slice)| slice));
                    }
                }
            }
        }
        Ok(())
    }
}

/// Records of a source that is kept, with those of its fields that it still has.
fn refit(slices: &PhasedBatch, old: &Plan, new: &Plan, source: usize) -> PhasedBatch {
    let before = &slices[0].1.batch;
    let field = |&id: &usize| {
        let is_same = |&other: &usize| old.columns[other].fingerprint == new.columns[id].fingerprint;
        let kept = old.input_ports[before.source].fields.iter().position(is_same);
        let values = &before.fields[kept.expect("a source with a new field is read again")];
        // One by one, since a number may become an id, or cease to be one.
        let mut converted = new.columns[id].empty.clone();
        (0..values.len()).for_each(|row| converted.push(&values.value(row)));
        converted
    };
    let fields = new.input_ports[source].fields.iter().map(field).collect();
    let batch = Arc::new(Batch { source, fields, ..Batch::clone(before) });
    slices
        .iter()
        .map(|(phase, slice)| (*phase, BatchSlice { batch: batch.clone(), rows: slice.rows.clone() }))
        .collect()
}
