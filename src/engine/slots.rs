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
        self.insert_word(slot as usize / WORD, 1 << (slot as usize % WORD));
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
