//! Delivers a sink's committed records over HTTP, at least once: its place in the topic is kept only after them.

mod alertmanager;
mod endpoint;
mod reader;

pub use alertmanager::{Alertmanager, label_name};
pub use endpoint::Endpoint;

use crate::kafka::{Flag, Follower, Halt, Settings};
use crate::task::Encoders;
use crate::topology::Topology;
use reader::SinkReader;

pub enum Target {
    /// Gets each record as `replay` prints it.
    Webhook(Endpoint),
    Alertmanager(Alertmanager),
}

/// Runs until `stop` is raised or, for a drain, until it has reached the topic's end. `settings` name its own group.
pub fn run(settings: &Settings, topology: &Topology, sink: usize, mut target: Target, stop: &Flag) -> Result<(), Halt> {
    let (reader, mut encoders) = (SinkReader::new(topology, sink, &settings.schemas, stop)?, Encoders::new(topology));
    let topic = &topology.sinks[sink].topic;
    let mut follower = Follower::open(settings, topic, matches!(target, Target::Alertmanager(_)), stop)?;
    tracing::info!("forwarding `{topic}`, and keeping its place under the group `{}`", settings.group);
    while !(stop.is_raised() || settings.drains && follower.has_caught_up()) {
        let records = reader.read(follower.next_batch()?)?;
        match &mut target {
            Target::Webhook(endpoint) => {
                for (index, record) in records.iter().enumerate() {
                    if let Err(halt) = endpoint.post(|| encoders.lines(&record.batch).trim_ascii_end().into(), stop) {
                        records[index..].iter().for_each(|left| follower.hold_back(left.partition, left.offset));
                        follower.keep_place()?;
                        return Err(halt);
                    }
                }
            }
            Target::Alertmanager(manager) => manager.take(&records, follower.has_caught_up(), stop)?,
        }
        follower.keep_place()?;
    }
    Ok(())
}
