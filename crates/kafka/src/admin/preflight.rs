//! Tries all that Kafka or the registry could refuse an edited topology, before the edit touches any state.

use super::describe::Right;
use crate::context::Context;
use anyhow::anyhow;
use inphase_core::instance::RunError;
use inphase_core::lang::topology::Format;

pub fn check(context: &Context<'_>) -> Result<(), RunError> {
    let Context { settings, plan, cluster, stop, topics, .. } = context;
    let topology = &plan.topology;
    for source in &topology.sources {
        if let Some(registry) = settings.schemas.registry.as_ref().filter(|_| source.format == Format::Avro) {
            registry.check_login(&source.topic, stop)?;
        }
    }
    settings.schemas.encoders(topology, stop)?;
    topics.prepare_outputs(context, plan)?;

    // An instance that waits here is not ready, so a mistyped topic does not stop the instances that run.
    let sources: Vec<&str> = topology.sources.iter().map(|source| source.topic.as_str()).collect();
    cluster.wait_for_topics(&sources, stop)?;
    let reads = topology.sources.iter().map(|source| (&source.topic, Right::Read));
    let dead_letters = settings.dead_letter_topic();
    let outputs = topology.sinks.iter().map(|sink| &sink.topic).chain([&dead_letters]);
    let writes = outputs.map(|topic| (topic, Right::Write));
    for (topic, right) in reads.chain(writes) {
        if cluster.is_denied(topic, right, stop)? {
            return Err(anyhow!("this user lacks the {right:?} ACL on the topic `{topic}`").into());
        }
    }
    Ok(())
}
