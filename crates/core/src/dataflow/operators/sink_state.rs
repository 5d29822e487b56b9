//! What a sink of rows stores.

use super::SinkRow;
use crate::checkpoint::SectionWriter;
use crate::data::{Phase, Value};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

/// What is saved of a row.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum SavedRow {
    Retraction,
    Renewal,
    /// A retraction, for an alert that fired in this phase.
    Resolution(Phase),
    /// The severity that an alert was last written with.
    Severity(SmolStr),
    /// The fields that a renewed row was last written with.
    Told(Vec<Value>),
    /// Of no row. The sink takes over at this phase.
    Takeover(Phase),
    /// Says that the next entry is its predecessor's, and holds from the takeover on.
    Inherited,
}

/// State for a sink after an edit, so that it writes only the rows which then differ from these.
pub fn save_told(rows: Vec<SinkRow>, writer: &mut SectionWriter) {
    for SinkRow { key, fields, .. } in rows {
        writer.put(&key, &SavedRow::Told(fields));
    }
}
