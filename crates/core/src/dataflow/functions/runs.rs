//! The values of a window over phases, each with the phase that it began in. They are most of a large state.

use crate::data::Phase;
use crate::dataflow::prefetch::prefetch;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::collections::VecDeque;

/// A value that has a null of its own, so that an entry needs no flag for that.
pub trait Nullable: Copy {
    const NULL: Self;
    fn known(self) -> Option<Self>;
}

impl Nullable for f64 {
    const NULL: f64 = f64::NAN;

    #[inline]
    fn known(self) -> Option<f64> {
        (!self.is_nan()).then_some(self)
    }
}

impl Nullable for (f64, f64) {
    const NULL: (f64, f64) = (f64::NAN, f64::NAN);

    #[inline]
    fn known(self) -> Option<(f64, f64)> {
        (!self.0.is_nan()).then_some(self)
    }
}

/// It is stored as a `Run`.
#[derive(Clone, Copy)]
struct Entry<V>(Phase, V);

pub type Run<V> = (Phase, Option<V>);

impl<V: Nullable> Entry<V> {
    #[inline]
    fn run(&self) -> Run<V> {
        (self.0, self.1.known())
    }
}

impl<V: Nullable + Serialize> Serialize for Entry<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.run().serialize(serializer)
    }
}

impl<'de, V: Nullable + Deserialize<'de>> Deserialize<'de> for Entry<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Run::<V>::deserialize(deserializer).map(|(start, value)| Entry(start, value.unwrap_or(V::NULL)))
    }
}

/// Oldest first.
#[derive(Serialize, Deserialize)]
pub struct Runs<V: Nullable>(VecDeque<Entry<V>>);

impl<V: Nullable> Default for Runs<V> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<V: Nullable> Runs<V> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<Run<V>> {
        self.0.get(index).map(Entry::run)
    }

    #[inline]
    pub fn last(&self) -> Option<Run<V>> {
        self.0.back().map(Entry::run)
    }

    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Run<V>> {
        self.0.iter().map(Entry::run)
    }

    /// It grows by an eighth. A window stops growing once it is full, and so would never use the rest of a doubling.
    #[inline]
    pub fn push(&mut self, (start, value): Run<V>) {
        if self.0.len() == self.0.capacity() {
            self.0.reserve_exact(4 + self.0.len() / 8);
        }
        self.0.push_back(Entry(start, value.unwrap_or(V::NULL)));
    }

    /// A step reads both ends, and adds one behind the last.
    #[inline]
    pub fn prefetch(&self) {
        prefetch(self.0.front());
        prefetch(self.0.get(1));
        prefetch(self.0.back());
    }

    #[inline]
    pub fn drop_first(&mut self) {
        self.0.pop_front();
    }

    /// Adds those of the other's runs that began after its own last, and no later than `last_start`.
    pub fn catch_up_with(&mut self, other: &Self, last_start: Phase) {
        let after = self.0.back().map(|entry| entry.0);
        let lacking = other.0.iter().skip_while(|entry| Some(entry.0) <= after);
        if other.0.back().is_some_and(|newest| newest.0 <= last_start) {
            self.0.reserve_exact(other.0.len());
        }
        self.0.extend(lacking.take_while(|entry| entry.0 <= last_start));
    }
}
