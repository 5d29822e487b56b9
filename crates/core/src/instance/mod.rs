//! The protocol between an instance and Kafka: who owns a task, how it commits, and how its state is restored, trimmed
//! and moved to another layout.
//!
//! All of it is state machines that ask for effects and are told of events (`machine.rs`, `effects.rs`). They never
//! block. The Kafka driver carries the effects out on real brokers, and the simulation on a model of them.
//!
//! | machine | its driver's thread | starts at |
//! | --- | --- | --- |
//! | the instance | the main one | `lifecycle.rs`, or `rescale.rs` |
//! | a task's restore, and then its `TaskLoop` | one for each task | `recovery.rs` |
//! | a transaction | the producer's | `transaction.rs` |
//! | the reading part of a migration | one of its own | `settle.rs` |
//! | a look at an earlier phase | that of the question | `past.rs` |

mod cancel;
mod config;
mod effects;
mod error;
mod history;
mod lifecycle;
mod machine;
mod membership;
mod migration;
mod past;
mod reconfigure;
mod recovery;
mod rescale;
mod reset;
mod settle;
mod standby;
mod state_log;
mod task_manager;
#[cfg(test)]
pub mod tests;
mod throttle;
pub mod topics;
mod transaction;
mod truncator;
mod warm_copy;
mod warming;

pub use cancel::CancelToken;
pub use config::Config;
pub use effects::{
    AdminEffect, Answer, Effect, Event, Fetched, GroupEffect, GroupEvent, GroupOffsets, ProducerSpec, Proof,
    ReadEffect, TaskEvent, TaskExit,
};
pub use error::{Damage, Refusal, RunError};
pub use machine::{Machine, Reply, Step};
pub use past::read_past;
pub use recovery::{JobId, RestoredTask, TaskJob};
pub use rescale::{no_state, require_stopped};
pub use settle::{NewLayout, SettleJob};
pub use throttle::Throttle;
pub use transaction::{
    OFFSET_MARK, OffsetCommit, Outcome, ProducerEffect, StateOffsets, TaskCommit, Transaction, TransactionFailure,
    TransactionId,
};
pub use warm_copy::FollowJob;

use crate::task::{Activity, Report};
use machine::Port;
use membership::AssignmentEpoch;
use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How often an instance looks at the group and at its stop token while nothing else happens.
const POLL_EVERY: Duration = Duration::from_millis(20);

/// An instance's machine, which ends with a `T`.
pub type InstanceMachine<T> = Machine<Effect, Event, Result<T, RunError>>;

/// Runs tasks until `stop` is cancelled or a drain is complete, then checkpoints and leaves the group.
pub fn serve(config: Config, stop: CancelToken, now: Instant) -> InstanceMachine<()> {
    Machine::new(now, async move |port| lifecycle::serve(&Instance::new(port, config, stop)).await)
}

/// Gives a stopped group another number of tasks. Ends with the number that it had.
pub fn rescale(config: Config, tasks: usize, stop: CancelToken, now: Instant) -> InstanceMachine<usize> {
    Machine::new(now, async move |port| rescale::rescale(&Instance::new(port, config, stop), tasks).await)
}

/// Resolves every alert that a stopped group has firing, so that none is left so when its state is deleted.
pub fn resolve_alerts(config: Config, stop: CancelToken, now: Instant) -> InstanceMachine<()> {
    Machine::new(now, async move |port| reset::resolve_alerts(&Instance::new(port, config, stop)).await)
}

/// What all the procedures of one instance's machine share.
struct Instance {
    port: Port<Effect, Event>,
    config: Arc<Config>,
    stop: CancelToken,
    random: RefCell<fastrand::Rng>,
    last_id: Cell<u64>,
}

impl Instance {
    fn new(port: Port<Effect, Event>, config: Config, stop: CancelToken) -> Self {
        let random = RefCell::new(fastrand::Rng::with_seed(config.seed));
        Self { port, config: Arc::new(config), stop, random, last_id: Cell::new(0) }
    }

    /// A number that this instance has not used before, so that a late event cannot pass for a current one.
    fn new_id(&self) -> u64 {
        self.last_id.set(self.last_id.get() + 1);
        self.last_id.get()
    }

    fn random(&self) -> u64 {
        self.random.borrow_mut().u64(..)
    }

    fn report(&self, report: Report) {
        self.port.emit(Effect::Report(report));
    }

    fn report_activity(&self, activity: Activity) {
        self.report(Report::Activity(activity));
    }

    /// Fails as soon as the instance is told to stop.
    async fn sleep(&self, time: Duration) -> Result<(), RunError> {
        self.port.sleep(time, &self.stop).await
    }
}
