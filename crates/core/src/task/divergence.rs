//! Notices a journal that gives other output when it is replayed than when it was written.
//!
//! That takes a release or a host that computes some value differently. The restored state then disagrees with what
//! readers were told, and only changes are written, so it would never be put right by itself.

use super::Task;
use crate::checkpoint::{Corrupt, OutputDigest, Sections};
use crate::dataflow::{Origin, Repair};
use std::collections::BTreeMap;

/// Adds what differs in one journal entry. Entries must come in order.
pub fn compare(stored: OutputDigest, replayed: OutputDigest, repair: &mut Repair) {
    repair.shuffle_edges.extend(differing(&stored.shuffle_edges, &replayed.shuffle_edges));
    for sink in differing(&stored.sinks, &replayed.sinks) {
        repair.sinks.entry(sink).or_default();
    }
    for (sink, alerts) in &mut repair.sinks {
        // Up to an alert's first change in either run, the two agreed on it.
        for (key, is_firing) in replayed.alerts.get(sink).into_iter().flatten() {
            alerts.entry(key.clone()).or_insert(!is_firing);
        }
        alerts.extend(stored.alerts.get(sink).into_iter().flatten().cloned());
    }
}

fn differing(one: &BTreeMap<usize, u64>, other: &BTreeMap<usize, u64>) -> Vec<usize> {
    one.keys().chain(other.keys()).filter(|number| one.get(number) != other.get(number)).copied().collect()
}

impl Task {
    /// Has each of these outputs write its present in the next phase.
    pub(super) fn repair(&mut self, repair: &Repair) -> Result<(), Corrupt> {
        for stage in self.stages.iter_mut() {
            let sections = stage.save();
            stage.load(Sections::of(&sections), Vec::new(), &self.sources.inputs.timeline, Origin::Diverged(repair))?;
        }
        Ok(())
    }
}
