//! Tries all that Kafka or the registry could refuse an edited topology, before the edit touches any state.
//!
//! An edit cannot be undone once it is committed, since it may have dropped state. In a rolling update the old
//! instances also stop as soon as the new ones report ready. So a refusal must come before either.

use super::Instance;
use super::client::RunError;
use super::describe::Right;
use anyhow::anyhow;
use inphase_core::lang::topology::Format;

pub fn check(instance: &Instance<'_>) -> Result<(), RunError> {
    try_everything(instance).map_err(|error| error.context("the edit was not made, and the group's state is as it was"))
}

fn try_everything(instance: &Instance<'_>) -> Result<(), RunError> {
    let Instance { settings, plan, cluster, stop, .. } = instance;
    let topology = &plan.topology;
    for source in &topology.sources {
        if let Some(registry) = settings.schemas.registry.as_ref().filter(|_| source.format == Format::Avro) {
            registry.check_login(&source.topic, stop)?;
        }
    }
    settings.schemas.encoders(topology, stop)?;
    instance.prepare_outputs(plan)?;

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
