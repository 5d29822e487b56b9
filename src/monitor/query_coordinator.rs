//! Gets all of a group's tasks, wherever they run, to show the same phase, and puts questions to them.
//!
//! Nothing is held up for that. They are asked for a phase that none has passed, and each takes its views as it goes by.

use super::Peers;
use super::query_service::{QueryRequest, QueryService, Reply, Request};
use anyhow::{Context, Result, anyhow, bail};
use inphase_core::data::Phase;
use inphase_core::lang::expr::time;
use inphase_core::plan::Fingerprint;
use inphase_core::plan::stages::PhysicalPlan;
use inphase_core::query::{BadQuestion, Found, Inquiry, Question, ViewSource};
use parking_lot::Mutex;
use std::time::{Duration, Instant};

const GIVE_UP_AFTER: Duration = Duration::from_secs(10);
/// Copying a value and its time takes some 5 ns, so views cost the graph a few percent at most.
const REST_FOR_EACH_CELL: Duration = Duration::from_nanos(200);

#[derive(Default)]
pub struct QueryCoordinator {
    /// The frontier of the last views, and until when they serve new questions too.
    last: Mutex<Option<(Phase, Instant)>>,
}

#[derive(Debug, thiserror::Error)]
#[error("no phase has run yet")]
pub struct NoPhase;

/// The ways to a group's tasks.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub queries: &'a QueryService,
    pub peers: &'a Peers,
    pub physical: &'a PhysicalPlan,
    pub identity: Fingerprint,
}

struct QuerySession<'a> {
    coordinator: &'a QueryCoordinator,
    group: Group<'a>,
    addresses: Vec<Option<String>>,
    frontier: Phase,
}

impl QueryCoordinator {
    /// Asks about this phase, or else the newest. It tries again for a while, since a task may be moving.
    pub fn consult<T>(
        &self,
        group: Group<'_>,
        phase: Option<Phase>,
        ask: impl Fn(&Inquiry<'_>) -> Result<T>,
    ) -> Result<T> {
        let began = Instant::now();
        let attempt = || {
            let is_all_here = (0..group.physical.tasks).all(|task| group.queries.has(task));
            let addresses = if is_all_here { Vec::new() } else { group.peers.addresses()? };
            let mut session = QuerySession { coordinator: self, group, addresses, frontier: Phase::MIN };
            session.frontier = session.agree_on_frontier(phase)?;
            if let Some(phase) = phase {
                session.go_back_to(phase)?;
            }
            ask(&Inquiry { physical: group.physical, views: &session, phase: session.frontier - 1 })
        };
        loop {
            match attempt() {
                Err(error)
                    if !error.is::<BadQuestion>() && !error.is::<NoPhase>() && began.elapsed() < GIVE_UP_AFTER =>
                {
                    *self.last.lock() = None;
                    std::thread::sleep(Duration::from_millis(200));
                }
                result => return result,
            }
        }
    }
}

impl QuerySession<'_> {
    fn tell(&self, task: usize, query: QueryRequest) -> Result<Reply> {
        let Group { queries, peers, physical, identity } = self.group;
        if queries.has(task) {
            return queries.serve(physical, task, &query);
        }
        let address = self.addresses.get(task).and_then(Option::as_ref);
        let address = address.with_context(|| format!("no instance has task {task}"))?;
        peers.ask_task(address, &Request { identity, task, query }).with_context(|| format!("task {task}"))
    }

    /// From the present frontier, which all tasks have committed, to the end of an earlier phase.
    fn go_back_to(&mut self, phase: Phase) -> Result<()> {
        let frontier = phase + 1;
        if frontier > self.frontier {
            let newest = time::show_millis(self.group.physical.plan.topology.phase.start_millis(self.frontier - 1));
            return Err(BadQuestion(format!("that phase has not run yet; the newest is that of {newest}")).into());
        }
        if frontier < self.frontier {
            for reply in self.tell_all(|| QueryRequest::Recall(frontier))? {
                if let Reply::Refused(why) = reply {
                    return Err(BadQuestion(why).into());
                }
            }
            self.frontier = frontier;
        }
        Ok(())
    }

    /// All at once, or the first would have gone on before the last had heard.
    fn tell_all(&self, query: impl Fn() -> QueryRequest + Sync) -> Result<Vec<Reply>> {
        std::thread::scope(|scope| {
            let query = &query;
            let tell = |task| std::thread::Builder::new().spawn_scoped(scope, move || self.tell(task, query()));
            let threads = (0..self.group.physical.tasks).map(tell).collect::<Result<Vec<_>, _>>()?;
            threads.into_iter().map(|thread| thread.join().map_err(|_| anyhow!("a thread has failed"))?).collect()
        })
    }

    /// Gives a frontier at which every task has committed views. The last one serves again, unless it lacks `needed`.
    fn agree_on_frontier(&self, needed: Option<Phase>) -> Result<Phase> {
        const MAX_TRIES: usize = 8;
        let mut last = self.coordinator.last.try_lock_for(GIVE_UP_AFTER).context("other questions are waiting")?;
        if let Some((frontier, _)) = last.filter(|&(frontier, until)| Instant::now() < until && Some(frontier) > needed)
        {
            return Ok(frontier);
        }
        let farthest = |replies: &[Reply]| {
            replies
                .iter()
                .filter_map(|reply| if let Reply::Farthest(phase) = reply { Some(*phase) } else { None })
                .max()
        };
        let mut wanted =
            if self.group.physical.tasks > 1 { farthest(&self.tell_all(|| QueryRequest::Farthest)?) } else { None };
        let mut lead: i64 = 0;
        for _ in 0..MAX_TRIES {
            let replies = self.tell_all(|| QueryRequest::Look(wanted))?;
            let Some(passed) = farthest(&replies) else {
                let seen = replies.iter().map(|reply| {
                    if let Reply::Seen { frontier, cells } = reply { (*frontier, *cells) } else { (Phase::MIN, 0) }
                });
                let (frontier, cells) = seen.max().context("there are no tasks")?;
                *last = Some((
                    frontier,
                    Instant::now() + REST_FOR_EACH_CELL.saturating_mul(cells.try_into().unwrap_or(u32::MAX)),
                ));
                return Ok(frontier);
            };
            if passed == Phase::MIN {
                return Err(NoPhase.into());
            }
            // Time is running fast, as in a backfill, so aim ahead of it.
            lead = lead
                .saturating_mul(2)
                .max(wanted.filter(|&phase| phase > Phase::MIN).map_or(0, |phase| passed - phase));
            wanted = Some(
                self.tell_all(|| QueryRequest::Farthest)
                    .map(|now| farthest(&now))?
                    .unwrap_or(passed)
                    .saturating_add(lead),
            );
        }
        bail!("the tasks go through phases too fast to agree on one")
    }
}

impl ViewSource for QuerySession<'_> {
    fn ask(&self, task: usize, question: &Question) -> Result<Found> {
        match self.tell(task, QueryRequest::Ask(self.frontier, question.clone()))? {
            Reply::Found(found) => Ok(found),
            _ => bail!("task {task} gave no answer"),
        }
    }
}
