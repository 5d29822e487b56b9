//! A standby's copy of the group's only task, which follows the journal. A handover then needs no restore.
//!
//! The copy is only a head start. The task that takes it over still waits for earlier owners, and then reads the journal
//! to its end. If that cannot be replayed onto the copy, as after a correction, it is restored as any other.

use super::machine::Port;
use super::state_log::{Found, StateLog};
use super::{CancelToken, Config, Fetched, Machine, ReadEffect, RunError};
use crate::checkpoint::{Appended, JournalTail, Layout};
use crate::data::Offset;
use crate::plan::stages::PhysicalPlan;
use crate::task::JournalReplay;
use crossbeam_channel::{Receiver, Sender, TryRecvError};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub const TASK: usize = 0;
/// A handover must replay what was written in this time.
const READ_EVERY: Duration = Duration::from_secs(1);
/// After a copy is lost, the next is begun after so many times as long as that one took to make. So frequent
/// corrections do not keep a standby busy.
const REST_FACTOR: u32 = 4;

pub struct WarmCopy {
    pub replay: JournalReplay,
    tail: JournalTail,
    read_to: Offset,
}

impl WarmCopy {
    /// Replays what has been committed since. `None` if it cannot.
    pub(super) async fn catch_up(
        mut self,
        port: &Port<ReadEffect>,
        log: &StateLog<'_, ReadEffect, Infallible>,
    ) -> Result<Option<Self>, RunError> {
        loop {
            let (offset, value) =
                match port.ask(|reply| ReadEffect::Fetch(log.partition(TASK), self.read_to, reply)).await? {
                    Fetched::Record { offset, value } => (offset, value),
                    Fetched::End => return Ok(Some(self)),
                    Fetched::Trimmed => return Ok(None),
                };
            self.read_to = offset + 1;
            match self.tail.push(&value) {
                Ok(Appended::Nothing) => {}
                Ok(Appended::Snapshot(bytes)) => self.replay.note_snapshot_bytes(bytes),
                Ok(Appended::Entry { marker, format, entry }) => {
                    if !self.replay.add(marker, format, entry) || self.replay.replay_next().is_err() {
                        return Ok(None);
                    }
                    self.replay.check_memory()?;
                }
                // A restore will say what is wrong, if anything is.
                Ok(Appended::Foreign) | Err(_) => return Ok(None),
            }
        }
    }
}

/// The instance's hold on a job that follows. Dropping it ends the job.
pub struct CopyHandle {
    wanted: CancelToken,
    abandon: CancelToken,
    copy: Receiver<WarmCopy>,
}

impl Drop for CopyHandle {
    fn drop(&mut self) {
        self.abandon.cancel();
    }
}

impl CopyHandle {
    /// A copy that is still being made is waited for, since a restore would only begin the same work anew.
    pub(super) async fn take(&self, port: &Port<ReadEffect>, stop: &CancelToken) -> Result<Option<WarmCopy>, RunError> {
        const LOOK_EVERY: Duration = Duration::from_millis(10);
        self.wanted.cancel();
        loop {
            match self.copy.try_recv() {
                Ok(copy) => return Ok(Some(copy)),
                Err(TryRecvError::Disconnected) => return Ok(None),
                Err(TryRecvError::Empty) => port.sleep(LOOK_EVERY, stop).await?,
            }
        }
    }
}

pub struct FollowJob {
    /// For all that it reads.
    pub abandon: CancelToken,
    wanted: CancelToken,
    copy: Sender<WarmCopy>,
    layout: Layout,
    physical: Arc<PhysicalPlan>,
    config: Arc<Config>,
    incarnation: u64,
}

impl FollowJob {
    pub(super) fn new(
        layout: Layout,
        physical: Arc<PhysicalPlan>,
        config: Arc<Config>,
        incarnation: u64,
    ) -> (Self, CopyHandle) {
        let (give, take) = crossbeam_channel::bounded(1);
        let handle = CopyHandle { wanted: CancelToken::default(), abandon: CancelToken::default(), copy: take };
        let (wanted, abandon) = (handle.wanted.clone(), handle.abandon.clone());
        (Self { abandon, wanted, copy: give, layout, physical, config, incarnation }, handle)
    }

    /// It fails at nothing: without a copy, a handover only takes longer.
    pub fn into_machine(self, now: Instant) -> Machine<ReadEffect, Infallible, Result<(), RunError>> {
        Machine::new(now, async move |port| {
            if let Err(RunError::Failed(error)) = self.run(&port).await {
                tracing::warn!("this standby keeps no copy of the state, so a handover will take a restore: {error:#}");
            }
            Ok(())
        })
    }

    async fn run(&self, port: &Port<ReadEffect>) -> Result<(), RunError> {
        let log = StateLog::new(port, &self.config.group, &self.abandon);
        let interrupted = CancelToken::any_of(&[&self.wanted, &self.abandon]);
        loop {
            let began = port.now();
            let Found::State(stored) = log.state(TASK, Some(self.layout)).await? else { return Ok(()) };
            let read_to = stored.read_to;
            let options = self.config.task_options(self.incarnation);
            let replay = log.replay(&self.physical, TASK, options, *stored, None).await?;
            let took = port.since(began);
            tracing::info!("this standby has a copy of the state after {took:.1?}, and follows the journal");
            let mut next = Some(WarmCopy { replay, tail: JournalTail::new(self.layout), read_to });
            while let Some(copy) = next {
                if port.sleep(READ_EVERY, &interrupted).await.is_err() {
                    _ = self.copy.try_send(copy);
                    return Ok(());
                }
                next = copy.catch_up(port, &log).await?;
            }
            port.sleep(READ_EVERY.max(REST_FACTOR * took), &interrupted).await?;
        }
    }
}
