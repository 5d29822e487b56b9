//! What an operator is restored from.

use crate::checkpoint::{Corrupt, FIRST_VERSION, Reader, Sections, StateVersion, unknown_version};
use crate::dataflow::slots::Slot;
use crate::dataflow::sources::SourceOperator;
use crate::plan;
use serde::Deserialize;
use smol_str::SmolStr;
use std::collections::{BTreeMap, BTreeSet};

/// Where restored state comes from.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// A snapshot of this very stage.
    Snapshot,
    /// This very stage, whose journal gave other output when it was replayed than when it was written.
    Diverged(&'a Repair),
    /// Another layout, where the rows and what is computed of them may have differed.
    OtherLayout,
}

impl Origin<'_> {
    pub fn is_other_layout(self) -> bool {
        matches!(self, Origin::OtherLayout)
    }
}

/// The outputs that must write their present again, since their readers were told something else.
#[derive(Debug, Default)]
pub struct Repair {
    /// By sink. For each alert that may be in doubt: whether its readers take it to be firing.
    pub sinks: BTreeMap<usize, BTreeMap<SmolStr, bool>>,
    pub shuffle_edges: BTreeSet<usize>,
}

impl Repair {
    pub fn is_needed(&self) -> bool {
        !self.sinks.is_empty() || !self.shuffle_edges.is_empty()
    }
}

/// What one operator saved.
pub struct Saved<'a> {
    pub sections: &'a Sections<'a>,
    pub column: &'a plan::Column,
    pub source_operator: &'a SourceOperator,
    pub origin: Origin<'a>,
}

impl<'a> Saved<'a> {
    /// `None` if no such row exists.
    pub fn slot(&self, key: &str) -> Option<Slot> {
        self.source_operator.slot(self.column.level, key)
    }

    /// Also visits the rows that do not exist, which have no slot.
    pub fn each_by_key<T: Deserialize<'a>>(&self, mut visit: impl FnMut(&str, Option<Slot>, T)) -> Result<(), Corrupt> {
        self.sections.each(self.column.fingerprint, |key, state| {
            visit(key, self.slot(key), state);
            Ok(())
        })
    }

    pub fn each_encoded(
        &self,
        mut visit: impl FnMut(Slot, StateVersion, Reader<'a>) -> Result<(), Corrupt>,
    ) -> Result<(), Corrupt> {
        self.sections.each_encoded(self.column.fingerprint, |key, version, state| match self.slot(key) {
            Some(slot) => visit(slot, version, state),
            None if self.origin.is_other_layout() => Ok(()),
            None => Err(Corrupt::new("state of a row that does not exist")),
        })
    }

    /// For state that has had only its first version.
    pub fn each<T: Deserialize<'a>>(&self, mut visit: impl FnMut(Slot, T)) -> Result<(), Corrupt> {
        self.each_encoded(|slot, version, mut state| match version {
            FIRST_VERSION => state.take().map(|state| visit(slot, state)),
            _ => Err(unknown_version(version)),
        })
    }
}
