//! Points in time as text, read to nanoseconds since the Unix epoch. They are 128 bits wide here, so that a
//! caller can tell "far in the future" from "unreadable".

mod dates;
mod local;
mod patterns;

pub use dates::from_parts;
pub use local::Context;
pub use patterns::{by_pattern, check_pattern, lacks_year};

use crate::data::Nanos;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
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
    let nanos = auto(text.trim(), None, &Context::utc()).and_then(|nanos| i64::try_from(nanos).ok());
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
pub fn auto(text: &str, unit: Option<u32>, context: &Context<'_>) -> Option<i128> {
    if text.as_bytes().get(4) == Some(&b'-') && text.as_bytes()[3].is_ascii_digit() {
        dates::date(text.as_bytes(), context)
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

/// `None` beyond the year 9999.
fn on_utc_clock(nanos: i128) -> Option<DateTime> {
    local::EPOCH.checked_add(SignedDuration::try_from_nanos_i128(nanos)?).ok()
}

pub fn is_in_calendar(nanos: i128) -> bool {
    on_utc_clock(nanos).is_some()
}

/// `count` units of `unit` nanoseconds since the epoch, or since the clocks of a zone showed that time.
#[inline]
pub fn from_count(count: i64, unit: i64, local: Option<&Context<'_>>) -> i128 {
    let nanos = i128::from(count) * i128::from(unit);
    // No zone matters to a time beyond the calendar, such as a database's infinity.
    local.and_then(|context| Some(context.place(on_utc_clock(nanos)?))).unwrap_or(nanos)
}

/// As RFC 3339, with no offset if it is local, and as a date alone if its unit is a day.
pub fn show_exactly(nanos: i128, unit: i64, is_local: bool) -> String {
    match on_utc_clock(nanos) {
        None => (if nanos < 0 { "-infinity" } else { "infinity" }).into(),
        Some(time) if unit > crate::data::duration::SECOND => time.date().to_string(),
        Some(time) if is_local => time.to_string(),
        Some(time) => format!("{time}Z"),
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Option<i128> {
        auto(text, None, &Context::in_zone(&zone("Europe/Oslo").unwrap()))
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
        assert_eq!(auto("7", Some(6), &Context::utc()), Some(7_000_000));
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
    fn zones_are_read_as_java_and_go_write_them() {
        for text in [
            "2025-06-02T12:00+02:00[Europe/Paris]",
            "2025-06-02T13:00[Europe/Helsinki]",
            "2025-06-02T10:00Z[UTC]",
            "2025-06-02T10:00:00.000GMT",
            "2025-06-02 10:00:00 UTC",
            "2025-06-02 20:00:00 +1000 ChST",
            "2025-06-02 10:00:00 +0000 UTC",
            "2025-06-02 13:00:00 +0300 +03",
            "2025-06-02 03:00:00 -0700 PDT m=+0.000123",
        ] {
            assert_eq!(read(text), read("2025-06-02T10:00:00Z"), "{text}");
        }
        for text in ["2025-06-02T10:00[Mars/Olympus]", "2025-06-02 10:00 CEST", "2025-06-02 10:00 +0200 and so on"] {
            assert_eq!(read(text), None, "{text}");
        }
    }

    #[test]
    fn an_abbreviation_is_one_of_the_zone_and_settles_a_repeated_hour() {
        let oslo = zone("Europe/Oslo").unwrap();
        let by = |text: &str| by_pattern(text, "%d %b %Y %H:%M %Z", &Context::in_zone(&oslo));
        assert_eq!(by("31 Oct 2021 02:30 CEST"), read("2021-10-31T00:30Z"));
        assert_eq!(by("31 Oct 2021 02:30 CET"), read("2021-10-31T01:30Z"));
        assert_eq!(by("01 Jun 2021 02:30 CET"), read("2021-06-01T01:30Z"));
        assert_eq!(by("01 Jun 2021 02:30 GMT"), read("2021-06-01T02:30Z"));
        assert_eq!(by("01 Jun 2021 02:30 PDT"), None);
    }

    #[test]
    fn a_missing_year_is_the_nearest_to_the_sending() {
        let by = |text: &str, sent: Option<&str>| {
            let sent_millis = sent.map(|sent| (read(sent).unwrap() / 1_000_000) as i64);
            by_pattern(text, "%b %e %H:%M", &Context { sent_millis, ..Context::utc() })
        };
        assert_eq!(by("Dec 31 23:59", Some("2025-01-01T00:00Z")), read("2024-12-31T23:59Z"));
        assert_eq!(by("Jan  1 00:01", Some("2024-12-31T23:59Z")), read("2025-01-01T00:01Z"));
        assert_eq!(by("Feb 29 12:00", Some("2025-03-01T00:00Z")), read("2024-02-29T12:00Z"));
        assert_eq!(by("Jan  1 00:01", None), None);
    }

    #[test]
    fn a_repeated_time_is_the_nearest_to_the_newest_and_the_earlier_in_a_tie() {
        let oslo = zone("Europe/Oslo").unwrap();
        for (newest, reading) in [("00:59", "00:30"), ("01:00", "00:30"), ("01:01", "01:30")] {
            let newest = read(&format!("2021-10-31T{newest}Z")).map(|nanos| Nanos(nanos as i64));
            let context = Context { newest, ..Context::in_zone(&oslo) };
            assert_eq!(auto("2021-10-31 02:30", None, &context), read(&format!("2021-10-31T{reading}Z")));
        }
    }

    #[test]
    fn no_time_and_no_pattern_causes_a_panic() {
        const TEXTS: [&str; 8] = [
            "2021-10-31 02:30:00 +0200 CEST m=+1",
            "2021-10-31T02:30[Europe/Oslo]",
            "Oct 31 02:30 CET",
            "2021-10-31T02:30:00.5+02:00",
            "9999-12-31 23:59",
            "-1.5e11",
            "31/10/2021 02:30",
            "1h30m",
        ];
        let oslo = zone("Europe/Oslo").unwrap();
        let oslo = Context { sent_millis: Some(0), ..Context::in_zone(&oslo) };
        let mut read = 0;
        crate::fuzz::run(|random| {
            let [text, pattern] =
                [TEXTS[random.usize(..TEXTS.len())], ["%d/%m/%Y %H:%M", "%b %e %H:%M %Z"][random.usize(..2)]]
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
