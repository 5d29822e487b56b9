//! What a correction writes, how far back it reaches, and that it comes through a restore.

use super::live::{Live, plan};
use super::{options, serial};
use crate::data::{Nanos, Offset};
use crate::task::backlog::MAX_COMMIT_ROWS;
use crate::task::{CheckpointPolicy, LateCause, MarkerKind};
use serde_json::json;

/// `records` are each a time of sending, a time and a value, all of one key, in a partition that is usually quiet.
fn written(sink: &str, records: &[(f64, f64, i64)]) -> Vec<String> {
    let [one, several] = [1, 3].map(|tasks| {
        let mut live = Live::new(&plan(&format!("[sinks.out]\ntopic = 'out'\n{sink}")), tasks, 1);
        for &(at, time, x) in records {
            live.send(0, at, time, "a", x);
        }
        let mut written = Vec::new();
        for second in 1..50 {
            live.run_to(second);
            written.append(&mut live.group.brief());
        }
        written
    });
    assert_eq!(one, several);
    one
}

#[test]
fn an_alert_that_was_missed_is_written_with_its_own_times() {
    let written = written("alert = 's.x > 5'", &[(0.0, 0.0, 0), (20.0, 3.0, 9), (20.0, 6.0, 0)]);
    assert_eq!(written, ["03 out a firing correction", "06 out a resolved correction"]);
}

#[test]
fn a_false_alert_is_withdrawn_and_resolved() {
    let written = written("alert = 'held(s.x > 5, 4s)'", &[(0.0, 0.0, 9), (20.0, 2.0, 0)]);
    assert_eq!(written, ["04 out a firing", "04 out a firing withdrawal", "17 out a resolved correction"]);
}

#[test]
fn an_alert_that_still_fires_does_so_again_after_a_missed_one() {
    let written = written("alert = 's.x > 5'", &[(0.0, 0.0, 0), (10.0, 10.0, 9), (20.0, 3.0, 9), (20.0, 6.0, 0)]);
    let missed = ["03 out a firing correction", "06 out a resolved correction"];
    assert_eq!(written, ["10 out a firing", missed[0], missed[1], "17 out a firing correction"]);
}

#[test]
fn a_when_record_with_other_fields_is_withdrawn_and_written_again() {
    let written = written("when = 'arrived(s)'\nfields = { n = 'count(s, 1m)' }", &[(5.0, 5.0, 0), (20.0, 3.0, 0)]);
    assert_eq!(written, ["05 out a 1", "03 out a 1 correction", "05 out a 2 correction", "05 out a 1 withdrawal"]);
}

#[test]
fn a_value_is_written_once_and_only_if_the_present_differs() {
    let records = [(0.0, 0.0, 1), (10.0, 10.0, 2), (20.0, 3.0, 7), (20.0, 4.0, 8)];
    assert_eq!(written("fields = ['s.x']", &records), ["00 out a 1", "10 out a 2"]);
    assert_eq!(
        written("fields = { n = 'sum(s.x, 1m)' }", &records),
        ["00 out a 1", "10 out a 3", "17 out a 18 correction"]
    );
}

#[test]
fn no_record_of_an_each_sink_is_written_twice() {
    // The first record matches, then does not, and then does again.
    let sink = "each = 's'\nwhen = 'count(s, 1m) != 2'\nfields = ['s.x']";
    let written = written(sink, &[(9.0, 9.0, 1), (20.0, 3.0, 2), (40.0, 2.0, 3)]);
    let second_correction = ["02 out a 3 correction", "03 out a 2 withdrawal"];
    assert_eq!(
        written,
        [&["09 out a 1", "03 out a 2 correction", "09 out a 1 withdrawal"][..], &second_correction].concat()
    );
}

#[test]
fn records_of_one_key_and_time_are_told_apart() {
    let written = written("each = 's'\nfields = ['s.x']", &[(5.0, 5.0, 1), (20.0, 5.0, 1)]);
    assert_eq!(written, ["05 out a 1", "05 out a 1 correction"]);
}

/// A busy partition, with frequent snapshots, under this policy.
fn busy(tasks: usize, settings: &str, change: impl Fn(&mut CheckpointPolicy)) -> Live {
    let mut live = Live::new(&plan(&format!("{settings}\n[sinks.out]\ntopic = 'out'\nalert = 's.x > 5'")), tasks, 2);
    live.group.options = options(serial());
    change(live.group.options.checkpoints.as_mut().unwrap());
    live.group.restore();
    for id in ["a", "b", "c", "d", "e", "f", "g", "h"] {
        live.stream(0, id, 0..200, |time| time);
    }
    live
}

#[test]
fn beyond_the_reach_in_time_or_in_bytes_a_record_is_late_and_the_journal_is_trimmed() {
    let limits: [fn(&mut CheckpointPolicy); 2] =
        [|policy| policy.correct_within = Nanos::from_secs(40), |policy| policy.max_history_bytes = 12_000];
    for (limit, tasks) in limits.into_iter().flat_map(|limit| [(limit, 1), (limit, 2)]) {
        let mut live = busy(tasks, "", limit);
        live.send(0, 190.0, 170.0, "near", 9);
        live.send(0, 190.0, 20.0, "far", 9);
        live.run_to(199);
        let [near, far] = &live.group.brief()[..] else { panic!() };
        assert_eq!(near, "50 out near firing correction");
        assert!(["08 out far firing", "09 out far firing"].contains(&far.as_str()), "{far}");
        let late: u64 =
            live.group.tasks.iter().map(|task| task.counts().sources[0].late[LateCause::Idleness as usize]).sum();
        assert_eq!(late, 1);
        for (log, trimmed) in live.group.states.iter().zip(&live.group.trimmed) {
            assert!(trimmed.0 as usize > log.len() / 3, "{trimmed} of {}", log.len());
        }
    }
}

#[test]
fn corrections_that_undo_every_snapshot_leave_new_ones_to_start_from() {
    let mut live = busy(1, "idle_after = '1s'", |_| {});
    for at in (20..200).step_by(4).map(f64::from) {
        live.send(1, at, at - 10.0, "straggler", 0);
    }
    live.run_to(199);
    assert!(live.corrections() > 20);
    assert!(live.group.tasks[0].recall().base.offset > Offset(live.group.states[0].len() as i64 / 2));
}

#[test]
fn a_correction_with_more_output_than_a_commit_takes_comes_out_once_through_crashes() {
    let other = "[sources.r]\ntopic = 'in'\nkey = ['id']\ntime = 't'\nfields = { x = 'number' }";
    let pairs = "[sinks.out]\ntopic = 'out'\neach = ['s', 'r']\nwithin = '1s'\nfields = { pair = '1000 * s.x + r.x' }";
    let mut live = Live::new(&plan(&format!("{other}\n{pairs}")), 1, 1);
    live.send(0, 0.0, 0.0, "first", 0);
    (0..460).for_each(|x| live.send(0, 20.0, 5.0, "a", x));
    live.run_to(20);
    assert_eq!(live.group.output().len(), 1);

    let mut pairs = std::collections::BTreeSet::new();
    let mut sizes = Vec::new();
    for _ in 0..8 {
        live.group.now = live.group.now + Nanos::from_secs(1);
        live.group.tasks[0].advance(live.group.now);
        live.group.now = live.group.now + Nanos::from_secs(1);
        live.group.commit(0, MarkerKind::Routine);
        live.group.restore();
        let output = live.group.output();
        sizes.extend((!output.is_empty()).then_some(output.len()));
        pairs.extend(
            output
                .into_iter()
                .filter(|record| record["occasion"] == json!("correction"))
                .map(|record| record["pair"].as_u64()),
        );
    }
    assert_eq!((sizes, pairs.len()), (vec![MAX_COMMIT_ROWS, 460 * 460 - MAX_COMMIT_ROWS], 460 * 460));
}

#[test]
fn rows_dated_1970_that_come_later_bring_no_years_of_phases() {
    for tasks in [1, 2] {
        let mut live =
            Live::new(&plan("[sinks.out]\ntopic = 'out'\nalert = 'silent(s, 1h)'\nfields = { t = 'now()' }"), tasks, 1);
        live.send(0, 2.0, 2.0, "a", 0);
        live.send_json(0, 10.0, json!({"t": 0, "id": "old"}));
        live.run_to(15);
        live.group.restore();
        live.run_to(20);
        assert_eq!(live.group.brief(), ["02 out old firing 1800000002 correction"]);
    }
}

/// A group runs for 20 s with one calm record, and changes its layout. Records from before that then come.
fn written_after_a_change(sinks: [&str; 2]) -> Vec<String> {
    let [before, after] = sinks.map(|sink| plan(&format!("[sinks.out]\ntopic = 'out'\n{sink}")));
    let [one, several] = [(1, 1), (2, 3)].map(|tasks| {
        let mut live = Live::new(&before, tasks.0, 1);
        live.send(0, 0.0, 0.0, "a", 0);
        live.run_to(20);
        live.group.migrate(&after, tasks.1);
        live.group.migrate(&after, tasks.1);
        live.group.output();
        live.send(0, 21.0, 3.0, "a", 9);
        live.send(0, 21.0, 6.0, "a", 1);
        live.run_to(30);
        assert_eq!(live.late(), 0);
        live.group.brief()
    });
    assert_eq!(one, several);
    one
}

#[test]
fn a_correction_reaches_past_a_rescale_and_an_edit() {
    let missed = ["03 out a firing correction", "06 out a resolved correction"];
    let hot = "alert = 's.x > 5'";
    assert_eq!(written_after_a_change([hot, hot]), missed);
    assert_eq!(written_after_a_change([hot, &format!("{hot}\n[nodes]\nn = 'count(s, 1h)'")]), missed);
}

#[test]
fn an_edited_sink_judges_only_the_phases_that_follow_but_has_the_corrected_past() {
    let hot = |x: i64| format!("alert = 'sum(s.x, 1h) > {x} or s.x > 5'");
    let written = written_after_a_change([&hot(50), &hot(9)]);
    assert!(written.len() == 1 && written[0].as_str() > "17" && written[0].contains("firing"), "{written:?}");
}

#[test]
fn an_edited_each_sink_judges_a_straggler_once_and_no_record_again() {
    let each = |count: i64| {
        plan(&format!("[sinks.out]\ntopic = 'out'\neach = 's'\nwhen = 'count(s, 1m) >= {count}'\nfields = ['s.x']"))
    };
    let mut live = Live::new(&each(1), 1, 1);
    live.send(0, 5.0, 5.0, "a", 77);
    live.run_to(20);
    live.group.migrate(&each(2), 2);
    live.send(0, 21.0, 2.0, "a", 1);
    live.run_to(30);
    assert_eq!(live.group.brief(), ["02 out a 1", "05 out a 77"]);
}

#[test]
fn a_stray_date_is_late_only_if_its_correction_would_work_through_years_of_phases() {
    const YEAR: f64 = 365.0 * 86_400.0;
    for (alert, years, late) in [("now() - time(s) < 30", 4.0, 1), ("now() - time(s) < 30", 6.0, 0), ("true", 4.0, 0)] {
        let mut live = Live::new(&plan(&format!("[sinks.out]\ntopic = 'out'\nalert = 's.x > 5 and {alert}'")), 1, 1);
        live.stream(0, "a", 0..20, |time| time);
        live.send(0, 8.0, -years * YEAR, "stray", 0);
        assert!(live.longest_delay(12..20) <= 1);
        assert_eq!(live.late(), late, "{alert}, {years} years");
    }
}
