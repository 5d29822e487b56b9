//! Dead letters as JSON, each with its cause, and with its record decoded as far as that can be done.

use super::{Line, bytes_member, header};
use crate::forward::SinkReader;
use inphase_core::format::sample::{Kind, Tree, schemas_named, trees};
use inphase_core::format::schemas::{Schemas, Side, Subject};
use inphase_core::format::{Encoding, OwnedRecords};
use inphase_core::instance::{CancelToken, RunError};
use inphase_core::lang::topology::{Framing, Source, Topology};
use inphase_core::task::Encoders;
use inphase_kafka::{Catalogue, Followed, SINK_HEADER};
use serde_json::{Map, Value as Json};
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

pub struct LetterPrinter<'a> {
    topology: &'a Topology,
    catalogue: &'a Catalogue,
    schemas: Arc<Schemas>,
    /// By sink, for withdrawn records.
    readers: HashMap<usize, SinkReader<'a>>,
    encoders: Encoders,
}

impl<'a> LetterPrinter<'a> {
    pub fn new(topology: &'a Topology, catalogue: &'a Catalogue) -> Self {
        let schemas = Arc::new(catalogue.unresolved());
        Self { topology, catalogue, schemas, readers: HashMap::new(), encoders: Encoders::new(topology) }
    }

    /// A line for each source that rejected a record, and one for each record of a sink.
    pub fn lines(&mut self, records: Vec<Followed>, stop: &CancelToken) -> Result<Vec<Line>, RunError> {
        let mut lines = Vec::new();
        for letter in &records {
            let objects = match header(letter, "inphase.topic") {
                Some(topic) => self.of_sources(letter, &topic, stop)?,
                None => vec![self.of_sink(letter, stop)?],
            };
            lines.extend(objects.into_iter().map(|object| (letter.record.timestamp, Json::from(object).to_string())));
        }
        Ok(lines)
    }

    fn of_sources(
        &self,
        letter: &Followed,
        topic: &str,
        stop: &CancelToken,
    ) -> Result<Vec<Map<String, Json>>, RunError> {
        // The record's own headers come first, and may be those of an earlier dead letter.
        let headers = &letter.record.headers;
        let added = &headers[headers.iter().rposition(|(name, _)| name == "inphase.topic").unwrap_or(0)..];
        let all = |wanted: &'static str| {
            let values = added.iter().filter(move |(name, _)| name == wanted);
            values.map(|(_, value)| String::from_utf8_lossy(value.as_deref().unwrap_or_default()).into_owned())
        };
        let number = |name| header(letter, name).and_then(|text| text.parse::<i64>().ok());
        let mut objects = Vec::new();
        for ((name, reason), cause) in all("inphase.source").zip(all("inphase.reason")).zip(all("inphase.cause")) {
            let source = self.topology.sources.iter().find(|source| source.name == name);
            let mut object = Map::from_iter([
                ("source".into(), name.into()),
                ("reason".into(), reason.into()),
                ("cause".into(), cause.into()),
                ("topic".into(), topic.into()),
                ("partition".into(), number("inphase.partition").into()),
                ("offset".into(), number("inphase.offset").into()),
            ]);
            for (member, side, bytes) in
                [("key", Side::Key, &letter.record.key), ("record", Side::Payload, &letter.record.payload)]
            {
                let decoded = self.decode(letter, Subject { topic: topic.into(), side }, source, stop)?;
                object.extend([
                    decoded.map_or_else(|| bytes_member(member, bytes.as_deref()), |json| (member.into(), json))
                ]);
            }
            object.extend(all("inphase.omitted").map(|why| ("omitted".into(), why.into())));
            objects.push(object);
        }
        Ok(objects)
    }

    /// `None` unless it is Avro or Protobuf whose schema can be had. Text is shown as it came, since it may be malformed.
    fn decode(
        &self,
        letter: &Followed,
        subject: Subject,
        source: Option<&Source>,
        stop: &CancelToken,
    ) -> Result<Option<Json>, RunError> {
        let records = OwnedRecords { records: vec![letter.record.clone()], encoding: Encoding::Declared };
        self.catalogue.resolve(schemas_named(&records, &subject), &self.schemas, stop)?;
        let file = source
            .and_then(|source| if subject.side == Side::Key { &source.key_schema } else { &source.schema }.as_ref());
        let decoded = trees(&records, subject, &self.schemas, file).pop().flatten();
        Ok(decoded.filter(|(format, _)| format.has_schema()).map(|(_, tree)| json_of(tree)))
    }

    fn of_sink(&mut self, letter: &Followed, stop: &CancelToken) -> Result<Map<String, Json>, RunError> {
        let headers = [
            ("sink", SINK_HEADER),
            ("reason", "inphase.reason"),
            ("cause", "inphase.cause"),
            ("omitted", "inphase.omitted"),
        ];
        let member = |(member, name): (&str, &str)| Some((member.to_string(), header(letter, name)?.into()));
        let mut object: Map<_, _> = headers.into_iter().filter_map(member).collect();
        let is_whole = header(letter, "inphase.reason").as_deref() == Some("withdrawn");
        let decoded = if is_whole { self.decode_withdrawn(letter, stop)? } else { None };
        object.extend([decoded
            .map_or_else(|| bytes_member("record", letter.record.payload.as_deref()), |json| ("record".into(), json))]);
        Ok(object)
    }

    fn decode_withdrawn(&mut self, letter: &Followed, stop: &CancelToken) -> Result<Option<Json>, RunError> {
        let name = header(letter, SINK_HEADER);
        let Some(id) = self.topology.sinks.iter().position(|sink| Some(&sink.name) == name.as_ref()) else {
            return Ok(None);
        };
        let sink = &self.topology.sinks[id];
        if sink.format.has_schema() && sink.framing == Framing::Registry && self.catalogue.registry.is_none() {
            return Ok(None);
        }
        let reader = match self.readers.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(SinkReader::new(self.topology, id, self.catalogue)?),
        };
        let delivery = reader.read(vec![letter.clone()], stop)?.pop();
        Ok(delivery.and_then(|delivery| serde_json::from_slice(self.encoders.lines(&delivery.batch)).ok()))
    }
}

fn json_of(tree: Tree) -> Json {
    match tree {
        Tree::Null => Json::Null,
        Tree::Leaf(Kind::Number | Kind::Bool, text) => text.parse().unwrap_or(Json::String(text)),
        Tree::Leaf(Kind::Text | Kind::Time, text) => text.into(),
        Tree::Object(members) => members.into_iter().map(|(name, member)| (name, json_of(member))).collect(),
        Tree::Array(elements) => elements.into_iter().map(json_of).collect(),
    }
}
