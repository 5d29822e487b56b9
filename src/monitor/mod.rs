//! What an operator sees: metrics, warnings, and answers to questions.

mod gauges;
pub mod health;
mod metrics;
pub mod notices;
pub mod overview;
mod peers;
pub mod problems;
pub mod query_coordinator;
pub mod query_service;
pub mod recent;
pub mod status;
mod traffic;
mod warnings;

pub use peers::{DIGEST_ROUTE, Peers, TASK_ROUTE};

use anyhow::{Context, Result, anyhow};
use health::Pace;
use inphase_core::data::{Nanos, Phase};
use inphase_core::plan::stages::PhysicalPlan;
use inphase_core::plan::{Fingerprint, Plan};
use inphase_core::query::Inquiry;
use inphase_core::task::{Activity, Counts, MAX_REST, Report};
use inphase_kafka::{SchemaRegistry, clock};
use metrics::Metrics;
use overview::{Digest, Overview, Peer};
use parking_lot::Mutex;
use query_coordinator::{NoPhase, QueryCoordinator};
use query_service::QueryService;
use status::Status;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Turns a driver's reports into metrics, warnings, and what the page shows.
pub struct Observer {
    pub plan: Arc<Plan>,
    fingerprint: Fingerprint,
    pub group: String,
    instance: u64,
    metrics: Metrics,
    pub queries: QueryService,
    coordinator: QueryCoordinator,
    peers: Peers,
    registry: Option<Arc<dyn SchemaRegistry>>,
    seen: Mutex<Seen>,
}

struct Seen {
    activity: Activity,
    physical: Option<Arc<PhysicalPlan>>,
    meter: traffic::Meter,
    /// The latest of each task that runs here.
    tasks: BTreeMap<usize, Counts>,
    /// The least frontier of those tasks, and the clock when it became that.
    frontier: (Option<Phase>, Nanos),
    warner: warnings::Warner,
    problems: problems::Tracker,
    recent: recent::Recent,
}

impl Seen {
    fn is_before_first_record(&self) -> bool {
        self.frontier.0.is_none() && self.tasks.values().all(|counts| counts.open_records == 0)
    }

    fn note_frontier(&mut self, now: Nanos) {
        let frontier = self.tasks.values().map(|counts| counts.frontier).min().flatten();
        if frontier != self.frontier.0 || self.is_before_first_record() {
            self.frontier = (frontier, now);
        }
    }
}

impl Observer {
    pub fn new(
        plan: &Arc<Plan>,
        group: &str,
        peers: Peers,
        registry: Option<Arc<dyn SchemaRegistry>>,
    ) -> Result<Arc<Self>> {
        let topology = &plan.topology;
        let seen = Seen {
            activity: Activity::Connecting,
            physical: None,
            meter: traffic::Meter::new(topology),
            tasks: BTreeMap::new(),
            frontier: (None, clock::now()),
            warner: warnings::Warner::new(topology),
            problems: problems::Tracker::default(),
            recent: recent::Recent::new(topology),
        };
        Ok(Arc::new(Self {
            plan: plan.clone(),
            fingerprint: plan.fingerprint(),
            group: group.into(),
            instance: fastrand::u64(..),
            metrics: Metrics::new(topology, group)?,
            queries: QueryService::default(),
            coordinator: QueryCoordinator::default(),
            peers,
            registry,
            seen: Mutex::new(seen),
        }))
    }

    pub fn metrics_text(&self) -> prometheus::Result<String> {
        let standing = metrics::registry_of(&self.group)?;
        let seen = self.seen.lock();
        let topology = &self.plan.topology;
        let overview = Overview::new(topology, self.digest_without_records(&seen), Vec::new(), clock::now());
        let activity = self.shown(seen.activity);
        gauges::register(&standing, topology, seen.physical.as_deref(), activity, &overview, &seen.tasks)?;
        drop(seen);
        prometheus::TextEncoder::new().encode_to_string(&[standing.gather(), self.metrics.registry.gather()].concat())
    }

    pub fn digest(&self) -> Digest {
        let seen = self.seen.lock();
        Digest { recent: seen.recent.records(&self.plan), ..self.digest_without_records(&seen) }
    }

    fn digest_without_records(&self, seen: &Seen) -> Digest {
        let topology = &self.plan.topology;
        let activity = self.shown(seen.activity);
        let status = Status::new(topology, &self.group, activity, &seen.tasks);
        let now = clock::now();
        let (frontier, moved_at) = seen.frontier;
        let is_idle = seen.tasks.values().all(|counts| counts.open_records == 0);
        // Time takes a round of reports to reach each stage, and two more to be agreed on.
        let rounds =
            seen.physical.as_ref().filter(|own| own.tasks > 1 && is_idle).map_or(0, |own| own.stages.len() + 2);
        let pace = Pace {
            behind: frontier.map(|phase| now.saturating_sub(topology.phase.start(phase)).max(Nanos::ZERO)),
            stood_for: (!seen.is_before_first_record()).then(|| now - moved_at),
            rest: MAX_REST * rounds as i64,
        };
        Digest {
            instance: self.instance,
            time_health: health::of_time(topology, activity, &status, pace),
            status,
            behind: pace.behind,
            is_held: pace.is_held(topology),
            problems: seen.problems.problems.clone(),
            intakes: seen.problems.intakes.values().cloned().collect(),
            recent: Vec::new(),
        }
    }

    /// The tasks of the group that do not run here.
    pub fn foreign_tasks(&self) -> Vec<usize> {
        let seen = self.seen.lock();
        let count = seen.physical.as_ref().map_or(0, |physical| physical.tasks);
        (0..count).filter(|task| !seen.tasks.contains_key(task)).collect()
    }

    /// Asks the other instances, and so may wait for them and for Kafka.
    pub fn overview(&self) -> Overview {
        let tasks = self.foreign_tasks();
        let physical = self.seen.lock().physical.clone().filter(|_| !tasks.is_empty());
        let peers = physical.map(|physical| self.peers.digests(self.identity(&physical), self.instance, tasks));
        self.overview_with(peers.unwrap_or_default())
    }

    pub fn overview_with(&self, peers: Vec<Peer>) -> Overview {
        Overview::new(&self.plan.topology, self.digest(), peers, clock::now())
    }

    pub fn traffic(&self) -> Vec<crate::figure::Traffic> {
        self.seen.lock().meter.traffic()
    }

    pub fn physical(&self) -> Result<Arc<PhysicalPlan>> {
        let physical = self.seen.lock().physical.clone();
        physical.with_context(|| format!("this instance has not joined the group. {}", self.digest().status.summary))
    }

    /// Asks about the phase in which `at` lies, or else the newest.
    pub fn consult<T>(&self, at: Option<Nanos>, ask: impl Fn(&Inquiry<'_>) -> Result<T>) -> Result<T> {
        let physical = self.physical()?;
        let group = query_coordinator::Group {
            queries: &self.queries,
            peers: &self.peers,
            physical: &physical,
            identity: self.identity(&physical),
        };
        self.coordinator.consult(group, at.map(|at| self.plan.topology.phase.containing(at)), ask)
    }

    /// If the error is that no phase has run, adds why none has. It may wait as `overview` does.
    pub fn explained(&self, error: anyhow::Error) -> anyhow::Error {
        if !error.is::<NoPhase>() {
            return error;
        }
        let overview = self.overview();
        anyhow!("{error}. {} {}", overview.health.reason, overview.own.status.summary)
    }

    pub fn identity(&self, physical: &PhysicalPlan) -> Fingerprint {
        Fingerprint::of((&self.group, self.fingerprint, physical.tasks))
    }

    pub fn activity(&self) -> Activity {
        self.shown(self.seen.lock().activity)
    }

    /// The instance does not wait for the registry itself, so it cannot report that any of its threads does.
    fn shown(&self, reported: Activity) -> Activity {
        let awaits_registry = self.registry.as_ref().is_some_and(|registry| registry.is_awaited());
        if awaits_registry && reported != Activity::Stalled { Activity::AwaitingRegistry } else { reported }
    }

    /// Since the process started: records read, messages sent, and messages suppressed.
    pub fn totals(&self) -> [u64; 3] {
        self.metrics.totals()
    }

    pub fn report(&self, report: Report) {
        let seen = &mut *self.seen.lock();
        let topology = &self.plan.topology;
        let now = clock::now();
        match report {
            Report::Activity(activity) => seen.activity = activity,
            Report::PhysicalPlan(physical) => seen.physical = Some(physical),
            Report::Views(task, views) => self.queries.store_views(task, views),
            Report::Started(task, restored, task_queries) => {
                self.queries.open(task, task_queries);
                seen.tasks.insert(task, Counts::default());
                seen.frontier.1 = now;
                seen.problems.start_task(topology, task, !restored.is_first_start());
                self.metrics.started(restored);
            }
            Report::Counts(task, counts) => {
                if let Some(known) = seen.tasks.get_mut(&task) {
                    self.metrics.counts(topology, known, &counts);
                    seen.meter.count(known, &counts);
                    seen.problems.count(topology, task, known, &counts, now);
                    self.queries.store_views(task, Vec::new());
                    *known = *counts;
                    seen.note_frontier(now);
                    seen.warner.warn(topology, &seen.tasks);
                }
            }
            Report::Ended(task) => {
                self.queries.close(task);
                seen.problems.intakes.remove(&task);
                if let Some(counts) = &seen.tasks.remove(&task) {
                    seen.warner.keep(counts);
                }
                seen.note_frontier(now);
                seen.warner.warn(topology, &seen.tasks);
            }
            Report::Committed(committed) => {
                self.metrics.committed(topology, &committed, now);
                seen.meter.committed(&committed);
                seen.problems.committed(topology, &committed, now);
                seen.recent.add(committed, now);
            }
            Report::Aborted => self.metrics.aborts.inc(),
            Report::CommitFailed => self.metrics.failures.inc(),
            Report::Rebalanced => self.metrics.rebalances.inc(),
        }
    }
}
