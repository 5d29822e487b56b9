//! A graph's columns as of one marker, for any thread to read at leisure.
//!
//! It shares the graph's arrays. While it lives, the graph copies each once before it next writes to it, and so
//! never waits for a reader.

use super::changes::Changes;
use super::history::Version;
use super::slots::Slot;
use super::sources::{LastRecords, RecordPlace};
use crate::data::{Cell, Phase, Value};
use crate::lang::topology::Level;
use crate::plan::{ColumnId, Op, Plan, SourceColumn};
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

pub struct View {
    pub plan: Arc<Plan>,
    /// The last phase that it includes.
    pub phase: Phase,
    /// The last phase of the snapshot that the graph was restored from.
    pub restored_at: Phase,
    pub(super) columns: HashMap<ColumnId, (Version, Arc<Changes>)>,
    /// By input port number.
    pub(super) last_records: HashMap<usize, LastRecords>,
    /// By a sink's column: its alerts, each with the phase in which it fired.
    pub(super) firing: HashMap<ColumnId, Vec<(Slot, Phase)>>,
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a view of phase {}", self.phase.0)
    }
}

/// The rows of one level in a view.
#[derive(Clone, Copy)]
pub struct Rows<'v>(&'v View, ColumnId);

impl<'v> Rows<'v> {
    pub fn iter(self) -> impl Iterator<Item = (Slot, &'v str)> {
        self.0.columns[&self.1].0.as_of(self.0.phase).keys()
    }

    pub fn key(self, slot: Slot) -> Option<&'v str> {
        self.0.columns[&self.1].0.as_of(self.0.phase).key(slot)
    }

    /// By a scan, since the index belongs to the running graph.
    pub fn find(self, key: &str) -> Option<Slot> {
        self.iter().find(|(_, known)| *known == key).map(|(slot, _)| slot)
    }

    /// The phase since which the row has had its value in the column, unless that was so before a restore.
    pub fn since(self, column: ColumnId, slot: Slot) -> Option<Phase> {
        let changed = |column| self.0.columns.get(&column)?.1.get(slot);
        changed(column).max(changed(self.1))
    }
}

impl View {
    pub(super) fn new(plan: &Arc<Plan>, phase: Phase, restored_at: Phase) -> Self {
        let (columns, last_records, firing) = Default::default();
        Self { plan: plan.clone(), phase, restored_at, columns, last_records, firing }
    }

    /// About how many values it holds.
    pub fn cells(&self) -> usize {
        self.columns.values().map(|(version, _)| version.as_of(self.phase).cells.len()).sum()
    }

    pub fn rows(&self, level: Level) -> Option<Rows<'_>> {
        let is_wanted = |&id: &ColumnId| {
            matches!(self.plan.columns[id].op, Op::Source(SourceColumn::Rows)) && self.plan.columns[id].level == level
        };
        self.plan.vertices[0].iter().copied().find(is_wanted).map(|id| Rows(self, id))
    }

    pub fn value(&self, column: ColumnId, slot: Slot) -> Value {
        self.columns
            .get(&column)
            .map_or(Value::Null, |(version, _)| version.as_of(self.phase).cells.value(slot as usize))
    }

    /// The row that a link names.
    pub fn target(&self, link: ColumnId, slot: Slot) -> Option<Slot> {
        Some(self.columns.get(&link)?.0.as_of(self.phase).get::<Slot>(slot)).filter(|target| !target.is_null())
    }

    /// The event time, partition and offset of a key's last record.
    pub fn last_record(&self, source: usize, slot: Slot) -> Option<RecordPlace> {
        self.last_records.get(&source)?.get(slot)
    }

    pub fn firing(&self, sink: ColumnId) -> &[(Slot, Phase)] {
        self.firing.get(&sink).map_or(&[], Vec::as_slice)
    }
}
