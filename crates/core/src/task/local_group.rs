//! All of a group's tasks in one process, for `replay` and for a migration. A commit is in as soon as it is made.

use super::{Commit, Recall, Task, TaskEffect, TaskLoop};
use crate::checkpoint::Corrupt;
use crate::data::{Nanos, Offset};

pub struct LocalGroup {
    loops: Vec<TaskLoop>,
    /// By task.
    is_done: Vec<bool>,
    /// What a task waits for, to go back. One that stores nothing never does.
    recall: Option<(usize, Recall)>,
}

impl LocalGroup {
    pub fn new(tasks: Vec<Task>) -> Self {
        let is_done = vec![false; tasks.len()];
        Self { loops: tasks.into_iter().map(|task| TaskLoop::new(task, Nanos::ZERO)).collect(), is_done, recall: None }
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.loops.iter().map(|task_loop| &task_loop.task)
    }

    pub fn task_mut(&mut self, number: usize) -> &mut Task {
        &mut self.loops[number].task
    }

    pub fn into_tasks(self) -> Vec<Task> {
        self.loops.into_iter().map(|task_loop| task_loop.task).collect()
    }

    /// Whether every task has drained, and has given its last commit.
    pub fn is_done(&self) -> bool {
        self.is_done.iter().all(|&is_done| is_done)
    }

    /// The task has nothing to do until `recalled` is called.
    pub fn take_recall(&mut self) -> Option<(usize, Recall)> {
        self.recall.take()
    }

    pub fn recalled(&mut self, restored: Task, now: Nanos) {
        self.loops[restored.number].recalled(restored, now);
    }

    /// Runs one round of one task. Returns whether it had anything to do.
    ///
    /// `read` gives the task records, and returns whether there were any. `output` gets each commit, whose messages
    /// have been delivered.
    pub fn turn<E: From<Corrupt>>(
        &mut self,
        number: usize,
        now: Nanos,
        read: impl FnOnce(&mut Task) -> Result<bool, E>,
        mut output: impl FnMut(Commit) -> Result<(), E>,
    ) -> Result<bool, E> {
        let mut read = Some(read);
        let mut has_committed = false;
        while !self.is_done[number] {
            let task_loop = &mut self.loops[number];
            match task_loop.poll(now) {
                TaskEffect::Read => {
                    let Some(read) = read.take() else { return Ok(true) };
                    let has_found = read(&mut task_loop.task)?;
                    task_loop.has_read(has_found);
                }
                TaskEffect::Commit(mut commit) => {
                    task_loop.committed(Offset::ZERO);
                    self.deliver(&mut commit)?;
                    output(*commit)?;
                    has_committed = true;
                }
                TaskEffect::Recall(recall) => {
                    self.recall = Some((number, recall));
                    return Ok(true);
                }
                TaskEffect::Sleep => break,
                TaskEffect::Done => self.is_done[number] = true,
            }
        }
        Ok(has_committed)
    }

    fn deliver(&mut self, commit: &mut Commit) -> Result<(), Corrupt> {
        for (receiver, record) in std::mem::take(&mut commit.messages) {
            let task = self.task_mut(receiver);
            task.receive(task.exchange_position().unwrap_or(Offset::ZERO), &record.0)?;
        }
        Ok(())
    }
}
