//! Why a record was turned away or lacks a field, in words that name the setting which would read it.

use super::connect;
use super::cursor::{Cursor, Location, Reading};
use super::decode::{DecodeStatus, Decoder, MAX_KEY_BYTES, MAX_RECORD_BYTES, Part};
use super::document::Opened;
use super::raw::RawRecords;
use super::token::Token;
use crate::data::duration::{self, MILLISECOND};
use crate::lang::expr::time::{self, Context};
use crate::lang::topology::{Field, FieldType, Path, TimeFormat};
use bumpalo::Bump;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cause {
    /// For the dead letter, which has the whole record anyway.
    pub with_value: String,
    /// For logs, which more people read than may read the topic.
    pub without_value: String,
}

impl From<String> for Cause {
    /// For words that quote nothing of the record.
    fn from(words: String) -> Self {
        Self { with_value: words.clone(), without_value: words }
    }
}

impl Cause {
    pub fn after(self, start: &str) -> Self {
        Self {
            with_value: format!("{start}{}", self.with_value),
            without_value: format!("{start}{}", self.without_value),
        }
    }
}

/// What is known of whether records have a field. Of two, the greater holds.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    /// No record that could be read has come.
    Unknown,
    /// With what would help.
    Absent(String),
    Seen,
}

/// A record's index, and the place of one of its rows among them.
type Row = (usize, usize);

/// All that a path of the payload begins with, the shortest first.
fn beginnings(path: &Path) -> impl Iterator<Item = Path> {
    let path = if let Path::Member(path) = path { path.as_str() } else { "" };
    path.match_indices(['.', '[']).filter(|(at, _)| *at > 0).map(|(at, _)| Path::Member(path[..at].into()))
}

fn wanted_time(format: &TimeFormat, has_timestamp: bool) -> String {
    match format {
        TimeFormat::Pattern(pattern) if !has_timestamp && time::lacks_year(pattern) => {
            format!("a whole date: the `time_format` {pattern:?} has no year, and the record no Kafka timestamp")
        }
        TimeFormat::Pattern(pattern) if pattern.contains("%Z") => {
            format!("a time in the `time_format` {pattern:?}, with an abbreviation of the source's `timezone`")
        }
        TimeFormat::Pattern(pattern) => format!("a time in the `time_format` {pattern:?}"),
        _ => "a date such as 2026-01-31T08:00:00Z or an epoch number, from 1678 on (see `time_format`)".into(),
    }
}

/// The type that a field wants, and what would let it take this token.
fn wanted_by(field: &Field, token: Token<'_>, arena: &Bump) -> String {
    let is_no_word = matches!(token, Token::Text(text) if text.bytes().skip(1).any(|byte| !byte.is_ascii_lowercase()));
    let may_be_decimal =
        (is_no_word || matches!(token, Token::Bytes(_))) && connect::decimal(token, 0, arena).is_some();
    let remedy = match (field.ty, token) {
        (FieldType::Time, _) => return "a time. Set the field's `time_format`, or `invalid = \"null\"`".into(),
        (_, Token::Nested(json)) if json.starts_with('[') => "Name an element in its `path`, or set `unnest`",
        (_, Token::Nested(json)) if json.contains("\"scale\"") => "If it is Debezium's decimal, set any `scale`",
        (_, Token::Nested(_)) => "Name a member in its `path`",
        (FieldType::Number | FieldType::Id, _) if may_be_decimal && field.scale.is_none() => {
            "If it is Connect's decimal, set the field's `scale`. Otherwise set its `type`, or `invalid = \"null\"`"
        }
        _ => "Set the field's `type`, or `invalid = \"null\"`",
    };
    format!("{}. {remedy}", field.ty.value_type())
}

impl Decoder {
    /// Why a record was turned away.
    pub fn explain(&self, records: &impl RawRecords, row: Row, status: DecodeStatus) -> Cause {
        let arena = Bump::new();
        let mut cursor = Cursor::new(&self.reading, records, 0, 1, &arena);
        cursor.open_row(row);
        let source = &self.source;
        let (what, path, place, wanted) = match (status, source.time.as_ref().zip(self.time.as_ref())) {
            (DecodeStatus::Malformed(Part::Key(index)), _) => {
                let (name, path) = &source.key[index as usize];
                (format!("key `{name}`"), path, &self.key[index as usize], "text or a number".into())
            }
            (DecodeStatus::Malformed(Part::Field(index)), _) => {
                let field = &source.fields[index as usize];
                let place = &self.fields[index as usize];
                (format!("field `{}`", field.name), &field.path, place, wanted_by(field, cursor.find(place), &arena))
            }
            (DecodeStatus::Malformed(Part::Time), Some((path, place))) => {
                ("time".into(), path, place, wanted_time(&source.time_format, cursor.raw.timestamp.is_some()))
            }
            (DecodeStatus::Malformed(Part::Time), None) => {
                let words = "the record has no Kafka timestamp, and the source names no `time` to use instead";
                return words.to_string().into();
            }
            (DecodeStatus::Malformed(Part::Size), _) => {
                let too_long = format!("is over the limit of {} MiB", MAX_RECORD_BYTES >> 20);
                return format!("the payload {}", cursor.payload.fault(&[], 0).unwrap_or(too_long)).into();
            }
            _ => return self.too_far_ahead(&cursor),
        };
        let words = match (cursor.find(place), cursor.choose(place)) {
            (Token::Unreadable, place) => unreadable(&cursor, place, row)
                .unwrap_or_else(|| format!("the {what}, at `{path}`, is not valid UTF-8 text")),
            (_, Location::Computed(_)) => {
                format!("the {what} is the field `{path}`, whose `expr` gives null or over {MAX_KEY_BYTES} bytes")
            }
            (token @ (Token::Missing | Token::Null), _) => {
                let advice = self.why_nothing(records, row, path).map_or(String::new(), |why| format!(". {why}"));
                format!("the {what}, at `{path}`, is {}{advice}", token.kind())
            }
            (token, _) if matches!(status, DecodeStatus::Malformed(Part::Key(_))) && token.text().is_ok() => {
                format!("the {what}, at `{path}`, is over the limit of {MAX_KEY_BYTES} bytes")
            }
            (token, _) => {
                let words = |found: &str| format!("the {what}, at `{path}`, is {found}, which is not {wanted}");
                return Cause { with_value: words(&token.describe()), without_value: words(token.kind()) };
            }
        };
        words.into()
    }

    fn too_far_ahead<R: RawRecords>(&self, cursor: &Cursor<'_, R>) -> Cause {
        let context = Context { sent_millis: cursor.raw.timestamp, ..Context::in_zone(&self.source.timezone) };
        let nanos = self.event_time(cursor, &context).unwrap_or_default();
        let time = time::show_millis((nanos / i128::from(MILLISECOND)).try_into().unwrap_or(i64::MAX));
        let fault =
            format!("is more than `max_future` ({}) ahead of the clock", duration::show(self.source.max_future));
        Cause { with_value: format!("its time, {time}, {fault}"), without_value: format!("its time {fault}") }
    }

    /// For a field that none of these records had.
    pub fn absence(&self, records: &impl RawRecords, field: usize) -> Presence {
        const RECORDS_TRIED: usize = 16;
        let arena = Bump::new();
        let mut cursor = Cursor::new(&self.reading, records, 0, 1, &arena);
        let mut lacks_field = |&index: &usize| {
            matches!(cursor.open_row((index, 0)), Some(Opened::One | Opened::Rows(_)))
                && cursor.find(&self.fields[field]) == Token::Missing
        };
        let Some(index) = (0..records.len().min(RECORDS_TRIED)).find(&mut lacks_field) else {
            return Presence::Unknown;
        };
        let why = self.why_nothing(records, (index, 0), &self.source.fields[field].path);
        Presence::Absent(why.unwrap_or("Check its spelling, or give its `path`".into()))
    }

    /// For a path that is spelt right, and yet begins elsewhere than it seems to.
    fn misleading_path(&self, payload: &[u8], path: &Path) -> Option<String> {
        let Path::Member(path) = path else { return None };
        let after_unnest = self.source.unnest.as_ref().and_then(|unnest| path.strip_prefix(&format!("{unnest}.")));
        if after_unnest.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit())) {
            return Some("A path through the array of `unnest` reads the present element, and needs no index".into());
        }
        let starts_at_envelope = |other: &Path| matches!(other, Path::Member(other) if connect::names_envelope(other));
        let is_enveloped = str::from_utf8(payload).ok().and_then(connect::split_envelope).is_some();
        (is_enveloped && !connect::names_envelope(path) && self.source.paths().any(starts_at_envelope))
            .then(|| format!("Another path begins at Connect's envelope, so this one must too: `payload.{path}`"))
    }

    /// Why a path finds nothing in a row, unless the record just has no such member.
    fn why_nothing(&self, records: &impl RawRecords, row: Row, path: &Path) -> Option<String> {
        let raw = records.get(row.0);
        let path = match path {
            Path::Key | Path::KeyMember(_) if raw.key.is_none() => {
                return Some("The record has no Kafka key, so name a member of the payload".into());
            }
            Path::Timestamp => return Some("The record has no Kafka timestamp".into()),
            Path::Header(_) if records.to_owned(row.0).headers.is_empty() => {
                return Some("The record has no headers".into());
            }
            other => other.alternatives().first()?,
        };
        if let Some(advice) = self.misleading_path(raw.payload.unwrap_or_default(), path) {
            return Some(advice);
        }
        let reading = self.of_beginnings.get_or_init(|| {
            let all: Vec<_> = self.source.paths().flat_map(beginnings).collect();
            Reading::new(&self.source, &self.reading.topic, all.iter(), &self.schemas)
        });
        let arena = Bump::new();
        let mut cursor = Cursor::new(reading, records, 0, 1, &arena);
        cursor.open_row(row)?;
        let found = beginnings(path).map(|start| (cursor.find(&reading.locate(&self.source, &start)), start));
        let (token, start) = found.filter(|(token, _)| *token != Token::Missing).last()?;
        let rest = &path.to_string()[start.to_string().len()..];
        let picks_element = rest.starts_with('[') || rest[1..].starts_with(|c: char| c.is_ascii_digit());
        match token {
            Token::Nested(json) if json.starts_with('[') && picks_element => {
                Some(format!("`{start}` has no such element"))
            }
            Token::Nested(json) if json.starts_with('[') => Some(format!(
                "`{start}` is an array: set `unnest = \"{start}\"`, or name an element, as in `{start}.0{rest}`"
            )),
            Token::Null => Some(format!(
                "`{start}` is null. If such records have the value elsewhere, list both paths, as in [\"{path}\", \"other.path\"]"
            )),
            Token::Nested(_) | Token::Unreadable => None,
            Token::Text(text) if text.trim_start().starts_with('{') => None,
            other => Some(format!("`{start}` is {}, and has no members", other.kind())),
        }
    }
}

/// `None` if the fault is in that value alone.
fn unreadable<R: RawRecords>(cursor: &Cursor<'_, R>, place: &Location, (index, row): Row) -> Option<String> {
    match place {
        Location::Payload(_) => cursor.records.to_owned(index).flaw.or_else(|| {
            Some(format!("the payload {}", cursor.payload.fault(cursor.raw.payload.unwrap_or_default(), row)?))
        }),
        Location::Key(_) => Some(format!("the Kafka key {}", cursor.key.fault(cursor.raw.key.unwrap_or_default(), 0)?)),
        _ => None,
    }
}
