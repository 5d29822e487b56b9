//! Deletes what commits have made needless in the state and exchange topics, on a thread that no commit waits for.

use super::Instance;
use super::cluster::TopicPartition;
use super::topics::Admin;
use crossbeam_channel::Receiver;
use inphase_core::checkpoint::TopicId;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// Every commit frees some of the exchange, and one request can tell of them all.
const SWEEP_EVERY: Duration = Duration::from_secs(2);

/// Runs until the senders are gone. Each cut is a partition and its first offset that is still needed.
pub fn sweep(
    instance: &Instance<'_>,
    admin: &Admin,
    state_id: Option<TopicId>,
    cuts: &Receiver<(TopicPartition, i64)>,
) {
    let mut done: BTreeMap<TopicPartition, i64> = BTreeMap::new();
    while let Ok(first) = cuts.recv() {
        let deadline = Instant::now() + SWEEP_EVERY;
        let gathered = std::iter::successors(Some(first), |_| cuts.recv_deadline(deadline).ok());
        let due: BTreeMap<_, _> = gathered.filter(|(partition, offset)| done.get(partition) < Some(offset)).collect();
        // An instance that was frozen through a `reset` must not cut the new topics at the old ones' offsets.
        if due.is_empty() || instance.cluster.topic_id(&instance.settings.state_topic()).ok() != state_id {
            continue;
        }
        match admin.delete_before(due.clone()) {
            Ok(()) => done.extend(due),
            Err(error) => instance.logger.warn(format_args!("old state was not deleted, and stays for now: {error}")),
        }
    }
}
