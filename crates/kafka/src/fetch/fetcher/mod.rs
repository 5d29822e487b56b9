//! Fetches whole batches for any number of readers, with one session for each broker and one budget in bytes.
//!
//! | file | job |
//! | --- | --- |
//! | `subscription.rs` | what a reader holds: one partition's committed records, from an offset on |
//! | `partition.rs` | how far a subscription has been fetched, and what each answer means for it |
//! | `planning.rs` | which partitions to ask a broker for next, and for how much |
//! | `session.rs` | the requests of a fetch session, which name only what has changed |
//! | `broker.rs` | the thread that fetches from one broker |
//! | `offsets.rs` | its other two questions: whether a log was truncated, and where it ends |
//! | `metadata.rs` | the thread that finds leaders, and watches topics |

mod broker;
mod metadata;
mod offsets;
mod partition;
mod planning;
mod session;
mod subscription;

pub use metadata::{TopicList, Watched};
pub use partition::{Fault, Purpose};
pub use subscription::Subscription;

use crate::client::Logger;
use crate::settings::Settings;
use crate::wire::{Address, Dialer, LoginRefused};
use anyhow::Result;
use inphase_core::checkpoint::TopicId;
use inphase_core::data::Offset;
use inphase_core::instance::topics::TopicPartition;
use parking_lot::{Condvar, Mutex};
use partition::Partition;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

type BrokerId = i32;
type SubscriptionId = u64;

#[derive(Default)]
struct State {
    partitions: BTreeMap<SubscriptionId, Partition>,
    last_id: SubscriptionId,
    /// Of all that has been fetched and not yet read.
    held_bytes: usize,
    addresses: HashMap<BrokerId, Address>,
    /// The brokers that have a thread.
    served: HashSet<BrokerId>,
    has_metadata_thread: bool,
    watched: Watched,
    topics: Option<Arc<TopicList>>,
    is_closed: bool,
}

struct Shared {
    dialer: Arc<Dialer>,
    logger: Logger,
    state: Mutex<State>,
    /// The brokers' threads wait for this, and the metadata's for the next.
    may_fetch: Condvar,
    needs_leaders: Condvar,
}

/// Its threads end soon after it is dropped.
pub struct Fetcher(Arc<Shared>);

impl Fetcher {
    /// It connects only once something is subscribed to. Any tokens must have been started.
    pub fn open(settings: &Settings, logger: &Logger) -> Result<Self> {
        Ok(Self::with_dialer(Arc::new(Dialer::new(settings)?), logger))
    }

    fn with_dialer(dialer: Arc<Dialer>, logger: &Logger) -> Self {
        let (state, may_fetch, needs_leaders) = Default::default();
        Self(Arc::new(Shared { dialer, logger: logger.clone(), state, may_fetch, needs_leaders }))
    }

    /// One with connections of its own, whose requests never wait behind those of this one.
    pub fn another(&self) -> Self {
        Self::with_dialer(self.0.dialer.clone(), &self.0.logger)
    }

    /// Follows a partition. The calling thread is unparked whenever there is something to read.
    pub fn follow(&self, partition: &TopicPartition, from: Offset) -> Result<Subscription> {
        self.subscribe(partition, None, from, Purpose::Following)
    }

    /// With `topic_id`, it reads no other topic of that name.
    pub fn subscribe(
        &self,
        partition: &TopicPartition,
        topic_id: Option<TopicId>,
        from: Offset,
        purpose: Purpose,
    ) -> Result<Subscription> {
        let state = &mut *self.0.state.lock();
        metadata::start(&self.0, state)?;
        state.last_id += 1;
        state.partitions.insert(state.last_id, Partition::new(partition, topic_id, from, purpose));
        self.0.needs_leaders.notify_one();
        Ok(Subscription::new(&self.0, state.last_id, partition, from))
    }

    /// Keeps `topics` up to date, also for topics that nothing here reads.
    pub fn watch(&self, watched: Watched) -> Result<()> {
        let state = &mut *self.0.state.lock();
        state.watched = watched;
        Ok(metadata::start(&self.0, state)?)
    }

    pub fn topics(&self) -> Option<Arc<TopicList>> {
        self.0.state.lock().topics.clone()
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.0.state.lock().is_closed = true;
        self.0.may_fetch.notify_all();
        self.0.needs_leaders.notify_all();
    }
}

impl Shared {
    /// For a connection that has failed so many times in a row.
    fn wait_after_failure(&self, error: &anyhow::Error, failures: u32) {
        /// A broker closes connections that are idle, and all when it restarts. One that is away fails the next try too.
        const ROUTINE_FAILURES: u32 = 2;
        /// A broker that has just started may not know its users yet.
        const REFUSED_LOGINS: u32 = 10;
        let mut state = self.state.lock();
        if failures >= REFUSED_LOGINS && error.is::<LoginRefused>() {
            let fault = Fault::LoginRefused(format!("{error:#}"));
            state.partitions.values_mut().for_each(|partition| partition.fail(fault.clone()));
        } else if failures > ROUTINE_FAILURES && !state.is_closed {
            self.logger.warn(format_args!("Kafka: {error:#}; will keep trying"));
        }
        drop(state);
        let [first, longest] = self.dialer.options.reconnect_back_off;
        std::thread::sleep(first.saturating_mul(2_u32.saturating_pow(failures - 1)).min(longest));
    }
}
