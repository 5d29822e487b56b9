//! The first vertex. It turns a phase's records into columns, and alone decides which rows exist: that
//! depends only on the sources' keys and fields, never on a node.

mod link;
mod source;
mod tables;

use super::column::{Column, Input};
use super::members::Members;
use super::slots::Slot;
use crate::expr::{Cell, Text};
use crate::plan::{self, Op, Plan};
use crate::state::{Corrupt, Parcel, Section, Sections, key};
use crate::topology::{Grouping, Level, Phase, Side};
use link::{Link, Part};
use source::{FieldOutput, SourceSetup, SourceState};
use std::collections::HashMap;
use tables::{TableId, Tables};

pub struct Intake {
    tables: Tables,
    sources: Vec<SourceState>,
    links: Vec<Link>,
    /// By table: its outputs that show keys, each whole or only the value at one position.
    key_outputs: Vec<Vec<(usize, Option<usize>)>>,
}

impl Intake {
    pub fn new(plan: &Plan) -> Self {
        let outputs: HashMap<(&plan::Intake, Level), usize> = (plan.vertices[0].iter().enumerate())
            .filter_map(|(output, &id)| match &plan.columns[id] {
                plan::Column { op: Op::Intake(what), level, .. } => Some(((what, *level), output)),
                _ => None,
            })
            .collect();
        let tables = Tables::new(
            outputs.keys().filter(|(what, _)| **what == plan::Intake::Rows).map(|&(_, level)| level).collect(),
        );
        let setup = |(source, settings): (usize, &crate::topology::Source)| {
            let field = |(field, declared): (usize, &crate::topology::Field)| FieldOutput {
                output: outputs[&(&plan::Intake::Field { source, field }, settings.level)],
                default: declared.default.clone(),
                fingerprint: plan.columns[plan.field_columns[source][field]].fingerprint,
            };
            SourceState::new(SourceSetup {
                table: tables.id(settings.level),
                fingerprint: plan.source_fingerprints[source],
                fields: settings.fields.iter().enumerate().map(field).collect(),
                records_output: outputs.get(&(&plan::Intake::Records(source), settings.level)).copied(),
                stale_after: settings.stale_after.map(|window| plan.topology.phase.count(window)),
                forget_after: settings.forget_after.map(|window| plan.topology.phase.count(window)),
            })
        };
        let sources = plan.topology.sources.iter().enumerate().map(setup).collect();
        let mut intake = Self { key_outputs: vec![Vec::new(); tables.all.len()], tables, sources, links: Vec::new() };
        for (output, column) in plan.vertices[0].iter().map(|&id| &plan.columns[id]).enumerate() {
            let table = intake.tables.id(column.level);
            match &column.op {
                Op::Intake(plan::Intake::Rows) => intake.key_outputs[table].push((output, None)),
                Op::Intake(plan::Intake::KeyPart(key)) => {
                    intake.key_outputs[table].push((output, Some(column.level.position(*key))))
                }
                Op::Intake(plan::Intake::Link(grouping)) => {
                    intake.add_link(grouping, output, plan.topology.groupings.contains(grouping))
                }
                _ => {}
            }
        }
        intake
    }

    fn add_link(&mut self, grouping: &Grouping, output: usize, creates_rows: bool) {
        let part = |side: &Side| match *side {
            Side::Key(key) => Part::Key(grouping.from.position(key)),
            Side::Field { source, field } => {
                let SourceSetup { table, fields, .. } = &self.sources[source].setup;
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
        self.links.push(Link::new(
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

    pub fn slot(&self, level: Level, key: &str) -> Option<Slot> {
        let table = self.tables.id(level);
        self.tables.find(table, key).filter(|&slot| self.tables.row(table, slot).exists)
    }

    pub fn run(&mut self, phase: Phase, parcels: Vec<Parcel>, outputs: &mut [Column]) {
        self.run_with_timers_of(phase, phase, parcels, outputs);
    }

    /// Fires only the timers that are due by `timers_of`.
    pub fn run_with_timers_of(
        &mut self,
        phase: Phase,
        timers_of: Phase,
        mut parcels: Vec<Parcel>,
        outputs: &mut [Column],
    ) {
        parcels.sort_by_key(|parcel| parcel.batch.source);
        let mut rest = &parcels[..];
        for (id, source) in self.sources.iter_mut().enumerate() {
            let own;
            (own, rest) = rest.split_at(rest.partition_point(|parcel| parcel.batch.source == id));
            source.run(phase, timers_of, own, &mut self.tables, outputs);
        }
        self.settle_rows(outputs);
    }

    fn settle_rows(&mut self, outputs: &mut [Column]) {
        for link in &mut self.links {
            link.follow_sources(&mut self.tables, outputs);
        }
        let mut turned = Vec::new();
        for (id, table) in self.tables.all.iter_mut().enumerate() {
            for slot in table.touched.iter() {
                let row = &mut table.rows[slot as usize];
                if row.exists != (row.remembered > 0 || row.grouped > 0) {
                    row.exists = !row.exists;
                    turned.push((id, slot));
                }
            }
        }
        turned.into_iter().for_each(|(table, slot)| self.announce(table, slot, outputs));
        self.tables.free_unused();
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

    pub fn restore(&mut self, sections: &Sections<'_>, outputs: &mut [Column]) -> Result<(), Corrupt> {
        for source in &mut self.sources {
            source.restore(sections, &mut self.tables, outputs)?;
        }
        self.settle_rows(outputs);
        Ok(())
    }
}
