//! Sorts records by their keys, and compares each key's text only once however many records it has.

use crate::dataflow::slots::{Slot, entry};

#[derive(Default)]
pub struct KeyOrder {
    /// By slot: first how many items it has, then where its next one goes. All zero between sorts.
    places: Vec<usize>,
}

impl KeyOrder {
    /// A counting sort, so the items of one key keep their order.
    pub fn sorted<'k, T: Clone>(
        &mut self,
        items: &[T],
        slot_of: impl Fn(&T) -> Slot,
        key_of: impl Fn(&T) -> &'k str,
    ) -> Vec<T> {
        let mut keys = Vec::new();
        for item in items {
            let count = entry(&mut self.places, slot_of(item));
            if *count == 0 {
                let key = key_of(item);
                keys.push((leading_bytes(key), key, slot_of(item)));
            }
            *count += 1;
        }
        keys.sort_unstable();

        let mut next = 0;
        for &(_, _, slot) in &keys {
            next += std::mem::replace(&mut self.places[slot as usize], next);
        }
        let mut sorted = items.to_vec();
        for item in items {
            let place = &mut self.places[slot_of(item) as usize];
            sorted[*place] = item.clone();
            *place += 1;
        }
        for (_, _, slot) in keys {
            self.places[slot as usize] = 0;
        }
        sorted
    }
}

/// A number that sorts as the start of the key does, and so spares most comparisons of text.
fn leading_bytes(key: &str) -> u128 {
    let mut bytes = [0; 16];
    let len = key.len().min(bytes.len());
    bytes[..len].copy_from_slice(&key.as_bytes()[..len]);
    u128::from_be_bytes(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_stable_sort() {
        let keys = ["b", "", "a\0", "a", "0123456789abcdef-z", "0123456789abcdef", "0123456789abcdef-a", "é"];
        let mut random = fastrand::Rng::with_seed(1);
        let mut order = KeyOrder::default();
        for len in 0..100 {
            let mut items: Vec<_> = (0..len).map(|number| (random.usize(..keys.len()), number)).collect();
            let sorted = order.sorted(&items, |item| item.0 as Slot, |item| keys[item.0]);
            items.sort_by_key(|item| keys[item.0]);
            assert_eq!(sorted, items);
        }
    }
}
