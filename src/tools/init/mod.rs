//! `inphase init`

mod changes;
mod draft;
mod guess;
mod members;
mod telemetry;

use crate::cli::common::{Failure, Outcome, say};
use crate::files;
use crate::settings::deployment::{self, GroupArgs};
use crate::settings::schemas;
use anyhow::{Context, anyhow};
use draft::{Draft, quoted};
use inphase_core::format::sample::{Tree, schemas_named, trees};
use inphase_core::format::schemas::{Side, Subject, confluent_prefix};
use inphase_core::format::{Encoding, OwnedRecords, resembled_format};
use inphase_core::instance::{CancelToken, RunError};
use inphase_core::lang::topology::{Format, SchemaFile, topic_name_fault};
use inphase_kafka::Catalogue;
use std::io::Write;
use std::path::{Path, PathBuf};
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
    /// The schema of records that name none: a .proto file, or else Avro's
    #[arg(long, value_name = "FILE")]
    schema: Option<String>,
    /// Which message of the .proto file the records are [default: its only one]
    #[arg(long, value_name = "NAME", requires = "schema")]
    message: Option<String>,
    /// The file's encoding, if it has no byte order mark, such as windows-1252 or utf-16le [default: utf-8]
    #[arg(long, value_name = "NAME", value_parser = files::encoding)]
    encoding: Option<&'static encoding_rs::Encoding>,
    #[command(flatten)]
    group: GroupArgs,
}

/// The records that could be read, with what they are in.
pub struct Sample {
    format: Format,
    /// These two are in step. A record without a key has a null.
    payloads: Vec<Tree>,
    keys: Vec<Tree>,
    /// The `key_format` that the keys need, if any.
    key_format: Option<&'static str>,
    is_compacted: bool,
}

pub fn run(args: &Args) -> Outcome {
    let topic = args.topic.clone().unwrap_or_else(|| args.topic_of_file());
    topic_name_fault(&topic).map_or(Ok(()), |fault| Err(Failure::Usage(fault)))?;
    let sample = args.sample(&topic)?;
    let mut draft =
        changes::recognise(&sample).or_else(|| telemetry::recognise(&sample)).unwrap_or_else(|| guess::plain(&sample));
    args.add_formats(&sample, &mut draft)?;
    let text = draft.render(&topic, sample.payloads.len());

    let Some(path) = &args.output else { return Ok(std::io::stdout().write_all(text.as_bytes())?) };
    crate::files::output::write_new(path, text.as_bytes())
        .map_err(|error| Failure::Usage(format!("cannot create {}: {error}", path.display())))?;
    say(format_args!("wrote {}", path.display()));
    Ok(())
}

/// For keys that are all binary, and of the one length that such a number has.
fn number_format(records: &OwnedRecords) -> Option<&'static str> {
    let keys = || records.records.iter().filter_map(|record| record.key.as_deref());
    let is_binary = |key: &[u8]| inphase_core::format::plain_key(key).is_none();
    let fits = |len: usize| keys().all(|key| key.len() == len) && keys().any(is_binary);
    [("long", 8), ("int", 4)].into_iter().find(|(_, len)| fits(*len)).map(|(name, _)| name)
}

fn number_key(bytes: &[u8]) -> Tree {
    let whole =
        bytes.iter().fold(if bytes[0] < 0x80 { 0 } else { -1_i64 }, |whole, &byte| whole << 8 | i64::from(byte));
    Tree::Leaf(inphase_core::format::sample::Kind::Number, whole.to_string())
}

/// Why none of some records can be read.
fn unreadable(records: &OwnedRecords, has_registry: bool, has_file: bool) -> String {
    let first = records.records.first().and_then(|record| record.payload.as_deref()).unwrap_or_default();
    match resembled_format(first).filter(|format| format.has_schema() && !first.is_empty()) {
        Some(_) if has_file => "its records do not fit --schema".into(),
        Some(format) if confluent_prefix(first).is_some() && !has_registry => {
            format!("its records look like {}; pass --schema-registry", format.title())
        }
        Some(format) if confluent_prefix(first).is_none() => {
            format!("its records look like {} that names no schema; pass --schema", format.title())
        }
        _ => "it has no records of JSON, CSV, Avro, Protobuf or line protocol to guess from".into(),
    }
}

impl Args {
    fn topic_of_file(&self) -> String {
        let name = self.file.as_ref().and_then(|path| path.file_prefix()).unwrap_or_default().to_string_lossy();
        let name: String =
            name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' }).take(200).collect();
        Some(name.trim_matches('-')).filter(|name| !name.is_empty()).unwrap_or("events").into()
    }

    fn schema_file(&self) -> Option<SchemaFile> {
        let path = self.schema.clone()?;
        let format = if path.ends_with(".proto") { Format::Protobuf } else { Format::Avro };
        Some(SchemaFile { path, format, message: self.message.clone() })
    }

    fn sample(&self, topic: &str) -> Result<Sample, Failure> {
        let mut catalogue = Catalogue::default();
        let mut is_compacted = false;
        let (mut records, origin) = match &self.file {
            Some(path) => {
                let records = files::sample(path, topic, self.encoding);
                (records.with_context(|| format!("cannot read {}", path.display()))?, path.display().to_string())
            }
            None => {
                let settings = deployment::connection(&self.group.layers(&[])?, "inphase-init")?;
                crate::logging::start("warn", crate::logging::Format::Text);
                let sample = inphase_kafka::sample(&settings, topic)?;
                catalogue = settings.schemas;
                is_compacted = sample.is_compacted;
                (OwnedRecords { records: sample.records, encoding: Encoding::Declared }, format!("the topic `{topic}`"))
            }
        };
        records.records.retain(|record| record.payload.is_some() && record.flaw.is_none());
        let file = self.schema_file();
        if let Some(file) = &file {
            catalogue.files.insert(file.clone(), schemas::load(file, Path::new(""))?);
        }
        let schemas = Arc::new(catalogue.unresolved());
        let trees_of = |side, file| {
            let subject = Subject { topic: topic.into(), side };
            match catalogue.resolve(schemas_named(&records, &subject), &schemas, &CancelToken::default()) {
                Err(RunError::Failed(error)) => Err(error.context(origin.clone())),
                _ => Ok(trees(&records, subject, &schemas, file)),
            }
        };
        let payloads = trees_of(Side::Payload, file.as_ref())?;
        let keys = trees_of(Side::Key, None)?;
        let Some(format) = payloads.iter().flatten().map(|(format, _)| *format).next_back() else {
            return Err(anyhow!("{origin}: {}", unreadable(&records, schemas.has_registry(), file.is_some())).into());
        };

        let of_schema = keys.iter().flatten().map(|(format, _)| *format).find(|format| format.has_schema());
        let of_number = number_format(&records).filter(|_| of_schema.is_none());
        let key_format = of_number.or(of_schema.filter(|_| !format.has_schema()).map(Format::name));
        let mut sample = Sample { format, payloads: Vec::new(), keys: Vec::new(), key_format, is_compacted };
        for ((payload, key), record) in payloads.into_iter().zip(keys).zip(&records.records) {
            if let Some((_, payload)) = payload.filter(|(own, tree)| *own == format && *tree != Tree::Null) {
                let number = record.key.as_deref().filter(|_| of_number.is_some()).map(number_key);
                sample.payloads.push(payload);
                sample.keys.push(number.or(key.map(|(_, key)| key)).unwrap_or(Tree::Null));
            }
        }
        Ok(sample)
    }

    fn add_formats(&self, sample: &Sample, draft: &mut Draft) -> Outcome {
        let mut settings = Vec::new();
        settings.extend((sample.format != Format::Json).then(|| ("format", quoted(sample.format.name()))));
        if let Some(SchemaFile { path, message, .. }) = self.schema_file() {
            // A topology's files start from its own folder.
            let is_beside =
                self.output.as_ref().and_then(|output| output.parent()).is_none_or(|folder| folder == Path::new(""));
            let path = if is_beside { path } else { std::path::absolute(path)?.display().to_string() };
            settings.push(("schema", quoted(&path)));
            settings.extend(message.map(|message| ("message", quoted(&message))));
        }
        settings.extend(sample.key_format.filter(|_| draft.reads_key()).map(|name| ("key_format", quoted(name))));
        settings.extend(sample.is_compacted.then(|| ("table", "true".into())));
        draft.settings.splice(..0, settings);
        Ok(())
    }
}
