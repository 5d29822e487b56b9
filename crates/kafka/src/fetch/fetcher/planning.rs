//! Decides what to ask a broker next.
//!
//! A broker answers a connection's requests one by one, and holds a fetch back until it has records. So a long wait is
//! asked for only while no other partition is likely to need the connection.

use super::partition::{Partition, Purpose};
use super::{BrokerId, State, SubscriptionId};
use crate::wire::FetchOptions;
use inphase_core::checkpoint::TopicId;
use inphase_core::data::Offset;
use kafka_protocol::protocol::StrBytes;
use std::collections::HashSet;
use std::time::{Duration, Instant};

/// Between two fetches of partitions that have nothing, while others are being read as fast as their readers can.
const SHORT_WAIT: Duration = Duration::from_millis(10);
/// A partition whose reader has taken nothing for this long is held back, and unlikely to need the connection soon.
const HELD_BACK_AFTER: Duration = Duration::from_secs(1);
/// How often to ask where a partition ends that is not being fetched. It shows as lag.
const ASK_FOR_END_EVERY: Duration = Duration::from_secs(1);
const MIN_SHARE_BYTES: usize = 64 << 10;
/// For a partition that has been fetched to its end. It is fixed, since each change has to be sent.
const LIVE_BYTES: usize = 256 << 10;

/// One partition in a request.
#[derive(Clone)]
pub struct Ask {
    pub id: SubscriptionId,
    pub topic: StrBytes,
    pub topic_id: TopicId,
    pub number: i32,
    pub offset: Offset,
    pub leader_epoch: i32,
    /// Of the leader that wrote the last batch before `offset`.
    pub last_epoch: Option<i32>,
    pub max_bytes: usize,
    pub purpose: Purpose,
}

pub enum Request {
    /// With how long the broker may wait for records.
    Fetch(Vec<Ask>, Duration),
    CheckForTruncation(Vec<Ask>),
    FindEnds(Vec<Ask>),
}

pub enum Step {
    Send(Request),
    /// For this long at most, or until something changes.
    Wait(Duration),
    /// No partition needs this broker.
    Rest,
}

fn ask((&id, partition): (&SubscriptionId, &Partition), max_bytes: usize) -> Ask {
    Ask {
        id,
        topic: partition.topic.clone(),
        topic_id: partition.topic_id,
        number: partition.number,
        offset: partition.next_offset,
        leader_epoch: partition.leader.map_or(-1, |leader| leader.epoch),
        last_epoch: partition.last_epoch,
        max_bytes,
        purpose: partition.purpose,
    }
}

/// A broker cuts a partition's bytes at the limit, and the part of a batch that it sends is of no use. Batches of a
/// backlog are mostly of one size, so this asks for a whole number of them, and a little more.
fn bytes_to_ask(partition: &Partition, share: usize, options: &FetchOptions) -> usize {
    let batch = partition.last_batch_bytes;
    let bytes = match share.checked_div(batch) {
        _ if !partition.is_behind() => LIVE_BYTES,
        Some(batches) => batches.max(1) * (batch + batch / 32),
        None => share,
    };
    bytes.min(options.max_partition_bytes)
}

/// Keeps only the first of those that name one partition, as a request must. Returns whether there were others.
fn drop_doubles(asks: &mut Vec<Ask>) -> bool {
    let before = asks.len();
    let mut seen = HashSet::with_capacity(before);
    asks.retain(|ask| seen.insert((ask.topic.clone(), ask.number)));
    asks.len() < before
}

/// `fetched_at` is when the last answer to a fetch came.
pub fn next_step(state: &mut State, broker: BrokerId, fetched_at: Instant, options: &FetchOptions) -> Step {
    let now = Instant::now();
    let is_led = |partition: &Partition| partition.leader.is_some_and(|leader| leader.broker == broker);
    let own: Vec<_> = state.partitions.iter().filter(|(_, one)| one.source(now) == Some(broker)).collect();
    let questions = |asked: &mut dyn Iterator<Item = (&SubscriptionId, &Partition)>| {
        let mut asks: Vec<Ask> = asked.filter(|(_, one)| one.retry_at <= now).map(|one| ask(one, 0)).collect();
        drop_doubles(&mut asks);
        Some(asks).filter(|asks| !asks.is_empty())
    };
    if let Some(asks) = questions(&mut own.iter().copied().filter(|(_, one)| one.may_be_truncated())) {
        return Step::Send(Request::CheckForTruncation(asks));
    }

    // Each has a chunk that is being read, and one that waits.
    let behind = state.partitions.values().filter(|one| one.is_behind()).count();
    let share = (options.budget_bytes / (2 * behind.max(1))).max(MIN_SHARE_BYTES).min(options.max_partition_bytes);
    let has_budget = state.held_bytes < options.budget_bytes;
    // One that is awaited is fetched even so. Or else partitions that are held back could starve what they wait for.
    let has_room = |one: &Partition| one.is_awaited || (has_budget && one.queued_bytes <= share / 2);

    let lacks_end = |one: &Partition| {
        is_led(one)
            && !one.is_finished()
            && !has_room(one)
            && one.retry_at <= now
            && now.duration_since(one.heard_at) >= ASK_FOR_END_EVERY
    };
    if state.partitions.values().any(lacks_end) {
        // All at once, or each would come to have a request of its own.
        let mut unfetched = state.partitions.iter().filter(|(_, one)| is_led(one) && !has_room(one));
        if let Some(asks) = questions(&mut unfetched) {
            return Step::Send(Request::FindEnds(asks));
        }
    }
    if own.is_empty() {
        let leads_any = state.partitions.values().any(|one| is_led(one) && !one.is_finished());
        return if leads_any { Step::Wait(options.error_back_off.max(SHORT_WAIT)) } else { Step::Rest };
    }

    let (mut ready, others): (Vec<_>, Vec<_>) =
        own.into_iter().partition(|(_, one)| one.retry_at <= now && has_room(one));
    let is_wanted_soon =
        others.iter().any(|(_, one)| !has_room(one) && now.duration_since(one.read_at) < HELD_BACK_AFTER);
    if ready.is_empty() {
        return Step::Wait(options.error_back_off.max(SHORT_WAIT));
    }
    let has_backlog = ready.iter().any(|(_, one)| one.is_behind());
    let pause = SHORT_WAIT.saturating_sub(now.duration_since(fetched_at));
    if is_wanted_soon && !has_backlog && !pause.is_zero() {
        return Step::Wait(pause);
    }
    // A broker fills its answer in this order, and only the first is sure to get a batch that is over its limit.
    ready.sort_by_key(|(_, one)| one.served_at);
    let is_new = ready.iter().any(|(_, one)| one.stable_end.is_none());
    let mut asks = ready.into_iter().map(|one| ask(one, bytes_to_ask(one.1, share, options))).collect();
    let has_doubles = drop_doubles(&mut asks);
    if has_doubles {
        for ask in &asks {
            state.partitions.entry(ask.id).and_modify(|one| one.served_at = now);
        }
    }
    let max_wait = match () {
        _ if is_new || (is_wanted_soon && !has_backlog) => Duration::ZERO,
        _ if has_backlog || has_doubles => SHORT_WAIT.min(options.max_wait),
        _ => options.max_wait,
    };
    Step::Send(Request::Fetch(asks, max_wait))
}
