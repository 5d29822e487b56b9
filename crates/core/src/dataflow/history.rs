//! A column's versions, which let its writer run ahead of its readers.
//!
//! Every version is a flat array that all readers share. When no reader needs the newest any more, which is
//! always so on one thread, the writer changes it in place. Otherwise it takes a version that readers have
//! left and copies in the rows that changed since. So a phase costs its changes, never the column's length.

use super::column::{Column, Input};
use super::slots::SlotSet;
use crate::data::{Array, Cell, Phase, each_type};
use std::collections::VecDeque;
use std::sync::Arc;

#[derive(Clone)]
pub struct Version {
    phase: Phase,
    column: Arc<Column>,
}

impl Version {
    pub fn as_of(&self, phase: Phase) -> Input<'_> {
        if self.phase == phase { self.column.fresh() } else { self.column.unchanged() }
    }
}

pub struct History {
    /// Oldest first. Empty only while the writer holds the one version.
    versions: VecDeque<Version>,
    /// Versions that nobody reads, each with the rows in which it is out of date.
    spares: Vec<(Column, SlotSet)>,
}

/// The next version, before the copying that its writer does outside any lock.
pub enum Draft {
    InPlace(Column),
    CatchUp { spare: Column, behind: SlotSet, newest: Arc<Column> },
    Copy(Arc<Column>),
}

impl Draft {
    pub fn into_column(self) -> Column {
        let mut column = match self {
            Draft::InPlace(column) => column,
            Draft::Copy(newest) => Column::new(newest.cells.clone()),
            Draft::CatchUp { mut spare, behind, newest } => {
                spare.cells.grow(newest.cells.len());
                each_type!(&newest.cells, T => {
                    let old = T::vec(&mut spare.cells);
                    let new = newest.cells.cells::<T>();
                    behind.iter().for_each(|slot| old[slot as usize].clone_from(&new[slot as usize]));
                });
                spare
            }
        };
        column.begin();
        column
    }
}

impl History {
    pub fn new(cells: Array) -> Self {
        let first = Version { phase: Phase::MIN, column: Arc::new(Column::new(cells)) };
        Self { versions: VecDeque::from([first]), spares: Vec::new() }
    }

    pub fn as_of(&self, phase: Phase) -> Version {
        self.versions.iter().rfind(|version| version.phase <= phase).expect("a version outlives its readers").clone()
    }

    /// `oldest_reader` is the earliest phase in which a reader may still run, if it is before the writer's.
    pub fn draft(&mut self, oldest_reader: Option<Phase>) -> Draft {
        while self.versions.get(1).is_some_and(|second| oldest_reader.is_none_or(|oldest| second.phase <= oldest)) {
            let spare = self.take_oldest();
            let mut behind = SlotSet::default();
            self.versions.iter().for_each(|later| behind.extend(&later.column.changed));
            self.spares.push((spare, behind));
        }
        if oldest_reader.is_none() {
            return Draft::InPlace(self.take_oldest());
        }
        let newest = self.as_of(Phase::MAX).column;
        match self.spares.pop() {
            Some((spare, behind)) => Draft::CatchUp { spare, behind, newest },
            None => Draft::Copy(newest),
        }
    }

    fn take_oldest(&mut self) -> Column {
        Arc::unwrap_or_clone(self.versions.pop_front().expect("there is always a version").column)
    }

    pub fn publish(&mut self, phase: Phase, column: Column) {
        self.spares.iter_mut().for_each(|(_, behind)| behind.extend(&column.changed));
        self.versions.push_back(Version { phase, column: Arc::new(column) });
    }
}

#[cfg(test)]
impl History {
    pub fn check_invariants(&self) {
        assert!(self.versions.iter().is_sorted_by_key(|version| version.phase));
        for version in &self.versions {
            version.column.changed.check_invariants();
        }
    }
}
