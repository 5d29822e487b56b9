//! Divides a batch among the tasks that own its keys.

use crate::data::{BatchSlice, Phase, PhasedBatch};
use crate::plan::stages::Route;
use std::ops::Range;
use std::sync::Arc;

/// By task: the slices, which are of one batch, with only the rows that the route takes there.
pub fn share_out(slices: &[(Phase, BatchSlice)], route: &Route, tasks: usize) -> Vec<PhasedBatch> {
    let Some((_, BatchSlice { batch, .. })) = slices.first().filter(|_| *route != Route::Everywhere) else {
        return vec![slices.to_vec(); tasks];
    };
    let mut picked = vec![Vec::new(); tasks];
    let mut runs = vec![Vec::<(Phase, Range<usize>)>::new(); tasks];
    for (phase, row) in slices.iter().flat_map(|(phase, slice)| slice.rows.clone().map(|row| (*phase, row))) {
        let task = route.tasks(batch.key(row), tasks).start;
        match runs[task].last_mut() {
            Some((last, rows)) if *last == phase => rows.end += 1,
            _ => runs[task].push((phase, picked[task].len()..picked[task].len() + 1)),
        }
        picked[task].push(row);
    }
    let file = |(rows, runs): (Vec<usize>, Vec<(Phase, Range<usize>)>)| {
        let batch = Arc::new(batch.select(&rows));
        runs.into_iter().map(|(phase, rows)| (phase, BatchSlice { batch: batch.clone(), rows })).collect()
    };
    picked.into_iter().zip(runs).map(file).collect()
}
