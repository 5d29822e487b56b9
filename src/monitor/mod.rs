//! What an operator sees: metrics, warnings, and answers to questions.

mod gauges;
mod metrics;
pub mod notices;
pub mod query_coordinator;
pub mod query_service;
pub mod status;
mod traffic;

pub use query_coordinator::QueryCoordinator;

use anyhow::{Context, Result};
use inphase_core::plan::stages::PhysicalPlan;
use inphase_core::plan::{Fingerprint, Plan};
use inphase_core::query::Inquiry;
use inphase_core::task::{Activity, Counts, Report, SourceCounts};
use inphase_kafka::SchemaRegistry;
use metrics::Metrics;
use parking_lot::Mutex;
use query_service::QueryService;
use status::Status;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Each kind of problem is told of at once, and then summed up no more often than this.
const WARN_EVERY: Duration = Duration::from_secs(30);
/// Until then, a field may be absent merely because it is rare.
const RECORDS_BEFORE_ABSENCE: u64 = 1000;

/// Turns a driver's reports into metrics and warnings.
pub struct Observer {
    pub plan: Arc<Plan>,
    fingerprint: Fingerprint,
    pub group: String,
    metrics: Metrics,
    pub queries: QueryService,
    coordinator: QueryCoordinator,
    registry: Option<Arc<dyn SchemaRegistry>>,
    seen: Mutex<Seen>,
}

struct Seen {
    activity: Activity,
    physical: Option<Arc<PhysicalPlan>>,
    meter: traffic::Meter,
    /// The latest of each task that runs here.
    tasks: BTreeMap<usize, Counts>,
    /// The records of those that no longer do.
    earlier: Counts,
    /// By source and kind of problem: when it was last told of, and the counts then.
    warned: HashMap<(usize, &'static str), (Instant, SourceCounts)>,
    checked_fields: Vec<bool>,
}

impl Observer {
    pub fn new(
        plan: &Arc<Plan>,
        group: &str,
        coordinator: QueryCoordinator,
        registry: Option<Arc<dyn SchemaRegistry>>,
    ) -> Result<Arc<Self>> {
        let sources = &plan.topology.sources;
        let seen = Seen {
            activity: Activity::Connecting,
            physical: None,
            meter: traffic::Meter::new(&plan.topology),
            tasks: BTreeMap::new(),
            earlier: Counts { sources: sources.iter().map(SourceCounts::new).collect(), ..Counts::default() },
            warned: HashMap::new(),
            checked_fields: vec![false; sources.len()],
        };
        Ok(Arc::new(Self {
            plan: plan.clone(),
            fingerprint: plan.fingerprint(),
            group: group.into(),
            metrics: Metrics::new(&plan.topology, group)?,
            queries: QueryService::default(),
            coordinator,
            registry,
            seen: Mutex::new(seen),
        }))
    }

    pub fn metrics_text(&self) -> prometheus::Result<String> {
        let standing = metrics::registry_of(&self.group)?;
        let seen = self.seen.lock();
        gauges::register(
            &standing,
            &self.plan.topology,
            seen.physical.as_deref(),
            self.shown(seen.activity),
            &seen.tasks,
        )?;
        drop(seen);
        prometheus::TextEncoder::new().encode_to_string(&[standing.gather(), self.metrics.registry.gather()].concat())
    }

    pub fn status(&self) -> Status {
        let seen = self.seen.lock();
        Status::new(&self.plan.topology, &self.group, self.shown(seen.activity), &seen.tasks)
    }

    pub fn traffic(&self) -> Vec<crate::figure::Traffic> {
        self.seen.lock().meter.traffic()
    }

    pub fn physical(&self) -> Result<Arc<PhysicalPlan>> {
        let physical = self.seen.lock().physical.clone();
        physical.with_context(|| format!("this instance has not joined the group. {}", self.status().summary))
    }

    pub fn consult<T>(&self, ask: impl Fn(&Inquiry<'_>) -> Result<T>) -> Result<T> {
        let physical = self.physical()?;
        self.coordinator.consult(&self.queries, &physical, self.identity(&physical), ask)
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
        match report {
            Report::Activity(activity) => seen.activity = activity,
            Report::PhysicalPlan(physical) => seen.physical = Some(physical),
            Report::Views(task, views) => self.queries.store_views(task, views),
            Report::Started(task, restored, task_queries) => {
                self.queries.open(task, task_queries);
                seen.tasks.insert(task, Counts::default());
                self.metrics.started(restored);
            }
            Report::Counts(task, counts) => {
                if let Some(known) = seen.tasks.get_mut(&task) {
                    self.metrics.counts(topology, known, &counts);
                    seen.meter.count(known, &counts);
                    self.queries.store_views(task, Vec::new());
                    *known = *counts;
                    self.warn(seen);
                }
            }
            Report::Ended(task) => {
                self.queries.close(task);
                if let Some(counts) = &seen.tasks.remove(&task) {
                    seen.earlier.add_records_of(counts);
                }
                self.warn(seen);
            }
            Report::Committed(committed) => {
                self.metrics.committed(topology, &committed, inphase_kafka::clock::now());
                seen.meter.committed(&committed);
            }
            Report::Aborted => self.metrics.aborts.inc(),
            Report::CommitFailed => self.metrics.failures.inc(),
            Report::Rebalanced => self.metrics.rebalances.inc(),
        }
    }

    /// Of all tasks together. Once none runs, nothing is held back.
    fn warn(&self, Seen { tasks, earlier, warned, checked_fields, .. }: &mut Seen) {
        let mut counts = earlier.clone();
        let is_last = tasks.is_empty();
        for task in tasks.values() {
            counts.add_records_of(task);
        }
        let nothing = SourceCounts::default();
        for (id, (source, now)) in self.plan.topology.sources.iter().zip(&counts.sources).enumerate() {
            let place =
                |topic: &str, partition, offset| format!("offset {offset} of partition {partition} of `{topic}`");
            for (kind, whole) in notices::notices(source, &nothing, now, place) {
                let notice = match warned.get(&(id, kind)) {
                    None => Some(whole),
                    Some((at, _)) if at.elapsed() < WARN_EVERY && !is_last => None,
                    Some((_, before)) => {
                        notices::notices(source, before, now, place).into_iter().find(|n| n.0 == kind).map(|n| n.1)
                    }
                };
                if let Some(notice) = notice {
                    tracing::warn!("{notice}");
                    warned.insert((id, kind), (Instant::now(), now.clone()));
                }
            }
            if now.records + now.without_elements >= if is_last { 1 } else { RECORDS_BEFORE_ABSENCE }
                && !std::mem::replace(&mut checked_fields[id], true)
            {
                for notice in &notices::absent_fields(source, now) {
                    tracing::warn!("{notice}");
                }
            }
        }
    }
}
