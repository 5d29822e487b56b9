//! Reads a running task's state as of an earlier phase, for `why --at`. It writes nothing, and takes no part in the group.

use super::machine::Port;
use super::state_log::StateLog;
use super::{CancelToken, Machine, ReadEffect, RunError};
use crate::dataflow::View;
use crate::task::Past;
use anyhow::anyhow;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

/// By stage.
type Views = Vec<Arc<View>>;

pub fn read_past(
    past: Past,
    group: String,
    stop: CancelToken,
    now: Instant,
) -> Machine<ReadEffect, Infallible, Result<Views, RunError>> {
    Machine::new(now, async move |port| views(&port, &past, &group, &stop).await)
}

async fn views(port: &Port<ReadEffect>, past: &Past, group: &str, stop: &CancelToken) -> Result<Views, RunError> {
    let log = StateLog::new(port, group, stop);
    // A stage that lagged behind the others may come to the phase only after the next snapshot.
    let ends = past.later_markers.iter().copied().map(Some).chain([None]);
    for last_marker in ends {
        let Some(stored) = log.stretch((past.number, past.layout), past.base, last_marker).await? else { break };
        let replay = log.replay(&past.physical, past.number, past.options.clone(), stored, Some(past.frontier)).await?;
        let (mut task, _) = replay.finish().map_err(anyhow::Error::from)?;
        if task.stands_at(past.frontier) {
            return Ok(task.last_views());
        }
    }
    Err(anyhow!("the stored state of task {} does not hold that phase just now", past.number).into())
}
