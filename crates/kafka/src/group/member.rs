//! A consumer that is a member of the group. It reads nothing, and only passes on what the group tells it.

use crate::client::{Connection, Logger, REQUEST_TIMEOUT, code_of, explained, is_permanent, poll_past_logs};
use crate::settings::Settings;
use anyhow::{Result, bail};
use inphase_core::instance::topics::TopicPartition;
use inphase_core::instance::{GroupEvent, Proof};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientContext, TopicPartitionList};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// Each of librdkafka's polls serves one event, and does not tell whether there was one.
const POLLS_AT_ONCE: usize = 4;
/// How long a member that is leaving must have had nothing, before its request to leave is surely sent.
const LEAVE_AFTER: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Rebalances {
    /// Those that have not been passed on yet.
    events: Vec<GroupEvent>,
    owned: BTreeSet<TopicPartition>,
}

struct MemberContext {
    logger: Logger,
    rebalances: Mutex<Rebalances>,
}

impl ClientContext for MemberContext {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.logger.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.logger.error(error, reason);
    }
}

fn names(list: &TopicPartitionList) -> Vec<TopicPartition> {
    list.elements().iter().map(|element| (element.topic().into(), element.partition())).collect()
}

impl ConsumerContext for MemberContext {
    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let Rebalances { events, owned } = &mut *self.rebalances.lock();
        match rebalance {
            Rebalance::Assign(partitions) => {
                // Failing to pause only costs fetches whose records are ignored.
                _ = consumer.pause(partitions);
                owned.extend(names(partitions));
                events.push(GroupEvent::Assigned(names(partitions)));
            }
            Rebalance::Revoke(partitions) => {
                let revoked = names(partitions);
                owned.retain(|partition| !revoked.contains(partition));
                events.push(GroupEvent::Revoked(revoked));
            }
            Rebalance::Error(_) => {
                owned.clear();
                events.push(GroupEvent::Lost);
            }
        }
    }
}

/// Dropping it leaves the group.
pub struct GroupMember {
    consumer: Connection<BaseConsumer<MemberContext>>,
    group: String,
}

impl GroupMember {
    pub fn new(settings: &Settings, logger: &Logger, instance_id: Option<&str>) -> Result<Self> {
        let context = MemberContext { logger: logger.clone(), rebalances: Mutex::default() };
        let consumer = Connection::open(settings, &settings.member(instance_id), context)?;
        Ok(Self { consumer, group: settings.group.clone() })
    }

    /// The first call joins the group.
    pub fn subscribe(&self, topics: &[String]) -> Result<()> {
        Ok(self.consumer.subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>())?)
    }

    pub fn poll(&self) -> Result<Vec<GroupEvent>> {
        for _ in 0..if self.is_shut_out() { 0 } else { POLLS_AT_ONCE } {
            if let Some(error) = poll_past_logs(&self.consumer)
                && code_of(&error).is_some_and(is_permanent)
                && self.consumer.client().fatal_error().is_none()
            {
                bail!("cannot be a member of the group `{}`: {}", self.group, explained(&error));
            }
        }
        let mut events = std::mem::take(&mut self.consumer.context().rebalances.lock().events);
        match self.consumer.client().fatal_error() {
            None => {}
            Some((RDKafkaErrorCode::UnreleasedInstanceId, _)) => events.push(GroupEvent::ShutOut),
            Some((RDKafkaErrorCode::FencedInstanceId, _)) => {
                bail!("another instance of the group `{}` has the same --instance-id", self.group)
            }
            Some((_, reason)) => bail!("cannot stay in the group `{}`: {reason}", self.group),
        }
        Ok(events)
    }

    pub fn proof(&self) -> Option<Proof> {
        // In this order: after a loss the metadata is blank, and a broker accepts blank metadata unchecked.
        let metadata = self.consumer.group_metadata()?;
        (!self.consumer.assignment_lost()).then(|| Proof(Box::new(metadata)))
    }

    fn is_shut_out(&self) -> bool {
        matches!(self.consumer.client().fatal_error(), Some((RDKafkaErrorCode::UnreleasedInstanceId, _)))
    }
}

impl Drop for GroupMember {
    /// Merely closed, librdkafka does not leave for a member that has no partition or has an instance id, and the
    /// others would wait for its session to time out.
    fn drop(&mut self) {
        if self.is_shut_out() {
            return;
        }
        self.consumer.unsubscribe();
        // That is put off while a rebalance goes on, and the request is sent only after the tasks are given back.
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        let mut calm_since = Instant::now();
        while calm_since.elapsed() < LEAVE_AFTER && Instant::now() < deadline {
            _ = self.consumer.poll(Duration::from_millis(10));
            let has_partitions = !self.consumer.context().rebalances.lock().owned.is_empty();
            if has_partitions || self.consumer.subscription().is_ok_and(|topics| topics.count() > 0) {
                calm_since = Instant::now();
            }
        }
    }
}
