//! A snapshot that is saved in slices, while later phases run, holds what one would that is saved at once.

use super::random;
use crate::checkpoint::{Section, Sections};
use crate::data::Phase;
use crate::dataflow::{Engine, Event, SavedState, Saving};
use crate::lang::topology::Topology;
use crate::plan::{Fingerprint, Plan};
use crate::task::tests::{closed_phases, plan, serial};
use serde_json::{Value, json};
use std::sync::Arc;

fn save(engine: &mut Engine, saving: Saving) -> SavedState {
    engine.mark(Some(saving));
    loop {
        match engine.next_event() {
            Some(Event::Marker(saved)) => return saved,
            Some(_) => {}
            None => engine.finish_oldest(),
        }
    }
}

fn rows(sections: &[Section]) -> Vec<(Fingerprint, String, Vec<u8>)> {
    let sections = Sections::of(sections);
    let mut rows = Vec::new();
    for fingerprint in sections.fingerprints() {
        sections
            .each_encoded(fingerprint, |key, _, state| {
                rows.push((fingerprint, key.into(), state.0.into()));
                Ok(())
            })
            .unwrap();
    }
    rows.sort();
    rows
}

/// The marker follows the phase with this index. Returns how many later phases ran before all was saved.
fn check(plan: &Arc<Plan>, partitions: &[Vec<Value>], at: usize, slice_bytes: usize) -> usize {
    let mut engine = Engine::new(plan, serial(), Phase::MIN);
    let mut phases = closed_phases(plan, partitions).0.into_iter();
    phases.by_ref().take(at + 1).for_each(|(phase, slices)| engine.close(phase, slices));
    let whole = save(&mut engine, Saving::Whole).sections;
    let SavedState { mut sections, mut is_partial } = save(&mut engine, Saving::FirstSlice(0));
    let mut overlapped = 0;
    while is_partial {
        overlapped += phases.next().map(|(phase, slices)| engine.close(phase, slices)).into_iter().count();
        let slice = save(&mut engine, Saving::NextSlice(slice_bytes));
        sections.extend(slice.sections);
        is_partial = slice.is_partial;
    }
    assert!(rows(&sections) == rows(&whole), "{}", plan.topology.text);
    overlapped
}

#[test]
fn for_random_graphs() {
    let overlapped = (0..100).map(|seed| {
        let case = random::case(seed);
        check(&Plan::new(Topology::valid(&case.topology)), &case.partitions, seed as usize % 20, 1)
    });
    assert!(overlapped.sum::<usize>() > 300);
}

#[test]
fn for_long_windows_of_which_only_what_leaves_is_copied() {
    let windows = "moving_avg(s.x, 20s) + zscore(s.x, 12s) + slope(s.x, 9s) + corr(s.x, -s.x, 30s) + integral(s.x, 7s)";
    let plan = plan(&format!("[sinks.out]\ntopic = 'out'\nalert = '{windows} > 50'"));
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut record = |n: i64| {
            let x = (random.u8(..6) > 0).then(|| random.u8(..4));
            (random.u8(..5) > 0).then(|| json!({"t": n / 12 + n / 700 * 15, "id": n % 12, "x": x}))
        };
        let records = (0..1500).filter_map(&mut record).collect();
        assert!(check(&plan, &[records], 25 + seed as usize, 100) > 30);
    }
}

#[test]
fn for_so_many_rows_that_their_states_are_packed() {
    const KEYS: i64 = 140_000;
    let plan = plan("[sinks.out]\ntopic = 'out'\nalert = 'sum(s.x, 3s) != 7 and distinct(s.x, 3s) == 2'");
    let record = |n: i64| json!({"t": n / KEYS, "id": n % KEYS, "x": 3 + n / KEYS + i64::from(n % KEYS == 5)});
    let partitions = [(0..2 * KEYS).map(record).collect()];
    assert_eq!(check(&plan, &partitions, 0, 1 << 20), 1);
    let written = crate::task::tests::run(&plan, &partitions);
    assert_eq!(written.iter().map(|batch| batch.rows.len()).collect::<Vec<_>>(), [1]);
}
