//! What sinks write.

use crate::data::duration::MILLISECOND;
use crate::data::{Nanos, Phase, PhaseLength, Value};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Status {
    Current,
    Firing,
    Resolved,
    Deleted,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SinkRow {
    pub key: SmolStr,
    pub status: Status,
    /// That of its record or pair, in an `each` sink. Any other row has the time of its phase.
    pub time: Option<Nanos>,
    /// Tells its record or pair from all others, in an `each` sink. Otherwise 0.
    pub identity: u64,
    /// Empty for a tombstone.
    pub fields: Vec<Value>,
    #[serde(skip)]
    pub evidence: Evidence,
}

/// What an `each` sink read to judge a record: the value of each input of `PerRecord::judging`.
///
/// Only the last rows of a phase have it, for the page to show. It is never stored, and rows are equal without it.
#[derive(Debug, Clone, Default)]
pub struct Evidence(pub Option<Arc<Vec<Value>>>);

impl PartialEq for Evidence {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Evidence {}

impl Hash for Evidence {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// How many of each sink's last rows the page can show.
pub const RECENT_ROWS: usize = 20;

impl SinkRow {
    /// With the time of its phase.
    pub fn new(key: SmolStr, status: Status, fields: Vec<Value>) -> Self {
        Self { key, status, time: None, identity: 0, fields, evidence: Evidence::default() }
    }

    /// The time that it is written with, in milliseconds.
    pub fn millis(&self, phase: Phase, length: PhaseLength) -> i64 {
        self.time.map_or_else(|| length.start_millis(phase), |time| time.0.div_euclid(MILLISECOND))
    }
}

/// Why rows are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Occasion {
    /// Their phase has run for the first time.
    First,
    /// A correction has found that the sink lacks them.
    Correction,
    /// A correction has found that they no longer hold. They go to the dead letters, and not to their sink.
    Withdrawal,
}

/// What one sink writes in one phase, sorted by key. Much output takes several batches, one after another.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SinkBatch {
    pub sink: usize,
    pub phase: Phase,
    pub rows: SinkRows,
    pub occasion: Occasion,
}

impl SinkBatch {
    /// Of a phase that runs for the first time.
    pub fn new(sink: usize, phase: Phase, rows: impl Into<SinkRows>) -> Self {
        Self { sink, phase, rows: rows.into(), occasion: Occasion::First }
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Vec<SinkRow>", into = "Vec<SinkRow>")]
pub enum SinkRows {
    Ready(Vec<SinkRow>),
    /// Computed whenever they are read, since the pairs of one phase can outgrow any memory.
    Deferred {
        len: usize,
        compute: Arc<dyn Fn() -> Vec<SinkRow> + Send + Sync>,
    },
}

impl SinkRows {
    pub fn len(&self) -> usize {
        match self {
            SinkRows::Ready(rows) => rows.len(),
            SinkRows::Deferred { len, .. } => *len,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn read(&self) -> Cow<'_, [SinkRow]> {
        match self {
            SinkRows::Ready(rows) => Cow::Borrowed(rows),
            SinkRows::Deferred { compute, .. } => Cow::Owned(compute()),
        }
    }

    pub fn into_vec(self) -> Vec<SinkRow> {
        match self {
            SinkRows::Ready(rows) => rows,
            SinkRows::Deferred { compute, .. } => compute(),
        }
    }
}

impl From<Vec<SinkRow>> for SinkRows {
    fn from(rows: Vec<SinkRow>) -> Self {
        SinkRows::Ready(rows)
    }
}

impl From<SinkRows> for Vec<SinkRow> {
    fn from(rows: SinkRows) -> Self {
        rows.into_vec()
    }
}

impl PartialEq for SinkRows {
    fn eq(&self, other: &Self) -> bool {
        self.read() == other.read()
    }
}

impl fmt::Debug for SinkRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.read().fmt(f)
    }
}
