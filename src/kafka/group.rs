//! Membership of the consumer group. It subscribes to the state topic only to be given the task.

use super::client::{Closing, Logger, code_of, is_permanent};
use super::settings::Settings;
use anyhow::{Result, bail};
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, ConsumerGroupMetadata, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use std::time::Duration;

/// An unbroken time of owning the task. State from one must never be committed in another, since someone
/// else may have moved it on in between.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tenure(u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Joining,
    Standby,
    Owner(Tenure),
}

struct Context {
    logger: Logger,
    /// And how many tenures there have been.
    role: Mutex<(Role, u64)>,
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.logger.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.logger.error(error, reason);
    }
}

impl ConsumerContext for Context {
    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let (role, tenures) = &mut *self.role.lock();
        match rebalance {
            Rebalance::Assign(partitions) if partitions.count() > 0 => {
                // Failing to pause only costs fetches whose records are ignored.
                _ = consumer.pause(partitions);
                *tenures += 1;
                *role = Role::Owner(Tenure(*tenures));
            }
            Rebalance::Assign(_) if *role == Role::Joining => *role = Role::Standby,
            Rebalance::Assign(_) => {}
            Rebalance::Revoke(partitions) if partitions.count() == 0 => {}
            Rebalance::Revoke(_) | Rebalance::Error(_) => *role = Role::Joining,
        }
    }
}

/// Dropping it leaves the group.
pub struct Group {
    consumer: Closing<BaseConsumer<Context>>,
    name: String,
}

impl Group {
    pub fn join(settings: &Settings, logger: &Logger) -> Result<Self> {
        let context = Context { logger: logger.clone(), role: Mutex::new((Role::Joining, 0)) };
        let consumer: BaseConsumer<_> = settings.member().create_with_context(context)?;
        consumer.subscribe(&[&settings.state_topic()])?;
        Ok(Self { consumer: Closing::new(consumer), name: settings.group.clone() })
    }

    /// Roles change only in here.
    pub fn poll(&self) -> Result<Role> {
        // Each poll serves one event, and does not tell whether there was one.
        for _ in 0..4 {
            if let Some(Err(error)) = self.consumer.poll(Duration::ZERO)
                && code_of(&error).is_some_and(is_permanent)
                && self.consumer.client().fatal_error().is_none()
            {
                bail!("cannot be a member of the group `{}`: {error}", self.name);
            }
        }
        match self.consumer.client().fatal_error() {
            Some((RDKafkaErrorCode::FencedInstanceId | RDKafkaErrorCode::UnreleasedInstanceId, _)) => {
                bail!("another instance of the group `{}` has the same --instance-id", self.name)
            }
            Some((_, reason)) => bail!("cannot stay in the group `{}`: {reason}", self.name),
            None => Ok(self.consumer.context().role.lock().0),
        }
    }

    /// What lets the broker refuse a transaction from an instance that has lost the task. It is taken in one
    /// step with the check, with no `poll` between, or a later membership could vouch for an earlier tenure.
    pub fn proof_of(&self, tenure: Tenure) -> Option<ConsumerGroupMetadata> {
        // In this order: after a loss the metadata is blank, and a broker accepts blank metadata unchecked.
        let metadata = self.consumer.group_metadata()?;
        (!self.consumer.assignment_lost() && self.consumer.context().role.lock().0 == Role::Owner(tenure))
            .then_some(metadata)
    }
}
