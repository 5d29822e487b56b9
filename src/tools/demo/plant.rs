//! Two simulated plants. Every so often a bearing fails, a sensor goes quiet, or a crew makes a machine hot
//! and shaky on purpose, which must raise no alert.

use serde_json::json;

pub const TICK_MILLIS: i64 = 250;
pub const TOPICS: [&str; 3] = ["vibration", "temperature", "maintenance"];
const PLANTS: [&str; 2] = ["north", "south"];
const MACHINES: i64 = 12;
/// One fault in each, of which there are three kinds in turn.
const EPISODE_SECONDS: f64 = 15.0;

pub struct Reading {
    pub topic: &'static str,
    pub key: String,
    pub payload: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Bearing,
    QuietSensor,
    Maintenance,
}

/// The readings of one tick. Faults begin at tick 0, which is at `start`; earlier ticks are a calm history.
pub fn readings(start_millis: i64, tick: i64, random: &mut fastrand::Rng) -> Vec<Reading> {
    let ts = start_millis + tick * TICK_MILLIS;
    let seconds = (tick * TICK_MILLIS) as f64 / 1000.0;
    let episode = (seconds / EPISODE_SECONDS).floor() as i64;
    let into = seconds.rem_euclid(EPISODE_SECONDS);
    let fault = (episode >= 0)
        .then(|| [Fault::Bearing, Fault::QuietSensor, Fault::Bearing, Fault::Maintenance][episode as usize % 4]);
    let victim = (PLANTS[(episode / 2).rem_euclid(2) as usize], (episode * 5 + 7).rem_euclid(MACHINES));

    let mut readings = Vec::new();
    if fault == Some(Fault::Maintenance) && (into == 0.0 || into == EPISODE_SECONDS - 1.0) {
        let payload = json!({ "ts": ts, "plant": victim.0, "active": into == 0.0 }).to_string();
        readings.push(Reading { topic: TOPICS[2], key: victim.0.into(), payload });
    }
    for (plant, number) in PLANTS.into_iter().flat_map(|plant| (0..MACHINES).map(move |number| (plant, number))) {
        let fault = fault.filter(|_| (plant, number) == victim && into < 9.0);
        let damage = if matches!(fault, Some(Fault::Bearing | Fault::Maintenance)) { into } else { 0.0 };
        let mut noise = |size: f64| (random.f64() - 0.5) * size;
        let rms = ((1.0 + damage * 0.8 + noise(0.12)) * 10.0).round() / 10.0;
        let celsius =
            ((60.0 + (number % 5) as f64 + (seconds / 40.0).sin() + damage * 5.0 + noise(0.3)) * 10.0).round() / 10.0;
        let machine = format!("m{number}");
        let mut send = |topic, field: &str, value: f64| {
            let payload = json!({ "ts": ts, "plant": plant, "machine": machine, field: value }).to_string();
            readings.push(Reading { topic, key: format!("{plant}/{machine}"), payload });
        };
        send(TOPICS[0], "rms", rms);
        if fault != Some(Fault::QuietSensor) {
            send(TOPICS[1], "celsius", celsius);
        }
    }
    readings
}
