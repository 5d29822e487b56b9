//! Drives tasks from Kafka: membership, readers, transactions and topics.

mod admission;
mod client;
mod cluster;
mod committer;
mod connection;
mod crew;
mod dead_letter;
mod describe;
mod directory;
mod dry_run;
mod follower;
mod group;
mod janitor;
mod migration;
mod oauth;
mod operations;
mod ownership;
mod preflight;
mod producer;
mod queue;
mod readers;
mod registry;
mod sample;
mod settings;
mod sources;
mod standby;
mod stored;
mod topics;
mod transaction;
mod versions;
mod wire_log;
mod worker;

pub use client::{CancelToken, Refusal, RunError, Throttle};
pub use directory::Directory;
pub use dry_run::dry_run;
pub use follower::{Followed, Follower, Place, SINK_HEADER};
pub use oauth::Tokens;
pub use operations::{create_topics, rescale, reset};
pub use registry::{Catalogue, Registry, RegistryServer};
pub use sample::sample;
pub use settings::{Settings, exchange_topic, property_fault, state_topic};

use anyhow::{Result, anyhow};
use client::{Logger, retry};
use cluster::Cluster;
use committer::Committer;
use crew::End;
use group::{Group, Tenure};
use inphase_core::checkpoint::{Layout, TopicId};
use inphase_core::data::Phase;
use inphase_core::plan::Plan;
use inphase_core::plan::stages::PhysicalPlan;
use inphase_core::task::{Activity, CheckpointPolicy, Report, TaskOptions};
use rdkafka::Offset;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use topics::{Admin, SizeLimits};
use transaction::{Purpose, Transactor};

const POLL_EVERY: Duration = Duration::from_millis(20);
/// Longer than the loss of one broker stalls a commit, yet a dead owner's transaction holds up a restore.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(15);
/// 4 MiB, which adds little to a commit's time.
const CHUNKS_PER_COMMIT: usize = 16;

/// What the threads of a running instance share.
struct Instance<'a> {
    settings: &'a Settings,
    plan: &'a Arc<Plan>,
    stop: &'a CancelToken,
    report: &'a (dyn Fn(Report) + Sync),
    logger: Logger,
    cluster: Cluster,
    admin: Option<Admin>,
    /// For a drain: where each source partition ended at the start.
    drain_ends: Option<BTreeMap<(String, TopicId, i32), i64>>,
    has_warned_of_old_data: AtomicBool,
}

/// The layout that an instance works in.
struct Duty {
    layout: Layout,
    physical: Arc<PhysicalPlan>,
    task_topic: String,
    /// `None` on the demo's broker.
    state_id: Option<TopicId>,
}

impl Duty {
    fn tenures(&self, group: &Group) -> BTreeMap<usize, Tenure> {
        group.tenures(&self.task_topic, self.layout.tasks)
    }
}

impl<'a> Instance<'a> {
    fn new(
        settings: &'a Settings,
        plan: &'a Arc<Plan>,
        stop: &'a CancelToken,
        report: &'a (dyn Fn(Report) + Sync),
    ) -> Result<Self> {
        let logger = Logger::new(settings);
        let cluster = Cluster::new(settings, &logger, stop)?;
        let admin = settings.has_admin_api.then(|| Admin::new(settings, &logger)).transpose()?;
        Ok(Self {
            settings,
            plan,
            stop,
            report,
            logger,
            cluster,
            admin,
            drain_ends: None,
            has_warned_of_old_data: false.into(),
        })
    }

    /// Waits for the topics, and settles where a drain ends.
    fn find_sources(&mut self) -> Result<(), RunError> {
        let partitions = self.cluster.wait_for_topics(&self.plan.topology.source_topics(), self.stop)?;
        if self.settings.drains {
            let ends = retry(self.stop, "find where the sources end", || self.cluster.edges(&partitions, Offset::End))?;
            let ids = BTreeMap::from_iter(retry(self.stop, "learn the source topics' ids", || sources::ids(self))?);
            let name =
                |(topic, number): (String, i32)| (topic.clone(), ids.get(&topic).copied().unwrap_or_default(), number);
            self.drain_ends = Some(partitions.into_iter().map(name).zip(ends).collect());
        }
        Ok(())
    }

    fn pause(&self) -> Result<(), RunError> {
        std::thread::sleep(POLL_EVERY);
        if self.stop.is_cancelled() { Err(RunError::Stopped) } else { Ok(()) }
    }

    fn wait(&self, time: Duration) -> Result<(), RunError> {
        (0..time.div_duration_f32(POLL_EVERY) as u32).try_for_each(|_| self.pause())
    }

    /// `stop` ends a wait for a schema.
    fn task_options(&self, stop: &CancelToken) -> TaskOptions {
        let (settings, length) = (self.settings, self.plan.topology.phase);
        let policy = CheckpointPolicy {
            min_journal_bytes: settings.min_journal_bytes,
            chunks_per_commit: CHUNKS_PER_COMMIT,
            incarnation: fastrand::u64(..),
        };
        TaskOptions {
            execution: settings.execution.clone(),
            emit_from: settings.emit_from.map_or(Phase::MIN, |time| length.containing(time)),
            until: settings.until.map(|time| length.first_from(time)),
            checkpoints: Some(policy),
            echoes_phases: false,
            schemas: settings.schemas.until(stop),
        }
    }

    fn prepare_outputs(&self, plan: &Plan) -> Result<SizeLimits, RunError> {
        self.admin.as_ref().map_or(Ok(SizeLimits::new()), |admin| admin.prepare_outputs(self, &plan.topology.sinks))
    }

    /// Creates the topics that a plan writes, and learns the limits of those and of the internal ones.
    fn prepare_writing(&self, plan: &Plan, tasks: usize) -> Result<SizeLimits, RunError> {
        let mut limits = self.prepare_outputs(plan)?;
        let Some(admin) = &self.admin else { return Ok(limits) };
        for topic in [self.settings.state_topic()].into_iter().chain(self.settings.exchange_topic(tasks)) {
            if let Some(limit) = admin.internal_limit(&topic, self.stop)? {
                limits.insert(topic, limit);
            }
        }
        Ok(limits)
    }

    /// Makes sure that the cluster is fit and that the group's names are free, and creates the state topic.
    fn claim(&self) -> Result<Option<TopicId>, RunError> {
        let Some(admin) = &self.admin else { return Ok(None) };
        self.cluster.check_versions(self.settings)?;
        if ownership::claim_group(self)? == ownership::Owner::Nobody {
            ownership::claim_dead_letters(self)?;
        }
        admin.prepare_state(self).map(Some)
    }
}

/// Runs until `stop` is cancelled or a drain is complete, then checkpoints and leaves the group.
pub fn run(settings: &Settings, plan: &Arc<Plan>, stop: &CancelToken, report: &(dyn Fn(Report) + Sync)) -> Result<()> {
    match serve(Instance::new(settings, plan, stop, report)?) {
        Ok(()) | Err(RunError::Stopped) => Ok(()),
        Err(RunError::Failed(error)) => Err(error),
    }
}

fn serve(mut instance: Instance<'_>) -> Result<(), RunError> {
    instance.find_sources()?;
    let (instance, Instance { settings, plan, .. }) = (&instance, &instance);
    let state_id = instance.claim()?;
    let name = settings.instance_id.clone().unwrap_or_else(|| format!("{:016x}", fastrand::u64(..)));
    let mut was_admitted = false;
    loop {
        if std::mem::replace(&mut was_admitted, true) {
            admission::stop_if_taken_over(instance)?;
        }
        let (layout, membership) = admission::admit(instance)?;
        if let Some(asked) = settings.tasks.filter(|&asked| asked != layout.tasks) {
            tracing::warn!(
                "--tasks {asked} has no effect: the group keeps its {}, until it is stopped and `inphase rescale` changes that",
                layout.tasks
            );
        }
        instance.admin.iter().try_for_each(|admin| admin.prepare_tasks(instance, layout.tasks))?;
        let duty = Duty {
            layout,
            physical: PhysicalPlan::new(plan, layout.tasks),
            task_topic: settings.task_topic(layout.tasks),
            state_id,
        };
        (instance.report)(Report::PhysicalPlan(duty.physical.clone()));
        let group =
            membership.map_or_else(|| Group::new(settings, &instance.logger, settings.instance_id.as_deref()), Ok)?;
        group.subscribe(&[&duty.task_topic])?;
        if serve_layout(instance, &duty, &group, &name)? {
            return Ok(());
        }
    }
}

/// False if the instance must start again with a new membership, and perhaps in another layout.
fn serve_layout(instance: &Instance<'_>, duty: &Duty, group: &Group, name: &str) -> Result<bool, RunError> {
    let Instance { settings, plan, report, .. } = instance;
    let confirm_state =
        || instance.admin.iter().zip(duty.state_id).try_for_each(|(admin, id)| admin.confirm_state(instance, id));
    let mut has_had_tasks = false;
    loop {
        if !standby::wait_for_tasks(instance, duty, group, std::mem::replace(&mut has_had_tasks, true))? {
            return confirm_state().map(|()| false);
        }
        report(Report::Activity(Activity::Restoring));
        let limits = instance.prepare_writing(plan, duty.layout.tasks)?;
        confirm_state()?;
        let purpose = Purpose {
            transactional_id: format!("{}-{name}", settings.group),
            timeout: TRANSACTION_TIMEOUT,
            plan,
            exchange_topic: settings.exchange_topic(duty.layout.tasks),
        };
        // Before any restore, which would otherwise wait for a transaction that this id left open.
        let committer = Committer::start(Transactor::new(instance, purpose, limits)?)?;
        match crew::serve(instance, duty, group, &committer)? {
            End::Finished => return Ok(true),
            End::Superseded => return Ok(false),
            End::TasksLost => confirm_state()?,
            End::CommitFailed(why) if instance.stop.is_cancelled() => {
                return Err(anyhow!(
                    "stopped without a last checkpoint, so the next start goes on from the one before: {why}"
                )
                .into());
            }
            End::CommitFailed(why) => {
                report(Report::CommitFailed);
                tracing::warn!("a commit failed, so this instance goes back to the last one that Kafka has: {why}")
            }
        }
    }
}
