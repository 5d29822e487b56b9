//! A file for each command: flags in, report out.

mod check;
mod common;
mod demo;
mod replay;
mod run;
mod service;
mod settings;

use clap::{Parser, Subcommand};
use common::Failure;
use std::process::ExitCode;

/// Correlates Kafka streams in snapshots of event time, exactly once.
#[derive(Parser)]
#[command(name = "inphase", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Watch a simulated plant through an embedded Kafka-protocol broker; needs nothing else
    Demo(demo::Args),
    /// Run a topology on Kafka, as a consumer group, until SIGINT or SIGTERM
    Run(Box<run::Args>),
    /// Report every error and warning in topologies; needs no broker
    Check(check::Args),
    /// Run a topology over files, and print what its sinks write
    Replay(replay::Args),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let run = move || match command {
        Command::Demo(args) => demo::run(&args),
        Command::Run(args) => run::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Replay(args) => replay::run(&args),
    };
    let result = match std::thread::Builder::new().name("inphase".into()).stack_size(crate::STACK_BYTES).spawn(run) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(error) => Err(error.into()),
    };
    result.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
