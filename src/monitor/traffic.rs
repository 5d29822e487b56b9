//! What each figure of the drawing has sent and saved of late.

use crate::figure::Traffic;
use inphase_core::dataflow::Occasion;
use inphase_core::lang::topology::Topology;
use inphase_core::task::{Committed, Counts, NodeCounts};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(10);
const SAMPLE_EVERY: Duration = Duration::from_secs(1);

pub struct Meter {
    /// By figure: values that it had, and those that it sent.
    totals: Vec<(u64, u64)>,
    samples: VecDeque<(Instant, Vec<(u64, u64)>)>,
    first_sink: usize,
}

impl Meter {
    pub fn new(topology: &Topology) -> Self {
        let first_sink = topology.sources.len() + topology.nodes.len();
        let totals = vec![(0, 0); first_sink + topology.sinks.len()];
        Self { samples: [(Instant::now(), totals.clone())].into(), totals, first_sink }
    }

    /// `before` may be empty, for a task that has just started.
    pub fn count(&mut self, before: &Counts, now: &Counts) {
        let earlier =
            before.fields.iter().chain(&before.nodes).copied().chain(std::iter::repeat(NodeCounts::default()));
        for ((had, sent), (now, before)) in self.totals.iter_mut().zip(now.fields.iter().chain(&now.nodes).zip(earlier))
        {
            *had = *had + now.activations - before.activations;
            *sent = *sent + now.changes - before.changes;
        }
        if self.samples.back().is_none_or(|(at, _)| at.elapsed() >= SAMPLE_EVERY) {
            self.samples.push_back((Instant::now(), self.totals.clone()));
            while self.samples.pop_front_if(|(at, _)| at.elapsed() > WINDOW).is_some() {}
        }
    }

    pub fn committed(&mut self, committed: &Committed) {
        for &(sink, _, records) in committed.written.iter().filter(|(_, occasion, _)| *occasion != Occasion::Withdrawal)
        {
            self.totals[self.first_sink + sink].1 += records as u64;
        }
    }

    pub fn traffic(&self) -> Vec<Traffic> {
        let Some((at, earlier)) = self.samples.front() else { return Vec::new() };
        let traffic = |(now, before): (&(u64, u64), &(u64, u64))| {
            let had = (now.0 - before.0) as f64;
            let sent = (now.1 - before.1) as f64;
            Traffic {
                changes_a_second: sent / at.elapsed().as_secs_f64(),
                suppressed: (had > 0.0).then(|| (1.0 - sent / had).max(0.0)),
                is_firing: false,
            }
        };
        self.totals.iter().zip(earlier).map(traffic).collect()
    }
}
