//! Decides which vertex may run which phase. It is a plain state machine; threads live outside it.
//!
//! The promise: a vertex runs its phases in order, and runs one only when every predecessor has done all that
//! it ever will in that phase and those before. With Δ-dataflow a vertex cannot learn this from its inputs,
//! since "nothing changed" and "not yet" look alike. The three policies are three ways to know.

#[cfg(test)]
mod tests;

use crate::data::Phase;
use crate::plan::{Shape, VertexId};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// `B`: only this many of the oldest unfinished phases may run.
pub const MAX_IN_FLIGHT: usize = 8;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Policy {
    /// With the first `x` vertices done with a phase, the first `m(x)` may run it.
    #[default]
    MThreshold,
    /// One phase at a time, with a barrier after each layer.
    Layer,
    /// Every vertex tells every successor about every phase, if only that there is nothing new.
    NullMessage,
}

impl Policy {
    pub const ALL: [Policy; 3] = [Policy::MThreshold, Policy::Layer, Policy::NullMessage];

    pub fn name(self) -> &'static str {
        match self {
            Policy::MThreshold => "m-threshold",
            Policy::Layer => "layer",
            Policy::NullMessage => "null-message",
        }
    }
}

/// A phase, or one of the markers between it and the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub phase: Phase,
    pub marker: Option<u64>,
}

#[derive(Debug, Clone, Copy)]
pub struct Ticket {
    pub vertex: VertexId,
    pub moment: Moment,
    /// The vertex has only null messages to pass on.
    pub is_null: bool,
    /// This many of the first vertices are done with every earlier moment.
    pub done_before: usize,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct SchedulerCounts {
    pub phases: u64,
    pub null_messages: u64,
    /// The most phases that had begun and were not yet finished.
    pub max_in_flight: usize,
}

#[derive(Default)]
struct Pending {
    /// The vertices with work waiting or running, and whether it is more than null messages.
    work: BTreeMap<VertexId, bool>,
    /// Under null messages: how many predecessors each vertex has yet to hear from.
    unheard: Vec<usize>,
    has_begun: bool,
}

#[derive(Default)]
struct VertexState {
    is_running: bool,
    work: BTreeSet<Moment>,
    /// Its timer, while that lies in a phase that is not closed.
    wake: Option<Phase>,
}

pub struct Scheduler {
    shape: Arc<Shape>,
    policy: Policy,
    pending: BTreeMap<Moment, Pending>,
    vertices: Vec<VertexState>,
    timers: BTreeSet<(Phase, VertexId)>,
    pub closed_through: Phase,
    pub in_flight: usize,
    pub counts: SchedulerCounts,
}

impl Scheduler {
    pub fn new(shape: Arc<Shape>, policy: Policy) -> Self {
        Self {
            vertices: (0..shape.len()).map(|_| VertexState::default()).collect(),
            shape,
            policy,
            pending: BTreeMap::new(),
            timers: BTreeSet::new(),
            closed_through: Phase::MIN,
            in_flight: 0,
            counts: SchedulerCounts::default(),
        }
    }

    pub fn oldest(&self) -> Option<Moment> {
        self.pending.first_key_value().map(|(&moment, _)| moment)
    }

    pub fn next_timer(&self) -> Option<Phase> {
        self.timers.first().map(|&(phase, _)| phase)
    }

    /// Closes all phases up to this one, which has input for the given vertices.
    pub fn close(&mut self, phase: Phase, with_input: &[VertexId]) {
        self.closed_through = phase;
        for &vertex in with_input {
            self.add_work(vertex, Moment { phase, marker: None });
        }
        while let Some(&(due, vertex)) = self.timers.first().filter(|&&(due, _)| due <= phase) {
            self.set_wake(vertex, Some(due));
        }
    }

    /// Closes the phases before this one, and puts off the timers in them until it. Nothing may be pending.
    pub fn skip_to(&mut self, phase: Phase) {
        while let Some(&(_, vertex)) = self.timers.first().filter(|&&(due, _)| due < phase) {
            self.set_wake(vertex, Some(phase));
        }
        self.closed_through = phase - 1;
    }

    /// Sends a marker through every vertex, after the closed phases. Their numbers must rise.
    pub fn mark(&mut self, marker: u64) {
        let moment = Moment { phase: self.closed_through, marker: Some(marker) };
        for vertex in 0..self.shape.len() {
            self.add_work(vertex, moment);
        }
    }

    pub fn set_wake(&mut self, vertex: VertexId, wake: Option<Phase>) {
        if let Some(old) = self.vertices[vertex].wake.take() {
            self.timers.remove(&(old, vertex));
        }
        match wake {
            Some(phase) if phase <= self.closed_through => self.add_work(vertex, Moment { phase, marker: None }),
            Some(phase) => {
                self.vertices[vertex].wake = wake;
                self.timers.insert((phase, vertex));
            }
            None => {}
        }
    }

    fn add_work(&mut self, vertex: VertexId, moment: Moment) {
        let pending = self.pending.entry(moment).or_insert_with(|| match self.policy {
            Policy::NullMessage => {
                for state in &mut self.vertices {
                    state.work.insert(moment);
                }
                let work = (0..self.shape.len()).map(|vertex| (vertex, false)).collect();
                Pending { work, unheard: self.shape.predecessor_counts.clone(), has_begun: false }
            }
            _ => Pending::default(),
        });
        if pending.work.insert(vertex, true).is_none() {
            self.vertices[vertex].work.insert(moment);
        }
    }

    /// Some work that may start now, from the oldest moment that has any.
    pub fn next(&mut self) -> Option<Ticket> {
        let window = if self.policy == Policy::Layer { 1 } else { MAX_IN_FLIGHT };
        let mut done_before = self.shape.len();
        for (&moment, pending) in self.pending.iter_mut().filter(|(_, pending)| !pending.work.is_empty()).take(window) {
            let (&lowest, _) = pending.work.first_key_value()?;
            let x = done_before.min(lowest);
            let threshold = match self.policy {
                Policy::MThreshold => self.shape.m[x],
                Policy::Layer => self.shape.layers.partition_point(|&layer| layer <= self.shape.layers[x]),
                Policy::NullMessage => self.shape.len(),
            };
            let may_run = |vertex: VertexId| {
                let state = &self.vertices[vertex];
                !state.is_running
                    && state.work.first() == Some(&moment)
                    && pending.unheard.get(vertex).is_none_or(|&n| n == 0)
            };
            if let Some((&vertex, &is_real)) = pending.work.range(..threshold).find(|(vertex, _)| may_run(**vertex)) {
                self.vertices[vertex].is_running = true;
                if moment.marker.is_none() && !std::mem::replace(&mut pending.has_begun, true) {
                    self.in_flight += 1;
                    self.counts.max_in_flight = self.counts.max_in_flight.max(self.in_flight);
                }
                return Some(Ticket { vertex, moment, is_null: !is_real, done_before });
            }
            done_before = x;
        }
        None
    }

    /// Publishes, in one step, whom the vertex sent a message (each once), its next timer, and that it is done.
    pub fn complete(&mut self, ticket: Ticket, receivers: &[VertexId], wake: Option<Phase>) {
        let Ticket { vertex, moment, .. } = ticket;
        for &receiver in receivers {
            self.add_work(receiver, moment);
        }
        self.vertices[vertex].is_running = false;
        self.vertices[vertex].work.remove(&moment);
        let pending = self.pending.get_mut(&moment).expect("a moment with running work is pending");
        pending.work.remove(&vertex);
        if self.policy == Policy::NullMessage {
            let successors = &self.shape.successors[vertex];
            for &successor in successors {
                pending.unheard[successor] -= 1;
            }
            self.counts.null_messages +=
                (successors.len() - receivers.len()) as u64 * u64::from(moment.marker.is_none());
        }
        if pending.work.is_empty() && std::mem::take(&mut pending.has_begun) {
            self.in_flight -= 1;
        }
        self.set_wake(vertex, wake);
    }

    /// The oldest moment, once it has left the graph. Nothing will run it, or any earlier one, again.
    pub fn retire(&mut self) -> Option<Moment> {
        let (moment, _) = self.pending.first_entry().filter(|oldest| oldest.get().work.is_empty())?.remove_entry();
        self.counts.phases += u64::from(moment.marker.is_none());
        Some(moment)
    }
}
