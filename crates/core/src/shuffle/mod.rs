//! One task's side of the exchange: what it sends to all tasks, itself included, and what it has heard from them.
//!
//! A message is batches of records and then the sender's progress report, which vouches for them. It is committed with
//! the state that it follows from, and read only once committed. So whatever checkpoints the tasks are restored
//! from, none has received what another has not sent.

mod credits;
mod inbox;
mod partition;
mod progress;
mod revisions;

pub use partition::share_out;

use crate::checkpoint::{
    Channel, CorrectionReport, Corrupt, Entry, EntryWriter, ExchangeProgress, InputTime, ProgressReport, StateRecord,
    read_message,
};
use crate::data::{Batch, BatchSlice, Nanos, Offset, Phase, PhasedBatch, key};
use crate::dataflow::Exported;
use crate::plan::stages::{PhysicalPlan, Route, StageId};
use crate::time::Timeline;
use credits::Credits;
use inbox::Inbox;
use std::sync::Arc;

pub struct Exchange {
    physical: Arc<PhysicalPlan>,
    task: usize,
    epoch: u32,
    /// The phases before this one take no more of this task's records.
    pub promised: Phase,
    /// Of this task's partitions.
    time: InputTime,
    pub channels: Vec<Channel>,
    pub inbox: Inbox,
    /// By task.
    outbox: Vec<EntryWriter>,
    told: Option<ProgressReport>,
    /// What has been sent, and the group has not yet run: source records, and each stage's rows.
    records: Credits,
    rows: Vec<Credits>,
}

/// The messages of a marker that is still in the graph.
pub struct Outgoing {
    entries: Vec<EntryWriter>,
    report: ProgressReport,
    is_news: bool,
}

/// A shuffle edge's rows as the records of its input port.
pub fn as_records(
    physical: &PhysicalPlan,
    task: usize,
    Exported { edge, phase, keys, fields }: Exported,
) -> PhasedBatch {
    let mut batch = Batch::new(physical.port_of_edge(edge), [], task as i32, keys.len());
    let sender = match &physical.shuffle_edges[edge] {
        edge if !edge.kind.is_by_sender() => String::new(),
        edge if edge.level.len() == 0 => task.to_string(),
        _ => format!("{}{task}", key::SEPARATOR),
    };
    for (key, has_died) in &keys {
        batch.keys.extend([key.as_str(), &sender]);
        batch.key_ends.push(batch.keys.len());
        batch.deletes.push(*has_died);
    }
    // Only the order of these times matters, and a row has one change in a phase.
    batch.times = vec![Nanos(phase.0); keys.len()];
    batch.offsets = vec![Offset::ZERO; keys.len()];
    batch.fields = fields;
    vec![(phase, BatchSlice { batch: Arc::new(batch), rows: 0..keys.len() })]
}

fn post(outbox: &mut [EntryWriter], stage: StageId, route: &Route, batch: &PhasedBatch) {
    for (share, entry) in share_out(batch, route, outbox.len()).iter().zip(outbox) {
        entry.add(stage, share);
    }
}

impl Exchange {
    /// As a layout begins: nothing is on its way, every stage is at `resume_at`, and has all records before `frontier`.
    pub fn new(physical: &Arc<PhysicalPlan>, task: usize, epoch: u32, [resume_at, frontier]: [Phase; 2]) -> Self {
        let time = InputTime::held_at(frontier);
        let frontiers = vec![resume_at; physical.stages.len()];
        let correction = CorrectionReport::first(resume_at);
        let report =
            ProgressReport { promised: frontier, frontiers, time, drain: None, correction, next_work: Phase::MIN };
        Self {
            physical: physical.clone(),
            task,
            epoch,
            promised: frontier,
            time,
            channels: vec![Channel { sent: 0, received: 0, report }; physical.tasks],
            inbox: Inbox::new(physical.tasks, Offset::ZERO, Offset::ZERO),
            outbox: (0..physical.tasks).map(|_| EntryWriter::default()).collect(),
            told: None,
            records: Credits::default(),
            rows: physical.stages.iter().map(|_| Credits::default()).collect(),
        }
    }

    pub fn start_at(&mut self, offset: Offset) {
        self.inbox = Inbox::new(self.physical.tasks, offset, offset);
    }

    pub fn progress(&self) -> ExchangeProgress {
        let (resume_at, read_to) = self.inbox.offsets();
        ExchangeProgress { resume_at, read_to, promised: self.promised, channels: self.channels.clone() }
    }

    pub fn restore(&mut self, progress: ExchangeProgress) -> Result<(), Corrupt> {
        let PhysicalPlan { tasks, stages, .. } = &*self.physical;
        let fits = |channel: &Channel| channel.report.frontiers.len() == stages.len();
        if progress.channels.len() != *tasks || !progress.channels.iter().all(fits) {
            return Err(Corrupt::new("the progress of other tasks or stages than its layout has"));
        }
        self.inbox = Inbox::new(*tasks, progress.resume_at, progress.read_to);
        (self.promised, self.time, self.channels) =
            (progress.promised, InputTime::held_at(progress.promised), progress.channels);
        // A task that was idle then may have a backlog by now. One that still is will soon say so again.
        for ProgressReport { time, promised, .. } in self.channels.iter_mut().map(|channel| &mut channel.report) {
            if time.idle.take().is_some() {
                *time = time.and(InputTime::held_at(*promised));
            }
        }
        Ok(())
    }

    pub fn outbox_bytes(&self) -> usize {
        self.outbox.iter().map(EntryWriter::len).sum()
    }

    pub fn send_records(&mut self, source: usize, batch: &PhasedBatch) {
        for (phase, slice) in batch {
            self.records.add(*phase, slice.rows.len());
        }
        for (stage, route) in &self.physical.source_routes[source] {
            post(&mut self.outbox, *stage, route, batch);
        }
    }

    /// Takes one record of the exchange topic. If that completes a message, gives its batches and its timeline.
    pub fn receive(&mut self, offset: Offset, value: &[u8]) -> Result<Option<Entry<Timeline>>, Corrupt> {
        let (part, body) = StateRecord::open_message(value)?;
        let channel = self.channels.get_mut(part.sender).filter(|_| part.epoch == self.epoch);
        let channel = channel.ok_or_else(|| Corrupt::new("a message from a task of another layout"))?;
        let Some(message) = self.inbox.add(offset, part, body, channel.received)? else { return Ok(None) };
        let Entry { batches, ending: (report, timeline) } =
            read_message(&message, &self.physical, StateRecord::format(value))?;
        if report.frontiers.len() != self.physical.stages.len() {
            return Err(Corrupt::new("a message about other stages than its layout has"));
        }
        channel.received = part.sequence;
        channel.report = report;
        Ok(Some(Entry { batches, ending: timeline }))
    }

    /// Whether the other tasks have yet to hear of this progress report, or of any records.
    pub fn has_news(&self, report: &ProgressReport) -> bool {
        self.told.as_ref() != Some(report) || self.outbox_bytes() > 0
    }

    /// Cuts as a marker enters.
    pub fn cut(&mut self, report: ProgressReport) -> Outgoing {
        let is_news = self.told.replace(report.clone()).as_ref() != Some(&report);
        Outgoing { entries: self.outbox.iter_mut().map(EntryWriter::take).collect(), report, is_news }
    }

    /// Adds what the stages sent before the marker. Gives each record with the task that it is for.
    pub fn seal(
        &mut self,
        mut outgoing: Outgoing,
        exported: Vec<Exported>,
        timeline: &Timeline,
    ) -> Vec<(usize, StateRecord)> {
        for rows in exported {
            let edge = &self.physical.shuffle_edges[rows.edge];
            self.rows[edge.from].add(rows.phase, rows.keys.len());
            post(&mut outgoing.entries, edge.to, &edge.route, &as_records(&self.physical, self.task, rows));
        }
        let mut records = Vec::new();
        for (task, (entry, channel)) in outgoing.entries.iter_mut().zip(&mut self.channels).enumerate() {
            if outgoing.is_news || entry.len() > 0 {
                channel.sent += 1;
                let parts = StateRecord::message(
                    self.epoch,
                    self.task,
                    channel.sent,
                    &entry.finish(&(&outgoing.report, timeline)),
                );
                records.extend(parts.into_iter().map(|part| (task, part)));
            }
        }
        records
    }
}

#[cfg(test)]
impl Exchange {
    /// `frontiers` are those of the task's own stages. Its channel to itself may be ahead of it: an owner that has been
    /// replaced, and does not know yet, reads what its successor sends.
    pub fn check_invariants(&self, frontiers: &[Phase]) {
        self.inbox.check_invariants();
        for credits in self.rows.iter().chain([&self.records]) {
            credits.check_invariants();
        }
        for (stage, &frontier) in frontiers.iter().enumerate() {
            assert!(frontier <= self.closed_to(stage), "a stage has run a phase for which something may still come");
        }
    }
}
