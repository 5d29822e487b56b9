//! What a correction writes, from the old and the new output of the phases that it has run again.
//!
//! It relies on what it ensures: after each correction, every row's last record is as that run would have left it.

use crate::checkpoint::Withdrawn;
use crate::data::{Phase, Value};
use crate::dataflow::{Engine, Occasion, SinkBatch, SinkRow, Status};
use crate::lang::topology::{Sink, Trigger};
use crate::plan::Plan;
use foldhash::HashMap;
use smol_str::SmolStr;
use std::collections::BTreeMap;
use std::sync::Arc;

/// A row whose records differ. Each of these is the last of its kind since they first did.
#[derive(Default)]
struct Touched {
    old: Option<SinkRow>,
    new: Option<SinkRow>,
    missed: Option<SinkRow>,
}

pub struct Difference {
    plan: Arc<Plan>,
    /// In order of phase.
    missed: Vec<SinkBatch>,
    withdrawn: Vec<SinkBatch>,
    /// By sink and key. None of an `each` sink.
    touched: Vec<BTreeMap<SmolStr, Touched>>,
}

/// The rows that `others` lacks, in their order. One that is there twice counts twice.
fn lacking(rows: &[SinkRow], others: &[SinkRow]) -> Vec<SinkRow> {
    let mut unmatched: HashMap<&SinkRow, usize> = HashMap::default();
    for row in others {
        *unmatched.entry(row).or_default() += 1;
    }
    let mut has_match =
        |row: &SinkRow| unmatched.get_mut(row).filter(|count| **count > 0).map(|count| *count -= 1).is_some();
    rows.iter().filter(|row| !has_match(row)).cloned().collect()
}

fn push(batches: &mut Vec<SinkBatch>, sink: usize, phase: Phase, rows: Vec<SinkRow>, occasion: Occasion) {
    batches.extend((!rows.is_empty()).then(|| SinkBatch { sink, phase, rows: rows.into(), occasion }));
}

impl Difference {
    pub fn new(plan: &Arc<Plan>) -> Self {
        let touched = plan.topology.sinks.iter().map(|_| BTreeMap::new()).collect();
        Self { plan: plan.clone(), missed: Vec::new(), withdrawn: Vec::new(), touched }
    }

    /// Takes all the output of one phase. Phases must come in order.
    pub fn compare(&mut self, old: Vec<SinkBatch>, new: Vec<SinkBatch>) {
        let mut by_sink: BTreeMap<(usize, Phase), [Vec<SinkRow>; 2]> = BTreeMap::new();
        for (side, batches) in [old, new].into_iter().enumerate() {
            for SinkBatch { sink, phase, rows, .. } in batches {
                by_sink.entry((sink, phase)).or_default()[side].extend(rows.into_vec());
            }
        }
        for ((sink, phase), [old, new]) in by_sink {
            let [withdrawn, missed] =
                if old == new { Default::default() } else { [lacking(&old, &new), lacking(&new, &old)] };
            let trigger = self.plan.topology.sinks[sink].trigger;
            if trigger != Trigger::Each {
                self.touch(sink, [&withdrawn, &missed], [old, new]);
            }
            if trigger != Trigger::Change {
                push(&mut self.missed, sink, phase, missed, Occasion::Correction);
                push(&mut self.withdrawn, sink, phase, withdrawn, Occasion::Withdrawal);
            }
        }
    }

    fn touch(&mut self, sink: usize, [withdrawn, missed]: [&[SinkRow]; 2], [old, new]: [Vec<SinkRow>; 2]) {
        let touched = &mut self.touched[sink];
        for row in withdrawn {
            touched.entry(row.key.clone()).or_default();
        }
        for row in missed {
            touched.entry(row.key.clone()).or_default().missed = Some(row.clone());
        }
        for row in old {
            if let Some(touched) = touched.get_mut(&row.key) {
                touched.old = Some(row);
            }
        }
        for row in new {
            if let Some(touched) = touched.get_mut(&row.key) {
                touched.new = Some(row);
            }
        }
    }

    /// Adds a record for each row whose last would otherwise not be as `new` has it. Both engines have run `phase` last.
    pub fn put_present_right(&mut self, old: &Engine, new: &Engine, phase: Phase) {
        for (sink, touched) in std::mem::take(&mut self.touched).into_iter().enumerate() {
            let settings = &self.plan.topology.sinks[sink];
            let keys: Vec<&str> = touched.keys().map(SmolStr::as_str).collect();
            let presents = old.present(sink, &keys).into_iter().zip(new.present(sink, &keys));
            let last_record = |((key, touched), (old, new)): ((SmolStr, Touched), _)| match settings.trigger {
                Trigger::Alert => of_alert(settings, touched, old, new),
                Trigger::Change => of_change(settings, key, touched, old, new),
                Trigger::When | Trigger::Each => of_when(settings, key, touched, old, new),
            };
            let rows = touched.into_iter().zip(presents).filter_map(last_record).collect();
            push(&mut self.missed, sink, phase, rows, Occasion::Correction);
        }
    }

    /// `ever_withdrawn` has the records of `each` sinks that were written and withdrawn. Those that join it now are also
    /// added to `newly_withdrawn`.
    pub fn into_batches(
        self,
        ever_withdrawn: &mut HashMap<(usize, u64), Phase>,
        newly_withdrawn: &mut Vec<Withdrawn>,
    ) -> Vec<SinkBatch> {
        let is_each = |sink: usize| self.plan.topology.sinks[sink].trigger == Trigger::Each;
        let mut withdrawals = Vec::new();
        for SinkBatch { sink, phase, rows, occasion } in self.withdrawn {
            let mut rows = rows.into_vec();
            if is_each(sink) {
                // What an earlier run gave for one that was withdrawn before has never been written.
                rows.retain(|row| ever_withdrawn.insert((sink, row.identity), phase).is_none());
                newly_withdrawn.extend(rows.iter().map(|row| Withdrawn { sink, identity: row.identity, phase }));
            }
            push(&mut withdrawals, sink, phase, rows, occasion);
        }
        let mut batches = Vec::new();
        for SinkBatch { sink, phase, rows, occasion } in self.missed {
            let mut rows = rows.into_vec();
            rows.retain(|row| !is_each(sink) || !ever_withdrawn.contains_key(&(sink, row.identity)));
            push(&mut batches, sink, phase, rows, occasion);
        }
        batches.append(&mut withdrawals);
        batches
    }
}

fn tombstone(key: SmolStr) -> SinkRow {
    SinkRow::new(key, Status::Deleted, Vec::new())
}

fn has_values(row: &SinkRow) -> bool {
    row.fields.iter().any(|field| *field != Value::Null)
}

/// `old` and `new` are the row as each run has left it, as in the two functions below.
fn of_alert(sink: &Sink, touched: Touched, old: Option<SinkRow>, new: Option<SinkRow>) -> Option<SinkRow> {
    // Whether it is firing, and if so with which severity.
    let status = |row: Option<&SinkRow>| {
        let firing = row.filter(|row| row.status == Status::Firing)?;
        Some(firing.fields.last().filter(|_| sink.has_severity).cloned())
    };
    let told = touched.missed.or(old);
    if status(told.as_ref()) == status(new.as_ref()) {
        return None;
    }
    new.or_else(|| Some(SinkRow { status: Status::Resolved, ..touched.new.or(told)? }))
}

fn of_change(
    sink: &Sink,
    key: SmolStr,
    touched: Touched,
    old: Option<SinkRow>,
    new: Option<SinkRow>,
) -> Option<SinkRow> {
    // A row that has died and come back with only nulls has not been written since, so its last record is unknown.
    let old = old.filter(|row| sink.tombstones || has_values(row));
    let told = touched.old.or(old).filter(|row| row.status != Status::Deleted);
    let has_been_written = touched.new.is_some();
    match (told, touched.new.or(new).filter(|row| row.status != Status::Deleted)) {
        (Some(_), None) => sink.tombstones.then(|| tombstone(key)),
        (Some(told), Some(present)) => (told != present).then_some(present),
        // A row is not written for as long as it has had only nulls.
        (None, present) => present.filter(|row| has_been_written || has_values(row)),
    }
}

/// A row that has been written is owed a tombstone, which the new run will not write unless it has written the row too.
fn of_when(sink: &Sink, key: SmolStr, touched: Touched, old: Option<SinkRow>, new: Option<SinkRow>) -> Option<SinkRow> {
    let is_shown = touched.missed.or(old).is_some_and(|row| row.status != Status::Deleted);
    (sink.tombstones && is_shown && new.is_none()).then(|| tombstone(key))
}
