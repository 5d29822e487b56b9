//! What a sliding window holds, each with the phase that it belongs to.

use crate::data::Phase;
use crate::dataflow::operators::Wake;
use crate::dataflow::prefetch::prefetch;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::collections::VecDeque;

/// Adds an entry to a queue that is in order of phase. Only a late record's goes anywhere but to the back.
#[inline]
pub fn insert_in_order<T>(entries: &mut VecDeque<(Phase, T)>, phase: Phase, value: T) {
    if entries.back().is_none_or(|newest| newest.0 <= phase) {
        entries.push_back((phase, value));
    } else {
        entries.insert(entries.partition_point(|entry| entry.0 <= phase), (phase, value));
    }
}

/// It is stored as its entries alone.
pub struct PhaseQueue<T> {
    /// Oldest first.
    entries: VecDeque<(Phase, T)>,
    /// The first entry's phase, if there is one. Every step asks for it, and the entry would be a cache miss.
    oldest: Phase,
}

impl<T> Default for PhaseQueue<T> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), oldest: Phase(0) }
    }
}

impl<T> PhaseQueue<T> {
    /// No entry may be of a later phase.
    #[inline]
    pub fn push(&mut self, phase: Phase, value: T) {
        if self.entries.is_empty() {
            self.oldest = phase;
        }
        self.entries.push_back((phase, value));
    }

    /// Whether at least `count` entries are of this phase, which no entry is later than.
    #[inline]
    pub fn has_in(&self, phase: Phase, count: usize) -> bool {
        let has = |count: usize| self.entries.len() >= count && self.entries[self.entries.len() - count].0 == phase;
        // The newest entry has been prefetched, and mostly says no.
        has(1) && has(count)
    }

    /// For a queue with one entry for each phase: that entry, which is added if need be.
    #[inline]
    pub fn entry(&mut self, phase: Phase) -> &mut T
    where
        T: Default,
    {
        let mut place = self.entries.len().wrapping_sub(1);
        if self.entries.back().is_none_or(|newest| newest.0 != phase) {
            let is_newest = self.entries.back().is_none_or(|newest| newest.0 < phase);
            place = if is_newest { self.entries.len() } else { self.entries.partition_point(|entry| entry.0 < phase) };
            if self.entries.get(place).is_none_or(|found| found.0 != phase) {
                self.oldest = if place == 0 { phase } else { self.oldest };
                self.entries.insert(place, (phase, T::default()));
            }
        }
        &mut self.entries[place].1
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|(_, value)| value)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.iter_mut().map(|(_, value)| value)
    }

    /// The phase in which the oldest entry leaves a window of `n` phases.
    #[inline]
    fn next_expiry(&self, n: i64) -> Wake {
        (!self.entries.is_empty()).then(|| self.oldest + n)
    }

    /// Drops what is no longer among the last `n` phases, and tells when more will go.
    #[inline]
    pub fn expire(&mut self, phase: Phase, n: i64, mut dropped: impl FnMut(T)) -> Wake {
        while self.next_expiry(n).is_some_and(|expiry| expiry <= phase)
            && let Some((_, value)) = self.entries.pop_front()
        {
            dropped(value);
            self.oldest = self.entries.front().map_or(phase, |first| first.0);
        }
        self.next_expiry(n)
    }

    #[inline]
    pub fn prefetch_newest(&self) {
        prefetch(self.entries.back());
    }

    #[inline]
    pub fn prefetch_expired(&self, phase: Phase, n: i64) {
        if self.next_expiry(n).is_some_and(|expiry| expiry <= phase) {
            prefetch(self.entries.front());
        }
    }
}

impl<T: Serialize> Serialize for PhaseQueue<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.entries.serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for PhaseQueue<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entries = VecDeque::<(Phase, T)>::deserialize(deserializer)?;
        Ok(Self { oldest: entries.front().map_or(Phase(0), |first| first.0), entries })
    }
}
