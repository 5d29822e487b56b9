//! The thread that owns the task for one tenure: it restores, reads, runs the graph, and hands over commits.
//! It works on while the last commit is being written.

use super::client::{Closing, Flag, Halt};
use super::readers::{self, Readers};
use super::{Instance, Report, restore};
use crate::clock;
use crate::expr::duration::{MILLISECOND, SECOND};
use crate::expr::time;
use crate::task::{CheckpointPolicy, Commit, Cut, RestoreError, Task, TaskOptions};
use crate::topology::Phase;
use crossbeam_channel::{Receiver, Sender};
use rdkafka::Offset;
use rdkafka::consumer::BaseConsumer;
use std::time::{Duration, Instant};

const REPORT_EVERY: Duration = Duration::from_millis(250);
/// 4 MiB, which adds little to a commit's time.
const CHUNKS_PER_COMMIT: usize = 16;

/// The worker's side of its link to the thread that commits.
pub struct Link {
    /// Each with the offset at which the state partition ended when the task was restored.
    pub commits: Sender<(Commit, i64)>,
    pub committed: Receiver<()>,
    /// The task is lost: stop at once.
    pub abandon: Flag,
}

/// Where each partition ended when the brokers were asked, and when that was.
type Probe = (Vec<i64>, i64);

/// Returns when a drain is complete or a stop was asked for, with everything committed.
pub fn work(instance: &Instance<'_>, link: &Link) -> Result<(), Halt> {
    let Instance { settings, logger, .. } = instance;
    let interrupted = link.abandon.or(instance.stop);
    let (mut task, is_first_start, state_end) = open_task(instance, &interrupted)?;
    let consumer: Closing<BaseConsumer<_>> =
        Closing::new(settings.reader(&readers::PROPERTIES).create_with_context(logger.clone())?);
    let readers = Readers::start(instance, &consumer, &mut task, is_first_start, &interrupted)?;
    let (answers, probes) = crossbeam_channel::bounded(16);
    let done = Flag::default();
    std::thread::scope(|scope| {
        scope.spawn(|| probe(instance, &answers, &done));
        let warns_of_old_data = is_first_start && settings.emit_from.is_none();
        let mut worker =
            Worker { instance, link, task, readers, probes, state_end, is_committing: false, warns_of_old_data };
        let result = worker.run(&interrupted);
        done.raise();
        worker.report();
        result
    })
}

fn open_task(instance: &Instance<'_>, stop: &Flag) -> Result<(Task, bool, i64), Halt> {
    let Instance { settings, plan, .. } = instance;
    let began = Instant::now();
    let (stored, state_end) = restore::read_state(settings, &instance.cluster, &instance.logger, stop)?;
    let policy = CheckpointPolicy {
        least_journal_bytes: settings.least_journal_bytes,
        chunks_per_commit: CHUNKS_PER_COMMIT,
        incarnation: fastrand::u64(..),
    };
    let options = TaskOptions {
        execution: settings.execution.clone(),
        emit_from: settings.emit_from.map_or(Phase::MIN, |time| plan.topology.phase.containing(time)),
        until: settings.until.map(|time| plan.topology.phase.first_from(time)),
        checkpoints: Some(policy),
        echoes_phases: false,
    };
    let Some(stored) = stored else {
        tracing::info!("first start of the group `{}`", settings.group);
        (instance.report)(Report::Started(None));
        return Ok((Task::new(plan, options), true, state_end));
    };
    if settings.emit_from.is_some() && stored.manifest.emit_from != options.emit_from {
        tracing::info!("--emit-from is kept from the group's first start, so this one has no effect");
    }
    let (task, restored) = Task::restore(plan, options, stored).map_err(|error| match error {
        RestoreError::Corrupt(_) => restore::unusable(settings, error),
        RestoreError::OtherTopology => {
            restore::unusable(settings, format_args!("{error}. Run that one, or start afresh under another --group"))
        }
    })?;
    let base = restored
        .snapshot_bytes
        .map_or("the journal alone".into(), |bytes| format!("a snapshot of {bytes} bytes and the journal"));
    tracing::info!(
        "restored from {base} ({} entries, {} bytes) in {:.2?}",
        restored.journal_entries,
        restored.journal_bytes,
        began.elapsed()
    );
    (instance.report)(Report::Started(Some(restored)));
    Ok((task, false, state_end))
}

/// Keeps asking where the partitions end, since only a broker's answer can make one idle.
fn probe(Instance { plan, cluster, partitions, settings, .. }: &Instance<'_>, answers: &Sender<Probe>, done: &Flag) {
    let shortest = plan.topology.sources.iter().filter_map(|source| source.idle_after).min();
    let Some(shortest) = shortest.filter(|_| !settings.drains) else { return };
    let pause = Duration::from_nanos((shortest / 4).clamp(25 * MILLISECOND, 200 * MILLISECOND) as u64);
    while !done.is_raised() {
        let asked_at = clock::now();
        if let Ok(ends) = cluster.edges(partitions, Offset::End) {
            _ = answers.try_send((ends, asked_at));
        }
        std::thread::sleep(pause);
    }
}

struct Worker<'a> {
    instance: &'a Instance<'a>,
    link: &'a Link,
    task: Task,
    readers: Readers<'a>,
    probes: Receiver<Probe>,
    state_end: i64,
    is_committing: bool,
    warns_of_old_data: bool,
}

impl Worker<'_> {
    fn run(&mut self, interrupted: &Flag) -> Result<(), Halt> {
        let interval = self.instance.settings.checkpoint_interval;
        let nap = Duration::from_nanos((interval / 4).clamp(MILLISECOND, 25 * MILLISECOND) as u64);
        let mut reported_at = Instant::now();
        // At once, so that where to start is settled, and so that the first snapshot is of nothing.
        self.task.mark(Cut::Routine, clock::now());
        while !interrupted.is_raised() && !self.task.is_drained() {
            let now = clock::now();
            let has_read = self.readers.read(&mut self.task, now, interrupted)?;
            for (ends, asked_at) in self.probes.try_iter() {
                self.readers.ids.iter().zip(ends).for_each(|(&id, end)| self.task.heard_of_end(id, end, asked_at));
            }
            self.task.advance(now);
            self.warn_of_old_data(now);
            self.checkpoint(now, interval);
            if reported_at.elapsed() >= REPORT_EVERY {
                self.report();
                reported_at = Instant::now();
            }
            if !has_read && !self.task.wait() {
                std::thread::park_timeout(nap);
            }
        }

        self.task.mark(Cut::Snapshot, clock::now());
        while !self.link.abandon.is_raised() {
            self.checkpoint(clock::now(), i64::MAX);
            if !self.task.is_checkpointing() && !self.is_committing {
                return Ok(());
            }
            if !self.task.finish_oldest() && self.is_committing {
                std::thread::park_timeout(nap);
            }
        }
        Err(Halt::Stopped)
    }

    /// One commit is written at a time. Whatever happens meanwhile goes into the next.
    fn checkpoint(&mut self, now: i64, interval: i64) {
        self.is_committing &= self.link.committed.try_recv().is_err();
        if self.is_committing {
            return;
        }
        if let Some(commit) = self.task.take_commit() {
            self.is_committing = true;
            _ = self.link.commits.send((commit, self.state_end));
        } else if self.task.is_marker_due(now, interval) {
            self.task.mark(Cut::Routine, now);
        }
    }

    fn warn_of_old_data(&mut self, now: i64) {
        const OLD: i64 = 600 * SECOND;
        let length = self.instance.plan.topology.phase;
        if let Some(phase) = self.task.first_phase()
            && std::mem::take(&mut self.warns_of_old_data)
            && length.start(phase + 1) < now - OLD
        {
            let since = time::show(length.start(phase));
            tracing::warn!(
                "this first start reads data from {since} on, and will write old alerts; a first start with `--emit-from now` would only build state from it"
            );
        }
    }

    fn report(&self) {
        (self.instance.report)(Report::Counts(self.task.counts()));
    }
}
