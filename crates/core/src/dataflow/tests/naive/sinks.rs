//! What each kind of sink writes in a phase.

use super::functions::holds;
use super::records::Record;
use super::{Fields, Row, Sheet, Within};
use crate::data::Nanos;
use crate::data::Value::{self, Bool, Null};
use crate::dataflow::{SinkRow, Status};
use crate::lang::topology::{Each, Sink, Trigger};
use std::collections::{BTreeMap, BTreeSet};

fn sink_row(row: &Row, status: Status, time: Option<Nanos>, fields: Fields) -> SinkRow {
    SinkRow { time, ..SinkRow::new(row.values().cloned().collect::<Vec<_>>().join("\0").into(), status, fields) }
}

impl Sheet<'_> {
    /// `marked` holds the rows that are firing, with their last severity, or in other sinks those that have been written.
    pub fn write(&self, id: usize, k: i64, marked: &mut BTreeMap<Row, Value>) -> Vec<SinkRow> {
        let sink = &self.topology.sinks[id];
        if let Some(each) = sink.each {
            return self.rows(sink.level, k).flat_map(|row| self.write_each(sink, each, row, k)).collect();
        }
        let candidates: BTreeSet<Row> = self.rows(sink.level, k).chain(marked.keys()).cloned().collect();
        let write = |row: Row| {
            let (status, fields) = match sink.trigger {
                Trigger::Alert => self.write_alert(sink, &row, k, marked)?,
                _ => self.write_row(sink, &row, k, marked)?,
            };
            Some(sink_row(&row, status, None, fields))
        };
        candidates.into_iter().filter_map(write).collect()
    }

    fn fields(&self, sink: &Sink, row: &Row, k: i64) -> Fields {
        let value = |term| if self.exists(row, k) { self.value(term, row, k, Within::Graph) } else { Null };
        sink.fields.iter().map(|(_, term)| value(term)).collect()
    }

    fn write_row(&self, sink: &Sink, row: &Row, k: i64, marked: &mut BTreeMap<Row, Value>) -> Option<(Status, Fields)> {
        if !self.exists(row, k) {
            return (marked.remove(row).is_some() && sink.tombstones).then(|| (Status::Deleted, Vec::new()));
        }
        let writes = match &sink.condition {
            Some(condition) => holds(&self.value(condition, row, k, Within::Graph)),
            None => self.fields(sink, row, k) != self.fields(sink, row, k - 1),
        };
        marked.extend(writes.then(|| (row.clone(), Null)));
        writes.then(|| (Status::Current, self.fields(sink, row, k)))
    }

    fn write_alert(
        &self,
        sink: &Sink,
        row: &Row,
        k: i64,
        marked: &mut BTreeMap<Row, Value>,
    ) -> Option<(Status, Fields)> {
        let exists = self.exists(row, k);
        let mut fields = self.fields(sink, row, if exists { k } else { k - 1 });
        let condition = if exists { self.value(sink.condition.as_ref()?, row, k, Within::Graph) } else { Bool(false) };
        let last = marked.get(row).cloned();
        let (status, severity) = if holds(&condition) || (condition == Null && last.is_some()) {
            let severity = fields.last().filter(|_| sink.has_severity).cloned().unwrap_or(Null);
            if last.is_some_and(|last| severity == Null || severity == last) {
                return None;
            }
            marked.insert(row.clone(), severity.clone());
            (Status::Firing, severity)
        } else {
            (Status::Resolved, marked.remove(row)?)
        };
        if sink.has_severity {
            *fields.last_mut()? = severity;
        }
        Some((status, fields))
    }

    fn write_each(&self, sink: &Sink, each: Each, row: &Row, k: i64) -> Vec<SinkRow> {
        let mut all: Vec<&Record> = each.sources().iter().flat_map(|&source| self.history(source, row, k)).collect();
        all.sort_by_key(|record| record.order);
        let mut groups: Vec<Vec<&Record>> = Vec::new();
        for (index, &record) in all.iter().enumerate().filter(|(_, record)| record.phase() == k) {
            let Each::Pair { within, .. } = each else {
                groups.push(vec![record]);
                continue;
            };
            let is_partner = |other: &&&Record| {
                other.source() != record.source()
                    && other.phase() >= k - self.topology.phase.count(within)
                    && (other.millis() - record.millis()).abs() <= within.as_millis()
            };
            groups.extend(all[..index].iter().filter(is_partner).map(|&other| vec![record, other]));
        }
        groups.retain(|group| sink.condition.iter().all(|condition| holds(&self.for_all_of(condition, row, k, group))));
        let write = |group: Vec<&Record>| {
            let time = group.iter().map(|record| Nanos::from_millis(record.millis())).max();
            let fields = sink.fields.iter().map(|(_, term)| self.for_all_of(term, row, k, &group)).collect();
            sink_row(row, Status::Current, time, fields)
        };
        groups.into_iter().map(write).collect()
    }
}
