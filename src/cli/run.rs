//! `inphase run`

use super::common::{self, ExecutionArgs, Failure, Outcome, Warnings};
use super::deployment::{self, GroupArgs, raised};
use super::service;
use super::settings::Layers;
use crate::kafka;
use crate::observe::Observer;
use crate::observe::notices::records;
use crate::task::{Commit, Encoders};
use std::io::{self, Write};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(
    after_help = "Each setting can also come from the --config file (`checkpoint_interval = \"1s\"`; Kafka properties \
                        under `[kafka]`) or a variable (INPHASE_CHECKPOINT_INTERVAL, INPHASE_KAFKA_SASL_PASSWORD)."
)]
pub struct Args {
    topology: PathBuf,
    #[command(flatten)]
    group: GroupArgs,
    /// Where /metrics, /healthz and /readyz answer [default: 127.0.0.1:9464]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// How often output becomes visible [default: 100ms]
    #[arg(long, value_name = "DURATION")]
    checkpoint_interval: Option<String>,
    /// Take no snapshot for the journal's size until it has this many bytes [default: 16777216]
    #[arg(long, value_name = "BYTES")]
    snapshot_after: Option<String>,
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
    /// Accept an edited topology even if it drops state; `check --against` shows what
    #[arg(long)]
    drop_state: bool,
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
    #[command(flatten)]
    execution: ExecutionArgs,
}

pub fn run(args: &Args) -> Outcome {
    let plan = common::load(&args.topology, Warnings::Shown)?;
    let layers = args.layers()?;
    let settings = deployment::settings(&layers, &plan.topology, &args.topology)?;
    let is_dry = layers.flag("dry_run")?;
    super::schemas::require_registry(&settings.schemas, &plan.topology, !is_dry)?;
    service::start_logging("info");
    let observer = Observer::new(&plan)?;
    let service = service::start(layers.text("listen").as_deref(), &observer)?;
    tracing::info!("metrics are at http://{}/metrics", service.address);

    let (report, mut encoders) = (|report| observer.report(report), Encoders::new(&plan.topology));
    let mut print = |commit: Commit| {
        Ok(commit.written.iter().try_for_each(|batch| io::stdout().write_all(encoders.lines(batch)))?)
    };
    match is_dry {
        true => kafka::dry_run(&settings, &plan, &service.stop, &report, &mut print)?,
        false => kafka::run(&settings, &plan, &service.stop, &report)?,
    }
    let read = records(observer.totals()[0]);
    tracing::info!("{}, having read {read}", if service.stop.is_raised() { "stopped" } else { "drained" });
    Ok(())
}

impl Args {
    fn layers(&self) -> Result<Layers, Failure> {
        self.group.layers(&[
            ("listen", self.listen.clone()),
            ("checkpoint_interval", self.checkpoint_interval.clone()),
            ("snapshot_after", self.snapshot_after.clone()),
            ("tasks", self.tasks.clone()),
            ("start", self.start.clone()),
            ("emit_from", self.emit_from.clone()),
            ("instance_id", self.instance_id.clone()),
            ("skip_lost", raised(self.skip_lost)),
            ("drop_state", raised(self.drop_state)),
            ("dry_run", raised(self.dry_run)),
            ("drain", raised(self.drain)),
            ("until", self.until.clone()),
            ("replication_factor", self.replication_factor.clone()),
            ("scheduler", self.execution.scheduler.map(|policy| policy.name().into())),
            ("threads", self.execution.threads.map(|threads| threads.to_string())),
            ("max_keys", self.execution.max_keys.map(|keys| keys.to_string())),
        ])
    }
}
