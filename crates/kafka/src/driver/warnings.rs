//! What a running task warns of: that it will write old alerts, and that time is held back.

use crate::context::Context;
use crate::fetch::Readers;
use inphase_core::data::{Nanos, Offset, Phase};
use inphase_core::lang::expr::time;
use inphase_core::task::{Task, WatermarkHolder};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Longer than an ordinary pause of a producer.
const HELD_BACK_FOR: Duration = Duration::from_secs(15);
/// Data from longer ago than this is old.
const OLD: Nanos = Nanos::from_secs(600);

/// What holds time back, and where. Any change shows that time is moving.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Standstill {
    holder: WatermarkHolder,
    frontier: Phase,
    /// Of the holder, if it is a partition.
    position: Option<Offset>,
}

pub struct Warnings<'a> {
    /// Whether any of the instance's tasks has warned of old data. `None` once this one has no cause to.
    old_data: Option<&'a AtomicBool>,
    standstill: Option<Standstill>,
    /// When the standstill began, unless it has been told of.
    untold_since: Option<Instant>,
}

impl<'a> Warnings<'a> {
    /// `has_warned_of_old_data` is `None` for a task whose output nobody acts on.
    pub fn new(task: &Task, has_warned_of_old_data: Option<&'a AtomicBool>) -> Self {
        let writes_from_first_phase = task.frontier() == Phase::MIN && task.emit_from() == Phase::MIN;
        Self {
            old_data: has_warned_of_old_data.filter(|_| writes_from_first_phase),
            standstill: None,
            untold_since: None,
        }
    }

    pub fn of_old_data(&mut self, context: &Context<'_>, task: &Task, now: Nanos) {
        let length = context.plan.topology.phase;
        if let Some(phase) = task.first_phase()
            && let Some(has_warned) = self.old_data.take()
            && length.start(phase + 1) < now - OLD
            && !has_warned.swap(true, Ordering::Relaxed)
        {
            tracing::warn!(
                "this first start reads data from {} on, and will write old alerts; \
                 a first start with `--emit-from now` would only build state from it",
                time::show(length.start(phase))
            );
        }
    }

    /// For when the partitions have changed.
    pub fn forget_watermark_holder(&mut self) {
        self.standstill = None;
    }

    pub fn of_watermark_holder(&mut self, context: &Context<'_>, task: &Task, readers: &Readers<'_>) {
        let standstill = task.watermark_holder().map(|holder| Standstill {
            holder,
            frontier: task.frontier(),
            position: if let WatermarkHolder::Partition(id) = holder { Some(task.position(id)) } else { None },
        });
        if standstill != self.standstill {
            self.standstill = standstill;
            self.untold_since = Some(Instant::now());
        }
        let is_due = self.untold_since.take_if(|since| since.elapsed() >= HELD_BACK_FOR).is_some();
        let Some(Standstill { holder, .. }) = standstill.filter(|_| is_due) else { return };
        match holder {
            // The registry's client says that it is waiting, and the partition is not to blame.
            WatermarkHolder::Partition(_) if readers.awaits_schemas() => self.untold_since = Some(Instant::now()),
            WatermarkHolder::Partition(id) => {
                if let Some((topic, number)) = readers.partition(id) {
                    tracing::warn!(
                        "partition {number} of `{topic}` has held all phases back for {HELD_BACK_FOR:?}: it gives no \
                         records, and is not idle. The page says how long it is waited for. See its source's `idle_after`, or \
                         look for a producer's open transaction"
                    );
                }
            }
            // Each of this instance's tasks would say the same, so these two go through the shared logger.
            WatermarkHolder::Task(task) => context.logger.warn(format_args!(
                "task {task} has held all phases back for {HELD_BACK_FOR:?}; the log of the instance that has it says why"
            )),
            WatermarkHolder::DrainOf(task) => context.logger.warn(format_args!(
                "waiting for task {task}, which is not running, or not with the same --drain and --until as this instance"
            )),
        }
    }
}
