//! A commit's sink rows as Kafka records, or as the lines that `replay` prints.

use crate::data::{PhaseLength, Value};
use crate::dataflow::{SinkBatch, Status};
use crate::format::schemas::Side;
use crate::format::{BinaryEncoder, SinkEncoder, push_json_text};
use crate::lang::topology::{Sink, Topology};

pub struct Encoders {
    /// By sink, each with the start of its lines.
    sinks: Vec<(SinkEncoder, Vec<u8>)>,
    /// By sink, for those that write Avro or Protobuf to Kafka.
    framed: Vec<Option<Framed>>,
    phase_length: PhaseLength,
    buffer: Vec<u8>,
    has_warned_of_ids: bool,
}

/// With the bytes that come before each payload, and before each key if that has a schema too.
struct Framed {
    encoder: BinaryEncoder,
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
        Self {
            sinks: sinks.collect(),
            framed: Vec::new(),
            phase_length: topology.phase,
            buffer: Vec::new(),
            has_warned_of_ids: false,
        }
    }

    /// With each sink in its own format. `prefix` is given each schema, and gives the bytes that name it.
    pub fn for_kafka<E>(
        topology: &Topology,
        mut prefix: impl FnMut(&Sink, Side, &str) -> Result<Vec<u8>, E>,
    ) -> Result<Self, E> {
        let mut frame = |sink: &Sink| {
            let encoder = BinaryEncoder::new(topology, sink);
            let has_key = sink.key_format.has_schema() && sink.level.len() > 0;
            let key_prefix = has_key.then(|| prefix(sink, Side::Key, encoder.schema(Side::Key))).transpose()?;
            Ok(Framed { prefix: prefix(sink, Side::Payload, encoder.schema(Side::Payload))?, key_prefix, encoder })
        };
        let framed = topology.sinks.iter().map(|sink| sink.format.has_schema().then(|| frame(sink)).transpose());
        Ok(Self { framed: framed.collect::<Result<_, E>>()?, ..Self::new(topology) })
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
        let framed = self.framed.get(batch.sink).and_then(Option::as_ref);
        batch.rows.read().iter().try_for_each(|row| {
            let millis = row.millis(batch.phase, self.phase_length);
            let mut key = encoder.kafka_key(&row.key);
            let status = status_name(row.status);
            out.clear();
            if let Some(Framed { encoder, prefix, key_prefix }) = framed {
                let is_rounded = |value: &Value| matches!(value, Value::Id(id) if id.rest != 0);
                if row.fields.iter().any(is_rounded) && !std::mem::replace(&mut self.has_warned_of_ids, true) {
                    tracing::warn!(
                        "a sink has a whole number with more digits than the `double` of its schema holds. Declare that \
                         field as `text` to keep them"
                    );
                }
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
