//! Several tasks driven by hand, with lists for their partitions of the state and exchange topics.

use super::{NOW, options, records, serial};
use crate::checkpoint::{StateRecord, StoredState};
use crate::data::{Nanos, Offset, Phase};
use crate::dataflow::{Occasion, View};
use crate::instance::tests::edit_and_warm;
use crate::plan::stages::PhysicalPlan;
use crate::plan::{Edit, Plan};
use crate::task::{Encoders, MarkerKind, Settled, Task, TaskOptions};
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;

pub struct Group {
    pub tasks: Vec<Task>,
    pub states: Vec<Vec<StateRecord>>,
    pub exchange: Vec<Vec<StateRecord>>,
    /// Of the topic `in`.
    pub partitions: Vec<Vec<Value>>,
    pub now: Nanos,
    pub options: TaskOptions,
    /// By task: the records of its state before this offset are no longer read.
    pub trimmed: Vec<Offset>,
    output: Vec<Value>,
    /// By task and stage.
    views: BTreeMap<(usize, usize), Arc<View>>,
}

/// By time, sink and key.
pub fn sort_output(records: &mut [Value]) {
    records.sort_by_cached_key(|record| ["time", "sink", "id", "site", "peer"].map(|name| record[name].to_string()));
}

impl Group {
    pub fn new(plan: &Arc<Plan>, tasks: usize, partitions: Vec<Vec<Value>>) -> Self {
        let mut group = Self::stored(Vec::new(), Vec::new(), partitions);
        group.begin_layout(Settled::nothing(plan, Phase::MIN), plan, tasks);
        group
    }

    pub fn stored(states: Vec<Vec<StateRecord>>, exchange: Vec<Vec<StateRecord>>, partitions: Vec<Vec<Value>>) -> Self {
        let trimmed = vec![Offset::ZERO; states.len()];
        Self {
            tasks: Vec::new(),
            states,
            exchange,
            partitions,
            now: NOW,
            options: options(serial()),
            trimmed,
            output: Vec::new(),
            views: BTreeMap::new(),
        }
    }

    fn begin_layout(&mut self, mut settled: Settled, plan: &Arc<Plan>, tasks: usize) {
        for source in 0..plan.input_ports.len() {
            for number in 0..self.partitions.len() {
                settled.start_reading(source, "in", number as i32, Offset::ZERO);
            }
        }
        let shared =
            settled.share_out(&PhysicalPlan::new(plan, tasks), &options(serial()), &vec![Offset::ZERO; tasks]).unwrap();
        self.states = shared.into_iter().map(|task| task.into_first_commit().0.collect()).collect();
        self.exchange = vec![Vec::new(); tasks];
        self.trimmed = vec![Offset::ZERO; tasks];
        self.restore();
    }

    fn stored_state(&self, number: usize) -> StoredState {
        super::stored(&self.states[number][self.trimmed[number].0 as usize..])
    }

    /// From what is stored alone. Returns how many tasks found that their journal gives other output now.
    pub fn restore_and_count_diverged(&mut self) -> usize {
        let physical = PhysicalPlan::new(&self.stored_state(0).plan().unwrap(), self.states.len());
        let restore =
            |number| super::rebuild(&physical, number, self.options.clone(), self.stored_state(number)).unwrap();
        let (tasks, restored): (_, Vec<_>) = (0..physical.tasks).map(restore).unzip();
        self.tasks = tasks;
        restored.iter().filter(|restored| restored.has_diverged).count()
    }

    pub fn restore(&mut self) {
        assert_eq!(self.restore_and_count_diverged(), 0);
    }

    pub fn migrate(&mut self, plan: &Arc<Plan>, tasks: usize) {
        self.migrate_from(self.stored_state(0).format, plan, tasks);
    }

    /// As if its state were of that format.
    pub fn migrate_from(&mut self, format: u16, plan: &Arc<Plan>, tasks: usize) {
        self.restore();
        let old = self.tasks[0].plan.clone();
        for number in 0..self.tasks.len() {
            self.receive(number, usize::MAX);
        }
        let edit = Arc::new(Edit::between(&old, plan));
        let overlaps = format > 1 && old.topology.phase == plan.topology.phase;
        let (mut settled, written) = super::settle(std::mem::take(&mut self.tasks), &self.states, &edit, overlaps);
        settled.upgrade(format).unwrap();
        edit_and_warm(&mut settled, [&old, plan], &edit, &self.partitions);
        self.note(&old, &written);
        self.begin_layout(settled, plan, tasks);
    }

    fn note(&mut self, plan: &Plan, written: &[crate::dataflow::SinkBatch]) {
        for batch in written {
            let lines = String::from_utf8(Encoders::new(&plan.topology).lines(batch).into()).unwrap();
            for line in lines.lines() {
                let mut record: Value = line.parse().unwrap();
                if batch.occasion != Occasion::First {
                    record["occasion"] = format!("{:?}", batch.occasion).to_lowercase().into();
                }
                self.output.push(record);
            }
        }
    }

    /// The task that reads a partition, and that partition's id there.
    pub fn reader(&mut self, partition: usize) -> (&mut Task, usize) {
        let task = self.tasks.iter_mut().find(|task| task.reads("in", partition as i32)).unwrap();
        let id = task.partition("in", partition as i32, |_| Offset::ZERO);
        (task, id)
    }

    /// If its task wants any.
    pub fn read(&mut self, partition: usize, most: usize) {
        let all = std::mem::take(&mut self.partitions[partition]);
        let now = self.now;
        let (task, id) = self.reader(partition);
        if task.wants(id) {
            let from = task.position(id);
            task.ingest(&mut [(id, records(&all, from, most))], now).unwrap();
        }
        self.partitions[partition] = all;
    }

    pub fn receive(&mut self, number: usize, most: usize) {
        let task = &mut self.tasks[number];
        let from = task.exchange_position().unwrap_or_default().0;
        for (offset, record) in (from..).zip(&self.exchange[number][from as usize..]).take(most) {
            task.receive(Offset(offset), &record.0).unwrap();
        }
    }

    pub fn commit(&mut self, number: usize, cut: MarkerKind) {
        let task = &mut self.tasks[number];
        task.advance(self.now);
        // To go back may have sent one.
        if !task.checkpoints.has_marker() {
            task.mark(cut, self.now);
        }
        while task.finish_oldest() {}
        let commit = task.take_commit().unwrap();
        let plan = task.plan.clone();
        self.states[number].extend(commit.state);
        task.checkpoints.state_end = Offset(self.states[number].len() as i64);
        self.trimmed[number] = self.trimmed[number].max(commit.state_offset.unwrap());
        self.views.extend(commit.views.into_iter().map(|(stage, view)| ((number, stage), view)));
        for (to, record) in commit.messages {
            self.exchange[to].push(record);
        }
        self.note(&plan, &commit.written);
        let stored = self.tasks[number].is_rewinding().then(|| self.stored_state(number));
        let task = &mut self.tasks[number];
        if let Some(stored) = stored {
            task.go_back(super::rebuild(&task.physical, number, self.options.clone(), stored).unwrap().0, self.now);
        }
    }

    /// Each task receives and commits, so many times.
    pub fn rounds(&mut self, count: usize) {
        for number in (0..self.tasks.len()).cycle().take(count * self.tasks.len()) {
            self.receive(number, usize::MAX);
            self.commit(number, MarkerKind::Routine);
        }
    }

    /// Reads all that there is, and runs what that closes.
    pub fn catch_up(&mut self) {
        for partition in 0..self.partitions.len() {
            self.read(partition, 1 << 30);
        }
        self.rounds(8);
    }

    pub fn ask_for_drain(&mut self, number: usize) {
        let ends = (0..).zip(&self.partitions).map(|(number, all)| (("in".into(), [0; 2], number), all.len() as i64));
        self.tasks[number].drain_to(ends.map(|(partition, end)| (partition, Offset(end))).collect());
    }

    pub fn drain(&mut self) {
        for number in 0..self.tasks.len() {
            self.ask_for_drain(number);
        }
        for _ in 0..20 {
            self.catch_up();
            if self.tasks.iter().all(Task::is_drained) {
                return;
            }
        }
        panic!("the drain does not end");
    }

    /// The last that were committed, by task and stage.
    pub fn views(&self) -> Vec<Vec<Arc<View>>> {
        (0..self.tasks.len())
            .map(|task| self.views.range((task, 0)..(task + 1, 0)).map(|(_, view)| view.clone()).collect())
            .collect()
    }

    /// Since the last call, by time, sink and key.
    pub fn output(&mut self) -> Vec<Value> {
        sort_output(&mut self.output);
        std::mem::take(&mut self.output)
    }

    /// Each record as its seconds and the values of all its other members.
    pub fn brief(&mut self) -> Vec<String> {
        let brief = |record: Value| {
            let rest = record.as_object().unwrap().iter().filter(|(name, _)| *name != "time");
            rest.fold(record["time"].as_str().unwrap()[17..19].to_string(), |text, (_, value)| {
                format!("{text} {value}")
            })
        };
        self.output().into_iter().map(|record| brief(record).replace('"', "")).collect()
    }
}
