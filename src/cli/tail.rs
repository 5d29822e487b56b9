//! `inphase tail`

use super::common::{self, Failure, Outcome, Warnings};
use super::service;
use crate::logging;
use crate::settings::deployment::{self, GroupArgs};
use crate::settings::schemas;
use crate::tools::tail::{self, Choice};
use inphase_core::lang::topology::Framing;
use inphase_core::query;
use inphase_kafka::Settings;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    topology: PathBuf,
    /// Print this sink's records. It may be given several times [default: every sink]
    #[arg(long = "sink", value_name = "NAME")]
    sinks: Vec<String>,
    /// Print rejected and withdrawn records, with their causes, instead of the sinks
    #[arg(long, conflicts_with = "sinks")]
    dead_letters: bool,
    /// Begin with so many of the last records
    #[arg(long, short = 'n', value_name = "N", default_value = "10", value_parser = clap::value_parser!(u16))]
    last: u16,
    /// Print every record from here on instead: earliest, latest or a time
    #[arg(long, conflicts_with = "last")]
    start: Option<String>,
    /// Exit at the end of the topics, instead of waiting for more
    #[arg(long)]
    drain: bool,
    #[command(flatten)]
    group: GroupArgs,
}

pub fn run(args: &Args) -> Outcome {
    // The `start` of `run`, in a shared file, says nothing of this command.
    let layers = args.group.layers(&[("start", args.start.clone().or(Some("earliest".into())))])?;
    logging::start("warn", logging::Format::Text);
    let plan = common::load(&args.topology, Warnings::Hidden)?;
    let topology = &plan.topology;
    let mut settings = Settings { drains: args.drain, ..deployment::connection(&layers, &topology.name)? };
    let choice = if args.dead_letters {
        settings.schemas.files = schemas::files(topology, &args.topology)?;
        Choice::DeadLetters
    } else if args.sinks.is_empty() {
        Choice::Sinks((0..topology.sinks.len()).collect())
    } else {
        Choice::Sinks(args.sinks.iter().map(|name| query::find_sink(topology, Some(name))).collect::<Result<_, _>>()?)
    };
    if let Choice::Sinks(ids) = &choice
        && settings.schemas.registry.is_none()
        && let Some(sink) = ids
            .iter()
            .map(|&id| &topology.sinks[id])
            .find(|sink| sink.format.has_schema() && sink.framing == Framing::Registry)
    {
        return Err(Failure::Usage(format!(
            "sink `{}` is {}, so it needs --schema-registry",
            sink.name,
            sink.format.title()
        )));
    }
    let last = args.start.is_none().then_some(args.last.into());
    Ok(tail::run(topology, &settings, &choice, last, &service::watch_signals()?)?)
}
