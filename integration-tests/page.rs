//! The live page, in headless Chromium.

use crate::support::browser::Browser;
use crate::support::live::clock;
use crate::support::process::{Running, await_shares};
use crate::support::scene::Scene;
use serde_json::{Value, json};

const TOPOLOGY: &str = r#"
name = "page"
phase = "1s"
[sources.s]
topic = "in"
key = ["id"]
time = "t"
grace = "0s"
idle_after = "never"
fields = { x = "number", note = "text" }
[nodes]
high = "s.x > 5 and s.note != '<i>'"
[sinks.out]
topic = "out"
alert = "high"
fields = ["s.x"]
"#;

const MARKUP: &str = "<b id=\"bold\">&amp;='/#?</b>";

fn open(instance: &Running, width: u32) -> Browser {
    Browser::open(&format!("http://{}/", instance.address()), width)
}

fn status(instance: &Running) -> Value {
    instance.get("/api/status").1.parse().unwrap()
}

#[track_caller]
fn assert_health(browser: &Browser, instance: &Running, grade: &str, phrases: &[&str]) {
    browser.shows(phrases);
    browser.awaits("document.body.firstElementChild.className", json!(format!("health {grade}")));
    assert_eq!(status(instance)["health"], grade);
    let series = instance.get("/metrics").1;
    let is_set = |line: &&str| line.starts_with("inphase_health{") && line.ends_with(" 1");
    assert!(series.lines().find(is_set).unwrap().contains(&format!("health=\"{grade}\"")), "{series}");
}

#[test]
fn it_follows_the_group_and_a_click_tells_why_now_or_then() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    let instance = scene.start("");
    let browser = open(&instance, 1200);
    assert_health(&browser, &instance, "ok", &["No record has come yet", "with task 0"]);

    let start = clock().floor();
    let send =
        |t: f64, id: &str, x: i64| scene.send("in", 0, &json!({"t": start + t, "id": id, "x": x, "note": MARKUP}));
    for (t, id, x) in [(0.0, MARKUP, 9), (0.0, "calm", 1), (1.0, "calm", 1), (2.0, "calm", 1)] {
        send(t, id, x);
    }
    let key = format!("id={MARKUP:?}");
    browser.shows(&["Alerts firing: 1", &key, "% saved", "/s", "behind the clock"]);
    assert_eq!(browser.value("$$('section').map((one) => one.id)"), json!(["alerts", "recent", "time", "graph"]));
    browser.awaits("$$('.sink.firing').length", json!(1));
    browser.act("#alerts td a", "click", json!({}));
    let firing = format!("out for {key} is firing");
    browser.shows(&[&firing, "s.note != '<i>'", &format!("s.note {MARKUP:?}"), "partition 0, offset 0"]);
    assert_eq!(browser.on("input", "property/value", None).unwrap(), MARKUP);

    for (id, phrase) in
        [("calm", "out for id=calm is not firing"), ("nobody", "no record of such a key has been accepted")]
    {
        browser.act("input", "clear", json!({}));
        browser.act("input", "value", json!({"text": id}));
        browser.act("button", "click", json!({}));
        browser.shows(&[phrase]);
    }

    send(3.0, MARKUP, 2);
    send(5.0, "calm", 1);
    browser.act("h1 a", "click", json!({}));
    browser.shows(&["Alerts firing: 0", "resolved x = 2", "firing x = 9"]);
    browser.awaits("$$('.sink.firing').length", json!(0));
    browser.act("#recent tbody tr:last-child a", "click", json!({}));
    browser.shows(&[&firing, "s.x 9"]);
}

#[test]
fn it_says_when_records_are_rejected_and_when_output_is_behind() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    let instance = scene.start("");
    let browser = open(&instance, 1200);
    for _ in 0..3 {
        scene.send("in", 0, &json!({"t": clock(), "id": "a", "x": "warm"}));
    }
    let rejected = ["The source s rejects every record", "3 rejected records of s", "offset 2 of partition 0"];
    assert_health(&browser, &instance, "stalled", &rejected);
    scene.operate("why", "--key id=a").expect(1, &["3 rejected records of `s`"]);

    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    let instance = scene.start("");
    browser.go(&format!("http://{}/", instance.address()));
    let start = clock() - 905.0;
    for t in [0.0, 5.0] {
        scene.send("in", 0, &json!({"t": start + t, "id": "a", "x": 1}));
    }
    assert_health(&browser, &instance, "degraded", &["Output is 15m behind the clock"]);
    assert!(status(&instance)["behind_seconds"].as_f64().unwrap() >= 900.0);
    assert!(instance.metric("inphase_behind_seconds") >= 900.0);

    scene.send("in", 0, &json!({"t": start, "id": "a", "x": 1}));
    browser.shows(&["1 late record of s", "out of order by up to 5s"]);
    let why = scene.operate("why", "--key id=a").expect(0, &[]).out;
    assert!(why.contains("1 late record of `s`. The last one, at offset 2 of partition 0"), "{why}");
    scene.operate("why", "--key id=b").expect(1, &["has been accepted", "1 late record"]);

    instance.stop();
    browser.shows(&["This instance does not answer"]);
}

#[test]
fn it_names_what_holds_time_only_once_time_stands_still() {
    // Its phase is long enough for the first look to come before time counts as held.
    let scene = Scene::new(&TOPOLOGY.replace("phase = \"1s\"", "phase = \"15s\""), &[("in", 2)]);
    let instance = scene.start("");
    let browser = open(&instance, 1200);
    browser.shows(&["No record has come yet", "waited for"]);
    assert_eq!(browser.value("document.body.innerText.includes('holds time')"), false);
    scene.send("in", 0, &json!({"t": clock(), "id": "a", "x": 9}));
    browser.shows(&["holds time", "Time is waiting for partition"]);
    assert_health(&browser, &instance, "stalled", &["Event time has stood still for 1m"]);
}

#[test]
fn a_record_of_an_each_sink_is_explained_by_its_own_values_on_any_instance() {
    let scene = Scene::new(&TOPOLOGY.replace("alert =", "each = \"s\"\nwhen ="), &[("in", 1)]);
    let instances = [scene.start(""), scene.start("")];
    await_shares(&instances, &[0, 1]);
    let start = clock().floor();
    for (t, x) in [(0.1, 901), (0.2, 2), (2.0, 1)] {
        scene.send("in", 0, &json!({"t": start + t, "id": "a", "x": x, "note": MARKUP}));
    }
    let standby = instances.iter().find(|instance| instance.metric("inphase_tasks") == 0.0).unwrap();
    let browser = open(standby, 390);
    browser.act("#recent summary", "click", json!({}));
    browser.shows(&["high true", "s.x 901", &format!("s.note {MARKUP:?}")]);
    browser.assert_fits_window();
}

#[test]
fn it_shows_withdrawn_records() {
    let scene = Scene::new(&crate::support::live::topology("alert = 'count(s, 1h) == 1'"), &[("in", 1)]);
    let instance = scene.start("");
    let browser = open(&instance, 1200);
    let record = json!({"t": clock(), "id": "a"});
    scene.send("in", 0, &record);
    browser.shows(&["Alerts firing: 1"]);
    scene.send("in", 0, &record);
    let phrases = ["1 withdrawn record of out", "withdrawn: firing", "correction: resolved", "Alerts firing: 0"];
    assert_health(&browser, &instance, "degraded", &phrases);
    let letter = scene.operate("tail", "--dead-letters --drain").expect(0, &[]).out.parse::<Value>().unwrap();
    assert_eq!((&letter["reason"], &letter["record"]["status"]), (&json!("withdrawn"), &json!("firing")));
}

#[test]
fn any_instance_tells_of_the_whole_group_and_reaches_every_alert() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    let instances = [scene.start("--tasks 2"), scene.start("--tasks 2")];
    await_shares(&instances, &[1, 1]);
    let start = clock().floor();
    scene.send("in", 0, &json!({"t": start, "x": 1}));
    for id in 0..60 {
        scene.send("in", 0, &json!({"t": start, "id": format!("m{id}"), "x": 9, "note": ""}));
    }
    scene.send("in", 0, &json!({"t": start + 2.0, "id": "last"}));
    instances.iter().for_each(|instance| instance.reaches("inphase_frontier_timestamp_seconds", start + 2.0));
    // One of the two reads the only partition, and the page is that of the other.
    let [reader, other] = match instances {
        [first, second] if first.metric("inphase_records_total") > 0.0 => [first, second],
        [first, second] => [second, first],
    };
    let browser = open(&other, 1200);
    browser.shows(&["Alerts firing: 60", "Showing 25 of 60", "1 rejected record of s", &reader.address()]);
    browser.awaits("$('#health').className", json!("health degraded"));

    let mut keys = std::collections::BTreeSet::new();
    for count in [25, 50, 60] {
        let gather = || {
            let shown = browser.value("$$('#alerts tbody td:nth-child(2)').map((cell) => cell.innerText)");
            keys.extend(shown.as_array().unwrap().iter().map(Value::to_string));
            (keys.len() == count).then_some(())
        };
        crate::support::eventually(gather, || format!("{count} different alerts"));
        if count < 60 {
            browser.act("#older", "click", json!({}));
        }
    }
    browser.act("input", "value", json!({"text": "M5"}));
    browser.act("button", "click", json!({}));
    browser.shows(&["Alerts firing: 60", "Showing 11 of 11 that match"]);
    assert_eq!(other.get("/api/alerts?filter=m5").1.parse::<Value>().unwrap()["matching_alerts"], 11);

    browser.go(&format!("http://{}/why?sink=out", other.address()));
    browser.shows(&["The list is cut: it shows 5 of 60 rows", "1 rejected record of s"]);

    browser.go(&format!("http://{}/", other.address()));
    reader.signal("STOP");
    browser.shows(&["Nothing is known of task", "Alerts firing: not known"]);
}

#[test]
fn a_narrow_window_holds_long_keys_and_a_refresh_keeps_scroll_and_focus() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    let instance = scene.start("");
    let start = clock().floor();
    let fire = |t: f64, id: String| {
        scene.send("in", 0, &json!({"t": start + t, "id": id, "x": 9, "note": "n".repeat(500)}));
        scene.send("in", 0, &json!({"t": start + t + 1.0, "id": "calm"}));
    };
    fire(0.0, "k".repeat(8000));
    let browser = open(&instance, 390);
    browser.shows(&["Alerts firing: 1"]);
    browser.assert_fits_window();

    browser.act("input", "value", json!({"text": "half typed"}));
    browser.value("($('#alerts td a').focus(), $('.graph').scrollLeft = 50, window.scrollTo(0, 60), window.link = document.activeElement, 0)");
    fire(1.0, "newer".into());
    browser.shows(&["Alerts firing: 2"]);
    let kept = "[document.activeElement === link, link.href.includes('kkk'), $('input').value, $('.graph').scrollLeft, scrollY]";
    assert_eq!(browser.value(kept), json!([true, true, "half typed", 50, 60]));

    browser.act("#alerts tbody tr:last-child a", "click", json!({}));
    browser.shows(&["is firing", "nnn"]);
    browser.assert_fits_window();
}
