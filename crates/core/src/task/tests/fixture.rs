//! What each format stored must open in every later release. `fixtures/format-N/` has a topology, its input, and
//! the state and exchange topics of groups that stopped halfway, with a journal and with messages on their way.
//! The present format's files are written when they are missing. Once a format is released they never change.

use super::group::{Group, sort_output};
use crate::checkpoint::{FORMAT, StateRecord};
use crate::lang::topology::Topology;
use crate::plan::stages::PhysicalPlan;
use crate::plan::{Choices, Plan};
use crate::task::MarkerKind;
use serde_json::Value;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

/// The state topic's partitions, and the exchange topic's.
type Topics = [Vec<Vec<Vec<u8>>>; 2];

fn halfway(plan: &Arc<Plan>, tasks: usize, partitions: &[Vec<Value>]) -> Group {
    let mut group = Group::new(plan, tasks, partitions.to_vec());
    for step in 0..8 {
        for partition in 0..partitions.len() {
            group.read(partition, 6);
        }
        for number in 0..tasks {
            group.receive(number, usize::MAX);
            group.commit(number, if step == 5 { MarkerKind::Snapshot } else { MarkerKind::Routine });
        }
    }
    group
}

fn path(format: u16, name: &str) -> PathBuf {
    format!("{}/../../fixtures/format-{format}/{name}", env!("CARGO_MANIFEST_DIR")).into()
}

pub fn plan(format: u16) -> Arc<Plan> {
    Plan::new(Topology::valid(&std::fs::read_to_string(path(format, "topology.toml")).unwrap()))
}

pub fn input(format: u16) -> Vec<Vec<Value>> {
    serde_json::from_slice(&std::fs::read(path(format, "input.json")).unwrap()).unwrap()
}

/// Also gives what the group had written.
fn read(format: u16, tasks: usize) -> (Topics, Vec<Value>) {
    let path = path(format, &format!("tasks-{tasks}.bin"));
    if format == FORMAT && !path.exists() {
        let mut group = halfway(&plan(format), tasks, &input(format));
        let bytes = |log: &Vec<StateRecord>| log.iter().map(|record| record.0.clone()).collect();
        let topics: Topics = [&group.states, &group.exchange].map(|topic| topic.iter().map(bytes).collect());
        let written = serde_json::to_string(&group.output()).unwrap();
        std::fs::write(&path, postcard::to_stdvec(&(topics, written)).unwrap()).unwrap();
        panic!("wrote {}, which was missing", path.display());
    }
    let (topics, written): (Topics, String) = postcard::from_bytes(&std::fs::read(path).unwrap()).unwrap();
    (topics, serde_json::from_str(&written).unwrap())
}

pub fn topics(format: u16, tasks: usize) -> Topics {
    read(format, tasks).0
}

/// Since format 1, `last_known`, `increase` and `rate` have come to see every record. This blanks them out, and drops
/// the records that were written only for them.
fn without_changed_results(mut records: Vec<Value>) -> Vec<Value> {
    let mut last = HashMap::new();
    records.retain_mut(|record| {
        if record["sink"] != "phases" {
            return true;
        }
        for (field, places) in [("past", 2..3), ("totals", 1..3)] {
            let mut values: Vec<_> = record[field].as_str().unwrap().split(' ').collect();
            values.drain(places);
            record[field] = values.join(" ").into();
        }
        let values: Vec<_> = record.as_object().unwrap().values().skip(2).cloned().collect();
        last.insert((record["site"].clone(), record["id"].clone()), values.clone()) != Some(values)
    });
    records
}

/// What a group had written, and what it writes after that, must be what an undisturbed one writes.
fn assert_output_is_whole(format: u16, before: &[Value], after: Vec<Value>, case: &str) {
    assert!(before.len() > 20 && after.len() > 20);
    let mut undisturbed = Group::new(&plan(format), 1, input(format));
    undisturbed.drain();
    let [got, expected] = [[before, &after].concat(), undisturbed.output()].map(|mut records| {
        sort_output(&mut records);
        if format == 1 { without_changed_results(records) } else { records }
    });
    assert_eq!(got.iter().zip(&expected).find(|(got, expected)| got != expected), None, "{case}");
    assert_eq!(got.len(), expected.len(), "{case}");
}

#[test]
fn every_format_restores() {
    for format in 1..=FORMAT {
        for tasks in [1, 3] {
            let (topics, written) = read(format, tasks);
            for new_tasks in [None, Some(tasks), Some(2)] {
                let records = |log: Vec<Vec<u8>>| log.into_iter().map(StateRecord).collect();
                let [states, exchange] = topics.clone().map(|topic| topic.into_iter().map(records).collect());
                let mut group = Group::stored(states, exchange, input(format));
                match new_tasks {
                    Some(new_tasks) => group.migrate(&plan(format), new_tasks),
                    None => group.restore(),
                }
                group.drain();
                let case = format!("format {format}, from {tasks} tasks to {new_tasks:?}");
                assert_output_is_whole(format, &written, group.output(), &case);
            }
        }
    }
}

#[test]
fn state_is_kept_when_a_topology_is_lowered_and_cut_otherwise() {
    let ours = plan(FORMAT);
    let other = Plan::with_choices(Topology::clone(&ours.topology), Some(Choices::unlike_ours(&ours)));
    let cut = |plan| PhysicalPlan::new(plan, 3).cut_fingerprint();
    assert!(other.columns.len() > ours.columns.len() && cut(&other) != cut(&ours));

    for (old, new) in [(&ours, &other), (&other, &ours)] {
        for tasks in [1, 3] {
            let mut group = halfway(old, tasks, &input(FORMAT));
            let written = group.output();
            group.migrate(new, tasks);
            group.drain();
            assert_output_is_whole(FORMAT, &written, group.output(), &format!("{tasks} tasks"));
        }
    }
}
