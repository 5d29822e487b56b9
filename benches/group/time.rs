//! What waiting and correcting cost under default settings.

use crate::meter::{cpu_seconds, measure, peak_mib, setting, spread};
use crate::support::live::{CORRECTIONS, clock, topology};
use crate::support::process::{self, Running};
use crate::support::scene::Scene;
use rdkafka::Message;
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

const KEYS: u64 = 100_000;
const PARTITIONS: u64 = 4;
const RECORDS_A_SECOND: f64 = 50_000.0;
const RULE: &str = "alert = 'held(s.x > 100, 3s) or avg(s.x, 1m) > 100'";

/// Sends records by the clock for as long as `story` runs. `delay` gives how old each is, in seconds.
fn under_load<T>(scene: &Scene, rate: f64, mut delay: impl FnMut() -> f64 + Send, story: impl FnOnce() -> T) -> T {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (writer, topic) = (scene.kafka.writer(&[("linger.ms", "10")]), scene.topic("in"));
            let (began, mut sent) = (clock(), 0);
            while !is_over.load(Ordering::Relaxed) {
                let now = clock();
                while (sent as f64) < (now - began) * rate {
                    let millis = ((now - delay()) * 1000.0) as i64;
                    let payload = format!(r#"{{"t":{millis},"id":{},"x":{}}}"#, sent % KEYS, sent % 7);
                    writer
                        .send(BaseRecord::to(&topic).partition((sent % PARTITIONS) as i32).payload(payload.as_bytes()));
                    sent += 1;
                }
                std::thread::sleep(Duration::from_millis(5));
            }
        });
        let result = story();
        is_over.store(true, Ordering::Relaxed);
        result
    })
}

fn start(scene: &Scene, flags: &str) -> Running {
    let instance = scene.start(flags);
    instance.becomes(200, "running");
    instance
}

fn sleep(seconds: u64) {
    std::thread::sleep(Duration::from_secs(seconds));
}

fn show(values: impl Iterator<Item = f64>) -> String {
    let [least, median, most] = spread(values);
    format!("{median:.2} ({least:.2}–{most:.2})")
}

/// From the end of a phase until a committed reader has its record.
fn delays_of(tasks: usize, has_quiet: bool) -> String {
    let table = "[sources.limits]\ntopic = \"limits\"\nkey = []\ntable = true";
    let text = topology("fields = { start = 'now()', records = 'sum(count(s, 1s)) by ()' }")
        + if has_quiet { table } else { "" };
    let scene = Scene::new(&text, &[("in", PARTITIONS as i32 + i32::from(has_quiet)), ("limits", 1), ("out", 1)]);
    let _instance = start(&scene, &format!("--tasks {tasks}"));
    under_load(
        &scene,
        1000.0,
        || 0.0,
        || {
            sleep(8);
            let output = scene.kafka.follow(&scene.topic("out"), "read_committed");
            let delay = |_| {
                let message = output.poll(Duration::from_secs(90)).unwrap().unwrap();
                let record: Value = serde_json::from_slice(message.payload().unwrap()).unwrap();
                clock() - record["start"].as_f64().unwrap() - 1.0
            };
            show((0..22).map(delay).skip(2))
        },
    )
}

pub fn delays() {
    println!("| seconds from a phase's end to its output | 1 task (range) | 4 tasks (range) |\n| --- | --- | --- |");
    for (name, has_quiet) in [("busy partitions", false), ("and a quiet one, and a table", true)] {
        println!("| {name} | {} | {} |", delays_of(1, has_quiet), delays_of(4, has_quiet));
    }
}

/// Each straggler goes to another partition, so that none teaches it to wait.
pub fn correction() {
    println!(
        "| tasks | seconds in a correction (range) | from the record to its alert (range) | peak MiB |\n| --- | --- | --- | --- |"
    );
    for tasks in [1, 4] {
        let scene = Scene::new(&topology(RULE), &[("in", PARTITIONS as i32), ("out", 1)]);
        let instance = start(&scene, &format!("--tasks {tasks}"));
        let samples: Vec<[f64; 2]> = under_load(
            &scene,
            RECORDS_A_SECOND,
            || 0.0,
            || {
                let output = scene.kafka.follow(&scene.topic("out"), "read_committed");
                sleep(35);
                let sample = |partition: i32| {
                    sleep(33);
                    let (spent, sent_at) = (instance.metric("inphase_correction_seconds_total"), clock());
                    scene.send(
                        "in",
                        partition,
                        &json!({"t": sent_at - 31.0, "id": format!("late{partition}"), "x": 999}),
                    );
                    output.poll(Duration::from_secs(90)).unwrap().unwrap();
                    let seen_after = clock() - sent_at;
                    sleep(2);
                    [(instance.metric("inphase_correction_seconds_total") - spent) / tasks as f64, seen_after]
                };
                (0..3).map(sample).collect()
            },
        );
        assert_eq!(instance.metric(CORRECTIONS), 3.0 * tasks as f64, "orderly input was corrected");
        let [spent, seen] = [0, 1].map(|column| show(samples.iter().map(|sample| sample[column])));
        println!("| {tasks} | {spent} | {seen} | {:.0} |", peak_mib(instance.id()).unwrap());
    }
}

/// Two groups read the same records at the same time.
pub fn orderly() {
    let mut scene = Scene::new(&topology(RULE), &[("in", PARTITIONS as i32)]);
    let by_default = start(&scene, "");
    scene.write_topology(&topology(RULE).replace("[sinks.out]", "grace = '0s'\n[sinks.out]"));
    let own_group = std::mem::replace(&mut scene.group, format!("grace{}", fastrand::u32(..)));
    let with_grace = start(&scene, "");
    scene.group = own_group;
    let ratios: Vec<f64> = under_load(
        &scene,
        RECORDS_A_SECOND,
        || 0.0,
        || {
            let cpu = || [&by_default, &with_grace].map(|instance| cpu_seconds(instance.id()));
            let ratio = |_| {
                let before = cpu();
                sleep(30);
                let after = cpu();
                (after[0] - before[0]) / (after[1] - before[1])
            };
            (0..setting("RUNS", 5)).map(ratio).collect()
        },
    );
    println!(
        "Orderly input: {} corrections, and {} of the CPU under `grace = \"0s\"`",
        by_default.metric(CORRECTIONS),
        show(ratios.into_iter())
    );
}

/// One record in a hundred is up to 20 s late.
pub fn stragglers() {
    let scene = Scene::new(&topology(RULE), &[("in", PARTITIONS as i32)]);
    let instance = start(&scene, "");
    let mut random = fastrand::Rng::with_seed(1);
    let delay = move || if random.u8(..100) == 0 { 20.0 * random.f64() } else { 0.0 };
    let mut last_at = 0;
    under_load(&scene, RECORDS_A_SECOND, delay, || {
        let mut corrections = 0.0;
        for second in 1..=180 {
            sleep(1);
            if std::mem::replace(&mut corrections, instance.metric(CORRECTIONS)) < corrections {
                last_at = second;
            }
        }
    });
    let waits = instance.metric("inphase_partition_wait_seconds") / PARTITIONS as f64;
    let (corrections, late) = (instance.metric(CORRECTIONS), instance.metric("inphase_late_records_total"));
    println!(
        "Stragglers for 180 s: {corrections} corrections, the last after {last_at} s; it waits {waits:.0} s; {late} late"
    );
}

/// A backlog whose journal is several times what is kept for corrections.
pub fn budget() {
    const RECORDS: usize = 4_000_000;
    let text = topology("alert = 'length(s.note) == 0'").replace("x = 'number'", "note = 'text'");
    let scene = Scene::new(&text, &[("in", 1)]);
    let (writer, topic) = (scene.kafka.writer(&[("linger.ms", "50"), ("compression.type", "lz4")]), scene.topic("in"));
    let note = "x".repeat(1000);
    for number in 0..RECORDS {
        let payload = format!(r#"{{"t":{},"id":{},"note":"{note}"}}"#, 1_600_000_000_000 + number, number % 1000);
        writer.send(BaseRecord::to(&topic).payload(payload.as_bytes()));
    }
    writer.flush();
    let instance = scene.start("");
    instance.reaches("inphase_records_total", RECORDS as f64);
    sleep(5);
    let mut kept = 0;
    scene.kafka.each_committed(&scene.topic("state"), |message| kept += message.payload().map_or(0, <[u8]>::len));
    let written = instance.metric("inphase_state_written_bytes_total");
    println!("Of {:.0} MiB written to the state topic, {} MiB are kept", written / f64::from(1 << 20), kept >> 20);
}

/// Of a replay of two million records, a thousand a second.
pub fn open_phases() {
    let folder = tempfile::tempdir().unwrap();
    let mut file = std::io::BufWriter::new(std::fs::File::create(folder.path().join("in.jsonl")).unwrap());
    for number in 0..2_000_000_u64 {
        writeln!(file, r#"{{"t":{},"id":{},"x":{}}}"#, 1_600_041_600_000 + number, number % 1000, number % 7).unwrap();
    }
    drop(file);
    println!("| phase | `grace` | peak MiB |\n| --- | --- | --- |");
    for (phase, grace) in [("1s", "0s"), ("1s", "none"), ("1d", "none")] {
        let setting = if grace == "none" { String::new() } else { format!("grace = '{grace}'\n") };
        let text = topology("alert = 's.x > 100'").replace("'1s'", &format!("'{phase}'"));
        std::fs::write(folder.path().join("t.toml"), text.replace("[sinks.out]", &format!("{setting}[sinks.out]")))
            .unwrap();
        let (usage, _) = measure(process::inphase(folder.path()).args(["replay", "t.toml", "--input", "in=in.jsonl"]));
        println!("| {phase} | {grace} | {:.0} |", usage.peak_mib);
    }
}
