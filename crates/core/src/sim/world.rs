//! The clock, the faults, and a supervisor that keeps three instances running.

use super::network::Network;
use super::process::{Main, Process};
use super::scenario::{GROUP, Input};
use crate::checkpoint::{LogReader, StateRecord};
use crate::data::{Offset, Phase};
use crate::dataflow::{Occasion, SinkBatch};
use crate::instance::{self, CancelToken, RunError, topics};
use crate::plan::stages::PhysicalPlan;
use crate::task::tests::{options, rebuild, run_overlap, serial};
use std::collections::BTreeMap;
use std::time::Duration;

const INSTANCES: usize = 3;
/// How often Kafka and the supervisor do their part.
const TICK: Duration = Duration::from_millis(25);
const FAULTS_END_AT: Duration = Duration::from_secs(30);
/// By then every timeout has passed several times.
const MUST_END_BY: Duration = Duration::from_secs(600);

/// So many phases run after the last that a disorderly run can have closed, to show what its windows hold.
const LAST_PHASES: i64 = 12;

/// What a run has met with.
#[derive(Default)]
pub struct Tally {
    pub corrected: usize,
    pub withdrawn: usize,
    pub faults_in_corrections: usize,
    /// Batches that a correction wrote for phases of an earlier layout.
    pub corrected_across_layouts: usize,
    /// Whether phases ran both before an edit and after it.
    pub has_edit_shown: bool,
}

pub struct World {
    network: Network,
    /// The instances, and last `inphase rescale`.
    processes: [Option<Process>; INSTANCES + 1],
    /// Which of the scenario's plans is being rolled out.
    edition: usize,
    has_been_edited: bool,
    /// While it is set, the instances are stopped, and stay so.
    rescale_to: Option<usize>,
    has_rescaled: bool,
    markers_are_slow_until: Duration,
    ticks_between_faults: u32,
    drains_completed: usize,
    faults_in_corrections: usize,
    has_edit_shown: bool,
}

impl World {
    pub fn new(seed: u64, input: Input) -> Self {
        let mut network = Network::new(seed, input);
        Self {
            ticks_between_faults: network.random.u32(20..120),
            network,
            processes: Default::default(),
            edition: 0,
            has_been_edited: false,
            rescale_to: None,
            has_rescaled: false,
            markers_are_slow_until: Duration::ZERO,
            drains_completed: 0,
            faults_in_corrections: 0,
            has_edit_shown: false,
        }
    }

    pub fn run(mut self) -> Result<Tally, String> {
        match self.network.scenario.input {
            Input::Orderly => self.run_orderly()?,
            Input::Disorderly => self.run_disorderly()?,
            Input::Edited => self.run_edited()?,
        }
        let rows =
            |occasion| self.written().filter(|batch| batch.occasion == occasion).map(|batch| batch.rows.len()).sum();
        let (corrected, withdrawn) = (rows(Occasion::Correction), rows(Occasion::Withdrawal));
        Ok(Tally {
            corrected,
            withdrawn,
            faults_in_corrections: self.faults_in_corrections,
            corrected_across_layouts: self.corrected_across_layouts(),
            has_edit_shown: self.has_edit_shown,
        })
    }

    fn corrected_across_layouts(&self) -> usize {
        let Network { sent, kafka, .. } = &self.network;
        let mut layout_began_at = Phase::MIN;
        let mut count = 0;
        for sent in sent.iter().filter(|sent| kafka.transactions.is_committed(sent.transaction)) {
            let commit = &sent.commit.commit;
            let is_earlier = |batch: &&SinkBatch| batch.occasion != Occasion::First && batch.phase < layout_began_at;
            count += commit.written.iter().filter(is_earlier).count();
            // Only a migration writes a snapshot and needs nothing that is stored.
            if commit.ends_snapshot && commit.state_offset.is_none() {
                layout_began_at = commit.frontier;
            }
        }
        count
    }

    fn run_orderly(&mut self) -> Result<(), String> {
        self.run_until_complete()?;
        // What is stored must also open once more, and nothing may be written again.
        self.network.has_faults = false;
        self.processes = Default::default();
        self.run_until_complete()?;
        self.network.scenario.check_output(self.written())
    }

    fn run_edited(&mut self) -> Result<(), String> {
        let edited_at = self.network.scenario.last_arrival().mul_f32(0.3 + 0.6 * self.network.random.f32());
        self.run_until(|world| world.network.now >= edited_at)?;
        (self.edition, self.has_been_edited) = (1, true);
        self.run_until(|world| world.first_phase_after_edit().is_some())?;
        self.run_until_complete()?;
        let first = self.first_phase_after_edit().unwrap();
        let Network { sent, kafka, scenario, .. } = &self.network;
        // If the old topology had run to the end, no phase shows the edit.
        self.has_edit_shown = first > Phase::MIN && first < scenario.end;
        let committed = sent.iter().filter(|sent| kafka.transactions.is_committed(sent.transaction));
        let written = committed.flat_map(|sent| sent.commit.commit.written.iter().map(|batch| (&*sent.plan, batch)));
        if first < scenario.end { scenario.check_edited(written, first) } else { Ok(()) }
    }

    fn first_phase_after_edit(&self) -> Option<Phase> {
        let Network { sent, kafka, scenario, .. } = &self.network;
        let edited = scenario.plans[1].fingerprint();
        let is_edited =
            |record: &StateRecord| StateRecord::layout(&record.0).unwrap().is_some_and(|layout| layout.plan == edited);
        let mut committed = sent
            .iter()
            .filter(|sent| sent.commit.commit.ends_snapshot && kafka.transactions.is_committed(sent.transaction));
        committed.find(|sent| sent.commit.commit.state.iter().any(is_edited)).map(|sent| sent.commit.commit.frontier)
    }

    fn run_disorderly(&mut self) -> Result<(), String> {
        self.run_until(Self::has_read_all)?;
        self.network.has_faults = false;
        self.edition = 0;
        self.processes = Default::default();
        if self.network.random.bool() {
            let tasks = self.network.random.usize(1..=6);
            self.rescale(tasks)?;
        }
        let newest =
            self.network.scenario.partitions.iter().flatten().map(|record| record["t"].as_f64().unwrap() as i64);
        let end = Phase(newest.max().unwrap() + self.network.now.as_secs() as i64 + LAST_PHASES);
        (self.network.scenario.end, self.network.scenario.drains) = (end, true);
        self.run_until_complete()?;
        self.processes = Default::default();
        self.rescale(1)?;

        let Network { kafka, scenario, .. } = &self.network;
        let log = kafka.topics.log(&(topics::state_topic(GROUP), 0));
        let records: Vec<_> = log.read(log.stable_range().start).unwrap().map(|(_, value)| value).collect();
        let stored = LogReader::read_all(records.into_iter()).unwrap().unwrap();
        let (mut task, _) = rebuild(&PhysicalPlan::new(&scenario.plans[0], 1), 0, options(serial()), stored).unwrap();
        run_overlap(&mut task);
        scenario.check_corrected(self.written(), task)
    }

    fn rescale(&mut self, tasks: usize) -> Result<(), String> {
        self.has_rescaled = false;
        self.run_until(|world| {
            world.rescale_to = (!world.has_rescaled).then_some(tasks);
            world.has_rescaled
        })?;
        // Its last transaction may not yet show as ended.
        self.network.kafka.transactions.write_markers(&mut self.network.kafka.topics, 1.0, &mut self.network.random);
        Ok(())
    }

    /// All that was committed to the sinks and the dead letters.
    fn written(&self) -> impl Iterator<Item = &SinkBatch> {
        let Network { sent, kafka, .. } = &self.network;
        let committed = sent.iter().filter(|sent| kafka.transactions.is_committed(sent.transaction));
        committed.flat_map(|sent| &sent.commit.commit.written)
    }

    fn has_read_all(&mut self) -> bool {
        let Network { sent, kafka, scenario, now, .. } = &self.network;
        let has_read = |(number, records): (i32, &Vec<_>)| {
            let is_at_end =
                |&(_, read, offset): &(String, i32, Offset)| (read, offset.0) == (number, records.len() as i64);
            let mut committed = sent.iter().rev().filter(|sent| kafka.transactions.is_committed(sent.transaction));
            committed.any(|sent| sent.commit.commit.offsets.iter().any(is_at_end))
        };
        *now >= scenario.last_arrival() && (0..).zip(&scenario.partitions).all(has_read)
    }

    fn run_until_complete(&mut self) -> Result<(), String> {
        let sent_before = self.network.sent.len();
        self.drains_completed = 0;
        let mut ticks = 0_u32;
        self.run_until(|world| {
            ticks += 1;
            ticks.is_multiple_of(20) && world.is_complete(sent_before)
        })
    }

    fn run_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) -> Result<(), String> {
        while !is_done(self) {
            if self.network.now > MUST_END_BY {
                return Err("the group makes no progress".into());
            }
            self.supervise();
            self.run_to(self.network.now + TICK)?;
            self.tick();
        }
        Ok(())
    }

    /// Whether each task of some layout has committed the last phase, not counting the first `skipped` commits.
    fn is_complete(&self, skipped: usize) -> bool {
        let Network { sent, kafka, scenario, .. } = &self.network;
        let mut frontiers: BTreeMap<usize, BTreeMap<usize, Phase>> = BTreeMap::new();
        for sent in sent[skipped..].iter().filter(|sent| kafka.transactions.is_committed(sent.transaction)) {
            frontiers.entry(sent.tasks).or_default().insert(sent.commit.task, sent.commit.commit.frontier);
        }
        let has_ended = |(&tasks, of_tasks): (&usize, &BTreeMap<usize, Phase>)| {
            (0..tasks).all(|task| of_tasks.get(&task).is_some_and(|&frontier| frontier >= scenario.end))
        };
        frontiers.iter().any(has_ended) && (!scenario.drains || self.drains_completed > 0)
    }

    /// Takes every step that is due by then, earliest first.
    fn run_to(&mut self, time: Duration) -> Result<(), String> {
        loop {
            let running = self.processes.iter().enumerate();
            let next = running.filter_map(|(slot, process)| Some((process.as_ref()?.next_step_at(), slot))).min();
            let Some((at, slot)) = next.filter(|&(at, _)| at <= time) else { break };
            self.network.now = self.network.now.max(at);
            if let Some(result) = self.processes[slot].as_mut().unwrap().step(&mut self.network) {
                self.on_exit(slot, result)?;
            }
        }
        self.network.now = time;
        Ok(())
    }

    fn on_exit(&mut self, slot: usize, result: Result<(), RunError>) -> Result<(), String> {
        let was_stopped = self.processes[slot].take().unwrap().stop.is_cancelled();
        let is_rescale = slot == INSTANCES;
        match result {
            Ok(()) if is_rescale => (self.rescale_to, self.has_rescaled) = (None, true),
            Ok(()) => self.drains_completed += usize::from(!was_stopped),
            Err(RunError::Stopped) => {}
            Err(RunError::Failed(error)) => {
                let message = format!("{error:#}");
                let is_expected = (was_stopped && message.contains("stopped without a last checkpoint"))
                    || (self.has_been_edited && message.contains("was taken over"))
                    || (is_rescale && (message.contains("is running") || message.contains("has no state")));
                if !is_expected {
                    return Err(format!("an instance failed: {message}"));
                }
            }
        }
        Ok(())
    }

    fn tick(&mut self) {
        let network = &mut self.network;
        let now = network.now;
        network.has_faults &= now < FAULTS_END_AT.max(network.scenario.last_arrival());
        for process in self.processes.iter().flatten().filter(|process| process.frozen_until <= now) {
            if let Some(member) = &process.member {
                network.kafka.group.heartbeat(member, now);
            }
        }
        network.deliver_stray_commits(now);
        let Network { kafka, random, .. } = network;
        kafka.group.tick(&kafka.topics, now, random);
        kafka.transactions.expire(now);
        let probability = if now < self.markers_are_slow_until { 0.01 } else { 0.6 };
        kafka.transactions.write_markers(&mut kafka.topics, probability, random);

        if network.fault(self.ticks_between_faults) {
            let slot = self.network.random.usize(..self.processes.len());
            self.inject_fault(slot);
        }
        // Corrections are short, and faults at random would seldom meet one.
        let correcting = self.processes.iter().position(|process| process.as_ref().is_some_and(Process::is_correcting));
        if let Some(slot) = correcting.filter(|_| self.network.fault(60)) {
            self.faults_in_corrections += 1;
            self.inject_fault(slot);
        }
    }

    fn inject_fault(&mut self, slot: usize) {
        let network = &mut self.network;
        let now = network.now;
        match (network.random.u8(..16), &mut self.processes[slot]) {
            (0 | 1, process) => *process = None,
            (2, Some(process)) => process.stop.cancel(),
            (3..=5, Some(process)) => process.frozen_until = now + network.up_to(12_000),
            // As when the network between it and the coordinator fails, which it is slow to notice.
            (6 | 7, Some(Process { member: Some(member), .. })) => network.kafka.group.leave(member),
            (8 | 9, _) => network.kafka.group.rebalance(&network.kafka.topics, 0.5, &mut network.random),
            (10, _) => network.kafka.transactions.expire(Duration::MAX),
            (11 | 12, _) => self.markers_are_slow_until = now + network.up_to(8000),
            // Runs and drains take turns with a rolling edit's plans, which may be the same.
            (13 | 15, _) if network.scenario.input == Input::Disorderly => {
                self.edition = 1 - self.edition;
                self.has_been_edited = true;
                network.scenario.drains = self.edition == 1;
            }
            (13, _) if network.scenario.input == Input::Orderly => {
                self.edition = 1 - self.edition;
                self.has_been_edited = true;
            }
            (14, _) => self.rescale_to = Some(network.random.usize(1..=5)),
            _ => {}
        }
    }

    /// Now and then it starts a process that is missing, or stops one that is not wanted.
    fn supervise(&mut self) {
        let slot = self.network.random.usize(..4 * self.processes.len());
        let edition = self.edition;
        let is_rescale = slot == INSTANCES;
        let is_wanted = is_rescale == self.rescale_to.is_some();
        match self.processes.get(slot) {
            Some(Some(process)) if !is_wanted || process.edition != edition => process.stop.cancel(),
            Some(None) if is_wanted => self.processes[slot] = Some(self.start(slot)),
            _ => {}
        }
        // A group that is still running, or has no state yet, makes its operator give up in the end.
        if self.network.random.u32(..300) == 0 {
            self.rescale_to = None;
        }
    }

    fn start(&mut self, slot: usize) -> Process {
        let network = &mut self.network;
        let instance_id = (slot == 0).then(|| "static".into());
        let config = network.scenario.config(self.edition, instance_id, network.random.u64(..), network.now);
        let stop = CancelToken::default();
        let main = match self.rescale_to {
            Some(tasks) => Main::Rescale(instance::rescale(config, tasks, stop.clone(), network.instant())),
            None => Main::Serve(instance::serve(config, stop.clone(), network.instant())),
        };
        Process::new(main, stop, self.edition, network.now)
    }
}
