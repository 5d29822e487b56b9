//! Sinks' records as the lines that `replay` prints.

use super::{Line, bytes_member, header};
use crate::forward::SinkReader;
use inphase_core::instance::{CancelToken, RunError};
use inphase_core::lang::topology::Topology;
use inphase_core::task::Encoders;
use inphase_kafka::{Catalogue, Followed, SINK_HEADER};
use serde_json::Value as Json;
use std::collections::{BTreeSet, HashMap};

pub struct SinkPrinter<'a> {
    topology: &'a Topology,
    /// Each with the number of its sink.
    readers: Vec<(usize, SinkReader<'a>)>,
    encoders: Encoders,
}

impl<'a> SinkPrinter<'a> {
    pub fn new(topology: &'a Topology, sinks: &BTreeSet<usize>, catalogue: &Catalogue) -> anyhow::Result<Self> {
        let readers = sinks.iter().map(|&id| Ok((id, SinkReader::new(topology, id, catalogue)?)));
        Ok(Self { topology, readers: readers.collect::<anyhow::Result<_>>()?, encoders: Encoders::new(topology) })
    }

    /// In the order of the records. Those of other sinks are left out.
    pub fn lines(&mut self, topic: &str, records: Vec<Followed>, stop: &CancelToken) -> Result<Vec<Line>, RunError> {
        let mut by_place = HashMap::new();
        for (id, reader) in &self.readers {
            let sink = &self.topology.sinks[*id];
            if sink.topic != topic {
                continue;
            }
            for delivery in reader.read(records.clone(), stop)? {
                let line = String::from_utf8_lossy(self.encoders.lines(&delivery.batch));
                let members = line.trim_end().strip_suffix('}').unwrap_or_default();
                let mark = if delivery.is_correction { ",\"$correction\":true" } else { "" };
                by_place.insert((delivery.partition, delivery.offset), format!("{members}{mark}}}"));
            }
            let is_own = |one: &&Followed| header(one, SINK_HEADER).is_none_or(|name| name == sink.name);
            for one in records.iter().filter(|one| one.record.payload.is_none()).filter(is_own) {
                let key = bytes_member("$key", one.record.key.as_deref());
                let members = [("sink".into(), sink.name.as_str().into()), key, ("$deleted".into(), Json::Bool(true))];
                by_place.insert((one.partition, one.record.offset), Json::from_iter(members).to_string());
            }
        }
        let line = |one: &Followed| Some((one.record.timestamp, by_place.remove(&(one.partition, one.record.offset))?));
        Ok(records.iter().filter_map(line).collect())
    }
}
