//! A sink's rows as JSON.

use crate::data::{Type, Value, key};
use crate::lang::expr::time;
use crate::lang::topology::{Sink, Topology};
use smol_str::SmolStr;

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
        Value::Id(id) => out.extend(itoa::Buffer::new().format(id.whole()).bytes()),
        Value::Text(text) => push_json_text(out, text),
    }
}

/// The text by which a list is held.
pub fn json_list<'v>(values: impl Iterator<Item = &'v Value>) -> SmolStr {
    let mut out = vec![b'['];
    for (index, value) in values.enumerate() {
        out.extend((index > 0).then_some(b','));
        push_value(&mut out, value);
    }
    out.push(b']');
    str::from_utf8(&out).expect("JSON is text").into()
}

/// `,"name":`
fn member(name: &str) -> Vec<u8> {
    let mut out = vec![b','];
    push_json_text(&mut out, name);
    out.push(b':');
    out
}

pub struct SinkEncoder {
    key_members: Vec<Vec<u8>>,
    /// Each with whether it is a list.
    field_members: Vec<(Vec<u8>, bool)>,
    /// A second since the epoch, and its text. Most rows are of the same second as the last.
    second: (Option<i64>, String),
}

impl SinkEncoder {
    pub fn new(topology: &Topology, sink: &Sink) -> Self {
        Self {
            key_members: topology.names(sink.level).map(member).collect(),
            field_members: sink
                .fields
                .iter()
                .map(|(name, term)| (member(name), matches!(term.ty, Type::List(_))))
                .collect(),
            second: (None, String::new()),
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

    /// As `time::show_millis` has it.
    fn push_time(&mut self, out: &mut Vec<u8>, millis: i64) {
        let second = millis.div_euclid(1000);
        let fraction = millis.rem_euclid(1000);
        if self.second.0 != Some(second) {
            self.second = (Some(second), time::show_millis(second.saturating_mul(1000)));
        }
        match self.second.1.strip_suffix('Z').filter(|_| fraction > 0) {
            Some(whole) => {
                let digit = |unit: i64| b'0' + (fraction / unit % 10) as u8;
                out.extend_from_slice(whole.as_bytes());
                out.extend([b'.', digit(100), digit(10), digit(1), b'Z']);
            }
            None => out.extend_from_slice(self.second.1.as_bytes()),
        }
    }

    /// A record's members, without the braces around them. `millis` is its time.
    pub fn push_members(&mut self, out: &mut Vec<u8>, millis: i64, key: &str, status: Option<&str>, fields: &[Value]) {
        out.extend_from_slice(b"\"time\":\"");
        self.push_time(out, millis);
        out.push(b'"');
        self.push_key_members(out, key);
        if let Some(status) = status {
            out.extend_from_slice(b",\"status\":");
            push_json_text(out, status);
        }
        for ((member, is_list), value) in self.field_members.iter().zip(fields) {
            out.extend_from_slice(member);
            match value {
                Value::Text(json) if *is_list => out.extend_from_slice(json.as_bytes()),
                _ => push_value(out, value),
            }
        }
    }
}
