//! Writes a new layout, under the lock. Its snapshots may take many transactions, but all their manifests are in
//! the last. So the old layout holds, untouched, until the new one holds for every task.

use super::admission::{Lock, Old};
use super::client::{CancelToken, RunError, retry};
use super::committer::Committer;
use super::producer::StateOffsets;
use super::stored::{self, Found, Gauge, Store};
use super::transaction::{Outcome, Purpose, Share, Transactor};
use super::{Instance, POLL_EVERY};
use inphase_core::checkpoint::{Layout, StateRecord, Upload};
use inphase_core::dataflow::SinkBatch;
use inphase_core::lang::expr::time::Start;
use inphase_core::plan::stages::PhysicalPlan;
use inphase_core::task::{Commit, Report, Settled, Task, TaskOptions};
use rdkafka::Offset;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// 16 MiB.
const CHUNKS_PER_TRANSACTION: usize = 64;
/// The last also holds all the output that was on its way.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(60);

struct NewLayout {
    layout: Layout,
    /// By task: its snapshot, and a commit with its offsets.
    tasks: Vec<(Upload, Commit)>,
    written: Vec<SinkBatch>,
}

/// False if nothing has changed, or may have, because the lock was lost or the layout was not `old`.
pub fn migrate(instance: &Instance<'_>, lock: &Lock<'_>, old: Option<&Old>, tasks: usize) -> Result<bool, RunError> {
    let (began, settings) = (Instant::now(), instance.settings);
    instance.admin.iter().try_for_each(|admin| admin.prepare_tasks(instance, tasks))?;
    let start_committer = |plan| -> Result<Committer, RunError> {
        let purpose = Purpose {
            // One id for all, so that it ends the transaction of a migration that was interrupted.
            transactional_id: format!("{}.migration", settings.group),
            timeout: TRANSACTION_TIMEOUT,
            plan,
            exchange_topic: settings.exchange_topic(tasks),
        };
        Ok(Committer::start(Transactor::new(instance, purpose, instance.prepare_writing(plan, tasks)?)?)?)
    };
    let mut committer = start_committer(instance.plan)?;

    let Some(new) = while_locked(instance, lock, |stop| prepare(instance, old, tasks, stop))? else { return Ok(false) };
    // The old sinks are touched only if they are owed something: the edit may be the way out of one that is broken.
    if let Some(old) = old.filter(|_| !new.written.is_empty()) {
        committer = start_committer(&old.plan)?;
    }
    let Some(starts) = write(instance, lock, &committer, old, new)? else { return Ok(false) };
    match old {
        None => tracing::info!(
            "first start of the group `{}`, with {tasks} task{}",
            settings.group,
            if tasks == 1 { "" } else { "s" }
        ),
        Some(_) => tracing::info!("moved the state to the new layout in {:.2?}", began.elapsed()),
    }
    if let Some(admin) = instance.admin.as_ref().filter(|_| old.is_some()) {
        let cuts = starts.into_iter().map(|(task, offset)| ((settings.state_topic(), task as i32), offset));
        if let Err(error) = admin.delete_before(cuts) {
            tracing::warn!("the old state was not deleted, and stays until the next snapshot: {error}");
        }
    }
    Ok(true)
}

/// Polls the group while `work` runs, and stops that if the lock is lost.
fn while_locked<T: Send>(
    instance: &Instance<'_>,
    lock: &Lock<'_>,
    work: impl FnOnce(&CancelToken) -> Result<Option<T>, RunError> + Send,
) -> Result<Option<T>, RunError> {
    let stop = CancelToken::default().or(instance.stop);
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("migration".into()).stack_size(crate::STACK_BYTES);
        let thread = thread.spawn_scoped(scope, || work(&stop))?;
        while !thread.is_finished() {
            if lock.group.poll().is_err() || !lock.group.holds(&lock.tenures) {
                stop.cancel();
            }
            std::thread::sleep(POLL_EVERY / 4);
        }
        match thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
            // Without the lock, what looks like damage may only be a new owner at work.
            Err(_) if stop.is_cancelled() && !instance.stop.is_cancelled() => Ok(None),
            result => result,
        }
    })
}

fn prepare(
    instance: &Instance<'_>,
    old: Option<&Old>,
    tasks: usize,
    stop: &CancelToken,
) -> Result<Option<NewLayout>, RunError> {
    let Instance { settings, plan, cluster, .. } = instance;
    let (options, topic) = (TaskOptions { until: None, ..instance.task_options(stop) }, settings.state_topic());
    let Some((mut settled, written)) = settle(instance, old, &options, stop)? else { return Ok(None) };
    settled.edit(plan);

    let partitions = cluster.wait_for_topics(&plan.topology.source_topics(), stop)?;
    for (id, source) in plan.topology.sources.iter().enumerate() {
        let own: Vec<_> = partitions.iter().filter(|(topic, _)| *topic == source.topic).cloned().collect();
        let start = if settled.knows(id) { Start::Earliest } else { source.start.unwrap_or(settings.start) };
        let firsts = retry(stop, "find where to start reading", || cluster.first_offsets(&own, start))?;
        own.iter().zip(firsts).for_each(|((_, number), first)| settled.start_reading(id, *number, first));
    }
    let exchange = settings.exchange_topic(tasks).into_iter().cycle().zip(0..tasks as i32).collect::<Vec<_>>();
    let ends = retry(stop, "find where the exchange topic ends", || cluster.edges(&exchange, Offset::End))?;
    let tasks =
        settled.share_out(&PhysicalPlan::new(plan, tasks), &options, &ends).map_err(stored::corrupt(&topic, 0))?;
    let layout = tasks[0].layout();
    Ok(Some(NewLayout { layout, tasks: tasks.into_iter().map(Task::into_first_commit).collect(), written }))
}

fn settle(
    instance: &Instance<'_>,
    old: Option<&Old>,
    options: &TaskOptions,
    stop: &CancelToken,
) -> Result<Option<(Settled, Vec<SinkBatch>)>, RunError> {
    let (store, topic) = (Store::open(instance, stop)?, instance.settings.state_topic());
    let Some(Old { layout, plan }) = old else {
        let is_first = matches!(store.state(0, None)?.0, Found::Nothing);
        return Ok(is_first.then(|| (Settled::nothing(instance.plan, options.emit_from), Vec::new())));
    };
    let (physical, mut tasks) = (PhysicalPlan::new(plan, layout.tasks), Vec::new());
    for number in 0..layout.tasks {
        let (Found::State(state), _) = store.state(number, Some(*layout))? else { return Ok(None) };
        let mut gauge = Gauge::new(number);
        let on_entry = |done: usize, all: usize| {
            gauge.show("replaying its journal", done as u64, all as u64);
            !instance.stop.is_cancelled()
        };
        let restored = Task::restore(&physical, number, options.clone(), *state, on_entry);
        tasks.push(restored.map_err(stored::corrupt(&topic, number))?.ok_or(RunError::Stopped)?.0);
        store.warn_of_moved_offsets(&tasks[number])?;
    }
    // Only now is it certain that no task's last owner can send any more.
    if let Some(exchange) = instance.settings.exchange_topic(layout.tasks) {
        tasks.iter_mut().enumerate().try_for_each(|(number, task)| store.receive_all(&exchange, number, task))?;
    }
    Ok(Some(Settled::from_tasks(tasks).map_err(stored::corrupt(&topic, 0))?))
}

/// Gives, by task, the first offset of its partition that the new layout needs.
fn write(
    instance: &Instance<'_>,
    lock: &Lock<'_>,
    committer: &Committer,
    old: Option<&Old>,
    new: NewLayout,
) -> Result<Option<HashMap<usize, i64>>, RunError> {
    let (mut starts, mut last) = (HashMap::new(), Vec::new());
    let mut commit_all = |commits: Vec<(usize, Commit)>| -> Result<bool, RunError> {
        let offsets = transact(instance, lock, committer, commits)?;
        offsets.iter().flatten().for_each(|(&task, written)| _ = starts.entry(task).or_insert(written.start));
        Ok(offsets.is_some())
    };
    let old_tasks = old.map_or(0, |old| old.layout.tasks);
    for (task, (mut upload, commit)) in new.tasks.into_iter().enumerate() {
        // Chunks without any manifest would look like damage, so a first start has only one transaction.
        let is_large = old.is_some() && upload.bytes > (1 << 20);
        while is_large && upload.has_chunks() {
            let chunks = std::iter::from_fn(|| upload.has_chunks().then(|| upload.next())?);
            if !commit_all(vec![(
                task,
                Commit { state: chunks.take(CHUNKS_PER_TRANSACTION).collect(), ..Commit::default() },
            )])? {
                return Ok(None);
            }
        }
        last.push(Commit { state: upload.collect(), ..commit });
    }
    // An instance that still believes in the old layout must find that out in whichever partition it is given.
    last.resize_with(last.len().max(old_tasks), || Commit {
        state: vec![StateRecord::retirement(new.layout)],
        ..Commit::default()
    });
    last[0].written = new.written;
    Ok(commit_all(last.into_iter().enumerate().collect())?.then_some(starts))
}

/// `None` if it may not be in.
fn transact(
    instance: &Instance<'_>,
    lock: &Lock<'_>,
    committer: &Committer,
    commits: Vec<(usize, Commit)>,
) -> Result<Option<StateOffsets>, RunError> {
    let shares: Vec<_> =
        commits.into_iter().map(|(task, commit)| Arc::new(Share { task, commit, state_end: 0 })).collect();
    let (began, mut is_writing) = (Instant::now(), false);
    while began.elapsed() < committer.timeout {
        if !is_writing {
            instance.pause()?;
            lock.group.poll()?;
            let Some(proof) = lock.group.proof_of(&lock.tenures) else { break };
            committer.begin(shares.clone(), proof);
        }
        match committer.outcome(POLL_EVERY)? {
            Some(Outcome::Committed(offsets)) => {
                (instance.report)(Report::committed(shares.iter().map(|share| &share.commit), began.elapsed()));
                return Ok(Some(offsets));
            }
            Some(Outcome::Unknown(_)) => break,
            outcome => is_writing = outcome.is_none(),
        }
        lock.group.poll()?;
    }
    Ok(None)
}
