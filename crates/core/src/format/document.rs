//! A record's payload or its key, in whichever format it has, as the tokens at a few paths.

use super::lines::{self, Cells, Csv, Line};
use super::raw::{Encoding, RawRecords};
use super::schemas::{Plans, ScanError, Scanner, SchemaRef, Schemas, Side, Subject};
use super::token::Token;
use super::walk::{Rows, TOO_MANY_ELEMENTS, TOO_MUCH_TEXT, walk};
use super::wanted::{Wanted, has_selector};
use super::{Flaw, json, key, resemblance};
use crate::data::short;
use crate::lang::topology::{Format, KeyFormat, Source};
use bumpalo::Bump;
use std::sync::Arc;

/// Each has a slot, which is its place.
pub struct Paths {
    /// The empty path is the whole value. If it is there, it is last.
    pub all: Vec<String>,
    /// Whether nothing is unnested or selected.
    pub is_flat: bool,
    tree: Wanted,
}

impl Paths {
    pub fn new(all: Vec<String>, unnest: Option<&str>) -> Self {
        let is_flat = unnest.is_none_or(str::is_empty) && !all.iter().any(|path| has_selector(path));
        Self { tree: Wanted::new(&all, unnest), all, is_flat }
    }

    pub fn has_whole(&self) -> bool {
        self.all.last().is_some_and(String::is_empty)
    }

    pub fn tree(&self) -> (&Wanted, usize) {
        (&self.tree, self.all.len())
    }
}

/// Where a reader has put the tokens of a document.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Found {
    /// In the tokens that it was given.
    One,
    /// In the rows that it was given.
    Rows,
    /// There is nothing in it.
    Tombstone,
}

/// What one source reads on one side of its records.
pub struct Projection {
    side: Side,
    format: Format,
    key_format: KeyFormat,
    columns: Vec<String>,
    pub paths: Paths,
    /// For a key that is JSON: all but the whole, which is not read as a payload's is.
    members: Paths,
    plans: Plans,
}

impl Projection {
    /// The empty path, if it is there, must be last.
    pub fn new(source: &Source, subject: Subject, paths: Vec<String>, schemas: &Arc<Schemas>) -> Self {
        let side = subject.side;
        let (unnest, file) = match side {
            Side::Payload => (Some(source.unnest.as_deref().unwrap_or_default()), &source.schema),
            Side::Key => (None, &source.key_schema),
        };
        let members = paths.iter().filter(|path| side == Side::Key && !path.is_empty()).cloned().collect();
        let required = (side == Side::Payload).then_some(source.format);
        Self {
            side,
            format: source.format,
            key_format: source.key_format,
            columns: source.columns.clone(),
            paths: Paths::new(paths, unnest),
            members: Paths::new(members, None),
            plans: Plans::new(subject, schemas, file.as_ref(), required),
        }
    }

    /// Whether some records may be read by a schema.
    fn has_schemas(&self, encoding: &Encoding) -> bool {
        let is_declared = matches!(encoding, Encoding::Declared | Encoding::Dumped);
        match (self.side, self.key_format) {
            (Side::Payload, _) => is_declared && self.format.has_schema(),
            (Side::Key, KeyFormat::Text) => is_declared && (self.format.has_schema() || !self.members.all.is_empty()),
            (Side::Key, other) => is_declared && other.format().is_some(),
        }
    }
}

/// Why the tokens of a document, or of some of its rows, are unreadable.
#[derive(Clone)]
enum Failure {
    Scan(ScanError),
    NotJson,
    NotKeyFormat,
    /// It follows "the payload". Each with its row.
    Lines(Vec<(usize, &'static str)>),
    OverLimit(Flaw),
}

pub struct Document<'p, 'a> {
    wanted: &'p Projection,
    arena: &'a Bump,
    /// Whether it comes from a topic, and whether from a dump of one.
    is_live: bool,
    is_dumped: bool,
    /// Whether all is JSON, with no further thought.
    is_all_json: bool,
    /// Whether a key is read only as a whole, and as text unless it names a schema.
    takes_whole_text: bool,
    json: json::Reader<'p, 'a>,
    scanner: Option<Scanner<'p, 'a>>,
    csv: Option<Csv<'p>>,
    /// Those of the present row.
    pub tokens: Vec<Token<'a>>,
    rows: Rows<'a>,
    /// Of the last document that had any.
    failure: Option<Failure>,
    /// Schemas for lack of which some record could not be judged at all. One may come several times.
    pub missing_schemas: Vec<SchemaRef>,
}

/// What a document has turned out to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Opened {
    /// The tokens are those of its one row.
    One,
    /// Any other number, each of which must be selected.
    Rows(usize),
    Tombstone,
    OverLimit,
}

impl<'p, 'a> Document<'p, 'a> {
    /// `expected` is about how many documents will come.
    pub fn new(wanted: &'p Projection, encoding: &Encoding, expected: usize, arena: &'a Bump) -> Self {
        let is_payload = wanted.side == Side::Payload;
        let scanner = match encoding {
            Encoding::Avro(schema) if is_payload => {
                Some(Scanner::of_container(&wanted.plans, &wanted.paths, schema, arena))
            }
            _ => wanted.has_schemas(encoding).then(|| Scanner::new(&wanted.plans, &wanted.paths, arena)),
        };
        let has_lines = matches!(wanted.format, Format::Csv | Format::Influx) && !matches!(encoding, Encoding::Table);
        Self {
            wanted,
            arena,
            is_live: matches!(encoding, Encoding::Declared),
            is_dumped: matches!(encoding, Encoding::Dumped),
            is_all_json: is_payload && scanner.is_none() && !has_lines,
            takes_whole_text: wanted.key_format == KeyFormat::Text
                && wanted.paths.all == [""]
                && !wanted.plans.has_file(),
            json: json::Reader::new(if is_payload { &wanted.paths } else { &wanted.members }, expected, arena),
            scanner,
            csv: (is_payload && wanted.format == Format::Csv).then(|| Csv::new(&wanted.columns)),
            tokens: vec![Token::Missing; wanted.paths.all.len()],
            rows: Rows::default(),
            failure: None,
            missing_schemas: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn open_payload(&mut self, bytes: Option<&'a [u8]>, records: &'a impl RawRecords, index: usize) -> Opened {
        let Some(bytes) = bytes else { return self.settle(Ok(Found::Tombstone)) };
        let found = if self.is_all_json || (!self.is_live && self.is_json_instead(bytes)) {
            self.read_json(bytes)
        } else if let Some(scanner) = &mut self.scanner {
            let header = || records.header(index, Side::Payload.header());
            scanner.scan(bytes, header, &mut self.tokens, &mut self.rows).map_err(Failure::Scan)
        } else {
            self.read_lines(bytes)
        };
        if let Ok(Found::One) = found { Opened::One } else { self.settle(found) }
    }

    /// A test writes its records as JSON, and kcat can turn Avro into it.
    fn is_json_instead(&self, bytes: &'a [u8]) -> bool {
        let text = str::from_utf8(bytes).ok().filter(|text| text.trim_ascii_start().starts_with(['{', '[']));
        (self.is_dumped || self.scanner.is_none())
            && text.is_some_and(|text| json::Json::inside(text, self.arena).is_some())
    }

    #[inline(always)]
    fn read_json(&mut self, bytes: &'a [u8]) -> Result<Found, Failure> {
        let members = &mut self.tokens[..self.json.width()];
        let found = self.json.read(unprefixed(bytes), members, &mut self.rows);
        found.map_err(|flaw| if flaw == json::NOT_JSON { Failure::NotJson } else { Failure::OverLimit(flaw) })
    }

    #[inline(never)]
    fn read_lines(&mut self, bytes: &'a [u8]) -> Result<Found, Failure> {
        let Self { wanted, arena, rows, tokens, .. } = self;
        let mut faults = Vec::new();
        rows.clear();
        tokens.fill(Token::Unreadable);
        let mut add = |line: Line<'_, 'a>| match line {
            Ok(cells) => walk(Cells::All(cells), wanted.paths.tree(), arena, rows),
            Err(fault) => {
                faults.push((rows.len(), fault));
                rows.push(tokens)
            }
        };
        let read = match &mut self.csv {
            Some(csv) => csv.read(bytes, arena, &mut add),
            None => lines::influx(bytes, arena, &mut add),
        };
        self.failure = Some(Failure::Lines(faults));
        read.map(|()| Found::Rows).map_err(Failure::OverLimit)
    }

    #[inline(never)]
    fn settle(&mut self, found: Result<Found, Failure>) -> Opened {
        match found {
            Ok(Found::One) => Opened::One,
            Ok(Found::Rows) if self.rows.len() != 1 => Opened::Rows(self.rows.len()),
            Ok(Found::Rows) => {
                self.select(0);
                Opened::One
            }
            Ok(Found::Tombstone) => {
                self.tokens.fill(Token::Missing);
                Opened::Tombstone
            }
            Err(Failure::Scan(ScanError::Unresolved(id))) => {
                if self.missing_schemas.last().is_none_or(|last| last.id != id) {
                    self.missing_schemas.push(self.wanted.plans.reference(id));
                }
                Opened::One
            }
            Err(
                Failure::Scan(ScanError::Misfit(_, flaw @ (TOO_MANY_ELEMENTS | TOO_MUCH_TEXT)))
                | Failure::OverLimit(flaw),
            ) => {
                self.tokens.fill(Token::Unreadable);
                self.failure = Some(Failure::OverLimit(flaw));
                Opened::OverLimit
            }
            Err(failure) => {
                self.tokens.fill(Token::Unreadable);
                self.failure = Some(failure);
                Opened::One
            }
        }
    }

    pub fn select(&mut self, row: usize) {
        let row = self.rows.get(row);
        self.tokens[..row.len()].copy_from_slice(row);
    }

    #[inline(always)]
    pub fn open_key(&mut self, bytes: Option<&'a [u8]>, records: &'a impl RawRecords, index: usize) {
        if self.tokens.is_empty() {
            return;
        }
        let Some(bytes) = bytes else { return self.tokens.fill(Token::Missing) };
        let Projection { format, key_format, .. } = *self.wanted;
        // Every framing begins with a byte that no such key has.
        if self.takes_whole_text && short::is_plain(bytes) && !self.may_have_header(records, index) {
            self.tokens[0] = key::text(bytes, self.arena);
            return;
        }
        let Some(scanner) = &mut self.scanner else { return self.read_plain_key(bytes) };
        let may_be_text = key_format == KeyFormat::Text || self.is_dumped;
        match scanner.scan(bytes, || records.header(index, Side::Key.header()), &mut self.tokens, &mut self.rows) {
            Ok(Found::One) => {}
            // Keys are often text or JSON where payloads have schemas.
            Err(ScanError::Unframed) if may_be_text => self.read_plain_key(bytes),
            Err(ScanError::NoRegistry(_)) if self.is_dumped || (may_be_text && !format.has_schema()) => {
                self.read_plain_key(bytes);
            }
            Err(ScanError::Json) => self.read_plain_key(bytes),
            other => _ = self.settle(other.map_err(Failure::Scan)),
        }
    }

    #[inline(always)]
    fn may_have_header(&self, records: &impl RawRecords, index: usize) -> bool {
        self.scanner.is_some() && records.header(index, Side::Key.header()).is_some()
    }

    #[inline]
    fn read_plain_key(&mut self, bytes: &'a [u8]) {
        let Projection { key_format, paths, members, .. } = self.wanted;
        let is_serialized = matches!(key_format, KeyFormat::Long | KeyFormat::Int | KeyFormat::Uuid);
        if is_serialized && (self.is_live || self.is_dumped) {
            let Some(value) = key::serialized(bytes, *key_format, self.arena) else {
                self.settle(Err(Failure::NotKeyFormat));
                return;
            };
            self.tokens.fill(Token::Missing);
            return self.tokens[members.all.len()..].fill(value);
        }
        if !members.all.is_empty() {
            let found = if bytes.is_empty() { Ok(Found::Tombstone) } else { self.read_json(bytes) };
            self.settle(found);
        }
        if paths.has_whole() {
            self.tokens[members.all.len()] = key::text(bytes, self.arena);
        }
    }

    /// Why a row's token is unreadable, in the only document that it has opened, which had these bytes. It follows "the
    /// payload" or "the Kafka key". `None` if the fault is in that value alone.
    pub fn fault(&self, bytes: &[u8], row: usize) -> Option<String> {
        let Projection { side, format, key_format, .. } = *self.wanted;
        let is_key = side == Side::Key;
        let is_text = str::from_utf8(bytes).is_ok_and(|text| !text.contains('\0'));
        let advice = || resemblance::advice(bytes, format).filter(|_| !is_key);
        let format = if is_key { key_format.format().unwrap_or(format) } else { format };
        Some(match &self.failure {
            Some(Failure::OverLimit(flaw)) => format!("is too large: {flaw}"),
            Some(Failure::Lines(faults)) => {
                let (_, fault) = faults.iter().find(|(of_row, _)| *of_row == row)?;
                advice()
                    .filter(|_| self.rows.len() == faults.len() && format == Format::Influx)
                    .unwrap_or((*fault).into())
            }
            Some(Failure::NotKeyFormat) => {
                format!(
                    "is not what `key_format = \"{}\"` says: it has {} bytes. Any text is read as `text`",
                    key_format.name(),
                    bytes.len()
                )
            }
            Some(Failure::Scan(error)) if is_key && key_format == KeyFormat::Text => {
                format!("{}. If it is a binary number, set `key_format`", error.explain(format))
            }
            Some(Failure::Scan(error)) if self.is_dumped && matches!(error, ScanError::NoRegistry(_)) => {
                "names its schema by an id, which no file can be asked for. Give the source a `schema` file".into()
            }
            Some(Failure::Scan(error @ ScanError::Unframed)) => advice().unwrap_or_else(|| error.explain(format)),
            Some(Failure::Scan(error)) => error.explain(format),
            None | Some(Failure::NotJson) if is_key && !is_text => {
                format!("is not text. {}", binary_key_advice(bytes))
            }
            Some(Failure::NotJson) => advice().unwrap_or_else(|| json::fault(unprefixed(bytes))),
            None => return None,
        })
    }
}

fn binary_key_advice(bytes: &[u8]) -> &'static str {
    match bytes {
        [_, _, _, _, _, _, _, _] => "If it is from Java's LongSerializer, set `key_format = \"long\"`",
        [_, _, _, _] => "If it is from Java's IntegerSerializer, set `key_format = \"int\"`",
        _ => "Set `key_format` to what it is: `avro`, `protobuf`, `long` or `int`",
    }
}

/// Without the prefix of Confluent's JSON Schema serializer, or a byte order mark.
#[inline]
pub fn unprefixed(bytes: &[u8]) -> &[u8] {
    match bytes {
        [0, _, _, _, _, rest @ ..] | [0xef, 0xbb, 0xbf, rest @ ..] => rest,
        _ => bytes,
    }
}
