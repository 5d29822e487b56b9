//! Runs the transactional producer on a thread that can be left behind.
//!
//! Some of librdkafka's transactional calls ignore their timeout while a broker is away. Whatever an abandoned
//! thread still does is safe: it holds only the proof of its own time, the next producer with its id fences
//! it, and a restore waits for its transaction to end.

use super::transaction::{Outcome, Share, Transactor};
use anyhow::{Result, anyhow};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use rdkafka::consumer::ConsumerGroupMetadata;
use std::sync::Arc;
use std::time::Duration;

pub struct Committer {
    requests: Sender<(Vec<Arc<Share>>, ConsumerGroupMetadata)>,
    pub outcomes: Receiver<Result<Outcome>>,
    /// After this long, a write will not succeed.
    pub timeout: Duration,
}

impl Committer {
    pub fn start(mut transactor: Transactor) -> Result<Self> {
        let ((requests, asked), (answers, outcomes)) = (crossbeam_channel::unbounded(), crossbeam_channel::unbounded());
        let committer = Self { requests, outcomes, timeout: transactor.timeout };
        std::thread::Builder::new().name("commit".into()).spawn(move || {
            asked
                .iter()
                .try_for_each(|(shares, proof): (Vec<Arc<Share>>, _)| answers.send(transactor.write(&shares, &proof)))
        })?;
        Ok(committer)
    }

    /// Writes them as one transaction.
    pub fn begin(&self, shares: Vec<Arc<Share>>, proof: ConsumerGroupMetadata) {
        _ = self.requests.send((shares, proof));
    }

    /// `None` if the write is still going on after `wait`.
    pub fn outcome(&self, wait: Duration) -> Result<Option<Outcome>> {
        match self.outcomes.recv_timeout(wait) {
            Ok(outcome) => outcome.map(Some),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(anyhow!("the thread that commits has ended")),
        }
    }
}

impl Drop for Committer {
    /// Gives the producer a moment to close, so that the process does not exit under its threads.
    fn drop(&mut self) {
        self.requests = crossbeam_channel::bounded(0).0;
        while self.outcomes.recv_timeout(Duration::from_secs(1)).is_ok() {}
    }
}
