//! What a path finds in a record, and how each type of field reads it.

use crate::data::duration::SECOND;
use crate::data::{Cell, Id, Truth, finite, short};
use crate::lang::expr::time::{self, Context};
use crate::lang::topology::{MAX_SCALE, TimeFormat};
use dashu_int::IBig;
use std::borrow::Cow;
use std::fmt::Write;

/// Of a decimal: over 600 digits. Writing out a longer one would take long.
const MAX_DECIMAL_BYTES: usize = 256;
/// A float holds every whole number with up to so many.
const SAFE_DIGITS: usize = 15;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Token<'a> {
    #[default]
    Missing,
    Null,
    Bool(bool),
    /// With its digits as written.
    Number(&'a str),
    Text(&'a str),
    Long(i64),
    Unsigned(u64),
    Double(f64),
    /// A whole number in two's complement, of which the last `scale` digits are decimals.
    Decimal {
        unscaled: &'a [u8],
        scale: i32,
    },
    Bytes(&'a [u8]),
    Uuid(&'a [u8; 16]),
    /// So many units since the epoch, each of so many nanoseconds, and perhaps on a clock that names no zone.
    Time {
        count: i64,
        unit: i64,
        is_local: bool,
    },
    /// So many such units since midnight.
    TimeOfDay {
        count: i64,
        unit: i64,
    },
    /// Since the epoch.
    Instant {
        seconds: i64,
        nanos: i32,
    },
    /// An object or an array, as JSON. Other formats give an empty one.
    Nested(&'a str),
    /// It, or the payload, key or header that would hold it, cannot be read.
    Unreadable,
}

/// The token is not of the type wanted.
#[derive(Debug, PartialEq)]
pub struct Mismatch;

impl<'a> Token<'a> {
    pub const OBJECT: Token<'static> = Token::Nested("{}");
    pub const ARRAY: Token<'static> = Token::Nested("[]");

    pub fn decimal(unscaled: &'a [u8], scale: i64) -> Result<Self, super::Flaw> {
        if unscaled.len() > MAX_DECIMAL_BYTES || scale.unsigned_abs() > MAX_SCALE as u64 {
            return Err("it has a decimal over the limit of 256 bytes, or of a scale over 1,000");
        }
        Ok(Token::Decimal { unscaled, scale: scale as i32 })
    }

    /// By its shortest digits, so that 0.1 is what it is in JSON, and not 0.10000000149.
    pub fn float(x: f32) -> Self {
        Token::Double(ryu::Buffer::new().format(x).parse().unwrap_or(f64::NAN))
    }

    #[inline(always)]
    pub fn utf8(bytes: &'a [u8]) -> Self {
        short::utf8(bytes).map_or(Token::Unreadable, Token::Text)
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Token::Missing | Token::Null)
    }

    #[inline(always)]
    pub fn text(&self) -> Result<Option<Cow<'a, str>>, Mismatch> {
        match *self {
            Token::Text(text) | Token::Number(text) => Ok(Some(text.into())),
            _ => self.written_out(),
        }
    }

    fn written_out(&self) -> Result<Option<Cow<'a, str>>, Mismatch> {
        Ok(Some(match *self {
            Token::Missing | Token::Null => return Ok(None),
            Token::Text(text) | Token::Number(text) => text.into(),
            Token::Bool(flag) => (if flag { "true" } else { "false" }).into(),
            Token::Long(n) => n.to_string().into(),
            Token::Unsigned(n) => n.to_string().into(),
            Token::Double(x) => x.to_string().into(),
            Token::Decimal { unscaled, scale } => decimal_digits(unscaled, scale).into(),
            Token::Bytes(bytes) => hex(bytes).into(),
            Token::Uuid(bytes) => uuid(bytes).into(),
            Token::Time { count, unit, is_local } => {
                time::show_exactly(i128::from(count) * i128::from(unit), unit, is_local).into()
            }
            Token::TimeOfDay { count, unit } => time_of_day(i128::from(count) * i128::from(unit)).into(),
            Token::Instant { seconds, nanos } => time::show_exactly(nanoseconds(seconds, nanos), 1, false).into(),
            Token::Nested(_) | Token::Unreadable => return Err(Mismatch),
        }))
    }

    /// Reads a type other than text, for which some texts stand for null.
    #[inline(never)]
    fn parse<T: Cell>(&self, is_tabular: bool, parse: impl Fn(&str) -> Option<T>) -> Result<T, Mismatch> {
        if let Token::Bytes(_) = self {
            return Err(Mismatch);
        }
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
            Token::Long(count) | Token::Time { count, .. } | Token::TimeOfDay { count, .. } => Ok(count as f64),
            Token::Unsigned(count) => Ok(count as f64),
            Token::Instant { seconds, nanos } => Ok(in_seconds(nanoseconds(seconds, nanos))),
            _ => self.parse(is_tabular, |text| text.parse().ok().map(finite)),
        }
    }

    #[inline]
    pub fn id(&self, is_tabular: bool) -> Result<Id, Mismatch> {
        let whole = match *self {
            Token::Number(digits) | Token::Text(digits) if digits.len() > SAFE_DIGITS => whole_number(digits),
            Token::Long(count) | Token::Time { count, .. } => Some(count.into()),
            Token::Unsigned(count) => Some(count.into()),
            Token::Decimal { unscaled, scale } => whole_number(&decimal_digits(unscaled, scale)),
            _ => None,
        };
        whole.map_or_else(|| self.number(is_tabular).map(Id::from), |whole| Ok(Id::from_whole(whole)))
    }

    pub fn truth(&self, is_tabular: bool) -> Result<Truth, Mismatch> {
        self.parse(is_tabular, |text| {
            let is = |word: &str, digit: &str| text == digit || text.eq_ignore_ascii_case(word);
            (is("true", "1") || is("false", "0")).then(|| is("true", "1").into())
        })
    }

    /// A `time` field, in epoch seconds. It is read by the first of the formats that fits.
    pub fn seconds(&self, is_tabular: bool, formats: &[&TimeFormat], context: &Context<'_>) -> Result<f64, Mismatch> {
        if let Token::TimeOfDay { count, unit } = *self {
            return Ok(in_seconds(i128::from(count) * i128::from(unit)));
        }
        let mut readings = formats.iter().filter_map(|format| self.instant(format, context));
        let nanos = match readings.next() {
            Some(first) if !time::is_in_calendar(first) => readings.next().or(Some(first)),
            first => first,
        };
        nanos.map_or_else(|| self.parse(is_tabular, |_| None), |nanos| Ok(in_seconds(nanos)))
    }

    /// An event time, in nanoseconds.
    #[inline]
    pub fn instant(&self, format: &TimeFormat, context: &Context<'_>) -> Option<i128> {
        let text = match (*self, format) {
            (Token::Number(text) | Token::Text(text), _) => Cow::Borrowed(text),
            (Token::Time { count, unit, is_local }, _) => {
                return Some(time::from_count(count, unit, is_local.then_some(context)));
            }
            (Token::Instant { seconds, nanos }, _) => return Some(nanoseconds(seconds, nanos)),
            (Token::Long(whole), TimeFormat::Auto) => return Some(time::whole_epoch(whole, None)),
            (Token::Long(whole), &TimeFormat::Unit(power)) => return Some(time::whole_epoch(whole, Some(power))),
            (Token::Nested(json), _) => return time::from_parts(json, context),
            (Token::Bytes(_) | Token::TimeOfDay { .. }, _) => return None,
            _ => self.text().ok()??,
        };
        let text = text.trim();
        match format {
            TimeFormat::Auto => time::auto(text, None, context),
            TimeFormat::Unit(power) => time::auto(text, Some(*power), context),
            TimeFormat::Pattern(pattern) => time::by_pattern(text, pattern, context),
        }
    }

    /// What sort of value it is, for messages that must not show the value.
    pub fn kind(&self) -> &'static str {
        match self {
            Token::Missing => "missing",
            Token::Null => "null",
            Token::Bool(_) => "a bool",
            Token::Number(_) | Token::Long(_) | Token::Unsigned(_) | Token::Double(_) | Token::Decimal { .. } => {
                "a number"
            }
            Token::Text(_) | Token::Uuid(_) => "text",
            Token::Bytes(_) => "bytes",
            Token::Time { .. } | Token::Instant { .. } => "a timestamp",
            Token::TimeOfDay { .. } => "a time of day",
            Token::Nested(json) if json.starts_with('[') => "an array",
            Token::Nested(_) => "an object",
            Token::Unreadable => "unreadable",
        }
    }

    /// For messages: short, and safe to print.
    pub fn describe(&self) -> String {
        const MAX_CHARS: usize = 60;
        let Ok(Some(text)) = self.text() else { return self.kind().into() };
        let short =
            text.char_indices().nth(MAX_CHARS).map_or(text.to_string(), |(end, _)| format!("{}…", &text[..end]));
        if let Token::Text(_) = self { format!("{short:?}") } else { short }
    }
}

pub fn nanoseconds(seconds: i64, nanos: i32) -> i128 {
    i128::from(seconds) * i128::from(SECOND) + i128::from(nanos)
}

/// Whole microseconds are divided at once, which gives the float that their digits would.
pub fn in_seconds(nanos: i128) -> f64 {
    let second = i128::from(SECOND);
    if nanos % 1000 == 0 {
        (nanos / 1000) as f64 / 1e6
    } else {
        (nanos / second) as f64 + (nanos % second) as f64 / second as f64
    }
}

/// It may have decimals that are all zero.
fn whole_number(text: &str) -> Option<i128> {
    let (whole, fraction) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
    whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        _ = write!(text, "{byte:02x}");
        text
    })
}

pub fn uuid(bytes: &[u8; 16]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex(&bytes[group])).join("-")
}

fn decimal_digits(unscaled: &[u8], scale: i32) -> String {
    let digits = IBig::from_be_bytes(unscaled).to_string();
    let (sign, digits) = digits.split_at(usize::from(digits.starts_with('-')));
    let Ok(scale @ 1..) = usize::try_from(scale) else {
        return format!("{sign}{digits}{}", "0".repeat(scale.unsigned_abs() as usize));
    };
    let padded = format!("{digits:0>width$}", width = scale + 1);
    let (whole, fraction) = padded.split_at(padded.len() - scale);
    format!("{sign}{whole}.{fraction}")
}

/// MySQL's may be negative, or over a day.
fn time_of_day(nanos: i128) -> String {
    let sign = if nanos < 0 { "-" } else { "" };
    let seconds = nanos.abs() / i128::from(SECOND);
    let fraction = format!(".{:09}", nanos.abs() % i128::from(SECOND));
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!("{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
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
