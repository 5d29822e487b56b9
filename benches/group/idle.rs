//! What a group asks of its broker while no record comes.

use crate::meter::cpu_seconds;
use crate::support::proxy::{Action, Proxy};
use crate::support::scene::Scene;
use serde_json::json;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

const TOPOLOGY: &str = r#"
name = "idle"
phase = "1s"
[sources.s]
topic = "in"
key = ["id"]
time = "t"
[sinks.out]
topic = "out"
alert = "sum(count(s, 1h)) by () > 100"
"#;
/// A whole number of the periods in which each of these groups reports.
const SECONDS: u64 = 40;

pub fn run() {
    let cases = [(1, 4), (8, 8), (1, 600)];
    // Side by side, since they mostly wait.
    let lines = std::thread::scope(|scope| {
        cases
            .map(|(tasks, partitions)| scope.spawn(move || measure(tasks, partitions)))
            .map(|line| line.join().unwrap())
    });
    println!("| idle tasks | partitions | requests a second | commits a minute | CPU, % of a core |");
    println!("| --- | --- | --- | --- | --- |\n{}", lines.join("\n"));
}

fn measure(tasks: usize, partitions: i32) -> String {
    let proxy = Proxy::start();
    let scene = Scene::on(&proxy.broker.address, TOPOLOGY, &[("in", partitions)]);
    let scene = Scene { bootstrap: proxy.address.clone(), ..scene };
    let instance = scene.start(&format!("--tasks {tasks}"));
    instance.reaches("inphase_tasks", tasks as f64);
    scene.send("in", 0, &json!({"t": jiff::Timestamp::now().as_second(), "id": 1}));
    std::thread::sleep(Duration::from_secs(20));

    let requests = Arc::new(AtomicUsize::new(0));
    let counted = requests.clone();
    let commits = || instance.metric("inphase_commit_duration_seconds_count");
    let (commits_before, cpu_before) = (commits(), cpu_seconds(instance.id()));
    proxy.set_rule(move |_, _| {
        counted.fetch_add(1, Ordering::Relaxed);
        Action::Pass
    });
    std::thread::sleep(Duration::from_secs(SECONDS));
    let [requests, commits, cpu] = [
        requests.load(Ordering::Relaxed) as f64,
        60.0 * (commits() - commits_before),
        100.0 * (cpu_seconds(instance.id()) - cpu_before),
    ]
    .map(|all| all / SECONDS as f64);
    format!("| {tasks} | {partitions} | {requests:.1} | {commits:.0} | {cpu:.1} |")
}
