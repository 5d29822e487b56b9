//! Decodes a batch of records for one source. It depends on no other batch, so any thread can do it.
//!
//! The contract takes a record step by step, and stops at the first step that fails or filters it. Here every
//! step is done for the whole batch, and each record's earliest failure is weighed afterwards.

use super::avro::{Schemas, Side, Subject};
use super::document::{Document, Projection};
use super::raw::{Encoding, Raw, RawRecords};
use super::token::{Mismatch, Token};
use crate::data::duration::MILLISECOND;
use crate::data::{Array, Batch, Cell, Nanos, Offset, Text, Truth, Value, duration, each_type, key};
use crate::lang::expr::{Program, Registers, time};
use crate::lang::topology::{FieldType, Path, Source, Term, TimeFormat};
use smol_str::ToSmolStr;
use std::sync::Arc;

/// The time of a record whose time is unknown.
pub const NO_TIME: Nanos = Nanos::MIN;
/// Of a payload, unpacked. Sixteen times what Kafka takes by default.
pub const MAX_RECORD_BYTES: usize = 16 << 20;
/// Of each of a key's values.
const MAX_KEY_BYTES: usize = 8192;
/// Leaves room for the arithmetic on phases. It is in 1678.
const EARLIEST_TIME: i64 = -9_200_000_000_000_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DecodeStatus {
    /// It counts, or it deletes its key. A tombstone may still lack its time.
    Taken,
    Filtered,
    /// A tombstone without a key or a timestamp.
    Skipped,
    Future,
    Malformed(Part),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Size,
    Time,
    Key(u32),
    Field(u32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Where,
    Key,
    DeleteWhen,
    Fields,
}

/// The batch has a row for every record, whatever its status.
pub struct Decoded {
    pub batch: Batch,
    pub statuses: Vec<DecodeStatus>,
    /// By field: whether any record had it.
    pub had_field: Vec<bool>,
    /// If there are any, none of the rest holds. One may come several times.
    pub missing_schemas: Vec<super::avro::SchemaRef>,
}

/// Why a record was turned away, in words.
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

#[derive(Clone)]
enum Location {
    /// A token of the payload, or of the key.
    Payload(usize),
    Key(usize),
    Header(String),
    /// The field with this index, which is computed once all others are read.
    Computed(usize),
    Partition,
    Offset,
}

pub struct Decoder {
    id: usize,
    source: Source,
    of_payload: Projection,
    of_key: Projection,
    time: Option<Location>,
    key: Vec<Location>,
    /// With the first step that reads each.
    fields: Vec<(Location, Step)>,
    /// The computed fields by index, each after those that it reads.
    computed: Vec<(usize, Program)>,
    filter: Option<Program>,
    delete_when: Option<Program>,
}

/// One record at a time, opened.
struct Cursor<'d, 'a, R> {
    records: &'a R,
    partition: i32,
    index: usize,
    raw: Raw<'a>,
    payload: Document<'d, 'a>,
    key: Document<'d, 'a>,
    other: Token<'a>,
}

impl<'a, R: RawRecords> Cursor<'_, 'a, R> {
    #[inline]
    fn open(&mut self, index: usize) {
        (self.index, self.raw) = (index, self.records.get(index));
        self.payload.open(self.raw.payload.filter(|_| !self.is_too_large()), self.records, index);
        self.key.open(self.raw.key, self.records, index);
    }

    #[inline]
    fn is_too_large(&self) -> bool {
        self.raw.payload.is_some_and(|bytes| bytes.len() > MAX_RECORD_BYTES)
    }

    #[inline(always)]
    fn find(&mut self, place: &Location) -> &Token<'a> {
        let text = |bytes| str::from_utf8(bytes).map_or(Token::Unreadable, |text| Token::Text(text.into()));
        self.other = match place {
            Location::Payload(index) => return &self.payload.tokens[*index],
            Location::Key(index) => return &self.key.tokens[*index],
            Location::Header(name) => self.records.header(self.index, name).map_or(Token::Missing, text),
            Location::Computed(_) => Token::Null,
            Location::Partition => Token::Long(self.partition.into()),
            Location::Offset => Token::Long(self.raw.offset.0),
        };
        &self.other
    }
}

impl Decoder {
    pub fn new(id: usize, source: &Source, schemas: &Arc<Schemas>) -> Self {
        let paths = source.time.iter().chain(source.key.iter().map(|(_, path)| path));
        let paths: Vec<&Path> = paths.chain(source.fields.iter().map(|field| &field.path)).collect();
        let mut members = Vec::new();
        let mut key_members = Vec::new();
        for path in &paths {
            match path {
                Path::Member(path) if !members.contains(path) => members.push(path.clone()),
                Path::KeyMember(path) if !key_members.contains(path) => key_members.push(path.clone()),
                _ => {}
            }
        }
        let wanted = |side, members: &[String], whole: Path, file: &Option<String>| {
            let subject = Subject { topic: source.topic.clone(), side };
            Projection::new(subject, source.format, members.to_vec(), paths.contains(&&whole), schemas, file.as_deref())
        };
        let of_payload = wanted(Side::Payload, &members, Path::Value, &source.schema);
        let of_key = wanted(Side::Key, &key_members, Path::Key, &source.key_schema);
        let index = |members: &[String], path: &String| members.iter().take_while(|known| *known != path).count();
        let mut place = |path: &Path| match path {
            Path::Member(path) => Location::Payload(index(&members, path)),
            Path::KeyMember(path) => Location::Key(index(&key_members, path)),
            Path::Value => Location::Payload(of_payload.whole()),
            Path::Key => Location::Key(of_key.whole()),
            Path::Header(name) => Location::Header(name.clone()),
            Path::Partition => Location::Partition,
            Path::Offset => Location::Offset,
            Path::Computed(name) => Location::Computed(source.field_named(name).expect("it names a field")),
        };
        let [filter, delete_when] =
            [&source.filter, &source.delete_when].map(|term| term.as_ref().map(Term::record_program));
        let program = |&field: &usize| Some((field, source.fields[field].expr.as_ref()?.record_program()));
        let computed: Vec<_> = source.computed_order.iter().filter_map(program).collect();
        let time = source.time.as_ref().map(&mut place);
        let key: Vec<_> = source.key.iter().map(|(_, path)| place(path)).collect();

        let mut steps = vec![Step::Fields; source.fields.len()];
        let read_by = |program: &Option<Program>, step| {
            program.iter().flat_map(Program::inputs).map(|field| (field, step)).collect::<Vec<_>>()
        };
        let in_key = key
            .iter()
            .filter_map(|place| if let Location::Computed(field) = place { Some((*field, Step::Key)) } else { None });
        for (field, step) in
            read_by(&filter, Step::Where).into_iter().chain(read_by(&delete_when, Step::DeleteWhen)).chain(in_key)
        {
            steps[field] = steps[field].min(step);
        }
        for (field, program) in computed.iter().rev() {
            for read in program.inputs() {
                steps[read] = steps[read].min(steps[*field]);
            }
        }
        let fields = source.fields.iter().zip(steps).map(|(field, step)| (place(&field.path), step)).collect();
        Self { id, source: source.clone(), of_payload, of_key, time, key, fields, computed, filter, delete_when }
    }

    fn cursor<'a, R: RawRecords>(&self, records: &'a R, partition: i32, expected: usize) -> Cursor<'_, 'a, R> {
        let raw = Raw { offset: Offset::ZERO, timestamp: None, key: None, payload: None };
        let [payload, key] =
            [&self.of_payload, &self.of_key].map(|wanted| Document::new(wanted, records.encoding(), expected));
        Cursor { records, partition, index: 0, raw, payload, key, other: Token::Missing }
    }

    /// `now` is the clock, for `max_future`.
    pub fn decode(&self, records: &impl RawRecords, partition: i32, now: Nanos) -> Decoded {
        let len = records.len();
        let batch = Batch::new(self.id, self.source.format_of_fields(), partition, len);
        let mut decoded = Decoded {
            batch,
            statuses: Vec::with_capacity(len),
            had_field: vec![false; self.fields.len()],
            missing_schemas: Vec::new(),
        };
        let latest = i128::from(now.0) + i128::from(self.source.max_future.0);
        let mut failures = Vec::new();
        let mut cursor = self.cursor(records, partition, len);
        for index in 0..len {
            cursor.open(index);
            let is_tombstone = cursor.raw.payload.is_none();
            let (time, mut status) = match self.event_time(&mut cursor) {
                _ if cursor.is_too_large() => (NO_TIME, DecodeStatus::Malformed(Part::Size)),
                _ if is_tombstone && self.time.is_some() => (NO_TIME, DecodeStatus::Taken),
                Some(time) if time > latest => (NO_TIME, DecodeStatus::Future),
                Some(time) if (EARLIEST_TIME.into()..=i64::MAX.into()).contains(&time) => {
                    (Nanos(time as i64), DecodeStatus::Taken)
                }
                _ if is_tombstone => (NO_TIME, DecodeStatus::Skipped),
                _ => (NO_TIME, DecodeStatus::Malformed(Part::Time)),
            };
            let key_failure = self.read_key(&mut cursor, &mut decoded.batch);
            let field_failure = self.read_fields(&mut cursor, &mut decoded);
            if is_tombstone {
                status =
                    if key_failure.is_some() && status == DecodeStatus::Taken { DecodeStatus::Skipped } else { status };
            } else if let Some(failure) =
                [key_failure, field_failure].into_iter().flatten().min_by_key(|failure| failure.0)
            {
                failures.push((index, failure));
            }
            decoded.batch.times.push(time);
            decoded.batch.offsets.push(cursor.raw.offset);
            decoded.batch.deletes.push(is_tombstone);
            decoded.statuses.push(status);
        }
        if !self.computed.is_empty() {
            self.compute_fields(&mut decoded.batch);
            self.compute_keys(&mut decoded, &mut failures);
        }
        if self.filter.is_some() || self.delete_when.is_some() || !failures.is_empty() {
            self.weigh(&mut decoded, failures);
        }
        Decoded { missing_schemas: [cursor.payload.missing_schemas, cursor.key.missing_schemas].concat(), ..decoded }
    }

    #[inline]
    fn event_time<R: RawRecords>(&self, cursor: &mut Cursor<'_, '_, R>) -> Option<i128> {
        match &self.time {
            None => cursor.raw.timestamp.map(|millis| i128::from(millis) * i128::from(MILLISECOND)),
            Some(place) => cursor.find(place).instant(&self.source.time_format, &self.source.timezone),
        }
    }

    #[inline]
    fn read_key<R: RawRecords>(&self, cursor: &mut Cursor<'_, '_, R>, batch: &mut Batch) -> Option<(Step, Part)> {
        let mut failure = None;
        for (index, place) in self.key.iter().enumerate() {
            if index > 0 {
                batch.keys.push(key::SEPARATOR);
            }
            match cursor.find(place).text() {
                Ok(Some(value)) if value.len() <= MAX_KEY_BYTES => key::push_value(&mut batch.keys, &value),
                _ if matches!(place, Location::Computed(_)) => {}
                _ => failure = failure.or(Some((Step::Key, Part::Key(index as u32)))),
            }
        }
        batch.key_ends.push(batch.keys.len());
        failure
    }

    #[inline]
    fn read_fields<R: RawRecords>(
        &self,
        cursor: &mut Cursor<'_, '_, R>,
        decoded: &mut Decoded,
    ) -> Option<(Step, Part)> {
        #[inline]
        fn push<T: Cell>(column: &mut Array, value: Result<T, Mismatch>, field: &crate::lang::topology::Field) -> bool {
            let is_readable = value.is_ok();
            T::vec(column)
                .push(value.ok().filter(|value| !value.is_null()).unwrap_or_else(|| T::from_value(&field.default)));
            is_readable
        }
        let is_tabular = matches!(cursor.records.encoding(), Encoding::Table);
        let mut failure = None::<(Step, Part)>;
        for (index, ((place, step), field)) in self.fields.iter().zip(&self.source.fields).enumerate() {
            let token = cursor.find(place);
            let column = &mut decoded.batch.fields[index];
            decoded.had_field[index] |= !matches!(token, Token::Missing | Token::Unreadable);
            let is_readable = match field.ty {
                FieldType::Number => push(column, token.number(is_tabular), field),
                FieldType::Bool => push(column, token.truth(is_tabular), field),
                FieldType::Text => push::<Text>(column, token.text().map(|text| text.map(Into::into)), field),
                FieldType::Time => push(column, token.seconds(is_tabular, &self.source.timezone), field),
            };
            if !is_readable && failure.is_none_or(|(earliest, _)| *step < earliest) {
                failure = Some((*step, Part::Field(index as u32)));
            }
        }
        failure
    }

    fn compute_fields(&self, batch: &mut Batch) {
        let mut registers = Registers::default();
        for (field, program) in &self.computed {
            let mut values = program.map(batch.len(), &batch.fields, &mut registers);
            each_type!(&values, T => {
                let default = T::from_value(&self.source.fields[*field].default);
                for value in T::vec(&mut values).iter_mut().filter(|value| value.is_null()) {
                    value.clone_from(&default);
                }
            });
            batch.fields[*field] = values;
        }
    }

    /// Fills in the keys' parts that are computed fields, which `read_key` has left empty.
    fn compute_keys(&self, Decoded { batch, statuses, .. }: &mut Decoded, failures: &mut Vec<(usize, (Step, Part))>) {
        if !self.key.iter().any(|place| matches!(place, Location::Computed(_))) {
            return;
        }
        let mut keys = String::new();
        let mut key_ends = Vec::with_capacity(batch.len());
        for (row, status) in statuses.iter_mut().enumerate() {
            for (index, (place, read)) in self.key.iter().zip(key::parts(batch.key(row))).enumerate() {
                keys.extend((index > 0).then_some(key::SEPARATOR));
                let Location::Computed(field) = place else {
                    keys.push_str(read);
                    continue;
                };
                let value = Some(batch.fields[*field].value(row)).filter(|value| *value != Value::Null);
                match value.map(|value| value.to_smolstr()).filter(|text| text.len() <= MAX_KEY_BYTES) {
                    Some(text) => key::push_value(&mut keys, &text),
                    None if batch.deletes[row] && *status == DecodeStatus::Taken => *status = DecodeStatus::Skipped,
                    None => failures.push((row, (Step::Key, Part::Key(index as u32)))),
                }
            }
            key_ends.push(keys.len());
        }
        batch.keys = keys;
        batch.key_ends = key_ends;
        // Stable, so that a field which could not be read is blamed before the key that is computed from it.
        failures.sort_by_key(|&(row, (step, _))| (row, step));
        failures.dedup_by_key(|(row, _)| *row);
    }

    /// Applies `where` and `delete_when`, and each failure that they do not excuse.
    fn weigh(&self, Decoded { batch, statuses, .. }: &mut Decoded, failures: Vec<(usize, (Step, Part))>) {
        let mut registers = Registers::default();
        let [passes, deletes] = [&self.filter, &self.delete_when]
            .map(|program| program.as_ref().map(|program| program.map(batch.len(), &batch.fields, &mut registers)));
        let mut failures = failures.into_iter().peekable();
        for (row, status) in statuses.iter_mut().enumerate() {
            let failure = failures.next_if(|&(failed, _)| failed == row).map(|(_, failure)| failure);
            if *status != DecodeStatus::Taken || batch.deletes[row] {
                continue;
            }
            let holds = |results: &Array| results.cells::<Truth>()[row].is_true();
            let is_deleted = deletes.as_ref().is_some_and(holds);
            *status = match failure {
                Some((Step::Where, part)) => DecodeStatus::Malformed(part),
                _ if !passes.as_ref().is_none_or(holds) => DecodeStatus::Filtered,
                Some((step, part)) if step < Step::Fields || !is_deleted => DecodeStatus::Malformed(part),
                _ => DecodeStatus::Taken,
            };
            batch.deletes[row] = is_deleted;
        }
    }

    /// Why a record was turned away, in words.
    pub fn explain(&self, records: &impl RawRecords, index: usize, status: DecodeStatus) -> Cause {
        let mut cursor = self.cursor(records, 0, 1);
        cursor.open(index);
        let source = &self.source;
        let (what, path, place, wanted) = match (status, source.time.as_ref().zip(self.time.as_ref())) {
            (DecodeStatus::Malformed(Part::Key(index)), _) => {
                let (name, path) = &source.key[index as usize];
                (format!("key `{name}`"), path, &self.key[index as usize], "text or a number".into())
            }
            (DecodeStatus::Malformed(Part::Field(index)), _) => {
                let field = &source.fields[index as usize];
                let wanted =
                    if field.ty == FieldType::Time { "a time".into() } else { field.ty.value_type().to_string() };
                (format!("field `{}`", field.name), &field.path, &self.fields[index as usize].0, wanted)
            }
            (DecodeStatus::Malformed(Part::Time), Some((path, place))) => {
                let wanted = match &source.time_format {
                    TimeFormat::Pattern(pattern) => format!("a time in the `time_format` {pattern:?}"),
                    _ => "a date such as 2026-01-31T08:00:00Z or an epoch number, from 1678 on (see `time_format`)"
                        .into(),
                };
                ("time".into(), path, place, wanted)
            }
            (DecodeStatus::Malformed(Part::Size), _) => {
                return format!("the payload is over the limit of {} MiB", MAX_RECORD_BYTES >> 20).into();
            }
            (DecodeStatus::Malformed(Part::Time), None) => {
                let words = "the record has no Kafka timestamp, and the source names no `time` to use instead";
                return words.to_string().into();
            }
            _ => {
                let nanos = self.event_time(&mut cursor).unwrap_or_default();
                let time = time::show_millis((nanos / i128::from(MILLISECOND)).try_into().unwrap_or(i64::MAX));
                let fault =
                    format!("is more than `max_future` ({}) ahead of the clock", duration::show(source.max_future));
                return Cause {
                    with_value: format!("its time, {time}, {fault}"),
                    without_value: format!("its time {fault}"),
                };
            }
        };
        let raw = cursor.raw;
        let words = match (&cursor.find(place).clone(), place) {
            (Token::Unreadable, Location::Payload(_)) => records
                .to_owned(index)
                .flaw
                .unwrap_or_else(|| format!("the payload {}", cursor.payload.fault(raw.payload.unwrap_or_default()))),
            (Token::Unreadable, Location::Key(_)) => {
                format!("the Kafka key {}", cursor.key.fault(raw.key.unwrap_or_default()))
            }
            (_, Location::Computed(_)) => {
                format!("the {what} is the field `{path}`, whose `expr` gives null or over {MAX_KEY_BYTES} bytes")
            }
            (Token::Unreadable, _) => format!("the {what}, at `{path}`, is not UTF-8 text"),
            (token @ (Token::Missing | Token::Null), _) => format!("the {what}, at `{path}`, is {}", token.describe()),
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
}
