//! A group under default settings, on a simulated clock, whose records come as producers send them.

use super::group::Group;
use crate::data::{Nanos, Offset};
use crate::lang::topology::Topology;
use crate::plan::Plan;
use serde_json::{Value, json};
use std::sync::Arc;

/// A whole minute, so that the seconds of a record's time are those since the start.
const START: i64 = 1_800_000_000;
const STEPS_IN_A_SECOND: i64 = 5;

pub struct Live {
    pub group: Group,
    /// A topic of one partition that never gets a record, for a group of one task.
    pub empty_topic: Option<&'static str>,
    steps: i64,
    /// Each with its step and its partition.
    unsent: Vec<(i64, usize, Value)>,
}

/// The source `s` has the records of the topic `in`, and no setting of time.
pub fn plan(rest: &str) -> Arc<Plan> {
    let source = "topic = 'in'\nkey = ['id']\ntime = 't'\nfields = { x = 'number' }";
    Plan::new(Topology::valid(&format!("name = 'test'\nphase = '1s'\n[sources.s]\n{source}\n{rest}")))
}

impl Live {
    pub fn new(plan: &Arc<Plan>, tasks: usize, partitions: usize) -> Self {
        Self {
            group: Group::new(plan, tasks, vec![Vec::new(); partitions]),
            empty_topic: None,
            steps: 0,
            unsent: Vec::new(),
        }
    }

    /// Both times are seconds since the start.
    pub fn send(&mut self, partition: usize, at: f64, time: f64, id: &str, x: i64) {
        self.send_json(partition, at, json!({"t": START as f64 + time, "id": id, "x": x}));
    }

    pub fn send_json(&mut self, partition: usize, at: f64, record: Value) {
        self.unsent.push(((at * STEPS_IN_A_SECOND as f64).ceil() as i64, partition, record));
    }

    /// Two records a second with these times. `sent_at` is given each one's time.
    pub fn stream(&mut self, partition: usize, id: &str, seconds: std::ops::Range<i64>, sent_at: impl Fn(f64) -> f64) {
        for time in (2 * seconds.start..2 * seconds.end).map(|half| half as f64 / 2.0) {
            self.send(partition, sent_at(time), time, id, 0);
        }
    }

    pub fn run_to(&mut self, second: i64) {
        while self.steps < second * STEPS_IN_A_SECOND {
            self.steps += 1;
            let now = Nanos::from_secs(START) + Nanos::from_secs(self.steps) / STEPS_IN_A_SECOND;
            self.group.now = now;
            for (_, partition, record) in self.unsent.extract_if(.., |(step, ..)| *step <= self.steps) {
                self.group.partitions[partition].push(record);
            }
            for partition in 0..self.group.partitions.len() {
                self.group.read(partition, 1 << 20);
                let end = Offset(self.group.partitions[partition].len() as i64);
                let (task, id) = self.group.reader(partition);
                task.heard_of_end(id, end, now);
            }
            if let Some(topic) = self.empty_topic {
                let task = &mut self.group.tasks[0];
                let id = task.partition(topic, 0, |_| Offset::ZERO);
                task.heard_of_end(id, Offset::ZERO, now);
            }
            self.group.rounds(if self.group.tasks.len() == 1 { 2 } else { 4 });
        }
    }

    /// The start of the first phase that has not run, in seconds since the start.
    pub fn frontier(&self) -> Option<i64> {
        self.group.tasks.iter().map(|task| task.counts().frontier).min().flatten().map(|phase| phase.0 - START)
    }

    /// Runs through these seconds, and gives the most that the frontier was behind the clock.
    pub fn longest_delay(&mut self, seconds: std::ops::Range<i64>) -> i64 {
        let mut delay_at = |second: i64| {
            self.run_to(second);
            second - self.frontier().unwrap()
        };
        seconds.map(&mut delay_at).max().unwrap()
    }

    pub fn corrections(&self) -> u64 {
        self.group.tasks[0].counts().corrections.finished
    }

    pub fn late(&self) -> u64 {
        self.group.tasks.iter().flat_map(|task| task.counts().sources).flat_map(|source| source.late).sum()
    }
}
