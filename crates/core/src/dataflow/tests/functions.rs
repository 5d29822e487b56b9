//! Single functions, where a random graph cannot judge them.

use crate::data::{Phase, Value};
use crate::task::tests::{Driver, plan, plan_with, run, serial};
use serde_json::json;

fn normal(random: &mut fastrand::Rng) -> f64 {
    (-2.0 * libm::log(1.0 - random.f64())).sqrt() * libm::cos(std::f64::consts::TAU * random.f64())
}

/// The share of 400 noisy series that `best_fit` calls `name`. Each has `readings` readings, `every` phases apart.
fn share_called(name: &str, readings: usize, every: usize, shape: impl Fn(f64, f64) -> f64) -> f64 {
    const SERIES: usize = 400;
    let window = readings * every;
    let plan = plan(&format!(
        "[sinks.out]\ntopic = 'out'\nwhen = 'every({window}s)'\nfields = {{ fit = 'best_fit(s.x, {window}s)' }}"
    ));
    let mut random = fastrand::Rng::with_seed(window as u64);
    let traits: Vec<_> = (0..SERIES).map(|_| (random.f64(), if random.bool() { 1.0 } else { -1.0 })).collect();
    let mut records = Vec::new();
    for (reading, (id, (place, sign))) in
        (0..readings).flat_map(|reading| traits.iter().enumerate().map(move |series| (reading, series)))
    {
        let x = 1e6 + sign * shape(reading as f64 / readings as f64, *place) + normal(&mut random);
        records.push(json!({"t": reading * every, "id": id, "x": x}));
    }
    records.push(json!({"t": window, "id": 0}));
    let rows = run(&plan, &[records]).remove(0).rows.into_vec();
    assert_eq!(rows.len(), SERIES);
    rows.iter().filter(|row| row.fields == [Value::Text(name.into())]).count() as f64 / SERIES as f64
}

#[test]
fn best_fit_names_noisy_shapes_95_times_in_100() {
    for (readings, every) in [(40, 1), (300, 1), (60, 5)] {
        let shares = [
            share_called("level", readings, every, |_, _| 0.0),
            share_called("trend", readings, every, |t, _| 6.0 * t),
            share_called("step", readings, every, |t, place| if t > 0.15 + 0.7 * place { 4.0 } else { 0.0 }),
        ];
        println!("{readings} readings, every {every} phases: {shares:?}");
        assert!(shares.iter().all(|&share| share >= 0.95), "{readings} readings, every {every} phases: {shares:?}");
    }
}

#[test]
fn best_fit_calls_even_a_few_noisy_readings_a_level() {
    for (readings, every) in [(3, 10), (4, 10), (5, 10), (8, 10), (4, 1), (5, 1), (12, 1)] {
        let share = share_called("level", readings, every, |_, _| 0.0);
        assert!(share >= 0.95, "{readings} readings, every {every} phases: {share}");
    }
}

/// The phases that run for the field, with a phase of 10 ms.
fn phases_run(field: &str, values: &[(i64, Option<i64>)]) -> u64 {
    let plan = plan_with("10ms", "", &format!("[sinks.out]\ntopic = 'out'\nalert = '{field} > 9'"));
    let records = [values.iter().map(|(t, x)| json!({"t": t, "id": "a", "x": x})).collect()];
    let mut driver = Driver::new(&plan, &records, serial());
    driver.finish();
    driver.task.counts().scheduler.phases
}

#[test]
fn a_window_is_awake_only_while_its_value_moves() {
    let year = 365 * 86_400;
    for function in ["moving_avg", "moving_stddev", "slope", "zscore"] {
        let field = format!("{function}(s.x, 1m)");
        assert!(phases_run(&field, &[(0, Some(1)), (65, Some(2)), (year, Some(3))]).abs_diff(6000) < 10, "{function}");
        assert!(phases_run(&field, &[(0, Some(5)), (1, None), (2, Some(5)), (year, Some(5))]) < 10, "{function}");
    }
}

#[test]
fn a_gap_of_a_year_runs_only_the_phases_in_which_something_can_change() {
    let fields = [
        "moving_avg(s.x, 1h)",
        "moving_stddev(s.x, 1h)",
        "moving_max(s.x, 1h)",
        "zscore(s.x, 1h)",
        "slope(s.x, 1h)",
        "corr(s.x, s.x, 1h)",
    ]
    .into_iter()
    .chain([
        "held(s.x > 0, 1h)",
        "count(s, 1h)",
        "silent(s, 1h)",
        "delay(s.x, 1h)",
        "ewma(s.x, 1h)",
        "best_fit(s.x, 1h)",
        "rate(s.x, 1h)",
    ]);
    let fields: Vec<_> = fields.enumerate().map(|(index, field)| format!("f{index} = '{field}'")).collect();
    let plan = plan_with(
        "10ms",
        "stale_after = '2h'",
        &format!("[sinks.out]\ntopic = 'out'\nfields = {{ {} }}", fields.join(", ")),
    );
    let records = [vec![json!({"t": 0, "id": "a", "x": 5}), json!({"t": 365 * 86_400, "id": "a", "x": 7})]];
    let mut driver = Driver::new(&plan, &records, serial());
    assert_eq!(driver.finish().last().unwrap().phase, Phase(365 * 86_400 * 100));
    assert!(driver.task.counts().scheduler.phases < 30, "{:?}", driver.task.counts().scheduler);
}

#[test]
fn identical_subexpressions_share_one_column() {
    let sink = "[sinks.out]\ntopic = 'out'\nfields = ['a', 'b']";
    let plan = plan(&format!("a = 'slope(s.x * 2, 1m) > 1'\nb = 'slope(twice, 60s) < -1'\ntwice = 's.x*2'\n{sink}"));
    let is_timed = |column: &&crate::plan::Column| matches!(column.op, crate::plan::Op::Timed { .. });
    assert_eq!(plan.columns.iter().filter(is_timed).count(), 1);
}

/// How many rows the node computes for the last record, which comes alone in the second phase.
fn work_of_last_record(nodes: &str, mut records: Vec<serde_json::Value>) -> u64 {
    let plan = plan(&format!("{nodes}\n[sinks.out]\ntopic = 'out'\nfields = ['n']"));
    let work = |records: &[serde_json::Value]| {
        let partitions = [records.to_vec()];
        let mut driver = Driver::new(&plan, &partitions, serial());
        driver.finish();
        driver.task.counts().nodes[0].activations
    };
    let all = work(&records);
    records.pop();
    all - work(&records)
}

#[test]
fn groups_joins_and_loops_work_in_proportion_to_the_change() {
    // A hundred chains of five rows, in which each names the one before. The head of one chain changes.
    let row = |id: i32| json!({"t": 0, "id": id, "x": 1, "peer": (id % 5 > 0).then_some(id - 1)});
    let records: Vec<_> = (0..500).map(row).chain([json!({"t": 1, "id": 250, "x": 9})]).collect();
    assert_eq!(work_of_last_record("n = 'sum(s.x) by (id = s.peer)'", records.clone()), 0);
    assert_eq!(work_of_last_record("n = 's.x at (id = s.peer)'", records.clone()), 1);
    let depth = "n = { start = 's.x', expr = 'coalesce(n at (id = s.peer) + 1, s.x)' }";
    // The change reaches one more row in each of four rounds, and a fifth finds them settled.
    assert_eq!(work_of_last_record(depth, records), 2 + 3 + 4 + 5 + 5);
}

#[test]
fn a_loop_sheds_the_rounds_of_a_chain_that_is_gone() {
    let chain = |t: i32, is_linked: bool| {
        (0..50).map(move |id| json!({"t": t, "id": id, "x": 1, "peer": (is_linked && id > 0).then_some(id - 1)}))
    };
    let lone_changes = (2..200).map(|t| json!({"t": t, "id": 0, "x": t}));
    let records = chain(0, true).chain(chain(1, false)).chain(lone_changes).collect();
    assert_eq!(
        work_of_last_record("n = { start = 's.x', expr = 'coalesce(n at (id = s.peer) + 1, s.x)' }", records),
        1
    );
}
