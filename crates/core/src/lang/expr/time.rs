//! Points in time as text, read to nanoseconds since the Unix epoch. They are 128 bits wide here, so that a
//! caller can tell "far in the future" from "unreadable".

use crate::data::Nanos;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::tz::{Offset, TimeZone};
use std::str::FromStr;

pub const HOW_TO_NAME_A_ZONE: &str = "use an IANA name such as `Europe/Oslo`, or `UTC`";

/// Where a source with no checkpoint begins to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Start {
    Earliest,
    Latest,
    At(Nanos),
}

impl FromStr for Start {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "earliest" => Ok(Start::Earliest),
            "latest" => Ok(Start::Latest),
            _ => argument(text).map(Start::At).map_err(|cause| format!("{cause}, `earliest` or `latest`")),
        }
    }
}

/// A time given in a flag or a setting.
pub fn argument(text: &str) -> Result<Nanos, String> {
    let nanos = auto(text.trim(), None, &TimeZone::UTC).and_then(|nanos| i64::try_from(nanos).ok());
    nanos
        .map(Nanos)
        .ok_or_else(|| format!("`{text}` is not a time between 1678 and 2262, such as `2026-01-31T08:00:00Z`"))
}

pub fn zone(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| format!("there is no time zone `{name}`"))
}

/// RFC 3339 in UTC, with milliseconds if there are any.
pub fn show_millis(millis: i64) -> String {
    match Timestamp::from_millisecond(millis) {
        Ok(time) if millis % 1000 == 0 => time.to_string(),
        Ok(time) => format!("{time:.3}"),
        Err(_) => format!("{millis} ms after the epoch"),
    }
}

pub fn show(nanos: Nanos) -> String {
    show_millis(nanos.0.div_euclid(crate::data::duration::MILLISECOND))
}

/// A date, or an epoch number in units of 10^`unit` ns or else in the unit that its magnitude suggests.
pub fn auto(text: &str, unit: Option<u32>, zone: &TimeZone) -> Option<i128> {
    if text.as_bytes().get(4) == Some(&b'-') && text.as_bytes()[3].is_ascii_digit() {
        date(text.as_bytes(), zone)
    } else {
        epoch(text, unit)
    }
}

fn unit_by_magnitude(whole_digits: i64) -> u32 {
    match whole_digits {
        ..=11 => 9,
        12..=14 => 6,
        15..=17 => 3,
        _ => 0,
    }
}

#[inline]
pub fn whole_epoch(whole: i64, unit: Option<u32>) -> i128 {
    let digits = whole.unsigned_abs().checked_ilog10().map_or(0, |log| log + 1);
    i128::from(whole) * i128::from(10_i64.pow(unit.unwrap_or(unit_by_magnitude(digits.into()))))
}

fn on_utc_clock(count: i64, unit: i64) -> Option<Timestamp> {
    Timestamp::from_nanosecond(i128::from(count) * i128::from(unit)).ok()
}

/// `count` units of `unit` nanoseconds since the epoch, or since the clocks of a zone showed that time.
#[inline]
pub fn from_count(count: i64, unit: i64, zone: Option<&TimeZone>) -> Option<i128> {
    match zone {
        None => Some(i128::from(count) * i128::from(unit)),
        Some(zone) => Some(place(Offset::UTC.to_datetime(on_utc_clock(count, unit)?), None, zone)),
    }
}

/// As RFC 3339, with no offset if it is local, and as a date alone if it counts days.
pub fn show_count(count: i64, unit: i64, is_local: bool) -> Option<String> {
    let time = on_utc_clock(count, unit)?;
    Some(match Offset::UTC.to_datetime(time) {
        local if unit > crate::data::duration::SECOND => local.date().to_string(),
        local if is_local => local.to_string(),
        _ => time.to_string(),
    })
}

/// Works on the digits, since the float nearest to 0.3 lies in the phase before the one that 0.3 names.
fn epoch(text: &str, unit: Option<u32>) -> Option<i128> {
    if let Ok(whole) = text.parse::<i64>() {
        return Some(whole_epoch(whole, unit));
    }
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = whole.bytes().chain(fraction.bytes());
    if whole.len() + fraction.len() == 0 || !digits.clone().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let zeros = digits.clone().take_while(|&digit| digit == b'0').count();
    let whole_digits = whole.len() as i64 - zeros as i64 + i64::from(exponent.parse::<i32>().ok()?);
    let kept = whole_digits + i64::from(unit.unwrap_or(unit_by_magnitude(whole_digits)));
    let mut digits = digits.skip(zeros);
    let nanos = (0..kept.min(36)).fold(0, |n, _| n * 10 + digits.next().map_or(0, |digit| i128::from(digit - b'0')));
    Some(if mantissa.starts_with('-') { -nanos - i128::from(digits.any(|digit| digit != b'0')) } else { nanos })
}

/// Takes exactly `count` digits off the front.
fn digits(rest: &mut &[u8], count: usize) -> Option<i32> {
    let taken = rest.split_off(..count)?;
    taken.iter().try_fold(0, |n, digit| digit.is_ascii_digit().then(|| n * 10 + i32::from(digit - b'0')))
}

fn skip(rest: &mut &[u8], any_of: &[u8]) -> bool {
    rest.first().is_some_and(|byte| any_of.contains(byte)) && rest.split_off_first().is_some()
}

/// `YYYY-MM-DD[ HH:MM[:SS[.f]]][offset]`. Written out because this runs for each record.
fn date(mut rest: &[u8], zone: &TimeZone) -> Option<i128> {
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
    let offset = match rest.trim_ascii_start() {
        [] => None,
        b"Z" | b"z" | b"UTC" => Some(Offset::UTC),
        [sign @ (b'+' | b'-'), tail @ ..] => {
            let mut tail = tail;
            let hours = digits(&mut tail, 2)?;
            let minutes = if skip(&mut tail, b":") || !tail.is_empty() { digits(&mut tail, 2)? } else { 0 };
            let seconds = (hours * 3600 + minutes * 60) * if *sign == b'-' { -1 } else { 1 };
            Some(Offset::from_seconds(seconds).ok().filter(|_| tail.is_empty() && minutes < 60)?)
        }
        _ => return None,
    };
    Some(place(local, offset, zone))
}

/// Where clocks change, "compatible" takes the offset from before the change, in a gap and in a fold.
fn place(local: DateTime, offset: Option<Offset>, zone: &TimeZone) -> i128 {
    let placed = match offset {
        Some(offset) => offset.to_timestamp(local),
        None => zone.to_ambiguous_timestamp(local).compatible(),
    };
    // Only the last hours of the year 9999, a common stand-in for "never", have no timestamp.
    placed.unwrap_or(Timestamp::MAX).as_nanosecond()
}

pub fn by_pattern(text: &str, pattern: &str, zone: &TimeZone) -> Option<i128> {
    let parts = BrokenDownTime::parse(pattern, text).ok()?;
    if let Some(time) = parts.timestamp() {
        return Some(time.as_nanosecond());
    }
    let named = parts.iana_time_zone().map(TimeZone::get).transpose().ok()?;
    Some(place(parts.to_datetime().ok()?, parts.offset(), named.as_ref().unwrap_or(zone)))
}

/// A pattern is usable if it reads back what it writes.
pub fn check_pattern(pattern: &str) -> Result<(), String> {
    let sample = Timestamp::constant(1_700_000_000, 0).to_zoned_datetime(TimeZone::UTC);
    let written =
        strtime::format(pattern, &sample).map_err(|error| format!("`{pattern}` is not a pattern: {error}"))?;
    match by_pattern(&written, pattern, &TimeZone::UTC) {
        Some(_) => Ok(()),
        None => Err(format!("`{pattern}` cannot read a whole date")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Option<i128> {
        auto(text, None, &zone("Europe/Oslo").unwrap())
    }

    #[test]
    fn numbers_are_read_by_their_digits_and_rounded_down() {
        for (text, nanos) in [
            ("0.3", 300_000_000),
            ("5e-1", 500_000_000),
            ("-0.0000000001", -1),
            ("99999999999", 99_999_999_999_000_000_000),
            ("1e11", 100_000_000_000_000_000),
            ("1.7e12", 1_700_000_000_000_000_000),
            ("1700000000000000", 1_700_000_000_000_000_000),
            ("1700000000000000001", 1_700_000_000_000_000_001),
            ("0e99", 0),
        ] {
            assert_eq!(read(text), Some(nanos), "{text}");
        }
        assert_eq!(auto("7", Some(6), &TimeZone::UTC), Some(7_000_000));
    }

    #[test]
    fn dates_take_their_offset_or_the_zone() {
        assert_eq!(read("1970-01-01T00:00:00.000000001Z"), Some(1));
        assert_eq!(read("1970-01-01t02:30:00+0230"), Some(0));
        assert_eq!(read("1970-01-01 01:00"), Some(0));
        assert_eq!(read("2021-10-31 02:30"), read("2021-10-31T00:30:00Z"));
        assert_eq!(read("2021-03-28 02:30"), read("2021-03-28T01:30:00Z"));
        assert!(read("9999-12-31T23:59:59Z").unwrap() > i64::MAX.into());
    }

    #[test]
    fn no_time_and_no_pattern_causes_a_panic() {
        const TEXTS: [&str; 5] =
            ["2021-10-31T02:30:00.5+02:00", "9999-12-31 23:59", "-1.5e11", "31/10/2021 02:30", "1h30m"];
        let oslo = zone("Europe/Oslo").unwrap();
        let mut read = 0;
        crate::fuzz::run(|random| {
            let [text, pattern] = [TEXTS[random.usize(..TEXTS.len())], "%d/%m/%Y %H:%M"]
                .map(|text| String::from_utf8_lossy(&crate::fuzz::mutated(text.as_bytes(), random)).into_owned());
            read += usize::from(auto(&text, random.choice([None, Some(0), Some(9)]).flatten(), &oslo).is_some());
            _ = (check_pattern(&pattern), by_pattern(&text, &pattern, &oslo), crate::data::duration::parse(&text));
            _ = from_count(random.i64(..) >> random.u8(..64), 1000, Some(&oslo));
        });
        assert!(read > 100);
    }

    #[test]
    fn the_rest_is_unreadable() {
        for text in
            ["", ".", "-", "e5", "soon", "2021-02-30", "2021-01-01T", "2021-01-01 25:00", "2021-01-01 10:00+", "1e"]
        {
            assert_eq!(read(text), None, "{text}");
        }
        assert!(check_pattern("%H:%M").is_err() && check_pattern("iso").is_err());
        assert_eq!(check_pattern("%d/%m/%Y"), Ok(()));
    }
}
