//! A sink's rows as JSON.

use crate::data::{Phase, PhaseLength, Value, key};
use crate::lang::expr::time;
use crate::lang::topology::{Sink, Topology};

pub fn push_json_text(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("writing to memory");
}

fn push_value(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Bool(flag) => out.extend_from_slice(if *flag { b"true" } else { b"false" }),
        Value::Number(x) if x.abs() < 1e16 && (*x as i64) as f64 == *x => {
            out.extend(itoa::Buffer::new().format(*x as i64).bytes())
        }
        Value::Number(x) => out.extend(ryu::Buffer::new().format(*x).bytes()),
        Value::Text(text) => push_json_text(out, text),
    }
}

/// `,"name":`
fn member(name: &str) -> Vec<u8> {
    let mut out = vec![b','];
    push_json_text(&mut out, name);
    out.push(b':');
    out
}

pub struct SinkEncoder {
    phase_length: PhaseLength,
    key_members: Vec<Vec<u8>>,
    field_members: Vec<Vec<u8>>,
    /// Most rows are of the same phase as the last.
    time: (Phase, String),
}

impl SinkEncoder {
    pub fn new(topology: &Topology, sink: &Sink) -> Self {
        Self {
            phase_length: topology.phase,
            key_members: topology.names(sink.level).map(member).collect(),
            field_members: sink.fields.iter().map(|(name, _)| member(name)).collect(),
            time: (Phase::MIN, String::new()),
        }
    }

    /// `None` for the global level.
    pub fn kafka_key(&self, key: &str) -> Option<Vec<u8>> {
        match self.key_members.len() {
            0 => None,
            1 => key::values(key).next().map(|value| value.into_owned().into_bytes()),
            _ => {
                let mut out = Vec::new();
                self.push_key_members(&mut out, key);
                out[0] = b'{';
                out.push(b'}');
                Some(out)
            }
        }
    }

    fn push_key_members(&self, out: &mut Vec<u8>, key: &str) {
        for (member, value) in self.key_members.iter().zip(key::values(key)) {
            out.extend_from_slice(member);
            push_json_text(out, &value);
        }
    }

    /// A record's members, without the braces around them.
    pub fn push_members(&mut self, out: &mut Vec<u8>, phase: Phase, key: &str, status: Option<&str>, fields: &[Value]) {
        if self.time.0 != phase {
            self.time = (phase, format!("\"time\":\"{}\"", time::show_millis(self.phase_length.start_millis(phase))));
        }
        out.extend_from_slice(self.time.1.as_bytes());
        self.push_key_members(out, key);
        if let Some(status) = status {
            out.extend_from_slice(b",\"status\":");
            push_json_text(out, status);
        }
        for (member, value) in self.field_members.iter().zip(fields) {
            out.extend_from_slice(member);
            push_value(out, value);
        }
    }
}
