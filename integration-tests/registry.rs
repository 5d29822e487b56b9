//! Registries that are down, that refuse, or that answer in ways of their own.

use crate::avro::READINGS;
use crate::support::process::{self, make_certificate};
use crate::support::registry::{apicurio, confluent, stand_in};
use crate::support::scene::Scene;
use crate::support::server::Server;
use crate::support::{call, eventually, free_ports};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Its records are bare numbers.
const NUMBERS: &str = r#"
name = "numbers"
phase = "1s"
[sources.s]
topic = "in"
format = "avro"
key = []
fields = { x = { path = "$value" } }
[sinks.out]
topic = "out"
fields = { total = "sum(s.x, 1d)" }
"#;

/// Sends the Avro long 7 under a schema's id.
fn send_seven(scene: &Scene, id: u32) {
    let payload = [&[0][..], &id.to_be_bytes(), &[14]].concat();
    scene.writer.send(BaseRecord::to(&scene.topic("in")).payload(&payload[..]));
    scene.writer.flush();
}

fn total(scene: &Scene) -> Value {
    scene.output("out").pop().map_or(Value::Null, |mut record| record["total"].take())
}

/// A registry that answers by a request's decoded path and query.
fn scripted(answer: impl Fn(&str) -> (u16, Value) + Send + 'static) -> Server {
    Server::start(move |request| {
        let (status, body) = answer(&percent_encoding::percent_decode_str(&request.path).decode_utf8_lossy());
        (status, body.to_string())
    })
}

fn error(status: u16, code: u32) -> (u16, Value) {
    (status, json!({"error_code": code, "message": "no"}))
}

#[test]
fn a_registry_that_is_down_or_wrong_makes_no_dead_letter() {
    let scene = Scene::new(&READINGS.replace("format = \"avro\"\nkey_format = \"avro\"", ""), &[("in", 1)]);
    let (_server, address) = stand_in(&scene, &[]);
    let (url, down) = (format!("http://{address}"), scene.folder.path().join("down"));
    confluent(&scene, "produce_with_guids", &url, "in");
    scene
        .start(&format!("--schema-registry {url}/elsewhere"))
        .finish()
        .expect(1, &["does not answer as a schema registry"]);

    std::fs::write(&down, "").unwrap();
    let waiting = |flags: &str| {
        let instance = scene.start(&format!("--schema-registry {url} {flags}"));
        assert!(instance.says("waiting for the schema registry").contains("HTTP 503"));
        instance
    };
    waiting("").stop();
    let instance = waiting("--drain");
    std::fs::remove_file(down).unwrap();
    instance.finish().expect(0, &["having read 3 records"]);
    assert_eq!(scene.output("out").len(), 3);
    scene.assert_dead_letters(&[]);
}

#[test]
fn the_registry_takes_tls_and_credentials_that_no_log_shows() {
    let scene = Scene::new(READINGS, &[("in", 1)]);
    make_certificate(scene.folder.path(), "registry");
    std::fs::write(scene.folder.path().join("token"), "hunter2-token\n").unwrap();
    // The first is `me:hunter2@`.
    let accepted = [
        "--authorization",
        "Basic bWU6aHVudGVyMkA=",
        "--authorization",
        "Bearer hunter2-token",
        "--tls",
        "registry.pem",
    ];
    let (_server, address) = stand_in(&scene, &accepted);

    let run = |user: &str, variables: &[(&str, &str)]| {
        let mut command = scene.command(&format!("--drain --schema-registry https://{user}{address}"));
        command
            .env("RUST_LOG", "trace")
            .envs(variables.iter().map(|(name, value)| (format!("INPHASE_SCHEMA_REGISTRY_{name}"), value)));
        let finished = process::finish(&mut command);
        assert!(!finished.log.contains("hunter2") && !finished.log.contains("bWU6aHVudGVy"), "{}", finished.log);
        finished
    };
    let trust = ("CA_FILE", "registry.crt");
    run("me:hunter2%40@", &[]).expect(1, &["is not trusted"]);
    run("me:hunter2@", &[trust]).expect(1, &["refused this instance's credentials"]);
    run("me:hunter2%40@", &[trust]).expect(0, &["drained"]);
    run("", &[trust, ("USER", "me"), ("PASSWORD", "hunter2@")]).expect(0, &["drained"]);
    run("", &[trust, ("TOKEN_FILE", "token")]).expect(0, &["drained"]);
}

#[test]
fn of_several_servers_the_one_that_answers_is_used() {
    let scene = Scene::new(NUMBERS, &[("in", 1)]);
    let path = format!("{}/subjects/{}-value/versions", apicurio(), scene.topic("in"));
    let registered: Value = call(&path, Some(&json!({"schema": r#""long""#}))).unwrap().1.parse().unwrap();
    send_seven(&scene, registered["id"].as_u64().unwrap() as u32);
    // This registry has no route for the GUIDs that newer serializers put in a header.
    let guid = OwnedHeaders::new().insert(Header { key: "__value_schema_id", value: Some(&[1; 17][..]) });
    scene.writer.send(BaseRecord::to(&scene.topic("in")).payload(&[14][..]).headers(guid));
    scene.writer.flush();

    let failing = scripted(|_| error(503, 50301));
    let list = format!("http://127.0.0.1:{},http://{},{}", free_ports::<1>()[0], failing.address, apicurio());
    assert!(!scene.drain(&format!("--schema-registry {list}")).log.contains("waiting for the schema registry"));
    assert_eq!((total(&scene), failing.requests().len()), (json!(7), 1));
    scene.assert_dead_letters(&["for which the registry answers HTTP 404"]);
}

/// As Confluent's does: an id is looked for in the subject's context, and without a subject in the default one.
#[test]
fn an_id_is_looked_up_in_the_context_of_its_topic() {
    let scene = Scene::new(NUMBERS, &[("in", 1)]);
    let subject = format!("{}-value", scene.topic("in"));
    let registry = scripted(move |path| match path.split_once("?subject=") {
        Some(("/schemas/ids/1", asked)) if asked == subject => {
            let references = json!([{"name": "Amount", "subject": "amounts", "version": 1}]);
            (200, json!({"subject": format!(":.shop:{subject}"), "schema": r#""Amount""#, "references": references}))
        }
        Some(_) => error(404, 40403),
        None if path.starts_with("/subjects/:.shop:amounts/versions/1") => (
            200,
            json!({"schema": r#"{"type": "enum", "name": "Amount", "symbols": ["0", "1", "2", "3", "4", "5", "6", "70"]}"#}),
        ),
        None if path == "/schemas/ids/1" || path == "/schemas/ids/2" => (200, json!({"schema": r#""long""#})),
        None => error(404, 40401),
    });
    send_seven(&scene, 1);
    // This one's subject is named after its record.
    send_seven(&scene, 2);
    scene.drain(&format!("--schema-registry http://{}", registry.address));
    assert_eq!(total(&scene), 77);
}

#[test]
fn whatever_a_registry_answers_for_one_id_the_job_goes_on() {
    let scene = Scene::new(NUMBERS, &[("in", 1)]);
    let registry = scripted(|path| match path.split('?').next().unwrap() {
        "/schemas/ids/1" => (200, json!({"schema": r#""long""#})),
        "/schemas/ids/2" => error(404, 40401),
        "/schemas/ids/3" => error(403, 40301),
        "/schemas/ids/4" => error(400, 0),
        "/schemas/ids/5" => error(500, 50001),
        path if path.ends_with("/latest") => (200, json!({"id": 1})),
        _ => (200, json!([1])),
    });
    for id in [2, 3, 4, 5, 1] {
        send_seven(&scene, id);
    }
    scene.drain(&format!("--schema-registry http://me:secret@{}", registry.address));
    assert_eq!(total(&scene), 7);
    scene.assert_dead_letters(&["which the registry does not have", "HTTP 403", "HTTP 400", "HTTP 500"]);
}

#[test]
fn internal_errors_for_every_id_are_an_outage() {
    let scene = Scene::new(NUMBERS, &[("in", 1)]);
    let failures = std::sync::atomic::AtomicUsize::new(0);
    // More than it takes to ask for the record's id twice, and for another in between.
    let registry = scripted(move |path| match path {
        _ if path.ends_with("/latest") => (200, json!({"id": 2})),
        _ if !path.starts_with("/schemas") => (200, json!([1])),
        _ if failures.fetch_add(1, Ordering::Relaxed) < 85 => error(500, 50001),
        _ => (200, json!({"schema": r#""long""#})),
    });
    send_seven(&scene, 1);
    scene.drain(&format!("--schema-registry http://{}", registry.address));
    assert_eq!(total(&scene), 7);
    scene.assert_dead_letters(&[]);
}

#[test]
fn a_standby_takes_over_an_avro_sink_while_the_registry_is_down() {
    use crate::support::counter;
    let scene = Scene::new(&format!("{}format = 'avro'\n", counter::TOPOLOGY), &[("in", 1)]);
    let is_down = Arc::new(AtomicBool::new(false));
    let registry = scripted({
        let is_down = is_down.clone();
        move |_| if is_down.load(Ordering::Relaxed) { error(503, 50301) } else { (200, json!({"id": 1})) }
    });
    let flags = format!("--schema-registry http://{}", registry.address);
    let owner = scene.start(&flags);
    owner.becomes(200, "running");
    let standby = scene.start(&flags);
    standby.becomes(200, "standby");

    is_down.store(true, Ordering::Relaxed);
    owner.stop();
    standby.becomes(200, "running");
    counter::send(&scene, 0, 0..3);
    eventually(|| scene.kafka.committed(&scene.topic("out")).pop(), || standby.log());
}

#[test]
fn a_missing_right_is_named_even_by_a_registry_that_says_not_found() {
    let scene = Scene::new(NUMBERS, &[("in", 1)]);
    send_seven(&scene, 1);
    let subject = format!("`{}-value`", scene.topic("in"));
    // As Karapace does, for a user who may read only these subjects.
    let hiding = |visible: Value| {
        scripted(move |path| match path {
            "/subjects" => (200, visible.clone()),
            _ => error(404, if path.starts_with("/schemas") { 40403 } else { 40401 }),
        })
    };
    let drain =
        |registry: Server| scene.start(&format!("--drain --schema-registry http://me:secret@{}", registry.address));

    drain(scripted(|_| error(403, 40301))).finish().expect(1, &["HTTP 403", &subject]);
    drain(hiding(json!([]))).finish().expect(1, &["shows this user no subject at all", &subject]);
    scene.assert_dead_letters(&[]);
    drain(hiding(json!(["another"]))).finish().expect(0, &["hides from this user", &subject, "ACLs"]);
    scene.assert_dead_letters(&["hides from this user"]);
}

#[test]
fn a_fault_that_begins_after_a_schema_was_read_makes_no_dead_letter() {
    for (fault, phrase) in [((404, json!("an ingress")), "does not answer as a"), (error(403, 40301), "HTTP 403")] {
        let scene = Scene::new(NUMBERS, &[("in", 1)]);
        let has_answered = AtomicBool::new(false);
        let registry = scripted(move |path| {
            if path.starts_with("/schemas/ids/1") && !has_answered.swap(true, Ordering::Relaxed) {
                return (200, json!({"schema": r#""long""#}));
            }
            fault.clone()
        });
        send_seven(&scene, 1);
        send_seven(&scene, 2);
        scene.start(&format!("--drain --schema-registry http://{}", registry.address)).finish().expect(1, &[phrase]);
        scene.assert_dead_letters(&[]);
    }
}

/// Such a user's producers name their subjects after their records.
#[test]
fn an_unknown_id_does_not_stop_a_user_who_may_read_schemas_but_not_the_topics_subject() {
    let scene = Scene::new(NUMBERS, &[("in", 1)]);
    let registry = scripted(|path| match path {
        "/schemas/ids/1" => (200, json!({"schema": r#""long""#})),
        "/schemas/ids/99" => error(404, 40403),
        _ => error(403, 40301),
    });
    send_seven(&scene, 99);
    send_seven(&scene, 1);
    scene.drain(&format!("--schema-registry http://me:secret@{}", registry.address));
    assert_eq!(total(&scene), 7);
    scene.assert_dead_letters(&["which the registry does not have"]);
}

#[test]
fn while_the_registry_is_down_a_task_commits_and_answers_and_says_what_it_waits_for() {
    let scene = Scene::new(&NUMBERS.replace("key = []", "key = []\ngrace = '0s'\nidle_after = 'never'"), &[("in", 1)]);
    let is_down = Arc::new(AtomicBool::new(false));
    let registry = scripted({
        let is_down = is_down.clone();
        move |_| if is_down.load(Ordering::Relaxed) { error(503, 50301) } else { (200, json!({"schema": r#""long""#})) }
    });
    let send_at = |id: u32, second: i64| {
        let payload = [&[0][..], &id.to_be_bytes(), &[14]].concat();
        scene.writer.send(BaseRecord::to(&scene.topic("in")).payload(&payload[..]).timestamp(1000 * second));
        scene.writer.flush();
    };
    let flags = format!("--schema-registry http://{}", registry.address);
    let instance = scene.start(&flags);
    send_at(1, 1);
    send_at(1, 2);
    scene.await_output("out", 1, &instance);

    is_down.store(true, Ordering::Relaxed);
    send_at(2, 3);
    instance.becomes(503, "awaiting_registry");
    // An answer is given only once a commit that follows the question is in.
    let commits = instance.metric("inphase_commit_duration_seconds_count");
    let (status, state) = instance.get("/api/state");
    assert!(status == 200 && state.contains("1970-01-01T00:00:01Z"), "{state}");
    instance.reaches("inphase_commit_duration_seconds_count", commits + 1.0);
    is_down.store(false, Ordering::Relaxed);
    instance.becomes(200, "running");
    scene.await_output("out", 2, &instance);

    // A stop takes its last checkpoint too, and the record that was waiting is read by the next start.
    is_down.store(true, Ordering::Relaxed);
    send_at(3, 4);
    instance.becomes(503, "awaiting_registry");
    instance.stop();
    is_down.store(false, Ordering::Relaxed);
    scene.drain(&flags).expect(0, &["restored from a snapshot", "(0 entries", "having read 1 record"]);
    assert_eq!(total(&scene), 28);
    scene.assert_dead_letters(&[]);
}
