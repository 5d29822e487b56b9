//! Decides which rows a sink writes in a phase.

use super::sink_state::SavedRow;
use super::takeover::{SinkState, Takeover};
use super::{Operator, Origin, Saved, SinkBatch, SinkRow, Status};
use crate::checkpoint::{Corrupt, SectionWriter};
use crate::data::{Cell, Phase, Text, Truth, Value};
use crate::dataflow::column::{Column, Input};
use crate::dataflow::slots::{Slot, SlotSet};
use crate::lang::topology::{Sink, Trigger};
use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;

pub struct SinkOperator {
    sink: usize,
    trigger: Trigger,
    tombstones: bool,
    emit_from: Phase,
    /// The rows whose death must be written, with what to write: alerts that are firing, with their fields as
    /// they now are, and rows that are owed a tombstone.
    retractions: HashMap<Slot, SinkRow>,
    fired_at: HashMap<Slot, Phase>,
    has_severity: bool,
    /// Of the alerts that are firing: the severity that was last written, unless it was null.
    severities: HashMap<Slot, SmolStr>,
    /// For `when`: the rows of which it is true.
    holding: HashSet<Slot>,
    /// After an edit or a repair, and until the next phase: the rows to write as if the sink were new.
    renewed: HashSet<Slot>,
    /// For those of them that have been written: their fields then. They are written again only if those differ.
    told: HashMap<Slot, Vec<Value>>,
    /// After an edit, and until the next phase: the keys of rows that the edit removed while they were owed a retraction.
    orphans: Vec<SmolStr>,
    /// After an edit, and until it has run the phases that its predecessor wrote.
    takeover: Option<Takeover>,
    last_phase: Option<Phase>,
    dirty: SlotSet,
}

impl SinkOperator {
    pub fn new(sink: usize, settings: &Sink, emit_from: Phase) -> Self {
        let (retractions, fired_at, holding, renewed, orphans, dirty) = Default::default();
        Self {
            sink,
            trigger: settings.trigger,
            tombstones: settings.tombstones,
            emit_from,
            retractions,
            fired_at,
            has_severity: settings.has_severity,
            severities: HashMap::default(),
            holding,
            renewed,
            told: HashMap::default(),
            orphans,
            takeover: None,
            last_phase: None,
            dirty,
        }
    }

    fn row(&self, key: &str, status: Status, slot: Slot, inputs: &[Input<'_>]) -> SinkRow {
        let fields = &inputs[if self.trigger == Trigger::Change { 1 } else { 2 }..];
        let fields = if status == Status::Deleted { &[] } else { fields };
        let mut fields: Vec<_> = fields.iter().map(|field| field.cells.value(slot as usize)).collect();
        if let Some(severity) = fields.last_mut().filter(|_| self.has_severity) {
            *severity = self.severities.get(&slot).cloned().to_value();
        }
        SinkRow::new(key.into(), status, fields)
    }

    /// For an alert that is firing. Returns whether it has a severity other than the last.
    fn follow_severity(&mut self, slot: Slot, inputs: &[Input<'_>]) -> bool {
        let severity = inputs.last().filter(|_| self.has_severity).and_then(|severity| severity.get::<Text>(slot));
        severity.is_some_and(|severity| self.severities.insert(slot, severity.clone()) != Some(severity))
    }

    fn note_retraction(&mut self, key: &str, slot: Slot, inputs: &[Input<'_>]) {
        self.retractions.insert(slot, self.retraction(key, slot, inputs));
    }

    /// In a restore, for a row whose readers have been told of it. Without a slot, the row is gone.
    fn owe_retraction(&mut self, key: &str, slot: Option<Slot>, fired_at: Phase, inputs: &[Input<'_>]) {
        let Some(slot) = slot else { return self.orphans.push(key.into()) };
        self.note_retraction(key, slot, inputs);
        if self.trigger == Trigger::Alert {
            self.fired_at.insert(slot, fired_at);
        }
    }

    /// `phase` is the last that has run.
    fn load_row(&mut self, (key, row): (SmolStr, SavedRow), slot: Option<Slot>, phase: Phase, inputs: &[Input<'_>]) {
        let has_retractions = self.tombstones || self.trigger == Trigger::Alert;
        match row {
            SavedRow::Renewal => self.renewed.extend(slot),
            SavedRow::Told(fields) => self.told.extend(slot.map(|slot| (slot, fields))),
            SavedRow::Severity(severity) if self.has_severity => self.severities.extend(slot.zip(Some(severity))),
            SavedRow::Retraction if has_retractions => self.owe_retraction(&key, slot, phase, inputs),
            SavedRow::Resolution(fired_at) if has_retractions => self.owe_retraction(&key, slot, fired_at, inputs),
            _ => {}
        }
    }

    /// If it is due by the phase `next`: goes on from what the predecessor told, and looks at every row again.
    fn take_over_by(&mut self, next: Phase, inputs: &[Input<'_>]) {
        let Some(Takeover { inherited, .. }) = self.takeover.take_if(|takeover| takeover.at <= next) else { return };
        self.retractions.clear();
        self.fired_at.clear();
        self.severities.clear();
        let slots: HashMap<&str, Slot> = inputs[0].keys().map(|(slot, key)| (key, slot)).collect();
        self.renewed.extend(slots.values());
        for row in inherited {
            let slot = slots.get(row.0.as_str()).copied();
            self.load_row(row, slot, next - 1, inputs);
        }
    }

    fn retraction(&self, key: &str, slot: Slot, inputs: &[Input<'_>]) -> SinkRow {
        self.row(key, if self.trigger == Trigger::Alert { Status::Resolved } else { Status::Deleted }, slot, inputs)
    }

    /// What to write of a row that exists. In the first phase that writes, nothing has been written before.
    fn status(&mut self, key: &str, slot: Slot, inputs: &[Input<'_>], is_first: bool) -> Option<Status> {
        match self.trigger {
            Trigger::Change if !is_first && let Some(told) = self.told.get(&slot) => {
                (self.row(key, Status::Current, slot, inputs).fields != *told).then_some(Status::Current)
            }
            Trigger::Change if is_first || self.renewed.contains(&slot) => {
                let is_shown = |field: &Input<'_>| {
                    field.cells.value(slot as usize) != Value::Null || (!is_first && field.changed.contains(slot))
                };
                inputs[1..].iter().any(is_shown).then_some(Status::Current)
            }
            Trigger::Change => inputs[1..].iter().any(|field| field.changed.contains(slot)).then_some(Status::Current),
            Trigger::Each => unreachable!("it has an operator of its own"),
            Trigger::When if inputs[1].get::<Truth>(slot).is_true() => {
                self.holding.insert(slot);
                Some(Status::Current)
            }
            Trigger::When => {
                self.holding.remove(&slot);
                None
            }
            Trigger::Alert => {
                let was_firing = self.retractions.contains_key(&slot);
                let condition: Truth = inputs[1].get(slot);
                if condition.is_true() || (was_firing && condition == Truth::Null) {
                    let has_new_severity = self.follow_severity(slot, inputs);
                    self.note_retraction(key, slot, inputs);
                    if is_first || !was_firing {
                        self.fired_at.extend(self.last_phase.map(|phase| (slot, phase)));
                    }
                    (is_first || !was_firing || has_new_severity).then_some(Status::Firing)
                } else {
                    if was_firing {
                        self.fired_at.remove(&slot);
                    }
                    (was_firing && self.retractions.remove(&slot).is_some() && !is_first).then_some(Status::Resolved)
                }
            }
        }
    }
}

impl Operator for SinkOperator {
    fn run(&mut self, phase: Phase, inputs: &[Input<'_>], out: &mut Column) {
        let rows = inputs[0];
        // A gap in the records may have passed the phase before the takeover by, or the first that writes.
        self.take_over_by(phase, inputs);
        let is_first = phase == self.emit_from
            || (phase > self.emit_from && self.last_phase.is_some_and(|last| last < self.emit_from));
        let is_writing = phase >= self.emit_from;
        self.last_phase = Some(phase);
        let mut dirty = std::mem::take(&mut self.dirty);
        dirty.unite(inputs.iter().map(|input| input.changed));
        if is_first {
            rows.keys().for_each(|(slot, _)| dirty.insert(slot));
        } else if is_writing {
            self.holding.iter().for_each(|&slot| dirty.insert(slot));
        }
        self.renewed.iter().for_each(|&slot| dirty.insert(slot));
        let orphans = std::mem::take(&mut self.orphans).into_iter().filter(|_| is_writing && !is_first);
        let mut written: Vec<_> = orphans.map(|key| self.retraction(&key, Slot::NULL, inputs)).collect();
        for slot in dirty.iter() {
            let Some(key) = rows.key(slot) else {
                self.holding.remove(&slot);
                self.fired_at.remove(&slot);
                self.severities.remove(&slot);
                written.extend(self.retractions.remove(&slot).filter(|_| is_writing && !is_first));
                continue;
            };
            if let Some(status) = self.status(key, slot, inputs, is_first).filter(|_| is_writing) {
                written.push(self.row(key, status, slot, inputs));
                if self.tombstones && !self.retractions.contains_key(&slot) {
                    self.note_retraction(key, slot, inputs);
                }
            }
            if self.has_severity && !self.retractions.contains_key(&slot) {
                self.severities.remove(&slot);
            }
        }
        out.tally.computed = dirty.len() as u64;
        dirty.clear();
        self.dirty = dirty;
        self.renewed = HashSet::default();
        self.told = HashMap::default();
        // Stable, since an orphan's key may be back already.
        written.sort_by(|a, b| a.key.cmp(&b.key));
        // A correction of its predecessor's phases would compare with records that were never written.
        if !written.is_empty() && self.takeover.is_none() {
            out.written.push(SinkBatch::new(self.sink, phase, written));
        }
        self.take_over_by(phase + 1, inputs);
    }

    fn next_wake(&self) -> Option<Phase> {
        let next = self.last_phase? + 1;
        if !self.renewed.is_empty() || !self.orphans.is_empty() {
            return Some(next);
        }
        let writes_at = (next <= self.emit_from || !self.holding.is_empty()).then_some(next.max(self.emit_from));
        let takes_over_after = self.takeover.as_ref().map(|takeover| next.max(takeover.at - 1));
        writes_at.into_iter().chain(takes_over_after).min()
    }

    fn alerts(&self) -> Option<(usize, &HashMap<Slot, Phase>)> {
        Some((self.sink, &self.fired_at))
    }

    fn present(&self, key: &str, slot: Slot, inputs: &[Input<'_>]) -> Option<SinkRow> {
        let is_owed_a_retraction = self.retractions.contains_key(&slot);
        let status = match self.trigger {
            Trigger::Alert if is_owed_a_retraction => Status::Firing,
            Trigger::Alert => Status::Resolved,
            _ if self.tombstones && !is_owed_a_retraction => return None,
            _ => Status::Current,
        };
        Some(self.row(key, status, slot, inputs))
    }

    fn told(&self, inputs: &[Input<'_>]) -> Vec<SinkRow> {
        if self.trigger == Trigger::Alert {
            let orphans = self.orphans.iter().map(|key| self.retraction(key, Slot::NULL, inputs));
            return self.retractions.values().cloned().chain(orphans).collect();
        }
        let told = |(slot, key): (Slot, &str)| {
            let row = self.row(key, Status::Current, slot, inputs);
            match self.told.get(&slot) {
                Some(fields) => Some(SinkRow { fields: fields.clone(), ..row }),
                None => (!self.renewed.contains(&slot)).then_some(row),
            }
        };
        inputs[0].keys().filter_map(told).collect()
    }

    fn save(&self, rows: Input<'_>, _: Input<'_>, writer: &mut SectionWriter) {
        for (slot, row) in &self.retractions {
            // Before the retraction, which is restored with it.
            if let Some(severity) = self.severities.get(slot) {
                writer.put(&row.key, &SavedRow::Severity(severity.clone()));
            }
            writer.put(
                &row.key,
                &self.fired_at.get(slot).map_or(SavedRow::Retraction, |&phase| SavedRow::Resolution(phase)),
            );
        }
        self.orphans.iter().for_each(|key| writer.put(key, &SavedRow::Retraction));
        self.renewed.iter().filter_map(|&slot| rows.key(slot)).for_each(|key| writer.put(key, &SavedRow::Renewal));
        for (key, fields) in self.told.iter().filter_map(|(&slot, fields)| Some((rows.key(slot)?, fields))) {
            writer.put(key, &SavedRow::Told(fields.clone()));
        }
        if let Some(takeover) = &self.takeover {
            takeover.save(writer);
        }
    }

    fn restore(
        &mut self,
        phase: Phase,
        inputs: &[Input<'_>],
        saved: &Saved<'_>,
        _: &mut Column,
    ) -> Result<(), Corrupt> {
        self.last_phase = Some(phase);
        if self.trigger == Trigger::When {
            self.holding.extend(inputs[1].changed.iter().filter(|&slot| inputs[1].get::<Truth>(slot).is_true()));
        }
        let repair = if let Origin::Diverged(repair) = saved.origin { repair.sinks.get(&self.sink) } else { None };
        // To look at an alert again writes nothing unless its condition is no longer as it was.
        if repair.is_some() || (saved.origin.is_other_layout() && self.trigger == Trigger::Alert) {
            self.renewed.extend(inputs[0].changed.iter());
        }
        let SinkState { own, takeover } = SinkState::read(saved.sections, saved.column.fingerprint)?;
        for row in own.into_iter().filter(|(key, _)| !repair.is_some_and(|alerts| alerts.contains_key(key))) {
            let slot = saved.slot(&row.0);
            self.load_row(row, slot, phase, inputs);
        }
        self.takeover = takeover;
        self.take_over_by(phase + 1, inputs);
        for (key, _) in repair.into_iter().flatten().filter(|(_, is_firing)| **is_firing) {
            self.owe_retraction(key, saved.slot(key), phase, inputs);
        }
        Ok(())
    }

    #[cfg(test)]
    fn check_invariants(&self) {
        assert!(self.dirty.is_empty());
        assert!(self.fired_at.keys().all(|slot| self.retractions.contains_key(slot)), "an alert that cannot resolve");
        assert!(self.trigger != Trigger::Alert || self.fired_at.len() == self.retractions.len());
    }
}
