//! What the sinks must hold after corrections, given the output of `replay`.

use crate::data::{Phase, Value};
use crate::dataflow::{Occasion, SinkBatch, SinkRow, Status, View};
use crate::lang::topology::{Sink, Trigger};
use crate::plan::Plan;
use crate::task::Task;
use crate::task::tests::present;
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// One key's records in one sink, in order.
#[derive(Default)]
struct Records {
    replayed: Vec<(Phase, SinkRow)>,
    written: Vec<(Phase, SinkRow, Occasion)>,
    withdrawn: Vec<(Phase, SinkRow)>,
}

/// `replay` is the task that gave `replayed`.
pub fn check_sinks<'a>(
    plan: &Plan,
    (replay, replayed): (&Task, &[SinkBatch]),
    written: impl Iterator<Item = &'a SinkBatch>,
) -> Result<(), String> {
    let mut by_key: BTreeMap<(usize, String), Records> = BTreeMap::new();
    for batch in replayed {
        for row in batch.rows.clone().into_vec() {
            by_key.entry((batch.sink, row.key.to_string())).or_default().replayed.push((batch.phase, row));
        }
    }
    for batch in written {
        for row in batch.rows.clone().into_vec() {
            let records = by_key.entry((batch.sink, row.key.to_string())).or_default();
            match batch.occasion {
                Occasion::Withdrawal => records.withdrawn.push((batch.phase, row)),
                occasion => records.written.push((batch.phase, row, occasion)),
            }
        }
    }
    for ((id, key), records) in &by_key {
        let sink = &plan.topology.sinks[*id];
        let checked = match sink.trigger {
            Trigger::Alert => records.check_history().and_then(|()| records.check_status(sink)),
            Trigger::When => records.check_history(),
            Trigger::Each => records.check_each(),
            Trigger::Change => records.check_value(sink, present(replay, *id, key)),
        };
        checked.map_err(|why| {
            format!("sink {}, key {key:?}: {why}\n{}{}", sink.name, records.show(), plan.topology.text)
        })?;
    }
    Ok(())
}

fn require(holds: bool, otherwise: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

impl Records {
    fn show(&self) -> String {
        let line = |what: &str, phase: &Phase, row: &SinkRow| {
            format!("{what} {} {:?} {:?} {:?}\n", phase.0, row.status, row.time, row.fields)
        };
        let replayed = self.replayed.iter().map(|(phase, row)| line("replayed", phase, row));
        let written = self.written.iter().map(|(phase, row, occasion)| line(&format!("{occasion:?}"), phase, row));
        replayed.chain(written).chain(self.withdrawn.iter().map(|(phase, row)| line("withdrawn", phase, row))).collect()
    }

    /// Every record of `replay` is in the sink and not withdrawn. Any other is withdrawn, or is marked as a correction.
    fn check_history(&self) -> Result<(), String> {
        // By record: how often it stands in the sink beyond what `replay` has, and how often a correction wrote it.
        let mut excess: HashMap<(Phase, &SinkRow), (i64, i64)> = HashMap::new();
        for (phase, row, occasion) in &self.written {
            let (count, corrections) = excess.entry((*phase, row)).or_default();
            *count += 1;
            *corrections += i64::from(*occasion == Occasion::Correction);
        }
        for (phase, row) in self.withdrawn.iter().chain(&self.replayed) {
            excess.entry((*phase, row)).or_default().0 -= 1;
        }
        require(excess.values().all(|&(count, _)| count >= 0), "a record is missing, or was wrongly withdrawn")?;
        require(excess.values().all(|&(count, corrections)| count <= corrections), "a wrong record stands")
    }

    fn check_status(&self, sink: &Sink) -> Result<(), String> {
        let status = |last: Option<&SinkRow>| {
            let firing = last.filter(|row| row.status == Status::Firing)?;
            Some(firing.fields.last().filter(|_| sink.has_severity).cloned())
        };
        let is_right =
            status(self.written.last().map(|last| &last.1)) == status(self.replayed.last().map(|last| &last.1));
        require(is_right, "the last record has the wrong status")
    }

    fn check_each(&self) -> Result<(), String> {
        let written: BTreeSet<_> = self.written.iter().map(|(_, row, _)| row.identity).collect();
        let withdrawn: BTreeSet<_> = self.withdrawn.iter().map(|(_, row)| row.identity).collect();
        require(written.len() == self.written.len(), "a record was written twice")?;
        require(withdrawn.len() == self.withdrawn.len(), "a record was withdrawn twice")?;
        require(self.replayed.iter().all(|(_, row)| written.contains(&row.identity)), "a record is missing")?;
        let was_written = |row: &SinkRow| self.written.iter().any(|(_, written, _)| written == row);
        require(
            self.withdrawn.iter().all(|(_, row)| was_written(row)),
            "a record that was never written was withdrawn",
        )?;
        let stands_rightly =
            |row: &SinkRow| withdrawn.contains(&row.identity) || self.replayed.iter().any(|(_, right)| right == row);
        require(self.written.iter().all(|(_, row, _)| stands_rightly(row)), "a wrong record stands")
    }

    /// Without tombstones, a row that is gone or has come back with only nulls keeps whatever record it had.
    fn check_value(&self, sink: &Sink, present: Option<SinkRow>) -> Result<(), String> {
        let value = |last: Option<&SinkRow>| {
            last.map(|row| row.fields.clone()).filter(|fields| fields.iter().any(|field| *field != Value::Null))
        };
        let is_right =
            value(self.written.last().map(|last| &last.1)) == value(self.replayed.last().map(|last| &last.1));
        require(self.withdrawn.is_empty(), "a value was withdrawn")?;
        require(
            is_right || !(value(present.as_ref()).is_some() || sink.tombstones),
            "the last record has the wrong value",
        )
    }
}

/// Every field and node of every row must be as in `replay`'s view.
pub fn check_state(plan: &Plan, replay: &View, stored: &View) -> Result<(), String> {
    let nodes = plan.node_columns.iter().map(|columns| columns.seen);
    for column in plan.field_columns.iter().flatten().copied().chain(nodes) {
        let values = |view: &View| -> BTreeMap<String, Value> {
            let rows = view.rows(plan.columns[column].level).into_iter().flat_map(|rows| rows.iter());
            rows.map(|(slot, key)| (key.into(), view.value(column, slot))).collect()
        };
        if replay.phase != stored.phase || values(replay) != values(stored) {
            let [right, wrong] = [replay, stored].map(|view| (view.phase, values(view)));
            return Err(format!("column {column} is {wrong:?}, and not {right:?}\n{}", plan.topology.text));
        }
    }
    Ok(())
}
