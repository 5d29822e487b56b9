//! The longest that a reader of the sink waits for its next record, when an instance goes.

use crate::meter::{setting, spread};
use crate::support::process::{Running, await_shares};
use crate::support::scene::Scene;
use rdkafka::producer::BaseRecord;
use serde_json::json;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::{Duration, Instant};

const KEYS: i64 = 100_000;
const PARTITIONS: i64 = 4;
const TICK: Duration = Duration::from_millis(50);

const TOPOLOGY: &str = r#"
name = "handover"
phase = "50ms"

[sources.s]
topic = "in"
key = ["id"]
time = "t"
time_format = "ms"
grace = "0s"
fields = { x = "number" }

[sinks.out]
topic = "out"
when = "arrived(s) and id == '0'"
fields = { mean = "moving_avg(s.x, 1h)", total = "sum(s.x, 1h)" }

[sinks.high]
topic = "high"
alert = "sum(s.x, 1h) < 0"
"#;

#[derive(Clone, Copy)]
enum Event {
    Term,
    Kill,
    Restart,
    /// SIGTERM, when the other instance has an edited topology and is ready.
    Edit,
}

fn send(scene: &Scene, tick: i64, ids: impl Iterator<Item = i64>) {
    for id in ids {
        let payload = json!({"t": tick * TICK.as_millis() as i64, "id": id, "x": 1}).to_string();
        scene
            .writer
            .send(BaseRecord::to(&scene.topic("in")).partition((id % PARTITIONS) as i32).payload(payload.as_bytes()));
    }
}

fn outage(tasks: usize, event: Event) -> f64 {
    let scene = Scene::new(TOPOLOGY, &[("in", PARTITIONS as i32), ("out", 1)]);
    send(&scene, 0, 0..KEYS);
    let (tick, is_over) = (AtomicI64::new(1), AtomicBool::new(false));
    let start = |name: &str| match event {
        Event::Restart => scene.start(&format!("--tasks {tasks} --instance-id {name}")),
        _ => scene.start(&format!("--tasks {tasks}")),
    };
    std::thread::scope(|scope| {
        // 2,000 records a second.
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                let now = tick.fetch_add(1, Ordering::Relaxed);
                send(&scene, now, (0..PARTITIONS).chain((0..96).map(|n| (now * 96 + n) % KEYS)));
                std::thread::sleep(TICK);
            }
        });
        let mut instances = vec![start("a")];
        await_shares(&instances, &[tasks]);
        if let Event::Edit = event {
            scene.write_topology(&TOPOLOGY.replace("1h) < 0", "2h) < 0"));
            instances.push(start("b"));
            instances[1].becomes(200, "waiting");
        } else {
            instances.push(start("b"));
            await_shares(&instances, &[tasks / 2, tasks.div_ceil(2)]);
        }
        std::thread::sleep(Duration::from_millis(3000 + fastrand::u64(..500)));

        let (output, victim) = (scene.kafka.follow(&scene.topic("out"), "read_committed"), instances.remove(0));
        let next = || output.poll(Duration::from_secs(60)).unwrap().map(|_| Instant::now()).unwrap();
        let mut last = next();
        victim.signal(if let Event::Term | Event::Edit = event { "TERM" } else { "KILL" });
        let _restarted: Option<Running> = matches!(event, Event::Restart).then(|| start("a"));
        // What was on its way may still come, so the longest gap is looked for over a stretch of records.
        let gaps = (0..100).map(|_| next()).map(|now| now - std::mem::replace(&mut last, now));
        let longest = gaps.max().unwrap();
        is_over.store(true, Ordering::Relaxed);
        longest.as_secs_f64()
    })
}

pub fn run() {
    println!("| seconds without output, after | 1 task (range) | 4 tasks (range) |\n| --- | --- | --- |");
    for (name, event) in [
        ("SIGTERM", Event::Term),
        ("`kill -9`", Event::Kill),
        ("`kill -9` and a restart under its `--instance-id`", Event::Restart),
        ("SIGTERM in a rolling edit of one window", Event::Edit),
    ] {
        let [one, four] = [1, 4].map(|tasks| {
            let [least, median, most] = spread((0..setting("RUNS", 5)).map(|_| outage(tasks, event)));
            format!("{median:.1} ({least:.1}–{most:.1})")
        });
        println!("| {name} | {one} | {four} |");
    }
}
