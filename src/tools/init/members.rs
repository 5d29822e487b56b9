//! The members that a sample's records have, and what each seems to be.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use inphase_core::format::sample::{Kind, Tree};
use inphase_core::lang::expr::time::{self, Context};
use std::collections::HashSet;

pub const TIME_WORDS: [&str; 8] = ["time", "timestamp", "ts", "t", "date", "datetime", "at", "when"];
pub const KEY_WORDS: [&str; 4] = ["id", "key", "serial", "uuid"];
/// Deeper members, and more of them, are left out.
const MAX_DEPTH: usize = 4;
const MAX_PATHS: usize = 200;
const MAX_PATH_BYTES: usize = 800;
/// A whole number with more is an id, and no quantity.
const MAX_DIGITS: usize = 15;

pub struct Member {
    /// Empty for the whole value.
    pub path: String,
    /// As text, from each record that has one.
    pub values: Vec<String>,
    /// Whether its format says that it is a time.
    is_typed_time: bool,
}

#[derive(Default)]
pub struct Members {
    pub all: Vec<Member>,
    /// The paths of arrays, each with whether it has objects in it.
    pub arrays: Vec<(String, bool)>,
}

pub fn joined(start: &str, rest: &str) -> String {
    [start, rest].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(".")
}

/// Jackson writes a date and time as an array of numbers.
fn as_time(elements: &[Tree]) -> Option<String> {
    let parts: Vec<&str> = elements.iter().map(Tree::text).collect::<Option<_>>()?;
    let nanos = time::from_parts(&format!("[{}]", parts.join(",")), &Context::utc()).filter(|_| parts[0].len() == 4)?;
    Some(jiff::Timestamp::from_nanosecond(nanos).ok()?.to_string())
}

impl Members {
    pub fn of<'t>(records: impl IntoIterator<Item = &'t Tree>) -> Self {
        let mut members = Self::default();
        records.into_iter().for_each(|record| members.add(record, "", 0));
        members
    }

    /// With more before each path.
    pub fn under(mut self, start: &str) -> Self {
        self.all.iter_mut().for_each(|member| member.path = joined(start, &member.path));
        self.arrays.iter_mut().for_each(|(path, _)| *path = joined(start, path));
        self
    }

    fn add(&mut self, tree: &Tree, path: &str, depth: usize) {
        match tree {
            _ if path.len() > MAX_PATH_BYTES || path.starts_with('$') => {}
            Tree::Leaf(kind, text) => self.add_value(path, *kind, text),
            Tree::Array(elements) if let Some(text) = as_time(elements) => self.add_value(path, Kind::Time, &text),
            Tree::Array(elements) => {
                let has_objects = elements.iter().any(|element| matches!(element, Tree::Object(_)));
                match self.arrays.iter().position(|(known, _)| known == path) {
                    Some(at) => self.arrays[at].1 |= has_objects,
                    None if self.arrays.len() < MAX_PATHS => self.arrays.push((path.into(), has_objects)),
                    None => {}
                }
            }
            Tree::Object(members) if depth < MAX_DEPTH => {
                for (name, member) in members.iter().filter(|(name, _)| !name.is_empty()) {
                    self.add(member, &joined(path, name), depth + 1);
                }
            }
            Tree::Object(_) | Tree::Null => {}
        }
    }

    fn add_value(&mut self, path: &str, kind: Kind, text: &str) {
        if self.all.len() < MAX_PATHS && self.all.iter().all(|member| member.path != path) {
            self.all.push(Member { path: path.into(), values: Vec::new(), is_typed_time: kind == Kind::Time });
        }
        if let Some(member) = self.all.iter_mut().find(|member| member.path == path) {
            member.values.push(text.into());
        }
    }

    /// So that no array is left out without a word, and no decimal is taken for text.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let is_short_base64 = |value: &str| value.len() <= 16 && BASE64_STANDARD.decode(value).is_ok();
        let decimals = self.all.iter().filter(move |member| {
            member.known().all(is_short_base64) && member.known().any(|value| value.ends_with('='))
        });
        let decimals = decimals
            .map(|member| format!("If `{}` is Connect's decimal, make it a number with a `scale`.", member.path));
        let arrays = self.arrays.iter().map(|(path, has_objects)| {
            let rest = if *has_objects { ".NAME" } else { "" };
            format!("`{path}` is an array. `{path}.0{rest}` reads one element, and `unnest` makes each a record.")
        });
        arrays.chain(decimals)
    }
}

/// `deviceId` and `device_id` both have `id`.
pub fn words(path: &str) -> Vec<String> {
    let mut spaced = String::new();
    for c in path.chars() {
        spaced.extend((c.is_uppercase() && spaced.ends_with(char::is_lowercase)).then_some(' ').into_iter().chain([c]));
    }
    spaced
        .to_lowercase()
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(Into::into)
        .collect()
}

pub fn nanos(value: &str) -> Option<i64> {
    time::auto(value, None, &Context::utc())?.try_into().ok()
}

/// Such as 02100, a phone number, 12E3 or an id of many digits. As a number it would not be written as it was.
fn is_code(value: &str) -> bool {
    let digits = value.strip_prefix(['-', '+']).unwrap_or(value);
    let is_padded = (digits.len() > 1 && digits.starts_with('0')) || (digits.len() > 6 && value.starts_with('+'));
    let is_whole = digits.bytes().all(|byte| byte.is_ascii_digit());
    let has_letter = !is_whole && digits.bytes().all(|byte| byte.is_ascii_alphanumeric());
    (is_whole && (is_padded || digits.len() > MAX_DIGITS))
        || (has_letter && digits.starts_with(|c: char| c.is_ascii_digit()))
}

impl Member {
    pub fn has_word(&self, among: &[&str]) -> bool {
        words(&self.path).iter().any(|word| among.contains(&word.as_str()))
    }

    fn known(&self) -> impl Iterator<Item = &str> {
        self.values.iter().map(String::as_str).filter(|value| !["", "NA", "N/A", "#N/A", "NULL"].contains(value))
    }

    fn is_number(&self) -> bool {
        self.known().all(|value| (value.parse::<f64>().is_ok() || crate::files::is_number(value)) && !is_code(value))
    }

    /// Like 20240304, which would pass for an epoch number.
    pub fn is_compact_date(&self) -> bool {
        self.known().all(|value| value.len() == 8 && time::by_pattern(value, "%Y%m%d", &Context::utc()).is_some())
    }

    /// A number is a time only under a time's name.
    pub fn is_time(&self) -> bool {
        let is_dated =
            |value: &str| value.parse::<f64>().is_err() && (nanos(value).is_some() || crate::files::is_date(value));
        let is_epoch = self.has_word(&TIME_WORDS) && self.known().all(|value| nanos(value).is_some());
        self.known().next().is_some() && (self.is_typed_time || self.known().all(is_dated) || is_epoch)
    }

    pub fn ty(&self) -> &'static str {
        // Debezium writes a date as days, which without its schema would be read as seconds.
        let is_small = |value: &str| value.parse::<f64>().is_ok_and(|x| x.abs() < 1e8);
        match self {
            _ if self.known().next().is_none() => "text",
            _ if self.known().all(|value| ["true", "false"].contains(&&*value.to_lowercase())) => "bool",
            _ if self.is_time() && !self.known().all(is_small) => "time",
            _ if self.is_number() => "number",
            _ => "text",
        }
    }

    pub fn distinct(&self) -> usize {
        self.values.iter().collect::<HashSet<_>>().len()
    }
}
