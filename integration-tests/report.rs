//! `replay --report`, in headless Chromium.

use crate::support::browser::Browser;
use crate::support::process::Folder;
use serde_json::{Value, json};

const TOPOLOGY: &str = r#"
name = "report"
phase = "1s"
[sources.s]
topic = "in"
key = ["order"]
time = "t"
grace = "0s"
fields = { x = "number" }
[nodes]
high = "s.x > avg(s.x) by ()"
[sinks.held]
topic = "out"
alert = "held(s.x > 5, 10s) and high"
[sinks.rising]
topic = "out"
when = "rose(high)"
[sinks.jumps]
topic = "out"
each = "s"
when = "s.x > 2 * before(s.x)"
fields = ["s.x"]
"#;

/// The order 3 is high from 00:02 to 00:06 of ten minutes. One record is late, and one is bad.
const INPUT: &str = "t,order,x\n0,3,1\n0,36,1\n0,7,1\n120,3,9\n360,3,0.5\n300,7,1\n400,7,many\n599,36,1\n";

fn report(flags: &str, width: u32) -> (Folder, Browser) {
    let folder = Folder::new().with("t.toml", TOPOLOGY).with("in.csv", INPUT);
    folder.run(&format!("replay t.toml --input in=in.csv --report page.html {flags}")).expect(0, &[]);
    let browser = Browser::open(&format!("file://{}/page.html", folder.path().display()), width);
    (folder, browser)
}

const TICKS: &str = "$$('#rows > details:first-child .tick').map((tick) => tick.textContent)";

#[test]
fn it_begins_with_the_input_and_shows_every_condition_and_its_parts() {
    let (_folder, browser) = report("--key order=3 --key order=36", 1200);
    browser.shows(&["1 late record of s", "1 rejected record of s", "in.csv:8", "order = 3 (3)", "order = 36"]);
    assert_eq!(browser.value("$$('#input td').map((cell) => cell.innerText)"), json!(["s", "8", "0", "1", "1"]));
    assert_eq!(browser.value("$$('#rows > details').map((row) => row.open)"), json!([true, true]));

    // At 00:04, and then at the record of 00:02.
    let [left, width, top] = ["left", "width", "top"]
        .map(|side| browser.value(&format!("$('[data-points] svg').getBoundingClientRect().{side}")).as_f64().unwrap());
    let at = |share: f64| json!({"type": "pointerMove", "x": (left + width * share) as i64, "y": top as i64 + 9});
    let values = || {
        let pairs = "$$('#rows > details:first-child [data-points]').map((line) => \
                     `${line.querySelector('span').innerText.trim()}: ${line.querySelector('output').value}`)";
        browser
            .value(pairs)
            .as_array()
            .unwrap()
            .iter()
            .map(|text| text.as_str().unwrap().to_string())
            .collect::<Vec<_>>()
    };
    browser.use_mouse(json!([at(0.4)]));
    let expected = [
        "firing: true",
        "condition held(s.x > 5, 10s) and high: true",
        "held(s.x > 5, 10s): true",
        "s.x > 5: true",
        "condition rose(high): false",
        "{} avg(s.x) by (): 3.6667",
        "s.x: 9",
    ];
    assert!(expected.iter().all(|line| values().contains(&line.to_string())), "{:#?}", values());
    browser.use_mouse(json!([at(0.2)]));
    let expected = ["condition s.x > 2 * before(s.x): true", "2 * before(s.x): 2", "before(s.x): 1", "written: true"];
    assert!(expected.iter().all(|line| values().contains(&line.to_string())), "{:#?}", values());

    assert_eq!(browser.value(TICKS)[1], "00:01");
    let [down, up] = ["pointerDown", "pointerUp"].map(|kind| json!({"type": kind, "button": 0}));
    browser.use_mouse(json!([at(0.19), down, at(0.26), up]));
    assert!(browser.value(TICKS).as_array().unwrap().contains(&Value::from("00:02:10")), "{}", browser.value(TICKS));
    browser.act("[data-action=all]", "click", json!({}));
    assert_eq!(browser.value(TICKS)[1], "00:01");
}

#[test]
fn its_timelines_fill_a_narrow_window_and_their_text_keeps_its_size() {
    let (_folder, browser) = report("", 390);
    browser.awaits(TICKS, json!(["1970-01-01", "00:05", "00:10"]));
    browser.assert_fits_window();
    assert!(browser.value("$('[data-points] svg').clientWidth").as_i64() > Some(330));
    assert!(browser.value("$('.tick').getBoundingClientRect().height").as_f64() >= Some(11.0));
    browser.act("[data-action=in]", "click", json!({}));
    assert_eq!(browser.value(TICKS), json!(["00:04", "00:06"]));
}
