//! Sinks that write for each record or pair, on a real broker.

use crate::support::eventually;
use crate::support::process::{Running, await_shares, logs};
use crate::support::scene::Scene;
use crate::support::server::Server;
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};
use std::ops::Range;

const PAYMENTS: &str = r#"
name = "payments"
phase = "1s"

[sources.pay]
topic = "in"
key = ["card"]
time = "t"
idle_after = "never"
fields = { n = "number", shop = "text" }

[sources.shops]
topic = "shops"
key = ["shop"]
time = "t"
table = true
idle_after = "1s"
fields = { town = "text" }

[sinks.out]
topic = "out"
each = "pay"

[sinks.out.fields]
n = "pay.n"
earlier = "before(pay.n)"
town = "shops.town at (shop = pay.shop)"
so_far = "count(pay, tumbling(10s))"
"#;

const QUICK: &str = "-X session.timeout.ms=3000 -X transaction.timeout.ms=5000";
const CARDS: i64 = 50;

fn payments(topology: &str) -> Scene {
    let scene = Scene::new(topology, &[("in", 3), ("shops", 1)]);
    for shop in 0..7 {
        scene.send("shops", 0, &json!({"t": 0, "shop": shop, "town": format!("town {shop}")}));
    }
    scene
}

/// A thousand a second, so that each card has twenty in a phase, spread over all partitions.
fn pay(scene: &Scene, numbers: Range<i64>) {
    for n in numbers {
        let payload = json!({"t": 1000.0 + n as f64 / 1000.0, "card": n % CARDS, "n": n, "shop": n % 7}).to_string();
        scene.writer.send(BaseRecord::to(&scene.topic("in")).partition(n as i32 % 3).payload(payload.as_bytes()));
    }
    scene.writer.flush();
}

#[test]
fn every_payment_is_written_once_and_in_order_by_three_tasks_that_are_killed() {
    let scene = payments(PAYMENTS);
    let start = |id: usize| scene.start(&format!("--tasks 3 --instance-id i{id} {QUICK}"));
    let mut instances: Vec<Running> = (0..3).map(start).collect();
    await_shares(&instances, &[1, 1, 1]);
    for round in 0..3 {
        let first = 20_000 * round as i64;
        pay(&scene, first..first + 10_000);
        scene.await_output("out", first as usize + 1000, &instances[round]);
        pay(&scene, first + 10_000..first + 20_000);
        instances.remove(round).kill();
        instances.insert(round, start(round));
    }
    eventually(|| (scene.output("out").len() > 55_000).then_some(()), || logs(&instances));
    for instance in instances {
        instance.kill();
    }
    scene.drain(QUICK);

    assert_eq!(scene.assert_output_equals_replay(&["card"])["out"], 60_000);
    for record in scene.output("out") {
        let n = record["n"].as_i64().unwrap();
        assert_eq!(record["earlier"], if n < CARDS { Value::Null } else { json!(n - CARDS) });
        assert_eq!(record["town"], format!("town {}", n % 7));
        assert_eq!(record["so_far"], n % 10_000 / CARDS + 1);
    }
}

/// Kills an instance that has begun to write the pairs of one phase, and lets another write the rest.
fn pairs_come_out_once(before_restart: impl Fn(&Scene)) {
    let side =
        |name: &str| format!("[sources.{name}]\ntopic = \"in\"\nkey = []\ntime = 't'\nfields = {{ n = 'number' }}\n");
    let sink = "[sinks.out]\ntopic = \"out\"\neach = ['a', 'b']\nwithin = '1s'\nfields = { pair = '1000 * a.n + b.n' }";
    let scene = Scene::new(&format!("name = \"pairs\"\nphase = '1s'\n{}{}{sink}", side("a"), side("b")), &[("in", 1)]);
    for n in 0..800 {
        let payload = json!({"t": 0, "n": n}).to_string();
        scene.writer.send(BaseRecord::to(&scene.topic("in")).payload(payload.as_bytes()));
    }
    scene.send("in", 0, &json!({"t": 10, "n": 999}));
    let flags = format!("--instance-id a {QUICK}");
    let instance = scene.start(&flags);
    instance.reaches("inphase_sink_records_total", 1.0);
    instance.kill();
    before_restart(&scene);
    scene.drain(&flags);
    assert_eq!(scene.assert_output_equals_replay(&[])["out"], 800 * 800 + 1);
}

#[test]
fn pairs_of_one_phase_take_several_commits_and_outlive_a_kill() {
    pairs_come_out_once(|_| {});
}

#[test]
fn a_rescale_writes_the_pairs_that_a_killed_instance_left() {
    pairs_come_out_once(|scene| {
        // The killed instance counts as a member, and so holds a rescale off, until its session times out.
        let rescale = || Some(scene.operate("rescale", "--tasks 2")).filter(|ran| !ran.log.contains("is running"));
        eventually(rescale, || "the group to be empty".into()).expect(0, &["is now 2"]);
    });
}

#[test]
fn why_explains_one_record_of_a_topic() {
    let scene = payments(&PAYMENTS.replace("each = \"pay\"", "each = \"pay\"\nwhen = 'before(pay.n) == 1'"));
    pay(&scene, 0..200);
    let why = |record: &str| scene.operate("why", &format!("--record {}:{record}", scene.topic("in")));
    for (record, verdict) in [
        ("0:17", "card=1 at 00:16:40.051Z is written\n└─ before(pay.n) = 1"),
        ("1:17", "card=2 at 00:16:40.052Z is not written\n└─ before(pay.n) = 2"),
    ] {
        let answer = why(record).expect(0, &[]).out;
        assert!(answer.contains(verdict), "{answer}");
    }
    why("0:1000").expect(1, &["never judged that record, since there is no such offset"]);
    let offset = scene.kafka.ranges(&scene.topic("in"))[0].1;
    scene.send("in", 0, &json!({}));
    why(&format!("0:{offset}")).expect(1, &["since it was rejected: the time"]);
}

#[test]
fn a_list_and_a_records_own_time_come_through_avro_as_through_json() {
    let sink = |name: &str, format: &str| {
        format!(
            "[sinks.{name}]\ntopic = \"{name}\"\n{format}\neach = 'pay'\nwhen = 'pay.n == 101'\n\
             fields = {{ numbers = 'collect(pay.n, 1m, 2)', shops = 'collect(pay.shop, 1m, 5)' }}\n"
        )
    };
    let avro = sink("avro", "format = 'avro'\nframing = 'single-object'");
    let scene = payments(&format!("{PAYMENTS}{}{avro}", sink("json", "")));
    pay(&scene, 0..200);
    scene.drain("");
    for name in ["json", "avro"] {
        let hook = Server::start(|_| (200, String::new()));
        scene.operate("forward", &format!("--sink {name} --drain --webhook http://{}", hook.address)).expect(0, &[]);
        let bodies: Vec<Value> = hook.requests().iter().map(|request| request.body.parse().unwrap()).collect();
        let time = "1970-01-01T00:16:40.101Z";
        assert_eq!(
            bodies,
            [json!({"sink": name, "time": time, "card": "1", "numbers": [51, 101], "shops": ["1", "2", "3"]})]
        );
    }
}

#[test]
fn a_new_severity_ends_the_alert_that_had_the_old_label() {
    let alert =
        "[sinks.busy]\ntopic = \"busy\"\nalert = 'card == \"0\"'\nseverity = 'if(pay.n < 1000, \"ticket\", \"page\")'";
    let scene = payments(&format!("{PAYMENTS}{alert}"));
    pay(&scene, 0..2000);
    scene.drain("");
    let manager = Server::start(|_| (200, String::new()));
    scene.operate("forward", &format!("--sink busy --drain --alertmanager http://{}", manager.address)).expect(0, &[]);
    let posts =
        manager.requests().into_iter().flat_map(|request| serde_json::from_str::<Vec<Value>>(&request.body).unwrap());
    let alerts: Vec<Value> = posts.collect();
    let last_end = |severity: &str| {
        let last = alerts.iter().rfind(|alert| alert["labels"]["severity"] == severity);
        last.unwrap()["endsAt"].as_str().unwrap().to_string()
    };
    let page = alerts.iter().find(|alert| alert["labels"]["severity"] == "page").unwrap();
    assert_eq!(last_end("ticket"), page["startsAt"]);
    assert!(last_end("page") > last_end("ticket"), "{alerts:?}");
}
