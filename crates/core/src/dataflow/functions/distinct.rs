//! How many different values a window of records holds.

use super::phase_queue::insert_in_order;
use crate::checkpoint::{Corrupt, FIRST_VERSION, Reader, StateVersion, unknown_version};
use crate::data::{Phase, Value};
use crate::dataflow::operators::{Args, Record, RowFunction, Wake};
use foldhash::HashMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::collections::VecDeque;

/// On average. It makes memory follow the number of values, and not that of records.
const MAX_SIGHTINGS_PER_VALUE: usize = 3;

/// It is stored as its queue alone.
#[derive(Default)]
pub struct Sightings {
    /// Oldest first. Only a value's last sighting matters, and the others are cleared out now and then.
    queue: VecDeque<(Phase, Value)>,
    last_seen: HashMap<Value, Phase>,
}

impl Serialize for Sightings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.queue.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Sightings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let queue = VecDeque::<(Phase, Value)>::deserialize(deserializer)?;
        Ok(Self { last_seen: queue.iter().map(|(phase, value)| (value.clone(), *phase)).collect(), queue })
    }
}

impl Sightings {
    fn add(&mut self, value: Value, phase: Phase) {
        let last = self.last_seen.entry(value.clone()).or_insert(Phase::MIN);
        if *last < phase {
            *last = phase;
            insert_in_order(&mut self.queue, phase, value);
        }
        if self.queue.len() > MAX_SIGHTINGS_PER_VALUE * self.last_seen.len() {
            self.queue.retain(|(phase, value)| self.last_seen.get(value) == Some(phase));
        }
    }

    /// Drops what is no longer among the last `n` phases, and tells when more will go.
    fn expire(&mut self, now: Phase, n: i64) -> Wake {
        while let Some((phase, value)) = self.queue.pop_front_if(|first| first.0 + n <= now) {
            if self.last_seen.get(&value) == Some(&phase) {
                self.last_seen.remove(&value);
            }
        }
        self.queue.front().map(|first| first.0 + n)
    }
}

pub struct Distinct(pub i64);

impl RowFunction for Distinct {
    type State = Sightings;
    type Output = f64;
    const STATE_VERSION: StateVersion = 2;

    /// The first version also has each value's last sighting.
    fn read_other_version(&self, version: StateVersion, stored: &mut Reader<'_>) -> Result<Sightings, Corrupt> {
        match version {
            FIRST_VERSION => stored.take::<(Sightings, Vec<(Value, Phase)>)>().map(|(sightings, _)| sightings),
            _ => Err(unknown_version(version)),
        }
    }

    fn record(&self, sightings: &mut Sightings, record: Record<'_>) {
        let value = record.value();
        if value != Value::Null {
            sightings.add(value, record.own_phase);
        }
    }

    fn step(&self, sightings: &mut Sightings, args: Args<'_>) -> (f64, Wake) {
        let wake = sightings.expire(args.phase, self.0);
        (sightings.last_seen.len() as f64, wake)
    }
}
