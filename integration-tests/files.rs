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
        ("cr.jsonl", records.join("\r").into()),
        ("array.jsonl", format!("[\n  {}\n]", records.join(",")).into()),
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
    assert_eq!(folder.run("replay t.toml --input in=in.jsonl").expect(0, &["0 late"]).out, EXPECTED);
    let folder = folder.with("t.toml", TOPOLOGY.replace("[sinks.out]", "grace = '1s'\n[sinks.out]"));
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
    let folder = with_topology("in.csv", "time,id,y\n0,a,1\n");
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

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn untidy_files_give_what_the_clean_one_does() {
    const CLEAN: &str = "t,id,x\n2024-03-25 08:00,süd,1234.5\n2024-04-03 13:00,süd,\n";
    let expected = with_topology("in.csv", CLEAN).run("replay t.toml --input in=in.csv").out;
    assert!(expected.ends_with("{\"sink\":\"out\",\"time\":\"2024-04-03T13:00:00Z\",\"id\":\"süd\",\"x\":null}\n"));
    let pretty = "{\n \"t\": \"2024-03-25 08:00\", \"id\": \"süd\",\n \"x\": 1234.5\n}\n{\n \"t\": \"2024-04-03 13:00\", \"id\": \"süd\"\n}\n";
    for (name, bytes) in [
        ("german.csv", "sep=;\r\nT;ID;X\r\n25.03.2024 08:00;süd;1.234,5\r\n;;\r\n03.04.2024 13:00;süd;#N/A\r\n".into()),
        (
            "titled.csv",
            "Readings, by id\n\n t , id ,x\n3/25/2024 8:00 AM, süd ,\"1,234.5\"\n\n4/3/2024 1:00 PM,süd\n".into(),
        ),
        ("unicode.txt", utf16(&format!("\u{feff}{}", CLEAN.replace(',', "\t")))),
        ("spaced.csv", CLEAN.replace(",süd", ", \"süd\"").into()),
        ("mac.csv", CLEAN.replace('\n', "\r").into()),
        ("joined.csv", CLEAN.replace("5\n2024", "5\nt,id,x\n2024").into()),
        ("pretty.json", utf16(&format!("\u{feff}{pretty}"))),
    ] {
        let folder =
            with_topology(name, bytes).with("t.toml", utf16(&format!("\u{feff}{}", TOPOLOGY.replace('\n', "\r\n"))));
        let finished = folder.run(&format!("replay t.toml --input in={name}"));
        assert_eq!(finished.expect(0, &["read 2 records", "0 turned away"]).out, expected, "{name}");
    }
}

#[test]
fn a_file_that_is_not_utf_8_is_refused_until_its_encoding_is_named() {
    for (name, text) in [
        ("in.csv", "t,id,x\n0,a,1\n1,Москва,2\n"),
        ("in.jsonl", "{\"t\":0,\"id\":\"a\"}\n\n{\"t\":1,\"id\":\"Москва\",\"x\":2}"),
    ] {
        for (encoding, bytes, line) in
            [("windows-1251", encoding_rs::WINDOWS_1251.encode(text).0.into(), 3), ("utf-16le", utf16(text), 1)]
        {
            let folder = with_topology(name, bytes);
            let replay = |flags: &str| folder.run(&format!("replay t.toml --input in={name} {flags}"));
            replay("").expect(1, &[name, &format!("line {line} is not UTF-8"), "--encoding"]);
            assert!(replay(&format!("--encoding {encoding}")).expect(0, &[]).out.contains("\"Москва\""));
        }
    }
    let folder = with_topology("in.csv", b"t,id,x\n0,\xfd,1\n");
    folder.run("replay t.toml --input in=in.csv --encoding shift_jis").expect(1, &["line 2 is not Shift_JIS"]);
    folder.run("replay t.toml --input in=in.csv --encoding ascii").expect(1, &["line 2 is not UTF-8"]);
    with_topology("t.toml", utf16(TOPOLOGY)).run("check t.toml").expect(2, &["line 1 is not UTF-8"]);
}

#[test]
fn an_unnest_that_finds_nothing_and_a_topic_that_is_passed_over_get_a_warning() {
    let folder = with_topology("in.jsonl", LINES).with("t.toml", TOPOLOGY.replace("time =", "unnest = 'itms'\ntime ="));
    folder.run("replay t.toml --input in=in.jsonl").expect(0, &["none of 2 records had an element at `itms`"]);
    let both = ["a", "b"].map(|topic| dump(0, 0, r#"{"t": 0, "id": 1}"#).replace("elsewhere", topic)).concat();
    let folder = with_topology("dump", both).with("t.toml", TOPOLOGY.replace("topic = \"in\"", "topic_pattern = '.'"));
    folder.run("replay t.toml --input a=dump").expect(0, &["add --input b=dump", "read 1 record"]);
    folder.run("replay t.toml --input a=dump b=dump").expect(0, &["read 2 records"]);
}

#[test]
fn a_cell_with_two_meanings_stops_it_and_names_the_setting() {
    let replay = |text: &str, flags: &str| {
        with_topology("in.csv", text).run(&format!("replay t.toml --input in=in.csv {flags}"))
    };
    replay("t;id;x\n0;a;1,234\n", "").expect(1, &["line 2", "column `x`", "could be 1234 or 1.234", "--decimal"]);
    assert!(replay("t;id;x\n0;a;1,234\n", "--decimal comma").expect(0, &[]).out.contains("\"x\":1.234"));
    replay("t,id,x\n03/04/2024,a,1\n", "").expect(1, &["line 2", "`03/04/2024`", "`time_format`"]);
    replay("t,ID,Id,x\n0,a,b,1\n", "").expect(1, &["columns 2 and 3 could both be `id`"]);
    replay("t,id,x\n0,a,1\n1,\"b,2\n2,c,3\n", "").expect(0, &["in.csv:3: a quote in the row is never closed"]);
    replay("t,x,id\n0,1,a\n1,2,\"b\n2,3,c\n", "").expect(0, &["in.csv:3: a quote in the row is never closed"]);
}

#[test]
fn dates_that_are_bare_numbers_get_a_warning() {
    for (date, hint) in [("20240304", "\"%Y%m%d\""), ("202403040506", "%H%M"), ("45355", "save the column as dates")] {
        let folder = with_topology("in.csv", format!("t,id,x\n{date},a,1\n"));
        folder.run("replay t.toml --input in=in.csv").expect(0, &["READ AS EPOCH NUMBERS", hint]);
    }
}

#[test]
fn a_pasted_topology_is_told_what_to_write() {
    for (text, hint) in [
        (TOPOLOGY.replace("phase = ", "phase =\u{a0}"), "no-break space"),
        (TOPOLOGY.replace("\"1s\"", "“1s”"), "straight quotes"),
        (format!("```toml\n{TOPOLOGY}```\n"), "Markdown"),
        (TOPOLOGY.replace('\n', "\r"), "LF or CRLF"),
    ] {
        with_topology("t.toml", text).run("check t.toml").expect(2, &[hint]);
    }
}

#[test]
fn limits_are_named_and_hold_under_a_memory_cap() {
    let capped = |name: &str, start: &str, bytes: u64| {
        let folder = with_topology(name, start);
        let script =
            format!("ulimit -d 600000; {{ cat {name}; head -c {bytes} /dev/zero | tr '\\0' x; }} | \"$0\" \"$@\"");
        let mut command = std::process::Command::new("bash");
        command.current_dir(folder.path()).args(["-c", &script, env!("CARGO_BIN_EXE_inphase")]);
        process::finish(command.args(["replay", "t.toml", "--threads", "1", "--input", "in=-"]))
    };
    let good = "{\"t\": 0, \"id\": 1}\n";
    capped("line", good, 1 << 30).expect(0, &["the line is over the limit of 16 MiB"]);
    capped("element", "[\"", 1 << 30).expect(1, &["line 1 is over the limit of 16 MiB"]);
    capped("row", "t,id,x\n0,a,1\n0,a,\"", 1 << 30).expect(1, &["line 3 is over the limit of 16 MiB"]);
    capped("deep", &format!("{good}{{\"t\": 0, \"y\": {}", "[".repeat(100_000)), 0)
        .expect(0, &["deeper than the limit of 200"]);
    capped("key", &format!("{good}{}", json!({"t": 0, "id": "k".repeat(9000)})), 0)
        .expect(0, &["over the limit of 8192 bytes"]);
}

#[test]
fn it_ends_quietly_when_its_pipe_closes() {
    let folder = with_topology(
        "in.jsonl",
        (0..100_000).map(|t| format!("{}\n", json!({"t": t, "id": 0, "x": t}))).collect::<String>(),
    );
    let mut command = std::process::Command::new("bash");
    command.current_dir(folder.path()).args([
        "-o",
        "pipefail",
        "-c",
        "\"$0\" replay t.toml --input in=in.jsonl | head -1",
    ]);
    let finished = process::finish(command.arg(env!("CARGO_BIN_EXE_inphase"))).expect(0, &[]);
    assert_eq!((finished.out.lines().count(), &*finished.log), (1, ""));
}

#[test]
fn a_replay_that_fails_leaves_the_earlier_outputs_and_one_that_succeeds_replaces_them() {
    use std::os::unix::fs::PermissionsExt;
    let folder = Folder::new()
        .with("t.toml", crate::support::counter::TOPOLOGY)
        .with("good.jsonl", "{\"t\": 1}\n{\"t\": \"soon\"}\n")
        .with("cut.json", "[{\"t\": 1}, {\"t\"")
        .with("report.html", "earlier")
        .with("letters.jsonl", "earlier");
    let path = |name: &str| folder.path().join(name);
    std::os::unix::fs::symlink("report.html", path("link.html")).unwrap();
    std::fs::set_permissions(path("letters.jsonl"), std::fs::Permissions::from_mode(0o600)).unwrap();
    let replay = |input: &str| {
        folder.run(&format!("replay t.toml -i in={input} --report link.html --dead-letters letters.jsonl"))
    };

    replay("cut.json").expect(1, &["cut.json"]);
    assert_eq!([folder.read("report.html"), folder.read("letters.jsonl")], ["earlier"; 2]);
    replay("good.jsonl").expect(0, &[]);
    assert!(folder.read("report.html").contains("<svg") && folder.read("letters.jsonl").contains("soon"));
    assert_eq!(path("letters.jsonl").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(path("link.html").is_symlink());
    assert_eq!(folder.path().read_dir().unwrap().count(), 6);
    folder.run("replay t.toml -i in=good.jsonl --dead-letters /dev/null").expect(0, &[]);

    let report = folder.read("report.html");
    std::fs::write(path("bad.jsonl"), "{\"t\": \"never\"}\n").unwrap();
    replay("bad.jsonl").expect(1, &[]);
    assert!(folder.read("report.html") == report && folder.read("letters.jsonl").contains("never"));
    replay("good.jsonl in=bad.jsonl").expect(1, &["every record of bad.jsonl"]);
    assert!(folder.read("report.html").contains("2 rejected records"));
}

#[test]
fn an_output_is_known_by_its_file_and_not_by_its_name() {
    let folder = Folder::new()
        .with("t.toml", crate::support::counter::TOPOLOGY)
        .with("in.jsonl", "{\"t\": 1}\n{\"t\": \"soon\"}\n");
    let path = |name: &str| folder.path().join(name);
    std::os::unix::fs::symlink("new.jsonl", path("link")).unwrap();
    std::os::unix::fs::symlink("circle", path("circle")).unwrap();
    let replay = |flags: &str| folder.run(&format!("replay t.toml -i in=in.jsonl {flags}"));

    replay("--report ./new.jsonl --dead-letters link").expect(2, &["the same file"]);
    replay("--report circle").expect(2, &["cannot create circle"]);
    replay("--dead-letters link").expect(0, &[]);
    assert!(path("link").is_symlink() && folder.read("new.jsonl").contains("soon"));

    let mut redirected = process::inphase(folder.path());
    redirected.args("replay t.toml -i in=in.jsonl --dead-letters /dev/stdout".split(' '));
    assert!(redirected.stdout(std::fs::File::create(path("all")).unwrap()).output().unwrap().status.success());
    assert!(folder.read("all").contains("soon") && folder.read("all").contains(r#""sink":"out""#));
}

#[test]
fn a_report_in_a_folder_that_cannot_be_written_is_written_in_place() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    use std::os::unix::process::CommandExt;
    let folder = Folder::new()
        .with("t.toml", crate::support::counter::TOPOLOGY)
        .with("in.jsonl", "{\"t\": 1}\n")
        .with("report.html", "earlier");
    let set_mode = |name: &str, mode| {
        std::fs::set_permissions(folder.path().join(name), std::fs::Permissions::from_mode(mode)).unwrap()
    };
    // A copy, since another user may not be let into the build's folder.
    std::fs::copy(env!("CARGO_BIN_EXE_inphase"), folder.path().join("inphase")).unwrap();
    let mut replay = std::process::Command::new(folder.path().join("inphase"));
    replay.current_dir(folder.path()).args("replay t.toml -i in=in.jsonl --report report.html".split(' '));
    let is_root = folder.path().metadata().unwrap().uid() == 0;
    if is_root {
        replay.uid(65534);
    }
    set_mode("report.html", 0o666);
    set_mode("", 0o555);
    let finished = crate::support::process::finish(&mut replay);
    set_mode("", 0o755);
    finished.expect(0, &[]);
    assert!(folder.read("report.html").contains("<svg"));
}
