//! When records reach their partitions: late, early, in batches and out of order, as producers really send them.

use serde_json::Value;
use std::time::Duration;

/// Every record has arrived by then.
pub const MAX_DELIVERY_TIME: Duration = Duration::from_secs(75);

/// One producer's habits. All times are seconds.
struct Producer {
    lag: f64,
    /// It sends only at multiples of this.
    batch_every: Option<f64>,
    /// What it has between these two times is sent at the second.
    stall: Option<(f64, f64)>,
    /// One record in so many is delayed at random, and one in so many has a fast clock.
    straggler_every: Option<u32>,
    fast_every: Option<u32>,
}

impl Producer {
    fn new(random: &mut fastrand::Rng) -> Self {
        let stall_begins = 25.0 * random.f64();
        let stall = (stall_begins, stall_begins + 30.0 * random.f64());
        let lag = 10.0 * random.f64();
        let [has_lag, has_batches, has_stall, has_stragglers, has_fast] = [(); 5].map(|()| random.u8(..3) == 0);
        Self {
            lag: if has_lag { lag } else { 0.0 },
            batch_every: has_batches.then(|| 1.0 + 14.0 * random.f64()),
            stall: has_stall.then_some(stall),
            straggler_every: has_stragglers.then(|| random.u32(3..30)),
            fast_every: has_fast.then(|| random.u32(2..30)),
        }
    }

    fn sends_at(&self, time: f64, random: &mut fastrand::Rng) -> f64 {
        let mut at = time + self.lag;
        if self.straggler_every.is_some_and(|every| random.u32(..every) == 0) {
            at += 20.0 * random.f64();
        }
        if self.fast_every.is_some_and(|every| random.u32(..every) == 0) {
            at -= 20.0 * random.f64();
        }
        at = self.batch_every.map_or(at, |every| (at / every).ceil() * every);
        at = self.stall.filter(|&(from, until)| (from..until).contains(&at)).map_or(at, |(_, until)| until);
        at.clamp(0.0, MAX_DELIVERY_TIME.as_secs_f64())
    }
}

/// When each record arrives. Unless their order must be kept, they are put into the order of their arrival.
pub fn disorderly(records: &mut Vec<Value>, keeps_order: bool, random: &mut fastrand::Rng) -> Vec<Duration> {
    let producer = Producer::new(random);
    let sent = |record: Value| (producer.sends_at(record["t"].as_f64().unwrap(), random), record);
    let mut all: Vec<(f64, Value)> = records.drain(..).map(sent).collect();
    if !keeps_order {
        all.sort_by(|a, b| a.0.total_cmp(&b.0));
    }
    let mut latest = 0.0_f64;
    let mut arrivals = Vec::new();
    for (at, record) in all {
        latest = latest.max(at);
        arrivals.push(Duration::from_secs_f64(latest));
        records.push(record);
    }
    arrivals
}
