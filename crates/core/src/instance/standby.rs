//! A member that has no task.

use super::lifecycle::Deployment;
use super::membership::Member;
use super::warm_copy::{CopyHandle, FollowJob};
use super::{AdminEffect, Effect, Instance, POLL_EVERY, RunError};
use crate::task::Activity;
use std::time::Duration;

const LOOK_FOR_TOPIC_EVERY: Duration = Duration::from_secs(5);
const SHUT_OUT_BACK_OFF: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum MemberState {
    Joining,
    Standby,
    /// Under the consumer protocol, a member that is fenced as its broker comes back can stay unsettled.
    Forgotten,
}

/// `lasted` is how long `is_settled` has been as it is.
fn member_state(is_settled: bool, lasted: Duration, tasks: usize, has_had_tasks: bool) -> MemberState {
    // A member that joins is first told that it has nothing, while the others give up its share.
    let grace = Duration::from_secs(if tasks > 1 { 6 } else { 0 });
    // A first join may have to wait until a dead member's session has timed out.
    let timeout = Duration::from_secs(if has_had_tasks { 15 } else { 60 });
    match is_settled {
        true if lasted >= grace => MemberState::Standby,
        false if lasted >= timeout => MemberState::Forgotten,
        _ => MemberState::Joining,
    }
}

pub(super) enum Wait {
    /// With the copy of the only task, if it has kept one.
    HasTasks(Option<CopyHandle>),
    /// This member would never be given a task, so a new one must join.
    MustRejoin,
}

pub(super) async fn wait_for_tasks(
    instance: &Instance,
    deployment: &Deployment,
    member: &mut Member<'_>,
    has_had_tasks: bool,
) -> Result<Wait, RunError> {
    let port = &instance.port;
    let group = &instance.config.group;
    let tasks = deployment.layout.tasks;
    let mut reported = None;
    let mut copy = None;
    let mut was_settled = false;
    let mut changed_at = port.now();
    let mut looked_at = port.now();
    loop {
        member.poll().await?;
        if member.is_shut_out {
            instance.report_activity(Activity::Joining);
            instance.sleep(SHUT_OUT_BACK_OFF).await?;
            return Ok(Wait::MustRejoin);
        }
        if !deployment.tasks_of(member).is_empty() {
            return Ok(Wait::HasTasks(copy));
        }
        if member.is_settled != was_settled {
            was_settled = member.is_settled;
            changed_at = port.now();
        }
        let lasted = port.since(changed_at);
        let state = member_state(member.is_settled, lasted, tasks, has_had_tasks);
        let activity = if state == MemberState::Standby { Activity::Standby } else { Activity::Joining };
        if reported.replace(activity) != Some(activity) {
            instance.report_activity(activity);
            if activity == Activity::Standby {
                tracing::info!(
                    "standing by: other instances have every task of `{group}` (it has {tasks}), and this one takes over \
                     when one stops. To give it a share, stop the group and raise that number with `inphase rescale --tasks`"
                );
            }
        }
        if let Some(limit) = instance.config.execution.reached_memory_limit() {
            let mebibytes = limit >> 20;
            let why = format!("memory is nearly at its limit of {mebibytes} MiB (--max-memory, or the cgroup's)");
            return Err(anyhow::anyhow!("{why}, so this standby could take no task. Allow it more").into());
        }
        // With several tasks, it cannot know which it will be given.
        if state == MemberState::Standby && tasks == 1 && copy.is_none() {
            let Deployment { layout, physical, .. } = deployment;
            let (job, handle) = FollowJob::new(*layout, physical.clone(), instance.config.clone(), instance.random());
            port.emit(Effect::Follow(job));
            copy = Some(handle);
        }
        if port.since(looked_at) >= LOOK_FOR_TOPIC_EVERY {
            match port.ask(|reply| AdminEffect::TopicExists(deployment.task_topic.clone(), reply)).await {
                // The group has gone on to another layout.
                Some(false) => return Ok(Wait::MustRejoin),
                Some(true) if state == MemberState::Forgotten => {
                    tracing::warn!("the coordinator of `{group}` has named no share for {lasted:.0?}; joining anew");
                    return Ok(Wait::MustRejoin);
                }
                _ => looked_at = port.now(),
            }
        }
        instance.sleep(POLL_EVERY).await?;
    }
}

#[cfg(test)]
mod tests {
    use super::MemberState::{Forgotten, Joining, Standby};
    use super::*;

    #[test]
    fn a_standby_stays_put_and_a_member_that_hears_nothing_starts_again() {
        let after = |is_settled, has_had_tasks| {
            [1, 20, 3600].map(|seconds| member_state(is_settled, Duration::from_secs(seconds), 2, has_had_tasks))
        };
        assert_eq!([after(true, false), after(true, true)], [[Joining, Standby, Standby]; 2]);
        assert_eq!(after(false, false), [Joining, Joining, Forgotten]);
        assert_eq!(after(false, true), [Joining, Forgotten, Forgotten]);
    }
}
