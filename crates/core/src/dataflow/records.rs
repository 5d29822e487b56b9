//! A source's records of one phase, as a message to the columns that take records.

use super::column::Input;
use super::slots::Slot;
use crate::data::{Array, Nanos, Phase};
use foldhash::HashMap;
use smol_str::SmolStr;

/// If its input port keeps order, they are in order of time, topic, partition and offset.
/// If not, they have no times or identities, are in any order, and leave out those of keys that were deleted.
#[derive(Debug, Clone, Default)]
pub struct Records {
    pub slots: Vec<Slot>,
    pub fields: Vec<Array>,
    pub times: Vec<Nanos>,
    /// Each tells its record from all others of the source.
    pub identities: Vec<u64>,
    /// By record: the phase that its time is in. It is empty if none is from before this phase.
    pub own_phases: Vec<Phase>,
    /// By record. It is empty if all are `Current`.
    pub fates: Vec<Fate>,
    /// The keys that were deleted later in the phase. Their rows may be gone.
    pub deleted_keys: HashMap<Slot, SmolStr>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Current,
    /// It is late, and older than a record that its key had in an earlier phase.
    Outdated,
    /// Its key was deleted in its phase, so it enters no window.
    KeyDeleted,
}

impl Records {
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub fn fate(&self, index: usize) -> Fate {
        self.fates.get(index).copied().unwrap_or(Fate::Current)
    }

    /// `rows` is the `Rows` column of the source's level.
    #[inline]
    pub fn key<'a>(&'a self, index: usize, rows: Input<'a>) -> &'a str {
        let slot = self.slots[index];
        rows.key(slot).or_else(|| self.deleted_keys.get(&slot).map(SmolStr::as_str)).unwrap_or_default()
    }
}

/// Visits the records of several sources in order of time, each as its place in `all` and its index there.
/// Records of one time go by that place.
#[inline]
pub fn in_order(all: &[&Records], mut visit: impl FnMut(usize, usize)) {
    if let [only] = all {
        return (0..only.len()).for_each(|index| visit(0, index));
    }
    let mut next = vec![0; all.len()];
    loop {
        let heads = all.iter().zip(&next).enumerate();
        let earliest = heads.filter_map(|(place, (records, &index))| Some((*records.times.get(index)?, place))).min();
        let Some((_, place)) = earliest else { return };
        visit(place, next[place]);
        next[place] += 1;
    }
}
