//! The thread that owns the task for one tenure: it restores, reads, runs the graph, and hands over commits.
//! It works on while the last commit is being written.

use super::client::{Closing, Flag, Halt};
use super::readers::{self, Readers, Round};
use super::sources::{News, Sources};
use super::{Instance, restore};
use crate::clock;
use crate::expr::duration::{MILLISECOND, SECOND};
use crate::expr::time;
use crate::task::{CheckpointPolicy, Commit, Cut, PartitionId, Report, RestoreError, Task, TaskOptions};
use crate::topology::Phase;
use crossbeam_channel::{Receiver, Sender};

use rdkafka::consumer::BaseConsumer;
use std::time::{Duration, Instant};

/// Longer than the default `idle_after`.
const HELD_BACK_FOR: Duration = Duration::from_secs(15);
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

/// Returns when a drain is complete or a stop was asked for, with everything committed.
pub fn work(instance: &Instance<'_>, link: &Link) -> Result<(), Halt> {
    let interrupted = link.abandon.or(instance.stop);
    let (task, mut is_first_start, state_end) = open_task(instance, &interrupted)?;
    let warns_of_old_data = is_first_start && instance.settings.emit_from.is_none();
    let mut worker = Worker { instance, link, task, state_end, is_committing: false, warns_of_old_data, laggard: None };
    let mut result = Ok(());
    while result.is_ok() && !interrupted.is_raised() && !worker.task.is_drained() {
        result = worker.read_sources(std::mem::take(&mut is_first_start), &interrupted);
    }
    // A first start that was stopped before it knew its offsets has nothing to save.
    let result = result.and_then(|()| if is_first_start { Err(Halt::Stopped) } else { worker.last_checkpoint() });
    worker.report();
    result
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

struct Worker<'a> {
    instance: &'a Instance<'a>,
    link: &'a Link,
    task: Task,
    state_end: i64,
    is_committing: bool,
    warns_of_old_data: bool,
    /// The partition that holds time back, its offset, and since when both have been so, unless that was told of.
    laggard: Option<(PartitionId, i64, Option<Instant>)>,
}

impl Worker<'_> {
    fn nap(&self) {
        let nanos = (self.instance.settings.checkpoint_interval / 4).clamp(MILLISECOND, 25 * MILLISECOND);
        std::thread::park_timeout(Duration::from_nanos(nanos as u64));
    }

    /// Until the work is over, or the topics are no longer as they were.
    fn read_sources(&mut self, is_first_start: bool, interrupted: &Flag) -> Result<(), Halt> {
        let instance = self.instance;
        let sources = Sources::find(instance, &mut self.task, interrupted)?;
        let config = instance.settings.reader(&readers::PROPERTIES);
        let consumer: Closing<BaseConsumer<_>> = Closing::new(config.create_with_context(instance.logger.clone())?);
        let mut readers =
            Readers::start(instance, &consumer, &sources.partitions, &mut self.task, is_first_start, interrupted)?;
        // At once, so that where to start is settled, and so that the first snapshot is of nothing.
        self.task.mark(Cut::Routine, clock::now());
        let ((tell, news), (watching, done)) = (crossbeam_channel::bounded(16), crossbeam_channel::bounded(0));
        std::thread::scope(|scope| {
            let _watching = watching;
            if !instance.settings.drains {
                scope.spawn(|| sources.watch(instance, &tell, &done));
            }
            self.read(&mut readers, &sources, &news, interrupted)
        })
    }

    fn read(
        &mut self,
        readers: &mut Readers<'_>,
        sources: &Sources,
        news: &Receiver<News>,
        interrupted: &Flag,
    ) -> Result<(), Halt> {
        let mut reported_at = Instant::now();
        self.laggard = None;
        while !interrupted.is_raised() && !self.task.is_drained() {
            let now = clock::now();
            let round = readers.read(&mut self.task, now)?;
            if round == Round::Outgrown {
                break;
            }
            for item in news.try_iter() {
                let News::Ends(ends, asked_at) = item else {
                    tracing::info!("a source topic or its partitions have changed");
                    return Ok(());
                };
                readers.ids.iter().zip(ends).for_each(|(&id, end)| self.task.heard_of_end(id, end, asked_at));
            }
            self.task.advance(now);
            self.warn_of_old_data(now);
            self.checkpoint(now, self.instance.settings.checkpoint_interval);
            if reported_at.elapsed() >= REPORT_EVERY {
                self.warn_of_laggard(readers, sources);
                self.report();
                reported_at = Instant::now();
            }
            if round == Round::Empty && !self.task.wait() {
                self.nap();
            }
        }
        Ok(())
    }

    fn last_checkpoint(&mut self) -> Result<(), Halt> {
        if !self.link.abandon.is_raised() {
            self.task.mark(Cut::Snapshot, clock::now());
        }
        while !self.link.abandon.is_raised() {
            self.checkpoint(clock::now(), i64::MAX);
            if !self.task.is_checkpointing() && !self.is_committing {
                return Ok(());
            }
            if !self.task.finish_oldest() && self.is_committing {
                self.nap();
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
                "this first start reads data from {since} on, and will write old alerts; \
                 a first start with `--emit-from now` would only build state from it"
            );
        }
    }

    fn warn_of_laggard(&mut self, readers: &Readers<'_>, sources: &Sources) {
        let now = self.task.laggard().map(|id| (id, self.task.position(id)));
        if now != self.laggard.map(|(id, position, _)| (id, position)) {
            self.laggard = now.map(|(id, position)| (id, position, Some(Instant::now())));
        }
        if let Some((id, _, since)) = &mut self.laggard
            && since.take_if(|since| since.elapsed() >= HELD_BACK_FOR).is_some()
            && let Some(((topic, number), _)) =
                sources.partitions.iter().zip(&readers.ids).find(|(_, known)| *known == id)
        {
            tracing::warn!(
                "partition {number} of `{topic}` has held all phases back for {HELD_BACK_FOR:?}: it gives no \
                 records, and is not idle. See its source's `idle_after`, or look for a producer's open transaction"
            );
        }
    }

    fn report(&self) {
        (self.instance.report)(Report::Counts(self.task.counts()));
    }
}
