//! When a snapshot is worth its cost: when a restore would otherwise read or compute too much.

use super::CheckpointPolicy;
use crate::data::Nanos;

const MAX_ENTRIES: u64 = 20_000;
/// About what a snapshot takes to save and to send. A large state's replay may take as long, or the task would do little
/// but take snapshots.
const NANOS_PER_SNAPSHOT_BYTE: i64 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SnapshotCause {
    Asked,
    Journal,
    ReplayTime,
}

/// What a restore would have to replay.
#[derive(Default)]
pub struct SinceSnapshot {
    pub snapshot_bytes: usize,
    pub journal_bytes: usize,
    pub entries: u64,
    /// How long the graphs had ever been at work when the snapshot was taken. It is negative after a restore.
    pub computed_at_snapshot: Nanos,
}

impl SinceSnapshot {
    pub fn add_entry(&mut self, bytes: usize) {
        self.journal_bytes += bytes;
        self.entries += 1;
    }

    /// `computed` is how long the graphs have ever been at work.
    pub fn due(&self, policy: &CheckpointPolicy, computed: Nanos) -> Option<SnapshotCause> {
        let cost = Nanos(self.snapshot_bytes as i64 * NANOS_PER_SNAPSHOT_BYTE);
        if self.journal_bytes >= policy.min_journal_bytes.max(2 * self.snapshot_bytes) || self.entries >= MAX_ENTRIES {
            return Some(SnapshotCause::Journal);
        }
        (computed - self.computed_at_snapshot >= policy.max_replay.max(cost)).then_some(SnapshotCause::ReplayTime)
    }

    pub fn begin_anew(&mut self, computed: Nanos) {
        *self = Self { snapshot_bytes: self.snapshot_bytes, computed_at_snapshot: computed, ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replay_time_calls_for_a_snapshot_unless_that_would_take_longer() {
        let policy = crate::task::tests::options(crate::task::tests::serial()).checkpoints.unwrap();
        let due = |snapshot_bytes, seconds: i64| {
            let mut since = SinceSnapshot { snapshot_bytes, ..SinceSnapshot::default() };
            since.begin_anew(Nanos::from_secs(100));
            since.due(&policy, Nanos::from_secs(100 + seconds)).is_some()
        };
        assert_eq!(
            [due(1000, 3), due(1000, 4), due(2_000_000_000, 7), due(2_000_000_000, 8)],
            [false, true, false, true]
        );
    }
}
