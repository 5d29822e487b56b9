//! Times that are read by a strftime pattern.

use super::local::{Context, at_offset};
use jiff::civil::DateTime;
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

const ABBREVIATION: &str = "%Z";
/// Longer than any time, so that trying each word as the abbreviation stays quick.
const MAX_TEXT_BYTES: usize = 256;
/// From the year of sending. The far ones are for the 29th of February.
const YEARS_AWAY: [i16; 5] = [-2, -1, 0, 1, 2];

pub fn by_pattern(text: &str, pattern: &str, context: &Context<'_>) -> Option<i128> {
    if !pattern.contains(ABBREVIATION) {
        return read(text, pattern, None, context);
    }
    // The parser knows no abbreviations, so it is given each word that may be one as a part of the pattern.
    let words = text.split(|c: char| !c.is_ascii_alphabetic());
    let signed = text.split(' ').filter(|word| word.starts_with(['+', '-']) && !word.contains('%'));
    let mut candidates = words.chain(signed).filter(|word| word.len() >= 3 && text.len() <= MAX_TEXT_BYTES);
    candidates.find_map(|word| read(text, &pattern.replace(ABBREVIATION, word), Some(word), context))
}

fn read(text: &str, pattern: &str, abbreviation: Option<&str>, context: &Context<'_>) -> Option<i128> {
    let mut parts = BrokenDownTime::parse(pattern, text).ok()?;
    if let Some(time) = parts.timestamp() {
        return Some(time.as_nanosecond());
    }
    let named = parts.iana_time_zone().map(TimeZone::get).transpose().ok()?;
    let zone = named.as_ref().unwrap_or(context.zone);
    let place = |parts: &BrokenDownTime| {
        let local = parts.to_datetime().ok()?;
        Some(match (parts.offset(), abbreviation) {
            (Some(offset), _) => at_offset(local, offset),
            (None, Some(abbreviation)) => at_offset(local, offset_called(abbreviation, zone, local)?),
            (None, None) => context.place_in(local, zone),
        })
    };
    if parts.year().is_some() || parts.iso_week_year().is_some() {
        return place(&parts);
    }
    let sent = Timestamp::from_millisecond(context.sent_millis?).ok()?;
    let in_year = |years_away: i16| {
        parts.set_year(Some(Offset::UTC.to_datetime(sent).year() + years_away)).ok()?;
        place(&parts)
    };
    YEARS_AWAY.into_iter().filter_map(in_year).min_by_key(|nanos| nanos.abs_diff(sent.as_nanosecond()))
}

/// The offset that the zone has under this name, at about that time or in another season.
fn offset_called(abbreviation: &str, zone: &TimeZone, local: DateTime) -> Option<Offset> {
    if ["UTC", "GMT"].contains(&abbreviation) {
        return Some(Offset::UTC);
    }
    let about = Offset::UTC.to_timestamp(local).ok()?;
    [-1, 1, -90, 90, -180, 180].into_iter().find_map(|days: i64| {
        let then = zone.to_offset_info(about.checked_add(SignedDuration::from_hours(24 * days)).ok()?);
        (then.abbreviation() == abbreviation).then(|| then.offset())
    })
}

/// Whether it reads back what it writes, given this Kafka timestamp.
fn reads_itself(pattern: &str, sent_millis: Option<i64>) -> Result<bool, jiff::Error> {
    let sample = Timestamp::constant(1_700_000_000, 0).to_zoned_datetime(TimeZone::UTC);
    let written = strtime::format(pattern, &sample)?;
    Ok(by_pattern(&written, pattern, &Context { sent_millis, ..Context::utc() }).is_some())
}

pub fn check_pattern(pattern: &str) -> Result<(), String> {
    match reads_itself(pattern, Some(1_700_000_000_000)) {
        Ok(true) => Ok(()),
        Ok(false) => Err(format!("`{pattern}` cannot read a whole date")),
        Err(error) => Err(format!("`{pattern}` is not a pattern: {error}")),
    }
}

/// For a pattern that passes the check.
pub fn lacks_year(pattern: &str) -> bool {
    matches!(reads_itself(pattern, None), Ok(false))
}
