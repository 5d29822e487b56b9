//! Sends the simulated plants' readings to a broker, as the clock goes.

use super::plant;
use anyhow::Result;
use inphase_kafka::clock;
use rdkafka::producer::{BaseProducer, BaseRecord};
use std::time::Duration;

/// A little over the topology's longest window, so that it can alert at once.
const HISTORY_TICKS: i64 = 65_000 / plant::TICK_MILLIS;

pub struct Generator {
    start: i64,
    tick: i64,
    random: fastrand::Rng,
}

fn now() -> i64 {
    clock::now().as_millis() / plant::TICK_MILLIS
}

impl Generator {
    pub fn new(has_history: bool) -> Self {
        Self { start: now(), tick: if has_history { -HISTORY_TICKS } else { 0 }, random: fastrand::Rng::new() }
    }

    pub fn send_due(&mut self, producer: &BaseProducer) -> Result<()> {
        // After a sleep of the machine, the plant does not make up for the lost time.
        self.tick = self.tick.max(now() - self.start - 2 * HISTORY_TICKS);
        while self.tick <= now() - self.start {
            for reading in plant::readings(self.start * plant::TICK_MILLIS, self.tick, &mut self.random) {
                let record = BaseRecord::to(reading.topic).key(&reading.key).payload(&reading.payload);
                producer.send(record).map_err(|(error, _)| error)?;
            }
            self.tick += 1;
        }
        for _ in 0..16 {
            producer.poll(Duration::ZERO);
        }
        Ok(())
    }
}
