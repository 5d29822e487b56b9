//! The views of the tasks that run here, and the way to ask those tasks for more.

use anyhow::{Context, Result, anyhow, ensure};
use crossbeam_channel::Sender;
use inphase_core::data::Phase;
use inphase_core::dataflow::View;
use inphase_core::plan::Fingerprint;
use inphase_core::plan::stages::{PhysicalPlan, StageId};
use inphase_core::query::{Found, Question};
use inphase_core::task::{Task, TaskQuery};
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub const QUERY_TIMEOUT: Duration = Duration::from_secs(8);
/// A view holds on to the arrays that the graph has since replaced.
const KEPT_FOR: Duration = Duration::from_secs(15);
const MAX_KEPT: usize = 4;

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// Of the group, its topology and its number of tasks.
    pub identity: Fingerprint,
    pub task: usize,
    pub query: QueryRequest,
}

#[derive(Serialize, Deserialize)]
pub enum QueryRequest {
    /// How far its farthest stage is.
    Farthest,
    /// Views of all its stages at this frontier or, if none is given, at that one. The reply waits for their commit.
    Look(Option<Phase>),
    Ask(Phase, Question),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// Also the reply to a request to look at a frontier that it has passed.
    Farthest(Phase),
    /// With about how many values the views hold.
    Seen {
        frontier: Phase,
        cells: usize,
    },
    Found(Found),
}

struct Kept {
    views: BTreeMap<StageId, Arc<View>>,
    used_at: Instant,
}

struct TaskViews {
    task_queries: Sender<TaskQuery>,
    by_frontier: BTreeMap<Phase, Kept>,
}

#[derive(Default)]
pub struct QueryService {
    tasks: Mutex<HashMap<usize, TaskViews>>,
    arrival: Condvar,
}

impl QueryService {
    pub fn open(&self, task: usize, task_queries: Sender<TaskQuery>) {
        self.tasks.lock().insert(task, TaskViews { task_queries, by_frontier: BTreeMap::new() });
    }

    pub fn close(&self, task: usize) {
        self.tasks.lock().remove(&task);
        self.arrival.notify_all();
    }

    pub fn has(&self, task: usize) -> bool {
        self.tasks.lock().contains_key(&task)
    }

    /// Also drops the task's views that nobody has used for a while.
    pub fn store_views(&self, task: usize, views: Vec<(StageId, Arc<View>)>) {
        let mut tasks = self.tasks.lock();
        let Some(TaskViews { by_frontier, .. }) = tasks.get_mut(&task) else { return };
        for (stage, view) in views {
            let kept =
                by_frontier.entry(view.phase + 1).or_insert(Kept { views: BTreeMap::new(), used_at: Instant::now() });
            kept.views.insert(stage, view);
        }
        by_frontier.retain(|_, kept| kept.used_at.elapsed() < KEPT_FOR);
        while by_frontier.len() > MAX_KEPT {
            by_frontier.pop_first();
        }
        self.arrival.notify_all();
    }

    pub fn serve(&self, physical: &PhysicalPlan, task: usize, query: &QueryRequest) -> Result<Reply> {
        match *query {
            QueryRequest::Farthest => self.ask_task(task, |task| task.farthest()).map(Reply::Farthest),
            QueryRequest::Look(wanted) => {
                let frontier = wanted.map_or_else(|| self.ask_task(task, |task| task.farthest()), Ok)?;
                let (frontier, is_coming) = match self.views(physical, task, frontier, Duration::ZERO) {
                    Ok(_) => (frontier, true),
                    Err(_) => self.ask_task(task, move |task| {
                        let frontier = wanted.unwrap_or(task.farthest());
                        if task.look_at(frontier) { (frontier, true) } else { (task.farthest(), false) }
                    })?,
                };
                if !is_coming {
                    return Ok(Reply::Farthest(frontier));
                }
                let cells = self.views(physical, task, frontier, QUERY_TIMEOUT)?.iter().map(|view| view.cells()).sum();
                Ok(Reply::Seen { frontier, cells })
            }
            QueryRequest::Ask(frontier, ref question) => {
                Ok(Reply::Found(question.answer(physical, &self.views(physical, task, frontier, Duration::ZERO)?)))
            }
        }
    }

    fn ask_task<T: Send + 'static>(
        &self,
        number: usize,
        ask: impl FnOnce(&mut Task) -> T + Send + 'static,
    ) -> Result<T> {
        let (reply, replies) = crossbeam_channel::bounded(1);
        let task_queries = self.tasks.lock().get(&number).map(|task_views| task_views.task_queries.clone());
        let task_queries = task_queries.with_context(|| format!("task {number} is not running here"))?;
        let is_sent = task_queries.try_send(Box::new(move |task| _ = reply.send(ask(task)))).is_ok();
        is_sent
            .then(|| replies.recv_timeout(QUERY_TIMEOUT).ok())
            .flatten()
            .ok_or_else(|| anyhow!("task {number} is busy"))
    }

    fn views(
        &self,
        physical: &PhysicalPlan,
        task: usize,
        frontier: Phase,
        timeout: Duration,
    ) -> Result<Vec<Arc<View>>> {
        let mut tasks = self.tasks.lock();
        let deadline = Instant::now() + timeout;
        loop {
            let task_views = tasks.get_mut(&task).with_context(|| format!("task {task} is not running here"))?;
            if let Some(kept) =
                task_views.by_frontier.get_mut(&frontier).filter(|kept| kept.views.len() == physical.stages.len())
            {
                kept.used_at = Instant::now();
                return Ok(kept.views.values().cloned().collect());
            }
            ensure!(
                !self.arrival.wait_until(&mut tasks, deadline).timed_out(),
                "task {task} has not committed that phase"
            );
        }
    }
}
