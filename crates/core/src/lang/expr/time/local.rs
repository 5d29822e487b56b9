//! Finds the instant that a local time means.

use crate::data::Nanos;
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use std::cell::Cell;

/// What settles a time that does not say all.
pub struct Context<'z> {
    pub zone: &'z TimeZone,
    /// Of the partition's records so far. It picks between the readings of a time that occurs twice.
    pub newest: Option<Nanos>,
    /// The record's Kafka timestamp, which supplies a missing year.
    pub sent_millis: Option<i64>,
    /// Whether some time has occurred twice, so that `newest` has mattered.
    pub has_met_fold: Cell<bool>,
}

pub(super) const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// Not by way of a timestamp, which the last hours of 9999 lack. They are a common stand-in for "never".
pub(super) fn at_offset(local: DateTime, offset: Offset) -> i128 {
    local.duration_since(EPOCH).as_nanos() - i128::from(offset.seconds()) * 1_000_000_000
}

impl<'z> Context<'z> {
    pub fn in_zone(zone: &'z TimeZone) -> Self {
        Self { zone, newest: None, sent_millis: None, has_met_fold: Cell::new(false) }
    }

    pub fn utc() -> Self {
        static UTC: TimeZone = TimeZone::UTC;
        Self::in_zone(&UTC)
    }

    pub(super) fn place(&self, local: DateTime) -> i128 {
        self.place_in(local, self.zone)
    }

    /// A time that the clocks skipped has the offset from before.
    pub(super) fn place_in(&self, local: DateTime, zone: &TimeZone) -> i128 {
        match zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Gap { before: offset, .. } => {
                at_offset(local, offset)
            }
            AmbiguousOffset::Fold { before, after } => {
                self.has_met_fold.set(true);
                let [earlier, later] = [before, after].map(|offset| at_offset(local, offset));
                let is_nearer_later = self.newest.is_some_and(|newest| 2 * i128::from(newest.0) > earlier + later);
                if is_nearer_later { later } else { earlier }
            }
        }
    }
}
