//! CSV and InfluxDB's line protocol, where each line of a payload is a record.

use super::Flaw;
use super::token::Token;
use super::walk::{Node, Shape, Visited};
use bumpalo::Bump;
use csv_core::ReadRecordResult;
use influxdb_line_protocol::{FieldValue, ParsedLine, parse_lines, split_lines};

/// A line's values by name, or why it has none. That follows "the payload".
pub type Line<'l, 'a> = Result<&'l [(&'l str, Token<'a>)], &'static str>;

/// A line or one of its values, for `walk`.
#[derive(Clone, Copy)]
pub enum Cells<'l, 'a> {
    All(&'l [(&'l str, Token<'a>)]),
    One(Token<'a>),
}

impl<'a> Node<'a> for Cells<'_, 'a> {
    fn shape(self) -> Shape {
        if let Cells::All(_) = self { Shape::Object } else { Shape::Leaf }
    }

    fn token(self) -> Result<Token<'a>, Flaw> {
        Ok(if let Cells::One(token) = self { token } else { Token::OBJECT })
    }

    fn members(self, visit: &mut dyn FnMut(&str, Self) -> Visited) -> Visited {
        let Cells::All(cells) = self else { return Ok(()) };
        cells.iter().try_for_each(|&(name, token)| visit(name, Cells::One(token)))
    }

    fn elements(self, _: &mut dyn FnMut(Self) -> Visited) -> Visited {
        Ok(())
    }
}

pub fn influx<'a>(bytes: &[u8], arena: &'a Bump, visit: &mut dyn FnMut(Line<'_, 'a>) -> Visited) -> Visited {
    let mut cells = Vec::new();
    let mut read = |line: &[u8]| {
        let Ok(line) = str::from_utf8(line.trim_ascii()) else { return visit(Err("has a line that is not UTF-8")) };
        match parse_lines(line).next() {
            None => Ok(()),
            Some(Err(_)) => visit(Err("has a line that is not line protocol, as `format = \"influx\"` says it is")),
            Some(Ok(parsed)) => {
                cells.clear();
                name_parts(&parsed, arena, &mut cells);
                visit(Ok(&cells))
            }
        }
    };
    // A quoted field may hold a line break. But a quote that is never closed must cost no other line.
    let Some(text) = str::from_utf8(bytes).ok().filter(|text| text.contains('"')) else {
        return bytes.split(|&byte| byte == b'\n').try_for_each(read);
    };
    split_lines(text).try_for_each(|line| {
        match line.contains('\n') && !parse_lines(line.trim()).all(|line| line.is_ok()) {
            true => line.lines().try_for_each(|line| read(line.as_bytes())),
            false => read(line.as_bytes()),
        }
    })
}

/// As Telegraf's JSON has them.
fn name_parts<'a>(line: &ParsedLine<'_>, arena: &'a Bump, cells: &mut Vec<(&'a str, Token<'a>)>) {
    let text = |text: &str| Token::Text(arena.alloc_str(text));
    let named = |group: &str, name: &str| bumpalo::format!(in arena, "{}.{}", group, name).into_bump_str();
    cells.push(("name", text(&line.series.measurement)));
    cells.extend(line.series.tag_set.iter().flatten().map(|(name, value)| (named("tags", name), text(value))));
    cells.extend(line.field_set.iter().map(|(name, value)| {
        let token = match value {
            FieldValue::I64(whole) => Token::Long(*whole),
            FieldValue::U64(whole) => Token::Unsigned(*whole),
            FieldValue::F64(x) => Token::Double(*x),
            FieldValue::Boolean(flag) => Token::Bool(*flag),
            FieldValue::String(string) => text(string),
        };
        (named("fields", name), token)
    }));
    cells.extend(line.timestamp.map(|count| ("timestamp", Token::Long(count))));
}

/// Reads the payloads of one batch.
pub struct Csv<'p> {
    columns: &'p [String],
    reader: Box<csv_core::Reader>,
    /// A row's cells without their quotes, end to end, and where each ends.
    unquoted: Vec<u8>,
    ends: Vec<usize>,
}

impl<'p> Csv<'p> {
    pub fn new(columns: &'p [String]) -> Self {
        Self { columns, reader: Box::new(csv_core::Reader::new()), unquoted: Vec::new(), ends: Vec::new() }
    }

    /// An empty row is passed over, and so is one that has the columns' names.
    pub fn read<'a>(
        &mut self,
        mut bytes: &[u8],
        arena: &'a Bump,
        visit: &mut dyn FnMut(Line<'_, 'a>) -> Visited,
    ) -> Visited {
        self.reader.reset();
        self.unquoted.resize(self.unquoted.len().max(bytes.len() + 1), 0);
        let mut cells = Vec::new();
        loop {
            let before = bytes;
            let Some(count) = self.next_row(&mut bytes) else { return Ok(()) };
            let has_open_quote =
                before[..before.len() - bytes.len()].iter().filter(|&&byte| byte == b'"').count() % 2 == 1;
            let starts = [0].into_iter().chain(self.ends.iter().copied());
            let token = |(start, &end): (usize, &usize)| match self.unquoted[start..end].trim_ascii() {
                [] => Token::Null,
                cell => Token::utf8(arena.alloc_slice_copy(cell)),
            };
            cells.clear();
            cells.extend(self.columns.iter().map(String::as_str).zip(starts.zip(&self.ends[..count]).map(token)));
            let is_header = cells.iter().all(|&(name, token)| name.is_empty() || token == Token::Text(name));
            if has_open_quote && self.unquoted[..self.ends[count - 1]].contains(&b'\n') {
                visit(Err("has a row with a quote that is never closed"))?;
            } else if count == self.columns.len() && !is_header {
                visit(Ok(&cells))?;
            } else if count != self.columns.len() && self.ends[count - 1] > 0 {
                visit(Err("has a row with another number of cells than `columns` names"))?;
            }
        }
    }

    /// Returns its number of cells.
    fn next_row(&mut self, bytes: &mut &[u8]) -> Option<usize> {
        let mut written = 0;
        let mut count = 0;
        loop {
            let (result, read, more, ended) =
                self.reader.read_record(bytes, &mut self.unquoted[written..], &mut self.ends[count..]);
            *bytes = &bytes[read..];
            written += more;
            count += ended;
            match result {
                ReadRecordResult::Record => return Some(count),
                ReadRecordResult::End => return None,
                ReadRecordResult::OutputEndsFull => self.ends.resize(2 * count + 16, 0),
                ReadRecordResult::OutputFull => self.unquoted.resize(2 * written + 16, 0),
                ReadRecordResult::InputEmpty => {}
            }
        }
    }
}
