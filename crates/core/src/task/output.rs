//! A commit's sink rows as Kafka records, or as the lines that `replay` prints.

use crate::data::PhaseLength;
use crate::dataflow::{SinkBatch, Status};
use crate::format::avro::{AvroEncoder, Side};
use crate::format::{SinkEncoder, push_json_text};
use crate::lang::topology::{Format, Sink, Topology};

pub struct Encoders {
    /// By sink, each with the start of its lines.
    sinks: Vec<(SinkEncoder, Vec<u8>)>,
    /// By sink, for those that write Avro to Kafka.
    avro: Vec<Option<Framed>>,
    phase_length: PhaseLength,
    buffer: Vec<u8>,
}

/// With the bytes that come before each payload, and before each key if that is Avro too.
struct Framed {
    encoder: AvroEncoder,
    prefix: Vec<u8>,
    key_prefix: Option<Vec<u8>>,
}

fn status_name(status: Status) -> Option<&'static str> {
    match status {
        Status::Firing => Some("firing"),
        Status::Resolved => Some("resolved"),
        Status::Current | Status::Deleted => None,
    }
}

impl Encoders {
    pub fn new(topology: &Topology) -> Self {
        let sinks = topology.sinks.iter().map(|sink| {
            let mut start = b"{\"sink\":".to_vec();
            push_json_text(&mut start, &sink.name);
            start.push(b',');
            (SinkEncoder::new(topology, sink), start)
        });
        Self { sinks: sinks.collect(), avro: Vec::new(), phase_length: topology.phase, buffer: Vec::new() }
    }

    /// With each sink in its own format. `prefix` is given each Avro schema, and gives the bytes that name it.
    pub fn for_kafka<E>(
        topology: &Topology,
        mut prefix: impl FnMut(&Sink, Side, &str) -> Result<Vec<u8>, E>,
    ) -> Result<Self, E> {
        let mut frame = |sink: &Sink| {
            let encoder = AvroEncoder::new(topology, sink);
            let has_key = sink.key_format == Format::Avro && sink.level.len() > 0;
            let key_prefix = has_key.then(|| prefix(sink, Side::Key, &encoder.key_schema)).transpose()?;
            Ok(Framed { prefix: prefix(sink, Side::Payload, &encoder.schema)?, key_prefix, encoder })
        };
        let avro = topology.sinks.iter().map(|sink| (sink.format == Format::Avro).then(|| frame(sink)).transpose());
        Ok(Self { avro: avro.collect::<Result<_, E>>()?, ..Self::new(topology) })
    }

    pub fn lines(&mut self, batch: &SinkBatch) -> &[u8] {
        let (encoder, start) = &mut self.sinks[batch.sink];
        let out = &mut self.buffer;
        out.clear();
        for row in batch.rows.read().iter() {
            out.extend_from_slice(start);
            encoder.push_members(
                out,
                row.millis(batch.phase, self.phase_length),
                &row.key,
                status_name(row.status),
                &row.fields,
            );
            out.extend_from_slice(if row.status == Status::Deleted { b",\"$deleted\":true}\n" } else { b"}\n" });
        }
        out
    }

    /// Gives each record's key and value.
    pub fn records<E>(
        &mut self,
        batch: &SinkBatch,
        mut send: impl FnMut(Option<&[u8]>, Option<&[u8]>) -> Result<(), E>,
    ) -> Result<(), E> {
        let encoder = &mut self.sinks[batch.sink].0;
        let out = &mut self.buffer;
        let avro = self.avro.get(batch.sink).and_then(Option::as_ref);
        batch.rows.read().iter().try_for_each(|row| {
            let millis = row.millis(batch.phase, self.phase_length);
            let mut key = encoder.kafka_key(&row.key);
            let status = status_name(row.status);
            out.clear();
            if let Some(Framed { encoder, prefix, key_prefix }) = avro {
                out.extend_from_slice(prefix);
                encoder.push_record(out, millis, &row.key, status, &row.fields);
                if let Some(prefix) = key_prefix {
                    encoder.push_key(key.insert(prefix.clone()), &row.key);
                }
            } else {
                out.push(b'{');
                encoder.push_members(out, millis, &row.key, status, &row.fields);
                out.push(b'}');
            }
            send(key.as_deref(), (row.status != Status::Deleted).then_some(out))
        })
    }
}
