//! How long a live run waits under default settings.

use super::live::{Live, plan};
use crate::lang::topology::Topology;
use crate::plan::Plan;
use crate::time::WaitCause;
use serde_json::json;

const SILENT: &str = "[sinks.out]\ntopic = 'out'\nalert = 'silent(s, 5s)'";

/// With one task and with two. The first of the two partitions is busy and orderly.
fn beside_a_busy_partition(seconds: i64, check: impl Fn(Live)) {
    for tasks in [1, 2] {
        let mut live = Live::new(&plan(SILENT), tasks, 2);
        live.stream(0, "busy", 0..seconds, |time| time);
        check(live);
    }
}

fn cause(live: &mut Live, partition: usize) -> WaitCause {
    let (task, id) = live.group.reader(partition);
    task.counts().gauges.partitions[id].wait.unwrap().cause
}

#[test]
fn orderly_and_quiet_partitions_hold_nothing_up() {
    beside_a_busy_partition(60, |mut live| {
        live.stream(1, "other", 0..60, |time| time);
        assert_eq!((live.longest_delay(5..60), live.corrections()), (1, 0));
    });
    beside_a_busy_partition(60, |mut live| {
        for time in [0.0, 7.0, 10.0, 22.5, 40.0, 43.0] {
            live.send(1, time, time, "quiet", 0);
        }
        assert_eq!((live.longest_delay(5..60), live.corrections()), (1, 0));
        assert_eq!(cause(&mut live, 1), WaitCause::Quiet);
    });
}

#[test]
fn a_busy_partition_that_stalls_is_waited_for_a_minute() {
    beside_a_busy_partition(100, |mut live| {
        live.stream(1, "stalls", 0..100, |time| if (10.0..70.0).contains(&time) { 70.0 } else { time });
        live.run_to(69);
        assert_eq!((live.frontier(), cause(&mut live, 1)), (Some(9), WaitCause::Stall));
        assert_eq!((live.longest_delay(71..99), live.corrections(), live.group.brief()), (1, 0, vec![]));
    });
    beside_a_busy_partition(100, |mut live| {
        live.stream(1, "ends", 0..10, |time| time);
        assert_eq!(live.longest_delay(72..99), 1);
        assert_eq!(live.group.brief(), ["14 out ends firing"]);
    });
}

#[test]
fn a_lag_batches_and_clocks_that_differ_are_learnt() {
    let producers: [fn(&mut Live); 4] = [
        |live| live.stream(1, "lags", 0..200, |time| time + 20.0),
        |live| live.stream(1, "batches", 0..200, |time| (time / 30.0).ceil() * 30.0),
        |live| live.stream(0, "slow clock", 0..200, |time| time + 5.0),
        |live| (0..20).for_each(|n| live.send(1, 10.0 * f64::from(n) + 20.0, 10.0 * f64::from(n), "seldom", 0)),
    ];
    for (number, producer) in producers.into_iter().enumerate() {
        beside_a_busy_partition(200, |mut live| {
            producer(&mut live);
            live.run_to(65);
            let at_first = live.corrections();
            assert!(live.longest_delay(65..190) <= 31, "producer {number}");
            assert!(at_first > 0, "producer {number}");
            assert_eq!((live.corrections(), live.late()), (at_first, 0), "producer {number}");
        });
    }
}

#[test]
fn what_is_learnt_outlasts_a_restart() {
    beside_a_busy_partition(60, |mut live| {
        live.stream(0, "slow clock", 0..60, |time| time + 5.0);
        live.run_to(20);
        live.group.restore();
        live.run_to(60);
        assert_eq!(live.corrections(), 0);
    });
}

#[test]
fn records_ahead_of_the_clock_close_nothing_and_teach_nothing() {
    for count in [1, 10] {
        beside_a_busy_partition(100, |mut live| {
            for n in 0..count {
                live.send(0, 10.0, 60.0 + f64::from(n) / 10.0, "ahead", 0);
            }
            for second in 5..100 {
                live.run_to(second);
                assert!((second - 2..=second).contains(&live.frontier().unwrap()), "{count} records, at {second}");
            }
            assert_eq!(live.corrections(), 0);
        });
    }
}

#[test]
fn a_partition_of_bad_or_ancient_records_is_as_a_quiet_one() {
    for is_bad in [true, false] {
        beside_a_busy_partition(40, |mut live| {
            for n in 0..80 {
                let record = if is_bad { json!("garbage") } else { json!({"t": n, "id": "ancient", "x": 0}) };
                live.send_json(1, f64::from(n) / 2.0, record);
            }
            assert!(live.longest_delay(5..40) <= 2, "{is_bad}");
        });
    }
}

#[test]
fn silence_is_noticed_within_a_minute_when_all_is_quiet() {
    beside_a_busy_partition(10, |mut live| {
        live.run_to(14 + 60);
        assert_eq!(live.group.brief(), ["14 out busy firing"]);
    });
}

#[test]
fn a_source_without_a_record_is_waited_for_once() {
    let other = |settings: &str| format!("[sources.p]\ntopic = 'other'\nkey = ['id']\n{settings}\n{SILENT}");
    for (settings, first_closes_at) in [("", 61), ("table = true", 1), ("idle_after = '3s'", 4)] {
        let mut live = Live::new(&plan(&other(settings)), 1, 1);
        live.empty_topic = Some("other");
        live.stream(0, "busy", 0..100, |time| time);
        let closes_at = (1..100).find(|&second| {
            live.run_to(second);
            live.frontier().is_some()
        });
        assert!(
            closes_at.is_some_and(|second| (first_closes_at..first_closes_at + 2).contains(&second)),
            "{closes_at:?}"
        );
        live.group.restore();
        assert!(live.longest_delay(70..99) <= 1);
    }
}

#[test]
fn a_few_old_records_in_a_quiet_partition_hold_nothing_up() {
    for age in [45.0, 600.0] {
        beside_a_busy_partition(60, |mut live| {
            for at in [10.0, 14.0, 30.0] {
                live.send(1, at, at - age, "old", 0);
            }
            assert!(live.longest_delay(5..60) <= 2, "{age}");
        });
    }
}

#[test]
fn a_table_of_old_rows_holds_nothing_up() {
    let table = "[sources.limits]\ntopic = 'in'\nkey = ['id']\ntime = 't'\ntable = true";
    let text = format!("name = 'test'\nphase = '1s'\n{table}\n{}", SILENT.replace("(s,", "(limits,"));
    let mut live = Live::new(&Plan::new(Topology::valid(&text)), 1, 2);
    live.stream(0, "current", 0..60, |time| time);
    live.stream(1, "old", -40..15, |time| time + 45.0);
    assert!(live.longest_delay(5..60) <= 2);
}

#[test]
fn a_lag_is_no_longer_waited_for_once_its_records_have_stopped() {
    beside_a_busy_partition(150, |mut live| {
        for n in 0..6 {
            live.send(1, 10.0 * f64::from(n) + 20.0, 10.0 * f64::from(n), "seldom", 0);
        }
        assert!(live.longest_delay(100..110) >= 20);
        assert_eq!(cause(&mut live, 1), WaitCause::Lag);
        let (task, id) = live.group.reader(1);
        assert!(task.counts().gauges.partitions[id].holds_time);
        assert!(live.longest_delay(135..149) <= 1);
    });
}

#[test]
fn batches_that_are_minutes_apart_are_learnt_too() {
    let mut live = Live::new(&plan(SILENT), 1, 2);
    live.stream(0, "busy", 0..490, |time| time);
    live.stream(1, "batches", 0..480, |time| (time / 120.0).ceil() * 120.0);
    live.run_to(250);
    let at_first = live.corrections();
    live.run_to(490);
    assert_eq!((at_first, live.corrections()), (2, 2));
}
