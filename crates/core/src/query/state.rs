//! Every field and node of the rows that match, and the alerts that are firing.

use super::answers::RowState;
use super::question::AlertChoice;
use super::{BadQuestion, Filter, Inquiry, RowId, StateAnswer};
use crate::lang::topology::Level;
use anyhow::Result;

const MAX_ROWS: usize = 10;
const MAX_ALERTS: usize = 1000;

impl Inquiry<'_> {
    /// The rows are of the coarsest levels that have all the filter's names.
    pub fn state(&self, filter: &Filter) -> Result<StateAnswer> {
        let mut levels = self.physical.levels();
        let names = filter.level();
        levels.retain(|level, _| level.includes(names) && (names != Level::GLOBAL || *level == names));
        if levels.is_empty() && names != Level::GLOBAL {
            return Err(
                BadQuestion(format!("nothing has all the key names {}", self.topology().show_level(names))).into()
            );
        }
        let mut answer = self.firing(filter)?;
        for (level, &(column, _)) in &levels {
            if !levels.keys().any(|other| other != level && level.includes(*other)) {
                let (total, rows) = self.rows(column, filter, MAX_ROWS - answer.rows.len())?;
                answer.matching_rows += total;
                rows.iter().try_for_each(|row| self.row_state(row).map(|state| answer.rows.push(state)))?;
            }
        }
        Ok(answer)
    }

    /// Only the alerts: of the sinks that have any of the filter's names, or have none at all.
    fn firing(&self, filter: &Filter) -> Result<StateAnswer> {
        let mut alerts = Vec::new();
        let mut firing_alerts = 0;
        for sink in self.alert_sinks() {
            let level = self.topology().sinks[sink].level;
            let own = filter.within(level);
            if !own.is_empty() || filter.0.is_empty() || level == Level::GLOBAL {
                let (total, found) =
                    self.alerts(sink, AlertChoice { filter: own, ..AlertChoice::default() }, MAX_ALERTS)?;
                firing_alerts += total;
                alerts.extend(found);
            }
        }
        alerts.sort_by(|a, b| a.0.cmp(&b.0));
        let alerts = alerts.into_iter().take(MAX_ALERTS).map(|(_, alert)| alert).collect();
        Ok(StateAnswer { phase: self.time(self.phase), matching_rows: 0, rows: Vec::new(), firing_alerts, alerts })
    }

    /// With what it reads of coarser rows.
    fn row_state(&self, row: &RowId) -> Result<RowState> {
        let plan = &self.physical.plan;
        let topology = self.topology();
        let mut state = RowState { key: self.named(row), fields: Vec::new(), nodes: Vec::new() };
        for (id, source) in topology.sources.iter().enumerate() {
            let Some(row) = row.at(source.level) else { continue };
            for (field, &column) in source.fields.iter().zip(&plan.field_columns[id]) {
                let entry = self.entry(format!("{}.{}", source.name, field.name), column, &row)?;
                state.fields.push(self.with_record(entry, id, &row)?);
            }
        }
        for (node, columns) in topology.nodes.iter().zip(&plan.node_columns) {
            if let Some(row) = row.at(node.level) {
                state.nodes.push(self.entry(node.name.clone(), columns.seen, &row)?);
            }
        }
        Ok(state)
    }
}
