//! A sink's rows in whichever format with a schema it has.

use super::avro::AvroEncoder;
use super::protobuf::ProtobufEncoder;
use super::schemas::Side;
use crate::data::Value;
use crate::lang::topology::{Format, Sink, Topology};

pub enum BinaryEncoder {
    Avro(AvroEncoder),
    Protobuf(ProtobufEncoder),
}

impl BinaryEncoder {
    /// Avro, unless the sink is Protobuf.
    pub fn new(topology: &Topology, sink: &Sink) -> Self {
        match sink.format {
            Format::Protobuf => Self::Protobuf(ProtobufEncoder::new(topology, sink)),
            _ => Self::Avro(AvroEncoder::new(topology, sink)),
        }
    }

    pub fn schema(&self, side: Side) -> &str {
        let (Self::Avro(AvroEncoder { schema, key_schema, .. })
        | Self::Protobuf(ProtobufEncoder { schema, key_schema, .. })) = self;
        if side == Side::Key { key_schema } else { schema }
    }

    pub fn push_key(&self, out: &mut Vec<u8>, key: &str) {
        match self {
            Self::Avro(encoder) => encoder.push_key(out, key),
            Self::Protobuf(encoder) => encoder.push_key(out, key),
        }
    }

    pub fn push_record(&self, out: &mut Vec<u8>, millis: i64, key: &str, status: Option<&str>, fields: &[Value]) {
        match self {
            Self::Avro(encoder) => encoder.push_record(out, millis, key, status, fields),
            Self::Protobuf(encoder) => encoder.push_record(out, millis, key, status, fields),
        }
    }
}
