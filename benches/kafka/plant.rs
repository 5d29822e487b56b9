//! The manual's plant: 50 plants of 100 machines, in each of which one machine overheats.

use crate::support::kafka::Writer;
use crate::workload::{Datum, FIRST_MILLIS, PARTITIONS, send};

pub const TOPICS: [&str; 3] = ["vibration", "temperature", "maintenance"];
pub const SCHEMA: &str = r#"{"type": "record", "name": "Temperature", "fields": [
    {"name": "site", "type": {"type": "record", "name": "Site", "fields": [
        {"name": "id", "type": "string"}, {"name": "region", "type": "string"}]}},
    {"name": "celsius", "type": "double"}]}"#;
const MACHINES_IN_A_PLANT: usize = 100;
const KEYS: usize = 50 * MACHINES_IN_A_PLANT;
/// The longest window has 600 phases, and the first 40% of a backlog are not measured.
pub const RECORDS_FOR_FULL_WINDOWS: usize = 1520 * 2 * KEYS;

pub fn topology(topics: &[String], sink: &str) -> String {
    let [vibration, temperature, maintenance] = topics else { unreachable!() };
    format!(
        r#"name = "plant-watch"
phase = "1s"

[sources.vib]
topic = "{vibration}"
key = ["plant", "machine"]
time = "ts"
stale_after = "1m"
grace = "1s"
fields = {{ rms = "number" }}

[sources.heat]
topic = "{temperature}"
format = "avro"
schema = "schema.avsc"
key = {{ plant = "site.id", machine = "$key" }}
stale_after = "1m"
grace = "1s"
fields = {{ celsius = "number" }}

[sources.works]
topic = "{maintenance}"
key = ["plant"]
grace = "1s"
idle_after = "1s"
fields = {{ active = {{ type = "bool", default = false }} }}

[nodes]
temp    = {{ expr = "heat.celsius", tolerance = 0.25 }}
shaking = "zscore(vib.rms, 10m) > 3"
hot     = "temp > avg(temp) by (plant) + 15"
warming = "slope(temp, 5m) > 0.05"
failing = "held(at_least(2, shaking, hot, warming), 30s) and not works.active"

[sinks.alerts]
topic = "{sink}"
alert = "failing"
fields = ["temp", "vib.rms"]
"#
    )
}

pub struct Plants {
    random: fastrand::Rng,
    /// In eighths of a degree, so that the peers' running sums are exact too.
    temperatures: Vec<i32>,
}

impl Plants {
    pub fn new() -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        Self { temperatures: (0..KEYS).map(|_| random.i32(440..520)).collect(), random }
    }

    /// Every sensor does, in every phase. Gives the number of records.
    pub fn report(&mut self, writer: &Writer, topics: &[String], phase: usize) -> usize {
        for (number, eighths) in self.temperatures.iter_mut().enumerate() {
            let (site, place) = (number / MACHINES_IN_A_PLANT, number % MACHINES_IN_A_PLANT);
            let (plant, machine) = (format!("p{}", 1000 + site), format!("m{}", 1_000_000 + number));
            let ts = FIRST_MILLIS + (phase * 1000 + number * 1000 / KEYS) as i64;
            let send = |topic: usize, key: &str, payload: &[u8]| {
                send(writer, &topics[topic], Some(site as i32 % PARTITIONS), key, ts, payload);
            };
            *eighths += match (place == site % MACHINES_IN_A_PLANT, phase.checked_sub(2 + site % 8)) {
                (true, Some(0)) => 240,
                (true, Some(36)) if site % 2 == 0 => -300,
                (true, Some(_)) => 2,
                _ => self.random.i32(-1..=1),
            };
            let rms = f64::from(self.random.u32(200..300)) / 100.0;
            let json = format!(r#"{{"plant":"{plant}","machine":"{machine}","ts":{ts},"axis":"x","rms":{rms:?}}}"#);
            send(0, &machine, json.as_bytes());
            let celsius = f64::from(*eighths) / 8.0;
            send(1, &machine, &Datum::default().string(&plant).string("north").bytes(&celsius.to_le_bytes()).0);
            if place == 0 {
                let is_active = site % 5 == 0 && (40..44).contains(&phase);
                send(2, &plant, format!(r#"{{"plant":"{plant}","active":{is_active}}}"#).as_bytes());
            }
        }
        2 * KEYS + KEYS / MACHINES_IN_A_PLANT
    }
}
