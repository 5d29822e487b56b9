//! What an operator sees: metrics, health, and warnings.

pub mod http;
mod metrics;
pub mod notices;

use crate::plan::Plan;
use crate::task::{Counts, Report, SourceCounts, Stage};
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
    stage: Stage,
    counts: Counts,
    /// By source and kind of trouble: when it was last told of, and the counts then.
    warned: HashMap<(usize, &'static str), (Instant, SourceCounts)>,
    checked_fields: Vec<bool>,
}

impl Observer {
    pub fn new(plan: &Arc<Plan>) -> anyhow::Result<Arc<Self>> {
        let checked_fields = vec![false; plan.topology.sources.len()];
        let seen = Seen { stage: Stage::Connecting, counts: Counts::default(), warned: HashMap::new(), checked_fields };
        let observer = Self { plan: plan.clone(), metrics: Metrics::new(&plan.topology)?, seen: Mutex::new(seen) };
        observer.metrics.stage(Stage::Connecting);
        Ok(Arc::new(observer))
    }

    pub fn stage(&self) -> Stage {
        self.seen.lock().stage
    }

    /// Since the process started: records read, messages sent, and messages suppressed.
    pub fn totals(&self) -> [u64; 3] {
        self.metrics.totals()
    }

    pub fn report(&self, report: Report) {
        let (seen, topology) = (&mut *self.seen.lock(), &self.plan.topology);
        match report {
            Report::Stage(stage) => seen.stage = stage,
            Report::Started(restored) => {
                self.warn(seen, true);
                (seen.stage, seen.counts, seen.warned) = (Stage::Running, Counts::default(), HashMap::new());
                self.metrics.started(restored);
            }
            Report::Counts(counts) => {
                self.metrics.counts(topology, &seen.counts, &counts);
                seen.counts = counts;
                self.warn(seen, false);
            }
            Report::Committed { written, state_bytes, ends_snapshot, took } => {
                seen.stage = Stage::Running;
                self.metrics.committed(topology, &written, state_bytes, ends_snapshot, took);
            }
            Report::Aborted => self.metrics.aborted(),
        }
        self.metrics.stage(seen.stage);
    }

    /// Gives the warnings that were being held back.
    pub fn finish(&self) {
        self.warn(&mut self.seen.lock(), true);
    }

    fn warn(&self, Seen { counts, warned, checked_fields, .. }: &mut Seen, is_last: bool) {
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
            if (is_last || now.records >= RECORDS_BEFORE_ABSENCE) && !std::mem::replace(&mut checked_fields[id], true) {
                notices::absent_fields(source, now).iter().for_each(|notice| tracing::warn!("{notice}"));
            }
        }
    }
}
