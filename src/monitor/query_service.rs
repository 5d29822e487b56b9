//! The views of the tasks that run here, and the way to ask those tasks for more.

use anyhow::{Context, Result, anyhow, ensure};
use crossbeam_channel::Sender;
use inphase_core::data::Phase;
use inphase_core::dataflow::View;
use inphase_core::plan::Fingerprint;
use inphase_core::plan::stages::{StageId, Staging};
use inphase_core::query::{Found, Question};
use inphase_core::task::{Enquiry, Task};
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub const PATIENCE: Duration = Duration::from_secs(8);
/// A view holds on to the arrays that the graph has since replaced.
const KEPT_FOR: Duration = Duration::from_secs(15);
const MOST_KEPT: usize = 4;

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// Of the group, its topology and its number of tasks.
    pub identity: Fingerprint,
    pub task: usize,
    pub wish: Wish,
}

#[derive(Serialize, Deserialize)]
pub enum Wish {
    /// How far its farthest stage is.
    Farthest,
    /// Views of all its stages at this frontier or, if none is given, at that one. The reply waits for their commit.
    Look(Option<Phase>),
    Ask(Phase, Question),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// Also the reply to a wish to look at a frontier that it has passed.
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

struct Shelf {
    enquiries: Sender<Enquiry>,
    by_frontier: BTreeMap<Phase, Kept>,
}

#[derive(Default)]
pub struct Desk {
    shelves: Mutex<HashMap<usize, Shelf>>,
    arrival: Condvar,
}

impl Desk {
    pub fn open(&self, task: usize, enquiries: Sender<Enquiry>) {
        self.shelves.lock().insert(task, Shelf { enquiries, by_frontier: BTreeMap::new() });
    }

    pub fn close(&self, task: usize) {
        self.shelves.lock().remove(&task);
        self.arrival.notify_all();
    }

    pub fn has(&self, task: usize) -> bool {
        self.shelves.lock().contains_key(&task)
    }

    /// Also drops the task's views that nobody has used for a while.
    pub fn shelve(&self, task: usize, views: Vec<(StageId, Arc<View>)>) {
        let mut shelves = self.shelves.lock();
        let Some(Shelf { by_frontier, .. }) = shelves.get_mut(&task) else { return };
        for (stage, view) in views {
            let kept =
                by_frontier.entry(view.phase + 1).or_insert(Kept { views: BTreeMap::new(), used_at: Instant::now() });
            kept.views.insert(stage, view);
        }
        by_frontier.retain(|_, kept| kept.used_at.elapsed() < KEPT_FOR);
        while by_frontier.len() > MOST_KEPT {
            by_frontier.pop_first();
        }
        self.arrival.notify_all();
    }

    pub fn serve(&self, staging: &Staging, task: usize, wish: &Wish) -> Result<Reply> {
        match *wish {
            Wish::Farthest => self.enquire(task, |task| task.farthest()).map(Reply::Farthest),
            Wish::Look(wanted) => {
                let frontier = wanted.map_or_else(|| self.enquire(task, |task| task.farthest()), Ok)?;
                let (frontier, is_coming) = match self.views(staging, task, frontier, Duration::ZERO) {
                    Ok(_) => (frontier, true),
                    Err(_) => self.enquire(task, move |task| {
                        let frontier = wanted.unwrap_or(task.farthest());
                        if task.look_at(frontier) { (frontier, true) } else { (task.farthest(), false) }
                    })?,
                };
                if !is_coming {
                    return Ok(Reply::Farthest(frontier));
                }
                let cells = self.views(staging, task, frontier, PATIENCE)?.iter().map(|view| view.cells()).sum();
                Ok(Reply::Seen { frontier, cells })
            }
            Wish::Ask(frontier, ref question) => {
                Ok(Reply::Found(question.answer(staging, &self.views(staging, task, frontier, Duration::ZERO)?)))
            }
        }
    }

    fn enquire<T: Send + 'static>(
        &self,
        number: usize,
        ask: impl FnOnce(&mut Task) -> T + Send + 'static,
    ) -> Result<T> {
        let (reply, replies) = crossbeam_channel::bounded(1);
        let enquiries = self.shelves.lock().get(&number).map(|shelf| shelf.enquiries.clone());
        let enquiries = enquiries.with_context(|| format!("task {number} is not running here"))?;
        let is_sent = enquiries.try_send(Box::new(move |task| _ = reply.send(ask(task)))).is_ok();
        is_sent.then(|| replies.recv_timeout(PATIENCE).ok()).flatten().ok_or_else(|| anyhow!("task {number} is busy"))
    }

    fn views(&self, staging: &Staging, task: usize, frontier: Phase, patience: Duration) -> Result<Vec<Arc<View>>> {
        let (mut shelves, deadline) = (self.shelves.lock(), Instant::now() + patience);
        loop {
            let shelf = shelves.get_mut(&task).with_context(|| format!("task {task} is not running here"))?;
            if let Some(kept) =
                shelf.by_frontier.get_mut(&frontier).filter(|kept| kept.views.len() == staging.stages.len())
            {
                kept.used_at = Instant::now();
                return Ok(kept.views.values().cloned().collect());
            }
            ensure!(
                !self.arrival.wait_until(&mut shelves, deadline).timed_out(),
                "task {task} has not committed that phase"
            );
        }
    }
}
