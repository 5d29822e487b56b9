//! A commit's sink rows as Kafka records, or as the lines that `replay` prints.

use crate::codec::{SinkEncoder, push_json_text};
use crate::engine::{SinkBatch, Status};
use crate::topology::Topology;

pub struct Encoders {
    /// By sink, each with the start of its lines.
    sinks: Vec<(SinkEncoder, Vec<u8>)>,
    buffer: Vec<u8>,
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
        Self { sinks: sinks.collect(), buffer: Vec::new() }
    }

    pub fn lines(&mut self, batch: &SinkBatch) -> &[u8] {
        let ((encoder, start), out) = (&mut self.sinks[batch.sink], &mut self.buffer);
        out.clear();
        for row in &batch.rows {
            out.extend_from_slice(start);
            encoder.push_members(out, batch.phase, &row.key, status_name(row.status), &row.fields);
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
        let (encoder, out) = (&mut self.sinks[batch.sink].0, &mut self.buffer);
        batch.rows.iter().try_for_each(|row| {
            out.clear();
            out.push(b'{');
            encoder.push_members(out, batch.phase, &row.key, status_name(row.status), &row.fields);
            out.push(b'}');
            send(encoder.kafka_key(&row.key).as_deref(), (row.status != Status::Deleted).then_some(out))
        })
    }
}
