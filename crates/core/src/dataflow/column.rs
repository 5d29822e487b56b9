//! A column as of one phase, together with its message: the rows that changed in that phase.

use super::operators::{Exported, SinkBatch};
use super::records::Records;
use super::slots::{NO_SLOTS, Slot, SlotSet, WORD};
use crate::data::{Array, Cell, Text, each_type};
use std::sync::Arc;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    /// Rows whose value was worked out.
    pub computed: u64,
    /// Rows whose value was new, and so was sent.
    pub changed: u64,
    /// Rows that were computed and not sent.
    pub suppressed: u64,
    /// Rows of a loop that were still changing when `max_rounds` stopped it.
    pub unsettled: u64,
    /// For a source's first field: the records that were not their key's last in their phase.
    pub overwritten: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, more: Tally) {
        self.computed += more.computed;
        self.changed += more.changed;
        self.suppressed += more.suppressed;
        self.unsettled += more.unsettled;
        self.overwritten += more.overwritten;
    }
}

/// Rows that do not exist are null, as are slots beyond the end. Only a real change enters `changed`.
#[derive(Debug, Clone, Default)]
pub struct Column {
    pub cells: Array,
    pub changed: SlotSet,
    pub records: Option<Arc<Records>>,
    /// Its value for each of the phase's records, in the order of their `Records`.
    pub record_values: Option<Array>,
    pub written: Vec<SinkBatch>,
    pub exported: Option<Exported>,
    pub tally: Tally,
}

impl Column {
    pub fn new(cells: Array) -> Self {
        Self { cells, ..Self::default() }
    }

    /// Forgets the last phase's message.
    pub fn begin(&mut self) {
        self.changed.clear();
        self.records = None;
        self.record_values = None;
        self.tally = Tally::default();
    }

    /// At most once for each row and phase, or a change and its undoing would count as a change.
    #[inline(always)]
    pub fn set<T: Cell>(&mut self, slot: Slot, value: T) {
        #[cold]
        fn reach<T: Cell>(cells: &mut Vec<T>, slot: Slot) {
            cells.resize((slot as usize + 1).next_multiple_of(WORD), T::NULL);
        }
        let cells = T::vec(&mut self.cells);
        if slot as usize >= cells.len() {
            reach(cells, slot);
        }
        let cell = &mut cells[slot as usize];
        if !cell.same(&value) {
            *cell = value;
            self.changed.insert(slot);
        }
    }

    pub fn set_null(&mut self, slot: Slot) {
        each_type!(&self.cells, T => self.set(slot, T::NULL));
    }

    /// The column in the phase that wrote it.
    pub fn fresh(&self) -> Input<'_> {
        let record_values = self.record_values.as_ref();
        Input { cells: &self.cells, changed: &self.changed, records: self.records.as_ref(), record_values }
    }

    /// The column in a later phase.
    pub fn unchanged(&self) -> Input<'_> {
        Input { cells: &self.cells, changed: &NO_SLOTS, records: None, record_values: None }
    }
}

#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub cells: &'a Array,
    pub changed: &'a SlotSet,
    pub records: Option<&'a Arc<Records>>,
    pub record_values: Option<&'a Array>,
}

impl<'a> Input<'a> {
    #[inline]
    pub fn get<T: Cell>(&self, slot: Slot) -> T {
        self.cells.cells().get(slot as usize).cloned().unwrap_or(T::NULL)
    }

    /// Of a `Rows` column: the row's key, if it exists.
    #[inline]
    pub fn key(&self, slot: Slot) -> Option<&'a str> {
        self.cells.cells::<Text>().get(slot as usize)?.as_deref()
    }

    /// Of a `Rows` column: every row that exists.
    pub fn keys(&self) -> impl Iterator<Item = (Slot, &'a str)> + use<'a> {
        (0..).zip(self.cells.cells::<Text>()).filter_map(|(slot, key)| Some((slot, key.as_deref()?)))
    }

    /// A copy of its values, those for the phase's records included.
    pub fn to_column(self) -> Column {
        Column { record_values: self.record_values.cloned(), ..Column::new(self.cells.clone()) }
    }

    pub fn has_news(&self) -> bool {
        !self.changed.is_empty() || self.records.is_some() || self.record_values.is_some()
    }

    /// The message that would build this column from nothing.
    pub fn known_slots(&self) -> SlotSet {
        let mut known = SlotSet::default();
        each_type!(self.cells, T => {
            (0..).zip(self.cells.cells::<T>()).filter(|(_, cell)| !cell.is_null()).for_each(|(slot, _)| known.insert(slot));
        });
        known
    }
}
