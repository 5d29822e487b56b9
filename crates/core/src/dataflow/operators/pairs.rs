//! A sink that writes a record for each pair of two sources' records that have one key and are near in time.

use super::each_writer::{EachWriter, PART_LEN};
use super::key_order::KeyOrder;
use super::pair_matches::{PairMatches, PairState, Probe};
use super::waiting::Waiting;
use super::{Operator, Saved};
use crate::checkpoint::{Corrupt, SectionWriter};
use crate::data::{Nanos, Phase};
use crate::dataflow::column::{Column, Input};
use crate::dataflow::records::{Fate, Records, in_order};
use crate::dataflow::slots::{Slot, entry};
use crate::dataflow::timers::Timers;
use crate::lang::topology::Topology;
use std::sync::Arc;

pub struct Pairs {
    writer: EachWriter,
    /// Deferred output shares it. It is copied only if another phase runs before that has been written.
    state: Arc<PairState>,
    /// For how many phases after its own a record waits.
    kept_for: i64,
    expiry: Timers,
    key_order: KeyOrder,
}

impl Pairs {
    pub fn new(writer: EachWriter, topology: &Topology, sources: [usize; 2], within: Nanos) -> Self {
        let inputs = writer.condition.inputs.iter().chain(&writer.fields.inputs);
        Self {
            state: Arc::new(PairState::new(topology, sources, within, inputs)),
            writer,
            kept_for: topology.phase.count(within),
            expiry: Timers::default(),
            key_order: KeyOrder::default(),
        }
    }

    fn follow_rows(&mut self, inputs: &[Input<'_>]) {
        let state = Arc::make_mut(&mut self.state);
        for slot in inputs[0].changed.iter() {
            *entry(&mut state.waiting, slot) = Default::default();
            self.expiry.set(slot, None);
        }
        state.follow_lookups(inputs);
    }

    /// Drops the row's records that have waited long enough, and sets its timer for the next.
    fn expire(&mut self, slot: Slot, phase: Phase) {
        let PairState { waiting, formats, .. } = Arc::make_mut(&mut self.state);
        let sides = &mut waiting[slot as usize];
        for (side, format) in sides.iter_mut().zip(formats) {
            side.drop_before(phase - self.kept_for, format.len());
        }
        let oldest = sides.iter().filter_map(Waiting::oldest_phase).min();
        self.expiry.set(slot, oldest.map(|oldest| oldest + self.kept_for + 1));
        if oldest.is_none() {
            *sides = Default::default();
        }
    }

    /// Keeps the phase's records, and returns where the partners of each are.
    fn take_records(&mut self, phase: Phase, inputs: &[Input<'_>]) -> Vec<Probe> {
        let none = Records::default();
        let records_of = |side: usize| inputs[self.writer.fields.sources[side].1].records;
        let both = [0, 1].map(|side| records_of(side).map_or(&none, Arc::as_ref));
        let state = Arc::make_mut(&mut self.state);
        let mut probes = Vec::new();
        in_order(&both, |side, index| {
            let records = both[side];
            if records.fate(index) == Fate::KeyDeleted {
                return;
            }
            let slot = records.slots[index];
            let sides = &mut state.waiting[slot as usize];
            let place = sides[side].keep(records, index, phase);
            if self.expiry.due(slot).is_none() {
                self.expiry.set(slot, Some(phase + self.kept_for + 1));
            }
            let partners = sides[1 - side].places_from(records.times[index].saturating_sub(state.within));
            for first in partners.clone().step_by(PART_LEN) {
                probes.push(Probe { slot, side, place, partners: first..partners.end.min(first + PART_LEN) });
            }
        });
        probes
    }
}

impl Operator for Pairs {
    fn run(&mut self, phase: Phase, inputs: &[Input<'_>], out: &mut Column) {
        self.follow_rows(inputs);
        let mut due = Vec::new();
        self.expiry.fire(phase, |slot| due.push(slot));
        for slot in due {
            self.expire(slot, phase);
        }

        let probes = self.take_records(phase, inputs);
        if self.writer.is_writing(phase) {
            out.tally.computed = probes.iter().map(|probe| probe.partners.len() as u64).sum();
            let key = |probe: &Probe| inputs[0].key(probe.slot).unwrap_or_default();
            let probes = self.key_order.sorted(&probes, |probe| probe.slot, key);
            let matches = PairMatches::new(self.state.clone(), self.writer.condition.clone(), probes);
            self.writer.write(phase, matches, inputs, out);
        }
    }

    fn next_wake(&self) -> Option<Phase> {
        self.expiry.next()
    }

    fn save(&self, rows: Input<'_>, _: Input<'_>, writer: &mut SectionWriter) {
        for (slot, key) in rows.keys().filter(|(slot, _)| self.expiry.due(*slot).is_some()) {
            writer.put(key, &self.state.waiting[slot as usize]);
        }
    }

    fn restore(
        &mut self,
        phase: Phase,
        inputs: &[Input<'_>],
        saved: &Saved<'_>,
        _: &mut Column,
    ) -> Result<(), Corrupt> {
        self.follow_rows(inputs);
        let mut is_sound = true;
        saved.each(|slot, sides: [Waiting; 2]| {
            is_sound &= sides.iter().zip(&self.state.formats).all(|(side, format)| side.is_sound(phase, format.len()));
            if is_sound {
                Arc::make_mut(&mut self.state).waiting[slot as usize] = sides;
                self.expire(slot, phase);
            }
        })?;
        if is_sound { Ok(()) } else { Err(Corrupt::new("waiting records that do not fit their sources")) }
    }

    #[cfg(test)]
    fn check_invariants(&self) {
        self.expiry.check_invariants();
        for (slot, sides) in (0..).zip(&self.state.waiting) {
            assert_eq!(self.expiry.due(slot).is_some(), sides.iter().any(|side| side.oldest_phase().is_some()));
            for side in sides {
                side.check_invariants();
            }
        }
    }
}
