//! `inphase run`

use super::common::{self, ExecutionArgs, Failure, Outcome, Warnings};
use super::service;
use crate::logging;
use crate::monitor::notices::records;
use crate::monitor::{Observer, Peers};
use crate::settings::deployment;
use crate::settings::deployment::{GroupArgs, listed, raised};
use crate::settings::layers::Layers;
use inphase_core::task::{Commit, Encoders};
use inphase_kafka::{Directory, Settings};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    topology: PathBuf,
    #[command(flatten)]
    group: GroupArgs,
    /// Where metrics, health checks, the API and the page answer [default: 127.0.0.1:9464]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// Where other instances, `state` and `why` reach that [default: the same, or this host's name]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// [default: text]
    #[arg(long, value_name = "text|json")]
    log_format: Option<String>,
    /// How often to commit; ten times as often while there are sink records [default: 100ms]
    #[arg(long, value_name = "DURATION")]
    checkpoint_interval: Option<String>,
    /// Take no snapshot for the journal's size until it has this many bytes [default: 16777216]
    #[arg(long, value_name = "BYTES")]
    snapshot_after: Option<String>,
    /// Take a snapshot once a restore would have to compute for this long [default: 4s]
    #[arg(long, value_name = "DURATION")]
    max_replay: Option<String>,
    /// How far back in its running time a record can still be given its own phase; 0s corrects nothing [default: 1h]
    #[arg(long, value_name = "DURATION")]
    correct_within: Option<String>,
    /// How many shares the keys are split into. Kept from the first start, until `rescale` [default: 1]
    #[arg(long, value_name = "N")]
    tasks: Option<String>,
    /// Where a first start reads from: earliest, latest or a time [default: earliest]
    #[arg(long)]
    start: Option<String>,
    /// `now` or a time: earlier phases build state and write nothing. Kept from the first start
    #[arg(long, value_name = "TIME")]
    emit_from: Option<String>,
    /// A stable identity, so that a restart waits for no timeout
    #[arg(long, value_name = "ID")]
    instance_id: Option<String>,
    /// Go on, keeping the state, when retention has deleted unread records
    #[arg(long)]
    skip_lost: bool,
    /// `now` or a time: what an edit adds or changes is built from no earlier record [default: as far back as it needs]
    #[arg(long, value_name = "TIME")]
    warm_from: Option<String>,
    /// Accept an edit even if it drops state that the topics could not give again; `check --against` shows what
    #[arg(long)]
    drop_state: bool,
    /// Accept an edited topology in which a sink no longer writes to this topic
    #[arg(long, value_name = "TOPIC")]
    leave_topic: Vec<String>,
    /// Print sink records as `replay` does, from --start on; join, create and commit nothing
    #[arg(long)]
    dry_run: bool,
    /// Read to the present end of every partition, close the last phases, commit and exit
    #[arg(long)]
    drain: bool,
    /// Drain through the last phase that starts before this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// For topics that are created [default: the broker's]
    #[arg(long, value_name = "N")]
    replication_factor: Option<String>,
    /// Commit and stop at nine tenths of this much memory [default: the cgroup's limit]
    #[arg(long, value_name = "BYTES")]
    max_memory: Option<String>,
    #[command(flatten)]
    execution: ExecutionArgs,
}

pub fn run(args: &Args) -> Outcome {
    let layers = args.layers()?;
    logging::start("info", layers.get("log_format", logging::Format::parse)?.unwrap_or_default());
    let plan = common::load(&args.topology, Warnings::Shown)?;
    let mut settings = deployment::settings(&layers, &plan.topology, &args.topology)?;
    let is_dry = layers.flag("dry_run")?;
    crate::settings::schemas::require_registry(&settings.schemas, &plan.topology, !is_dry)?;
    let (token, authorization) = deployment::api_token(&layers)?;
    let observer = Observer::new(
        &plan,
        &settings.group,
        Peers::new(Box::new(directory(settings.clone())), authorization),
        settings.schemas.registry.clone(),
    )?;
    let service = service::start(layers.text("listen").as_deref(), token.clone(), &observer)?;
    let page = if token.is_some() || service.address.ip().is_loopback() {
        "the page is at /"
    } else {
        "the page and the API need an `api_token`"
    };
    tracing::info!("metrics are at http://{}/metrics, and {page}", service.address);
    settings.advertised.get_or_insert_with(|| own_address(service.address));
    settings.execution.memory_limit = crate::memory::watch(layers.count("max_memory")?.map(|bytes| bytes as u64))?;
    settings.execution.stopwatch = Some(inphase_kafka::clock::stopwatch);
    observer.queries.use_store(&settings);

    let report = |report| observer.report(report);
    let mut encoders = Encoders::new(&plan.topology);
    let mut print = |commit: Commit| {
        Ok(commit.written.iter().try_for_each(|batch| io::stdout().write_all(encoders.lines(batch)))?)
    };
    match is_dry {
        true => inphase_kafka::dry_run(&settings, &plan, &service.stop, &report, &mut print)?,
        false => inphase_kafka::run(&settings, &plan, &service.stop, &report)?,
    }
    let read = records(observer.totals()[0]);
    tracing::info!("{}, having read {read}", if service.stop.is_cancelled() { "stopped" } else { "drained" });
    Ok(())
}

/// It connects when it is first asked, since most instances never are.
fn directory(settings: Settings) -> impl Fn() -> anyhow::Result<Vec<Option<String>>> + Send + Sync {
    let opened = parking_lot::Mutex::new(None);
    move || match &mut *opened.lock() {
        Some(directory) => Directory::addresses(directory),
        none => none.insert(Directory::open(&settings)?).addresses(),
    }
}

/// One that listens on every address goes by its host's name, which in a container is what others call it.
fn own_address(listening: SocketAddr) -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or("localhost".into());
    if listening.ip().is_unspecified() {
        format!("{}:{}", host.trim(), listening.port())
    } else {
        listening.to_string()
    }
}

impl Args {
    fn layers(&self) -> Result<Layers, Failure> {
        self.group.layers(&[
            ("listen", self.listen.clone()),
            ("advertise", self.advertise.clone()),
            ("log_format", self.log_format.clone()),
            ("checkpoint_interval", self.checkpoint_interval.clone()),
            ("snapshot_after", self.snapshot_after.clone()),
            ("max_replay", self.max_replay.clone()),
            ("correct_within", self.correct_within.clone()),
            ("tasks", self.tasks.clone()),
            ("start", self.start.clone()),
            ("emit_from", self.emit_from.clone()),
            ("instance_id", self.instance_id.clone()),
            ("skip_lost", raised(self.skip_lost)),
            ("warm_from", self.warm_from.clone()),
            ("drop_state", raised(self.drop_state)),
            ("leave_topic", listed(&self.leave_topic)),
            ("dry_run", raised(self.dry_run)),
            ("drain", raised(self.drain)),
            ("until", self.until.clone()),
            ("replication_factor", self.replication_factor.clone()),
            ("scheduler", self.execution.scheduler.map(|policy| policy.name().into())),
            ("threads", self.execution.threads.map(|threads| threads.to_string())),
            ("max_memory", self.max_memory.clone()),
            ("max_keys", self.execution.max_keys.map(|keys| keys.to_string())),
            ("max_open_bytes", self.execution.max_open_bytes.map(|bytes| bytes.to_string())),
        ])
    }
}
