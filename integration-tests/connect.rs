//! Records and keys as Kafka's own converter and serializers write them.

use crate::support::kafka::classpath;
use crate::support::process;
use crate::support::scene::Scene;
use serde_json::json;
use std::process::Command;

const SOURCES: [(&str, &str); 6] =
    [("enveloped", "text"), ("quoted", "text"), ("gone", "text"), ("long", "long"), ("int", "int"), ("uuid", "uuid")];

#[test]
fn keys_of_every_kind_join_and_connects_types_are_what_they_mean() {
    let source = |(name, format): (&str, &str)| {
        let fields = "{ total = 'number', due = 'time', opens = 'text' }";
        format!("[sources.{name}]\ntopic = \"{name}\"\nkey_format = '{format}'\ntime = 't'\nfields = {fields}\n")
    };
    let fields = "due = 'long.due', opens = 'int.opens', both = 'enveloped.total + quoted.total', gone = 'gone.total', other = 'uuid.total'";
    let sources = SOURCES.map(source).concat();
    let topology = format!("name = 'c'\nphase = '1s'\n{sources}[sinks.out]\ntopic = \"out\"\nfields = {{ {fields} }}");
    let mut scene = Scene::new(&topology, &SOURCES.map(|(name, _)| (name, 1)));
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/integration-tests/connect/Produce.java");
    let arguments = ["-classpath", &classpath(), program, &scene.kafka.address, &scene.topic("")];
    process::finish(Command::new("java").args(arguments)).expect(0, &[]);

    let guessed = process::finish(process::inphase(scene.folder.path()).args([
        "init",
        "-b",
        &scene.kafka.address,
        "--topic",
        &scene.topic("long"),
    ]));
    assert!(guessed.out.contains("key_format = \"long\"") && guessed.out.contains("due = \"time\""), "{}", guessed.out);

    scene.drain("");
    let time = "1970-01-01T00:00:01Z";
    let uuid = "00000000-0000-0000-0000-000000000011";
    assert_eq!(
        scene.output("out"),
        [
            json!({"time": time, "key": uuid, "due": null, "opens": null, "both": null, "gone": null, "other": 30.3}),
            json!({"time": time, "key": "17", "due": 172_800, "opens": "01:00:00", "both": 60.6, "gone": null, "other": null}),
        ]
    );
    scene.assert_dead_letters(&[]);

    scene.operate("reset", "--yes").expect(0, &[]);
    scene.set_topology(&topology.replace("key_format = 'long'", ""));
    scene.drain("");
    scene.assert_dead_letters(&["`key_format = \"long\"`"]);
}
