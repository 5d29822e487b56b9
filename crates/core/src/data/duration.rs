//! Durations as topologies and flags write them: `250ms`, `1.5s`, `1h30m`.

use super::Nanos;

pub const MILLISECOND: i64 = 1_000_000;
pub const SECOND: i64 = 1000 * MILLISECOND;

const UNITS: [(&str, i64); 5] =
    [("d", 86_400 * SECOND), ("h", 3600 * SECOND), ("m", 60 * SECOND), ("s", SECOND), ("ms", MILLISECOND)];

/// The longest duration, a little under what 64 bits of nanoseconds hold.
const LONGEST_DAYS: i64 = 100_000;

pub const HOW_TO_WRITE: &str = "write a number and a unit (ms, s, m, h, d) without spaces, such as `30s` or `1h30m`";

/// The duration, or what is wrong with the text.
pub fn parse(text: &str) -> Result<Nanos, String> {
    let unreadable = || format!("`{text}` is not a duration");
    let too_long = || format!("`{text}` is longer than the limit of {LONGEST_DAYS} days");
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text;
    let mut total = 0_i128;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).ok_or_else(unreadable)?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let &(_, scale) = UNITS.iter().find(|(name, _)| *name == unit).ok_or_else(unreadable)?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if whole.is_empty() || fraction.contains('.') {
            return Err(unreadable());
        }
        let whole: i64 = whole.parse().map_err(|_| too_long())?;
        let part = fraction.bytes().rev().fold(0, |below, digit| (below + i64::from(digit - b'0') * scale) / 10);
        total += i128::from(whole) * i128::from(scale) + i128::from(part);
        if total > i128::from(LONGEST_DAYS * UNITS[0].1) {
            return Err(too_long());
        }
        if tail.is_empty() {
            return Ok(Nanos(total as i64));
        }
        rest = tail;
    }
}

/// The inverse of `parse`, to the millisecond.
pub fn show(Nanos(nanos): Nanos) -> String {
    let mut rest = nanos;
    let mut text = String::new();
    for (name, scale) in UNITS {
        if rest >= scale {
            text += &format!("{}{name}", rest / scale);
            rest %= scale;
        }
    }
    if text.is_empty() { "0s".into() } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_units_fractions_and_sums() {
        assert_eq!(parse("250ms"), Ok(Nanos::from_millis(250)));
        assert_eq!(parse("0.1s"), Ok(Nanos::from_millis(100)));
        assert_eq!(parse("1h30m"), Ok(Nanos::from_secs(5400)));
        assert_eq!(parse("1m1ms"), Ok(Nanos::from_millis(60_001)));
        assert_eq!(show(Nanos::from_millis(60_001)), "1m1ms");
    }

    #[test]
    fn refuses_the_rest() {
        for text in ["", "5", "s", "5 min", "-1s", "1.2.3s", ".5s", "5parsecs", "1s5", "１s"] {
            assert!(parse(text).unwrap_err().contains("not a duration"), "{text}");
        }
        for text in ["100001d", "99999999999999999999999ms"] {
            assert!(parse(text).unwrap_err().contains("limit"), "{text}");
        }
    }
}
