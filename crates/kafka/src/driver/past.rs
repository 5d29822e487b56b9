//! Carries out a look at an earlier phase of a running task.

use super::drive;
use crate::context::Context;
use crate::fetch::LogReader;
use crate::settings::Settings;
use anyhow::{Result, anyhow};
use inphase_core::dataflow::View;
use inphase_core::instance::{self, CancelToken, RunError};
use inphase_core::task::Past;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Gives the views by stage. It has connections of its own, and gives up after `timeout`.
pub fn read_past(settings: &Settings, past: Past, timeout: Duration) -> Result<Vec<Arc<View>>> {
    let stop = &CancelToken::default();
    let plan = past.physical.plan.clone();
    let (still_reading, end_of_reading) = crossbeam_channel::bounded::<()>(0);
    let views = std::thread::scope(|scope| {
        let _still_reading = still_reading;
        std::thread::Builder::new().spawn_scoped(scope, move || {
            _ = end_of_reading.recv_timeout(timeout);
            stop.cancel();
        })?;
        let context = Context::on_premade_topics(settings, &plan, stop)?;
        let mut log_reader = LogReader::new(&context, stop.clone());
        let machine = instance::read_past(past, settings.group.clone(), stop.clone(), Instant::now());
        drive(machine, |effect| log_reader.carry_out(effect))
    });
    views.map_err(|error| match error {
        RunError::Stopped => anyhow!("the state of that phase could not be read within {} s", timeout.as_secs()),
        RunError::Failed(error) => error,
    })
}
