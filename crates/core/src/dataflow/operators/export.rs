//! Sends a later stage the rows that were born, died or changed.

use super::{Operator, Origin, Saved};
use crate::checkpoint::{Corrupt, SectionWriter};
use crate::data::{Array, Cell, Phase, Text, each_type};
use crate::dataflow::column::{Column, Input};
use crate::dataflow::slots::{SlotSet, entry};
use smol_str::SmolStr;

/// What one shuffle edge carries in one phase.
#[derive(Debug, Clone)]
pub struct Exported {
    pub edge: usize,
    pub phase: Phase,
    /// Each with whether its row has died.
    pub keys: Vec<(SmolStr, bool)>,
    pub fields: Vec<Array>,
}

pub struct Export {
    edge: usize,
    /// By slot. A row's key is gone from `Rows` by the time that its death is seen.
    keys: Vec<Text>,
    dirty: SlotSet,
    /// After a repair: the phase in which to send every row again.
    resends_in: Option<Phase>,
}

impl Export {
    pub fn new(edge: usize) -> Self {
        Self { edge, keys: Vec::new(), dirty: SlotSet::default(), resends_in: None }
    }
}

impl Operator for Export {
    fn run(&mut self, phase: Phase, inputs: &[Input<'_>], out: &mut Column) {
        self.dirty.unite(inputs.iter().map(|input| input.changed));
        if self.resends_in.take().is_some() {
            self.dirty.extend(&inputs[0].known_slots());
        }
        let mut slots = Vec::new();
        let mut keys = Vec::new();
        for slot in self.dirty.iter() {
            let now: Text = inputs[0].get(slot);
            let before = std::mem::replace(entry(&mut self.keys, slot), now.clone());
            let has_died = now.is_none();
            if let Some(key) = now.or(before) {
                keys.push((key, has_died));
                slots.push(slot);
            }
        }
        self.dirty.clear();
        let field = |input: &Input<'_>| {
            let mut values = Array::default();
            each_type!(input.cells, T => *T::vec(&mut values) = slots.iter().map(|&slot| input.get(slot)).collect());
            values
        };
        out.tally.computed = slots.len() as u64;
        let fields = inputs[1..].iter().map(field).collect();
        out.exported = (!keys.is_empty()).then_some(Exported { edge: self.edge, phase, keys, fields });
    }

    fn next_wake(&self) -> Option<Phase> {
        self.resends_in
    }

    fn save(&self, _: Input<'_>, _: Input<'_>, writer: &mut SectionWriter) {
        if let Some(phase) = self.resends_in {
            writer.put("", &phase);
        }
    }

    fn restore(
        &mut self,
        phase: Phase,
        inputs: &[Input<'_>],
        saved: &Saved<'_>,
        out: &mut Column,
    ) -> Result<(), Corrupt> {
        self.run(phase, inputs, out);
        if matches!(saved.origin, Origin::Diverged(repair) if repair.shuffle_edges.contains(&self.edge)) {
            self.resends_in = Some(phase + 1);
        }
        saved.each_by_key(|_, _, phase| self.resends_in = Some(phase))
    }
}
