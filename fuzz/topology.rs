//! Any text is either refused with diagnostics, or is a topology that can be planned and given an engine.

#![no_main]

use inphase_core::dataflow::{Execution, Policy};
use inphase_core::lang::topology::Topology;
use inphase_core::plan::Plan;
use inphase_core::plan::stages::PhysicalPlan;
use inphase_core::task::{Task, TaskOptions};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(text) = str::from_utf8(bytes) else { return };
    let (topology, diagnostics) = Topology::load(text);
    diagnostics.render("fuzzed.toml", text, false);
    let Some(plan) = topology.map(Plan::new) else { return };
    for tasks in [1, 2] {
        let options = TaskOptions::without_checkpoints(Execution::new(Policy::default(), 1).unwrap(), None);
        Task::new(&PhysicalPlan::new(&plan, tasks), 0, 0, options);
    }
});
