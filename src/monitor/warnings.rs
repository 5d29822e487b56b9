//! Logs warnings of late and rejected records: the first of each kind at once, and then a sum now and then.

use super::notices::{self, place_in_topic};
use inphase_core::lang::topology::Topology;
use inphase_core::task::{Counts, SourceCounts};
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

const WARN_EVERY: Duration = Duration::from_secs(30);
/// Until then, a field may be absent merely because it is rare.
const RECORDS_BEFORE_ABSENCE: u64 = 1000;

pub struct Warner {
    /// The records of the tasks that no longer run here.
    earlier: Counts,
    /// By source and kind of problem: when it was last told of, and the counts then.
    warned: HashMap<(usize, &'static str), (Instant, SourceCounts)>,
    /// By source: whether it has been checked for fields that no record has.
    checked_fields: Vec<bool>,
}

impl Warner {
    pub fn new(topology: &Topology) -> Self {
        Self {
            earlier: Counts { sources: topology.sources.iter().map(SourceCounts::new).collect(), ..Counts::default() },
            warned: HashMap::new(),
            checked_fields: vec![false; topology.sources.len()],
        }
    }

    /// Keeps the counts of a task that has ended.
    pub fn keep(&mut self, counts: &Counts) {
        self.earlier.add_records_of(counts);
    }

    /// Warns of all tasks together. Once none runs, no warning is held back.
    pub fn warn(&mut self, topology: &Topology, tasks: &BTreeMap<usize, Counts>) {
        let Self { earlier, warned, checked_fields } = self;
        let mut counts = earlier.clone();
        let is_last = tasks.is_empty();
        for task in tasks.values() {
            counts.add_records_of(task);
        }
        let nothing = SourceCounts::default();
        for (id, (source, now)) in topology.sources.iter().zip(&counts.sources).enumerate() {
            for (kind, whole) in notices::notices(source, &nothing, now, place_in_topic) {
                let notice = match warned.get(&(id, kind)) {
                    None => Some(whole),
                    Some((at, _)) if at.elapsed() < WARN_EVERY && !is_last => None,
                    Some((_, before)) => notices::notices(source, before, now, place_in_topic)
                        .into_iter()
                        .find(|n| n.0 == kind)
                        .map(|n| n.1),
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
