//! A file for each command: flags in, report out.

mod ask;
mod check;
pub mod common;
mod examples;
mod forward;
pub mod replay;
mod rescale;
mod reset;
mod run;
pub mod service;
mod tail;

use crate::tools::{compare, demo, explain, init, test};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use common::Failure;
use std::io::Write;
use std::path::{Path, PathBuf};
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
    /// Write a starting topology, guessed from a topic or a file
    Init(init::Args),
    /// Report every error and warning in topologies; needs no broker
    Check(check::Args),
    /// Run a topology over files, and print what its sinks write
    Replay(replay::Args),
    /// Run unit tests of topologies: timed inputs, and the sink records to expect
    Test(test::Args),
    /// Show a topology's levels, vertices and topics, or draw it
    Explain(explain::Args),
    /// Set schedulers and phase lengths side by side on your data
    Compare(compare::Args),
    /// Show every value of a row, and the alerts that are firing
    State(ask::Args),
    /// Explain why an alert is firing, or is not, down to the records behind it
    Why(ask::WhyArgs),
    /// Print a group's committed sink records or dead letters, as they come
    Tail(tail::Args),
    /// Deliver a sink's records to Alertmanager or to a webhook
    Forward(forward::Args),
    /// Change a stopped group's number of tasks, keeping all its state
    Rescale(rescale::Args),
    /// Delete a stopped group's state and offsets
    Reset(reset::Args),
    /// Print the JSON Schema of topologies, with which editors complete and check them
    Schema,
    /// Write a man page for each command into a folder
    Man { folder: PathBuf },
    /// Print a shell's script for completing commands and flags
    Completions { shell: clap_complete::Shell },
}

fn completions(shell: clap_complete::Shell) -> common::Outcome {
    // In memory first, since the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "inphase", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

fn schema() -> common::Outcome {
    Ok(writeln!(std::io::stdout(), "{:#}", inphase_core::lang::topology::json_schema())?)
}

fn man(folder: &Path) -> common::Outcome {
    let written =
        std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(examples::add(Cli::command()), folder));
    written.map_err(|error| Failure::Usage(format!("cannot write to {}: {error}", folder.display())))
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let matches = examples::add(Cli::command()).get_matches();
    let command = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command;
    let run = move || match command {
        Command::Demo(args) => demo::run(&args),
        Command::Run(args) => run::run(&args),
        Command::Init(args) => init::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Replay(args) => replay::run(&args),
        Command::Test(args) => test::run(&args),
        Command::Explain(args) => explain::run(&args),
        Command::Compare(args) => compare::run(&args),
        Command::Rescale(args) => rescale::run(&args),
        Command::Reset(args) => reset::run(&args),
        Command::State(args) => ask::state(&args),
        Command::Why(args) => ask::why(&args),
        Command::Tail(args) => tail::run(&args),
        Command::Schema => schema(),
        Command::Man { folder } => man(&folder),
        Command::Forward(args) => forward::run(&args),
        Command::Completions { shell } => completions(shell),
    };
    let result =
        match std::thread::Builder::new().name("inphase".into()).stack_size(inphase_core::STACK_BYTES).spawn(run) {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(error) => Err(error.into()),
        };
    result.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
