//! For each record of a phase: the slot of the row that it names, by its own fields in an `at`, or as a coarser row.

use super::tables::{TableId, Tables};
use crate::data::{Array, Cell, Text, key};
use crate::dataflow::column::Column;
use crate::dataflow::records::Records;
use crate::dataflow::slots::Slot;
use smol_str::SmolStr;

/// One right side.
pub enum RecordPart {
    /// The value at this position in the record's key.
    Key(usize),
    /// One of the record's fields.
    Own(usize),
    /// Another source's field, in the row that matches the record's.
    Other {
        table: TableId,
        output: usize,
    },
    Text(SmolStr),
}

pub struct RecordLink {
    pub from: TableId,
    pub to: TableId,
    pub records_output: usize,
    pub output: usize,
    /// `None` if `to` is only a coarser level of `from`, whose slots the tables already know.
    pub parts: Option<Vec<RecordPart>>,
}

impl RecordLink {
    /// Once the phase's rows are settled, and before slots are freed.
    pub fn follow(&self, tables: &Tables, outputs: &mut [Column]) {
        let Some(records) = outputs[self.records_output].records.as_deref() else { return };
        let targets = match &self.parts {
            None => records.slots.iter().map(|&slot| tables.project(self.from, slot, self.to)).collect(),
            Some(parts) => {
                let mut key = String::new();
                let mut target = |index| {
                    self.write_key(parts, records, index, tables, outputs, &mut key)?;
                    tables.find(self.to, &key)
                };
                (0..records.len()).map(|index| target(index).unwrap_or(Slot::NULL)).collect()
            }
        };
        outputs[self.output].record_values = Some(Array::Link(targets));
    }

    /// `None` if a field is null.
    fn write_key(
        &self,
        parts: &[RecordPart],
        records: &Records,
        index: usize,
        tables: &Tables,
        outputs: &[Column],
        target: &mut String,
    ) -> Option<()> {
        let slot = records.slots[index];
        target.clear();
        for (position, part) in parts.iter().enumerate() {
            if position > 0 {
                target.push(key::SEPARATOR);
            }
            match part {
                RecordPart::Key(own) => target.push_str(key::parts(&tables.row(self.from, slot).key).nth(*own)?),
                RecordPart::Own(field) => {
                    key::push_value(target, records.fields[*field].cells::<Text>()[index].as_ref()?)
                }
                RecordPart::Other { table, output } => {
                    let value: Text = outputs[*output].unchanged().get(tables.project(self.from, slot, *table));
                    key::push_value(target, &value?);
                }
                RecordPart::Text(text) => key::push_value(target, text),
            }
        }
        Some(())
    }
}
