//! Avro against Confluent's own serializers, and a stand-in for their registry.

use crate::support::process::{self, Folder, Running, python};
use crate::support::scene::Scene;
use crate::support::{eventually, free_ports};
use rdkafka::Message;
use rdkafka::message::Headers;
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};
use std::process::Command;

const READINGS: &str = r#"
name = "readings"
phase = "1s"

[sources.s]
topic = "in"
format = "avro"
key = { id = "$key.id" }
time = "t"
grace = "0s"
idle_after = "never"
fields = { x = "number", site = { type = "text", path = "site.name" } }

[sinks.out]
topic = "out"
format = "avro"
key_format = "avro"
fields = { x = "s.x", site = "s.site", high = "s.x > 0" }
"#;

/// Gives its address too.
fn registry(scene: &Scene, arguments: &[&str]) -> (Running, String) {
    let [port] = free_ports();
    let server = Running::start(python(scene.folder.path(), "registry.py", arguments).arg(port.to_string()));
    eventually(|| std::net::TcpStream::connect(("127.0.0.1", port)).ok(), || server.log());
    (server, format!("127.0.0.1:{port}"))
}

fn confluent(scene: &Scene, command: &str, url: &str, topic: &str) -> Vec<Value> {
    let mut client =
        python(scene.folder.path(), "client.py", &[command, &scene.kafka.address, url, &scene.topic(topic)]);
    process::finish(&mut client).expect(0, &[]).out.lines().map(|line| line.parse().unwrap()).collect()
}

fn send(scene: &Scene, topic: &str, payloads: &[&[u8]]) {
    for &payload in payloads {
        scene.writer.send(BaseRecord::to(&scene.topic(topic)).key(&br#"{"id": 1}"#[..]).payload(payload));
    }
    scene.writer.flush();
}

#[track_caller]
fn assert_dead_letters(scene: &Scene, phrases: &[&str]) {
    let cause = |letter: &rdkafka::message::OwnedMessage| {
        let cause = letter.headers().unwrap().iter().find(|header| header.key == "inphase.cause").unwrap();
        String::from_utf8(cause.value.unwrap().into()).unwrap()
    };
    let causes: Vec<_> = scene.kafka.committed(&scene.topic("dead-letters")).iter().map(cause).collect();
    assert!(
        causes.len() == phrases.len() && causes.iter().zip(phrases).all(|(cause, phrase)| cause.contains(phrase)),
        "{causes:#?}"
    );
}

#[test]
fn it_reads_and_writes_what_confluents_serializers_do() {
    let scene = Scene::new(READINGS, &[("in", 1)]);
    let (_server, address) = registry(&scene, &[]);
    let url = format!("http://{address}");
    confluent(&scene, "produce", &url, "in");
    send(&scene, "in", &[b"\0\0\0\0\x63\x02", br#"{"t": 1}"#, b"\x02\x02", b"\0\0\0\0\x02\x02\x02"]);
    scene.start("--drain").finish().expect(2, &["source `s` is Avro, so it needs --schema-registry"]);
    scene.drain(&format!("--schema-registry {url}"));

    let record = |second: u32, x: Value, site: &str, high: Value| json!(["17", {"time": format!("1970-01-01 00:00:0{second}+00:00"), "id": "17", "x": x, "site": site, "high": high}]);
    assert_eq!(
        confluent(&scene, "consume", &url, "out"),
        [
            record(1, json!(7.0), "north", json!(true)),
            record(2, json!(-1.25), "süd", json!(false)),
            record(3, json!(null), "süd", json!(null))
        ]
    );
    let causes = [
        "names the schema 99, which the registry does not have",
        "looks like JSON",
        "names no schema",
        "does not fit its Avro schema",
    ];
    assert_dead_letters(&scene, &causes);
}

#[test]
fn a_registry_that_is_down_or_wrong_makes_no_dead_letter() {
    let mut scene = Scene::new(&READINGS.replace("format = \"avro\"\nkey_format = \"avro\"", ""), &[("in", 1)]);
    let (_server, address) = registry(&scene, &[]);
    let (url, down) = (format!("http://{address}"), scene.folder.path().join("down"));
    confluent(&scene, "produce", &url, "in");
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
    assert_dead_letters(&scene, &[]);

    scene.set_topology(&READINGS.replace("topic = \"out\"", "topic = \"refused\""));
    let subject = format!("refused the schema for `{}-key`: HTTP 409", scene.topic("refused"));
    scene.start(&format!("--schema-registry {url}")).finish().expect(1, &[&subject, "incompatible"]);
}

#[test]
fn the_registry_takes_tls_and_credentials_that_no_log_shows() {
    let scene = Scene::new(READINGS, &[("in", 1)]);
    let make =
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=registry -addext subjectAltName=IP:127.0.0.1 -keyout key -out ca";
    process::finish(Command::new("openssl").current_dir(scene.folder.path()).args(make.split(' '))).expect(0, &[]);
    let file = |name: &str| scene.folder.path().join(name);
    std::fs::write(file("both"), [std::fs::read(file("key")).unwrap(), std::fs::read(file("ca")).unwrap()].concat())
        .unwrap();
    std::fs::write(file("token"), "hunter2-token\n").unwrap();
    // The first is `me:hunter2@`.
    let accepted =
        ["--authorization", "Basic bWU6aHVudGVyMkA=", "--authorization", "Bearer hunter2-token", "--tls", "both"];
    let (_server, address) = registry(&scene, &accepted);

    let run = |user: &str, variables: &[(&str, &str)]| {
        let mut command = scene.command(&format!("--drain --schema-registry https://{user}{address}"));
        command
            .env("RUST_LOG", "trace")
            .envs(variables.iter().map(|(name, value)| (format!("INPHASE_SCHEMA_REGISTRY_{name}"), value)));
        let finished = process::finish(&mut command);
        assert!(!finished.log.contains("hunter2") && !finished.log.contains("bWU6aHVudGVy"), "{}", finished.log);
        finished
    };
    let trust = ("CA_FILE", "ca");
    run("me:hunter2%40@", &[]).expect(1, &["is not trusted"]);
    run("me:hunter2@", &[trust]).expect(1, &["refused this instance's credentials"]);
    run("me:hunter2%40@", &[trust]).expect(0, &["drained"]);
    run("", &[trust, ("USER", "me"), ("PASSWORD", "hunter2@")]).expect(0, &["drained"]);
    run("", &[trust, ("TOKEN_FILE", "token")]).expect(0, &["drained"]);
}

#[test]
fn a_json_source_reads_through_prefixes_and_envelopes_and_names_other_formats() {
    let plain = READINGS
        .replace("key_format = \"avro\"", "")
        .replace("format = \"avro\"", "")
        .replace("{ id = \"$key.id\" }", "[]");
    let scene = Scene::new(&plain, &[("in", 1)]);
    let (_server, address) = registry(&scene, &[]);
    confluent(&scene, "produce_json", &format!("http://{address}"), "in");
    let enveloped = br#"{"schema": {"type": "struct", "fields": []}, "payload": {"t": 2, "x": 2}}"#;
    send(
        &scene,
        "in",
        &[enveloped, b"\0\0\0\0\x07\0\x08\x01\x12\x02hi", b"\x08\x01\x12\x02hi", b"\xc3\x01abcdefgh\x02"],
    );
    scene.drain("");
    assert_eq!(scene.output("out").iter().map(|record| &record["x"]).collect::<Vec<_>>(), [1, 2]);
    let guesses = [
        "looks like Avro from a schema registry",
        "Protobuf from a schema registry",
        "looks like Protobuf,",
        "an Avro single object",
    ];
    assert_dead_letters(&scene, &guesses);
}

#[test]
fn bare_datums_and_single_objects_go_out_and_in_by_a_schema_file() {
    let writer = |framing: &str| {
        let source = "[sources.s]\ntopic = \"in\"\nkey = ['id']\ntime = 't'\nfields = { x = 'number' }";
        format!(
            "name = 'w'\nphase = '1s'\n{source}\n[sinks.out]\ntopic = \"middle\"\nformat = 'avro'\nframing = '{framing}'\nfields = ['s.x']"
        )
    };
    let mut scene = Scene::new(&writer("bare"), &[("in", 1)]);
    scene.send("in", 0, &json!({"t": 1, "id": "a", "x": 0.5}));
    scene.drain("");
    scene.set_topology(&writer("single-object"));
    scene.send("in", 0, &json!({"t": 2, "id": "a", "x": 1.5}));
    scene.drain("");
    let schema =
        process::finish(process::inphase(scene.folder.path()).args(["explain", "topology.toml", "--schema", "out"]))
            .out;
    let single = scene.kafka.committed(&scene.topic("middle")).pop().unwrap();
    let reader = apache_avro::GenericSingleObjectReader::builder()
        .schema(apache_avro::Schema::parse_str(&schema).unwrap())
        .build();
    assert!(
        format!("{:?}", reader.unwrap().read_value(&mut single.payload().unwrap()).unwrap()).contains("Double(1.5)")
    );

    std::fs::write(scene.folder.path().join("out.avsc"), schema).unwrap();
    send(&scene, "middle", &[b"\xc3\x01abcdefgh\x02"]);
    let source = "[sources.s]\ntopic = \"middle\"\nformat = 'avro'\nschema = 'out.avsc'\ntime = 'time'\nfields = { x = 'number' }";
    scene
        .set_topology(&format!("name = 'r'\nphase = '1s'\n{source}\n[sinks.last]\ntopic = \"last\"\nfields = ['s.x']"));
    scene.operate("reset", "--yes").expect(0, &[]);
    scene.drain("");
    let record = |second, x| json!({"time": format!("1970-01-01T00:00:0{second}Z"), "key": "a", "x": x});
    assert_eq!(scene.output("last"), [record(1, 0.5), record(2, 1.5)]);
    assert_dead_letters(&scene, &["a single object of another Avro schema"]);
}

#[test]
fn replay_reads_container_files_of_every_codec_and_refuses_damaged_ones() {
    const CODECS: [&str; 6] = ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"];
    let topology = READINGS.replace("{ id = \"$key.id\" }", "[]").replace("x = \"s.x\"", "x = \"sum(s.x, 1d)\"");
    let mut folder = Folder::new().with("t.toml", topology);
    process::finish(python(folder.path(), "client.py", &["containers"]).args(CODECS)).expect(0, &[]);
    for codec in CODECS {
        let out = folder.run(&format!("replay t.toml --input in={codec}.avro")).expect(0, &["read 3000 records"]).out;
        let last = r#"{"sink":"out","time":"1970-01-01T00:49:59Z","x":4498500,"site":"north","high":true}"#;
        assert_eq!(out.lines().last(), Some(last), "{codec}");
        let whole = std::fs::read(folder.path().join(format!("{codec}.avro"))).unwrap();
        folder = folder.with("cut.avro", &whole[..whole.len() - 20]);
        folder.run("replay t.toml --input in=cut.avro").expect(1, &["cut.avro", "after record 2", "cut short"]);
    }

    let header = std::fs::read(folder.path().join("zstandard.avro")).unwrap();
    let sync = &header[header.len() - 16..];
    let header = &header[..header.windows(16).position(|window| window == sync).unwrap() + 16];
    let packed = zstd::encode_all(std::io::Read::take(std::io::repeat(0), 1 << 30), 1).unwrap();
    let len = packed.len() * 2;
    let sizes = [2, len as u8 | 0x80, (len >> 7) as u8 | 0x80, (len >> 14) as u8];
    let folder = folder.with("bomb.avro", [header, &sizes, &packed, sync].concat());
    folder.run("replay t.toml --input in=bomb.avro").expect(1, &["a block over the limit of 128 MiB"]);
}
