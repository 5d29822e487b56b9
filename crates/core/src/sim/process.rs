//! One simulated process. As in the Kafka driver, each of its machines has a thread, and the threads take turns.

use super::kafka::MemberClient;
use super::network::{Network, Producer};
use super::scenario::{GROUP, SOURCE_TOPIC};
use crate::data::Offset;
use crate::instance::topics::{self, TopicPartition};
use crate::instance::{
    AdminEffect, CancelToken, Effect, Event, GroupEffect, InstanceMachine, Machine, NewLayout, Outcome, ProducerEffect,
    Proof, ReadEffect, RestoredTask, RunError, Step, TaskEvent, TaskExit, TaskJob, TransactionId,
};
use crate::task::{Recall, Task, TaskEffect, TaskLoop};
use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

/// A thread may sleep this much longer than it asked to, unless it is woken. That also keeps the steps few.
const MAX_OVERSLEEP_MILLIS: u64 = 300;

type Job<Effect, T> = Machine<Effect, Infallible, Result<T, RunError>>;

pub enum Main {
    Serve(InstanceMachine<()>),
    Rescale(InstanceMachine<usize>),
}

enum Work {
    Restore(TaskJob, Box<Job<ReadEffect, Option<RestoredTask>>>),
    Run(TaskJob, Box<TaskLoop>),
    Recall(TaskJob, Box<TaskLoop>, Box<Job<ReadEffect, Task>>),
    Transact(Box<Writing>),
    Settle(Job<ReadEffect, Option<NewLayout>>),
    Follow(Job<ReadEffect, ()>),
    Trim(Vec<(TopicPartition, Offset)>),
}

/// A transaction that is being written.
struct Writing {
    id: TransactionId,
    producer: Rc<RefCell<Producer>>,
    machine: Job<ProducerEffect, Outcome>,
    /// A write that waits until the id's last transaction has completed.
    blocked: Option<ProducerEffect>,
}

/// What one step of a thread came to.
enum Progress<T> {
    /// It takes its next step after this long.
    Pause(Duration),
    Done(Result<T, RunError>),
}

struct Thread {
    work: Work,
    wakes_at: Duration,
}

pub struct Process {
    main: Main,
    main_wakes_at: Duration,
    /// Only then does an event wake it.
    is_main_asleep: bool,
    threads: Vec<Thread>,
    pub member: Option<MemberClient>,
    producer: Option<Rc<RefCell<Producer>>>,
    /// The answer to `OpenProducer` does not come before the id's last transaction has completed.
    is_opening_producer: bool,
    pub stop: CancelToken,
    /// Which of the scenario's plans it has.
    pub edition: usize,
    pub frozen_until: Duration,
}

impl Process {
    pub fn new(main: Main, stop: CancelToken, edition: usize, starts_at: Duration) -> Self {
        Self {
            main,
            main_wakes_at: starts_at,
            is_main_asleep: false,
            threads: Vec::new(),
            member: None,
            producer: None,
            is_opening_producer: false,
            stop,
            edition,
            frozen_until: Duration::ZERO,
        }
    }

    /// Whether one of its tasks is going back, or running phases again.
    pub fn is_correcting(&self) -> bool {
        self.threads.iter().any(|thread| match &thread.work {
            Work::Run(_, task_loop) => task_loop.task.is_in_correction(),
            work => matches!(work, Work::Recall(..)),
        })
    }

    pub fn next_step_at(&self) -> Duration {
        self.threads.iter().map(|thread| thread.wakes_at).fold(self.main_wakes_at, Duration::min).max(self.frozen_until)
    }

    /// Lets one thread that is awake take one step. Returns the process's result if it exits.
    pub fn step(&mut self, network: &mut Network) -> Option<Result<(), RunError>> {
        let awake = (0..self.threads.len()).filter(|&index| self.threads[index].wakes_at <= network.now);
        let mut awake: Vec<Option<usize>> = awake.map(Some).collect();
        awake.extend((self.main_wakes_at <= network.now).then_some(None));
        let Some(index) = network.random.choice(awake).unwrap() else { return self.step_main(network) };
        let work = self.threads.swap_remove(index).work;
        if let Some((work, pause)) = self.step_thread(work, network) {
            self.threads.push(Thread { work, wakes_at: network.now + pause });
        }
        None
    }

    fn send(&mut self, event: Event, network: &Network) {
        match &mut self.main {
            Main::Serve(machine) => machine.handle(event),
            Main::Rescale(machine) => machine.handle(event),
        }
        if self.is_main_asleep {
            self.main_wakes_at = network.now;
        }
    }

    fn step_main(&mut self, network: &mut Network) -> Option<Result<(), RunError>> {
        let is_completing =
            |producer: &Rc<RefCell<Producer>>| network.kafka.transactions.is_completing(&producer.borrow().client.id);
        self.is_opening_producer &= self.producer.as_ref().is_some_and(is_completing);
        let step = match &mut self.main {
            _ if self.is_opening_producer => Step::Sleep(Duration::ZERO),
            Main::Serve(machine) => machine.poll(network.instant()),
            Main::Rescale(machine) => match machine.poll(network.instant()) {
                Step::Effect(effect) => Step::Effect(effect),
                Step::Sleep(time) => Step::Sleep(time),
                Step::Done(result) => Step::Done(result.map(drop)),
            },
        };
        self.is_main_asleep = matches!(step, Step::Sleep(_));
        let pause = match step {
            Step::Effect(effect) => self.carry_out(effect, network),
            Step::Sleep(time) => time + network.up_to(MAX_OVERSLEEP_MILLIS),
            Step::Done(result) => return Some(result),
        };
        self.main_wakes_at = network.now + pause;
        None
    }

    /// Returns how long that takes.
    fn carry_out(&mut self, effect: Effect, network: &mut Network) -> Duration {
        let now = network.instant();
        let is_request = matches!(effect, Effect::Read(_) | Effect::OpenProducer(..));
        match effect {
            Effect::Read(effect) => network.read(effect),
            Effect::Group(effect) => self.on_group(effect, network),
            Effect::Admin(effect) => self.on_admin(effect, network),
            Effect::OpenProducer(spec, reply) => {
                let client = network.kafka.transactions.init_producer(&spec.transactional_id, spec.transaction_timeout);
                let producer = Producer { client, tasks: spec.tasks, plan: spec.plan, has_unanswered_end: false };
                self.producer = Some(Rc::new(RefCell::new(producer)));
                self.is_opening_producer = true;
                reply.send(Ok(2 * spec.transaction_timeout));
            }
            Effect::CloseProducer => self.producer = None,
            Effect::Transact(transaction) => {
                let producer = self.producer.clone().unwrap();
                let writing =
                    Writing { id: transaction.id, producer, machine: transaction.into_machine(now), blocked: None };
                self.spawn(Work::Transact(Box::new(writing)), network);
            }
            Effect::StartTask(job) => self.spawn(Work::Restore(job.clone(), Box::new(job.restore(now))), network),
            Effect::AcknowledgeCommit(id, state_end) => {
                for thread in &mut self.threads {
                    if let Work::Run(job, task_loop) = &mut thread.work
                        && job.id == id
                    {
                        task_loop.committed(state_end);
                    }
                }
            }
            Effect::Settle(job) => self.spawn(Work::Settle(job.into_machine(now)), network),
            Effect::Follow(job) => self.spawn(Work::Follow(job.into_machine(now)), network),
            Effect::ForgetTask(_) | Effect::Report(_) => {}
        }
        if is_request { network.latency() } else { Duration::ZERO }
    }

    fn spawn(&mut self, work: Work, network: &mut Network) {
        self.threads.push(Thread { work, wakes_at: network.now + network.latency() });
    }

    fn on_group(&mut self, effect: GroupEffect, network: &mut Network) {
        let group = &mut network.kafka.group;
        match effect {
            GroupEffect::Join(_, reply) => {
                assert!(self.member.replace(MemberClient::default()).is_none(), "an instance is one member at a time");
                reply.send(Ok(()));
            }
            GroupEffect::Subscribe(topics, reply) => {
                group.subscribe(self.member.as_mut().unwrap(), topics);
                reply.send(Ok(()));
            }
            GroupEffect::Poll(reply) => reply.send(Ok(group.poll(self.member.as_mut().unwrap(), network.now))),
            GroupEffect::Prove(reply) => {
                let membership = group.proof(self.member.as_mut().unwrap(), network.random.bool());
                reply.send(membership.map(|membership| Proof(Box::new(membership))));
            }
            GroupEffect::Leave => group.leave(&self.member.take().unwrap()),
            GroupEffect::CountMembers(reply) => reply.send(Ok(group.member_count())),
        }
    }

    fn on_admin(&mut self, effect: AdminEffect, network: &mut Network) {
        let existing = &mut network.kafka.topics;
        match effect {
            AdminEffect::PrepareTasks(tasks, reply) => {
                existing.ensure(&topics::state_topic(GROUP), tasks);
                existing.ensure(&topics::task_topic(GROUP, tasks), tasks);
                reply.send(Ok(()));
            }
            AdminEffect::ConfirmStateTopic(reply) | AdminEffect::Preflight(reply) => reply.send(Ok(())),
            AdminEffect::TopicExists(topic, reply) => {
                reply.send(Some(topic == SOURCE_TOPIC || existing.partition_count(&topic) > 0))
            }
            AdminEffect::Trim(ends) => {
                // Nothing waits for a trim, so it may land when the next restore has already begun to read.
                let delay = network.latency() + network.up_to(500);
                self.threads.push(Thread { work: Work::Trim(ends), wakes_at: network.now + delay });
            }
        }
    }

    /// Returns what is left of the work, and how long until its next step.
    fn step_thread(&mut self, work: Work, network: &mut Network) -> Option<(Work, Duration)> {
        let last_event = match work {
            Work::Restore(job, mut machine) => match step_reading(&mut machine, network) {
                Progress::Pause(pause) => return Some((Work::Restore(job, machine), pause)),
                Progress::Done(Ok(Some(RestoredTask { task_loop, state_end, from }))) => {
                    assert!(!from.has_diverged, "the journal gave other output when it was replayed");
                    self.send(Event::Task(job.id, TaskEvent::Restored(state_end)), network);
                    return Some((Work::Run(job, Box::new(task_loop)), Duration::ZERO));
                }
                Progress::Done(result) => Event::Task(job.id, TaskEvent::Exited(result.map(|_| TaskExit::Superseded))),
            },
            Work::Run(job, mut task_loop) => match self.step_task(&job, &mut task_loop, network) {
                Ok(Progress::Pause(pause)) => return Some((Work::Run(job, task_loop), pause)),
                Ok(Progress::Done(exit)) => Event::Task(job.id, TaskEvent::Exited(exit)),
                Err(recall) => {
                    let machine = Box::new(job.recall(recall, network.instant()));
                    return Some((Work::Recall(job, task_loop, machine), Duration::ZERO));
                }
            },
            Work::Recall(job, mut task_loop, mut machine) => match step_reading(&mut machine, network) {
                // Far more records are read here than elsewhere, and a real consumer fetches many at once.
                Progress::Pause(pause) => return Some((Work::Recall(job, task_loop, machine), pause / 16)),
                Progress::Done(Ok(restored)) => {
                    task_loop.recalled(restored, network.wall_clock());
                    return Some((Work::Run(job, task_loop), Duration::ZERO));
                }
                Progress::Done(Err(error)) => Event::Task(job.id, TaskEvent::Exited(Err(error))),
            },
            Work::Transact(mut writing) => match writing.step(network) {
                Progress::Pause(pause) => return Some((Work::Transact(writing), pause)),
                Progress::Done(outcome) => Event::Transacted(writing.id, outcome),
            },
            Work::Settle(mut machine) => match step_reading(&mut machine, network) {
                Progress::Pause(pause) => return Some((Work::Settle(machine), pause)),
                Progress::Done(result) => Event::Settled(result),
            },
            Work::Follow(mut machine) => match step_reading(&mut machine, network) {
                Progress::Pause(Duration::ZERO) => return Some((Work::Follow(machine), Duration::ZERO)),
                Progress::Pause(pause) => return Some((Work::Follow(machine), pause + network.up_to(100))),
                Progress::Done(_) => return None,
            },
            Work::Trim(ends) => {
                for (partition, end) in ends {
                    network.kafka.topics.log_mut(&partition).delete_before(end);
                }
                return None;
            }
        };
        self.send(last_event, network);
        None
    }

    /// `Err` if the task must be restored before its next step.
    fn step_task(
        &mut self,
        job: &TaskJob,
        task_loop: &mut TaskLoop,
        network: &mut Network,
    ) -> Result<Progress<TaskExit>, Recall> {
        if job.abandon.is_cancelled() {
            return Ok(Progress::Done(Err(RunError::Stopped)));
        }
        if job.finish.is_cancelled() {
            task_loop.finish();
        }
        let mut pause = network.up_to(2);
        match task_loop.poll(network.wall_clock()) {
            TaskEffect::Read => match network.feed(&mut task_loop.task) {
                Ok(has_found) => task_loop.has_read(has_found),
                Err(error) => return Ok(Progress::Done(Err(error))),
            },
            TaskEffect::Commit(commit) => self.send(Event::Task(job.id, TaskEvent::Commit(commit)), network),
            TaskEffect::Sleep => pause = network.up_to(MAX_OVERSLEEP_MILLIS),
            TaskEffect::Recall(recall) => return Err(recall),
            TaskEffect::Done => return Ok(Progress::Done(Ok(TaskExit::Finished))),
        }
        task_loop.task.check_invariants();
        Ok(Progress::Pause(pause))
    }
}

fn step_reading<T>(machine: &mut Job<ReadEffect, T>, network: &mut Network) -> Progress<T> {
    match machine.poll(network.instant()) {
        Step::Effect(effect) => {
            network.read(effect);
            Progress::Pause(network.latency())
        }
        Step::Sleep(time) => Progress::Pause(time),
        Step::Done(result) => Progress::Done(result),
    }
}

impl Writing {
    fn step(&mut self, network: &mut Network) -> Progress<Outcome> {
        let producer = &mut *self.producer.borrow_mut();
        let effect = match self.blocked.take().map_or_else(|| self.machine.poll(network.instant()), Step::Effect) {
            Step::Effect(effect) => effect,
            Step::Sleep(time) => return Progress::Pause(time),
            Step::Done(outcome) => return Progress::Done(outcome),
        };
        let is_write = matches!(effect, ProducerEffect::SendOffsets(..) | ProducerEffect::SendRecords(..));
        if is_write && network.kafka.transactions.is_completing(&producer.client.id) {
            self.blocked = Some(effect);
            return Progress::Pause(network.up_to(100));
        }
        network.write(producer, effect);
        Progress::Pause(network.latency())
    }
}
