//! Tries all that Kafka or the registry could refuse an edited topology, before the edit touches any state.

use super::describe::Right;
use crate::context::Context;
use anyhow::anyhow;
use inphase_core::instance::RunError;

pub fn check(context: &Context<'_>) -> Result<(), RunError> {
    let Context { settings, plan, cluster, stop, topics, .. } = context;
    let topology = &plan.topology;
    for source in topology.sources.iter().filter(|source| source.format.has_schema()) {
        if let Some(registry) = &settings.schemas.registry {
            registry.check_login(source.topics.named().first().unwrap_or(&source.name), stop)?;
        }
    }
    settings.schemas.encoders(topology, stop)?;
    topics.prepare_outputs(context, plan)?;

    // An instance that waits here is not ready, so a mistyped topic does not stop the instances that run.
    let (partitions, ()) = context.with_source_partitions(stop, |_| Ok(()))?;
    let reads = partitions.iter().filter(|(_, number)| *number == 0).map(|(topic, _)| (topic, Right::Read));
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
