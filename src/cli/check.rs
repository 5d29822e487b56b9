//! `inphase check`

use super::common::{self, Failure, Outcome, Warnings};
use inphase_core::plan::Edit;
use std::io::Write;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, value_name = "TOPOLOGY")]
    topologies: Vec<PathBuf>,
    /// Also say what state a group that ran this topology would keep, and what it would drop
    #[arg(long, value_name = "OLD.toml")]
    against: Option<PathBuf>,
}

pub fn run(args: &Args) -> Outcome {
    let old = args.against.as_ref().map(|path| common::load(path, Warnings::Hidden)).transpose()?;
    let mut faults = Vec::new();
    for path in &args.topologies {
        let loaded = common::load(path, Warnings::Shown);
        match loaded.and_then(|plan| crate::settings::schemas::files(&plan.topology, path).map(|_| plan)) {
            Ok(plan) => {
                writeln!(std::io::stdout(), "{}: ok", path.display())?;
                old.iter().try_for_each(|old| show(&Edit::between(old, &plan)))?;
            }
            Err(Failure::Usage(fault)) => faults.push(fault),
            Err(other) => return Err(other),
        }
    }
    if faults.is_empty() { Ok(()) } else { Err(Failure::Usage(faults.join("\nerror: "))) }
}

fn show(edit: &Edit) -> std::io::Result<()> {
    let flags = edit.missing_flags(false, &[]).join(" ");
    let remedy = (!flags.is_empty()).then(|| format!("so `run` needs {flags}"));
    edit.to_string().lines().chain(remedy.as_deref()).try_for_each(|line| writeln!(std::io::stdout(), "  {line}"))
}
