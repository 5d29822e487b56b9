//! `inphase check`

use super::common::{self, Failure, Outcome, Warnings};
use std::io::Write;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, value_name = "TOPOLOGY")]
    topologies: Vec<PathBuf>,
}

pub fn run(args: &Args) -> Outcome {
    let mut faults = Vec::new();
    for path in &args.topologies {
        match common::load(path, Warnings::Shown) {
            Ok(_) => writeln!(std::io::stdout(), "{}: ok", path.display())?,
            Err(Failure::Usage(fault)) => faults.push(fault),
            Err(other) => return Err(other),
        }
    }
    if faults.is_empty() { Ok(()) } else { Err(Failure::Usage(faults.join("\nerror: "))) }
}
