//! Decodes a batch of records for one source. It depends on no other batch, so any thread can do it.
//!
//! The contract takes a record step by step, and stops at the first step that fails or filters it. Here every
//! step is done for the whole batch, and each record's earliest failure is weighed afterwards.

use super::connect::{self, Logical};
use super::cursor::{Cursor, Location, Reading};
use super::document::Opened;
use super::raw::{Encoding, RawRecords};
use super::schemas::{SchemaRef, Schemas};
use super::token::{Mismatch, Token};
use crate::data::duration::MILLISECOND;
use crate::data::{Array, Batch, Cell, Nanos, Text, Truth, Value, each_type, key};
use crate::lang::expr::time::Context;
use crate::lang::expr::{Program, Registers};
use crate::lang::topology::{Field, FieldType, Format, Source, Term, TimeFormat};
use bumpalo::Bump;
use smol_str::ToSmolStr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

/// The time of a record whose time is unknown.
pub const NO_TIME: Nanos = Nanos::MIN;
/// Of a payload, unpacked. Sixteen times what Kafka takes by default.
pub const MAX_RECORD_BYTES: usize = 16 << 20;
/// Of each of a key's values.
pub(super) const MAX_KEY_BYTES: usize = 8192;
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

/// What a batch's records do not say themselves.
#[derive(Clone, Copy)]
pub struct Circumstances<'r> {
    pub partition: i32,
    /// The clock, for `max_future`.
    pub now: Nanos,
    /// The greatest time of the partition's records before these.
    pub newest: Option<Nanos>,
    /// How many more bytes the elements of unnested records may take. Batches that are decoded together share it.
    pub room: Option<&'r AtomicUsize>,
}

impl Circumstances<'_> {
    pub fn new(partition: i32, now: Nanos) -> Self {
        Self { partition, now, newest: None, room: None }
    }
}

/// The batch has a row for every record, whatever its status. A Kafka record may give any number of them.
pub struct Decoded {
    pub batch: Batch,
    pub statuses: Vec<DecodeStatus>,
    /// By row: the index of its Kafka record. It is empty if each gave one.
    pub origins: Vec<u32>,
    /// How many Kafka records gave no row.
    pub without_elements: usize,
    /// By field: whether any record had it.
    pub had_field: Vec<bool>,
    /// The row and the field of each value of a wrong type that was taken as null.
    pub invalid: Vec<(usize, usize)>,
    /// The newest time that it was given, if another might have given other times.
    pub relied_on_newest: Option<Option<Nanos>>,
    /// If there are any, none of the rest holds. One may come several times.
    pub missing_schemas: Vec<SchemaRef>,
    /// If so, it ran out of room, and none of the rest holds.
    pub is_cut_short: bool,
}

type Failure = (Step, Part);

pub struct Decoder {
    id: usize,
    pub(super) source: Source,
    pub(super) schemas: Arc<Schemas>,
    pub(super) reading: Reading,
    /// Of all that the source's paths begin with, to explain why one finds nothing.
    pub(super) of_beginnings: OnceLock<Reading>,
    pub(super) time: Option<Location>,
    pub(super) key: Vec<Location>,
    pub(super) fields: Vec<Location>,
    /// By field: the first step that reads it.
    steps: Vec<Step>,
    /// The computed fields by index, each after those that it reads.
    computed: Vec<(usize, Program)>,
    filter: Option<Program>,
    delete_when: Option<Program>,
}

/// One batch on its way.
struct Pass<'a, R> {
    cursor: Cursor<'a, R>,
    context: Context<'a>,
    /// The greatest time that is not too far ahead of the clock.
    latest: i128,
    is_tabular: bool,
    decoded: Decoded,
    /// Each with its row.
    failures: Vec<(usize, Failure)>,
}

impl Decoder {
    /// For the records of one of the source's topics.
    pub fn new(id: usize, source: &Source, topic: &str, schemas: &Arc<Schemas>) -> Self {
        let reading = Reading::new(source, topic, source.paths(), schemas);
        let place = |path| reading.locate(source, path);
        let [filter, delete_when] =
            [&source.filter, &source.delete_when].map(|term| term.as_ref().map(Term::record_program));
        let program = |&field: &usize| Some((field, source.fields[field].expr.as_ref()?.record_program()));
        let computed: Vec<_> = source.computed_order.iter().filter_map(program).collect();
        let time = source.time.as_ref().map(place);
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
        let fields = source.fields.iter().map(|field| place(&field.path)).collect();
        Self {
            id,
            source: source.clone(),
            schemas: schemas.clone(),
            reading,
            of_beginnings: OnceLock::new(),
            time,
            key,
            fields,
            steps,
            computed,
            filter,
            delete_when,
        }
    }

    pub fn decode(&self, records: &impl RawRecords, circumstances: Circumstances<'_>) -> Decoded {
        let Circumstances { partition, now, newest, room } = circumstances;
        let len = records.len();
        let topic = self.source.topics.only().is_none().then(|| self.reading.topic.as_str().into());
        let arena = Bump::new();
        let mut pass = Pass {
            cursor: Cursor::new(&self.reading, records, partition, len, &arena),
            context: Context { newest, ..Context::in_zone(&self.source.timezone) },
            latest: i128::from(now.0) + i128::from(self.source.max_future.0),
            is_tabular: matches!(records.encoding(), Encoding::Table) || self.source.format == Format::Csv,
            decoded: Decoded {
                batch: Batch { topic, ..Batch::new(self.id, self.source.format_of_fields(), partition, len) },
                statuses: Vec::with_capacity(len),
                origins: Vec::new(),
                without_elements: 0,
                had_field: vec![false; self.fields.len()],
                invalid: Vec::new(),
                relied_on_newest: None,
                missing_schemas: Vec::new(),
                is_cut_short: false,
            },
            failures: Vec::new(),
        };
        // Each Kafka record that gave another number of rows than one, with that number.
        let mut uneven = Vec::new();
        for index in 0..len {
            match pass.cursor.open(index) {
                Opened::Rows(rows) if self.read_elements(&mut pass, rows, room) => uneven.push((index, rows)),
                Opened::Rows(_) => return Decoded { is_cut_short: true, ..pass.decoded },
                opened => self.read_row(&mut pass, opened),
            }
        }

        let Pass { cursor, context, mut decoded, mut failures, .. } = pass;
        if !uneven.is_empty() {
            decoded.without_elements = uneven.iter().filter(|(_, rows)| *rows == 0).count();
            number_elements(&mut decoded, len, uneven);
        }
        if !self.computed.is_empty() {
            self.compute_fields(&mut decoded.batch);
            self.compute_keys(&mut decoded, &mut failures);
        }
        if self.filter.is_some() || self.delete_when.is_some() || !failures.is_empty() {
            self.weigh(&mut decoded, failures);
        }
        Decoded {
            relied_on_newest: context.has_met_fold.get().then_some(newest),
            missing_schemas: [cursor.payload.missing_schemas, cursor.key.missing_schemas].concat(),
            ..decoded
        }
    }

    /// Returns whether there was room for all.
    #[inline(never)]
    fn read_elements<R: RawRecords>(&self, pass: &mut Pass<'_, R>, rows: usize, room: Option<&AtomicUsize>) -> bool {
        (0..rows).all(|element| {
            pass.cursor.payload.select(element);
            self.read_row(pass, Opened::One);
            let batch = &pass.decoded.batch;
            let take = |left: usize| left.checked_sub(batch.bytes_of(batch.len() - 1..batch.len()));
            room.is_none_or(|room| room.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok())
        })
    }

    #[inline(always)]
    fn read_row<R: RawRecords>(&self, pass: &mut Pass<'_, R>, opened: Opened) {
        let is_tombstone = opened == Opened::Tombstone;
        pass.context.sent_millis = pass.cursor.raw.timestamp;
        let (time, mut status) = match self.event_time(&pass.cursor, &pass.context) {
            _ if opened == Opened::OverLimit => (NO_TIME, DecodeStatus::Malformed(Part::Size)),
            _ if is_tombstone && self.time.is_some() => (NO_TIME, DecodeStatus::Taken),
            Some(time) if time > pass.latest => (NO_TIME, DecodeStatus::Future),
            Some(time) if (EARLIEST_TIME.into()..=i64::MAX.into()).contains(&time) => {
                (Nanos(time as i64), DecodeStatus::Taken)
            }
            _ if is_tombstone => (NO_TIME, DecodeStatus::Skipped),
            _ => (NO_TIME, DecodeStatus::Malformed(Part::Time)),
        };
        if time > self.source.preload_until.unwrap_or(NO_TIME) {
            pass.context.newest = pass.context.newest.max(Some(time));
        }
        let key_failure = self.read_key(&pass.cursor, &mut pass.decoded.batch);
        let field_failure = self.read_fields(pass);
        let Decoded { batch, statuses, .. } = &mut pass.decoded;
        if is_tombstone {
            status =
                if key_failure.is_some() && status == DecodeStatus::Taken { DecodeStatus::Skipped } else { status };
        } else if let Some(failure) = [key_failure, field_failure].into_iter().flatten().min_by_key(|failure| failure.0)
        {
            pass.failures.push((statuses.len(), failure));
        }
        batch.times.push(time);
        batch.offsets.push(pass.cursor.raw.offset);
        batch.deletes.push(is_tombstone);
        statuses.push(status);
    }

    #[inline(always)]
    pub(super) fn event_time<R: RawRecords>(&self, cursor: &Cursor<'_, R>, context: &Context<'_>) -> Option<i128> {
        match &self.time {
            None => cursor.raw.timestamp.map(|millis| i128::from(millis) * i128::from(MILLISECOND)),
            Some(place) => cursor.find(place).instant(&self.source.time_format, context),
        }
    }

    #[inline(always)]
    fn read_key<R: RawRecords>(&self, cursor: &Cursor<'_, R>, batch: &mut Batch) -> Option<Failure> {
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

    #[inline(always)]
    fn read_fields<R: RawRecords>(&self, pass: &mut Pass<'_, R>) -> Option<Failure> {
        #[inline(always)]
        fn push<T: Cell>(column: &mut Array, value: Result<T, Mismatch>, field: &Field) -> bool {
            let is_readable = value.is_ok();
            T::vec(column)
                .push(value.ok().filter(|value| !value.is_null()).unwrap_or_else(|| T::from_value(&field.default)));
            is_readable
        }
        let Pass { cursor, context, is_tabular, decoded, .. } = pass;
        let mut failure = None::<Failure>;
        for (index, (place, field)) in self.fields.iter().zip(&self.source.fields).enumerate() {
            let mut token = cursor.find(place);
            if let Some(scale) = field.scale {
                token = connect::decimal(token, scale.into(), cursor.arena)
                    .unwrap_or_else(|| Logical::VariableDecimal.apply(token, cursor.arena));
            }
            let column = &mut decoded.batch.fields[index];
            decoded.had_field[index] |= !matches!(token, Token::Missing | Token::Unreadable);
            let is_readable = match field.ty {
                FieldType::Number => push(column, token.number(*is_tabular), field),
                FieldType::Id => push(column, token.id(*is_tabular), field),
                FieldType::Bool => push(column, token.truth(*is_tabular), field),
                FieldType::Text => push::<Text>(column, token.text().map(|text| text.map(Into::into)), field),
                FieldType::Time => push(column, self.seconds(token, field, *is_tabular, context), field),
            };
            if is_readable {
                continue;
            }
            if field.may_be_invalid && token != Token::Unreadable {
                decoded.invalid.push((decoded.statuses.len(), index));
            } else if failure.is_none_or(|(earliest, _)| self.steps[index] < earliest) {
                failure = Some((self.steps[index], Part::Field(index as u32)));
            }
        }
        failure
    }

    #[inline(never)]
    fn seconds(
        &self,
        token: Token<'_>,
        field: &Field,
        is_tabular: bool,
        context: &Context<'_>,
    ) -> Result<f64, Mismatch> {
        match &field.time_format {
            Some(own) => token.seconds(is_tabular, &[own], context),
            None => token.seconds(is_tabular, &[&self.source.time_format, &TimeFormat::Auto], context),
        }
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
    fn compute_keys(&self, Decoded { batch, statuses, .. }: &mut Decoded, failures: &mut Vec<(usize, Failure)>) {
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
    fn weigh(&self, Decoded { batch, statuses, .. }: &mut Decoded, failures: Vec<(usize, Failure)>) {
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
}

/// `uneven` are those of so many Kafka records that gave another number of rows than one, each with that number.
fn number_elements(Decoded { batch, origins, .. }: &mut Decoded, records: usize, uneven: Vec<(usize, usize)>) {
    let mut uneven = uneven.into_iter().peekable();
    for index in 0..records {
        let rows = uneven.next_if(|&(of, _)| of == index).map_or(1, |(_, rows)| rows);
        origins.extend(std::iter::repeat_n(index as u32, rows));
        batch.elements.extend(0..rows as u32);
    }
}
