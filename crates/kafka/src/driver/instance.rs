//! Carries out the effects of an instance's machine.

use super::{drive, task};
use crate::admin::preflight;
use crate::context::Context;
use crate::fetch::LogReader;
use crate::group::GroupMember;
use crate::transactions::{ProducerThread, Transactor};
use anyhow::Context as _;
use crossbeam_channel::Sender;
use inphase_core::STACK_BYTES;
use inphase_core::checkpoint::TopicId;
use inphase_core::data::Offset;
use inphase_core::instance::topics::TopicPartition;
use inphase_core::instance::{
    AdminEffect, Effect, Event, FollowJob, GroupEffect, InstanceMachine, JobId, ProducerSpec, RunError, SettleJob,
    Step, TaskJob,
};
use inphase_core::task::Report;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicBool;
use std::thread::{self, Scope, Thread};
use std::time::{Duration, Instant};

/// Where other threads leave events for the instance's machine. A panic among them is raised again on its thread.
#[derive(Clone)]
pub struct Inbox(Sender<thread::Result<Event>>);

impl Inbox {
    pub fn send(&self, event: Event) {
        _ = self.0.send(Ok(event));
    }

    pub fn forward_panic(&self, work: impl FnOnce()) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
            _ = self.0.send(Err(panic));
        }
    }
}

struct TaskThread {
    thread: Thread,
    acknowledgements: Sender<Offset>,
}

struct InstanceDriver<'scope, 'env> {
    context: &'env Context<'env>,
    state_id: TopicId,
    report: &'env dyn Fn(Report),
    has_warned_of_old_data: &'env AtomicBool,
    scope: &'scope Scope<'scope, 'env>,
    inbox: Inbox,
    log_reader: LogReader<'env>,
    tasks: HashMap<JobId, TaskThread>,
    producer: Option<ProducerThread>,
    member: Option<GroupMember>,
}

/// Returns when the machine is done, and its tasks and jobs have ended. `state_id` is that of the state topic.
pub fn run_machine<T>(
    context: &Context<'_>,
    state_id: TopicId,
    machine: InstanceMachine<T>,
    report: &dyn Fn(Report),
) -> Result<T, RunError> {
    let (sender, events) = crossbeam_channel::unbounded();
    let has_warned_of_old_data = &AtomicBool::new(false);
    thread::scope(|scope| {
        // Moved in here, so that a panic drops it, and so cancels its tasks, before the scope waits for them.
        let mut machine = machine;
        let mut driver = InstanceDriver {
            context,
            state_id,
            report,
            has_warned_of_old_data,
            scope,
            inbox: Inbox(sender),
            log_reader: LogReader::new(context, context.stop.clone()),
            tasks: HashMap::new(),
            producer: None,
            member: None,
        };
        loop {
            match machine.poll(Instant::now()) {
                Step::Effect(effect) => driver.carry_out(effect)?,
                Step::Sleep(time) => {
                    for event in events.recv_timeout(time).into_iter().chain(events.try_iter()) {
                        machine.handle(event.unwrap_or_else(|panic| resume_unwind(panic)));
                    }
                }
                Step::Done(result) => return result,
            }
        }
    })
}

impl<'scope> InstanceDriver<'scope, '_> {
    /// Fails only if a thread cannot be started.
    fn carry_out(&mut self, effect: Effect) -> std::io::Result<()> {
        match effect {
            Effect::Read(effect) => self.log_reader.carry_out(effect),
            Effect::Group(effect) => self.on_group(effect),
            Effect::Admin(effect) => self.on_admin(effect)?,
            Effect::OpenProducer(spec, reply) => reply.send(self.open_producer(spec)),
            Effect::CloseProducer => self.producer = None,
            Effect::Transact(transaction) => {
                if let Some(producer) = &self.producer {
                    producer.write(transaction);
                }
            }
            Effect::StartTask(job) => self.start_task(job)?,
            Effect::AcknowledgeCommit(id, state_end) => {
                if let Some(task) = self.tasks.get(&id) {
                    _ = task.acknowledgements.send(state_end);
                    task.thread.unpark();
                }
            }
            Effect::ForgetTask(id) => {
                if let Some(task) = self.tasks.remove(&id) {
                    task.thread.unpark();
                }
            }
            Effect::Settle(job) => self.settle(job)?,
            Effect::Follow(job) => self.follow(job)?,
            Effect::Report(report) => (self.report)(report),
        }
        Ok(())
    }

    fn on_group(&mut self, effect: GroupEffect) {
        let Context { settings, logger, cluster, stop, .. } = self.context;
        let member = self.member.as_ref().context("the instance is no member of its group");
        match effect {
            GroupEffect::Join(instance_id, reply) => {
                let joined = GroupMember::new(settings, logger, instance_id.as_deref());
                reply.send(joined.map(|member| self.member = Some(member)).map_err(RunError::from));
            }
            GroupEffect::Subscribe(topics, reply) => {
                reply.send(member.and_then(|member| member.subscribe(&topics)).map_err(RunError::from));
            }
            GroupEffect::Poll(reply) => reply.send(member.and_then(GroupMember::poll).map_err(RunError::from)),
            GroupEffect::Prove(reply) => reply.send(member.ok().and_then(GroupMember::proof)),
            GroupEffect::Leave => self.member = None,
            GroupEffect::CountMembers(reply) => reply.send(cluster.member_count(&settings.group, stop)),
        }
    }

    fn on_admin(&self, effect: AdminEffect) -> std::io::Result<()> {
        let context = self.context;
        match effect {
            AdminEffect::PrepareTasks(tasks, reply) => {
                // A standby learns its sinks' schema ids now, so that it can take a task while the registry is down.
                let registered = context.settings.schemas.encoders(&context.plan.topology, context.stop);
                reply.send(registered.and_then(|_| context.topics.prepare_tasks(context, tasks)));
            }
            AdminEffect::ConfirmStateTopic(reply) => reply.send(context.topics.confirm_state(context, self.state_id)),
            AdminEffect::Preflight(reply) => reply.send(preflight::check(context)),
            AdminEffect::TopicExists(topic, reply) => {
                reply.send(context.cluster.partition_count(&topic).ok().map(|count| count.is_some()));
            }
            AdminEffect::Trim(ends) => self.trim(ends)?,
        }
        Ok(())
    }

    fn open_producer(&mut self, spec: ProducerSpec) -> Result<Duration, RunError> {
        let transactor = Transactor::open(self.context, spec)?;
        let timeout = transactor.timeout;
        self.producer = Some(ProducerThread::start(transactor, self.inbox.clone())?);
        Ok(timeout)
    }

    fn spawn(&self, name: String, work: impl FnOnce(&Inbox) + Send + 'scope) -> std::io::Result<Thread> {
        let inbox = self.inbox.clone();
        let builder = thread::Builder::new().name(name).stack_size(STACK_BYTES);
        Ok(builder.spawn_scoped(self.scope, move || inbox.forward_panic(|| work(&inbox)))?.thread().clone())
    }

    fn start_task(&mut self, job: TaskJob) -> std::io::Result<()> {
        let Self { context, has_warned_of_old_data, .. } = *self;
        let id = job.id;
        let (acknowledgements, acknowledged) = crossbeam_channel::unbounded();
        let thread = self.spawn(format!("task-{}", job.task), move |inbox| {
            task::run_job(context, &job, inbox, &acknowledged, has_warned_of_old_data);
        })?;
        self.tasks.insert(id, TaskThread { thread, acknowledgements });
        Ok(())
    }

    fn settle(&self, job: SettleJob) -> std::io::Result<()> {
        let context = self.context;
        self.spawn("migration".into(), move |inbox| {
            let mut log_reader = LogReader::new(context, job.stop.clone());
            inbox.send(Event::Settled(drive(job.into_machine(Instant::now()), |effect| log_reader.carry_out(effect))));
        })?;
        Ok(())
    }

    fn follow(&self, job: FollowJob) -> std::io::Result<()> {
        let context = self.context;
        self.spawn("standby".into(), move |_| {
            let mut log_reader = LogReader::new(context, job.abandon.clone());
            _ = drive(job.into_machine(Instant::now()), |effect| log_reader.carry_out(effect));
        })?;
        Ok(())
    }

    fn trim(&self, ends: Vec<(TopicPartition, Offset)>) -> std::io::Result<()> {
        let Self { context, state_id, .. } = *self;
        self.spawn("trim".into(), move |_| {
            if let Err(error) = context.topics.trim(context, state_id, ends) {
                context.logger.warn(format_args!("old state was not deleted, and stays for now: {error}"));
            }
        })?;
        Ok(())
    }
}
