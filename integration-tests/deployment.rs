//! The Compose file's and the Kubernetes example's own commands and settings, run without containers. Only
//! addresses and mounted paths are replaced.

use crate::support::broker::Broker;
use crate::support::kafka::Kafka;
use crate::support::monitors::Monitor;
use crate::support::process::{self, Folder, Running, await_shares};
use crate::support::{eventually, free_ports};
use serde_json::Value;
use std::process::Command;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The documents of a YAML file, after these replacements in its text.
fn yaml(path: &str, replacements: &[(&str, &str)]) -> Vec<Value> {
    let text = std::fs::read_to_string(format!("{ROOT}/{path}")).unwrap();
    let folder = Folder::new().with("in", replacements.iter().fold(text, |text, (old, new)| text.replace(old, new)));
    let convert = "import json, yaml; print(json.dumps(list(yaml.safe_load_all(open('in')))))";
    let mut python = Command::new(format!("{ROOT}/scripts/python"));
    serde_json::from_str(&process::finish(python.current_dir(folder.path()).args(["-c", convert])).expect(0, &[]).out)
        .unwrap()
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().unwrap().iter().map(|item| item.as_str().unwrap())
}

fn variables(service: &Value) -> impl Iterator<Item = (&String, String)> {
    let all = service["environment"].as_object().into_iter().flatten();
    all.map(|(name, value)| (name, value.as_str().map_or(value.to_string(), String::from)))
}

/// The image's entry point is the binary.
fn container(folder: &Folder, arguments: &Value, port: u16) -> Command {
    let mut command = process::inphase(folder.path());
    command.args(texts(arguments)).env("INPHASE_LISTEN", format!("127.0.0.1:{port}"));
    command
}

#[test]
fn the_compose_file_runs() {
    let ([kafka, controller, outside, registry], ports) = (free_ports(), free_ports::<2>());
    let [kafka, controller, outside, registry, first, second] =
        [kafka, controller, outside, registry, ports[0], ports[1]].map(|port| format!("127.0.0.1:{port}"));
    let folder = Folder::new();
    let replacements = [
        ("kafka:19092", kafka.as_str()),
        ("kafka:9093", &controller),
        ("0.0.0.0:9092", &outside),
        ("localhost:9092", &outside),
        ("registry:8081", &registry),
        ("inphase-1:9464", &first),
        ("inphase-2:9464", &second),
        ("/etc/inphase/plant.toml", &format!("{ROOT}/docker/plant.toml")),
        ("/etc/prometheus/rules.yml", &format!("{ROOT}/grafana/rules.yml")),
    ];
    let as_written = yaml("docker/compose.yaml", &[]).remove(0);
    for mount in as_written["services"]
        .as_object()
        .unwrap()
        .values()
        .filter_map(|service| service.get("volumes"))
        .flat_map(texts)
    {
        assert!(
            std::path::Path::new(&format!("{ROOT}/docker/{}", mount.split(':').next().unwrap())).exists(),
            "{mount}"
        );
    }
    let services = &yaml("docker/compose.yaml", &replacements)[0]["services"];

    // As Apache's image turns its variables into settings.
    let setting = |(name, value): (&String, String)| {
        Some(format!("{}={value}", name.strip_prefix("KAFKA_")?.to_lowercase().replace('_', ".")))
    };
    let _broker = Broker::start_as(&kafka, &variables(&services["kafka"]).filter_map(setting).collect::<Vec<_>>());
    let start = |name: &str, port| {
        Running::start(container(&folder, &services[name]["command"], port).envs(variables(&services[name])))
    };
    let (_generator, instances) = (start("generator", 0), [start("inphase-1", ports[0]), start("inphase-2", ports[1])]);
    let folder = Folder::new().with("prometheus.yml", yaml("docker/prometheus.yml", &replacements)[0].to_string());
    let prometheus = Monitor::prometheus(folder.path());
    await_shares(&instances, &[1, 1]);
    let client = Kafka::new(&outside);
    eventually(|| (!client.committed("machine-alerts").is_empty()).then_some(()), || process::logs(&instances));
    eventually(
        || (prometheus.query("sum(inphase_tasks{group='plant'})") == [2.0]).then_some(()),
        || prometheus.server.log(),
    );
    assert_eq!(prometheus.json("/api/v1/rules")["data"]["groups"][0]["name"], "inphase");

    let check = include_str!("../docker/Dockerfile").lines().find_map(|line| line.split_once(" CMD ")).unwrap().1;
    let check: Vec<String> = serde_json::from_str(&check.replace("127.0.0.1:9464", &first)).unwrap();
    process::finish(Command::new(&check[0]).args(&check[1..])).expect(0, &[]);
    let mut why = process::inphase(folder.path());
    why.args(["why", &format!("{ROOT}/docker/plant.toml"), "--key", "machine=m7"])
        .envs(variables(&services["inphase-1"]));
    assert!(process::finish(&mut why).expect(0, &[]).out.contains("alerts for machine=m7 plant=south"));
}

#[test]
fn the_kubernetes_example_starts_passes_its_probes_and_stops() {
    let (broker, [port]) = (Broker::shared(), free_ports());
    let (group, address) = (format!("pod{:08x}", fastrand::u32(..)), format!("127.0.0.1:{port}"));
    let replacements = [
        ("kafka:9092", broker.as_str()),
        ("$(POD_IP):9464", &address),
        ("/etc/inphase/", ""),
        ("\"temperature\"", &format!("{group:?}")),
        ("\"overheating\"", &format!("{group:?}")),
    ];
    let documents = yaml("docker/kubernetes.yaml", &replacements);
    let of_kind = |kind: &str| documents.iter().find(|document| document["kind"] == kind).unwrap();
    let folder = Folder::new().with("topology.toml", of_kind("ConfigMap")["data"]["topology.toml"].as_str().unwrap());
    let own = &of_kind("StatefulSet")["spec"]["template"]["spec"]["containers"][0];
    let mut command = container(&folder, &own["args"], port);
    for variable in own["env"].as_array().unwrap() {
        command.env(variable["name"].as_str().unwrap(), variable["value"].as_str().unwrap_or("from-the-cluster"));
    }
    let pod = Running::start(&mut command);
    let probe = |name: &str| pod.get(own[name]["httpGet"]["path"].as_str().unwrap()).0;
    assert_eq!([probe("livenessProbe"), probe("readinessProbe")], [200, 503]);
    Kafka::new(&broker).create(&group, 1, &[]);
    eventually(|| (probe("readinessProbe") == 200).then_some(()), || pod.log());
    pod.stop().expect(0, &["stopping after a last checkpoint"]);
}
