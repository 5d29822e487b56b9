//! What is stored for corrections: which snapshots they can start from, and how far one has come.

use crate::data::{Nanos, Offset, Phase};
use crate::time::Timeline;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

/// Names a snapshot, and says where to read for it and the journal after it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotPlace {
    pub marker: u64,
    /// No later than its first record.
    pub offset: Offset,
}

/// A snapshot that no correction has gone back past.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Base {
    pub place: SnapshotPlace,
    /// The greatest of its stages' frontiers.
    pub frontier: Phase,
    /// How many bytes of journal the task had ever written when it was taken.
    pub journal_bytes: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    /// Oldest first. A restore starts from the last.
    pub bases: Vec<Base>,
    /// Now and then: how long the task had run, and its frontier. Oldest first.
    pub ages: VecDeque<(Nanos, Phase)>,
    /// The phases before this one ran too long ago to be corrected.
    pub aged_to: Option<Phase>,
}

/// What a restore must know of a journal entry before it replays those before it. It is in the record's header.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EntryOutline {
    /// Where a restore starts, if this is the last entry.
    pub base: SnapshotPlace,
    /// The phase that the task went back to within this entry.
    pub rewound_to: Option<Phase>,
    /// Whether it has yet to write the outcome of a correction.
    pub is_correcting: bool,
    /// Whether it names only the partitions that have moved since the entry before it.
    pub lacks_offsets: bool,
}

/// The point within a journal entry at which its task went back.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rewind {
    pub to: Phase,
    /// How many of the entry's batches come before that point.
    pub batches_before: usize,
    /// As it was before that point.
    pub timeline: Timeline,
}

/// A task's part in corrections, as of one journal entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct CorrectionProgress {
    /// How many times the group has gone back in this layout, and the last phase that it went back to.
    pub revision: u64,
    pub rewound_to: Phase,
    /// The phase that it has asked to go back to, while it waits for the others to pause.
    pub paused_for: Option<Phase>,
    /// A record for a phase before this one is late, however it came.
    pub final_to: Phase,
    /// The layout before this one has written the output of the phases before this one.
    pub written_to: Phase,
}

impl CorrectionProgress {
    /// As a layout begins at this phase.
    pub fn first(frontier: Phase) -> Self {
        Self { revision: 0, rewound_to: Phase::MAX, paused_for: None, final_to: frontier, written_to: Phase::MIN }
    }
}

/// A record of an `each` sink that was written and then withdrawn. It must not be written again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Withdrawn {
    pub sink: usize,
    pub identity: u64,
    pub phase: Phase,
}
