//! The link of a `by` or an `at`: for each row, the slot of the row that its keys and fields name.

use super::tables::{TableId, Tables};
use crate::data::{Cell, Text, key};
use crate::dataflow::column::Column;
use crate::dataflow::members::Members;
use crate::dataflow::prefetch::prefetch;
use crate::dataflow::slots::{Slot, SlotSet, entry};

const ROWS_AHEAD: usize = 12;

/// One right side.
pub enum Part {
    /// The value at this position in the row's own key.
    Key(usize),
    Text(smol_str::SmolStr),
    Field {
        table: TableId,
        output: usize,
        default: Text,
        /// The linked rows under each of the field's rows, if those are coarser.
        readers: Members,
    },
}

pub struct ForeignKey {
    pub from: TableId,
    to: TableId,
    output: usize,
    /// `None` if `to` is only a coarser level of `from`, whose slots the tables already know.
    parts: Option<Vec<Part>>,
    /// A `by` keeps its groups in existence. An `at` creates nothing.
    creates_rows: bool,
    keeps_target: Vec<bool>,
    dirty: SlotSet,
    /// Room for a target's key, to spare an allocation for each row.
    key: String,
}

impl ForeignKey {
    pub fn new(from: TableId, to: TableId, output: usize, parts: Option<Vec<Part>>, creates_rows: bool) -> Self {
        Self {
            from,
            to,
            output,
            parts,
            creates_rows,
            keeps_target: Vec::new(),
            dirty: SlotSet::default(),
            key: String::new(),
        }
    }

    /// Follows what the sources changed. This comes before births and deaths are settled, since it causes some.
    pub fn follow_sources(&mut self, tables: &mut Tables, outputs: &mut [Column]) {
        let Some(parts) = &self.parts else { return };
        let mut dirty = std::mem::take(&mut self.dirty);
        dirty.extend(&tables.all[self.from].touched);
        for part in parts {
            let Part::Field { table, output, readers, .. } = part else { continue };
            let changed = &outputs[*output].changed;
            if *table == self.from {
                dirty.extend(changed);
            } else {
                for slot in changed.iter().flat_map(|slot| readers.of(slot)) {
                    dirty.insert(slot);
                }
            }
        }
        dirty.sort();
        let mut ahead = dirty.iter().skip(ROWS_AHEAD);
        for slot in dirty.iter() {
            if let Some(later) = ahead.next() {
                self.prefetch(later, tables, outputs);
            }
            let row = tables.row(self.from, slot);
            self.point(slot, row.remembered > 0 || row.exists, tables, outputs);
        }
        drop(ahead);
        dirty.clear();
        self.dirty = dirty;
    }

    /// What `point` will read of this row and of its present target.
    fn prefetch(&self, slot: Slot, tables: &Tables, outputs: &[Column]) {
        prefetch(Some(tables.row(self.from, slot)));
        let target: Slot = outputs[self.output].unchanged().get(slot);
        prefetch(tables.all[self.to].rows.get(target as usize));
        for part in self.parts.iter().flatten() {
            if let Part::Field { table, output, .. } = part
                && *table == self.from
            {
                prefetch(outputs[*output].cells.cells::<Text>().get(slot as usize));
            }
        }
    }

    /// Points the row at its target, or at nothing if it is not linked.
    pub fn point(&mut self, slot: Slot, is_linked: bool, tables: &mut Tables, outputs: &mut [Column]) {
        let Some(parts) = &mut self.parts else {
            return outputs[self.output]
                .set(slot, if is_linked { tables.project(self.from, slot, self.to) } else { Slot::NULL });
        };
        for part in parts.iter_mut() {
            if let Part::Field { table, readers, .. } = part
                && *table != self.from
            {
                readers.assign(slot, if is_linked { tables.project(self.from, slot, *table) } else { Slot::NULL });
            }
        }
        let has_key = is_linked && write_key(parts, self.from, slot, tables, outputs, &mut self.key).is_some();
        let target = if has_key { tables.slot(self.to, &self.key) } else { Slot::NULL };
        let keeps = self.creates_rows && !target.is_null() && tables.row(self.from, slot).remembered > 0;
        let old_target: Slot = outputs[self.output].unchanged().get(slot);
        let kept = std::mem::replace(entry(&mut self.keeps_target, slot), keeps);
        if (old_target, kept) == (target, keeps) {
            return;
        }
        for (target, keeps, step) in [(target, keeps, 1), (old_target, kept, -1)] {
            if !target.is_null() {
                tables.change(self.to, target, |row| row.pins = row.pins.strict_add_signed(step));
            }
            if keeps {
                tables.change_with_parents(self.to, target, |row| row.grouped = row.grouped.strict_add_signed(step));
            }
        }
        outputs[self.output].set(slot, target);
    }
}

/// `None` if a field is null.
fn write_key(
    parts: &[Part],
    from: TableId,
    slot: Slot,
    tables: &Tables,
    outputs: &[Column],
    target: &mut String,
) -> Option<()> {
    target.clear();
    for (index, part) in parts.iter().enumerate() {
        if index > 0 {
            target.push(key::SEPARATOR);
        }
        match part {
            Part::Key(position) => target.push_str(key::parts(&tables.row(from, slot).key).nth(*position)?),
            Part::Text(text) => key::push_value(target, text),
            Part::Field { table, output, default, .. } => {
                // A row that is about to be born has not been given its default yet.
                let value: Text = outputs[*output].unchanged().get(tables.project(from, slot, *table));
                key::push_value(target, value.as_ref().or(default.as_ref())?);
            }
        }
    }
    Some(())
}
