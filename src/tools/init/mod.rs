//! `inphase init`

mod guess;

use crate::cli::common::{Failure, Outcome, say};
use crate::files;
use crate::settings::deployment;
use crate::settings::deployment::GroupArgs;
use anyhow::{Context, anyhow};
use inphase_core::format::avro::{Side, Subject};
use inphase_core::format::survey::{schemas_named, survey};
use inphase_core::format::{Encoding, OwnedRecords};
use inphase_core::instance::{CancelToken, RunError};
use inphase_core::lang::topology::topic_name_fault;
use inphase_kafka::Catalogue;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(clap::Args)]
pub struct Args {
    /// A file to sample, of any kind that `replay` reads
    #[arg(required_unless_present = "topic")]
    file: Option<PathBuf>,
    /// The topic to sample, or the one that the file stands for [default: the file's name]
    #[arg(long)]
    topic: Option<String>,
    /// Write the topology to this new file [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    group: GroupArgs,
}

pub fn run(args: &Args) -> Outcome {
    let topic = args.topic.clone().unwrap_or_else(|| args.topic_of_file());
    topic_name_fault(&topic).map_or(Ok(()), |fault| Err(Failure::Usage(fault)))?;
    let (mut records, catalogue, origin) = match &args.file {
        Some(path) => {
            let records = files::sample(path, &topic).with_context(|| format!("cannot read {}", path.display()))?;
            (records, Catalogue::default(), path.display().to_string())
        }
        None => {
            let settings = deployment::connection(&args.group.layers(&[])?, "inphase-init")?;
            crate::logging::start("warn", crate::logging::Format::Text);
            let records =
                OwnedRecords { records: inphase_kafka::sample(&settings, &topic)?, encoding: Encoding::Declared };
            (records, settings.schemas, format!("the topic `{topic}`"))
        }
    };
    records.records.retain(|record| record.payload.is_some() && record.flaw.is_none());
    let schemas = Arc::new(catalogue.unresolved());
    let survey_of = |side| {
        let subject = Subject { topic: topic.clone(), side };
        let resolved = catalogue.resolve(schemas_named(&records, &subject), &schemas, &CancelToken::default());
        if let Err(RunError::Failed(error)) = resolved {
            return Err(error.context(origin.clone()));
        }
        survey(&records, subject, &schemas).map_err(|why| anyhow!("{origin}: {why}"))
    };
    let payloads = survey_of(Side::Payload)?;
    let keys = survey_of(Side::Key)?;
    if payloads.members.is_empty() {
        return Err(anyhow!("{origin} has no records of JSON, CSV or Avro to guess from").into());
    }

    let text = guess::topology(&topic, &payloads, &keys, records.records.len());
    let Some(path) = &args.output else { return Ok(std::io::stdout().write_all(text.as_bytes())?) };
    crate::files::output::write_new(path, text.as_bytes())
        .map_err(|error| Failure::Usage(format!("cannot create {}: {error}", path.display())))?;
    say(format_args!("wrote {}", path.display()));
    Ok(())
}

impl Args {
    fn topic_of_file(&self) -> String {
        let name = self.file.as_ref().and_then(|path| path.file_prefix()).unwrap_or_default().to_string_lossy();
        let name: String =
            name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' }).take(200).collect();
        Some(name.trim_matches('-')).filter(|name| !name.is_empty()).unwrap_or("events").into()
    }
}
