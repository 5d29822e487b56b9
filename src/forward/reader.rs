//! A sink's records as its rows again, by reading them as a source would.

use anyhow::{Result, anyhow};
use inphase_core::data::{Nanos, Offset, Type, Value};
use inphase_core::dataflow::{SinkBatch, SinkRow, Status};
use inphase_core::format::schemas::{Schema, Schemas, Side};
use inphase_core::format::{
    BinaryEncoder, Circumstances, DecodeStatus, Decoder, Encoding, OwnedRecords, RawRecords, avro, json_list, protobuf,
};
use inphase_core::instance::{CancelToken, RunError};
use inphase_core::lang::topology::{
    Field, FieldType, Format, Framing, Path, SchemaFile, Sink, Source, Term, TermKind, Topics, Topology, Trigger,
};
use inphase_kafka::{CORRECTION_HEADER, Catalogue, Followed, SINK_HEADER};
use std::sync::Arc;

pub struct Delivery {
    /// Of one row.
    pub batch: SinkBatch,
    pub is_history: bool,
    pub is_correction: bool,
    pub partition: i32,
    pub offset: Offset,
}

pub struct SinkReader<'a> {
    topology: &'a Topology,
    sink: usize,
    /// For each of the sink's fields: how many of the decoder's it is read from.
    widths: Vec<usize>,
    decoder: Decoder,
    catalogue: Catalogue,
    schemas: Arc<Schemas>,
}

fn field(path: &str, ty: Type) -> Field {
    let ty = match ty {
        Type::Number | Type::Id => FieldType::Id,
        Type::Bool => FieldType::Bool,
        Type::Text | Type::List(_) => FieldType::Text,
    };
    Field::new(path, ty, Path::Member(path.into()))
}

fn own_schema(topology: &Topology, sink: &Sink) -> Result<Schema, String> {
    let encoder = BinaryEncoder::new(topology, sink);
    let text = encoder.schema(Side::Payload);
    if sink.format == Format::Avro {
        return Ok(Schema::Avro(avro::Schema::parse_with_fingerprint(text)?.into()));
    }
    let schema = protobuf::Schema::parse(text, &[])?;
    let message = schema.find_message(None)?;
    Ok(Schema::Protobuf(schema.into(), message))
}

/// The `k` of the `collect` that a list comes from.
fn longest_list<'t>(topology: &'t Topology, mut term: &'t Term) -> usize {
    loop {
        term = match &term.kind {
            TermKind::Node(id) => &topology.nodes[*id].expr,
            TermKind::At { operand, .. } => operand,
            TermKind::Call { literals, .. } => return literals.number.map_or(0, |k| k as usize),
            _ => return 0,
        };
    }
}

impl<'a> SinkReader<'a> {
    pub fn new(topology: &'a Topology, id: usize, catalogue: &Catalogue) -> Result<Self> {
        let sink = &topology.sinks[id];
        let mut catalogue = catalogue.clone();
        let names_no_id = sink.format.has_schema() && sink.framing != Framing::Registry;
        let schema = names_no_id.then(|| SchemaFile { path: sink.name.clone(), format: sink.format, message: None });
        if let Some(file) = &schema {
            catalogue.files.insert(file.clone(), own_schema(topology, sink).map_err(|why| anyhow!(why))?);
        }
        let paths = sink.fields.iter().map(|(name, term)| match term.ty {
            // No field is an array, so each element is a field.
            Type::List(element) => {
                (0..longest_list(topology, term)).map(|index| field(&format!("{name}.{index}"), *element)).collect()
            }
            ty => vec![field(name, ty)],
        });
        let paths: Vec<Vec<Field>> = paths.collect();
        let widths = paths.iter().map(Vec::len).collect();
        let status = (sink.trigger == Trigger::Alert).then(|| field("status", Type::Text));
        let source = Source {
            topics: Topics::one(&sink.topic),
            format: sink.format,
            schema,
            level: sink.level,
            key: topology.names(sink.level).map(|name| (name.into(), Path::Member(name.into()))).collect(),
            time: Some(Path::Member("time".into())),
            fields: paths.into_iter().flatten().chain(status).collect(),
            ..Source::named(sink.name.clone(), 0..0)
        };
        let schemas = Arc::new(catalogue.unresolved());
        Ok(Self {
            topology,
            sink: id,
            widths,
            decoder: Decoder::new(0, &source, &sink.topic, &schemas),
            catalogue,
            schemas,
        })
    }

    /// Tombstones and other sinks' records are left out.
    pub fn read(&self, mut followed: Vec<Followed>, stop: &CancelToken) -> Result<Vec<Delivery>, RunError> {
        let sink = &self.topology.sinks[self.sink];
        followed.retain(|Followed { record, .. }| {
            let mut headers = record.headers.iter().filter(|(name, _)| name == SINK_HEADER);
            record.payload.is_some() && headers.all(|(_, value)| value.as_deref() == Some(sink.name.as_bytes()))
        });
        let records = followed.iter().map(|one| one.record.clone()).collect();
        let records = OwnedRecords { records, encoding: Encoding::Declared };
        self.schemas.forget_unusable();
        let mut decoded = self.decoder.decode(&records, Circumstances::new(0, Nanos::MAX));
        if !decoded.missing_schemas.is_empty() {
            self.catalogue.resolve(decoded.missing_schemas, &self.schemas, stop)?;
            decoded = self.decoder.decode(&records, Circumstances::new(0, Nanos::MAX));
        }
        let mut rows = Vec::new();
        for (index, &decoded_as) in decoded.statuses.iter().enumerate() {
            let record = decoded.origins.get(index).map_or(index, |&record| record as usize);
            let one = &followed[record];
            let mut values = decoded.batch.fields.iter().map(|field| field.value(index));
            let field = |((_, term), &width): (&(String, Term), &usize)| {
                let mut own: Vec<_> = values.by_ref().take(width).collect();
                match term.ty {
                    Type::List(_) => Value::Text(json_list(own.iter().filter(|value| **value != Value::Null))),
                    _ => own.swap_remove(0),
                }
            };
            let fields = sink.fields.iter().zip(&self.widths).map(field).collect();
            let status = match values.next().map(|status| status.to_string()).as_deref() {
                _ if decoded_as != DecodeStatus::Taken => Err(self
                    .decoder
                    .explain(&records, (record, decoded.batch.element(index) as usize), decoded_as)
                    .without_value),
                None => Ok(Status::Current),
                Some("firing") => Ok(Status::Firing),
                Some("resolved") => Ok(Status::Resolved),
                Some(_) => Err("it has no `status`".into()),
            };
            match status {
                Ok(status) => {
                    let time = sink.each.map(|_| decoded.batch.times[index]);
                    let row = SinkRow { time, ..SinkRow::new(decoded.batch.key(index).into(), status, fields) };
                    let phase = self.topology.phase.containing(decoded.batch.times[index]);
                    let batch = SinkBatch::new(self.sink, phase, vec![row]);
                    let Followed { is_history, partition, .. } = *one;
                    let is_correction = one.record.headers.iter().any(|(name, _)| name == CORRECTION_HEADER);
                    rows.push(Delivery { batch, is_history, is_correction, partition, offset: one.record.offset });
                }
                Err(why) => tracing::warn!(
                    "offset {} of partition {} of `{}` is no record of the sink `{}`, and is passed over: {why}",
                    records.get(record).offset,
                    one.partition,
                    sink.topic,
                    sink.name
                ),
            }
        }
        Ok(rows)
    }
}
