//! Finds a key's slot. A short key is in its entry, so that it is found with a single cache miss.

use crate::dataflow::slots::Slot;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use std::hash::{BuildHasher, Hasher};

const MAX_SHORT_BYTES: usize = 11;
/// In place of a length.
const LONG: u32 = u32::MAX;

/// A short key's bytes and length, or else a hash of the key.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Tag([u32; 3]);

impl Tag {
    /// Whether keys with equal tags are equal.
    #[inline]
    pub fn is_exact(self) -> bool {
        self.0[2] != LONG
    }

    #[inline]
    fn of_short(bytes: &[u8]) -> Tag {
        let word = |chunk: &[u8; 4]| u32::from_le_bytes(*chunk);
        let len = bytes.len();
        let length = (len as u32) << 24;
        // The words may overlap. With the length, they still tell every byte.
        Tag(match (bytes.first_chunk().map(word), bytes.last_chunk().map(word)) {
            (Some(first), Some(last)) => match bytes[4..].first_chunk().map(word) {
                Some(second) => [first, second, last >> 8 | length],
                None => [first, last, length],
            },
            _ => [bytes.iter().fold(0, |word, &byte| word << 8 | u32::from(byte)), 0, length],
        })
    }
}

#[derive(Default)]
pub struct KeyIndex {
    entries: HashTable<(Tag, Slot)>,
    hasher: RandomState,
}

#[inline]
fn hash(hasher: &RandomState, Tag([first, second, third]): Tag) -> u64 {
    hasher.hash_one((u64::from(first) << 32 | u64::from(second), third))
}

impl KeyIndex {
    #[inline]
    pub fn tag(&self, key: &str) -> Tag {
        if key.len() <= MAX_SHORT_BYTES {
            return Tag::of_short(key.as_bytes());
        }
        let mut state = self.hasher.build_hasher();
        state.write(key.as_bytes());
        let hash = state.finish();
        Tag([hash as u32, (hash >> 32) as u32, LONG])
    }

    /// `has_key` says whether a slot is that of the key which the tag was made of.
    #[inline]
    pub fn find(&self, tag: Tag, has_key: impl Fn(Slot) -> bool) -> Option<Slot> {
        let is_it = |&(known, slot): &(Tag, Slot)| known == tag && (tag.is_exact() || has_key(slot));
        self.entries.find(hash(&self.hasher, tag), is_it).map(|&(_, slot)| slot)
    }

    /// The entry that most likely has the tag. It is not read, so this waits for no cache miss.
    #[inline]
    pub fn guess(&self, tag: Tag) -> Option<&(Tag, Slot)> {
        self.entries.find(hash(&self.hasher, tag), |_| true)
    }

    /// The key must be new.
    pub fn insert(&mut self, key: &str, slot: Slot) {
        let tag = self.tag(key);
        self.entries.insert_unique(hash(&self.hasher, tag), (tag, slot), |&(tag, _)| hash(&self.hasher, tag));
    }

    pub fn remove(&mut self, key: &str, slot: Slot) {
        if let Ok(found) = self.entries.find_entry(hash(&self.hasher, self.tag(key)), |&(_, known)| known == slot) {
            found.remove();
        }
    }

    #[cfg(test)]
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.entries.iter().map(|&(_, slot)| slot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_and_the_length_of_a_short_key_are_in_its_tag() {
        let mut keys = Vec::new();
        for len in 0..=MAX_SHORT_BYTES {
            keys.push(vec![0; len]);
            keys.extend(
                (0..len).flat_map(|at| [1, 0xff].map(|byte| (0..len).map(|i| byte * u8::from(i == at)).collect())),
            );
        }
        let tags: std::collections::HashSet<_> = keys.iter().map(|key| Tag::of_short(key).0).collect();
        assert_eq!(tags.len(), keys.len());
        assert!(tags.iter().all(|&tag| Tag(tag).is_exact()));
    }
}
