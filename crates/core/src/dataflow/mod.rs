//! The Δ engine: it takes closed phases and markers, and gives sink records and state.
//!
//! The calling thread runs small jobs itself, since waking another costs more than most activations. Large
//! ones go to helpers from a pool, which keep taking jobs until there are none.

mod changes;
mod column;
mod exact;
mod functions;
mod graph;
mod history;
mod members;
mod on_arrival;
mod operators;
mod prefetch;
mod records;
mod scheduler;
mod slots;
mod sources;
#[cfg(test)]
pub mod tests;
mod timers;
mod vertex;
mod view;

pub use column::Tally;
pub use graph::{Event, GraphGauges, SavedState};
pub use on_arrival::{OnArrival, TooManyMessages};
pub use operators::{
    Exported, Occasion, Origin, RECENT_ROWS, Repair, SinkBatch, SinkRow, SinkRows, Status, save_told, takeover,
};
pub use scheduler::{MAX_IN_FLIGHT, Policy, SchedulerCounts};
pub use slots::Slot;
pub use sources::RecordPlace;
pub use vertex::Saving;
pub use view::{Rows, View};

use crate::checkpoint::{Corrupt, Sections};
use crate::data::{BatchSlice, Phase};
use crate::lang::topology::Level;
use crate::plan::{ColumnId, Plan};
use graph::{Graph, Job};
use parking_lot::{Condvar, Mutex, MutexGuard};
use rayon::ThreadPool;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// How a graph is run. None of it changes the output.
#[derive(Clone)]
pub struct Execution {
    pub policy: Policy,
    /// `None` keeps all work on the calling thread.
    pub pool: Option<Arc<ThreadPool>>,
    /// A job of fewer rows is not worth another thread.
    pub min_shared_rows: u64,
    /// Without a pool: start every job that may start before ending any, as a core for each would. That shows how
    /// far a policy lets phases overlap, the same in every run.
    pub runs_in_waves: bool,
    /// With more rows than this at one level, a task takes no more records.
    pub max_keys: usize,
    /// With more than this in a task's open phases, it takes no more records.
    pub max_open_bytes: usize,
    /// Once it is reached, a task commits and stops.
    pub memory_limit: Option<Arc<MemoryLimit>>,
    /// Gives nanoseconds, if the time of each job is wanted.
    pub stopwatch: Option<fn() -> u64>,
}

/// Whoever can measure the process sets `is_reached`.
pub struct MemoryLimit {
    pub bytes: u64,
    pub is_reached: AtomicBool,
}

impl Execution {
    /// In bytes. `None` unless it has been reached.
    pub fn reached_memory_limit(&self) -> Option<u64> {
        self.memory_limit.as_ref().filter(|limit| limit.is_reached.load(Ordering::Relaxed)).map(|limit| limit.bytes)
    }

    pub fn new(policy: Policy, threads: usize) -> Result<Self, rayon::ThreadPoolBuildError> {
        let builder =
            rayon::ThreadPoolBuilder::new().num_threads(threads).thread_name(|index| format!("worker-{index}"));
        let pool = (threads > 1).then(|| builder.build().map(Arc::new)).transpose()?;
        Ok(Self {
            policy,
            pool,
            min_shared_rows: 2048,
            runs_in_waves: false,
            max_keys: 20_000_000,
            max_open_bytes: 4 << 30,
            memory_limit: None,
            stopwatch: None,
        })
    }
}

struct Shared {
    state: Mutex<State>,
    progress: Condvar,
    execution: Execution,
}

struct State {
    graph: Graph,
    /// One less than the pool's size, which leaves room for the calling thread or for decoding.
    free_helpers: usize,
}

pub struct Engine(Arc<Shared>);

/// How far the graph has come, for deciding what to give it next.
pub struct Load {
    /// The oldest phase still in the graph.
    pub oldest: Option<Phase>,
    /// Whether anything is in the graph, or has left it and not been taken. A helper can end a phase at any moment.
    pub is_busy: bool,
    pub next_timer: Option<Phase>,
    /// Records of closed phases that the source operator has not taken.
    pub waiting_records: usize,
    /// Of its largest level.
    pub rows: usize,
}

impl Engine {
    pub fn new(plan: &Arc<Plan>, execution: Execution, emit_from: Phase) -> Self {
        let free_helpers = execution.pool.as_ref().map_or(0, |pool| pool.current_num_threads() - 1);
        let state = Mutex::new(State { graph: Graph::new(plan, execution.policy, emit_from), free_helpers });
        Self(Arc::new(Shared { state, progress: Condvar::new(), execution }))
    }

    /// Brings a new engine to its state after `phase`. What has no state begins as if every row had appeared then.
    ///
    /// From another layout, `slices` are all the rows of the shuffle edges that it takes. It gives all that it sends.
    pub fn restore(
        &mut self,
        phase: Phase,
        sections: Sections<'_>,
        slices: Vec<BatchSlice>,
        origin: Origin<'_>,
    ) -> Result<Vec<Exported>, Corrupt> {
        self.0.state.lock().graph.restore(phase, sections, slices, origin)
    }

    /// Closes all phases up to this one, which has these records.
    pub fn close(&mut self, phase: Phase, slices: Vec<BatchSlice>) {
        self.0.state.lock().graph.close(phase, slices);
    }

    /// Closes the phases before this one without running them. What falls due in them happens in this one.
    /// Only while nothing is in the graph.
    pub fn skip_to(&mut self, phase: Phase) {
        self.0.state.lock().graph.scheduler.skip_to(phase);
    }

    /// Each of a sink's rows as it now stands, unless the sink's readers have no such row. Only while nothing is in the
    /// graph.
    pub fn present(&self, sink: usize, keys: &[&str]) -> Vec<Option<SinkRow>> {
        self.0.state.lock().graph.present(sink, keys)
    }

    /// For an alert sink: the records that would resolve its alerts. For another: its rows as they were last written.
    /// Only while nothing is in the graph.
    pub fn told(&self, sink: usize) -> Vec<SinkRow> {
        self.0.state.lock().graph.told(sink)
    }

    /// For each column of a node or a sink: how many bytes its state would take in a snapshot. Only while nothing is in the
    /// graph.
    pub fn state_bytes(&self) -> Vec<(ColumnId, usize)> {
        self.0.state.lock().graph.state_bytes()
    }

    /// Sends a marker after the closed phases.
    pub fn mark(&mut self, saving: Option<Saving>) {
        self.0.state.lock().graph.mark(saving);
    }

    /// Sends a marker after the closed phases, which gathers a view.
    pub fn look(&mut self) {
        self.0.state.lock().graph.look();
    }

    pub fn load(&self) -> Load {
        let graph = &self.0.state.lock().graph;
        let oldest = graph.scheduler.oldest().map(|moment| moment.phase);
        let is_busy = oldest.is_some() || !graph.events.is_empty();
        let rows = graph.gauges.rows.iter().map(|&(_, rows)| rows).max().unwrap_or(0);
        Load { oldest, is_busy, rows, next_timer: graph.scheduler.next_timer(), waiting_records: graph.waiting_records }
    }

    /// Gets all the work going that can go, and returns when what is left is in the helpers' hands.
    pub fn start_work(&mut self) {
        let mut state = self.0.state.lock();
        while (state.free_helpers > 0 || self.0.execution.pool.is_none()) && self.0.take_job(&mut state) {}
    }

    /// Works, and waits for the helpers, until the oldest phase or marker has left the graph.
    pub fn finish_oldest(&mut self) {
        let mut state = self.0.state.lock();
        let oldest = state.graph.scheduler.oldest();
        while oldest.is_some() && state.graph.scheduler.oldest() == oldest {
            if !self.0.take_job(&mut state) {
                self.0.progress.wait(&mut state);
            }
        }
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.0.state.lock().graph.events.pop_front()
    }

    /// Each column's work so far, and the scheduler's.
    pub fn counts(&self) -> (Vec<Tally>, SchedulerCounts) {
        let graph = &self.0.state.lock().graph;
        (graph.tallies.clone(), graph.scheduler.counts)
    }

    /// How many rows each level had when the source operator last ran.
    pub fn rows(&self) -> Vec<(Level, usize)> {
        self.0.state.lock().graph.gauges.rows.clone()
    }

    pub fn gauges(&self) -> GraphGauges {
        let graph = &self.0.state.lock().graph;
        GraphGauges { in_flight: graph.scheduler.in_flight, ..graph.gauges.clone() }
    }

    /// Counts on from where another engine of the same plan has got to.
    pub fn take_counts_of(&mut self, other: &Engine) {
        let other = &other.0.state.lock().graph;
        let graph = &mut self.0.state.lock().graph;
        graph.tallies.clone_from(&other.tallies);
        graph.gauges.busy.clone_from(&other.gauges.busy);
        graph.scheduler.counts = other.scheduler.counts;
    }

    pub fn reset_counts(&mut self) {
        let graph = &mut self.0.state.lock().graph;
        graph.tallies.fill(Tally::default());
        graph.gauges.busy.fill(0);
        graph.scheduler.counts = SchedulerCounts::default();
    }
}

#[cfg(test)]
impl Engine {
    pub fn check_invariants(&self) {
        self.0.state.lock().graph.check_invariants();
    }
}

impl Shared {
    /// Runs the next job or gives it to a helper. False if there is none.
    fn take_job(self: &Arc<Self>, state: &mut MutexGuard<'_, State>) -> bool {
        let Some(job) = state.graph.next() else { return false };
        if self.is_worth_sharing(&job, state) {
            self.share(job, state);
        } else if self.execution.runs_in_waves {
            let wave: Vec<_> = std::iter::successors(Some(job), |_| state.graph.next()).collect();
            for job in wave {
                self.run(job, state);
            }
        } else {
            self.run(job, state);
        }
        true
    }

    fn is_worth_sharing(&self, job: &Job, state: &State) -> bool {
        state.free_helpers > 0 && job.effort >= self.execution.min_shared_rows
    }

    fn run(&self, job: Job, state: &mut MutexGuard<'_, State>) {
        let done = MutexGuard::unlocked(state, || job.run(self.execution.stopwatch));
        state.graph.complete(done);
    }

    fn share(self: &Arc<Self>, first: Job, state: &mut State) {
        state.free_helpers -= 1;
        let shared = self.clone();
        self.execution.pool.as_ref().expect("helpers come from a pool").spawn(move || {
            let done = first.run(shared.execution.stopwatch);
            let mut state = shared.state.lock();
            state.graph.complete(done);
            while let Some(job) = state.graph.next() {
                shared.progress.notify_one();
                // While this one runs, other helpers may as well take what else is ready.
                while shared.is_worth_sharing(&job, &state)
                    && let Some(other) = state.graph.next()
                {
                    shared.share(other, &mut state);
                }
                shared.run(job, &mut state);
            }
            state.free_helpers += 1;
            shared.progress.notify_one();
        });
    }
}
