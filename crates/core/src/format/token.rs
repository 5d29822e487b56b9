//! What a path finds in a record, and how each type of field reads it.

use crate::data::{Cell, Truth, finite};
use crate::lang::expr::time;
use crate::lang::topology::TimeFormat;
use jiff::tz::TimeZone;
use std::borrow::Cow;

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Token<'a> {
    #[default]
    Missing,
    Null,
    Bool(bool),
    /// With its digits as written.
    Number(&'a str),
    Text(Cow<'a, str>),
    /// These three are Avro's.
    Long(i64),
    Double(f64),
    /// So many units since the epoch, each of so many nanoseconds, and perhaps on a clock that names no zone.
    Time {
        count: i64,
        unit: i64,
        is_local: bool,
    },
    /// An object or an array.
    Nested,
    /// The payload, key or header that would hold it cannot be read.
    Unreadable,
}

/// The token is not of the type wanted.
#[derive(Debug, PartialEq)]
pub struct Mismatch;

impl Token<'_> {
    #[inline]
    pub fn text(&self) -> Result<Option<Cow<'_, str>>, Mismatch> {
        Ok(Some(match self {
            Token::Text(text) => Cow::Borrowed(text),
            Token::Number(digits) => Cow::Borrowed(digits),
            Token::Missing | Token::Null => return Ok(None),
            Token::Bool(flag) => Cow::Borrowed(if *flag { "true" } else { "false" }),
            Token::Long(n) => n.to_string().into(),
            Token::Double(x) => x.to_string().into(),
            &Token::Time { count, unit, is_local } => time::show_count(count, unit, is_local).ok_or(Mismatch)?.into(),
            Token::Nested | Token::Unreadable => return Err(Mismatch),
        }))
    }

    /// Reads a type other than text, for which some texts stand for null.
    #[inline(never)]
    fn parse<T: Cell>(&self, is_tabular: bool, parse: impl Fn(&str) -> Option<T>) -> Result<T, Mismatch> {
        let Some(text) = self.text()? else { return Ok(T::NULL) };
        parse(&text)
            .or_else(|| parse(text.trim()))
            .or_else(|| means_null(text.trim(), is_tabular).then_some(T::NULL))
            .ok_or(Mismatch)
    }

    #[inline(always)]
    pub fn number(&self, is_tabular: bool) -> Result<f64, Mismatch> {
        match *self {
            Token::Number(digits) if let Some(x) = short_decimal(digits.as_bytes()) => Ok(x),
            Token::Double(x) => Ok(finite(x)),
            Token::Long(count) | Token::Time { count, .. } => Ok(count as f64),
            _ => self.parse(is_tabular, |text| text.parse().ok().map(finite)),
        }
    }

    pub fn truth(&self, is_tabular: bool) -> Result<Truth, Mismatch> {
        self.parse(is_tabular, |text| {
            let is = |word: &str, digit: &str| text == digit || text.eq_ignore_ascii_case(word);
            (is("true", "1") || is("false", "0")).then(|| is("true", "1").into())
        })
    }

    /// A `time` field, in epoch seconds.
    pub fn seconds(&self, is_tabular: bool, zone: &TimeZone) -> Result<f64, Mismatch> {
        const SECOND: i128 = 1_000_000_000;
        let seconds = |nanos: i128| (nanos / SECOND) as f64 + (nanos % SECOND) as f64 / SECOND as f64;
        match *self {
            Token::Time { count, unit, is_local } => {
                time::from_count(count, unit, is_local.then_some(zone)).map(seconds).ok_or(Mismatch)
            }
            _ => self.parse(is_tabular, |text| time::auto(text, None, zone).map(seconds)),
        }
    }

    /// An event time, in nanoseconds.
    #[inline]
    pub fn instant(&self, format: &TimeFormat, zone: &TimeZone) -> Option<i128> {
        match (self, format) {
            (&Token::Time { count, unit, is_local }, _) => {
                return time::from_count(count, unit, is_local.then_some(zone));
            }
            (&Token::Long(whole), TimeFormat::Auto) => return Some(time::whole_epoch(whole, None)),
            (&Token::Long(whole), &TimeFormat::Unit(power)) => return Some(time::whole_epoch(whole, Some(power))),
            _ => {}
        }
        let text = self.text().ok()??;
        let text = text.trim_ascii();
        match format {
            TimeFormat::Auto => time::auto(text, None, zone),
            TimeFormat::Unit(power) => time::auto(text, Some(*power), zone),
            TimeFormat::Pattern(pattern) => time::by_pattern(text, pattern, zone),
        }
    }

    /// What sort of value it is, for messages that must not show the value.
    pub fn kind(&self) -> &'static str {
        match self {
            Token::Missing => "missing",
            Token::Null => "null",
            Token::Bool(_) => "a bool",
            Token::Number(_) | Token::Long(_) | Token::Double(_) => "a number",
            Token::Text(_) => "text",
            Token::Time { .. } => "a timestamp",
            Token::Nested => "an object or an array",
            Token::Unreadable => "unreadable",
        }
    }

    /// For messages: short, and safe to print.
    pub fn describe(&self) -> String {
        const MAX_CHARS: usize = 60;
        let short = |text: &str| {
            text.char_indices().nth(MAX_CHARS).map_or(text.to_string(), |(end, _)| format!("{}…", &text[..end]))
        };
        match self {
            Token::Missing | Token::Null | Token::Nested | Token::Unreadable => self.kind().into(),
            Token::Bool(flag) => flag.to_string(),
            Token::Number(digits) => short(digits),
            Token::Text(text) => format!("{:?}", short(text)),
            Token::Long(n) | Token::Time { count: n, .. } => n.to_string(),
            Token::Double(x) => short(&x.to_string()),
        }
    }
}

/// Most readings. With so few digits both numbers are exact, so their quotient is the nearest float.
#[inline]
fn short_decimal(text: &[u8]) -> Option<f64> {
    let (sign, digits) = text.strip_prefix(b"-").map_or((1, text), |digits| (-1, digits));
    let mut whole = 0_i64;
    let mut scale = 1_i64;
    let mut has_point = false;
    for &byte in Some(digits).filter(|digits| (1..=15).contains(&digits.len()))? {
        match byte {
            b'0'..=b'9' => {
                (whole, scale) = (whole * 10 + i64::from(byte - b'0'), if has_point { scale * 10 } else { 1 })
            }
            b'.' if !has_point => has_point = true,
            _ => return None,
        }
    }
    Some((sign * whole) as f64 / scale as f64)
}

fn means_null(text: &str, is_tabular: bool) -> bool {
    let is_among = |words: &[&str], text: &str| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    is_among(&["", "nan", "inf", "infinity"], text.trim_start_matches(['+', '-']))
        || (is_tabular && is_among(&["NA", "N/A", "#N/A", "NULL"], text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_reads_as_the_standard_parser_reads_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let [whole, fraction] = [(); 2].map(|()| random.u64(..) >> random.u32(20..64));
            let sign = ["", "-"][random.usize(..2)];
            let end = ["", "", "e-3"][random.usize(..3)];
            for text in [format!("{sign}{whole}{end}"), format!("{sign}{whole}.{fraction:03}{end}")] {
                let read = Token::Number(&text).number(false).unwrap();
                assert_eq!(read.to_bits(), finite(text.parse().unwrap()).to_bits(), "{text}");
            }
        }
    }
}
