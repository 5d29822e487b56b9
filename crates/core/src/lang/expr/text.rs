//! Plain functions that take or give text.

use super::plain::Arguments;
use crate::data::{Array, Cell, Text, Truth, finite};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use smol_str::{SmolStrBuilder, StrExt};
use std::fmt::Write;
use std::net::IpAddr;

/// `replace` gives null for a longer result. A few in a row could otherwise fill all memory.
const MAX_REPLACED_BYTES: usize = 16 << 20;

/// Null passes through.
fn map_text<R: Cell>(args: &Arguments<'_>, out: &mut Array, function: impl Fn(&str) -> R) {
    args.map(out, |text: &Text| text.as_deref().map_or(R::NULL, &function));
}

pub fn lower(args: &Arguments<'_>, out: &mut Array) {
    // Only `str`'s own method knows the Greek final sigma.
    map_text(args, out, |t| Some(if t.is_ascii() { t.to_ascii_lowercase_smolstr() } else { t.to_lowercase().into() }));
}

pub fn upper(args: &Arguments<'_>, out: &mut Array) {
    map_text(args, out, |text| Some(text.to_uppercase_smolstr()));
}

pub fn length(args: &Arguments<'_>, out: &mut Array) {
    map_text(args, out, |text| text.chars().count() as f64);
}

pub fn number(args: &Arguments<'_>, out: &mut Array) {
    map_text(args, out, |text| text.trim().parse().map_or(f64::NULL, finite));
}

fn test_pair(args: &Arguments<'_>, out: &mut Array, test: impl Fn(&str, &str) -> bool) {
    args.zip(out, |a: &Text, b| a.as_ref().zip(b.as_ref()).map_or(Truth::Null, |(a, b)| test(a, b).into()));
}

pub fn contains(args: &Arguments<'_>, out: &mut Array) {
    test_pair(args, out, |text, part| text.contains(part));
}

pub fn starts_with(args: &Arguments<'_>, out: &mut Array) {
    test_pair(args, out, |text, start| text.starts_with(start));
}

pub fn ends_with(args: &Arguments<'_>, out: &mut Array) {
    test_pair(args, out, |text, end| text.ends_with(end));
}

pub fn replace(args: &Arguments<'_>, out: &mut Array) {
    let [texts, olds, news]: [&[Text]; 3] = std::array::from_fn(|index| args.cells(index));
    out.refill((0..args.len).map(|row| -> Text {
        let text = texts[row].as_ref()?;
        let old = olds[row].as_deref()?;
        let new = news[row].as_deref()?;
        let matches = if old.is_empty() { 0 } else { text.matches(old).count() };
        if matches == 0 {
            return Some(text.clone());
        }
        let bytes = text.len() - matches * old.len() + matches * new.len();
        (bytes <= MAX_REPLACED_BYTES).then(|| text.replace_smolstr(old, new))
    }));
}

pub fn matches(args: &Arguments<'_>, out: &mut Array) {
    let regex = args.literals.regex.as_ref().expect("the checker compiles the regex");
    map_text(args, out, |text| Truth::from(regex.is_match(text)));
}

pub fn extract(args: &Arguments<'_>, out: &mut Array) {
    let regex = args.literals.regex.as_ref().expect("the checker compiles the regex");
    let group = usize::from(regex.captures_len() > 1);
    let mut groups = regex.capture_locations();
    out.refill(args.cells::<Text>(0).iter().map(|text| -> Text {
        let text = text.as_deref()?;
        regex.captures_read(&mut groups, text)?;
        let (start, end) = groups.get(group)?;
        Some(text[start..end].into())
    }));
}

pub fn in_cidr(args: &Arguments<'_>, out: &mut Array) {
    map_text(args, out, |text| {
        let Ok(address) = text.parse::<IpAddr>() else { return Truth::Null };
        let address = address.to_canonical();
        args.literals.networks.iter().any(|network| network.contains(&address)).into()
    });
}

pub fn relevance(args: &Arguments<'_>, out: &mut Array) {
    let terms = args.literals.terms.as_ref().expect("the checker reads the terms");
    map_text(args, out, |text| terms.score(text));
}

pub fn format(args: &Arguments<'_>, out: &mut Array) {
    let pattern = args.literals.first_text();
    out.refill((0..args.len).map(|row| {
        let mut text = SmolStrBuilder::new();
        for (index, piece) in pattern.split("{}").enumerate() {
            text.push_str(piece);
            if index < args.args.len() {
                write!(text, "{}", args.array(index).value(row)).expect("writing to memory");
            }
        }
        Some(text.finish())
    }));
}

pub fn format_time(args: &Arguments<'_>, out: &mut Array) {
    let zone = args.literals.zone.clone().unwrap_or(TimeZone::UTC);
    args.map(out, |seconds: &f64| -> Text {
        // A float's digits end near the microsecond, so any beyond would be noise.
        let micros = Some((seconds * 1e6).round()).filter(|micros| !micros.is_null())?;
        let time = Timestamp::from_microsecond(micros as i64).ok()?.to_zoned_datetime(zone.clone());
        jiff::fmt::strtime::format(args.literals.first_text(), &time).ok().map(Into::into)
    });
}
