//! Runs the core's machines on threads, and hands their effects to the clients.
//!
//! | thread | runs | file |
//! | --- | --- | --- |
//! | the caller's | the instance's machine, and the group's member | `instance.rs` |
//! | `task-N` | one task's restore and loop | `task.rs` |
//! | `commit` | the transactions | `transactions/thread.rs` |
//! | `migration`, `standby`, `trim` | one job each | `instance.rs` |

mod dry_run;
mod instance;
mod past;
mod task;
mod warming;
mod warnings;

pub use dry_run::dry_run;
pub use instance::{Inbox, run_machine};
pub use past::read_past;
pub use warming::drain;

use crate::context::Context;
use crate::settings::Settings;
use anyhow::Result;
use inphase_core::instance::{CancelToken, Machine, RunError, Step};
use inphase_core::plan::Plan;
use inphase_core::task::Report;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

/// Runs until `stop` is cancelled or a drain is complete, then checkpoints and leaves the group.
pub fn run(settings: &Settings, plan: &Arc<Plan>, stop: &CancelToken, report: &dyn Fn(Report)) -> Result<()> {
    stop_is_success(serve(&Context::new(settings, plan, stop)?, report))
}

/// As `run`, on a broker that cannot create, describe or trim topics. All that it will use must exist.
pub fn run_on_premade_topics(
    settings: &Settings,
    plan: &Arc<Plan>,
    stop: &CancelToken,
    report: &dyn Fn(Report),
) -> Result<()> {
    stop_is_success(serve(&Context::on_premade_topics(settings, plan, stop)?, report))
}

fn serve(context: &Context<'_>, report: &dyn Fn(Report)) -> Result<(), RunError> {
    let config = context.config_for_reading()?;
    let state_id = context.topics.claim(context)?;
    run_machine(context, state_id, inphase_core::instance::serve(config, context.stop.clone(), Instant::now()), report)
}

fn stop_is_success(result: Result<(), RunError>) -> Result<()> {
    match result {
        Ok(()) | Err(RunError::Stopped) => Ok(()),
        Err(RunError::Failed(error)) => Err(error),
    }
}

/// Runs a machine that takes no events to its end, on this thread.
pub fn drive<Effect: 'static, T>(mut machine: Machine<Effect, Infallible, T>, mut carry_out: impl FnMut(Effect)) -> T {
    loop {
        match machine.poll(Instant::now()) {
            Step::Effect(effect) => carry_out(effect),
            Step::Sleep(time) => std::thread::sleep(time),
            Step::Done(result) => return result,
        }
    }
}
