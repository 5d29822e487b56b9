//! Gets all of a group's tasks, wherever they run, to show the same phase, and puts questions to them.
//!
//! Nothing is held up for that. They are asked for a phase that none has passed, and each takes its views as it goes by.

use super::query_service::{QUERY_TIMEOUT, QueryRequest, QueryService, Reply, Request};
use crate::http;
use anyhow::{Context, Result, anyhow, bail};
use inphase_core::data::Phase;
use inphase_core::plan::Fingerprint;
use inphase_core::plan::stages::PhysicalPlan;
use inphase_core::query::{BadQuestion, Found, Inquiry, Question, ViewSource};
use parking_lot::Mutex;
use std::time::{Duration, Instant};

pub const TASK_ROUTE: &str = "/internal/task";
const GIVE_UP_AFTER: Duration = Duration::from_secs(10);
/// Copying a value and its time takes some 5 ns, so views cost the graph a few percent at most.
const REST_FOR_EACH_CELL: Duration = Duration::from_nanos(200);

/// Gives, by task, the address of its instance.
pub type Addresses = Box<dyn Fn() -> Result<Vec<Option<String>>> + Send + Sync>;

pub struct QueryCoordinator {
    addresses: Addresses,
    client: http::Client,
    /// The frontier of the last views, and until when they serve new questions too.
    last: Mutex<Option<(Phase, Instant)>>,
}

#[derive(Debug, thiserror::Error)]
#[error("no phase has run yet")]
pub struct NoPhase;

struct QuerySession<'a> {
    coordinator: &'a QueryCoordinator,
    queries: &'a QueryService,
    physical: &'a PhysicalPlan,
    identity: Fingerprint,
    addresses: Vec<Option<String>>,
    frontier: Phase,
}

impl QueryCoordinator {
    pub fn new(addresses: Addresses, authorization: Option<String>) -> Self {
        Self { addresses, client: http::Client::direct(3 * QUERY_TIMEOUT, authorization), last: Mutex::default() }
    }

    /// Tries again for a while, since a task may be moving.
    pub fn consult<T>(
        &self,
        queries: &QueryService,
        physical: &PhysicalPlan,
        identity: Fingerprint,
        ask: impl Fn(&Inquiry<'_>) -> Result<T>,
    ) -> Result<T> {
        let began = Instant::now();
        let attempt = || {
            let is_all_here = (0..physical.tasks).all(|task| queries.has(task));
            let addresses = if is_all_here { Vec::new() } else { (self.addresses)()? };
            let mut session =
                QuerySession { coordinator: self, queries, physical, identity, addresses, frontier: Phase::MIN };
            session.frontier = session.agree_on_frontier()?;
            ask(&Inquiry { physical, views: &session, phase: session.frontier - 1 })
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
        if self.queries.has(task) {
            return self.queries.serve(self.physical, task, &query);
        }
        let address = self
            .addresses
            .get(task)
            .and_then(Option::as_ref)
            .with_context(|| format!("no instance has task {task}"))?;
        let request = postcard::to_stdvec(&Request { identity: self.identity, task, query })?;
        match self
            .coordinator
            .client
            .call(&format!("http://{address}{TASK_ROUTE}"), Some(("application/octet-stream", &request)))
        {
            Ok((200, reply)) => Ok(postcard::from_bytes(&reply)?),
            Ok((status, why)) => {
                bail!("task {task}, at {address}: {}", http::complaint(status, &String::from_utf8_lossy(&why)))
            }
            Err(error) => bail!("cannot reach task {task} at {address} (see --advertise): {error}"),
        }
    }

    /// All at once, or the first would have gone on before the last had heard.
    fn tell_all(&self, query: impl Fn() -> QueryRequest + Sync) -> Result<Vec<Reply>> {
        std::thread::scope(|scope| {
            let query = &query;
            let tell = |task| std::thread::Builder::new().spawn_scoped(scope, move || self.tell(task, query()));
            let threads = (0..self.physical.tasks).map(tell).collect::<Result<Vec<_>, _>>()?;
            threads.into_iter().map(|thread| thread.join().map_err(|_| anyhow!("a thread has failed"))?).collect()
        })
    }

    /// Gives a frontier at which every task has committed views.
    fn agree_on_frontier(&self) -> Result<Phase> {
        const MAX_TRIES: usize = 8;
        let mut last = self.coordinator.last.try_lock_for(GIVE_UP_AFTER).context("other questions are waiting")?;
        if let Some((frontier, _)) = last.filter(|(_, until)| Instant::now() < *until) {
            return Ok(frontier);
        }
        let farthest = |replies: &[Reply]| {
            replies
                .iter()
                .filter_map(|reply| if let Reply::Farthest(phase) = reply { Some(*phase) } else { None })
                .max()
        };
        let mut wanted =
            if self.physical.tasks > 1 { farthest(&self.tell_all(|| QueryRequest::Farthest)?) } else { None };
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
