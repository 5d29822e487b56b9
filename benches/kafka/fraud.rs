//! Card fraud, judged for every payment: impossible travel, or an unusual amount at a new and risky shop.

use crate::support::kafka::Writer;
use crate::workload::{FIRST_MILLIS, KEYS, send};

pub const TOPICS: [&str; 2] = ["payments", "shops"];
const SHOPS: usize = 10_000;
const USUAL_SHOPS_OF_A_CARD: usize = 20;
const PAYMENTS_A_SECOND: usize = 10_000;
/// Positions are in steps of about a metre.
const STEPS_IN_A_DEGREE: i64 = 100_000;

/// With `writes_all`, the verdict is a field and not a condition.
pub fn topology(topics: &[String], sink: &str, writes_all: bool) -> String {
    let [payments, shops] = topics else { unreachable!() };
    let verdict = "too_far or unusual and risky";
    let (condition, more_fields) = if writes_all {
        (String::new(), format!(r#", shop = "pay.shop", risky = "risky", suspect = "{verdict}""#))
    } else {
        (format!(r#"when = "{verdict}""#), String::new())
    };
    format!(
        r#"name = "fraud"
phase = "1s"

[sources.pay]
topic = "{payments}"
key = ["card"]
time = "ts"
forget_after = "90d"
grace = "1s"
fields = {{ amount = "number", lat = "number", lon = "number", shop = "text" }}

[sources.shops]
topic = "{shops}"
key = ["shop"]
time = "ts"
table = true
fields = {{ risky = "bool" }}

[nodes]
km      = "distance(pay.lat, pay.lon, before(pay.lat), before(pay.lon))"
too_far = "km > 900 * (time(pay) - before(time(pay))) / 3600"
unusual = "pay.amount > 5 * before(avg(pay.amount, 30d)) and is_new(pay.shop, 30d)"
risky   = "shops.risky at (shop = pay.shop)"

[sinks.fraud]
topic = "{sink}"
each = "pay"
{condition}
fields = {{ amount = "pay.amount", km = "km", tries = "count(pay, 10m)"{more_fields} }}
"#
    )
}

struct Card {
    lat: i64,
    lon: i64,
    last_millis: i64,
}

pub struct Cards {
    random: fastrand::Rng,
    cards: Vec<Card>,
}

impl Cards {
    pub fn new() -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let mut degrees = |limit: i64| random.i64(-limit * STEPS_IN_A_DEGREE..limit * STEPS_IN_A_DEGREE);
        let cards = (0..KEYS).map(|_| Card { lat: degrees(60), lon: degrees(160), last_millis: FIRST_MILLIS });
        Self { cards: cards.collect(), random }
    }

    /// Sends one phase's payments, and before the first the table of shops. Gives the number of records.
    pub fn report(&mut self, writer: &Writer, topics: &[String], phase: usize) -> usize {
        let shops = if phase == 0 { SHOPS } else { 0 };
        for number in 0..shops {
            let shop = shop_name(number);
            let json = format!(r#"{{"shop":"{shop}","ts":{FIRST_MILLIS},"risky":{}}}"#, number % 10 == 0);
            send(writer, &topics[1], None, &shop, FIRST_MILLIS, json.as_bytes());
        }
        for number in 0..PAYMENTS_A_SECOND {
            let millis = FIRST_MILLIS + (phase * 1000 + number * 1000 / PAYMENTS_A_SECOND) as i64;
            self.pay(writer, &topics[0], millis);
        }
        shops + PAYMENTS_A_SECOND
    }

    fn pay(&mut self, writer: &Writer, topic: &str, millis: i64) {
        let random = &mut self.random;
        // The busiest card makes 2% of the payments, and the busiest tenth of the cards nearly half.
        let number = (random.f64().powi(3) * KEYS as f64) as usize;
        let card = &mut self.cards[number];
        let stroll = (millis - std::mem::replace(&mut card.last_millis, millis)) / 1000;
        card.lat += random.i64(-stroll..=stroll);
        card.lon += random.i64(-stroll..=stroll);
        let jump = if random.u32(..1000) == 0 { 10 * STEPS_IN_A_DEGREE } else { 0 };
        let [lat, lon] = [card.lat, card.lon].map(|steps| (steps + jump) as f64 / STEPS_IN_A_DEGREE as f64);

        let cents = random.u32(500..10_000) * if random.u32(..200) == 0 { 20 } else { 1 };
        let amount = f64::from(cents) / 100.0;
        let choice = if random.u32(..10) == 0 { SHOPS } else { USUAL_SHOPS_OF_A_CARD };
        let shop = shop_name((number * 7919 + random.usize(..choice)) % SHOPS);
        let card = format!("c{}", 1_000_000 + number * 7919 % KEYS);
        let json = format!(
            r#"{{"card":"{card}","ts":{millis},"amount":{amount:?},"lat":{lat:?},"lon":{lon:?},"shop":"{shop}"}}"#
        );
        send(writer, topic, None, &card, millis, json.as_bytes());
    }
}

fn shop_name(number: usize) -> String {
    format!("s{}", 10_000 + number)
}
