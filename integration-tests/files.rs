//! `replay` and `check`.

use crate::support::process::{self, Folder};
use serde_json::{Value, json};
use std::io::Write;

const TOPOLOGY: &str = r#"name = "files"
phase = "1s"
[sources.s]
topic = "in"
key = ["id"]
time = "t"
fields = { x = "number" }
[sinks.out]
topic = "out"
fields = ["s.x"]
"#;

const EXPECTED: &str = r#"{"sink":"out","time":"1970-01-01T00:00:00Z","id":"a,\"]","x":1.5}
{"sink":"out","time":"1970-01-01T00:00:05Z","id":"a,\"]","x":null}
"#;
const LINES: &str = "{\"t\": 0, \"id\": \"a,\\\"]\", \"x\": 1.5}\r\n\r\n{\"t\": 5, \"id\": \"a,\\\"]\"}";

fn with_topology(name: &str, bytes: impl AsRef<[u8]>) -> Folder {
    Folder::new().with("t.toml", TOPOLOGY).with(name, bytes)
}

fn gzipped(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn dump(partition: i32, offset: usize, payload: &str) -> String {
    json!({"topic": "elsewhere", "partition": partition, "offset": offset, "ts": -1, "key": null, "payload": payload})
        .to_string()
        + "\n"
}

#[test]
fn every_format_gives_the_same_from_a_file_and_from_standard_input() {
    let csv = "t,id,x\n0,\"a,\"\"]\",1.5\n5,\"a,\"\"]\",NA\n";
    let records: Vec<&str> = LINES.lines().filter(|line| !line.is_empty()).collect();
    for (name, bytes) in [
        ("in.jsonl", LINES.into()),
        ("in.jsonl.gz", gzipped(LINES)),
        ("in.json", format!("\u{feff} [\n{}\n]\n", records.join(",")).into()),
        ("in.csv", csv.into()),
        ("in.csv.gz", gzipped(csv)),
        ("in.tsv", "t\tid\tx\n0\ta,\"]\t1.5\n5\ta,\"]\t\n".into()),
        ("dump", (dump(3, 0, records[1]) + &dump(1, 0, records[0])).into()),
    ] {
        let folder = with_topology(name, bytes);
        assert_eq!(
            folder.run(&format!("replay t.toml --input in={name}")).expect(0, &["0 late, 0 turned away"]).out,
            EXPECTED,
            "{name}"
        );
        let stdin = std::fs::File::open(folder.path().join(name)).unwrap();
        let piped =
            process::finish(process::inphase(folder.path()).args(["replay", "t.toml", "--input", "in=-"]).stdin(stdin));
        assert_eq!(piped.out, EXPECTED, "{name} on standard input");
    }
}

#[test]
fn a_long_dump_with_one_partition_after_the_other_has_nothing_late() {
    let line = |(partition, t): (i32, usize)| dump(partition, t, &json!({"t": t, "id": partition, "x": t}).to_string());
    let folder = with_topology(
        "dump",
        (0..3).flat_map(|partition| (0..3000).map(move |t| (partition, t))).map(line).collect::<String>(),
    );
    folder.run("replay t.toml --input in=dump").expect(0, &["read 9000 records, wrote 9000 records; 0 late"]);
}

#[test]
fn an_unsorted_file_gets_a_hint_and_sort_mends_it() {
    let folder = with_topology("in.jsonl", LINES.lines().rev().collect::<Vec<_>>().join("\n"));
    folder.run("replay t.toml --input in=in.jsonl").expect(0, &["1 record came late", "by up to 5s", "--sort"]);
    assert_eq!(folder.run("replay t.toml --input in=in.jsonl --sort").expect(0, &["0 late"]).out, EXPECTED);
}

#[test]
fn dead_letters_say_where_and_why() {
    let folder = with_topology("in.csv", "t,id,x\n0,a,1\n0,a,1,5\n2999-01-01,a,1\n");
    folder
        .run("replay t.toml --input in=in.csv --dead-letters dead")
        .expect(0, &["at in.csv:3: the row has 4 cells, and the header 3", "`max_future`"]);
    let letters = std::fs::read_to_string(folder.path().join("dead")).unwrap();
    let letters: Vec<Value> = letters.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let brief: Vec<_> =
        letters.iter().map(|letter| json!([letter["source"], letter["reason"], letter["line"]])).collect();
    assert_eq!(brief, [json!(["s", "malformed", 3]), json!(["s", "future", 4])]);
    assert_eq!(letters[0]["record"], "0,a,1,5");
}

#[test]
fn what_cannot_work_says_why() {
    let folder = with_topology("in.csv", "time,id,X\n0,a,1\n");
    let phrases = ["the time, at `t`, is missing", "had the field `x`", "every record of in.csv was turned away"];
    folder.run("replay t.toml --input in=in.csv").expect(1, &phrases);
    folder.run("replay t.toml --input inn=in.csv").expect(2, &["no source reads a topic `inn`"]);
    folder.run("replay t.toml --input in=absent").expect(2, &["cannot read absent"]);
    folder.run("replay t.toml --input in=in.csv --dead-letters ./in.csv").expect(2, &["would be overwritten"]);
    with_topology("in.json", "[{\"t\": 0, \"id\": 1},")
        .run("replay t.toml --input in=in.json")
        .expect(1, &["in.json", "never closed"]);
}

#[test]
fn check_reports_on_every_file() {
    let folder = with_topology("bad.toml", TOPOLOGY.replace("\"s.x\"", "\"s.y\""));
    let finished = folder
        .run("check bad.toml absent.toml t.toml")
        .expect(2, &["bad.toml:10:12", "did you mean `x`?", "cannot read absent.toml"]);
    assert_eq!(finished.out, "t.toml: ok\n");
}
