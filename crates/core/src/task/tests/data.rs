//! Amounts, long ids, elements and wrapped keys, through tasks, restores and edits.

use super::group::Group;
use super::plan;
use crate::data::amount::tests::{any_amount, as_written};
use crate::lang::topology::Topology;
use crate::plan::Plan;
use serde_json::{Value, json};

fn sink(settings: &str) -> String {
    format!("[sinks.out]\ntopic = 'out'\n{settings}")
}

/// With a restore halfway.
fn output(rest: &str, tasks: usize, mut records: Vec<Value>) -> Vec<Value> {
    let later = records.split_off(records.len() / 2);
    let mut group = Group::new(&plan(rest), tasks, vec![records]);
    group.catch_up();
    group.restore();
    group.partitions[0].extend(later);
    group.drain();
    group.output()
}

#[test]
fn sums_of_amounts_are_those_of_their_digits() {
    let mut random = fastrand::Rng::with_seed(1);
    let amounts: Vec<i128> = (0..600).map(|_| any_amount(&mut random) % 10_000_000_000_000).collect();
    let record = |(t, amount): (usize, &i128)| json!({"t": t, "id": t % 5, "x": as_written(*amount)});
    let fields =
        "window = 'sum(sum(s.x, 7s)) by ()', rows = 'sum(s.x) by ()', net = 'sum(3 * s.x - s.x * 2 + 0.1) by ()'";
    for tasks in [1, 3] {
        let written = output(
            &sink(&format!("when = 'true'\nfields = {{ {fields} }}")),
            tasks,
            amounts.iter().enumerate().map(record).collect(),
        );
        assert_eq!(written.len(), amounts.len());
        for (t, record) in written.iter().enumerate().skip(6) {
            let last = |count: usize| amounts[t + 1 - count..=t].iter().sum::<i128>();
            let got = ["window", "rows", "net"].map(|name| record[name].as_f64());
            assert_eq!(got, [last(7), last(5), last(5) + 500_000].map(as_written), "at {t}");
        }
    }
}

const IDS: [u64; 4] = [u64::MAX, u64::MAX - 1, 1 << 60, u64::MAX - 1];

fn with_ids() -> Vec<Value> {
    IDS.iter().enumerate().map(|(t, id)| json!({"t": t, "id": "a", "x": id})).collect()
}

#[test]
fn an_id_keeps_its_digits_wherever_nothing_computes_with_it() {
    let fields = "x = 'coalesce(same, 0)', before = 'before(s.x)', kinds = 'distinct(s.x, 1m)', is_new = 'is_new(s.x, 1m)', \
                  is_it = 'same == 18446744073709551614', all = 'collect(s.x, 1m, 2)'";
    for tasks in [1, 3] {
        let written = output(
            &format!("same = 's.x'\n{}", sink(&format!("each = 's'\nfields = {{ {fields} }}"))),
            tasks,
            with_ids(),
        );
        let column = |name: &str| Value::from_iter(written.iter().map(|record| record[name].clone()));
        assert_eq!([column("x"), column("before")], [json!(IDS), json!([null, IDS[0], IDS[1], IDS[2]])]);
        assert_eq!([column("kinds"), column("is_new")], [json!([1, 2, 3, 3]), json!([true, true, true, false])]);
        assert_eq!((column("is_it"), &written[3]["all"]), (json!([false, true, false, true]), &json!(IDS[2..])));
    }
}

#[test]
fn an_id_equals_its_own_digits_wherever_they_come_from() {
    let fields = "named = 's.x == vip', other = 's.x == near', computed = 's.x == number(s.peer)', top = 'arg_max(s.x, time(s)) by ()'";
    let nodes = "vip = '1234567890123456789'\nnear = 'if(true, 1234567890123456790, 0)'";
    let record = json!({"t": 0, "id": "a", "x": 1_234_567_890_123_456_789_i64, "peer": "1234567890123456789"});
    for tasks in [1, 3] {
        let written =
            output(&format!("{nodes}\n{}", sink(&format!("fields = {{ {fields} }}"))), tasks, vec![record.clone()]);
        let got = ["named", "other", "computed", "top"].map(|name| &written[0][name]);
        assert_eq!(json!(got), json!([true, false, true, record["x"]]));
    }
}

#[test]
fn every_kind_of_window_sums_and_averages_as_on_paper() {
    let records = || [10.1, 20.2, -30.3].iter().enumerate().map(|(t, x)| json!({"t": t, "id": "a", "x": x})).collect();
    for window in ["1m", "tumbling(1m)", "session(1m)", "records(3)", "since(s.x > 99)", "forever"] {
        let written = output(
            &sink(&format!("fields = {{ sum = 'sum(s.x, {window})', avg = 'avg(s.x, {window})' }}")),
            1,
            records(),
        );
        let pairs: Value = written.iter().map(|record| json!([record["sum"], record["avg"]])).collect();
        assert_eq!(pairs, json!([[10.1, 10.1], [30.3, 15.15], [0, 0]]), "{window}");
    }
    assert_eq!(output(&sink("fields = { up = 'increase(abs(s.x), 1m)' }"), 1, records())[2]["up"], 20.2);
}

#[test]
fn an_edit_that_begins_or_ceases_to_compute_with_an_id_keeps_its_value() {
    let shown = plan(&sink("fields = { x = 's.x', before = 'prev(s.x)' }"));
    let computed = plan(&sink("fields = { x = 's.x / 2', before = 'prev(s.x)' }"));
    let mut group = Group::new(&shown, 2, vec![with_ids()]);
    group.catch_up();
    group.output();
    group.migrate(&computed, 1);
    group.partitions[0].push(json!({"t": 4, "id": "b", "x": 6}));
    group.catch_up();
    let first = group.output().remove(0);
    assert_eq!(["x", "before"].map(|name| first[name].as_f64().unwrap()), [IDS[3] as f64 / 2.0, IDS[2] as f64]);
    group.migrate(&shown, 2);
    group.drain();
    assert_eq!(group.output().last().unwrap()["x"], 6);
}

#[test]
fn the_elements_of_one_record_keep_their_order_and_each_is_written() {
    let element = |x: i64| json!({"t": x / 4, "id": x % 2, "x": x});
    let batches = vec![(0..6).map(element).collect(), json!([]), (6..12).map(element).collect()];
    for tasks in [1, 3] {
        let written =
            output(&sink("each = 's'\nfields = { x = 's.x', before = 'before(s.x)' }"), tasks, batches.clone());
        let follows =
            |record: &Value| record["before"].as_i64() == Some(record["x"].as_i64().unwrap() - 2).filter(|x| *x >= 0);
        assert!(written.len() == 12 && written.iter().all(follows), "{written:?}");
    }
}

#[test]
fn keys_that_were_stored_with_their_quotes_keep_their_state_and_leave_no_alert() {
    let source = |name: &str, key: &str| {
        format!(
            "[sources.{name}]\ntopic = 'in'\nkey = {{ id = '{key}' }}\ntime = 't'\ngrace = '0s'\nwhere = 'not is_null({name})'\nfields = {{ {name} = 'number' }}\n"
        )
    };
    let sink = sink("alert = 'limits.limits > 5'\nfields = { l = 'count(limits, 1h)', u = 'count(uses, 1h)' }");
    let plan = Plan::new(Topology::valid(&format!(
        "name = 't'\nphase = '1s'\n{}{}{sink}",
        source("limits", "$key"),
        source("uses", "id")
    )));
    // Quoted twice, a key is now read as the release before read one that was quoted once.
    let limit = |t: i64, key: &str, limit: i64| json!({"t": t, "$key": key, "limits": limit});
    let twice = r#""\"a\"""#;
    for tasks in [1, 3] {
        let old = vec![limit(0, twice, 9), json!({"t": 0, "id": "a", "uses": 1}), limit(1, twice, 8)];
        let mut group = Group::new(&plan, tasks, vec![old]);
        group.catch_up();
        assert_eq!(group.output()[0]["id"], "\"a\"");
        group.migrate_from(1, &plan, tasks);
        group.partitions[0].push(limit(2, "\"a\"", 0));
        group.drain();
        let brief = |record: &Value| ["id", "status", "l", "u"].map(|name| record[name].to_string()).join(" ");
        let written: Vec<_> = group.output().iter().map(brief).collect();
        assert_eq!(written, [r#""\"a\"" "resolved" null null"#, r#""a" "firing" 2 1"#, r#""a" "resolved" 3 1"#]);
    }
}
