//! Gives a stopped group another number of tasks.

use super::{Instance, Refusal, RunError, reconfigure};
use anyhow::anyhow;

pub fn no_state(group: &str) -> Refusal {
    Refusal(format!("the group `{group}` has no state; its first start takes --tasks"))
}

/// Fails unless the group has no members.
pub fn require_stopped(group: &str, members: usize) -> Result<(), RunError> {
    if members == 0 {
        return Ok(());
    }
    let plural = if members == 1 { "" } else { "s" };
    Err(anyhow!(
        "the group `{group}` is running, with {members} member{plural}; stop every instance first. One that was killed \
         counts until its session times out"
    )
    .into())
}

/// Returns the number of tasks that the group had.
pub(super) async fn rescale(instance: &Instance, tasks: usize) -> Result<usize, RunError> {
    let config = &instance.config;
    let log = instance.state_log();
    let mut tasks_at_first = None;
    loop {
        let layout = log.layout().await?.ok_or_else(|| no_state(&config.group))?;
        let is_done = layout.tasks == tasks && layout.plan == config.plan.fingerprint();
        // Once this very run has made the change, instances are welcome to start.
        if !is_done || tasks_at_first.is_none() {
            require_stopped(&config.group, instance.member_count().await?)?;
        }
        let tasks_at_first = *tasks_at_first.get_or_insert(layout.tasks);
        if is_done {
            return Ok(tasks_at_first);
        }
        if let Some(mut change) = reconfigure::examine(instance, &log, layout, tasks).await? {
            reconfigure::try_change(instance, &log, &mut change).await?;
        }
    }
}
