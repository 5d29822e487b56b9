//! Sets of rows that cost what their members cost, whether they hold ten of a million or all of them.

/// A row's place in every column of its level.
pub type Slot = u32;

pub const WORD: usize = 64;

#[derive(Debug, Clone, Default)]
pub struct SlotSet {
    words: Vec<u64>,
    /// The indices of the words that are not zero.
    used: Vec<u32>,
}

pub static NO_SLOTS: SlotSet = SlotSet { words: Vec::new(), used: Vec::new() };

impl SlotSet {
    pub fn is_empty(&self) -> bool {
        self.used.is_empty()
    }

    pub fn len(&self) -> usize {
        self.words().map(|(_, bits)| bits.count_ones() as usize).sum()
    }

    /// A cheap stand-in for `len`, at most 64 times smaller.
    pub fn word_count(&self) -> usize {
        self.used.len()
    }

    #[inline]
    pub fn insert(&mut self, slot: Slot) {
        let (index, bit) = word_and_bit(slot);
        self.insert_word(index, bit);
    }

    #[cold]
    fn reach(&mut self, index: usize) {
        self.words.resize(index + 1, 0);
    }

    #[inline(always)]
    pub fn insert_word(&mut self, index: usize, bits: u64) {
        if index >= self.words.len() {
            self.reach(index);
        }
        if self.words[index] == 0 && bits != 0 {
            self.used.push(index as u32);
        }
        self.words[index] |= bits;
    }

    pub fn extend(&mut self, other: &SlotSet) {
        other.words().for_each(|(index, bits)| self.insert_word(index, bits));
    }

    /// Adds them all, and sorts.
    pub fn unite<'a>(&mut self, others: impl Iterator<Item = &'a SlotSet> + Clone) {
        let others = others.filter(|other| !other.is_empty());
        let len = others.clone().map(|other| other.words.len()).fold(self.words.len(), usize::max);
        // Once the members are spread this widely, plain passes over all words are cheaper than picking some out.
        if others.clone().all(|other| other.used.len() <= len / 8) {
            others.for_each(|other| self.extend(other));
            return self.sort();
        }
        self.words.resize(len, 0);
        for other in others {
            self.words.iter_mut().zip(&other.words).for_each(|(word, more)| *word |= more);
        }
        self.used.clear();
        self.used.extend(0..len as u32);
        self.drop_empty_words();
    }

    /// Without a branch, which would be hard to predict.
    fn drop_empty_words(&mut self) {
        let mut kept = 0;
        for place in 0..self.used.len() {
            let index = self.used[place];
            self.used[kept] = index;
            kept += usize::from(self.words[index as usize] != 0);
        }
        self.used.truncate(kept);
    }

    /// Each comes as the index of a word that is in use, and its bits that are to go.
    pub fn remove(&mut self, unwanted: impl Iterator<Item = (usize, u64)>) {
        unwanted.for_each(|(index, bits)| self.words[index] &= !bits);
        self.drop_empty_words();
    }

    /// Takes all the members that `other` has.
    pub fn append(&mut self, other: &mut SlotSet) {
        if self.is_empty() {
            return std::mem::swap(self, other);
        }
        self.extend(other);
        other.clear();
    }

    pub fn contains(&self, slot: Slot) -> bool {
        self.word(slot as usize / WORD) >> (slot as usize % WORD) & 1 == 1
    }

    pub fn word(&self, index: usize) -> u64 {
        self.words.get(index).copied().unwrap_or(0)
    }

    pub fn words(&self) -> impl Iterator<Item = (usize, u64)> {
        self.used.iter().map(|&index| (index as usize, self.words[index as usize]))
    }

    pub fn iter(&self) -> impl Iterator<Item = Slot> {
        self.words().flat_map(|(index, bits)| slots_in(index, bits))
    }

    /// Makes iteration walk memory forwards.
    pub fn sort(&mut self) {
        self.used.sort_unstable();
    }

    pub fn clear(&mut self) {
        self.used.drain(..).for_each(|index| self.words[index as usize] = 0);
    }
}

#[inline]
pub fn word_and_bit(slot: Slot) -> (usize, u64) {
    (slot as usize / WORD, 1 << (slot as usize % WORD))
}

#[inline]
pub fn slots_in(index: usize, mut bits: u64) -> impl Iterator<Item = Slot> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros())?;
        bits &= bits - 1;
        Some((index * WORD) as Slot + lowest)
    })
}

/// The element for a slot, in a vector that grows to hold it.
#[inline]
pub fn entry<T: Default>(by_slot: &mut Vec<T>, slot: Slot) -> &mut T {
    if slot as usize >= by_slot.len() {
        by_slot.resize_with(slot as usize + 1, T::default);
    }
    &mut by_slot[slot as usize]
}

#[cfg(test)]
impl SlotSet {
    pub fn check_invariants(&self) {
        assert!(self.words().all(|(_, bits)| bits != 0), "an empty word is listed");
        assert_eq!(self.used.len(), self.words.iter().filter(|&&bits| bits != 0).count());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    fn any_set(random: &mut fastrand::Rng) -> SlotSet {
        let mut set = SlotSet::default();
        let end = 1 << random.u32(..16);
        (0..random.usize(..200) >> random.u32(..8)).for_each(|_| set.insert(random.u32(..end)));
        set
    }

    #[test]
    fn sparse_and_dense_sets_agree_with_a_tree() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let [mut set, first, second, mut taker] = [(); 4].map(|()| any_set(&mut random));
            let mut expected: BTreeSet<_> = [&set, &first, &second].into_iter().flat_map(SlotSet::iter).collect();
            set.unite([&first, &second].into_iter());
            assert_eq!(Vec::from_iter(set.iter()), Vec::from_iter(expected.clone()));

            set.remove(first.iter().map(word_and_bit));
            expected.retain(|&slot| !first.contains(slot));
            assert_eq!((set.len(), set.is_empty()), (expected.len(), expected.is_empty()));

            expected.extend(taker.iter());
            taker.append(&mut set);
            taker.sort();
            assert_eq!(Vec::from_iter(taker.iter()), Vec::from_iter(expected));
            assert!(set.is_empty() && !second.iter().any(|slot| set.contains(slot)));
        }
    }
}
