//! `test`, `explain`, `compare` and `--report`, the bundled topologies, and the limits of a topology.

use crate::support::process::{self, Folder};
use serde_json::Value;
use std::path::{Path, PathBuf};

fn bundled() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/topologies"))
}

fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file())
}

fn stem(path: &Path) -> &str {
    path.file_stem().unwrap().to_str().unwrap()
}

/// Runs a command on a bundled topology with its samples.
fn on_samples(command: &str, name: &str, flags: &[&str]) -> process::Finished {
    let inputs = files_in(&bundled().join("samples").join(name))
        .map(|file| format!("--input={}={}", stem(&file), file.display()));
    process::finish(process::inphase(bundled()).args([command, &format!("{name}.toml")]).args(inputs).args(flags))
        .expect(0, &[])
}

fn objects(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn column(rows: &[Value], name: &str) -> Vec<i64> {
    rows.iter().map(|row| row[name].as_i64().unwrap_or(-1)).collect()
}

const HEAD: &str = "name = 't'\nphase = '1s'\n[sources.s]\ntopic = 'in'\nkey = ['id']\ntime = 't'\nstale_after = '1h'\nfields = { x = 'number' }\n[nodes]\n";

fn topology(nodes: &str) -> String {
    format!("{HEAD}{nodes}\n[sinks.out]\ntopic = 'out'\nalert = 'n > 5'\nfields = ['n']\n")
}

#[test]
fn every_bundled_topology_is_clean_passes_its_tests_and_alerts_on_its_sample() {
    let topologies: Vec<_> = files_in(bundled()).collect();
    assert_eq!(topologies.len(), 16);
    for path in topologies {
        let name = stem(&path);
        assert_eq!(
            process::finish(process::inphase(bundled()).arg("check").arg(&path)).expect(0, &[]).log,
            "",
            "{name}"
        );
        let tested = process::finish(process::inphase(bundled()).args(["test", &format!("tests/{name}.toml")]));
        assert!(tested.code == Some(0) && tested.out.starts_with("ok"), "{}{}", tested.out, tested.log);
        let replayed = on_samples("replay", name, &[]).expect(0, &["0 late, 0 turned away"]);
        let has_alerts = std::fs::read_to_string(&path).unwrap().contains("\nalert = ") && name != "paper";
        assert!(
            !replayed.log.contains("warning") && replayed.out.contains(if has_alerts { "firing" } else { "sink" }),
            "{name}: {}",
            replayed.log
        );

        // On arrival the same alerts fire, and perhaps false ones beside them.
        let runs = objects(&on_samples("compare", name, &["--json"]).out);
        let alerts = column(&runs, "alerts");
        assert_eq!(
            [alerts[1], alerts[2], alerts[3] - column(&runs, "alerts_only_on_arrival")[3]],
            [alerts[0]; 3],
            "{name}"
        );
    }
}

#[test]
fn the_papers_graph_takes_3905_activations_on_arrival_and_25_in_a_snapshot() {
    let runs = objects(&on_samples("compare", "paper", &["--json"]).out);
    assert_eq!(
        runs.iter().map(|run| &run["scheduler"]).collect::<Vec<_>>(),
        ["m-threshold", "layer", "null-message", "on-arrival"]
    );
    assert_eq!(
        (column(&runs, "activations"), column(&runs, "messages")),
        (vec![25, 25, 25, 3905], vec![105, 105, 105, 3905])
    );
}

#[test]
fn a_diamond_has_false_alerts_on_arrival_and_tells_the_schedulers_apart() {
    let runs = objects(&on_samples("compare", "diamond", &["--json"]).out);
    // Of 20 records, the first has no old value to disagree with, one really disagrees, and one follows it.
    assert_eq!((column(&runs, "alerts"), column(&runs, "alerts_only_on_arrival")[3]), (vec![1, 1, 1, 18], 17));
    let (in_flight, nulls) = (column(&runs, "most_phases_in_flight"), column(&runs, "null_messages"));
    assert_eq!(
        [0, 1, 2].map(|run| (in_flight[run] > 1, nulls[run] > 0)),
        [(true, false), (false, false), (true, true)]
    );
}

#[test]
fn without_fan_in_snapshots_save_no_activations() {
    let nodes =
        "a = 's.x * 2'\nb = { expr = 'a + 1', tolerance = 3 }\nc = 'b'\nside = 'moving_avg(a, 3s)'\nn = 'floor(c / 4)'";
    let input: String = (0..200).map(|n| format!("{},{},{}\n", n / 2, n % 2, n * 7 % 23)).collect();
    let folder = Folder::new().with("t.toml", topology(nodes)).with("in.csv", format!("t,id,x\n{input}"));
    let runs = objects(&folder.run("compare t.toml --input in=in.csv --json").expect(0, &[]).out);
    let activations = column(&runs, "activations");
    assert!(activations[0] > 800 && activations == [activations[0]; 4], "{activations:?}");
}

#[test]
fn longer_phases_lose_and_delay_alerts() {
    // A spike of two seconds, and a fault of a minute.
    let folder = Folder::new()
        .with("t.toml", topology("n = 's.x'"))
        .with("in.csv", "t,id,x\n0,a,0\n13,a,9\n15,a,0\n42,a,9\n102,a,0\n200,a,0\n");
    let runs = objects(&folder.run("compare t.toml --input in=in.csv --phases 10s,1s --json").expect(0, &[]).out);
    let brief = |run: &Value| {
        ["phase", "alerts", "alerts_gained", "alerts_lost", "alerts_delayed", "longest_delay_seconds"]
            .map(|name| run[name].to_string())
            .join(" ")
    };
    assert_eq!([brief(&runs[0]), brief(&runs[4])], ["\"1s\" 2 0 0 0 0.0", "\"10s\" 1 0 1 1 7.0"]);
    assert!(
        folder.run("compare t.toml --input in=in.csv --phases 10s,1s").out.contains("gained  lost  merged  delayed")
    );
    folder.run("compare t.toml --input in=in.csv --phases 0s").expect(2, &["whole number of milliseconds"]);
}

#[test]
fn a_failing_test_shows_what_differs() {
    let test = r#"topology = "t.toml"
[[test]]
name = "wrong"
input = [
  { time = "0s", topic = "in", value = { id = "a", x = 7 } },
  { time = "5s", topic = "in", value = { id = "a", x = 1 } },
  { time = "6s", topic = "in", value = { id = "a", x = 8 } },
  { time = "6s", topic = "in", value = { x = 1 } },
]
expect = [
  { time = "0s", status = "firing" },
  { time = "5s", status = "resolved", n = 2 },
  { time = "1m", status = "resolved" },
]
"#;
    let folder = Folder::new()
        .with("t.toml", topology("n = 's.x'"))
        .with("test.toml", test)
        .with("typo.toml", test.replace("\"in\"", "\"inn\""));
    insta::assert_snapshot!(folder.run("test test.toml").expect(1, &["1 of 1 tests failed"]).out);
    folder.run("test typo.toml").expect(2, &["typo.toml:5:26", "did you mean `in`?"]);
    folder.run("test t.toml").expect(2, &["t.toml:1:1", "unknown field `name`"]);
}

#[test]
fn a_test_that_could_not_fail_is_refused_or_noted_and_a_vague_one_passes() {
    let run = |settings: &str, input: &str, expect: &str| {
        let record = |value: &str| format!("{{ time = '5s', topic = 'in', value = {{ {value} }} }}");
        let input: Vec<_> = input.split(';').map(record).collect();
        let test = format!(
            "topology = 't.toml'\n[[test]]\nname = 'x'\n{settings}\ninput = [{}]\nexpect = [{expect}]",
            input.join(",")
        );
        Folder::new().with("t.toml", topology("n = 's.x'")).with("test.toml", test).run("test test.toml")
    };
    run("until = '1s'", "id = 1, x = 9", "").expect(2, &["could have no effect"]);
    run("sinks = []", "id = 1, x = 9", "").expect(2, &["could not fail"]);
    assert!(run("", "id = 1, xx = 9", "").expect(0, &[]).out.contains("had the field `x`"));
    run("", "id = 1, x = 9; id = 2, x = 9", "{ time = '5s', n = 9 }, { time = '5s', id = 1 }").expect(0, &[]);
}

#[test]
fn explain_shows_the_plan_and_draws_the_graph() {
    let explain = |format| {
        process::finish(process::inphase(bundled()).args(["explain", "plant-watch.toml", "--format", format]))
            .expect(0, &[])
            .out
    };
    insta::assert_snapshot!(["text", "dot", "mermaid"].map(explain).join("\n"));
}

#[test]
fn users_text_stays_text_in_drawings_and_the_report() {
    let nasty = r#"<script>alert("&")</script>"#;
    let sink = format!("[sinks.'{nasty}']\ntopic = 'more'\nalert = 'n > 1'\nfields = ['label']\n");
    let input =
        format!("{}\n{}\n", serde_json::json!({"t": 0, "id": nasty, "x": 7}), r#"{"t": 9, "id": "calm", "x": 0}"#);
    let folder = Folder::new()
        .with("t.toml", topology("n = 's.x'\nlabel = \"format('<b {}>', id)\"") + &sink)
        .with("in.jsonl", input);
    folder.run("replay t.toml --input in=in.jsonl --report all.html").expect(0, &[]);
    let page = folder.read("all.html");
    assert!(
        page.contains("id = &lt;script&gt;alert(&quot;&amp;&quot;)&lt;/script&gt; <b>(2)</b>")
            && page.contains("id = calm")
    );
    assert!(!["<script>", "<b <", "src=", "href=", "url("].iter().any(|markup| page.contains(markup)));

    folder.run("replay t.toml --input in=in.jsonl --report calm.html --key id=calm").expect(0, &[]);
    assert_eq!(folder.read("calm.html").matches("<summary>id = ").count(), 1);
    assert!(folder.run("explain t.toml --format dot").out.contains(r#"label="<script>alert(\"&amp;\")</script>\n"#));
    assert!(!folder.run("explain t.toml --format mermaid").out.contains("<script"));
}

#[test]
fn every_bundled_topology_has_a_report() {
    let page = Folder::new();
    for topology in files_in(bundled()) {
        on_samples("replay", stem(&topology), &["--report", page.path().join("page").to_str().unwrap()]);
        assert!(page.read("page").contains("data-points=\"[["), "{topology:?}");
    }
}

#[test]
fn the_json_schema_takes_the_bundled_topologies_and_refuses_mistakes() {
    let folder = Folder::new();
    let schema = folder.run("schema").expect(0, &[]).out;
    let folder = folder.with("schema.json", schema);
    let validate = |paths: &[&str]| {
        process::finish(&mut process::python(folder.path(), "../json_schema.py", &[&["schema.json"], paths].concat()))
    };
    let topologies: Vec<_> = files_in(bundled()).map(|path| path.display().to_string()).collect();
    validate(&topologies.iter().map(String::as_str).collect::<Vec<_>>()).expect(0, &[]);
    for (right, wrong) in
        [("stale_after", "stale_afer"), ("'1h'", "'1 hour'"), ("'number'", "'float'"), ("topic = 'out'", "")]
    {
        std::fs::write(folder.path().join("t.toml"), topology("n = 's.x'").replace(right, wrong)).unwrap();
        validate(&["t.toml"]).expect(1, &["t.toml"]);
    }
}

#[test]
fn the_report_offers_a_coarse_row_that_has_no_finer_one() {
    let folder = Folder::new();
    on_samples("replay", "service-risk", &["--report", folder.path().join("page").to_str().unwrap()]);
    // Nothing calls `mail`, and `db` is shown with each of its callers.
    let page = folder.read("page");
    assert!(page.contains(">service = mail<") && !page.contains(">service = db"));
}

#[test]
fn ten_thousand_nodes_work_as_a_chain_a_layer_and_a_cycle() {
    let nodes = |expression: fn(usize) -> String| {
        (1..10_000).map(|id| format!("n{id} = '{}'\n", expression(id))).collect::<String>()
    };
    for (nodes, expected) in [
        (nodes(|id| format!("n{} + 1", id - 1)) + "n0 = 's.x'\nn = 'n9999'", 10_001),
        (nodes(|id| format!("moving_max(s.x + {id}, 1m)")) + "n = 'n9999'", 10_001),
        (nodes(|id| format!("n{} + 1", id - 1)) + "n0 = 'coalesce(prev(n), s.x)'\nn = 'n9999'", 10_001),
        (format!("n = '{}s.x'", "1 + ".repeat(998)), 1000),
    ] {
        let folder = Folder::new().with("t.toml", topology(&nodes)).with("in.csv", "t,id,x\n0,a,2\n3,a,3\n");
        assert_eq!(objects(&folder.run("replay t.toml --input in=in.csv").expect(0, &[]).out)[0]["n"], expected);
    }
}

#[test]
fn a_topology_past_a_limit_is_refused_by_that_limit() {
    for (nodes, limit) in [
        (format!("n = '1'\n#{}", " ".repeat(17 << 20)), "limit of 16 MiB"),
        ((0..=100_000).map(|id| format!("n{id} = '1'\n")).collect(), "limit of 100000 nodes"),
        (format!("n = '{}1{}'", "abs(".repeat(100_000), ")".repeat(100_000)), "limit of 100"),
        (format!("n = '{}1'", "1 + ".repeat(100_000)), "limit of 1000 operators"),
        (format!("n = '1{}'", " at ()".repeat(100_000)), "limit of 1000 operators"),
        (format!("n = {}{}", "[".repeat(100_000), "]".repeat(100_000)), "not valid TOML"),
        ("n = 'moving_avg(s.x, 999999d)'".into(), "limit of 100000 days"),
        ("n = { start = 's.x', expr = 'n', max_rounds = 10001 }".into(), "limit of 10000"),
    ] {
        let refused = Folder::new().with("t.toml", topology(&nodes)).run("check t.toml").expect(2, &[limit]);
        assert!(refused.log.len() < 2000, "{limit}: {} bytes of diagnostics", refused.log.len());
    }
}
