//! Snapshots and restores: against the length of history, and with a gigabyte of state.

use crate::meter::peak_mib;
use crate::support::process::Running;
use crate::support::scene::Scene;
use rdkafka::Message;
use rdkafka::producer::BaseRecord;
use std::time::{Duration, Instant};

const KEYS: usize = 100_000;
const FIRST_SECOND: usize = 1_700_000_000;
/// What is kept for corrections has a benchmark of its own.
const FLAGS: &str = "--instance-id a --correct-within 0s";

const COMMITS: &str = "inphase_commit_duration_seconds_count";

/// Every reading differs from the last, so each window holds one for each of its phases.
fn scene(windows: &[usize]) -> Scene {
    let means: Vec<_> = windows.iter().map(|seconds| format!("moving_avg(s.x, {seconds}s)")).collect();
    let source =
        "topic = \"in\"\nkey = ['id']\ntime = 't'\ngrace = '0s'\nidle_after = 'never'\nfields = { x = 'number' }";
    let sink = format!("topic = \"out\"\nwhen = \"id == '0'\"\nfields = {{ y = '{}' }}", means.join(" + "));
    Scene::new(&format!("name = 'state'\nphase = '1s'\n[sources.s]\n{source}\n[sinks.out]\n{sink}"), &[("in", 1)])
}

fn produce(scene: &Scene, phases: std::ops::Range<usize>) {
    let (writer, topic) = (scene.kafka.writer(&[("linger.ms", "100")]), scene.topic("in"));
    for (phase, id) in phases.flat_map(|phase| (0..KEYS).map(move |id| (phase, id))) {
        let payload = format!(r#"{{"t":{},"id":{id},"x":{}}}"#, FIRST_SECOND + phase, (phase + id) % 97);
        writer.send(BaseRecord::to(&topic).payload(payload.as_bytes()));
    }
    writer.flush();
}

fn has_run(instance: &Running, phases: usize) -> bool {
    instance.metric("inphase_frontier_timestamp_seconds") >= (FIRST_SECOND + phases - 1) as f64
}

fn megabytes(scene: &Scene, topic: &str) -> usize {
    let mut bytes = 0;
    scene.kafka.each_committed(&scene.topic(topic), |message| bytes += message.payload().map_or(0, <[u8]>::len));
    bytes / 1_000_000
}

/// From the start of the process until all its tasks run.
fn restore(scene: &Scene, tasks: usize) -> (Running, f64) {
    let (began, instance) = (Instant::now(), scene.start(FLAGS));
    instance.reaches("inphase_tasks", tasks as f64);
    (instance, began.elapsed().as_secs_f64())
}

pub fn history() {
    const TASKS: usize = 2;
    println!(
        "| records so far | restore after `kill -9`, seconds | state topic, most MB | exchange topic, most MB |\n| --- | --- | --- | --- |"
    );
    let (scene, mut sent) = (scene(&[10]), 0);
    let mut instance = scene.start(&format!("{FLAGS} --tasks {TASKS}"));
    for phases in [30, 100, 200, 300] {
        let (mut state, mut exchange) = (0, 0);
        std::thread::scope(|scope| {
            scope.spawn(|| produce(&scene, std::mem::replace(&mut sent, phases)..phases));
            while !has_run(&instance, phases) {
                state = state.max(megabytes(&scene, "state"));
                exchange = exchange.max(megabytes(&scene, "exchange-2"));
                std::thread::sleep(Duration::from_millis(500));
            }
        });
        instance.kill();
        let seconds;
        (instance, seconds) = restore(&scene, TASKS);
        println!("| {} M | {seconds:.1} | {state} | {exchange} |", phases * KEYS / 1_000_000);
    }
}

/// Sends a phase each second, and gives the longest time between two commits that had something to commit.
fn go_on_live(scene: &Scene, instance: &Running, phases: std::ops::Range<usize>) -> Duration {
    let mut longest = Duration::ZERO;
    for phase in phases {
        let began = Instant::now();
        produce(scene, phase..phase + 1);
        let (mut commits, mut since) = (instance.metric(COMMITS), Instant::now());
        // The first records of a phase close the one before it.
        while !has_run(instance, phase + 1) || began.elapsed() < Duration::from_secs(1) {
            let now = instance.metric(COMMITS);
            if now > commits || has_run(instance, phase + 1) {
                (commits, since) = (now, Instant::now());
            }
            longest = longest.max(since.elapsed());
            std::thread::sleep(Duration::from_millis(10));
        }
    }
    longest
}

fn tell(log: &str, phrase: &str) {
    log.lines().filter(|line| line.contains(phrase)).for_each(|line| println!("  {line}"));
}

pub fn large() {
    const BACKLOG: usize = 120;
    const LIVE: usize = 50;
    let scene = scene(&(100..110).collect::<Vec<_>>());
    produce(&scene, 0..BACKLOG);
    let instance = scene.start(FLAGS);
    while !has_run(&instance, BACKLOG) {
        std::thread::sleep(Duration::from_millis(200));
    }
    let longest = go_on_live(&scene, &instance, BACKLOG..BACKLOG + LIVE);
    let phase_millis = 1e3 * instance.metric("inphase_node_busy_seconds_total") / (BACKLOG + LIVE) as f64;
    println!("Live: at most {longest:.0?} between two commits, where a phase takes {phase_millis:.0} ms of CPU");
    println!("Running: {:.0} MiB", peak_mib(instance.id()).unwrap());
    tell(&instance.kill(), "snapshot");

    let (instance, seconds) = restore(&scene, 1);
    println!("After kill -9: running in {seconds:.1} s, with {:.0} MiB", peak_mib(instance.id()).unwrap());
    tell(&instance.log(), "restored");

    let standby = scene.start("--correct-within 0s");
    standby.says("follows the journal");
    go_on_live(&scene, &instance, BACKLOG + LIVE..BACKLOG + LIVE + 5);
    let began = Instant::now();
    instance.signal("TERM");
    standby.says("restored from");
    println!("After SIGTERM: the standby runs in {:.1?}", began.elapsed());
    tell(&standby.log(), "restored");

    let next = scene.start("--correct-within 0s");
    next.says("follows the journal");
    go_on_live(&scene, &standby, BACKLOG + LIVE + 5..BACKLOG + LIVE + 10);
    let began = Instant::now();
    standby.kill();
    next.says("restored from");
    println!("After kill -9: the standby runs in {:.1?}, with a session timeout of 10 s", began.elapsed());
    tell(&next.log(), "restored");
    produce(&scene, BACKLOG + LIVE + 10..BACKLOG + LIVE + 11);
    assert_eq!(scene.await_output("out", BACKLOG + LIVE + 10, &next).len(), BACKLOG + LIVE + 10);
}
