//! The live page, in headless Chromium.

use crate::support::process::Running;
use crate::support::scene::Scene;
use crate::support::{call, eventually, free_ports};
use serde_json::{Value, json};
use std::process::Command;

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
"#;

const MARKUP: &str = "<b id=\"bold\">&amp;='/#?</b>";

struct Browser {
    session: String,
    _driver: Running,
}

impl Browser {
    fn open() -> Browser {
        let [port] = free_ports();
        let driver = Running::start(Command::new("chromedriver").arg(format!("--port={port}")));
        let flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update \
                     disable-sync disable-dev-shm-usage no-proxy-server";
        let is_root = Command::new("id").arg("-u").output().unwrap().stdout == b"0\n";
        let flags: Vec<_> =
            flags.split(' ').chain(is_root.then_some("no-sandbox")).map(|flag| format!("--{flag}")).collect();
        let (url, wish) = (
            format!("http://127.0.0.1:{port}/session"),
            json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}}),
        );
        let (_, answer) = eventually(|| call(&url, Some(&wish)), || driver.log());
        let id = answer.parse::<Value>().unwrap()["value"]["sessionId"].as_str().map(String::from);
        Browser { session: format!("{url}/{}", id.expect(&answer)), _driver: driver }
    }

    /// `None` if it failed, as when the page has just been loaded again.
    fn command(&self, path: &str, body: Option<Value>) -> Option<Value> {
        let (_, answer) =
            call(&format!("{}{path}", self.session), body.as_ref()).filter(|(status, _)| *status == 200)?;
        Some(answer.parse::<Value>().unwrap()["value"].take())
    }

    fn on(&self, selector: &str, action: &str, body: Option<Value>) -> Option<Value> {
        let found = self.command("/element", Some(json!({"using": "css selector", "value": selector})))?;
        self.command(&format!("/element/{}/{action}", found.as_object()?.values().next()?.as_str()?), body)
    }

    fn act(&self, selector: &str, action: &str, body: Value) {
        eventually(|| self.on(selector, action, Some(body.clone())), || format!("{selector} to take {action}"));
    }

    /// Waits until the page shows them all, with no markup of the data's among its elements.
    #[track_caller]
    fn shows(&self, phrases: &[&str]) {
        let text =
            || self.on("body", "text", None).and_then(|text| text.as_str().map(String::from)).unwrap_or_default();
        eventually(
            || Some(text()).filter(|text| phrases.iter().all(|phrase| text.contains(phrase))),
            || format!("{phrases:?} in:\n{}", text()),
        );
        assert_eq!(self.on("#bold, i", "text", None), None);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build()).delete(&self.session).call();
    }
}

#[test]
fn it_follows_the_group_and_a_click_tells_why() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    let (instance, browser) = (scene.start(""), Browser::open());
    browser.command("/url", Some(json!({"url": format!("http://{}/", instance.address())}))).unwrap();
    browser.shows(&["Time is waiting for partition 0", "no phase has run yet"]);

    for (t, id, x) in [(0, MARKUP, 9), (0, "calm", 1), (1, "calm", 1), (2, "calm", 1)] {
        scene.send("in", 0, &json!({"t": t, "id": id, "x": x, "note": MARKUP}));
    }
    let key = format!("id={MARKUP:?}");
    browser.shows(&[&key, "% saved", "/s", "holds time"]);
    browser.act("td a", "click", json!({}));
    browser.shows(&[
        &format!("out for {key} is firing"),
        "s.note != '<i>'",
        &format!("s.note {MARKUP:?}"),
        "partition 0, offset 0",
    ]);
    assert_eq!(browser.on("input", "property/value", None).unwrap(), MARKUP);

    browser.act("input", "clear", json!({}));
    browser.act("input", "value", json!({"text": "calm"}));
    browser.act("button", "click", json!({}));
    browser.shows(&["out for id=calm is not firing", "partition 0, offset 2"]);
}
