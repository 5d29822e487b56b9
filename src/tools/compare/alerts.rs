//! Sets the alerts of two runs side by side.

use inphase_core::data::{Nanos, Phase, PhaseLength};
use inphase_core::dataflow::{SinkBatch, Status};
use smol_str::SmolStr;
use std::collections::BTreeMap;

/// From the phase that fired an alert to the one that resolved it.
#[derive(Clone, Copy)]
struct Episode {
    fired: Phase,
    resolved: Option<Phase>,
}

/// By sink and key, in order of time.
#[derive(Default)]
pub struct Alerts(BTreeMap<(usize, SmolStr), Vec<Episode>>);

#[derive(Debug, Default, PartialEq)]
pub struct Shift {
    pub gained: usize,
    pub lost: usize,
    /// Alerts of the other run that this one covers, together with an earlier one, by a single alert.
    pub merged: usize,
    /// For each alert that both runs have and this one knows of later: by how many nanoseconds. Sorted.
    pub delays: Vec<Nanos>,
}

impl Alerts {
    pub fn add(&mut self, batch: &SinkBatch) {
        for row in batch.rows.read().iter().filter(|row| matches!(row.status, Status::Firing | Status::Resolved)) {
            let episodes = self.0.entry((batch.sink, row.key.clone())).or_default();
            match episodes.last_mut() {
                Some(last) if row.status == Status::Resolved => last.resolved = Some(batch.phase),
                // It has only changed its severity.
                Some(Episode { resolved: None, .. }) => {}
                _ => episodes.push(Episode { fired: batch.phase, resolved: None }),
            }
        }
    }

    pub fn count(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    /// How many fired here beyond those that `other`, of the same phase length, fired in the same phase.
    pub fn beyond(&self, other: &Alerts) -> usize {
        let shared = |(row, episodes): (_, &Vec<Episode>)| {
            let fired_here =
                |theirs: &&Episode| episodes.binary_search_by_key(&theirs.fired, |episode| episode.fired).is_ok();
            other.0.get(row).into_iter().flatten().filter(fired_here).count()
        };
        self.count() - self.0.iter().map(shared).sum::<usize>()
    }

    /// Two alerts of one row are the same if their times overlap. Each is known when its first phase ends.
    pub fn against(&self, length: PhaseLength, base: &Alerts, base_length: PhaseLength) -> Shift {
        let span = |episode: &Episode, length: PhaseLength| {
            length.start(episode.fired)..episode.resolved.map_or(Nanos::MAX, |phase| length.start(phase + 1))
        };
        let mut shift = Shift::default();
        let mut covered = 0;
        for (row, episodes) in &self.0 {
            let mut theirs = base.0.get(row).into_iter().flatten().map(|episode| span(episode, base_length)).peekable();
            let mut covered_to = Nanos::MIN;
            for ours in episodes.iter().map(|episode| span(episode, length)) {
                while theirs.next_if(|theirs| theirs.end <= ours.start).is_some() {}
                let overlapping: Vec<_> =
                    std::iter::from_fn(|| theirs.next_if(|theirs| theirs.start < ours.end)).collect();
                if let (Some(first), Some(last)) = (overlapping.first(), overlapping.last()) {
                    shift.delays.extend(
                        Some(ours.start - first.start + length.0 - base_length.0).filter(|&delay| delay > Nanos::ZERO),
                    );
                    shift.merged = shift.merged + overlapping.len() - 1;
                    covered += overlapping.len();
                    covered_to = last.end;
                } else if covered_to <= ours.start {
                    shift.gained += 1;
                }
            }
        }
        shift.delays.sort_unstable();
        Shift { lost: base.count() - covered, ..shift }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn alerts(episodes: &[(i64, i64)]) -> Alerts {
        let episodes =
            episodes.iter().map(|&(fired, resolved)| Episode { fired: Phase(fired), resolved: Some(Phase(resolved)) });
        Alerts([((0, SmolStr::default()), episodes.collect())].into())
    }

    #[test]
    fn a_longer_phase_loses_merges_delays_and_gains() {
        let fine = alerts(&[(2, 4), (13, 22), (24, 31), (49, 55)]);
        let coarse = alerts(&[(1, 3), (4, 5), (8, 9)]);
        assert_eq!(
            coarse.against(PhaseLength(Nanos(10)), &fine, PhaseLength(Nanos(1))),
            Shift { gained: 1, lost: 1, merged: 1, delays: vec![Nanos(6)] }
        );
    }

    #[test]
    fn a_second_firing_in_one_phase_is_beyond() {
        assert_eq!(alerts(&[(1, 1), (1, 3), (5, 5)]).beyond(&alerts(&[(1, 3)])), 2);
    }
}
