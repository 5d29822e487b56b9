//! Headless Chromium, through WebDriver.

use super::process::Running;
use super::{call, eventually, free_ports};
use serde_json::{Value, json};
use std::process::Command;

pub struct Browser {
    session: String,
    _driver: Running,
}

impl Browser {
    /// The window is so many pixels wide.
    pub fn open(url: &str, width: u32) -> Browser {
        let [port] = free_ports();
        let driver = Running::start(Command::new("chromedriver").arg(format!("--port={port}")));
        let flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update \
                     disable-sync disable-dev-shm-usage no-proxy-server";
        let is_root = Command::new("id").arg("-u").output().unwrap().stdout == b"0\n";
        let flags: Vec<_> =
            flags.split(' ').chain(is_root.then_some("no-sandbox")).map(|flag| format!("--{flag}")).collect();
        let sessions = format!("http://127.0.0.1:{port}/session");
        let wish = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}});
        let (_, answer) = eventually(|| call(&sessions, Some(&wish)), || driver.log());
        let id = answer.parse::<Value>().unwrap()["value"]["sessionId"].as_str().map(String::from);
        let browser = Browser { session: format!("{sessions}/{}", id.expect(&answer)), _driver: driver };
        // A window of its own cannot be as narrow as a phone's.
        let screen = json!({"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": false});
        let resize = json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": screen});
        browser.command("/goog/cdp/execute", Some(resize)).unwrap();
        browser.go(url);
        browser
    }

    pub fn go(&self, url: &str) {
        self.command("/url", Some(json!({"url": url}))).unwrap();
    }

    /// The value of an expression of JavaScript. `$` and `$$` find one element, or all.
    pub fn value(&self, expression: &str) -> Value {
        let finders = "const $ = (s) => document.querySelector(s), $$ = (s) => [...document.querySelectorAll(s)];";
        let script = json!({"script": format!("{finders} return {expression}"), "args": []});
        eventually(|| self.command("/execute/sync", Some(script.clone())), || format!("a value of {expression}"))
    }

    #[track_caller]
    pub fn awaits(&self, expression: &str, expected: Value) {
        eventually(
            || (self.value(expression) == expected).then_some(()),
            || format!("{expression} to be {expected}, and not {}", self.value(expression)),
        );
    }

    /// Each is one of WebDriver's actions of a pointer.
    pub fn use_mouse(&self, actions: Value) {
        self.command("/actions", Some(json!({"actions": [{"type": "pointer", "id": "mouse", "actions": actions}]})))
            .unwrap();
    }

    #[track_caller]
    pub fn assert_fits_window(&self) {
        assert_eq!(self.value("document.documentElement.scrollWidth - document.documentElement.clientWidth"), 0);
    }

    /// `None` if it failed, as when the page has just been loaded again.
    fn command(&self, path: &str, body: Option<Value>) -> Option<Value> {
        let (_, answer) =
            call(&format!("{}{path}", self.session), body.as_ref()).filter(|(status, _)| *status == 200)?;
        Some(answer.parse::<Value>().unwrap()["value"].take())
    }

    pub fn on(&self, selector: &str, action: &str, body: Option<Value>) -> Option<Value> {
        let found = self.command("/element", Some(json!({"using": "css selector", "value": selector})))?;
        self.command(&format!("/element/{}/{action}", found.as_object()?.values().next()?.as_str()?), body)
    }

    pub fn act(&self, selector: &str, action: &str, body: Value) {
        eventually(|| self.on(selector, action, Some(body.clone())), || format!("{selector} to take {action}"));
    }

    /// Waits until the page shows them all, with no markup of the data's among its elements.
    #[track_caller]
    pub fn shows(&self, phrases: &[&str]) {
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
