//! `inphase rescale`

use super::common::{self, Outcome, Warnings, say};
use super::service;
use crate::logging;
use crate::settings::deployment;
use crate::settings::deployment::{GroupArgs, listed, raised};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    topology: PathBuf,
    /// How many shares the keys are to be split into
    #[arg(long, value_name = "N", value_parser = deployment::task_count)]
    tasks: usize,
    #[command(flatten)]
    group: GroupArgs,
    /// If the topology is also edited: accept that even if it drops state
    #[arg(long)]
    drop_state: bool,
    /// If the topology is also edited: accept that a sink no longer writes to this topic
    #[arg(long, value_name = "TOPIC")]
    leave_topic: Vec<String>,
    /// For topics that are created [default: the broker's]
    #[arg(long, value_name = "N")]
    replication_factor: Option<String>,
}

pub fn run(args: &Args) -> Outcome {
    let plan = common::load(&args.topology, Warnings::Hidden)?;
    let flags = [
        ("drop_state", raised(args.drop_state)),
        ("leave_topic", listed(&args.leave_topic)),
        ("replication_factor", args.replication_factor.clone()),
    ];
    let settings = deployment::settings(&args.group.layers(&flags)?, &plan.topology, &args.topology)?;
    logging::start("info", logging::Format::Text);
    let group = &settings.group;
    let tasks = args.tasks;
    match inphase_kafka::rescale(&settings, &plan, tasks, &service::watch_signals()?)? {
        had if had == tasks => say(format_args!("the number of tasks of `{group}` is {tasks}, as it was")),
        had => say(format_args!("the number of tasks of `{group}` is now {tasks}, where it was {had}")),
    }
    Ok(())
}
