//! The state of one function for each row of its level.
//!
//! A window with a few entries takes several times their size, in its queue's fields and spare room. So once a level
//! has very many rows, the small states are packed: they are kept in their stored form until they are next used.

use crate::checkpoint::{Reader, SectionWriter, put};
use crate::dataflow::prefetch::prefetch;
use crate::dataflow::slots::{Slot, entry};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// With fewer rows nothing is packed, since packing and unpacking cost more than most steps.
const FIRST_LIMIT: usize = 1 << 17;
/// From then on: how many small states may be in use before all are packed again.
const LIVE_SMALL_STATES: usize = 1 << 14;
/// Its length is kept in one byte.
const MAX_PACKED_BYTES: usize = u8::MAX as usize;
const USUAL_PACKED_BYTES: usize = 48;
/// So many neighbouring rows share one buffer.
const BLOCK_ROWS: usize = 128;

/// Where a row's state is: one of these two, an offset in its block with the `PACKED` bit, or else an index in `live`.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Place(u32);

const NO_ROW: Place = Place(u32::MAX);
/// The row exists, and its state is still the default.
const UNUSED: Place = Place(u32::MAX - 1);
const PACKED: u32 = 1 << 31;

impl Default for Place {
    fn default() -> Self {
        NO_ROW
    }
}

impl Place {
    fn offset_in_block(self) -> Option<usize> {
        (self.0 & PACKED != 0 && self != NO_ROW && self != UNUSED).then_some((self.0 ^ PACKED) as usize)
    }
}

pub struct RowStates<S> {
    /// By slot.
    places: Vec<Place>,
    live: Vec<S>,
    /// The slot of each that is live.
    owners: Vec<Slot>,
    /// Packed states, each after its length. One that has been unpacked stays there until its block is full.
    blocks: Vec<Vec<u8>>,
    /// With this many live states, the small ones are packed.
    limit: usize,
}

impl<S> Default for RowStates<S> {
    fn default() -> Self {
        // A state that owns no memory is hardly larger than its stored form.
        let limit = if std::mem::needs_drop::<S>() { FIRST_LIMIT } else { usize::MAX };
        Self { places: Vec::new(), live: Vec::new(), owners: Vec::new(), blocks: Vec::new(), limit }
    }
}

/// With its length.
fn packed_at(block: &[u8], offset: usize) -> &[u8] {
    &block[offset..=offset + usize::from(block[offset])]
}

impl<S: Default + Serialize + DeserializeOwned> RowStates<S> {
    #[inline]
    fn place(&self, slot: Slot) -> Place {
        self.places.get(slot as usize).copied().unwrap_or(NO_ROW)
    }

    /// `None` also if it is packed, or has not been used.
    #[inline]
    pub fn live(&self, slot: Slot) -> Option<&S> {
        self.live.get(self.place(slot).0 as usize)
    }

    /// Asks for the state, in whichever form it has.
    #[inline]
    pub fn prefetch(&self, slot: Slot) {
        match self.live(slot) {
            Some(state) => prefetch(Some(state)),
            None => self.prefetch_block(slot, self.place(slot).offset_in_block()),
        }
    }

    /// From that offset, or else its end.
    #[inline]
    fn prefetch_block(&self, slot: Slot, offset: Option<usize>) {
        if let Some(block) = self.blocks.get(slot as usize / BLOCK_ROWS) {
            let start = offset.unwrap_or(block.len().saturating_sub(1));
            prefetch(block.get(start));
            prefetch(block.get(start + USUAL_PACKED_BYTES));
        }
    }

    /// `None` if there is no such row.
    #[inline]
    pub fn get_mut(&mut self, slot: Slot) -> Option<&mut S> {
        match self.place(slot) {
            Place(index) if (index as usize) < self.live.len() => Some(&mut self.live[index as usize]),
            NO_ROW => None,
            _ => Some(self.bring_to_life(slot)),
        }
    }

    fn packed(&self, slot: Slot) -> Option<&[u8]> {
        let offset = self.place(slot).offset_in_block()?;
        Some(&packed_at(&self.blocks[slot as usize / BLOCK_ROWS], offset)[1..])
    }

    fn unpacked(&self, slot: Slot) -> S {
        self.packed(slot).map_or_else(S::default, |bytes| Reader(bytes).take().expect("it was packed here"))
    }

    /// Leaves it packed, if it is.
    pub fn read(&self, slot: Slot, read: impl FnOnce(&S)) {
        match self.live(slot) {
            Some(state) => read(state),
            None => read(&self.unpacked(slot)),
        }
    }

    #[inline(never)]
    fn bring_to_life(&mut self, slot: Slot) -> &mut S {
        if self.live.len() >= self.limit {
            self.pack_small_states();
        }
        let state = self.unpacked(slot);
        self.places[slot as usize] = Place(self.live.len() as u32);
        self.owners.push(slot);
        self.live.push_mut(state)
    }

    /// Drops the row's state. If the row exists, it begins anew.
    pub fn reset(&mut self, slot: Slot, exists: bool) {
        let before = std::mem::replace(entry(&mut self.places, slot), if exists { UNUSED } else { NO_ROW });
        let index = before.0 as usize;
        if index < self.live.len() {
            self.live.swap_remove(index);
            self.owners.swap_remove(index);
            if let Some(&moved) = self.owners.get(index) {
                self.places[moved as usize] = before;
            }
        }
    }

    fn pack_small_states(&mut self) {
        const ROWS_AHEAD: usize = 8;
        let mut buffer = [0; MAX_PACKED_BYTES];
        let owners = std::mem::take(&mut self.owners);
        let live = std::mem::replace(&mut self.live, Vec::with_capacity(LIVE_SMALL_STATES));
        for (index, (&slot, state)) in owners.iter().zip(live).enumerate() {
            if let Some(&later) = owners.get(index + ROWS_AHEAD) {
                prefetch(self.places.get(later as usize));
                self.prefetch_block(later, None);
            }
            // A large one fails as soon as the buffer is full.
            self.places[slot as usize] = match postcard::to_slice(&state, &mut buffer) {
                Ok(bytes) => self.add_packed(slot, bytes),
                Err(_) => {
                    self.owners.push(slot);
                    self.live.push(state);
                    Place(self.live.len() as u32 - 1)
                }
            };
        }
        // Large states are tried again each time, so the more there are, the more rarely that must be.
        self.limit = 2 * self.live.len() + LIVE_SMALL_STATES;
    }

    fn add_packed(&mut self, slot: Slot, bytes: &[u8]) -> Place {
        let number = slot as usize / BLOCK_ROWS;
        let block = entry(&mut self.blocks, number as Slot);
        if block.capacity() - block.len() <= bytes.len() {
            let places = self.places.chunks_mut(BLOCK_ROWS).nth(number).unwrap_or_default();
            *block = compacted(block, places, 1 + bytes.len());
        }
        let place = Place(PACKED | block.len() as u32);
        block.push(bytes.len() as u8);
        block.extend_from_slice(bytes);
        place
    }

    /// Writes the row's state and then `rest`, if there is such a row.
    pub fn save(&self, slot: Slot, key: &str, rest: &impl Serialize, writer: &mut SectionWriter) {
        match (self.live(slot), self.packed(slot)) {
            (Some(state), _) => writer.put(key, &(state, rest)),
            (_, Some(bytes)) => writer.put_with(key, |out| {
                out.extend_from_slice(bytes);
                put(out, rest);
            }),
            _ if self.place(slot) == UNUSED => writer.put(key, &(S::default(), rest)),
            _ => {}
        }
    }

    #[cfg(test)]
    pub fn check_invariants(&self, check: impl Fn(Slot, Option<&S>)) {
        assert!((0..).zip(&self.owners).all(|(index, &slot)| self.place(slot) == Place(index)));
        for slot in 0..self.places.len() as Slot {
            let unpacked = (self.place(slot) != NO_ROW).then(|| self.unpacked(slot));
            check(slot, self.live(slot).or(unpacked.as_ref()));
        }
    }
}

/// A block with only the states that these places point to, and with room for more.
fn compacted(block: &[u8], places: &mut [Place], more: usize) -> Vec<u8> {
    let used: usize = places.iter().filter_map(|place| Some(packed_at(block, place.offset_in_block()?).len())).sum();
    let mut new = Vec::with_capacity(used + used / 8 + 4 * more);
    for place in places {
        if let Some(offset) = place.offset_in_block() {
            *place = Place(PACKED | new.len() as u32);
            new.extend_from_slice(packed_at(block, offset));
        }
    }
    new
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkpoint::Sections;
    use crate::plan::Fingerprint;
    use std::collections::BTreeMap;

    #[test]
    fn packing_changes_no_state() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut states = RowStates::<Vec<u64>>::default();
        let mut model: BTreeMap<Slot, Vec<u64>> = BTreeMap::new();
        for turn in 0..60_000 {
            // Some rows are far busier than others, and grow too large to be packed.
            let slot = random.u32(..1000) >> random.u32(..8);
            match random.u8(..200) {
                0..20 if !model.contains_key(&slot) => {
                    states.reset(slot, true);
                    model.insert(slot, Vec::new());
                }
                20 => {
                    states.reset(slot, false);
                    model.remove(&slot);
                }
                21..24 => states.limit = 0,
                _ => {
                    assert_eq!(states.get_mut(slot), model.get_mut(&slot));
                    [states.get_mut(slot), model.get_mut(&slot)]
                        .into_iter()
                        .flatten()
                        .for_each(|state| state.push(turn));
                }
            }
        }
        assert!(model.keys().filter(|&&slot| states.packed(slot).is_some()).count() > 200);
        assert!(states.live.iter().any(|state| state.len() > 100));
        states.check_invariants(|slot, state| assert_eq!(state, model.get(&slot)));

        let mut writer = SectionWriter::new(Fingerprint::NONE, 1);
        (0..1000).for_each(|slot| states.save(slot, "", &slot, &mut writer));
        let sections: Vec<_> = writer.finish().collect();
        let mut saved = BTreeMap::new();
        let note = |_, (state, slot): (Vec<u64>, Slot)| Ok(_ = saved.insert(slot, state));
        Sections::of(&sections).each(Fingerprint::NONE, note).unwrap();
        assert_eq!(saved, model);
    }
}
