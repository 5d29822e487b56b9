//! What a payload that cannot be read looks like, to name the setting that would read it. Nothing is read by it.

use super::protobuf;
use super::schemas::{SINGLE_OBJECT, confluent_prefix};
use crate::lang::topology::Format;

fn is_text(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok_and(|text| !text.contains(|c: char| c.is_control() && !c.is_whitespace()))
}

fn is_line_protocol(text: &str) -> bool {
    influxdb_line_protocol::parse_lines(text.lines().next().unwrap_or_default()).next().is_some_and(|line| line.is_ok())
}

pub fn resembled_format(bytes: &[u8]) -> Option<Format> {
    let unprefixed = confluent_prefix(bytes).map_or(bytes, |(_, rest)| rest);
    let text = str::from_utf8(bytes).ok().filter(|_| is_text(bytes));
    Some(match (text, confluent_prefix(bytes)) {
        _ if matches!(unprefixed.trim_ascii_start(), [b'{' | b'[', ..]) => Format::Json,
        (Some(text), _) if is_line_protocol(text) => Format::Influx,
        (Some(text), _) => return text.contains(',').then_some(Format::Csv),
        (_, Some((_, [0, rest @ ..]))) if protobuf::is_message(rest) => Format::Protobuf,
        (_, Some(_)) => Format::Avro,
        _ if !bytes.starts_with(&SINGLE_OBJECT) && protobuf::is_message(bytes) => Format::Protobuf,
        _ => Format::Avro,
    })
}

/// It follows "the payload". `None` if it looks like what the source says that it is.
pub fn advice(bytes: &[u8], declared: Format) -> Option<String> {
    let format = resembled_format(bytes).filter(|&format| format != declared)?;
    let set = format!("set `format = \"{}\"`", format.name());
    let title = format.title();
    Some(match format {
        _ if bytes.starts_with(b"Obj\x01") => {
            "looks like a whole Avro container file, which only `replay` reads".into()
        }
        Format::Json | Format::Influx => format!("looks like {title}; {set}"),
        Format::Csv if declared == Format::Influx => return None,
        Format::Csv => format!("is not {}. If it is CSV, {set} and `columns`", declared.title()),
        _ if confluent_prefix(bytes).is_some() => {
            format!("looks like {title} from a schema registry; {set}, and pass --schema-registry")
        }
        Format::Protobuf => format!("looks like Protobuf; {set}, `schema` and `message`"),
        Format::Avro if bytes.starts_with(&SINGLE_OBJECT) => {
            format!("looks like an Avro single object; {set} and `schema`")
        }
        Format::Avro if declared.has_schema() => return None,
        Format::Avro => format!("is not text. If it is bare Avro, {set} and `schema`"),
    })
}
