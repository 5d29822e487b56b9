//! The first vertex. It turns a phase's records into columns, and alone decides which rows exist: that
//! depends only on the sources' keys and fields, never on a node.

mod foreign_key;
mod key_index;
mod last_record;
mod phase_records;
mod record_link;
mod source;
mod tables;

use super::column::{Column, Input};
use super::members::Members;
use super::operators::Origin;
use super::slots::Slot;
use crate::checkpoint::{Corrupt, Section, Sections};
use crate::data::{BatchSlice, Cell, Nanos, Phase, Text, Value, key};
use crate::lang::topology::{Grouping, Level, Side};
use crate::plan::{self, Op, Plan};
use foreign_key::{ForeignKey, Part};
pub use last_record::{LastRecords, RecordPlace};
use record_link::{RecordLink, RecordPart};
use source::{FieldOutput, SourceSetup, SourceState};
use std::collections::HashMap;
use tables::{TableId, Tables};

pub struct SourceOperator {
    tables: Tables,
    sources: Vec<SourceState>,
    links: Vec<ForeignKey>,
    record_links: Vec<RecordLink>,
    /// By table: its outputs that show keys, each whole or only the value at one position.
    key_outputs: Vec<Vec<(usize, Option<usize>)>>,
}

impl SourceOperator {
    pub fn new(plan: &Plan) -> Self {
        let outputs: HashMap<(&plan::SourceColumn, Level), usize> = (plan.vertices[0].iter().enumerate())
            .filter_map(|(output, &id)| match &plan.columns[id] {
                plan::Column { op: Op::Source(what), level, .. } => Some(((what, *level), output)),
                _ => None,
            })
            .collect();
        let tables = Tables::new(
            outputs.keys().filter(|(what, _)| **what == plan::SourceColumn::Rows).map(|&(_, level)| level).collect(),
        );
        let setup = |input_port: &plan::InputPort| {
            let settings = plan.topology.sources.get(input_port.number);
            let field = |(field, id): (usize, &plan::ColumnId)| FieldOutput {
                output: plan.vertices[0].binary_search(id).expect("the source operator writes fields"),
                default: settings.map_or(Value::Null, |settings| settings.fields[field].default.clone()),
                fingerprint: plan.columns[*id].fingerprint,
            };
            let phases = |window: Option<Nanos>| window.map(|window| plan.topology.phase.count(window));
            SourceState::new(SourceSetup {
                number: input_port.number,
                table: tables.id(input_port.level),
                fingerprint: input_port.fingerprint,
                fields: input_port.fields.iter().enumerate().map(field).collect(),
                records_output: outputs
                    .get(&(&plan::SourceColumn::Records(input_port.number), input_port.level))
                    .copied(),
                time_output: outputs.get(&(&plan::SourceColumn::Time(input_port.number), input_port.level)).copied(),
                keeps_order: input_port.keeps_order,
                phase_length: plan.topology.phase,
                stale_after: phases(settings.and_then(|settings| settings.stale_after)),
                forget_after: phases(settings.and_then(|settings| settings.forget_after)),
            })
        };
        let sources = plan.input_ports.iter().map(setup).collect();
        let mut source_operator = Self {
            key_outputs: vec![Vec::new(); tables.all.len()],
            tables,
            sources,
            links: Vec::new(),
            record_links: Vec::new(),
        };
        for (output, column) in plan.vertices[0].iter().map(|&id| &plan.columns[id]).enumerate() {
            let table = source_operator.tables.id(column.level);
            match &column.op {
                Op::Source(plan::SourceColumn::Rows) => source_operator.key_outputs[table].push((output, None)),
                Op::Source(plan::SourceColumn::KeyPart(key)) => {
                    source_operator.key_outputs[table].push((output, Some(column.level.position(*key))))
                }
                Op::Source(plan::SourceColumn::Link(grouping)) => {
                    source_operator.add_link(grouping, output, plan.groupings.contains(grouping))
                }
                Op::Source(plan::SourceColumn::RecordLink(source, grouping)) => {
                    source_operator.add_record_link(*source, grouping, output)
                }
                _ => {}
            }
        }
        source_operator
    }

    fn setup_of(&self, source: usize) -> &SourceSetup {
        &self.sources[self.sources.partition_point(|state| state.setup.number < source)].setup
    }

    fn add_record_link(&mut self, own: usize, grouping: &Grouping, output: usize) {
        let part = |side: &Side| match *side {
            Side::Key(key) => RecordPart::Key(grouping.from.position(key)),
            Side::Text(ref text) => RecordPart::Text(text.clone()),
            Side::Field { source, field } if source == own => RecordPart::Own(field),
            Side::Field { source, field } => {
                let SourceSetup { table, fields, .. } = self.setup_of(source);
                RecordPart::Other { table: *table, output: fields[field].output }
            }
        };
        let link = RecordLink {
            from: self.tables.id(grouping.from),
            to: self.tables.id(grouping.to),
            records_output: self.setup_of(own).records_output.expect("whoever follows records also takes them"),
            output,
            parts: (!grouping.is_projection()).then(|| grouping.sides.iter().map(part).collect()),
        };
        self.record_links.push(link);
    }

    fn add_link(&mut self, grouping: &Grouping, output: usize, creates_rows: bool) {
        let part = |side: &Side| match *side {
            Side::Key(key) => Part::Key(grouping.from.position(key)),
            Side::Text(ref text) => Part::Text(text.clone()),
            Side::Field { source, field } => {
                let SourceSetup { table, fields, .. } = self.setup_of(source);
                let FieldOutput { output, default, .. } = &fields[field];
                Part::Field {
                    table: *table,
                    output: *output,
                    default: Text::from_value(default),
                    readers: Members::default(),
                }
            }
        };
        let parts = (!grouping.is_projection()).then(|| grouping.sides.iter().map(part).collect());
        self.links.push(ForeignKey::new(
            self.tables.id(grouping.from),
            self.tables.id(grouping.to),
            output,
            parts,
            creates_rows,
        ));
    }

    pub fn next_wake(&self) -> Option<Phase> {
        self.sources.iter().filter_map(SourceState::next_wake).min()
    }

    pub fn rows(&self) -> impl Iterator<Item = (Level, usize)> {
        self.tables.all.iter().map(|table| (table.level, table.live))
    }

    pub fn last_records(&self) -> impl Iterator<Item = (usize, LastRecords)> {
        self.sources.iter().map(|source| (source.setup.number, source.last_records()))
    }

    pub fn slot(&self, level: Level, key: &str) -> Option<Slot> {
        let table = self.tables.id(level);
        self.tables.find(table, key).filter(|&slot| self.tables.row(table, slot).exists)
    }

    pub fn run(&mut self, phase: Phase, slices: Vec<BatchSlice>, outputs: &mut [Column]) {
        self.run_with_timers_of(phase, phase, slices, outputs);
    }

    /// Fires only the timers that are due by `timers_of`.
    pub fn run_with_timers_of(
        &mut self,
        phase: Phase,
        timers_of: Phase,
        mut slices: Vec<BatchSlice>,
        outputs: &mut [Column],
    ) {
        slices.sort_by_key(|slice| slice.batch.source);
        let mut rest = &slices[..];
        for source in &mut self.sources {
            let own;
            (own, rest) = rest.split_at(rest.partition_point(|slice| slice.batch.source == source.setup.number));
            source.run(phase, timers_of, own, &mut self.tables, outputs);
        }
        for link in &mut self.links {
            link.follow_sources(&mut self.tables, outputs);
        }
        self.settle_rows(false, outputs);
        // A row of a table apart also exists while a link names it, and births have just moved links.
        self.settle_rows(true, outputs);
        for link in &self.record_links {
            link.follow(&self.tables, outputs);
        }
        self.tables.free_unused();
    }

    fn settle_rows(&mut self, is_apart: bool, outputs: &mut [Column]) {
        let mut turned = Vec::new();
        for (id, table) in self.tables.all.iter_mut().enumerate().filter(|(_, t)| t.level.is_apart() == is_apart) {
            for slot in table.touched.iter() {
                let row = &mut table.rows[slot as usize];
                if row.exists != (row.remembered > 0 || row.grouped > 0 || (is_apart && row.pins > 0)) {
                    row.exists = !row.exists;
                    table.live = if row.exists { table.live + 1 } else { table.live - 1 };
                    turned.push((id, slot));
                }
            }
        }
        turned.into_iter().for_each(|(table, slot)| self.announce(table, slot, outputs));
    }

    /// Writes a birth or a death to every column of the table.
    fn announce(&mut self, table: TableId, slot: Slot, outputs: &mut [Column]) {
        let row = self.tables.row(table, slot);
        let exists = row.exists;
        for &(output, position) in &self.key_outputs[table] {
            let text: Text = match position {
                _ if !exists => None,
                None => Some(row.key.clone()),
                Some(position) => key::values(&row.key).nth(position).map(Into::into),
            };
            outputs[output].set(slot, text);
        }
        for setup in self.sources.iter().map(|source| &source.setup).filter(|setup| setup.table == table) {
            if exists { setup.row_appeared(slot, outputs) } else { setup.row_vanished(slot, outputs) }
        }
        for link in self.links.iter_mut().filter(|link| link.from == table) {
            link.point(slot, exists, &mut self.tables, outputs);
        }
    }

    pub fn save(&self, outputs: &[Input<'_>]) -> Vec<Section> {
        self.sources.iter().flat_map(|source| source.save(&self.tables, outputs)).collect()
    }

    /// `slices` are all the rows of shuffle edges that have no sections yet.
    pub fn restore(
        &mut self,
        phase: Phase,
        sections: &Sections<'_>,
        slices: Vec<BatchSlice>,
        origin: Origin<'_>,
        outputs: &mut [Column],
    ) -> Result<(), Corrupt> {
        for source in &mut self.sources {
            source.restore(sections, origin, &mut self.tables, outputs)?;
        }
        self.run_with_timers_of(phase, Phase::MIN, slices, outputs);
        Ok(())
    }
}

#[cfg(test)]
impl SourceOperator {
    pub fn check_invariants(&self) {
        self.tables.check_invariants();
        for source in &self.sources {
            source.check_invariants(&self.tables);
        }
    }
}
