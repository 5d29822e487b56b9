//! Stalls, lags, clocks that are wrong and partitions that are quiet, all under default settings.
//!
//! These tests mostly wait for the clock, so they all run at once, as soon as any is asked for.

use crate::support::live::{CORRECTIONS, Live, firing, topology};
use serde_json::json;
use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};
use std::thread::JoinHandle;

macro_rules! all_at_once {
    ($($name:ident),* $(,)?) => {
        static RUNNING: LazyLock<Mutex<HashMap<&str, JoinHandle<()>>>> =
            LazyLock::new(|| Mutex::new([$((stringify!($name), std::thread::spawn($name))),*].into()));

        mod on_kafka {
            $(#[test]
            fn $name() {
                let running = super::RUNNING.lock().unwrap().remove(stringify!($name)).unwrap();
                if let Err(panic) = running.join() {
                    panic!("{:?}", panic.downcast_ref::<String>());
                }
            })*
        }
    };
}

all_at_once![
    a_hot_spell_within_a_stall_is_noticed,
    a_backlog_is_no_burst_and_nothing_is_withdrawn,
    a_record_that_is_ahead_closes_nothing_and_makes_nothing_late,
    clocks_that_differ_raise_no_false_alert_and_are_learnt,
    a_source_that_is_loaded_later_is_waited_for,
    a_source_that_stays_empty_is_waited_for_once,
    bad_and_ancient_records_hold_no_other_topic_up,
    a_quiet_partition_and_a_table_hold_nothing_up,
    a_steady_lag_is_learnt,
    batches_are_learnt,
    silence_is_noticed_when_all_is_quiet,
];

const HOT: &str = "alert = 'held(s.x > 5, 2s)'";
const IN: (&str, i32) = ("in", 0);
const OTHER_PARTITION: (&str, i32) = ("in", 1);
/// No delay that a test sees comes near this, unless time is waiting for a stall or a first record.
const NO_LONG_WAIT: f64 = 30.0;

fn keys(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{prefix}{number}")).collect()
}

/// Of a producer that is hot in these seconds.
fn hot_in(seconds: std::ops::Range<f64>, time: f64) -> i64 {
    if seconds.contains(&time) { 9 } else { 0 }
}

fn stalled(stall: std::ops::Range<f64>, time: f64) -> f64 {
    if stall.contains(&time) { stall.end } else { time }
}

fn with_source(sink: &str, name: &str, settings: &str) -> String {
    format!("{}[sources.{name}]\ntopic = \"{name}\"\nkey = ['id']\ntime = 't'\n{settings}\n", topology(sink))
}

/// With an orderly stream in the first of two partitions.
fn beside_a_busy_partition(sink: &str, seconds: i64) -> Live {
    let mut live = Live::start(&topology(sink), &[("in", 2)], "");
    live.stream(IN, &keys("busy", 1), 0..seconds, |time| (time, 0));
    live
}

fn a_hot_spell_within_a_stall_is_noticed() {
    let mut live = beside_a_busy_partition(HOT, 45);
    live.stream(OTHER_PARTITION, &keys("k", 20), 0..45, |time| (stalled(10.0..40.0, time), hot_in(20.0..25.0, time)));
    let outcome = live.finish();
    assert_eq!((firing(&outcome.written), outcome.withdrawn.len()), (20, 0));
}

fn a_backlog_is_no_burst_and_nothing_is_withdrawn() {
    let mut live = beside_a_busy_partition("alert = 'count(s, 5s) > 10 or silent(s, 20s)'", 70);
    live.stream(OTHER_PARTITION, &keys("k", 20), 0..70, |time| (stalled(10.0..65.0, time), 0));
    live.play_to(40.0);
    assert!(live.frontier() <= 10.0);
    assert!(live.instance.get("/").1.contains("it is usually busy and has stalled"));
    assert_eq!(live.finish().written.len(), 0);
}

fn a_record_that_is_ahead_closes_nothing_and_makes_nothing_late() {
    let mut live = Live::start(&topology(HOT), &[("in", 1)], "");
    live.stream(IN, &keys("k", 20), 0..25, |time| (time, hot_in(12.0..17.0, time)));
    live.send_at(8.0, IN, live.record(58.0, "ahead", 0));
    live.play_to(10.0);
    assert!(live.frontier() <= crate::support::live::clock() - live.start);
    live.play_to(25.0);
    assert_eq!(live.instance.metric("inphase_late_records_total"), 0.0);
    assert_eq!(firing(&live.finish().written), 20);
}

fn clocks_that_differ_raise_no_false_alert_and_are_learnt() {
    let mut live = Live::start(&topology("alert = 'count(s, 2s) > 2'"), &[("in", 1)], "");
    live.stream(IN, &keys("right", 10), 0..60, |time| (time, 0));
    live.stream(IN, &keys("slow", 10), 0..55, |time| (time + 5.0, 0));
    is_learnt_by(live, 30.0, 60.0);
}

/// There must be corrections before the first of these times, and none from then until the second.
fn is_learnt_by(mut live: Live, learnt_by: f64, end: f64) {
    live.play_to(learnt_by);
    let at_first = live.instance.metric(CORRECTIONS);
    live.play_to(end);
    assert!(at_first > 0.0 && live.instance.metric(CORRECTIONS) == at_first, "{at_first} at first");
    assert!(live.frontier() > end - 45.0);
    let outcome = live.finish();
    assert_eq!(firing(&outcome.written), firing(&outcome.replayed));
}

fn a_steady_lag_is_learnt() {
    let mut live = beside_a_busy_partition(HOT, 70);
    live.stream(OTHER_PARTITION, &keys("k", 5), 0..55, |time| (time + 15.0, hot_in(40.0..45.0, time)));
    is_learnt_by(live, 40.0, 70.0);
}

fn batches_are_learnt() {
    let mut live = beside_a_busy_partition(HOT, 95);
    live.stream(OTHER_PARTITION, &keys("k", 5), 0..90, |time| ((time / 30.0).ceil() * 30.0, hot_in(70.0..75.0, time)));
    is_learnt_by(live, 55.0, 95.0);
}

fn a_source_that_is_loaded_later_is_waited_for() {
    let unpaid = "alert = 'not_followed_by(arrived(s), arrived(payments), 30s)'";
    let mut live = Live::start(&with_source(unpaid, "payments", ""), &[("in", 1), ("payments", 1)], "");
    // Each load goes as one batch. On a busy machine, a load could otherwise pause for a second, and so seem to have ended.
    live.scene.writer = live.scene.kafka.writer(&[("linger.ms", "2000")]);
    for order in 0..1000 {
        let time = f64::from(order) - 2000.0;
        live.send_at(0.0, IN, live.record(time, &order.to_string(), 0));
        live.send_at(15.0, ("payments", 0), live.record(time + 5.0, &order.to_string(), 0));
    }
    live.play_to(15.0);
    live.await_frontier(-1000.0);
    assert_eq!(live.finish().written.len(), 0);
}

fn a_source_that_stays_empty_is_waited_for_once() {
    let mut live = Live::start(&with_source(HOT, "empty", ""), &[("in", 1), ("empty", 1)], "");
    live.stream(IN, &keys("k", 1), 0..90, |time| (time, 0));
    live.play_to(50.0);
    assert!(live.frontier().is_nan());
    live.play_to(65.0);
    live.await_frontier(60.0);

    live.instance.signal("TERM");
    std::mem::replace(&mut live.instance, live.scene.start("")).finish().expect(0, &[]);
    live.play_to(90.0);
    assert!(live.await_frontier(88.0) < 88.0 + NO_LONG_WAIT);
}

fn bad_and_ancient_records_hold_no_other_topic_up() {
    let mut live = Live::start(&with_source(HOT, "noise", ""), &[("in", 1), ("noise", 2)], "");
    live.stream(IN, &keys("k", 20), 0..45, |time| (time, hot_in(1.0..5.0, time % 10.0) * i64::from(time < 40.0)));
    for at in (0..45).map(f64::from) {
        live.send_at(at, ("noise", 1), live.record(at - 86_400.0, "ancient", 0));
        if at % 5.0 == 0.0 {
            live.send_at(at, ("noise", 0), json!("garbage"));
        }
    }
    live.play_to(45.0);
    assert!(live.await_frontier(40.0) < 40.0 + NO_LONG_WAIT);
    assert_eq!(firing(&live.scene.output("out")), 80);
}

fn a_quiet_partition_and_a_table_hold_nothing_up() {
    let mut live = Live::start(&with_source(HOT, "limits", "table = true"), &[("in", 2), ("limits", 1)], "");
    live.stream(IN, &keys("k", 20), 0..30, |time| (time, hot_in(20.0..25.0, time)));
    for time in [1.0, 9.0, 16.0] {
        live.send_at(time, OTHER_PARTITION, live.record(time, "seldom", 0));
    }
    for at in [5.0, 12.0] {
        live.send_at(at, OTHER_PARTITION, live.record(at - 600.0, "old", 0));
        live.send_at(at, ("limits", 0), live.record(at - 45.0, "old", 0));
    }
    live.play_to(30.0);
    assert!(live.await_frontier(28.0) < 28.0 + NO_LONG_WAIT);
    assert!(live.instance.get("/").1.contains("it is usually quiet"));
    assert_eq!(firing(&live.finish().written), 20);
}

fn silence_is_noticed_when_all_is_quiet() {
    let mut live = beside_a_busy_partition("alert = 'silent(s, 10s)'", 8);
    live.play_to(8.0);
    assert!(live.await_frontier(18.0) < 18.0 + 60.0 + NO_LONG_WAIT);
    assert_eq!(live.scene.await_output("out", 1, &live.instance)[0]["status"], "firing");
}
