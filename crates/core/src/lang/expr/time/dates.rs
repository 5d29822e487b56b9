//! The dates that need no pattern.

use super::local::{Context, at_offset};
use jiff::civil::DateTime;
use jiff::tz::Offset;

/// Takes exactly `count` digits off the front.
fn digits(rest: &mut &[u8], count: usize) -> Option<i32> {
    let taken = rest.split_off(..count)?;
    taken.iter().try_fold(0, |n, digit| digit.is_ascii_digit().then(|| n * 10 + i32::from(digit - b'0')))
}

fn skip(rest: &mut &[u8], any_of: &[u8]) -> bool {
    rest.first().is_some_and(|byte| any_of.contains(byte)) && rest.split_off_first().is_some()
}

/// `YYYY-MM-DD[ HH:MM[:SS[.f]]][zone]`. Written out because this runs for each record.
pub fn date(mut rest: &[u8], context: &Context<'_>) -> Option<i128> {
    let rest = &mut rest;
    let after = |rest: &mut &[u8], separator: u8| skip(rest, &[separator]).then(|| digits(rest, 2))?;
    let year = digits(rest, 4)?;
    let month = after(rest, b'-')?;
    let day = after(rest, b'-')?;
    let mut hour = 0;
    let mut minute = 0;
    let mut second = 0;
    let mut nanos = 0;
    if skip(rest, b"Tt ") {
        hour = digits(rest, 2)?;
        minute = after(rest, b':')?;
        if skip(rest, b":") {
            // A leap second counts as the one before it.
            second = digits(rest, 2).map(|second| if second == 60 { 59 } else { second })?;
            if skip(rest, b".,") {
                let count = rest.iter().take_while(|digit| digit.is_ascii_digit()).count();
                let mut fraction = rest.split_off(..count).filter(|fraction| !fraction.is_empty())?;
                nanos = digits(&mut fraction, count.min(9))? * 10_i32.pow(9 - count.min(9) as u32);
            }
        }
    }
    let local =
        DateTime::new(year as i16, month as i8, day as i8, hour as i8, minute as i8, second as i8, nanos).ok()?;
    match rest.trim_ascii_start() {
        [] => Some(context.place(local)),
        b"Z" => Some(at_offset(local, Offset::UTC)),
        suffix => in_zone(local, str::from_utf8(suffix).ok()?, context),
    }
}

/// The suffix has an offset, or a zone in brackets as Java writes it, or both.
fn in_zone(local: DateTime, suffix: &str, context: &Context<'_>) -> Option<i128> {
    let (offset, zone) = suffix.strip_suffix(']').and_then(|open| open.split_once('[')).unwrap_or((suffix, ""));
    if offset.is_empty() {
        return Some(context.place_in(local, &super::zone(zone).ok()?));
    }
    // Go adds the zone's abbreviation, and then the reading of its monotonic clock.
    let mut words = offset.split(' ');
    let offset = utc_offset(words.next()?.as_bytes())?;
    let is_abbreviation = |word: &str| word.starts_with(|c: char| matches!(c, 'A'..='Z' | '+' | '-'));
    let is_go = words.next().is_none_or(is_abbreviation) && words.all(|word| word.starts_with("m="));
    is_go.then(|| at_offset(local, offset))
}

fn utc_offset(text: &[u8]) -> Option<Offset> {
    match text {
        b"Z" | b"z" | b"UTC" | b"GMT" => Some(Offset::UTC),
        [sign @ (b'+' | b'-'), tail @ ..] => {
            let mut tail = tail;
            let hours = digits(&mut tail, 2)?;
            let minutes = if skip(&mut tail, b":") || !tail.is_empty() { digits(&mut tail, 2)? } else { 0 };
            let seconds = (hours * 3600 + minutes * 60) * if *sign == b'-' { -1 } else { 1 };
            Offset::from_seconds(seconds).ok().filter(|_| tail.is_empty() && minutes < 60)
        }
        _ => None,
    }
}

/// Jackson's array: the year, month and day, then perhaps the hour and minute, the second, and the nanosecond.
pub fn from_parts(json: &str, context: &Context<'_>) -> Option<i128> {
    let mut parts: Vec<i32> =
        serde_json::from_str(json).ok().filter(|parts: &Vec<_>| matches!(parts.len(), 3 | 5..=7))?;
    parts.resize(7, 0);
    let small = |index: usize| i8::try_from(parts[index]).ok();
    let local =
        DateTime::new(parts[0].try_into().ok()?, small(1)?, small(2)?, small(3)?, small(4)?, small(5)?, parts[6]);
    Some(context.place(local.ok()?))
}
