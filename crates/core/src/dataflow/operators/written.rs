//! What sinks write.

use crate::data::duration::MILLISECOND;
use crate::data::{Nanos, Phase, PhaseLength, Value};
use smol_str::SmolStr;
use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Current,
    Firing,
    Resolved,
    Deleted,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SinkRow {
    pub key: SmolStr,
    pub status: Status,
    /// That of its record or pair, in an `each` sink. Any other row has the time of its phase.
    pub time: Option<Nanos>,
    /// Empty for a tombstone.
    pub fields: Vec<Value>,
}

impl SinkRow {
    /// The time that it is written with, in milliseconds.
    pub fn millis(&self, phase: Phase, length: PhaseLength) -> i64 {
        self.time.map_or_else(|| length.start_millis(phase), |time| time.0.div_euclid(MILLISECOND))
    }
}

/// What one sink writes in one phase, sorted by key. Much output takes several batches, one after another.
#[derive(Debug, Clone, PartialEq)]
pub struct SinkBatch {
    pub sink: usize,
    pub phase: Phase,
    pub rows: SinkRows,
}

#[derive(Clone)]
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
