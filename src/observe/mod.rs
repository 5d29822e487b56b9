//! What an operator sees: metrics, health, and warnings.

pub mod http;
mod metrics;
pub mod notices;

use crate::plan::Plan;
use crate::task::{Activity, Counts, Report, SourceCounts};
use metrics::Metrics;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Each kind of trouble is told of at once, and then summed up no more often than this.
const WARN_EVERY: Duration = Duration::from_secs(30);
/// Until then, a field may be absent merely because it is rare.
const RECORDS_BEFORE_ABSENCE: u64 = 1000;

/// Turns a driver's reports into metrics and warnings.
pub struct Observer {
    plan: Arc<Plan>,
    metrics: Metrics,
    seen: Mutex<Seen>,
}

struct Seen {
    activity: Activity,
    /// The latest of each task that runs here.
    tasks: HashMap<usize, Counts>,
    /// The records of those that no longer do.
    earlier: Counts,
    /// By source and kind of trouble: when it was last told of, and the counts then.
    warned: HashMap<(usize, &'static str), (Instant, SourceCounts)>,
    checked_fields: Vec<bool>,
}

impl Observer {
    pub fn new(plan: &Arc<Plan>) -> anyhow::Result<Arc<Self>> {
        let sources = &plan.topology.sources;
        let seen = Seen {
            activity: Activity::Connecting,
            tasks: HashMap::new(),
            earlier: Counts { sources: sources.iter().map(SourceCounts::new).collect(), ..Counts::default() },
            warned: HashMap::new(),
            checked_fields: vec![false; sources.len()],
        };
        let observer = Self { plan: plan.clone(), metrics: Metrics::new(&plan.topology)?, seen: Mutex::new(seen) };
        observer.metrics.activity(Activity::Connecting);
        Ok(Arc::new(observer))
    }

    pub fn activity(&self) -> Activity {
        self.seen.lock().activity
    }

    /// Since the process started: records read, messages sent, and messages suppressed.
    pub fn totals(&self) -> [u64; 3] {
        self.metrics.totals()
    }

    pub fn report(&self, report: Report) {
        let (seen, topology) = (&mut *self.seen.lock(), &self.plan.topology);
        match report {
            Report::Activity(activity) => seen.activity = activity,
            Report::Started(task, restored) => {
                seen.tasks.insert(task, Counts::default());
                self.metrics.started(restored);
            }
            Report::Counts(task, counts) => {
                if let Some(known) = seen.tasks.get_mut(&task) {
                    self.metrics.counts(topology, known, &counts);
                    *known = counts;
                    self.warn(seen);
                }
            }
            Report::Ended(task) => {
                seen.tasks.remove(&task).iter().for_each(|counts| seen.earlier.add_records_of(counts));
                self.warn(seen);
            }
            Report::Committed { written, state_bytes, exchange_bytes, snapshots, took } => {
                self.metrics.committed(topology, &written, [state_bytes, exchange_bytes, snapshots], took);
            }
            Report::Aborted => self.metrics.aborted(),
        }
        self.metrics.activity(seen.activity);
        self.metrics.gauges(topology, &seen.tasks.values().collect::<Vec<_>>());
    }

    /// Of all tasks together. Once none runs, nothing is held back.
    fn warn(&self, Seen { tasks, earlier, warned, checked_fields, .. }: &mut Seen) {
        let (mut counts, is_last) = (earlier.clone(), tasks.is_empty());
        tasks.values().for_each(|task| counts.add_records_of(task));
        let nothing = SourceCounts::default();
        for (id, (source, now)) in self.plan.topology.sources.iter().zip(&counts.sources).enumerate() {
            let place = |partition, offset| format!("offset {offset} of partition {partition} of `{}`", source.topic);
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
            if now.records >= if is_last { 1 } else { RECORDS_BEFORE_ABSENCE }
                && !std::mem::replace(&mut checked_fields[id], true)
            {
                notices::absent_fields(source, now).iter().for_each(|notice| tracing::warn!("{notice}"));
            }
        }
    }
}
