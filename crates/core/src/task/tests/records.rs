//! Sinks that write for each record, through commits and crashes.

use super::{Driver, plan, plan_with, run, serial};
use crate::data::Value;
use crate::dataflow::{SinkBatch, SinkRow, SinkRows};
use crate::task::MarkerKind;
use crate::task::backlog::MAX_COMMIT_ROWS;
use serde_json::json;

fn rows(batches: Vec<SinkBatch>) -> Vec<SinkRow> {
    batches.into_iter().flat_map(|batch| batch.rows.into_vec()).collect()
}

#[test]
fn a_phase_with_more_output_than_a_commit_takes_comes_out_once_through_crashes() {
    let other = "[sources.r]\ntopic = 'in'\nkey = ['id']\ntime = 't'\ngrace = '0s'\nfields = { x = 'number' }";
    let pairs = "[sinks.out]\ntopic = 'out'\neach = ['s', 'r']\nwithin = '1s'\nfields = { pair = '1000 * s.x + r.x' }";
    let plan = plan_with("1s", other, pairs);
    let partitions = [(0..700).map(|x| json!({"t": 0, "id": "a", "x": x})).collect()];
    for kind in [MarkerKind::Routine, MarkerKind::Snapshot] {
        let mut driver = Driver::new(&plan, &partitions, serial());
        driver.read(0, 1000);
        let mut sizes = Vec::new();
        while sizes.iter().sum::<usize>() < 700 * 700 {
            assert!(sizes.len() < 20, "{sizes:?}");
            driver.commit(kind);
            let written: usize = driver.written.iter().map(|batch| batch.rows.len()).sum();
            sizes.push(written - sizes.iter().sum::<usize>());
            driver.crash();
            driver.read(0, 1000);
        }
        assert!(sizes.iter().all(|&size| size <= MAX_COMMIT_ROWS), "{sizes:?}");
        let mut pairs: Vec<_> = rows(driver.finish()).iter().map(|row| row.fields[0].to_string()).collect();
        assert_eq!(pairs.len(), 700 * 700);
        pairs.sort_unstable();
        pairs.dedup();
        assert_eq!(pairs.len(), 700 * 700);
    }
}

#[test]
fn deferred_rows_are_those_of_their_own_phase_whatever_runs_before_they_are_read() {
    const RECORDS: usize = 150_000;
    let sink = "[sinks.out]\ntopic = 'out'\neach = 's'\nwhen = 's.x != 7'\n\
                fields = { x = 's.x', so_far = 'count(s, 1m)', top = 'max(s.x) by ()' }";
    let flood = (0..RECORDS).map(|x| json!({"t": 0, "id": x % 3, "x": x}));
    let later = (0..3).map(|id| json!({"t": 1, "id": id, "x": 1e9}));
    let written = run(&plan_with("1s", "", sink), &[flood.chain(later).collect()]);
    assert!(written.iter().any(|batch| matches!(batch.rows, SinkRows::Deferred { .. })));

    let by_key = (0..3).flat_map(|id| (id..RECORDS).step_by(3)).filter(|&x| x != 7);
    let expected = by_key.map(|x| [x, x / 3 + 1, RECORDS - 1].map(|number| Value::Number(number as f64)));
    let rows = rows(written);
    assert_eq!(rows.len(), RECORDS - 1 + 3);
    for (row, expected) in rows.iter().zip(expected) {
        assert_eq!(row.fields, expected);
    }
}

#[test]
fn a_record_whose_key_is_deleted_in_its_phase_is_written_without_its_row() {
    let sink = "[sinks.out]\ntopic = 'out'\neach = 's'\nfields = { x = 's.x', earlier = 'prev(s.x)' }";
    let records = [(0.0, 1), (1.0, 2), (2.0, 3), (2.5, -1)].map(|(t, x)| json!({"t": t, "id": "a", "x": x}));
    let written = rows(run(&plan_with("1s", "delete_when = 'x < 0'", sink), &[records.into()]));
    let fields: Vec<_> = written.iter().map(|row| format!("{} {}", row.fields[0], row.fields[1])).collect();
    assert_eq!(fields, ["1 null", "2 1", "3 null"]);
}

#[test]
fn only_a_rule_that_reads_the_last_record_hides_the_others() {
    let partitions = [[0.1, 0.2, 0.3, 1.0].map(|t| json!({"t": t, "id": "a", "x": 1})).into()];
    let hidden = |settings: &str| {
        let mut driver = Driver::new(&plan(&format!("[sinks.out]\ntopic = 'out'\n{settings}")), &partitions, serial());
        driver.finish();
        driver.task.counts().sources[0].hidden
    };
    assert_eq!(hidden("alert = 's.x > 5'"), 2);
    assert_eq!(hidden("each = 's'\nwhen = 's.x > 5'"), 0);
    assert_eq!(hidden("alert = 'sum(s.x, 1m) > 5'"), 0);
}
