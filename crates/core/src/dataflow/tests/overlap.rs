//! Phases and markers really overlap: the graph's jobs are taken by hand, and one is held up.

use crate::checkpoint::Section;
use crate::data::{Phase, Value};
use crate::dataflow::graph::{Event, Graph, Job};
use crate::dataflow::{MAX_IN_FLIGHT, Policy};
use crate::plan::Plan;
use crate::task::tests::{closed_phases, plan};
use serde_json::json;
use std::sync::Arc;

/// A diamond: `slow` and `fast` both read `top`, and meet in `join`.
fn diamond() -> Arc<Plan> {
    plan(
        r#"
        top = "s.x + 1"
        slow = "moving_max(top * 10, 1h)"
        fast = "moving_max(top, 1h)"
        join = "slow - fast"
        [sinks.out]
        topic = "out"
        fields = ["join", "top"]
        "#,
    )
}

struct Bench {
    plan: Arc<Plan>,
    graph: Graph,
    /// Each job that has run: its node, if it is a named one, and its phase or `None` for a marker.
    ran: Vec<(String, Option<i64>)>,
}

impl Bench {
    /// `x` is the phase's number. A marker that saves state follows the phase `marked`.
    fn new(policy: Policy, phases: i64, marked: Option<i64>) -> Self {
        let plan = diamond();
        let mut graph = Graph::new(&plan, policy, Phase::MIN);
        for (phase, slices) in
            closed_phases(&plan, &[(0..phases).map(|t| json!({"t": t, "id": "a", "x": t})).collect()]).0
        {
            graph.close(phase, slices);
            if marked == Some(phase.0) {
                graph.mark(Some(crate::dataflow::Saving::Whole));
            }
        }
        Self { plan, graph, ran: Vec::new() }
    }

    /// Runs all that can run, except the first job for which `holds` is true, which it returns.
    fn run(&mut self, holds: impl Fn(&str, Option<i64>) -> bool) -> Option<Job> {
        let mut held = None;
        while let Some(job) = self.graph.next() {
            let column = self.plan.vertices[job.ticket.vertex][0];
            let node = self.plan.node_columns.iter().position(|columns| columns.seen == column);
            let name = node.map_or(String::new(), |node| self.plan.topology.nodes[node].name.clone());
            let phase = job.ticket.moment.marker.is_none().then_some(job.ticket.moment.phase);
            if held.is_none() && holds(&name, phase.map(|phase| phase.0)) {
                held = Some(job);
            } else {
                self.ran.push((name, phase.map(|phase| phase.0)));
                self.graph.complete(job.run(None));
            }
        }
        held
    }

    fn release(&mut self, job: Job) {
        self.graph.complete(job.run(None));
        self.run(|_, _| false);
    }

    fn phases_of(&self, node: &str) -> Vec<Option<i64>> {
        self.ran.iter().filter(|(name, _)| name == node).map(|(_, phase)| *phase).collect()
    }

    /// Each phase's `join` and `top`, and each marker's state.
    fn events(&mut self) -> Vec<Result<Vec<Value>, Vec<Section>>> {
        let show = |event| match event {
            Event::Written(batches) => Ok(batches[0].rows.read()[0].fields.clone()),
            Event::Marker(saved) => Err(saved.sections),
            Event::Exported(_) | Event::View(_) => unreachable!(),
        };
        self.graph.events.drain(..).map(show).collect()
    }
}

fn expected(phase: i64) -> Result<Vec<Value>, Vec<Section>> {
    Ok([9 * (phase + 1), phase + 1].map(|x| Value::Number(x as f64)).into())
}

#[test]
fn later_phases_run_upstream_of_a_vertex_that_is_held_up() {
    let mut bench = Bench::new(Policy::MThreshold, 20, None);
    let held = bench.run(|name, _| name == "slow").unwrap();
    let window: Vec<_> = (0..MAX_IN_FLIGHT as i64).map(Some).collect();
    assert_eq!((bench.phases_of("top"), bench.phases_of("fast")), (window.clone(), window));
    assert!(bench.phases_of("join").is_empty() && bench.graph.events.is_empty());

    // Each phase is still joined with `fast` and `top` as they were then.
    bench.release(held);
    assert_eq!(bench.events(), (0..20).map(expected).collect::<Vec<_>>());
    assert_eq!(bench.graph.scheduler.counts.null_messages, 0);
}

#[test]
fn under_layers_they_wait() {
    let mut bench = Bench::new(Policy::Layer, 20, None);
    bench.run(|name, _| name == "slow").unwrap();
    assert_eq!(bench.phases_of("top"), [Some(0)]);
}

#[test]
fn phases_flow_behind_a_marker_that_is_not_yet_aligned() {
    let mut bench = Bench::new(Policy::MThreshold, 6, Some(1));
    let held = bench.run(|name, phase| name == "slow" && phase.is_none()).unwrap();
    // The marker has come to `join` on one of its two inputs.
    assert_eq!(bench.phases_of("fast"), [Some(0), Some(1), None, Some(2), Some(3), Some(4), Some(5)]);
    assert_eq!(bench.phases_of("join"), [Some(0), Some(1)]);
    assert_eq!(bench.events(), [expected(0), expected(1)]);

    // What it saves is what it would have saved had nothing followed it.
    let mut alone = Bench::new(Policy::MThreshold, 2, Some(1));
    alone.run(|_, _| false);
    let saved = alone.events().pop().unwrap();
    assert!(saved.as_ref().is_err_and(|sections| sections.len() > 3));
    bench.release(held);
    assert_eq!(bench.events(), [saved].into_iter().chain((2..6).map(expected)).collect::<Vec<_>>());
}
