//! Protobuf against Confluent's own serializers, and a real registry.

use crate::avro::READINGS;
use crate::support::process::{self, python};
use crate::support::registry::apicurio;
use crate::support::scene::Scene;
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

fn confluent(scene: &Scene, command: &str, topic: &str) -> Vec<Value> {
    let arguments = [command, &scene.kafka.address, apicurio(), &scene.topic(topic)];
    let finished = process::finish(&mut python(scene.folder.path(), "protobuf_client.py", &arguments));
    finished.expect(0, &[]).out.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn it_reads_and_writes_what_confluents_serializers_do() {
    let topology = READINGS.replace("avro", "protobuf");
    let mut scene = Scene::new(&topology.replace("high = \"s.x > 0\"", "all = \"collect(s.x, 1m, 3)\""), &[("in", 1)]);
    let registry = format!("--schema-registry {}", apicurio());
    confluent(&scene, "produce", "in");
    scene.writer.send(BaseRecord::to(&scene.topic("in")).payload(&b"\x08\x01"[..]));
    scene.writer.flush();
    scene.start("--drain").finish().expect(2, &["source `s` is Protobuf, so it needs --schema-registry"]);
    scene.drain(&registry);
    let record = |second: u32, mut fields: Value| {
        fields["time"] = format!("1970-01-01T00:00:0{second}Z").into();
        fields["id"] = "17".into();
        json!([{"id": "17"}, fields])
    };
    assert_eq!(
        confluent(&scene, "consume", "out"),
        [
            record(1, json!({"x": 0.0, "site": "north", "all": [0.0]})),
            record(2, json!({"x": 1.25, "site": "süd", "all": [0.0, 1.25]})),
            record(3, json!({"site": "süd", "all": [0.0, 1.25]})),
        ]
    );
    scene.assert_dead_letters(&["names no schema"]);

    let init = format!("init -b {} --topic {} {registry}", scene.kafka.address, scene.topic("in"));
    let guessed = process::finish(process::inphase(scene.folder.path()).args(init.split(' '))).expect(0, &[]).out;
    assert!(guessed.contains("format = \"protobuf\"\nkey = { id = \"$key.id\" }\ntime = \"t\""), "{guessed}");
    std::fs::write(scene.folder.path().join("topology.toml"), guessed).unwrap();
    assert_eq!(scene.drain(&format!("--dry-run {registry}")).out.lines().count(), 3);

    scene.set_topology(&READINGS.replace("format = \"avro\"\nkey_format = \"avro\"", ""));
    scene.drain(&format!("--dry-run {registry}")).expect(0, &["4 records turned away"]);
}

#[test]
fn bare_messages_go_out_and_in_by_a_schema_file() {
    let source = "[sources.s]\ntopic = \"in\"\nkey = ['id']\ntime = 't'\nfields = { x = 'number' }";
    let sink =
        "[sinks.out]\ntopic = \"middle\"\nformat = 'protobuf'\nframing = 'bare'\nalert = 's.x > 1'\nfields = ['s.x']";
    let mut scene = Scene::new(&format!("name = 'w'\nphase = '1s'\n{source}\n{sink}"), &[("in", 1)]);
    scene.send("in", 0, &json!({"t": 1, "id": "a", "x": 1.5}));
    scene.drain("");
    let schema =
        process::finish(process::inphase(scene.folder.path()).args(["explain", "topology.toml", "--schema", "out"]))
            .out;
    std::fs::write(scene.folder.path().join("out.proto"), schema).unwrap();

    let source =
        "[sources.s]\ntopic = \"middle\"\nformat = 'protobuf'\nschema = 'out.proto'\nmessage = 'Value'\ntime = 'time'";
    let rest =
        "fields = { x = 'number', status = 'text' }\n[sinks.last]\ntopic = \"last\"\nfields = ['s.x', 's.status']";
    scene.set_topology(&format!("name = 'r'\nphase = '1s'\n{source}\n{rest}"));
    let line = json!({"sink": "last", "time": "1970-01-01T00:00:01Z", "key": "a", "x": 1.5, "status": "firing"});
    assert_eq!(scene.drain("--dry-run").out, format!("{line}\n"));
    scene.set_topology(&format!("name = 'r'\nphase = '1s'\n{}\n{rest}", source.replace("'Value'", "'Valve'")));
    scene.start("--dry-run").finish().expect(2, &["out.proto", "no message `Valve`", "inphase.out.Value"]);
}
