//! `inphase check`

use super::common::{self, Failure, Outcome, Warnings};
use inphase_core::plan::Edit;
use std::io::Write;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, value_name = "TOPOLOGY")]
    topologies: Vec<PathBuf>,
    /// Also say what state a group that ran this topology would keep and drop, and how far back it would read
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
    let mut lines: Vec<String> = edit.to_string().lines().map(String::from).collect();
    let flags = edit.missing_leave_flags(&[]).join(" ");
    lines.extend((!flags.is_empty()).then(|| format!("so `run` needs {flags}")));
    if !edit.dropped.is_empty() {
        lines.push(
            "`run` needs --drop-state if the topics have lost the records which that state was built from".into(),
        );
    }
    lines.iter().try_for_each(|line| writeln!(std::io::stdout(), "  {line}"))
}
