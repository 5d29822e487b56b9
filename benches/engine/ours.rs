//! Our engine, given records as the decoder leaves them.

use crate::readings::{self, Measured, Readings};
use inphase_core::data::{Array, Batch, BatchSlice, Cell, Nanos, Offset, Phase};
use inphase_core::dataflow::{Engine, Event, Execution, OnArrival, Policy};
use inphase_core::lang::topology::Topology;
use inphase_core::plan::Plan;
use std::sync::Arc;
use std::time::Instant;

const BATCH_RECORDS: usize = 2048;

fn plan(layers: usize) -> Arc<Plan> {
    let text = crate::graph::topology(layers, |source| format!("topic = 's{source}'"), "alerts");
    Plan::new(Topology::load(&text).0.unwrap())
}

fn slices(phase: usize, rows: &[(String, [f64; 5])]) -> Vec<BatchSlice> {
    let slice = |source: usize, rows: &[(String, [f64; 5])]| {
        let mut batch = Batch::new(source, [Array::Number(Vec::new())], 0, rows.len());
        for (key, values) in rows {
            batch.times.push(Nanos::from_secs(phase as i64));
            batch.offsets.push(Offset(phase as i64));
            batch.deletes.push(false);
            batch.keys.push_str(key);
            batch.key_ends.push(batch.keys.len());
            f64::vec(&mut batch.fields[0]).push(values[source]);
        }
        BatchSlice { batch: Arc::new(batch), rows: 0..rows.len() }
    };
    rows.chunks(BATCH_RECORDS).flat_map(|rows| (0..5).map(|source| slice(source, rows))).collect()
}

/// Gives the number of sink records.
fn finish(engine: &mut Engine) -> usize {
    let mut written = 0;
    while engine.load().oldest.is_some() {
        engine.finish_oldest();
        while let Some(Event::Written(batches)) = engine.next_event() {
            written += batches.iter().map(|batch| batch.rows.len()).sum::<usize>();
        }
    }
    written
}

pub fn by_phases(readings: &Readings, layers: usize, policy: Policy, threads: usize) -> Measured {
    let input: Vec<_> = readings.phases.iter().enumerate().map(|(phase, rows)| slices(phase, rows)).collect();
    let mut engine = Engine::new(&plan(layers), Execution::new(policy, threads).unwrap(), Phase::MIN);
    engine.close(Phase(0), input[0].clone());
    let (first_alerts, began) = (finish(&mut engine), Instant::now());
    (1..).zip(&input[1..]).for_each(|(phase, slices)| engine.close(Phase(phase), slices.clone()));
    let alerts = first_alerts + finish(&mut engine);
    Measured { seconds: began.elapsed().as_secs_f64(), alerts }
}

/// On a few keys, since each reading sets off thousands of activations.
pub fn on_arrival_seconds() -> f64 {
    const KEYS: usize = 20;
    let phase = |phase: usize| slices(phase, &(0..KEYS).map(|key| readings::row(key, phase)).collect::<Vec<_>>());
    let mut graph = OnArrival::new(&plan(5));
    graph.run_phase(Phase(0), &phase(0)).unwrap();
    let (input, began) = (phase(1), Instant::now());
    graph.run_phase(Phase(1), &input).unwrap();
    began.elapsed().as_secs_f64() / KEYS as f64
}
