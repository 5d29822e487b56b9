//! From one layout to the next: a first start, an edit, or another number of tasks.
//!
//! Once the old tasks have settled (`settling.rs`), their state is a plain table for each fingerprint, which can be
//! shared out in any other way. What later stages hold of earlier ones is not carried over, but sent anew. What an edit
//! lacks comes from a task that has read the history (`warming.rs`).
//!
//! The state is taken from a little before the frontier, with the records since. The new tasks run those phases again
//! without writing, and so can correct them. A sink that the edit changes takes over at the frontier.

use super::wrapped_keys::unwrap_keys;
use super::{Position, Task, TaskOptions, Warmed};
use crate::checkpoint::{CorrectionProgress, Corrupt, Reading, Section, Sections, SourceOffset, Withdrawn};
use crate::data::{Batch, BatchSlice, Nanos, Offset, Phase, PhasedBatch};
use crate::dataflow::{Origin, takeover};
use crate::plan::stages::{PhysicalPlan, Route, Stage};
use crate::plan::{Column, Edit, Fingerprint, Op, Plan};
use crate::shuffle::{Exchange, as_records, share_out};
use crate::time::Timeline;
use std::collections::HashSet;
use std::sync::Arc;

/// What the graphs hold between two phases.
#[derive(Default)]
struct State {
    /// The first phase that has not run.
    phase: Phase,
    sections: Vec<Section>,
    open: Vec<PhasedBatch>,
}

impl State {
    fn of(tasks: Vec<Task>, phase: Phase) -> Self {
        let mut state = Self { phase, ..Self::default() };
        for mut task in tasks {
            for (id, stage) in task.stages.iter_mut().enumerate() {
                state.sections.extend(stage.save());
                let enters_here = |batch: &PhasedBatch| {
                    task.physical
                        .source_routes
                        .get(batch[0].1.batch.source)
                        .is_some_and(|source_routes| source_routes[0].0 == id)
                };
                state.open.extend(stage.open.batches().into_iter().filter(enters_here));
            }
        }
        state
    }
}

/// A group's whole state between two phases, in no task's hands.
pub struct Settled {
    plan: Arc<Plan>,
    /// Of the layout that it comes from. `None` before the first.
    epoch: Option<u32>,
    /// The first phase whose output has not been written.
    frontier: Phase,
    emit_from: Phase,
    timeline: Timeline,
    /// At the frontier, until `edit` has replaced it by the earlier one.
    state: State,
    earlier: Option<State>,
    reading: Reading,
    withdrawn: Vec<Withdrawn>,
    has_renamed_rows: bool,
}

impl Settled {
    pub fn nothing(plan: &Arc<Plan>, emit_from: Phase) -> Self {
        let (topic_ids, offsets) = Default::default();
        let reading = Reading {
            is_partial: false,
            drained_to: Phase::MIN,
            newest: None,
            front: None,
            moved_at: Nanos::ZERO,
            topic_ids,
            offsets,
        };
        Self {
            plan: plan.clone(),
            epoch: None,
            frontier: Phase::MIN,
            emit_from,
            timeline: Timeline::default(),
            state: State { phase: Phase::MIN, ..State::default() },
            earlier: None,
            reading,
            withdrawn: Vec::new(),
            has_renamed_rows: false,
        }
    }

    /// `told` is more state for the sinks.
    pub(super) fn from_tasks(mut tasks: Vec<Task>, frontier: Phase, told: Vec<Section>) -> Self {
        let first = &tasks[0];
        let mut settled =
            Self { epoch: Some(first.layout.epoch), frontier, ..Self::nothing(&first.plan, first.options.emit_from) };
        for task in &mut tasks {
            settled.withdrawn.extend(task.corrections.withdrawn(Phase::MIN));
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
        settled.state = State::of(tasks, frontier);
        settled.state.sections.extend(told);
        settled
    }

    /// Takes the old tasks once more, as they were restored for `Settling::overlap`.
    pub fn add_earlier(&mut self, mut tasks: Vec<Task>, phase: Phase) {
        // The last phases that they ran may be in no journal entry.
        for stage in tasks.iter_mut().flat_map(|task| task.stages.iter_mut()) {
            stage.closed_to = self.frontier;
            stage.catch_up(phase, &self.timeline, drop);
        }
        self.earlier = Some(State::of(tasks, phase));
    }

    /// The phase of the earlier state, and the records that it has yet to run.
    pub fn earlier(&self) -> Option<(Phase, &[PhasedBatch])> {
        self.earlier.as_ref().map(|state| (state.phase, &state.open[..]))
    }

    pub fn drop_earlier(&mut self) {
        self.earlier = None;
    }

    /// After `edit`: the first phase that the new layout runs.
    pub fn resumes_at(&self) -> Phase {
        self.state.phase
    }

    pub fn position(&self) -> Position {
        let phases = [self.frontier, self.reading.drained_to];
        Position::new(&self.plan, phases, &self.timeline, self.reading.offsets.clone())
    }

    /// Before `edit`. `format` is the one that the state was stored in.
    pub fn upgrade(&mut self, format: u16) -> Result<(), Corrupt> {
        let State { sections, open, .. } = &mut self.state;
        self.has_renamed_rows = format == 1 && unwrap_keys(&self.plan, sections, open)?;
        Ok(())
    }

    /// Goes back to the earlier state, if there is one. The sinks that must look at every row again do so at the
    /// frontier, with what their readers have been told by then.
    fn hand_sinks_over(&mut self, edit: &Edit) -> Result<(), Corrupt> {
        let is_renewed = |column: &&Column| match column.op {
            Op::Sink(sink) if self.plan.topology.sinks[sink].each.is_none() => {
                self.has_renamed_rows || edit.renewed_sinks.contains(&sink)
            }
            _ => false,
        };
        let renewed: Vec<_> = self.plan.columns.iter().filter(is_renewed).map(|column| column.fingerprint).collect();
        let at = if self.earlier.is_some() { self.frontier } else { Phase::MIN };
        let mut inherited = Vec::new();
        for &sink in &renewed {
            let is_comparable = edit.comparable_sinks.iter().any(|&(_, comparable)| comparable == sink);
            inherited.extend(takeover::bequeath(&Sections::of(&self.state.sections), sink, at, is_comparable)?);
        }
        if let Some(earlier) = self.earlier.take() {
            self.state = earlier;
        }
        self.state.sections.retain(|section| !renewed.contains(&section.fingerprint()));
        self.state.sections.append(&mut inherited);
        Ok(())
    }

    /// Carries over to another topology what it can use. With another phase length, there must be no earlier state.
    pub fn edit(&mut self, plan: &Arc<Plan>, edit: &Edit) -> Result<(), Corrupt> {
        let old = std::mem::replace(&mut self.plan, plan.clone());
        let before = &old.topology;
        let after = &plan.topology;
        let is_ended = |column: &&Column| matches!(column.op, Op::Sink(sink) if edit.ended_alerts.iter().any(|&(ended, _)| ended == sink));
        let ended: Vec<_> = old.columns.iter().filter(is_ended).map(|column| column.fingerprint).collect();
        for state in [&mut self.state].into_iter().chain(&mut self.earlier) {
            state.sections.retain(|section| !ended.contains(&section.fingerprint()));
        }
        self.hand_sinks_over(edit)?;
        let heirs: Vec<_> = (0..before.sinks.len()).map(|sink| heir_of_sink(&old, plan, sink)).collect();
        let kept = |record: &Withdrawn| Some(Withdrawn { sink: (*heirs.get(record.sink)?)?, ..*record });
        let resumes_at = self.state.phase;
        self.withdrawn = self.withdrawn.iter().filter(|record| record.phase >= resumes_at).filter_map(kept).collect();

        let heir = |source: usize| {
            let is_heir = |new: &usize| plan.input_ports[*new].fingerprint == old.input_ports[source].fingerprint;
            (0..after.sources.len()).find(is_heir).filter(|&new| !edit.rereads[new])
        };
        let refitted = |batch: &PhasedBatch| Some(refit(batch, &old, plan, heir(batch[0].1.batch.source)?));
        self.state.open = self.state.open.iter().filter_map(refitted).collect();
        let carried = |offset: &SourceOffset| Some(SourceOffset { source: heir(offset.source)?, ..offset.clone() });
        self.reading.offsets = self.reading.offsets.iter().filter_map(carried).collect();
        self.reading.topic_ids.retain(|topic, _| after.reads(topic));
        if after.phase != before.phase {
            self.timeline = Timeline::default();
        }
        for phase in [&mut self.frontier, &mut self.state.phase, &mut self.emit_from, &mut self.reading.drained_to] {
            if *phase > Phase::MIN {
                *phase = after.phase.first_from(before.phase.start(*phase));
            }
        }
        Ok(())
    }

    /// After `edit`: takes this state from the history, with the open phases of the sources that are read again.
    pub fn join(&mut self, warmed: Warmed, state: &HashSet<Fingerprint>, edit: &Edit) {
        let Warmed { sections, open, reading, timeline } = warmed;
        self.state.sections.retain(|section| !state.contains(&section.fingerprint()));
        self.state.sections.extend(sections.into_iter().filter(|section| state.contains(&section.fingerprint())));
        self.state.open.extend(open.into_iter().filter(|batch| edit.rereads[batch[0].1.batch.source]));
        self.reading.offsets.extend(reading.offsets.into_iter().filter(|offset| edit.rereads[offset.source]));
        self.reading.newest = self.reading.newest.max(reading.newest);
        self.reading.front = self.reading.front.max(reading.front);
        self.timeline.merge(&timeline, self.plan.topology.phase);
        // A new source's history may begin in phases that the group has run without any record of its own.
        if self.timeline.start < self.state.phase {
            for (phase, _) in self.state.open.iter_mut().flatten().filter(|(phase, _)| *phase == Phase::MAX) {
                *phase = self.state.phase;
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
            let progress =
                CorrectionProgress { written_to: self.frontier, ..CorrectionProgress::first(self.state.phase) };
            task.corrections.restore(progress, self.withdrawn.clone(), false);
            for stage in task.stages.iter_mut() {
                stage.frontier = self.state.phase;
                stage.written_to = self.frontier;
            }
            if let Some(exchange) = &mut task.exchange {
                *exchange = Exchange::new(physical, number, epoch, [self.state.phase, self.frontier]);
                exchange.start_at(exchange_ends[number]);
            }
            task
        };
        let mut tasks: Vec<Task> = (0..physical.tasks).map(task).collect();
        for batch in &self.state.open {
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
        let all = Sections::of(&self.state.sections);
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
            for column in plan.vertices.iter().flatten().map(|&id| &plan.columns[id]) {
                if matches!(column.op, Op::Sink(sink) if plan.topology.sinks[sink].each.is_none()) {
                    takeover::tell_all(&all, column.fingerprint, &mut shares)?;
                }
            }
            for (task, share) in tasks.iter_mut().zip(shares) {
                let slices = std::mem::take(&mut fed[id][task.number]);
                for rows in task.stages[id].load(Sections::of(&share), slices, &self.timeline, Origin::OtherLayout)? {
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

/// The number that a sink has after an edit.
fn heir_of_sink(old: &Plan, new: &Plan, sink: usize) -> Option<usize> {
    let before = old.columns.iter().find(|column| matches!(column.op, Op::Sink(number) if number == sink))?;
    let heir = new.columns.iter().find(|column| column.fingerprint == before.fingerprint)?;
    if let Op::Sink(number) = heir.op { Some(number) } else { None }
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
