//! A stage that runs phases again, beside a copy of itself that has the input which they had before.
//!
//! The copy gives what the sinks were told. To compute that again costs time, but to keep it would cost memory always.

use super::difference::Difference;
use crate::data::Phase;
use crate::dataflow::{Engine, Event, SinkBatch};
use crate::plan::Plan;
use crate::task::stage_run::StageRun;
use crate::time::Timeline;
use std::sync::Arc;

pub struct Rerun {
    /// The stage's frontier when it went back.
    pub end: Phase,
    /// Unless the stage has no sink, or has not gone back at all.
    comparison: Option<Comparison>,
}

struct Comparison {
    old: StageRun,
    timeline: Timeline,
    difference: Difference,
}

impl Rerun {
    pub fn alone(end: Phase) -> Self {
        Self { end, comparison: None }
    }

    /// `old` is at the same phase as the stage, and `timeline` is the one that it ran by.
    pub fn beside(mut old: StageRun, plan: &Arc<Plan>, timeline: Timeline, end: Phase) -> Self {
        old.closed_to = end;
        Self { end, comparison: Some(Comparison { old, timeline, difference: Difference::new(plan) }) }
    }

    /// Takes what the stage writes in one phase.
    pub fn take(&mut self, new: Vec<SinkBatch>) {
        if let Some((comparison, phase)) = self.comparison.as_mut().zip(new.first().map(|batch| batch.phase)) {
            comparison.compare_before(phase + 1, new);
        }
    }

    /// `new` is the stage's engine, which has run up to the end.
    pub fn finish(self, new: &Engine) -> Option<Difference> {
        let mut comparison = self.comparison?;
        comparison.compare_before(self.end, Vec::new());
        comparison.difference.put_present_right(&comparison.old.engine, new, self.end - 1);
        Some(comparison.difference)
    }
}

impl Comparison {
    /// `new` is all that the stage has written in the phases before `target` which have not been compared.
    fn compare_before(&mut self, target: Phase, mut new: Vec<SinkBatch>) {
        self.old.catch_up(target, &self.timeline, |event| {
            if let Event::Written(old) = event {
                let is_same_phase = old.first().map(|batch| batch.phase) == new.first().map(|batch| batch.phase);
                self.difference.compare(old, if is_same_phase { std::mem::take(&mut new) } else { Vec::new() });
            }
        });
        self.difference.compare(Vec::new(), new);
    }
}
