//! What several commands share: failures and their exit codes, loading a topology, and common flags.

use crate::files;
use crate::files::{DecimalMark, FileSources, Input, Origins, ReadOptions};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use inphase_core::data::Nanos;
use inphase_core::dataflow::{Execution, Policy};
use inphase_core::format::schemas::Schemas;
use inphase_core::lang::expr::time;
use inphase_core::lang::topology::{MAX_BYTES, SchemaFile, Topics, Topology};
use inphase_core::plan::Plan;
use inphase_core::plan::stages::PhysicalPlan;
use inphase_core::task::{Commit, TaskOptions};
use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

pub type Outcome = Result<(), Failure>;

pub enum Failure {
    /// A wrong call, setting or topology.
    Usage(String),
    Running(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Failure::Running(error.into())
    }
}

impl Failure {
    pub fn report(self) -> ExitCode {
        let is_closed_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
        let (code, message) = match self {
            // Whoever reads the output has had enough of it.
            Failure::Running(error) if error.downcast_ref().is_some_and(is_closed_pipe) => return ExitCode::SUCCESS,
            Failure::Running(error)
                if error.is::<inphase_core::instance::Refusal>() || error.is::<inphase_core::query::BadQuestion>() =>
            {
                (2, error.to_string())
            }
            Failure::Running(error) => (1, format!("{error:#}")),
            Failure::Usage(message) => (2, message),
        };
        if crate::logging::is_json() {
            tracing::error!("{message}")
        } else {
            say(format_args!("error: {message}"))
        }
        ExitCode::from(code)
    }
}

/// A line on standard error. Unlike `eprintln!`, it does not panic if that is closed.
pub fn say(line: impl Display) {
    _ = writeln!(io::stderr(), "{line}");
}

/// Aligned columns, indented.
pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    const WIDEST: usize = 60;
    let rows: Vec<[String; N]> = [header.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(WIDEST));
    let line =
        |row: &[String; N]| row.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}")).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().to_string() + "\n").collect()
}

pub fn stderr_has_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()
}

pub fn read_text(path: &Path) -> Result<String, Failure> {
    let unreadable = |cause: &dyn Display| Failure::Usage(format!("cannot read {}: {cause}", path.display()));
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path).map_err(|error| unreadable(&error))?;
    file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(|error| unreadable(&error))?;
    if bytes.len() > MAX_BYTES {
        return Err(unreadable(&format_args!("it is over the limit of {} MiB", MAX_BYTES >> 20)));
    }
    let mut text = Vec::new();
    files::as_utf8(&bytes[..], None).read_to_end(&mut text).map_err(|error| unreadable(&error))?;
    files::checked_text(&text).map(String::from).map_err(|valid| {
        let line = 1 + text[..valid].iter().filter(|&&byte| byte == b'\n').count();
        unreadable(&format_args!("line {line} is not UTF-8 text; save the file as UTF-8"))
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Warnings {
    Shown,
    Hidden,
}

/// Prints the diagnostics.
pub fn load(path: &Path, warnings: Warnings) -> Result<Arc<Plan>, Failure> {
    let text = read_text(path)?;
    let (topology, diagnostics) = Topology::load(&text);
    if topology.is_none() || warnings == Warnings::Shown {
        let is_logged = crate::logging::is_json();
        match diagnostics.render(&path.display().to_string(), &text, stderr_has_colour() && !is_logged) {
            rendered if is_logged && !rendered.is_empty() => tracing::warn!("{rendered}"),
            rendered => _ = io::stderr().write_all(rendered.as_bytes()),
        }
    }
    let errors = diagnostics.errors.len();
    topology.map(Plan::new).ok_or_else(|| {
        Failure::Usage(format!("{} has {errors} error{}", path.display(), if errors == 1 { "" } else { "s" }))
    })
}

pub fn policy(name: &str) -> Result<Policy, String> {
    let found = Policy::ALL.into_iter().find(|policy| policy.name() == name);
    found.ok_or_else(|| format!("`{name}` is none of `{}`", Policy::ALL.map(Policy::name).join("`, `")))
}

#[derive(clap::Args)]
pub struct ExecutionArgs {
    /// How phases are scheduled; the output is the same under each [default: m-threshold]
    #[arg(long, value_parser = PossibleValuesParser::new(Policy::ALL.map(Policy::name)).try_map(|name| policy(&name)))]
    pub scheduler: Option<Policy>,
    /// Threads for decoding and the graph [default: one for each core]
    #[arg(long, value_name = "N")]
    pub threads: Option<usize>,
    /// Stop when a task has more live keys than this at one level [default: 20000000]
    #[arg(long, value_name = "N")]
    pub max_keys: Option<usize>,
    /// Stop when the records that wait for a task's phases to close take more than this [default: 4294967296]
    #[arg(long, value_name = "BYTES")]
    pub max_open_bytes: Option<usize>,
}

impl ExecutionArgs {
    pub fn execution(&self) -> Result<Execution, Failure> {
        const MAX_THREADS: usize = 1024;
        let threads = self.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Failure::Usage(format!("`threads` must be from 1 to {MAX_THREADS}, not {threads}")));
        }
        let execution = Execution::new(self.scheduler.unwrap_or_default(), threads)?;
        Ok(Execution {
            max_keys: self.max_keys.unwrap_or(execution.max_keys),
            max_open_bytes: self.max_open_bytes.unwrap_or(execution.max_open_bytes),
            ..execution
        })
    }
}

#[derive(clap::Args)]
pub struct InputArgs {
    /// A file that is one partition of a topic: JSON Lines, a JSON array, CSV, TSV, an Avro container file or a
    /// `kcat -J` dump, plain or gzipped. `-` is standard input
    #[arg(long = "input", short, value_name = "TOPIC=FILE", required = true, num_args = 1.., value_parser = input)]
    pub inputs: Vec<Input>,
    /// Order each file by event time first, in memory
    #[arg(long)]
    pub sort: bool,
    /// The decimal mark in CSV, where a number such as 1,234 could be read in two ways [default: from the file]
    #[arg(long, value_name = "point|comma", value_parser = decimal_mark)]
    pub decimal: Option<DecimalMark>,
    /// The encoding of files that have no byte order mark, such as windows-1252 or utf-16le [default: utf-8]
    #[arg(long, value_name = "NAME", value_parser = files::encoding)]
    pub encoding: Option<&'static encoding_rs::Encoding>,
    /// Run through the last phase that starts before this time [default: through the newest record's phase]
    #[arg(long, value_name = "TIME", value_parser = time::argument, allow_hyphen_values = true)]
    pub until: Option<Nanos>,
    /// Those that the topology names, once it has been checked.
    #[arg(skip)]
    pub schemas: OnceLock<Arc<Schemas>>,
}

pub fn decimal_mark(text: &str) -> Result<DecimalMark, &'static str> {
    match text {
        "point" | "." => Ok(DecimalMark::Point),
        "comma" | "," => Ok(DecimalMark::Comma),
        _ => Err("write `point` or `comma`"),
    }
}

pub fn input(text: &str) -> Result<Input, String> {
    let (topic, path) =
        text.split_once('=').ok_or("name the topic that the file stands for, as in `readings=data.csv`")?;
    Ok(Input { topic: topic.into(), path: path.into() })
}

impl InputArgs {
    pub fn options(&self, plan: &Plan, execution: Execution) -> TaskOptions {
        let until = self.until.map(|time| plan.topology.phase.first_from(time));
        TaskOptions { schemas: self.schemas(), ..TaskOptions::without_checkpoints(execution, until) }
    }

    fn schemas(&self) -> Arc<Schemas> {
        self.schemas.get().cloned().unwrap_or_default()
    }

    pub fn replay(
        &self,
        plan: &Arc<Plan>,
        options: TaskOptions,
        commit: impl FnMut(Commit, &Origins) -> anyhow::Result<()>,
    ) -> anyhow::Result<files::Outcome> {
        self.replay_in_stages(&PhysicalPlan::new(plan, 1), options, commit)
    }

    pub fn replay_in_stages(
        &self,
        physical: &Arc<PhysicalPlan>,
        options: TaskOptions,
        commit: impl FnMut(Commit, &Origins) -> anyhow::Result<()>,
    ) -> anyhow::Result<files::Outcome> {
        self.open(&physical.plan)?.replay(physical, options, inphase_kafka::clock::now(), commit)
    }

    pub fn open(&self, plan: &Plan) -> anyhow::Result<FileSources> {
        FileSources::open(
            plan,
            &self.inputs,
            &ReadOptions {
                sorts: self.sort,
                decimal_mark: self.decimal,
                encoding: self.encoding,
                schemas: self.schemas(),
            },
        )
    }

    /// For what reads its input more than once.
    pub fn require_files(&self, what: &str) -> Outcome {
        match self.inputs.iter().find(|input| !input.path.is_file()) {
            Some(input) => Err(Failure::Usage(format!(
                "{what} reads its input several times, so `{}` must be a file",
                input.path.display()
            ))),
            None => Ok(()),
        }
    }

    /// `path` is the topology's. Its schema files are read only if they exist, since most inputs need none.
    pub fn check(&self, topology: &Topology, path: &Path) -> Outcome {
        let folder = path.parent().unwrap_or(path);
        let named = topology.sources.iter().flat_map(|source| source.schema.iter().chain(&source.key_schema));
        let load = |file: &SchemaFile| Ok((file.clone(), crate::settings::schemas::load(file, folder)?));
        let files = named.filter(|file| folder.join(&file.path).exists()).map(load).collect::<Result<_, Failure>>()?;
        _ = self.schemas.set(Arc::new(Schemas::new(files, false)));
        for Input { topic, path } in &self.inputs {
            if !topology.reads(topic) {
                let topics: BTreeSet<_> = topology.sources.iter().map(|source| source.topics.to_string()).collect();
                let topics = Vec::from_iter(topics).join("`, `");
                return Err(Failure::Usage(format!("no source reads a topic `{topic}`; the topics are `{topics}`")));
            }
            if let Some(error) = std::fs::metadata(path).err().filter(|_| path.as_os_str() != "-") {
                return Err(Failure::Usage(format!("cannot read {}: {error}", path.display())));
            }
        }
        if self.inputs.iter().filter(|input| input.path.as_os_str() == "-").count() > 1 {
            return Err(Failure::Usage("only one input can be standard input".into()));
        }
        let is_given = |topics: &Topics| self.inputs.iter().any(|input| topics.contains(&input.topic));
        let named = topology.named_topics().into_iter().map(Topics::one);
        let patterns =
            topology.sources.iter().map(|source| source.topics.clone()).filter(|topics| topics.named().is_empty());
        for topic in named.chain(patterns).filter(|topics| !is_given(topics)) {
            say(format_args!("warning: topic `{topic}` has no --input, so it counts as empty"));
        }
        Ok(())
    }
}
