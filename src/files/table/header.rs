//! Finds a table's delimiter and its header, which may come after a title, and be written a little otherwise than
//! the topology has it.

use super::{cell_text, reader};
use anyhow::{Result, bail};
use std::borrow::Cow;
use std::cmp::Reverse;

const DELIMITERS: [u8; 4] = [b',', b'\t', b';', b'|'];
/// The header is among this many first rows.
const MAX_ROWS: usize = 50;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Number,
    /// With no `time_format` pattern of its own.
    Time,
    Other,
}

#[derive(Debug, Clone)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
}

pub struct Header {
    pub delimiter: u8,
    /// Up to and including it.
    pub rows: usize,
    pub written: Vec<String>,
    /// Those that are wanted have the names by which they are.
    pub columns: Vec<Column>,
}

fn loosely(name: &str) -> String {
    name.to_lowercase().split([' ', '_', '-']).collect()
}

/// Whether a line could be a header that has this column.
pub fn names(line: &[u8], column: &str) -> bool {
    line.split(|byte| DELIMITERS.contains(byte))
        .any(|cell| loosely(cell_text(cell).trim_matches('"')) == loosely(column))
}

impl Header {
    /// The row that names the most wanted columns. Among equals, the first that is as wide as most rows are.
    /// `None` if there are no rows.
    pub fn find(sample: &[u8], wanted: &[Column]) -> Result<Option<Header>> {
        let loose: Vec<_> = wanted.iter().map(|column| loosely(&column.name)).collect();
        let mut candidates = Vec::new();
        for delimiter in DELIMITERS {
            let rows = reader(delimiter, sample).into_byte_records().take(MAX_ROWS).flatten();
            let rows: Vec<Vec<String>> =
                rows.map(|row| row.iter().map(|cell| cell_text(cell).into()).collect()).collect();
            let filled = |row: &[String]| row.iter().filter(|cell| !cell.is_empty()).count();
            for (index, row) in rows.iter().enumerate().filter(|(_, row)| filled(row) > 0) {
                let named = loose.iter().filter(|name| row.iter().any(|cell| loosely(cell) == **name)).count();
                let alike = rows.iter().filter(|other| other.len() == row.len() && row.len() > 1).count();
                let is_full = 2 * filled(row) > row.len();
                candidates.push(((named, alike, is_full, Reverse(index), row.len()), delimiter, row.clone()));
            }
        }
        let Some(((.., Reverse(index), _), delimiter, written)) =
            candidates.into_iter().rev().max_by_key(|candidate| candidate.0)
        else {
            return Ok(None);
        };

        let mut columns: Vec<_> = written.iter().map(|name| Column { name: name.clone(), kind: Kind::Other }).collect();
        for (column, loose) in wanted.iter().zip(loose) {
            let is_exact = written.contains(&column.name);
            let is_taken = |name: &String| wanted.iter().any(|other| other.name == *name);
            let fits =
                |name: &String| if is_exact { *name == column.name } else { loosely(name) == loose && !is_taken(name) };
            match (0..written.len()).filter(|&at| fits(&written[at])).collect::<Vec<_>>()[..] {
                [] => {}
                [at] => columns[at] = column.clone(),
                [first, second, ..] => {
                    bail!("columns {} and {} could both be `{}`; rename one", first + 1, second + 1, column.name)
                }
            }
        }
        Ok(Some(Header { delimiter, rows: index + 1, written, columns }))
    }

    /// Why a row's cells cannot be told apart, if so. Empty ones at its end may be left out.
    pub fn misfit(&self, cells: &[Cow<'_, str>], has_open_quote: bool) -> Option<String> {
        let named = self.written.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        if cells.iter().skip(named).any(|cell| !cell.is_empty()) {
            return Some(format!("the row has {} cells, and the header {named}", cells.len()));
        }
        let has_swallowed = cells.len() < named && cells.last().is_some_and(|last| last.contains('\n'));
        (has_open_quote || has_swallowed)
            .then(|| "a quote in the row is never closed, so it takes in the lines after it".into())
    }
}
