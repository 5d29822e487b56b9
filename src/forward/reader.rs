//! A sink's records as its rows again, by reading them as a source would.

use anyhow::{Result, anyhow};
use inphase_core::data::{Nanos, Offset, Type, Value};
use inphase_core::dataflow::{SinkBatch, SinkRow, Status};
use inphase_core::format::avro::{AvroEncoder, Schema, Schemas};
use inphase_core::format::{DecodeStatus, Decoder, Encoding, OwnedRecords, RawRecords, json_list};
use inphase_core::instance::{CancelToken, RunError};
use inphase_core::lang::topology::{
    Field, FieldType, Format, Framing, Path, Source, Term, TermKind, Topology, Trigger,
};
use inphase_kafka::{Catalogue, Followed, SINK_HEADER};
use std::sync::Arc;

pub struct Delivery {
    /// Of one row.
    pub batch: SinkBatch,
    pub is_history: bool,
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
        Type::Number => FieldType::Number,
        Type::Bool => FieldType::Bool,
        Type::Text | Type::List(_) => FieldType::Text,
    };
    Field { name: path.into(), ty, path: Path::Member(path.into()), expr: None, default: Value::Null, span: 0..0 }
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
        let schema = (sink.format == Format::Avro && sink.framing != Framing::Registry).then(|| sink.name.clone());
        if let Some(name) = &schema {
            let own =
                Schema::parse_with_fingerprint(&AvroEncoder::new(topology, sink).schema).map_err(|why| anyhow!(why))?;
            catalogue.files.insert(name.clone(), Arc::new(own));
        }
        let paths = sink.fields.iter().map(|(name, term)| match term.ty {
            // A source reads no arrays, so each element is a field.
            Type::List(element) => {
                (0..longest_list(topology, term)).map(|index| field(&format!("{name}.{index}"), *element)).collect()
            }
            ty => vec![field(name, ty)],
        });
        let paths: Vec<Vec<Field>> = paths.collect();
        let widths = paths.iter().map(Vec::len).collect();
        let status = (sink.trigger == Trigger::Alert).then(|| field("status", Type::Text));
        let source = Source {
            topic: sink.topic.clone(),
            format: sink.format,
            schema,
            level: sink.level,
            key: topology.names(sink.level).map(|name| (name.into(), Path::Member(name.into()))).collect(),
            time: Some(Path::Member("time".into())),
            fields: paths.into_iter().flatten().chain(status).collect(),
            ..Source::named(sink.name.clone(), 0..0)
        };
        let schemas = Arc::new(catalogue.unresolved());
        Ok(Self { topology, sink: id, widths, decoder: Decoder::new(0, &source, &schemas), catalogue, schemas })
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
        let mut decoded = self.decoder.decode(&records, 0, Nanos::MAX);
        if !decoded.missing_schemas.is_empty() {
            self.catalogue.resolve(decoded.missing_schemas, &self.schemas, stop)?;
            decoded = self.decoder.decode(&records, 0, Nanos::MAX);
        }
        let mut rows = Vec::new();
        for (index, (one, &decoded_as)) in followed.iter().zip(&decoded.statuses).enumerate() {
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
                _ if decoded_as != DecodeStatus::Taken => {
                    Err(self.decoder.explain(&records, index, decoded_as).without_value)
                }
                None => Ok(Status::Current),
                Some("firing") => Ok(Status::Firing),
                Some("resolved") => Ok(Status::Resolved),
                Some(_) => Err("it has no `status`".into()),
            };
            match status {
                Ok(status) => {
                    let time = sink.each.map(|_| decoded.batch.times[index]);
                    let row = SinkRow { key: decoded.batch.key(index).into(), status, time, identity: 0, fields };
                    let phase = self.topology.phase.containing(decoded.batch.times[index]);
                    let batch = SinkBatch::new(self.sink, phase, vec![row]);
                    let offset = one.record.offset;
                    rows.push(Delivery { batch, is_history: one.is_history, partition: one.partition, offset });
                }
                Err(why) => tracing::warn!(
                    "offset {} of partition {} of `{}` is no record of the sink `{}`, and is passed over: {why}",
                    records.get(index).offset,
                    one.partition,
                    sink.topic,
                    sink.name
                ),
            }
        }
        Ok(rows)
    }
}
