//! Deletes what commits have made needless in the state and exchange topics, on a thread that no commit waits for.

use super::client::Logger;
use super::cluster::TopicPartition;
use super::topics::Admin;
use crossbeam_channel::Receiver;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// Every commit frees some of the exchange, and one request can tell of them all.
const SWEEP_EVERY: Duration = Duration::from_secs(2);

/// Runs until the senders are gone. Each cut is a partition and its first offset that is still needed.
pub fn sweep(admin: &Admin, logger: &Logger, cuts: &Receiver<(TopicPartition, i64)>) {
    let mut done: BTreeMap<TopicPartition, i64> = BTreeMap::new();
    while let Ok(first) = cuts.recv() {
        let deadline = Instant::now() + SWEEP_EVERY;
        let gathered = std::iter::successors(Some(first), |_| cuts.recv_deadline(deadline).ok());
        let due: BTreeMap<_, _> = gathered.filter(|(partition, offset)| done.get(partition) < Some(offset)).collect();
        match admin.delete_before(due.clone()) {
            Ok(()) => done.extend(due),
            Err(error) => logger.warn(format_args!("old state was not deleted, and stays for now: {error}")),
        }
    }
}
