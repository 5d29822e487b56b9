//! A member that has no task.

use super::client::RunError;
use super::group::Group;
use super::{Duty, Instance};
use inphase_core::task::{Activity, Report};
use std::time::{Duration, Instant};

const LOOK_EVERY: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Standing {
    Joining,
    Standby,
    /// Under the consumer protocol, a member that is fenced as its broker comes back can stay unsettled.
    Forgotten,
}

/// `is_settled` has been as it is for that long.
fn standing(is_settled: bool, lasted: Duration, tasks: usize, has_had_tasks: bool) -> Standing {
    // A member that joins is first told that it has nothing, while the others give up its share.
    let grace = Duration::from_secs(if tasks > 1 { 6 } else { 0 });
    // A first join may have to wait until a dead member's session has timed out.
    let timeout = Duration::from_secs(if has_had_tasks { 15 } else { 60 });
    match is_settled {
        true if lasted >= grace => Standing::Standby,
        false if lasted >= timeout => Standing::Forgotten,
        _ => Standing::Joining,
    }
}

/// False if this membership would never be given any, so that a new one is needed.
pub fn wait_for_tasks(
    instance: &Instance<'_>,
    duty: &Duty,
    group: &Group,
    has_had_tasks: bool,
) -> Result<bool, RunError> {
    let (name, tasks) = (&instance.settings.group, duty.layout.tasks);
    let (mut known, mut is_settled, mut since, mut looked_at) = (None, false, Instant::now(), Instant::now());
    loop {
        if group.is_shut_out() {
            (instance.report)(Report::Activity(Activity::Joining));
            instance.logger.warn(format_args!(
                "a member of `{name}` has the same --instance-id; waiting until it leaves or its session times out"
            ));
            return instance.wait(Duration::from_secs(1)).map(|()| false);
        }
        group.poll()?;
        if !duty.tenures(group).is_empty() {
            return Ok(true);
        }
        if group.is_settled() != is_settled {
            (is_settled, since) = (!is_settled, Instant::now());
        }
        let standing = standing(is_settled, since.elapsed(), tasks, has_had_tasks);
        let activity = if standing == Standing::Standby { Activity::Standby } else { Activity::Joining };
        if known.replace(activity) != Some(activity) {
            (instance.report)(Report::Activity(activity));
            if activity == Activity::Standby {
                tracing::info!(
                    "standing by: other instances have every task of `{name}` (it has {tasks}), and this one takes over \
                     when one stops. To give it a share, stop the group and raise that number with `inphase rescale --tasks`"
                );
            }
        }
        if looked_at.elapsed() >= LOOK_EVERY {
            // With no such topic, the group has gone on to another layout.
            let count = instance.cluster.partition_count(&duty.task_topic);
            if count.is_ok_and(|count| count.is_none() || standing == Standing::Forgotten) {
                if standing == Standing::Forgotten {
                    let waited = since.elapsed();
                    tracing::warn!("the coordinator of `{name}` has named no share for {waited:.0?}; joining anew");
                }
                return Ok(false);
            }
            looked_at = Instant::now();
        }
        instance.pause()?;
    }
}

#[cfg(test)]
mod tests {
    use super::Standing::{Forgotten, Joining, Standby};

    #[test]
    fn a_standby_stays_put_and_a_member_that_hears_nothing_starts_again() {
        let after = |is_settled, has_had_tasks| {
            [1, 20, 3600]
                .map(|seconds| super::standing(is_settled, super::Duration::from_secs(seconds), 2, has_had_tasks))
        };
        assert_eq!([after(true, false), after(true, true)], [[Joining, Standby, Standby]; 2]);
        assert_eq!(after(false, false), [Joining, Joining, Forgotten]);
        assert_eq!(after(false, true), [Joining, Forgotten, Forgotten]);
    }
}
