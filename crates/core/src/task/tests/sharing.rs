//! Time, drains and limits among several tasks. The simulation covers their output.

use super::group::Group;
use super::{plan, plan_with};
use crate::data::{Nanos, Offset, Phase};
use crate::task::{MarkerKind, Task, WatermarkHolder};
use serde_json::{Value, json};

const COUNT: &str = "[sinks.out]\ntopic = 'out'\nfields = { n = 'sum(count(s, 1h)) by ()' }";

fn at(times: &[i64]) -> Vec<Value> {
    times.iter().map(|t| json!({"t": t, "id": "a"})).collect()
}

fn late(group: &Group) -> u64 {
    group.tasks.iter().flat_map(|task| task.counts().sources[0].late).sum()
}

/// A second passes, in which these partitions are found to be fully read.
fn tick(group: &mut Group, idleness: &[usize]) {
    group.now = group.now + Nanos::from_secs(1);
    for &partition in idleness {
        let end = group.partitions[partition].len() as i64;
        let now = group.now;
        let (task, id) = group.reader(partition);
        task.heard_of_end(id, Offset(end), now);
    }
    group.rounds(6);
}

#[test]
fn the_clock_moves_time_only_when_every_task_is_idle() {
    let plan = plan_with("1s", "idle_after = '2s'", "[sinks.out]\ntopic = 'out'\nalert = 'silent(s, 5s)'");
    // The third task has no partition.
    let mut group = Group::new(&plan, 3, vec![at(&[10]), at(&[11, 12])]);
    group.catch_up();
    for _ in 0..20 {
        tick(&mut group, &[0]);
    }
    assert_eq!(group.tasks.iter().map(Task::frontier).collect::<Vec<_>>(), [Phase(12); 3]);

    // The idle partition has followed the group and no further, so this is in time.
    group.partitions[0].extend(at(&[12]));
    group.catch_up();
    for _ in 0..7 {
        tick(&mut group, &[0, 1]);
    }
    assert_eq!((late(&group), group.tasks[2].frontier(), group.brief()), (0, Phase(17), vec![]));
    tick(&mut group, &[0, 1]);
    assert_eq!(group.brief(), ["17 out a firing"]);

    // After a restore, time stands until all have said again that they are idle.
    group.restore();
    for _ in 0..20 {
        tick(&mut group, &[0]);
    }
    assert_eq!(group.tasks[2].frontier(), Phase(18));
}

#[test]
fn a_drain_ends_at_the_greatest_ends_and_only_if_all_tasks_join_it() {
    let mut group = Group::new(&plan(COUNT), 2, vec![at(&[1, 2]), at(&[1, 9])]);
    group.ask_for_drain(0);
    group.catch_up();
    assert!(!group.tasks[0].is_drained());
    assert_eq!(group.tasks[0].watermark_holder(), Some(WatermarkHolder::DrainOf(1)));

    // Nor did the first task give up its partition meanwhile.
    group.partitions[0].extend(at(&[3]));
    group.ask_for_drain(1);
    for _ in 0..2 {
        group.catch_up();
    }
    assert!(group.tasks.iter().all(Task::is_drained) && late(&group) == 0);
    assert_eq!(group.brief(), ["01 out 2", "02 out 3", "03 out 4", "09 out 5"]);

    // That it once was complete says nothing of the next.
    group.partitions[1].extend(at(&[20]));
    group.restore();
    group.ask_for_drain(0);
    for _ in 0..5 {
        group.commit(0, MarkerKind::Routine);
    }
    assert!(!group.tasks[0].is_drained());
    group.drain();
    assert_eq!(group.brief(), ["20 out 6"]);
}

#[test]
fn a_drain_takes_in_a_partition_that_only_a_later_instance_has_seen() {
    let mut group = Group::new(&plan(COUNT), 2, vec![at(&[1]), at(&[2])]);
    group.ask_for_drain(0);
    group.partitions.push(at(&[3]));
    group.ask_for_drain(1);
    for partition in 0..2 {
        group.read(partition, 9);
    }
    group.rounds(10);
    assert!(!group.tasks.iter().any(Task::is_drained));
    group.catch_up();
    assert_eq!(group.brief(), ["01 out 1", "02 out 2", "03 out 3"]);
}

#[test]
fn a_task_is_held_back_while_another_is_behind_or_away() {
    let dense: Vec<_> = (0..500_000).map(|n| json!({"t": n / 1000, "id": n % 10})).collect();
    let mut group = Group::new(&plan(COUNT), 2, vec![dense, at(&(0..500).collect::<Vec<_>>())]);
    let read_dense = |group: &mut Group| {
        for _ in 0..60 {
            group.read(0, 5000);
            group.receive(0, usize::MAX);
            group.commit(0, MarkerKind::Routine);
        }
        group.reader(0).0.position(0)
    };
    assert_eq!(read_dense(&mut group), Offset(205_000));
    group.read(1, 101);
    group.rounds(5);
    assert_eq!(read_dense(&mut group), Offset(305_000));
    assert_eq!(group.tasks[0].watermark_holder(), Some(WatermarkHolder::Task(1)));
    group.drain();
    assert_eq!((late(&group), &group.output()[499]["n"]), (0, &json!(500_500)));
}

#[test]
fn a_checkpoint_may_fall_inside_a_message() {
    let plan = plan(COUNT);
    let large = |t: i64| (0..8).map(|id| json!({"t": t, "id": id, "peer": "x".repeat(200_000)})).collect::<Vec<_>>();
    let mut group = Group::new(&plan, 2, vec![large(1), large(2)]);
    for number in 0..2 {
        group.read(number, 8);
        group.commit(number, MarkerKind::Routine);
    }
    // As two producers' records may come: the second's message lies whole within the first's.
    let parts = group.exchange[0].len();
    assert!(parts >= 4);
    let last_of_first = group.exchange[0].remove(parts / 2 - 1);
    group.exchange[0].push(last_of_first);
    for _ in 0..parts {
        let read =
            group.tasks[0].progress().exchange.unwrap().read_to.since(group.tasks[0].exchange_position().unwrap());
        group.receive(0, read as usize + 1);
        group.commit(0, MarkerKind::Routine);
        group.restore();
    }
    group.drain();
    assert_eq!(group.brief(), ["01 out 8", "02 out 16"]);
}

#[test]
fn a_message_that_comes_twice_or_not_at_all_is_refused() {
    let mut group = Group::new(&plan(COUNT), 2, vec![at(&[1, 2, 3])]);
    for _ in 0..3 {
        group.read(0, 1);
        group.commit(0, MarkerKind::Routine);
    }
    group.receive(1, 1);
    let mut fault = |index: usize| group.tasks[1].receive(Offset(1), &group.exchange[1][index].0).unwrap_err().0;
    assert_eq!(fault(0), "part 0 of message 1 from task 0, where part 0 of message 2 belongs");
    assert_eq!(fault(2), "part 0 of message 3 from task 0, where part 0 of message 2 belongs");
}
