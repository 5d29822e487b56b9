//! Delivers a sink's committed records over HTTP, at least once: its place in the topic is kept only after them.
//!
//! Each target has a place of its own, and a thread. So one that is down neither holds up another nor misses a record.

mod alertmanager;
mod endpoint;
mod reader;

pub use alertmanager::{Alertmanager, label_name};
pub use endpoint::Endpoint;
pub use reader::SinkReader;

use inphase_core::instance::{CancelToken, RunError};
use inphase_core::lang::topology::Topology;
use inphase_core::task::Encoders;
use inphase_kafka::{Beginning, Follower, Place, Settings};

pub enum Target {
    /// Gets each record as `replay` prints it.
    Webhook(Endpoint),
    Alertmanager(Alertmanager),
}

pub struct Route {
    pub target: Target,
    /// These name the consumer group that keeps the target's place.
    pub settings: Settings,
    pub place: Place,
}

/// Runs until `stop` is cancelled or, for a drain, until every target has reached the topic's end. A target that fails
/// stops no other. Its failure is returned when all have ended.
pub fn run(topology: &Topology, sink: usize, routes: Vec<Route>, stop: &CancelToken) -> anyhow::Result<()> {
    let has_others = routes.len() > 1;
    let deliver = |route: Route| match deliver(topology, sink, route, stop) {
        Ok(()) | Err(RunError::Stopped) => Ok(()),
        Err(RunError::Failed(error)) => {
            if has_others {
                tracing::error!("giving this target up until the next start: {error:#}");
            }
            Err(error)
        }
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = routes.into_iter().map(|route| scope.spawn(|| deliver(route))).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

fn deliver(topology: &Topology, sink: usize, route: Route, stop: &CancelToken) -> Result<(), RunError> {
    let Route { mut target, settings, place } = route;
    let reader = SinkReader::new(topology, sink, &settings.schemas)?;
    let mut encoders = Encoders::new(topology);
    let topic = &topology.sinks[sink].topic;
    let (host, reads_history) = match &target {
        Target::Webhook(endpoint) => (endpoint.host(), false),
        Target::Alertmanager(manager) => (manager.endpoint.host(), true),
    };
    let mut follower = Follower::open(&settings, topic, Beginning::Kept { place: &place, reads_history }, stop)?;
    tracing::info!("forwarding `{topic}` to {host}, and keeping its place under the group `{}`", settings.group);
    while !(stop.is_cancelled() || settings.drains && follower.has_caught_up()) {
        let records = reader.read(follower.next_batch()?, stop)?;
        match &mut target {
            Target::Webhook(endpoint) => {
                for (index, record) in records.iter().enumerate() {
                    let id = format!("{topic}:{}:{}", record.partition, record.offset);
                    let mut headers = vec![("Idempotency-Key", id.as_str())];
                    headers.extend(record.is_correction.then_some(("Inphase-Correction", "true")));
                    let body = || encoders.lines(&record.batch).trim_ascii_end().into();
                    if let Err(error) = endpoint.post(&headers, body, stop) {
                        for left in &records[index..] {
                            follower.hold_back(left.partition, left.offset);
                        }
                        follower.keep_place()?;
                        return Err(error);
                    }
                }
            }
            Target::Alertmanager(manager) => manager.take(&records, follower.has_caught_up(), stop)?,
        }
        follower.keep_place()?;
    }
    Ok(())
}
