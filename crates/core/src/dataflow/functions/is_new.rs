//! Whether a record's value is new to a window of records.

use crate::data::{Phase, Truth, Value};
use crate::dataflow::operators::{Args, Record, RowFunction, Wake};
use crate::dataflow::prefetch::prefetch;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::hash::BuildHasher;

/// Unlike the standard map, it can find an entry's place without reading the entry.
type LastSeen = hashbrown::HashMap<Value, Phase>;

#[derive(Default, Serialize, Deserialize)]
pub struct Seen {
    /// It may hold values that have left the window. They are swept out once in each window's length.
    #[serde(serialize_with = "write_entries", deserialize_with = "read_entries")]
    last_seen: LastSeen,
    next_sweep: Option<Phase>,
    is_new: bool,
}

fn write_entries<S: Serializer>(last_seen: &LastSeen, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(last_seen)
}

fn read_entries<'de, D: Deserializer<'de>>(deserializer: D) -> Result<LastSeen, D::Error> {
    Vec::<(Value, Phase)>::deserialize(deserializer).map(LastSeen::from_iter)
}

/// Its value is that for the key's newest record.
pub struct IsNew(pub i64);

impl RowFunction for IsNew {
    type State = Seen;
    type Output = Truth;

    fn record(&self, seen: &mut Seen, record: Record<'_>) {
        let value = record.value();
        if value == Value::Null {
            seen.is_new = false;
            return;
        }
        let last = seen.last_seen.entry(value).or_insert(Phase::MIN);
        seen.is_new = *last + self.0 <= record.phase;
        *last = record.own_phase.max(*last);
        seen.next_sweep.get_or_insert(record.phase + self.0);
    }

    /// The record that empties a window keeps its verdict.
    fn clear(&self, seen: &mut Seen) {
        *seen = Seen { is_new: seen.is_new, ..Seen::default() };
    }

    fn step(&self, seen: &mut Seen, args: Args<'_>) -> (Truth, Wake) {
        if seen.next_sweep.is_some_and(|sweep| sweep <= args.phase) {
            seen.last_seen.retain(|_, last| *last + self.0 > args.phase);
            // A sweep costs what the map has room for.
            seen.last_seen.shrink_to(2 * seen.last_seen.len());
            seen.next_sweep = (!seen.last_seen.is_empty()).then(|| args.phase + self.0);
        }
        (seen.is_new.into(), seen.next_sweep)
    }

    #[inline]
    fn prefetch_for_record(&self, seen: &Seen, record: Record<'_>) {
        let hash = seen.last_seen.hasher().hash_one(record.value());
        prefetch(seen.last_seen.raw_entry().from_hash(hash, |_| true).map(|(likely_value, _)| likely_value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_that_have_left_the_window_give_their_memory_back() {
        let last_seen = (0..1000).map(|n| (Value::Number(n.into()), Phase(if n < 998 { 0 } else { 5 }))).collect();
        let mut seen = Seen { last_seen, next_sweep: Some(Phase(10)), is_new: false };
        let mut step = |phase| {
            let (_, wake) = IsNew(10).step(&mut seen, Args::none(Phase(phase)));
            (seen.last_seen.len(), seen.last_seen.capacity() > 10, wake)
        };
        assert_eq!(step(9), (1000, true, Some(Phase(10))));
        assert_eq!(step(10), (2, false, Some(Phase(20))));
        assert_eq!(step(20), (0, false, None));
    }
}
