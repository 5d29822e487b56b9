//! The views of the tasks that run here, and the way to ask those tasks for more.

use anyhow::{Context, Result, anyhow, ensure};
use crossbeam_channel::Sender;
use inphase_core::data::Phase;
use inphase_core::dataflow::View;
use inphase_core::lang::expr::time;
use inphase_core::plan::Fingerprint;
use inphase_core::plan::stages::{PhysicalPlan, StageId};
use inphase_core::query::{Found, Question};
use inphase_core::task::{NoPast, Task, TaskQuery};
use inphase_kafka::Settings;
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub const QUERY_TIMEOUT: Duration = Duration::from_secs(8);
pub const PAST_TIMEOUT: Duration = Duration::from_secs(40);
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
    /// Views of all its stages at a frontier that it has passed, from its stored state.
    Recall(Phase),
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
    Recalled,
    /// Asking again would not help.
    Refused(String),
}

struct Kept {
    views: BTreeMap<StageId, Arc<View>>,
    used_at: Instant,
    /// How long after that they are dropped.
    kept_for: Duration,
}

struct TaskViews {
    task_queries: Sender<TaskQuery>,
    by_frontier: BTreeMap<Phase, Kept>,
}

#[derive(Default)]
pub struct QueryService {
    tasks: Mutex<HashMap<usize, TaskViews>>,
    arrival: Condvar,
    /// Where the state is stored. It is locked while a task is read from there, so that there is only one such copy.
    store: Mutex<Option<Settings>>,
}

impl QueryService {
    pub fn use_store(&self, settings: &Settings) {
        *self.store.lock() = Some(settings.clone());
    }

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
        self.keep(task, views, KEPT_FOR);
    }

    /// `kept_for` holds until they are first used.
    fn keep(&self, task: usize, views: Vec<(StageId, Arc<View>)>, kept_for: Duration) {
        let mut tasks = self.tasks.lock();
        let Some(TaskViews { by_frontier, .. }) = tasks.get_mut(&task) else { return };
        for (stage, view) in views {
            let kept = by_frontier.entry(view.phase + 1).or_insert(Kept {
                views: BTreeMap::new(),
                used_at: Instant::now(),
                kept_for,
            });
            kept.views.insert(stage, view);
            kept.kept_for = kept_for;
            kept.used_at = Instant::now();
        }
        by_frontier.retain(|_, kept| kept.used_at.elapsed() < kept.kept_for);
        while by_frontier.len() > MAX_KEPT
            && let Some((&least_used, _)) = by_frontier.iter().min_by_key(|(_, kept)| kept.used_at)
        {
            by_frontier.remove(&least_used);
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
            QueryRequest::Recall(frontier) => self.recall(physical, task, frontier),
            QueryRequest::Ask(frontier, ref question) => {
                Ok(Reply::Found(question.answer(physical, &self.views(physical, task, frontier, Duration::ZERO)?)))
            }
        }
    }

    /// Views that it already has will not do, since a correction may have changed that phase.
    fn recall(&self, physical: &PhysicalPlan, task: usize, frontier: Phase) -> Result<Reply> {
        let store = self.store.try_lock_for(PAST_TIMEOUT).context("other questions about the past are waiting")?;
        let settings = store.as_ref().context("it has not started yet")?;
        let past = match self.ask_task(task, move |task| task.past(frontier))? {
            Ok(past) => past,
            Err(NoPast::NothingStored) => return Ok(Reply::Refused("a dry run keeps no earlier phases".into())),
            Err(NoPast::Before(first)) => {
                let oldest = time::show_millis(physical.plan.topology.phase.start_millis(first - 1));
                return Ok(Reply::Refused(format!(
                    "that phase is no longer kept; the oldest is that of {oldest}. An edit or `--correct-within` sets \
                     how far back it goes. For earlier times, dump the topics and pass them with --input"
                )));
            }
        };
        if !crate::memory::has_room_for_a_copy(settings.execution.memory_limit.as_deref(), past.journal_bytes) {
            let why = format!("task {task} has too little memory left to rebuild an earlier phase beside the present");
            return Ok(Reply::Refused(why));
        }
        let views = inphase_kafka::read_past(settings, past, PAST_TIMEOUT)?;
        // The other tasks may take a while yet.
        self.keep(task, views.into_iter().enumerate().collect(), 2 * PAST_TIMEOUT);
        Ok(Reply::Recalled)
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
                kept.kept_for = KEPT_FOR;
                return Ok(kept.views.values().cloned().collect());
            }
            ensure!(
                !self.arrival.wait_until(&mut tasks, deadline).timed_out(),
                "task {task} has not committed that phase"
            );
        }
    }
}
