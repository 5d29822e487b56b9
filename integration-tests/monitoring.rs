//! The metrics, the dashboard and the alert rules, with a real Prometheus.

use crate::support::eventually;
use crate::support::monitors::Monitor;
use crate::support::process::{self, Running, await_shares};
use crate::support::scene::Scene;
use serde_json::{Value, json};
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// It has something for every metric.
const TOPOLOGY: &str = r#"
name = "monitoring"
phase = "100ms"
[sources.s]
topic = "in"
key = ["id"]
time = "t"
grace = "0s"
fields = { x = "number" }
[nodes]
most = { start = "s.x", expr = "greatest(s.x, max(most) by ())" }
high = "most > 5"
[sinks.out]
topic = "out"
alert = "high"
"#;

fn send(scene: &Scene) {
    let t = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    (0..2).for_each(|partition| scene.send("in", partition, &json!({"t": t, "id": partition, "x": fastrand::u8(..9)})));
}

#[test]
fn the_catalogue_lists_exactly_the_metrics_and_labels_that_are_served() {
    let scene = Scene::new(TOPOLOGY, &[("in", 2)]);
    let instance = scene.start("");
    let has_all =
        |text: &String| text.contains("inphase_partition_lag") && text.contains("inphase_partition_watermark");
    let text = eventually(|| (send(&scene), Some(instance.get("/metrics").1).filter(has_all)).1, || instance.log());
    let describe = |name: &str| {
        let sample = text
            .lines()
            .find(|line| line.starts_with(&format!("{name}{{")) || line.starts_with(&format!("{name}_sum{{")));
        let pairs = sample.unwrap().split_once('{').unwrap().1.split("\",").map(|pair| pair.split('=').next().unwrap());
        (name.to_string(), pairs.filter(|label| *label != "group").map(String::from).collect())
    };
    type Catalogue = std::collections::BTreeMap<String, std::collections::BTreeSet<String>>;
    let names = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let served: Catalogue = names.filter(|name| name.starts_with("inphase_")).map(describe).collect();
    let listed = include_str!("../docs/reference/metrics.md")
        .lines()
        .filter(|line| line.starts_with("| `inphase_"))
        .map(|line| {
            let mut cells = line.split('|').skip(1).map(|cell| cell.split('`').skip(1).step_by(2).map(String::from));
            (cells.next().unwrap().collect(), cells.next().unwrap().collect())
        });
    assert_eq!(served, listed.collect());

    std::fs::write(scene.folder.path().join("metrics"), &text).unwrap();
    let metrics = std::fs::File::open(scene.folder.path().join("metrics")).unwrap();
    let checked = process::finish(Command::new("promtool").args(["check", "metrics"]).stdin(metrics)).expect(0, &[]);
    assert_eq!(checked.out + &checked.log, "");
}

#[test]
fn the_alert_rules_pass_their_tests() {
    process::finish(Command::new("promtool").args(["test", "rules", &format!("{ROOT}/grafana/rules.test.yml")]))
        .expect(0, &[]);
}

#[test]
fn every_query_of_the_dashboard_and_every_metric_of_the_rules_has_data() {
    let scene = Scene::new(TOPOLOGY, &[("in", 2)]);
    let instances = [scene.start("--tasks 2"), scene.start("--tasks 2")];
    let targets: Vec<_> = instances.iter().map(Running::address).collect();
    let config = json!({
        "global": {"scrape_interval": "500ms"},
        "scrape_configs": [{"job_name": "inphase", "static_configs": [{"targets": targets}]}],
    });
    std::fs::write(scene.folder.path().join("prometheus.yml"), config.to_string()).unwrap();
    let prometheus = Monitor::prometheus(scene.folder.path());
    await_shares(&instances, &[1, 1]);

    let dashboard: Value = include_str!("../grafana/dashboards/inphase.json").parse().unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row");
    let queries = panels.flat_map(|panel| panel["targets"].as_array().unwrap()).map(|target| {
        let query = target["expr"].as_str().unwrap();
        query
            .replace("$group", &scene.group)
            .replace("$instance", ".*")
            .replace("$__rate_interval", "1m")
            .replace("$__range", "1h")
    });
    let words = include_str!("../grafana/rules.yml").split(|c: char| !c.is_alphanumeric() && c != '_');
    let mut unanswered: Vec<_> =
        queries.chain(words.filter(|word| word.starts_with("inphase_")).map(String::from)).collect();
    assert!(unanswered.len() > 30);
    let unanswered = std::cell::RefCell::new(&mut unanswered);
    let are_answered = || {
        send(&scene);
        unanswered.borrow_mut().retain(|query| prometheus.query(query).iter().all(|value| value.is_nan()));
        unanswered.borrow().is_empty().then_some(())
    };
    eventually(are_answered, || format!("data for {:#?}", unanswered.borrow()));
    assert_eq!(prometheus.json("/api/v1/label/group/values?match[]=inphase_info")["data"], json!([scene.group]));
}
