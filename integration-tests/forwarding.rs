//! `forward`, to a webhook and to a real Alertmanager.

use crate::support::monitors::Monitor;
use crate::support::process::{self, Folder, Running};
use crate::support::scene::Scene;
use crate::support::server::{Request, Server};
use crate::support::{eventually, free_ports};
use rdkafka::producer::{BaseRecord, Producer};
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

const TOPOLOGY: &str = r#"
name = "forwarding"
phase = "1s"
[sources.s]
topic = "in"
key = { group = "id" }
time = "t"
grace = "0s"
fields = { x = "number" }
[sinks.high]
topic = "out"
alert = "s.x > 5"
fields = ["s.x"]
[sinks.low]
topic = "out"
alert = "s.x < 5"
fields = ["s.x"]
[sinks.packed]
topic = "avro"
format = "avro"
framing = "single-object"
alert = "s.x > 5"
fields = ["s.x"]
"#;

fn happen(scene: &Scene, records: &[(i64, &str, i64)]) {
    records.iter().for_each(|(t, id, x)| scene.send("in", 0, &json!({"t": t, "id": id, "x": x})));
    scene.drain("");
}

#[test]
fn a_webhook_gets_each_committed_record_through_refusals_and_restarts() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1), ("out", 1)]);
    let aborted = scene.kafka.writer(&[("transactional.id", &scene.topic("aborted"))]);
    aborted.0.init_transactions(None).and_then(|()| aborted.0.begin_transaction()).unwrap();
    aborted.send(BaseRecord::to(&scene.topic("out")).payload(br#"{"time": 0, "group": "never", "status": "firing"}"#));
    aborted.flush();
    aborted.0.abort_transaction(None).unwrap();
    scene.send("out", 0, &json!("a stranger's record"));
    happen(&scene, &[(0, "a", 9), (1, "a", 1)]);

    let status = Arc::new(AtomicU16::new(503));
    let hook = Server::start({
        let status = status.clone();
        move |_| (status.load(Ordering::Relaxed), "no".into())
    });
    let flags = |sink: &str| format!("--sink {sink} --webhook http://me:hunter2@{}/hunter2", hook.address);
    let taken = || {
        hook.requests()
            .into_iter()
            .filter(|request| request.status == 200)
            .map(|request| request.body)
            .collect::<Vec<_>>()
    };
    let forwarder = Running::start(&mut scene.operation("forward", &flags("high")));
    eventually(|| (hook.requests().len() > 2).then_some(()), || forwarder.log());
    let log = forwarder.kill();
    assert!(log.contains("HTTP 503") && log.contains("is no record of the sink") && !log.contains("hunter2"), "{log}");

    status.store(404, Ordering::Relaxed);
    scene.operate("forward", &flags("high")).expect(1, &["HTTP 404"]);
    status.store(200, Ordering::Relaxed);
    let records = [
        r#"{"sink":"high","time":"1970-01-01T00:00:00Z","group":"a","status":"firing","x":9}"#,
        r#"{"sink":"high","time":"1970-01-01T00:00:01Z","group":"a","status":"resolved","x":1}"#,
    ];
    for sink in ["high", "high", "packed"] {
        scene.operate("forward", &format!("{} --drain", flags(sink))).expect(0, &[]);
    }
    assert_eq!(taken(), [records.map(String::from), records.map(|record| record.replace("high", "packed"))].concat());
    assert_eq!(hook.requests()[0].headers["authorization"], "Basic bWU6aHVudGVyMg==");
}

#[test]
fn a_refused_record_holds_the_place_until_it_is_skipped() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1), ("out", 1)]);
    happen(&scene, &[(0, "a", 9), (1, "bad", 9), (2, "c", 9)]);
    let hook = Server::start(|request| (if request.body.contains("bad") { 400 } else { 200 }, String::new()));
    let flags = format!("--sink high --drain --webhook http://{}/to/me@127.0.0.1:1", hook.address);
    for _ in 0..2 {
        scene.operate("forward", &flags).expect(1, &["HTTP 400", "--skip-refused"]);
    }
    scene.operate("forward", &format!("{flags} --skip-refused")).expect(0, &["HTTP 400", "is passed over"]);
    scene.operate("forward", &flags).expect(0, &[]);
    assert_eq!(keys_sent_to(&hook), ["a", "bad", "bad", "bad", "c"]);
}

#[test]
fn alertmanager_keeps_what_is_firing_through_both_their_restarts() {
    let (scene, [port], pager) =
        (Scene::new(TOPOLOGY, &[("in", 1)]), free_ports(), Server::start(|_| (200, String::new())));
    let serve = || Monitor::alertmanager(scene.folder.path(), port, &pager.address);
    let flags = format!("--sink high --alertmanager http://127.0.0.1:{port}/ --label severity=page --repeat 500ms");
    let start = || Running::start(&mut scene.operation("forward", &flags));
    let await_alerts = |manager: &Monitor, keys: &[&str]| {
        let check = || {
            let mut alerts = manager.json("/api/v2/alerts").as_array().unwrap().clone();
            alerts.sort_by_key(|alert| alert["labels"]["key_group"].to_string());
            alerts.iter().map(|alert| &alert["labels"]["key_group"]).eq(keys).then_some(alerts)
        };
        eventually(check, || format!("{keys:?} in {}", manager.json("/api/v2/alerts")))
    };
    let is_paged = |status: &str| {
        let notices = pager.requests().into_iter().map(|request| request.body.parse::<Value>().unwrap());
        notices.into_iter().find(|notice| notice["status"] == status && notice["groupLabels"]["key_group"] == "b")
    };

    happen(&scene, &[(0, "a\"}", 9), (0, "b", 8), (0, "c", 7), (1, "c", 1)]);
    let forwarder = start();
    forwarder.says("cannot deliver");
    let manager = serve();
    let alert = await_alerts(&manager, &["a\"}", "b"]).remove(1);
    assert_eq!(
        alert["labels"],
        json!({"alertname": "high", "group": scene.group, "key_group": "b", "severity": "page"})
    );
    assert_eq!(alert["annotations"], json!({"x": "8"}));
    eventually(|| is_paged("firing"), || manager.server.log());
    happen(&scene, &[(2, "b", 1)]);
    await_alerts(&manager, &["a\"}"]);
    eventually(|| is_paged("resolved"), || manager.server.log());

    // Its place is past the record that fired, and the new Alertmanager knows nothing.
    forwarder.stop();
    drop(manager);
    let (manager, forwarder) = (serve(), start());
    let first_end = await_alerts(&manager, &["a\"}"])[0]["endsAt"].take();
    eventually(
        || (await_alerts(&manager, &["a\"}"])[0]["updatedAt"].as_str() > first_end.as_str()).then_some(()),
        || forwarder.log(),
    );
    forwarder.kill();
    await_alerts(&manager, &[]);
}

fn keys_sent_to(hook: &Server) -> Vec<Value> {
    hook.requests().into_iter().map(|request| request.body.parse::<Value>().unwrap()["group"].take()).collect()
}

#[test]
fn each_target_has_a_place_of_its_own_which_starts_at_the_one_they_once_shared() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1), ("out", 1)]);
    let hooks = [(); 3].map(|()| Server::start(|_| (200, String::new())));
    let forward = |hook: &Server, flags: &str| {
        scene
            .operate("forward", &format!("--sink high --drain --webhook http://{}/ {flags}", hook.address))
            .expect(0, &[])
    };
    happen(&scene, &[(0, "a", 9)]);
    forward(&hooks[0], "");
    forward(&hooks[1], "");
    // The group in which release 0.1.0 kept the place of any webhook.
    let shared = format!("--forward-group {}", scene.topic("high-webhook"));
    forward(&hooks[2], &shared);

    happen(&scene, &[(1, "b", 9)]);
    for hook in &hooks {
        forward(hook, "");
        assert_eq!(keys_sent_to(hook), ["a", "b"]);
    }
    forward(&hooks[0], &shared).expect(0, &["last kept the place of another target"]);
}

#[test]
fn every_alertmanager_gets_every_alert_while_another_is_down_or_refuses() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    let (ports, pager) = (free_ports::<2>(), Server::start(|_| (200, String::new())));
    let refusing = Server::start(|_| (404, String::new()));
    let flags = format!(
        "--sink high --alertmanager http://127.0.0.1:{},http://127.0.0.1:{} --alertmanager http://{}",
        ports[0], ports[1], refusing.address
    );
    happen(&scene, &[(0, "a", 9)]);
    let forwarder = Running::start(&mut scene.operation("forward", &flags));
    assert!(forwarder.says("giving this target up").contains("HTTP 404"));
    for port in ports {
        let folder = Folder::new();
        let manager = Monitor::alertmanager(folder.path(), port, &pager.address);
        let has_alert = || (manager.json("/api/v2/alerts")[0]["labels"]["key_group"] == "a").then_some(());
        eventually(has_alert, || forwarder.log());
    }
    forwarder.signal("TERM");
    forwarder.finish().expect(1, &["HTTP 404"]);
}

#[test]
fn a_resolved_and_a_firing_of_one_phase_differ_only_in_their_status() {
    let mut scene = Scene::new(TOPOLOGY, &[("in", 1), ("out", 1)]);
    happen(&scene, &[(0, "a", 9)]);
    scene.kafka.delete_before(&scene.topic("in"), 0, 1);
    // The source's keys cannot be built again, and the key is back in the first phase after that.
    scene.set_topology(&TOPOLOGY.replace("grace", "forget_after = \"1d\"\ngrace"));
    scene.send("in", 0, &json!({"t": 1, "id": "a", "x": 9}));
    scene.drain("--drop-state");
    let hook = Server::start(|_| (200, String::new()));
    scene.operate("forward", &format!("--sink high --drain --webhook http://{}/", hook.address)).expect(0, &[]);
    let identity = |request: &Request| {
        let record: Value = request.body.parse().unwrap();
        ["time", "group", "status"].map(|name| record[name].as_str().unwrap()).join(" ")
    };
    let identities: Vec<_> = hook.requests().iter().map(identity).collect();
    assert_eq!(identities[1..], ["1970-01-01T00:00:01Z a resolved", "1970-01-01T00:00:01Z a firing"]);
}

#[test]
fn a_header_whose_name_is_not_text_stops_neither_forward_nor_init() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1), ("out", 1)]);
    let mut produce = process::python(scene.folder.path(), "client.py", &["produce_odd_header", &scene.kafka.address]);
    process::finish(produce.arg(scene.topic("out"))).expect(0, &[]);
    let hook = Server::start(|_| (200, String::new()));
    scene.operate("forward", &format!("--sink high --drain --webhook http://{}/", hook.address)).expect(0, &[]);
    assert_eq!(keys_sent_to(&hook), ["odd"]);
    let mut init = process::inphase(scene.folder.path());
    process::finish(init.args(["init", "--topic", &scene.topic("out"), "-b", &scene.kafka.address])).expect(0, &[]);
}

#[test]
fn a_correction_reaches_a_webhook_and_alertmanager() {
    let scene = Scene::new(&TOPOLOGY.replace("grace = \"0s\"", ""), &[("in", 1), ("out", 1)]);
    happen(&scene, &[(0, "a", 0), (9, "a", 9)]);
    happen(&scene, &[(2, "a", 9), (4, "a", 0)]);
    let hook = Server::start(|_| (200, String::new()));
    scene.operate("forward", &format!("--sink high --drain --webhook http://{}/", hook.address)).expect(0, &[]);
    let requests = hook.requests();
    let is_correction: Vec<_> = requests.iter().map(|one| one.headers.contains_key("inphase-correction")).collect();
    assert_eq!(is_correction, [false, true, true, true]);
    assert_eq!(requests[0].body, requests[3].body);
    assert_ne!(requests[0].headers["idempotency-key"], requests[3].headers["idempotency-key"]);

    let [port] = free_ports();
    let manager = Monitor::alertmanager(scene.folder.path(), port, &hook.address);
    // The correction resolves it at a time before that at which it last fired.
    happen(&scene, &[(10, "b", 9), (20, "b", 9), (30, "b", 0), (40, "b", 9)]);
    happen(&scene, &[(15, "b", 0)]);
    scene.operate("forward", &format!("--sink high --drain --alertmanager http://127.0.0.1:{port}/")).expect(0, &[]);
    assert_eq!(manager.json("/api/v2/alerts").as_array().unwrap().len(), 2);
}
