//! A task driven by hand, with a list for its state partition. The engine's tests use this too.

mod corrections;
mod damage;
mod data;
mod divergence;
mod editing;
pub mod fixture;
pub mod group;
mod live;
mod records;
mod sharing;
mod waiting;

use super::*;
use crate::checkpoint::Corrupt;
use crate::checkpoint::{LogReader, StateRecord, StoredState, Tail};
use crate::data::{Nanos, Offset};
use crate::dataflow::{Policy, SinkBatch, SinkRow};
use crate::format::{OwnedRecord, OwnedRecords};
use crate::lang::expr::time::Start;
use crate::lang::topology::Topology;
use crate::plan::Edit;
use crate::time::OPEN_RECORDS_BUDGET;
use serde_json::{Value, json};

/// Later than any record.
pub const NOW: Nanos = Nanos::from_secs(4_000_000_000);

/// One source, `s`, on the topic `in`. `rest` starts inside `[nodes]`.
pub fn plan_with(phase: &str, settings: &str, rest: &str) -> Arc<Plan> {
    let source = "topic = 'in'\nkey = ['id']\ntime = 't'\ngrace = '0s'\nfields = { x = 'number', peer = 'text' }";
    Plan::new(Topology::valid(&format!(
        "name = 'test'\nphase = '{phase}'\n[sources.s]\n{source}\n{settings}\n[nodes]\n{rest}"
    )))
}

pub fn plan(rest: &str) -> Arc<Plan> {
    plan_with("1s", "", rest)
}

pub fn serial() -> Execution {
    Execution::new(Policy::default(), 1).unwrap()
}

pub fn options(execution: Execution) -> TaskOptions {
    let checkpoints = Some(CheckpointPolicy {
        min_journal_bytes: 4000,
        max_replay: Nanos::from_secs(4),
        slice_bytes: 100_000,
        incarnation: 0,
        correct_within: Nanos::from_secs(3600),
        max_history_bytes: 1 << 30,
    });
    TaskOptions { checkpoints, ..TaskOptions::without_checkpoints(execution, None) }
}

pub fn records(partition: &[Value], Offset(from): Offset, count: usize) -> OwnedRecords {
    let record = |(offset, value): (i64, &Value)| OwnedRecord {
        offset: Offset(offset),
        key: value["$key"].as_str().map(Into::into),
        payload: Some(value.to_string().into()),
        ..OwnedRecord::default()
    };
    let records = (from..).zip(partition.iter().skip(from as usize).take(count)).map(record).collect();
    OwnedRecords { records, encoding: crate::format::Encoding::Json }
}

/// Runs a task up to the end of its drain, with the records of the topic `in`.
pub fn drain(task: Task, partitions: &[Vec<Value>]) -> Task {
    let read = |task: &mut Task| {
        let mut has_found = false;
        for (number, all) in (0..).zip(partitions) {
            let id = task.partition("in", number, |_| Offset::ZERO);
            let count =
                task.drain_end(id).unwrap().since(task.position(id)).min(7.max(all.len() as i64 / 100)) as usize;
            if task.wants(id) && count > 0 {
                task.ingest(&mut [(id, records(all, task.position(id), count))], NOW)?;
                has_found = true;
            }
        }
        anyhow::Ok(has_found)
    };
    let mut group = LocalGroup::new(vec![task]);
    while !group.is_done() {
        group.turn(0, NOW, read, |_| Ok(())).unwrap();
    }
    group.into_tasks().remove(0)
}

/// By partition: where a broker would start reading, if each record's `t` were its timestamp.
pub fn first_offsets(partitions: &[&[Value]], start: Start) -> Vec<Offset> {
    let is_wanted = |record: &Value| match start {
        Start::Earliest => true,
        Start::Latest => false,
        Start::At(time) => record["t"].as_f64().unwrap() >= time.as_secs_f64(),
    };
    partitions.iter().map(|all| Offset(all.iter().position(is_wanted).unwrap_or(all.len()) as i64)).collect()
}

pub fn stored(log: &[StateRecord]) -> StoredState {
    LogReader::read_all(log.iter().map(|record| &record.0[..])).unwrap().unwrap()
}

/// The state of tasks that have received all their messages, and what they write in coming to rest. `logs` are their
/// state partitions.
pub fn settle(tasks: Vec<Task>, logs: &[Vec<StateRecord>], edit: &Edit, overlaps: bool) -> (Settled, Vec<SinkBatch>) {
    let physical = tasks[0].physical.clone();
    let epoch = tasks[0].layout.epoch;
    let recalled = |(number, recall): (usize, Recall)| {
        let mut log = LogReader::new(Tail::Base(epoch, recall.base));
        for record in logs[number][recall.base.offset.0 as usize..].iter().chain(&recall.uncommitted) {
            log.push(&record.0).unwrap();
        }
        let stored = log.finish().unwrap().unwrap();
        let mut replay =
            JournalReplay::begin_up_to(&physical, number, options(serial()), stored, recall.stop_at).unwrap();
        while !replay.is_done() {
            replay.replay_next().unwrap();
        }
        replay.finish().unwrap().0
    };
    let mut settling = Settling::new(tasks);
    while let Some(recall) = settling.run().unwrap() {
        settling.recalled(recalled(recall));
    }
    let overlap = settling.overlap(edit, None).filter(|_| overlaps);
    let (mut settled, written) = settling.finish(edit).unwrap();
    if let Some((phase, recalls)) = overlap {
        settled.add_earlier(recalls.into_iter().enumerate().map(recalled).collect(), phase);
    }
    (settled, written)
}

/// For a task that is the only one: runs the phases that an earlier layout has written.
pub fn run_overlap(task: &mut Task) {
    let stage = &mut task.stages[0];
    stage.closed_to = stage.published_frontier();
    stage.catch_up(stage.closed_to, &task.sources.inputs.timeline, drop);
}

/// A sink's row as a task that is the only one now has it.
pub fn present(task: &Task, sink: usize, key: &str) -> Option<SinkRow> {
    task.stages[0].engine.present(sink, &[key]).remove(0)
}

pub fn rebuild(
    physical: &Arc<PhysicalPlan>,
    number: usize,
    options: TaskOptions,
    stored: StoredState,
) -> Result<(Task, Restored), Corrupt> {
    let mut replay = JournalReplay::begin(physical, number, options, stored)?;
    while !replay.is_done() {
        replay.replay_next()?;
    }
    replay.finish()
}

pub fn run(plan: &Arc<Plan>, partitions: &[Vec<Value>]) -> Vec<SinkBatch> {
    Driver::new(plan, partitions, serial()).finish()
}

/// The records of each phase, and the last phase.
pub fn closed_phases(plan: &Arc<Plan>, partitions: &[Vec<Value>]) -> (Vec<(Phase, Vec<BatchSlice>)>, Phase) {
    let mut driver = Driver::new(plan, partitions, serial());
    for (partition, records) in partitions.iter().enumerate() {
        driver.ingest(partition, records.len() + 1);
    }
    let last = driver.task.close_phases(NOW) - 1;
    driver.task.stages[0].open.defer_to_start(driver.task.sources.inputs.timeline.start, Phase::MAX);
    (std::iter::from_fn(|| driver.task.stages[0].open.take_before(Phase::MAX)).collect(), last)
}

pub struct Driver<'a> {
    pub task: Task,
    partitions: &'a [Vec<Value>],
    pub log: Vec<StateRecord>,
    written: Vec<SinkBatch>,
    pub now: Nanos,
}

impl<'a> Driver<'a> {
    pub fn new(plan: &Arc<Plan>, partitions: &'a [Vec<Value>], execution: Execution) -> Self {
        let options = options(execution);
        let mut settled = Settled::nothing(plan, Phase::MIN);
        for (source, number) in
            (0..plan.input_ports.len()).flat_map(|id| (0..partitions.len() as i32).map(move |n| (id, n)))
        {
            settled.start_reading(source, "in", number, Offset::ZERO);
        }
        let physical = PhysicalPlan::new(plan, 1);
        let log = settled.share_out(&physical, &options, &[]).unwrap().remove(0).into_first_commit().0.collect();
        let task = Task::new(&physical, 0, 0, options);
        let mut driver = Self { task, partitions, log, written: Vec::new(), now: NOW };
        driver.crash();
        driver
    }

    fn ingest(&mut self, partition: usize, count: usize) {
        let from = self.task.position(partition);
        self.task.ingest(&mut [(partition, records(&self.partitions[partition], from, count))], self.now).unwrap();
        if from.0 as usize + count > self.partitions[partition].len() {
            self.task.end(partition);
        }
    }

    /// False once everything has been read.
    pub fn read(&mut self, partition: usize, count: usize) -> bool {
        self.ingest(partition, count);
        self.task.advance(self.now);
        (0..self.partitions.len())
            .any(|partition| (self.task.position(partition).0 as usize) < self.partitions[partition].len())
    }

    /// Gives the number of bytes of state.
    pub fn commit(&mut self, cut: MarkerKind) -> usize {
        self.task.mark(cut, self.now);
        while self.task.finish_oldest() {}
        let commit = self.task.take_commit().unwrap();
        let bytes = commit.state.iter().map(|record| record.0.len()).sum();
        self.log.extend(commit.state);
        self.written.extend(commit.written);
        bytes
    }

    /// Loses all that was not committed.
    pub fn crash(&mut self) -> Restored {
        let restored;
        let stored = stored(&self.log);
        (self.task, restored) = rebuild(&self.task.physical, 0, self.task.options.clone(), stored).unwrap();
        assert!(!restored.has_diverged);
        restored
    }

    /// Reads the rest, drains, and gives all output.
    pub fn finish(&mut self) -> Vec<SinkBatch> {
        for partition in 0..self.partitions.len() {
            self.read(partition, 1 << 40);
        }
        while !self.task.is_drained() {
            self.commit(MarkerKind::Routine);
            self.task.advance(self.now);
        }
        self.commit(MarkerKind::Routine);
        std::mem::take(&mut self.written)
    }
}

const WINDOWS: &str = "[sinks.out]\ntopic = 'out'\nalert = 'moving_avg(s.x, 1h) > 50 and sum(s.x, 1h) > 50'";

#[test]
fn with_100_000_keys_a_commits_bytes_follow_its_input() {
    let bytes_of_commits = |keys: usize| {
        let record = |t: usize, id: usize| json!({"t": t, "id": format!("k{id:06}"), "x": 1});
        let small = [(2, 10), (3, 1000)].into_iter().flat_map(|(t, count)| (0..count).map(move |id| record(t, id)));
        let partitions =
            [(0..keys).map(|id| record(0, id)).chain([record(1, 0)]).chain(small).chain([record(9, 0)]).collect()];
        let mut driver = Driver::new(&plan(WINDOWS), &partitions, serial());
        driver.read(0, keys + 1);
        let mut snapshot = driver.commit(MarkerKind::Snapshot);
        while driver.task.is_checkpointing() {
            snapshot += driver.commit(MarkerKind::Routine);
        }
        let [ten, thousand] = [10, 1000].map(|count| {
            driver.read(0, count);
            driver.commit(MarkerKind::Routine)
        });
        [snapshot, ten, thousand]
    };
    let [few_snapshot, few_ten, few_thousand] = bytes_of_commits(1000);
    let [snapshot, ten, thousand] = bytes_of_commits(100_000);
    println!(
        "with 100,000 keys: a snapshot of {snapshot} bytes, and commits of {ten} and {thousand} for 10 and 1,000 records"
    );
    assert!(snapshot > 50 * few_snapshot);
    assert!(
        ten < 400 && ten.abs_diff(few_ten) < 8 && thousand < 25_000 && thousand.abs_diff(few_thousand) < 8,
        "{ten}, {thousand}"
    );
}

#[test]
fn a_commit_names_only_the_partitions_that_moved() {
    let records = |_| (0..50).map(|t| json!({"t": t, "id": 1, "x": 60})).collect();
    let partitions: Vec<Vec<Value>> = (0..600).map(records).collect();
    let plan = plan(WINDOWS);
    let mut driver = Driver::new(&plan, &partitions, serial());
    let mut commit_after = |partition: usize| {
        driver.read(partition, 1);
        driver.task.mark_with(MarkerKind::Routine, false, NOW);
        while driver.task.finish_oldest() {}
        let Commit { state, offsets, .. } = driver.task.take_commit().unwrap();
        let bytes: usize = state.iter().map(|record| record.0.len()).sum();
        driver.log.extend(state);
        (bytes, offsets.len())
    };
    let sizes: Vec<_> = [0, 7, 599, 7].map(&mut commit_after).into();
    assert!(sizes[0].0 > 10_000 && sizes[0].1 == 600, "{sizes:?}");
    assert!(sizes[1..].iter().all(|&(bytes, offsets)| bytes < 400 && offsets == 1), "{sizes:?}");

    let expected = driver.task.progress().reading.offsets;
    let mut log = LogReader::new(Tail::LastSnapshot);
    driver.log[driver.log.len() - 4..].iter().for_each(|record| log.push(&record.0).unwrap());
    let end = log.last_ending(driver.task.layout, &driver.task.physical).unwrap().unwrap();
    assert!(end.progress.reading.offsets == expected);
    driver.crash();
    assert!(driver.task.progress().reading.offsets == expected);
}

#[test]
fn a_snapshot_spans_commits_and_counts_only_when_whole() {
    let partitions = [(0..40_000).map(|n| json!({"t": n / 10_000, "id": n % 10_000, "x": n % 200})).collect()];
    let plan = plan(WINDOWS);
    let mut driver = Driver::new(&plan, &partitions, serial());
    driver.read(0, 15_000);
    driver.commit(MarkerKind::Snapshot);
    driver.read(0, 100);
    driver.commit(MarkerKind::Routine);
    assert!(driver.task.is_checkpointing());
    assert_eq!(driver.crash().snapshot_bytes, None);

    // The journal now outweighs the snapshot, so the next marker takes one unasked.
    while {
        driver.read(0, 1000);
        driver.commit(MarkerKind::Routine);
        driver.task.is_checkpointing()
    } {}
    let restored = driver.crash();
    assert!(restored.snapshot_bytes > Some(500_000) && restored.journal_entries > 1, "{restored:?}");
    assert!(driver.finish() == run(&plan, &partitions));
}

#[test]
fn a_partition_that_is_ahead_is_held_back_and_the_one_behind_never_is() {
    let dense = (0..2 * OPEN_RECORDS_BUDGET).map(|n| json!({"t": 100 + n / 1000, "id": 0})).collect();
    let partitions = [dense, vec![json!({"t": 0, "id": 1}), json!({"t": 1000, "id": 1}), json!({"t": 1001, "id": 1})]];
    let mut driver = Driver::new(&plan(WINDOWS), &partitions, serial());
    driver.read(1, 1);
    while driver.task.wants(0) {
        driver.read(0, 1000);
    }
    assert_eq!((driver.task.position(0).0 as usize, driver.task.wants(1)), (OPEN_RECORDS_BUDGET, true));
    driver.read(1, 1);
    assert!(driver.task.wants(0));
}

#[test]
fn idle_time_runs_on_from_the_newest_record_and_survives_a_restore() {
    let plan = plan_with("1s", "idle_after = '3s'", "[sinks.out]\ntopic = 'out'\nalert = 'silent(s, 5s)'");
    let partitions = [vec![json!({"t": 100.5, "id": "a"}), json!({"t": 101, "id": "a"})], vec![json!("never read")]];
    let mut driver = Driver::new(&plan, &partitions, serial());
    driver.task.options.checkpoints.as_mut().unwrap().correct_within = Nanos::ZERO;
    driver.read(0, 1);
    let wait = |driver: &mut Driver<'_>| {
        for (partition, end) in [1, 0].into_iter().enumerate() {
            driver.task.heard_of_end(partition, Offset(end), driver.now);
        }
        driver.task.advance(driver.now);
        driver.now = driver.now + Nanos::from_secs(1);
        driver.task.counts().frontier
    };
    let frontiers: Vec<_> = (0..10).map(|_| wait(&mut driver)).collect();
    assert_eq!(frontiers, [vec![None; 3], (100..107).map(Phase).map(Some).collect()].concat());

    // The clock's decision is in the journal: the phases stay closed, and the alert is not fired again.
    driver.commit(MarkerKind::Routine);
    driver.crash();
    driver.task.end(1);
    driver.read(0, 1);
    assert_eq!(driver.task.counts().sources[0].late, [0, 1, 0]);
    driver.task.end(0);
    driver.task.advance(driver.now);
    driver.commit(MarkerKind::Routine);
    // A drain runs no phase after the newest record's, so the late one waits for the next run.
    assert_eq!(driver.written.iter().map(|batch| batch.phase).collect::<Vec<_>>(), [Phase(105)]);
    assert_eq!(driver.task.stages[0].open.first(), Some(Phase(106)));
}

#[test]
fn records_that_move_no_time_do_not_set_idle_time_back() {
    let plan = plan_with(
        "1s",
        "idle_after = '1s'\nwhere = 'x > 0'\nlate = 'dead-letter'",
        "[sinks.out]\ntopic = 'out'\nalert = 'silent(s, 1h)'",
    );
    let strays =
        [json!("garbage"), json!({"t": 101, "x": 0}), json!({"t": 99, "id": "a", "x": 1}), json!({"t": "2200-01-01"})];
    let partitions = [[&[json!({"t": 100, "id": "a", "x": 1})][..], &strays].concat()];
    let mut driver = Driver::new(&plan, &partitions, serial());
    for read in 1..=5 {
        driver.read(0, 1);
        for _ in 0..10 {
            driver.now = driver.now + Nanos::from_secs(1);
            driver.task.heard_of_end(0, Offset(read), driver.now);
            driver.task.advance(driver.now);
        }
        assert_eq!(driver.task.counts().frontier, Some(Phase(99 + 10 * read)));
    }
}

#[test]
fn a_journal_entry_that_is_cut_short_is_refused() {
    let plan = plan(WINDOWS);
    let partitions = [(0..30).map(|n| json!({"t": n / 4, "id": n % 5, "x": n, "peer": "é"})).collect()];
    let mut driver = Driver::new(&plan, &partitions, serial());
    driver.read(0, 29);
    let mut writer = crate::checkpoint::EntryWriter::default();
    for batch in &driver.task.stages[0].open.batches() {
        writer.add(0, batch);
    }
    let entry = writer.finish(&driver.task.progress());
    let read =
        |bytes: &[u8]| crate::checkpoint::Entry::<crate::checkpoint::Progress>::read(bytes, &driver.task.physical, 2);
    assert_eq!(read(&entry).unwrap().batches[0].1[0].1.batch.key(0), "3");
    assert!((0..entry.len()).all(|len| read(&entry[..len]).is_err()));
}
