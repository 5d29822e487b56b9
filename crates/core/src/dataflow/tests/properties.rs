//! For random graphs and inputs, nothing about how they are run changes a bit of the output.
//! `INPHASE_TEST_SEEDS` sets how many are tried.

use super::{naive, random};
use crate::data::Phase;
use crate::dataflow::graph::{Event, Graph};
use crate::dataflow::{Execution, Policy, Saving, SinkBatch};
use crate::lang::topology::Topology;
use crate::plan::Plan;
use crate::task::MarkerKind;
use crate::task::tests::{Driver, closed_phases, run};
use std::sync::Arc;

fn each_case(check: impl Fn(&Arc<Plan>, &random::Case, &[SinkBatch], &mut fastrand::Rng) -> Vec<SinkBatch>) {
    let seeds = std::env::var("INPHASE_TEST_SEEDS").map_or(100, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let case = random::case(seed);
        let plan = Plan::new(Topology::valid(&case.topology));
        let serial = run(&plan, &case.partitions);
        let other = check(&plan, &case, &serial, &mut fastrand::Rng::with_seed(seed));
        let rows = |batches: &[SinkBatch]| {
            let rows =
                batches.iter().flat_map(|batch| batch.rows.clone().into_vec().into_iter().map(move |row| (batch, row)));
            rows.map(|(batch, row)| (&plan.topology.sinks[batch.sink].name, batch.phase, row)).collect::<Vec<_>>()
        };
        let difference = rows(&serial).into_iter().zip(rows(&other)).find(|(serial, other)| serial != other);
        assert!(!serial.is_empty() && serial == other, "seed {seed}: {difference:?}\n{}", case.topology);
    }
}

#[test]
fn the_engine_agrees_with_the_naive_evaluator() {
    each_case(|plan, case, serial, _| {
        let is_exact = |sink: usize| !plan.topology.sinks[sink].name.starts_with("inexact");
        let mut batches = naive::evaluate(&plan.topology, &case.partitions, is_exact);
        batches.extend(serial.iter().filter(|batch| !is_exact(batch.sink)).cloned());
        batches.sort_by_key(|batch| (batch.phase, batch.sink));
        // How the records of an `each` sink are told apart is the engine's own choice.
        for (batch, of_engine) in batches.iter_mut().zip(serial) {
            let mut rows = batch.rows.clone().into_vec();
            rows.iter_mut().zip(of_engine.rows.read().iter()).for_each(|(row, own)| row.identity = own.identity);
            batch.rows = rows.into();
        }
        batches
    });
}

#[test]
fn any_scheduler_threads_and_interleaving_of_partitions() {
    for (policy, threads) in Policy::ALL.into_iter().flat_map(|policy| [(policy, 1), (policy, 4)]) {
        let execution = Execution { min_shared_rows: 0, ..Execution::new(policy, threads).unwrap() };
        each_case(|plan, case, _, random| {
            let mut driver = Driver::new(plan, &case.partitions, execution.clone());
            while driver.read(random.usize(..case.partitions.len()), random.usize(1..30)) {}
            driver.finish()
        });
    }
}

#[test]
fn any_order_in_which_jobs_end() {
    for policy in Policy::ALL {
        each_case(|plan, case, _, random| {
            let mut graph = Graph::new(plan, policy, Phase::MIN);
            let (phases, last) = closed_phases(plan, &case.partitions);
            for (phase, slices) in phases {
                graph.close(phase, slices);
                if random.u8(..5) == 0 {
                    graph.mark(random.bool().then_some(Saving::Whole));
                }
            }
            graph.close(last, Vec::new());
            let mut jobs = Vec::new();
            while graph.scheduler.oldest().is_some() {
                jobs.extend(std::iter::from_fn(|| graph.next()));
                graph.complete(jobs.swap_remove(random.usize(..jobs.len())).run(None));
            }
            graph
                .events
                .drain(..)
                .flat_map(|event| if let Event::Written(batches) = event { batches } else { Vec::new() })
                .collect()
        });
    }
}

#[test]
fn a_snapshot_and_a_restore_after_every_phase() {
    each_case(|plan, case, _, random| {
        let mut driver = Driver::new(plan, &case.partitions, Execution::new(Policy::default(), 1).unwrap());
        let mut restored_at = None;
        while driver.read(random.usize(..case.partitions.len()), 1) {
            let frontier = driver.task.counts().frontier;
            if std::mem::replace(&mut restored_at, frontier) != frontier {
                driver.commit(MarkerKind::Snapshot);
                assert_eq!(driver.crash().journal_entries, 0);
            }
        }
        driver.finish()
    });
}

#[test]
fn crashes_at_any_point_between_commits() {
    let execution = Execution { min_shared_rows: 0, ..Execution::new(Policy::default(), 2).unwrap() };
    each_case(|plan, case, _, random| {
        let mut driver = Driver::new(plan, &case.partitions, execution.clone());
        while driver.read(random.usize(..case.partitions.len()), random.usize(1..20)) {
            match random.u8(..12) {
                0..6 => _ = driver.commit(MarkerKind::Routine),
                6 => _ = driver.commit(MarkerKind::Snapshot),
                7 | 8 => _ = driver.crash(),
                _ => {}
            }
        }
        driver.finish()
    });
}
