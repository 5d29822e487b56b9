//! Plain counters of what a task has done since it started.

use super::sources::Rejection;
use super::{CorrectionCounts, DeadLetter, Gauges, Task};
use crate::data::{Nanos, Offset, Phase};
use crate::dataflow::{SchedulerCounts, Tally};
use crate::format::Presence;
use crate::lang::topology::{Node, Source, TermKind};
use crate::plan::{Author, Plan};
use crate::time::PartitionWatermark;
use smol_str::SmolStr;
use std::collections::BTreeMap;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Late,
    Future,
    Malformed,
}

impl Reason {
    pub const ALL: [Reason; 3] = [Reason::Late, Reason::Future, Reason::Malformed];

    pub fn name(self) -> &'static str {
        ["late", "future", "malformed"][self as usize]
    }
}

/// What closed a late record's phase.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LateCause {
    Disorder,
    Idleness,
    Drain,
}

impl LateCause {
    pub const ALL: [LateCause; 3] = [LateCause::Disorder, LateCause::Idleness, LateCause::Drain];

    pub fn name(self) -> &'static str {
        ["disorder", "idleness", "drain"][self as usize]
    }

    pub fn by(self) -> &'static str {
        [
            "by newer records in its partition (see `grace`)",
            "without waiting for it, and no correction reaches them (see `idle_after` and `--correct-within`)",
            "by an earlier `--drain` or `--until`, and no correction reaches them (see `--correct-within`)",
        ][self as usize]
    }
}

/// One record that was turned away, to show beside a count.
#[derive(Debug, Clone)]
pub struct Example {
    pub topic: SmolStr,
    pub partition: i32,
    pub offset: Offset,
    /// It goes into logs, so it quotes nothing of the record.
    pub cause: String,
}

/// The newest record of a partition, as of a late one.
#[derive(Debug, Clone, Default)]
pub struct Leap {
    /// How far it was ahead of the late record.
    pub by: Nanos,
    pub topic: SmolStr,
    pub partition: i32,
    /// Unless it came before a restore.
    pub offset: Option<Offset>,
}

impl Leap {
    pub(super) fn beyond(time: Nanos, watermark: &PartitionWatermark, (topic, partition): (&str, i32)) -> Self {
        let by = watermark.newest().unwrap_or(time).saturating_sub(time);
        Self { by, topic: topic.into(), partition, offset: watermark.newest_offset }
    }
}

#[derive(Debug, Clone, Default)]
pub struct SourceCounts {
    pub records: u64,
    /// Those among them that were given a phase.
    pub accepted: u64,
    pub filtered: u64,
    /// Kafka records that had no element, and so gave no record.
    pub without_elements: u64,
    pub skipped_tombstones: u64,
    /// By `LateCause`.
    pub late: [u64; 3],
    /// By `LateCause`: the topic, partition and offset of the last such record.
    pub last_late: [Option<(SmolStr, i32, Offset)>; 3],
    /// The longest that has made a record late.
    pub worst_leap: Leap,
    /// By `Reason`, each with its most recent example.
    pub turned_away: [(u64, Option<Example>); 3],
    /// By field.
    pub presence: Vec<Presence>,
    /// By field: the values of a wrong type that were taken as null.
    pub invalid: Vec<u64>,
    /// Records that a later one of their phase hid from a sink which reads only the last.
    pub hidden: u64,
}

impl SourceCounts {
    pub fn new(source: &Source) -> Self {
        let fields = source.fields.len();
        Self { presence: vec![Presence::Unknown; fields], invalid: vec![0; fields], ..Self::default() }
    }

    pub(super) fn count_late(&mut self, cause: LateCause, offset: Offset, leap: Leap) {
        self.late[cause as usize] += 1;
        self.last_late[cause as usize] = Some((leap.topic.clone(), leap.partition, offset));
        if cause == LateCause::Disorder {
            self.note_leap(leap);
        }
    }

    fn note_leap(&mut self, leap: Leap) {
        if leap.by > self.worst_leap.by {
            self.worst_leap = leap;
        }
    }

    pub(super) fn count_rejection(&mut self, letter: &DeadLetter, rejection: &Rejection) {
        let (count, example) = &mut self.turned_away[rejection.reason as usize];
        *count += 1;
        let cause = rejection.cause.without_value.clone();
        *example = Some(Example {
            topic: letter.topic.as_str().into(),
            partition: letter.partition,
            offset: letter.record.offset,
            cause,
        });
    }
}

/// The work of one named node, or of one source's fields.
#[derive(Debug, Clone, Copy, Default)]
pub struct NodeCounts {
    /// Rows computed.
    pub activations: u64,
    /// Those among them whose value was new.
    pub changes: u64,
    /// Values sent along edges into named nodes.
    pub sent: u64,
    /// Values not sent along such edges, because the receiver's model already had them.
    pub suppressed: u64,
    pub unsettled_rows: u64,
}

#[derive(Debug, Clone, Default)]
pub struct Counts {
    pub sources: Vec<SourceCounts>,
    /// By source.
    pub fields: Vec<NodeCounts>,
    pub nodes: Vec<NodeCounts>,
    pub scheduler: SchedulerCounts,
    /// The first phase that has not run, once any has closed.
    pub frontier: Option<Phase>,
    pub open_phases: usize,
    pub open_records: usize,
    pub open_bytes: usize,
    pub corrections: CorrectionCounts,
    /// Nanoseconds, if the execution has a stopwatch.
    pub busy: BTreeMap<Author, u64>,
    pub gauges: Gauges,
}

impl NodeCounts {
    fn add(mut self, tally: Tally, edges: usize) -> Self {
        self.activations += tally.computed;
        self.changes += tally.changed;
        self.sent += tally.changed * edges as u64;
        self.suppressed += tally.suppressed * edges as u64;
        self
    }
}

impl Counts {
    /// Only those of fields and nodes, from each column's tally.
    pub fn of_graph(plan: &Plan, tallies: &[Tally]) -> Self {
        let fields = plan.field_columns.iter().zip(&plan.edges.field_readers).map(|(columns, readers)| {
            columns
                .iter()
                .zip(readers)
                .fold(NodeCounts::default(), |sum, (&column, readers)| sum.add(tallies[column], readers.len()))
        });
        let node = |(id, node): (usize, &Node)| {
            let columns = plan.node_columns[id];
            let mut tally = tallies[plan.node_columns[id].seen];
            // A mere second name shares its column, and hears only of what that sends.
            if columns.seen == columns.result
                && node.iteration.is_none()
                && matches!(node.expr.kind, TermKind::Node(_) | TermKind::Field { .. })
            {
                tally = Tally { computed: tally.changed, suppressed: 0, ..tally };
            }
            let unsettled_rows = if node.iteration.is_some() { tallies[columns.result].unsettled } else { 0 };
            NodeCounts { unsettled_rows, ..NodeCounts::default().add(tally, plan.edges.node_readers[id].len()) }
        };
        Self {
            fields: fields.collect(),
            nodes: plan.topology.nodes.iter().enumerate().map(node).collect(),
            ..Self::default()
        }
    }
    /// Adds another task's counts of records, and of rows that did not settle.
    pub fn add_records_of(&mut self, other: &Counts) {
        for (own, other) in self.sources.iter_mut().zip(&other.sources) {
            own.records += other.records;
            own.accepted += other.accepted;
            own.filtered += other.filtered;
            own.without_elements += other.without_elements;
            own.hidden += other.hidden;
            own.skipped_tombstones += other.skipped_tombstones;
            own.note_leap(other.worst_leap.clone());
            for (own, other) in own.late.iter_mut().zip(other.late) {
                *own += other;
            }
            for (own, other) in own.last_late.iter_mut().zip(&other.last_late) {
                *own = other.clone().or(own.take());
            }
            for (own, other) in own.presence.iter_mut().zip(&other.presence) {
                *own = other.max(own).clone();
            }
            for (own, other) in own.invalid.iter_mut().zip(&other.invalid) {
                *own += other;
            }
            for ((count, example), (more, theirs)) in own.turned_away.iter_mut().zip(&other.turned_away) {
                *count += more;
                *example = theirs.clone().or(example.take());
            }
        }
        for (own, other) in self.nodes.iter_mut().zip(&other.nodes) {
            own.unsettled_rows += other.unsettled_rows;
        }
    }

    pub fn total(&self) -> NodeCounts {
        let all = || self.fields.iter().chain(&self.nodes);
        NodeCounts {
            activations: self.nodes.iter().map(|node| node.activations).sum(),
            changes: all().map(|node| node.changes).sum(),
            sent: all().map(|node| node.sent).sum(),
            suppressed: all().map(|node| node.suppressed).sum(),
            unsettled_rows: all().map(|node| node.unsettled_rows).sum(),
        }
    }
}

impl Task {
    pub fn counts(&self) -> Counts {
        let mut tallies = vec![Tally::default(); self.plan.columns.len()];
        let mut scheduler = SchedulerCounts::default();
        for (run, stage) in self.stages.iter().zip(&self.physical.stages) {
            let (own_tallies, own) = run.engine.counts();
            for &id in &stage.own {
                tallies[id] = own_tallies[id];
            }
            scheduler.phases = scheduler.phases.max(own.phases);
            scheduler.null_messages += own.null_messages;
            scheduler.max_in_flight = scheduler.max_in_flight.max(own.max_in_flight);
        }
        let mut sources = self.sources.counts().to_vec();
        for &source in &self.plan.edges.sampled_sources {
            sources[source].hidden = tallies[self.plan.field_columns[source][0]].overwritten;
        }
        let (gauges, busy) = self.gauges();
        Counts {
            gauges,
            busy,
            sources,
            scheduler,
            frontier: Some(self.frontier()).filter(|&frontier| frontier > Phase::MIN),
            open_phases: self.stages.iter().map(|stage| stage.open.len()).max().unwrap_or(0),
            open_records: self.stages.iter().map(|stage| stage.open.records()).sum(),
            open_bytes: self.stages.open_bytes(),
            corrections: self.corrections.counts(),
            ..Counts::of_graph(&self.plan, &tallies)
        }
    }
}
