//! A journal that gives other output when it is replayed. Changing a value in it stands for a release that computes
//! that value differently.

use super::group::Group;
use super::plan;
use crate::checkpoint::StateRecord;
use crate::task::MarkerKind;
use serde_json::json;

const SINKS: &str = "[sinks.high]\ntopic = 'out'\nalert = 's.x > 5'\n\
                     [sinks.ids]\ntopic = 'out'\nfields = ['s.peer']\n\
                     [sinks.total]\ntopic = 'out'\nfields = { sum = 'sum(s.x) by ()' }";

fn replace_in_journals(group: &mut Group, old: f64, new: f64) {
    for record in group.states.iter_mut().flatten() {
        let mut bytes = record.0.clone();
        while let Some(at) = bytes.windows(8).position(|window| window == old.to_le_bytes()) {
            bytes[at..at + 8].copy_from_slice(&new.to_le_bytes());
        }
        *record = StateRecord::resealed(bytes);
    }
}

/// Readers were told that `a` and `c` are firing. By the replay, it is `b` and `c`.
fn diverged(tasks: usize) -> Group {
    let records = [(1, "a", 9.125), (1, "b", 1.125), (1, "c", 7.0), (2, "d", 0.0)];
    let records = records.map(|(t, id, x)| json!({"t": t, "id": id, "x": x, "peer": "p"}));
    let mut group = Group::new(&plan(SINKS), tasks, vec![records.into()]);
    group.catch_up();
    assert!(group.brief().contains(&"01 total 17.25".into()));
    replace_in_journals(&mut group, 9.125, 2.0);
    replace_in_journals(&mut group, 1.125, 6.0);
    assert!(group.restore_and_count_diverged() > 0);
    group
}

const REPAIRED: [&str; 4] = ["02 high a resolved", "02 high b firing", "02 ids d p", "02 total 15"];

#[test]
fn the_sinks_that_differ_write_their_present_again() {
    for tasks in [1, 3] {
        let mut group = diverged(tasks);
        group.drain();
        assert_eq!(group.brief(), REPAIRED, "{tasks} tasks");
    }
}

#[test]
fn a_repair_that_is_still_to_come_survives_a_snapshot() {
    for tasks in [1, 3] {
        let mut group = diverged(tasks);
        for number in 0..tasks {
            group.commit(number, MarkerKind::Snapshot);
        }
        group.restore();
        group.drain();
        assert_eq!(group.brief(), REPAIRED, "{tasks} tasks");
    }
}

#[test]
fn alerts_are_repaired_only_once() {
    let mut group = diverged(1);
    group.drain();
    group.output();
    assert_eq!(group.restore_and_count_diverged(), 1);
    group.partitions[0].push(json!({"t": 3, "id": "d", "x": 0, "peer": "p"}));
    group.drain();
    assert_eq!(group.brief(), ["03 total 15"]);
}
