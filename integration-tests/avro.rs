//! Avro against Confluent's own serializers, and a real registry.

use crate::support::process::{self, Folder, python};
use crate::support::registry::{apicurio, confluent};
use crate::support::scene::Scene;
use rdkafka::Message;
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

pub const READINGS: &str = r#"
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

fn send(scene: &Scene, topic: &str, payloads: &[&[u8]]) {
    for &payload in payloads {
        scene.writer.send(BaseRecord::to(&scene.topic(topic)).key(&br#"{"id": 1}"#[..]).payload(payload));
    }
    scene.writer.flush();
}

#[test]
fn it_reads_and_writes_what_confluents_serializers_do() {
    let scene = Scene::new(READINGS, &[("in", 1)]);
    let url = apicurio();
    confluent(&scene, "produce", url, "in");
    let first = scene.kafka.committed(&scene.topic("in")).remove(0);
    let misfit = [&first.payload().unwrap()[..5], b"\x02\x02"].concat();
    send(&scene, "in", &[b"\0\0\0\x27\x0f\x02", br#"{"t": 1}"#, b"\x02\x02", &misfit]);
    scene.start("--drain").finish().expect(2, &["source `s` is Avro, so it needs --schema-registry"]);
    scene.drain(&format!("--schema-registry {url}"));

    let record = |second: u32, x: Value, site: &str, high: Value| json!(["17", {"time": format!("1970-01-01 00:00:0{second}+00:00"), "id": "17", "x": x, "site": site, "high": high}]);
    assert_eq!(
        confluent(&scene, "consume", url, "out"),
        [
            record(1, json!(7.0), "north", json!(true)),
            record(2, json!(-1.25), "süd", json!(false)),
            record(3, json!(null), "süd", json!(null))
        ]
    );
    let causes = [
        "names the schema 9999, which the registry does not have",
        "looks like JSON",
        "names no schema",
        "does not fit its Avro schema",
    ];
    scene.assert_dead_letters(&causes);
}

#[test]
fn a_json_source_reads_through_prefixes_and_envelopes_and_names_other_formats() {
    let plain = READINGS
        .replace("key_format = \"avro\"", "")
        .replace("format = \"avro\"", "")
        .replace("{ id = \"$key.id\" }", "[]");
    let scene = Scene::new(&plain, &[("in", 1)]);
    confluent(&scene, "produce_json", apicurio(), "in");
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
        "looks like Protobuf;",
        "an Avro single object",
    ];
    scene.assert_dead_letters(&guesses);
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
    // The standard fingerprint is that of the plain type, which this crate finds only if it is given no logical one.
    let mut plain: serde_json::Value = schema.parse().unwrap();
    plain["fields"][0]["type"] = json!("long");
    let reader =
        apache_avro::GenericSingleObjectReader::builder().schema(apache_avro::Schema::parse(plain).unwrap()).build();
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
    scene.assert_dead_letters(&["a single object of another Avro schema"]);
}

#[test]
fn a_key_that_only_looks_like_a_schemas_id_stops_nothing() {
    let source =
        "[sources.s]\ntopic = \"in\"\nformat = 'avro'\nschema = 'in.avsc'\nfields = { x = { path = '$value' } }";
    let topology = format!("name = 'r'\nphase = '1s'\n{source}\n[sinks.out]\ntopic = \"out\"\nfields = ['s.x']");
    for (flags, cause) in [
        (String::new(), "`key_format`"),
        (format!("--schema-registry {}", apicurio()), "names the schema 0, which the registry does not have"),
    ] {
        let scene = Scene::new(&topology, &[("in", 1)]);
        std::fs::write(scene.folder.path().join("in.avsc"), r#""long""#).unwrap();
        for key in [&42_i64.to_be_bytes()[..], b"text"] {
            scene.writer.send(BaseRecord::to(&scene.topic("in")).key(key).payload(&b"\x0e"[..]));
        }
        scene.writer.flush();
        scene.drain(&flags);
        scene.assert_dead_letters(&[cause]);
        assert_eq!(scene.output("out")[0]["x"], 7);
    }
}

#[test]
fn a_schema_that_is_just_bytes_reads_as_confluent_writes_it() {
    let source = "[sources.s]\ntopic = \"in\"\nformat = 'avro'\nfields = { x = { type = 'text', path = '$value' } }";
    let topology = format!("name = 'r'\nphase = '1s'\n{source}\n[sinks.out]\ntopic = \"out\"\nfields = ['s.x']");
    let scene = Scene::new(&topology, &[("in", 1)]);
    confluent(&scene, "produce_bytes", apicurio(), "in");
    scene.drain(&format!("--schema-registry {}", apicurio()));
    let output = scene.output("out");
    assert_eq!([&output[0]["key"], &output[0]["x"]], ["646f6f72", "6f70656e"]);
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
