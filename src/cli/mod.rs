//! A file for each command: flags in, report out.

mod check;
mod common;
mod replay;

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
    /// Report every error and warning in topologies; needs no broker
    Check(check::Args),
    /// Run a topology over files, and print what its sinks write
    Replay(replay::Args),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Check(args) => check::run(&args),
        Command::Replay(args) => replay::run(&args),
    };
    result.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
