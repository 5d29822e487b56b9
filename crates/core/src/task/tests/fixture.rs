//! What each format stored must open in every later release. `fixtures/format-N/` has a topology, its input, and
//! the state and exchange topics of groups that stopped halfway, with a journal and with messages on their way.
//! Those files are written when they are missing, and once a format is released they never change.

use super::group::Group;
use crate::checkpoint::StateRecord;
use crate::lang::topology::Topology;
use crate::plan::Plan;
use crate::task::MarkerKind;
use serde_json::Value;
use std::path::Path;
use std::sync::Arc;

/// The state topic's partitions, and the exchange topic's.
type Topics = [Vec<Vec<Vec<u8>>>; 2];

fn halfway(plan: &Arc<Plan>, tasks: usize, partitions: &[Vec<Value>]) -> (Topics, Vec<Value>) {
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
    let bytes = |log: &Vec<StateRecord>| log.iter().map(|record| record.0.clone()).collect();
    ([&group.states, &group.exchange].map(|topic| topic.iter().map(bytes).collect()), group.output())
}

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/format-1");

pub fn plan() -> Arc<Plan> {
    Plan::new(Topology::valid(&std::fs::read_to_string(format!("{FOLDER}/topology.toml")).unwrap()))
}

pub fn input() -> Vec<Vec<Value>> {
    serde_json::from_slice(&std::fs::read(format!("{FOLDER}/input.json")).unwrap()).unwrap()
}

pub fn topics(tasks: usize) -> Topics {
    postcard::take_from_bytes(&std::fs::read(format!("{FOLDER}/tasks-{tasks}.bin")).unwrap()).unwrap().0
}

#[test]
fn format_1_restores() {
    let folder = Path::new(FOLDER);
    let plan = plan();
    let partitions = input();
    let mut undisturbed = Group::new(&plan, 1, partitions.clone());
    undisturbed.drain();
    let whole = undisturbed.output();

    for tasks in [1, 3] {
        let path = folder.join(format!("tasks-{tasks}.bin"));
        let Ok(bytes) = std::fs::read(&path) else {
            let (topics, output) = halfway(&plan, tasks, &partitions);
            std::fs::write(&path, postcard::to_stdvec(&(topics, serde_json::to_string(&output).unwrap())).unwrap())
                .unwrap();
            panic!("wrote {}, which was missing", path.display());
        };
        let (topics, written): (Topics, &str) = postcard::from_bytes(&bytes).unwrap();
        let written: Vec<Value> = serde_json::from_str(written).unwrap();
        let rest: Vec<_> = whole.iter().filter(|record| !written.contains(record)).cloned().collect();
        assert!(written.len() > 20 && rest.len() > 20 && rest.len() + written.len() == whole.len());

        for rescaled in [None, Some(2)] {
            let records = |log: Vec<Vec<u8>>| log.into_iter().map(StateRecord).collect();
            let [states, exchange] = topics.clone().map(|topic| topic.into_iter().map(records).collect());
            let mut group = Group::stored(states, exchange, partitions.clone());
            group.restore(&plan);
            if let Some(tasks) = rescaled {
                group.migrate(&plan, tasks);
            }
            group.drain();
            assert!(group.output() == rest, "from {tasks} tasks to {rescaled:?}");
        }
    }
}
