//! From one layout to the next: a first start, an edit, or another number of tasks.
//!
//! All the old tasks run in one process, reading nothing new, until no message is on its way and every stage is
//! at one phase. Their state is then a plain table for each fingerprint, which can be shared out in any other
//! way. What later stages hold of earlier ones is not carried over, but sent anew.

use super::{Commit, Cut, Task, TaskOptions};
use crate::checkpoint::{Corrupt, LaneProgress, Reading, Section, Sections};
use crate::data::{Array, Batch, Cell, FiledBatch, Parcel, Phase, each_type};
use crate::dataflow::{Adoption, SinkBatch};
use crate::plan::stages::{Route, Stage, Staging};
use crate::plan::{Edit, Op, Plan};
use crate::shuffle::{Exchange, as_records, share_out};
use std::sync::Arc;

/// A group's whole state between two phases, in no task's hands.
pub struct Settled {
    plan: Arc<Plan>,
    /// Of the layout that it comes from. `None` before the first.
    epoch: Option<u32>,
    frontier: Phase,
    emit_from: Phase,
    sections: Vec<Section>,
    open: Vec<FiledBatch>,
    reading: Reading,
    renewed_sinks: Vec<usize>,
}

/// Hands a commit's messages to tasks in this process.
pub fn deliver(commit: &mut Commit, tasks: &mut [Task]) -> Result<(), Corrupt> {
    for (receiver, record) in std::mem::take(&mut commit.messages) {
        let task = &mut tasks[receiver];
        task.receive(task.exchange_position().unwrap_or(0), &record.0)?;
    }
    Ok(())
}

impl Settled {
    pub fn nothing(plan: &Arc<Plan>, emit_from: Phase) -> Self {
        let (topic_ids, lanes, sections, open, renewed_sinks) = Default::default();
        let reading = Reading { drained_to: Phase::MIN, newest: None, moved_at: 0, topic_ids, lanes };
        Self {
            plan: plan.clone(),
            epoch: None,
            frontier: Phase::MIN,
            emit_from,
            sections,
            open,
            reading,
            renewed_sinks,
        }
    }

    /// The tasks must be all of one layout, without `until`, and must have received all that was committed.
    /// Also gives what they wrote on the way, which must be committed with the new layout.
    pub fn from_tasks(mut tasks: Vec<Task>) -> Result<(Self, Vec<SinkBatch>), Corrupt> {
        let (frontier, mut written) = (tasks.iter().map(Task::first_open).min().unwrap_or(Phase::MIN), Vec::new());
        tasks.iter_mut().for_each(|task| task.options.checkpoints = None);
        while tasks.iter().any(|task| task.frontier() < frontier) {
            let before: Vec<_> = tasks.iter().map(Task::progress).collect();
            for number in 0..tasks.len() {
                let task = &mut tasks[number];
                task.exchange.iter_mut().for_each(Exchange::settle_ledgers);
                task.run_stages(frontier);
                task.mark(Cut::Routine, 0);
                while task.finish_oldest() {}
                while let Some(mut commit) = tasks[number].take_commit() {
                    deliver(&mut commit, &mut tasks)?;
                    written.append(&mut commit.written);
                }
            }
            if tasks.iter().map(Task::progress).eq(before) {
                return Err(Corrupt::new("tasks that wait for messages which are not in the exchange topic"));
            }
        }

        let first = &tasks[0];
        let mut settled =
            Self { epoch: Some(first.layout.epoch), frontier, ..Self::nothing(&first.plan, first.options.emit_from) };
        for mut task in tasks {
            for (id, stage) in task.stages.iter_mut().enumerate() {
                settled.sections.extend(stage.save());
                let enters_here = |batch: &FiledBatch| {
                    task.staging.takers.get(batch[0].1.batch.source).is_some_and(|takers| takers[0].0 == id)
                };
                settled.open.extend(stage.open.batches().into_iter().filter(enters_here));
            }
            let (all, own) = (&mut settled.reading, task.inputs.reading());
            (all.drained_to, all.newest) = (all.drained_to.max(own.drained_to), all.newest.max(own.newest));
            all.moved_at = all.moved_at.max(own.moved_at);
            all.topic_ids.extend(own.topic_ids);
            all.lanes.extend(own.lanes);
        }
        Ok((settled, written))
    }

    /// Carries over to another topology what it can use.
    pub fn edit(&mut self, plan: &Arc<Plan>) {
        let old = std::mem::replace(&mut self.plan, plan.clone());
        let (before, after) = (&old.topology, &plan.topology);
        self.renewed_sinks = Edit::between(&old, plan).renewed_sinks;
        let successor = |source: usize| {
            let old = &before.sources[source];
            after.sources.iter().position(|new| (&new.name, &new.topic) == (&old.name, &old.topic))
        };
        let is_kept = |source: usize| {
            successor(source).is_some_and(|new| plan.inlets[new].fingerprint == old.inlets[source].fingerprint)
        };

        for batch in std::mem::take(&mut self.open) {
            let Batch { source, partition, offsets, .. } = &*batch[0].1.batch;
            if let Some(new) = successor(*source).filter(|_| is_kept(*source)) {
                self.open.push(refit(&batch, &old, plan, new));
                continue;
            }
            // They were read by other rules, so they are read again.
            let first = batch.iter().map(|(_, parcel)| offsets[parcel.rows.start]).min().unwrap_or(i64::MAX);
            let lanes =
                self.reading.lanes.iter_mut().filter(|lane| (lane.source, lane.partition) == (*source, *partition));
            lanes.for_each(|lane| lane.next_offset = lane.next_offset.min(first));
        }
        let carry = |lane: &LaneProgress| {
            Some(LaneProgress {
                source: successor(lane.source)?,
                newest: lane.newest.filter(|_| is_kept(lane.source)),
                ..*lane
            })
        };
        self.reading.lanes = self.reading.lanes.iter().filter_map(carry).collect();
        self.reading.topic_ids.retain(|topic, _| after.source_topics().contains(&topic.as_str()));
        for phase in [&mut self.frontier, &mut self.emit_from, &mut self.reading.drained_to] {
            if *phase > Phase::MIN {
                *phase = after.phase.first_from(before.phase.start(*phase));
            }
        }
    }

    /// Whether the source has been read before.
    pub fn knows(&self, source: usize) -> bool {
        self.reading.lanes.iter().any(|lane| lane.source == source)
    }

    /// Unless the source already has an offset in that partition.
    pub fn start_reading(&mut self, source: usize, partition: i32, next_offset: i64) {
        if !self.reading.lanes.iter().any(|lane| (lane.source, lane.partition) == (source, partition)) {
            self.reading.lanes.push(LaneProgress { source, partition, next_offset, newest: None });
        }
    }

    /// The staging must be of its plan. `exchange_ends` are where the tasks' partitions of the exchange topic end.
    pub fn share_out(
        self,
        staging: &Arc<Staging>,
        options: &TaskOptions,
        exchange_ends: &[i64],
    ) -> Result<Vec<Task>, Corrupt> {
        let (epoch, sources) = (self.epoch.map_or(0, |epoch| epoch.wrapping_add(1)), &self.plan.topology.sources);
        let task = |number: usize| {
            let mut task =
                Task::new(staging, number, epoch, TaskOptions { emit_from: self.emit_from, ..options.clone() });
            let is_own =
                |lane: &&LaneProgress| staging.reader_of(&sources[lane.source].topic, lane.partition) == number;
            let lanes = self.reading.lanes.iter().filter(is_own).cloned().collect();
            task.inputs.restore(&Reading { lanes, topic_ids: self.reading.topic_ids.clone(), ..self.reading });
            task.stages.iter_mut().for_each(|stage| stage.frontier = self.frontier);
            task.checkpoints.last_marker = self.epoch.is_some().into();
            if let Some(exchange) = &mut task.exchange {
                *exchange = Exchange::new(staging, number, epoch, self.frontier);
                exchange.start_at(exchange_ends[number]);
            }
            task
        };
        let mut tasks: Vec<Task> = (0..staging.tasks).map(task).collect();
        for batch in &self.open {
            for (stage, route) in &staging.takers[batch[0].1.batch.source] {
                let shares = share_out(batch, route, staging.tasks);
                tasks.iter_mut().zip(shares).for_each(|(task, share)| task.stages[*stage].open.add(share));
            }
        }
        if self.frontier > Phase::MIN {
            self.load(staging, &mut tasks)?;
        }
        Ok(tasks)
    }

    fn load(&self, staging: &Staging, tasks: &mut [Task]) -> Result<(), Corrupt> {
        let (all, adoption) = (Sections::of(&self.sections), Adoption { renewed_sinks: &self.renewed_sinks });
        let mut fed: Vec<Vec<Vec<Parcel>>> = vec![vec![Vec::new(); tasks.len()]; staging.stages.len()];
        for (id, Stage { place, plan, own }) in staging.stages.iter().enumerate() {
            let inlets = plan.inlets.iter().filter(|inlet| inlet.number < staging.takers.len());
            let columns = inlets.clone().flat_map(|inlet| &inlet.fields).chain(own).map(|&id| &plan.columns[id]);
            let mut stored: Vec<_> = columns
                .filter(|column| !matches!(column.op, Op::Plain(_)))
                .map(|column| (column.fingerprint, column.level))
                .collect();
            stored.extend(inlets.map(|inlet| (inlet.fingerprint, inlet.level)));
            stored.sort_unstable();
            stored.dedup();
            let mut shares = vec![Vec::new(); tasks.len()];
            for (fingerprint, level) in stored {
                all.share_out(fingerprint, &Route::to(place.split_by, level), &mut shares)?;
            }
            for (task, share) in tasks.iter_mut().zip(shares) {
                let parcels = std::mem::take(&mut fed[id][task.number]);
                for rows in task.stages[id].engine.adopt(self.frontier - 1, &Sections::of(&share), parcels, adoption)? {
                    let feed = &staging.feeds[rows.feed];
                    let shares = share_out(&as_records(staging, task.number, rows), &feed.route, staging.tasks);
                    for (parcels, share) in fed[feed.to].iter_mut().zip(shares) {
                        parcels.extend(share.into_iter().map(|(_, parcel)| parcel));
                    }
                }
            }
        }
        Ok(())
    }
}

/// Records of a source that is kept, with the fields that it now has. One that is new reads as its default.
fn refit(parcels: &FiledBatch, old: &Plan, new: &Plan, source: usize) -> FiledBatch {
    let before = &parcels[0].1.batch;
    let field = |(&id, declared): (&usize, &crate::lang::topology::Field)| {
        let is_same = |&other: &usize| old.columns[other].fingerprint == new.columns[id].fingerprint;
        if let Some(kept) = old.inlets[before.source].fields.iter().position(is_same) {
            return before.fields[kept].clone();
        }
        let mut defaults = Array::default();
        each_type!(&new.columns[id].empty, T => *T::vec(&mut defaults) = vec![T::from_value(&declared.default); before.len()]);
        defaults
    };
    let fields = new.inlets[source].fields.iter().zip(&new.topology.sources[source].fields).map(field).collect();
    let batch = Arc::new(Batch { source, fields, ..Batch::clone(before) });
    parcels.iter().map(|(phase, parcel)| (*phase, Parcel { batch: batch.clone(), rows: parcel.rows.clone() })).collect()
}
