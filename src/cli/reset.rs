//! `inphase reset`

use super::common::{self, Failure, Outcome, Warnings, say};
use crate::settings::deployment;
use crate::settings::deployment::GroupArgs;
use inphase_core::instance::Refusal;
use std::io::{self, Write};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    topology: PathBuf,
    #[command(flatten)]
    group: GroupArgs,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

pub fn run(args: &Args) -> Outcome {
    let plan = common::load(&args.topology, Warnings::Hidden)?;
    let settings = deployment::settings(&args.group.layers(&[])?, &plan.topology, &args.topology)?;
    crate::logging::start("info", crate::logging::Format::Text);
    let group = &settings.group;
    if inphase_kafka::reset(&settings, &plan, |topics| if args.yes { Ok(true) } else { ask(group, topics) })? {
        say(format_args!("the group `{group}` has no state or offsets, and its next start is a first start"));
        return Ok(());
    }
    Err(Failure::Usage("that is not the group's name, so nothing was deleted".into()))
}

fn ask(group: &str, topics: &[String]) -> anyhow::Result<bool> {
    let topics: String = topics.iter().map(|topic| format!("the topic `{topic}`, ")).collect();
    say(format_args!(
        "This deletes {topics}the offsets of `{group}`, and so all its state. Sinks and dead letters stay."
    ));
    say("Alerts that are firing are resolved. Its next start reads from --start again, and writes the output again.");
    write!(io::stderr(), "Type the group's name to go on: ")?;
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer)? == 0 {
        say("");
        return Err(Refusal("there was no answer, so nothing was deleted; --yes needs none".into()).into());
    }
    Ok(answer.trim() == group)
}
